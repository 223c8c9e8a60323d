"""A model behind HTTP: one attempt, from the gate to the last event."""

from __future__ import annotations

import ssl
import time
from collections.abc import Sequence
from contextlib import suppress

import httpx
import trio

from ..protocol.errors import ProviderError, UsageError
from ..protocol.model import Attempt, Request, Response
from ..protocol.usage import Price, Usage
from ..protocol.wire import CODECS, Dialect, error_from
from . import retries
from .bodies import Body, open_body
from .gate import Limits
from .hosts import Anthropic, Compatible, Host, OpenAI, OpenRouter
from .redaction import Secrets
from .resources import Resources

CONNECT_TIMEOUT = 30.0
MAX_ERROR_BYTES = 256 * 1024
DEFAULT_CONCURRENCY = 1000
# The size of httpx's own pool, which slows down badly when requests queue inside it.
DEFAULT_CLIENT_CONCURRENCY = 100

_PERMANENT = (httpx.UnsupportedProtocol, httpx.LocalProtocolError, ssl.SSLCertVerificationError)
_HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream, application/json",
    "accept-encoding": "gzip",
    "user-agent": "terzetto",
}


class RemoteModel:
    def __init__(self, host: Host, resources: Resources) -> None:
        self._host = host
        self._resources = resources
        self._codec = CODECS[host.api]
        self._dialect = Dialect(
            openrouter=isinstance(host, OpenRouter),
            openai=isinstance(host, OpenAI),
            anthropic=isinstance(host, Anthropic),
            cache=host.cache,
        )
        base, mark, query = host.base_url.partition("?")
        self._endpoint = f"{base}/{self._codec.path.lstrip('/')}"
        try:
            self._url = httpx.URL(self._endpoint + mark + query)
        except httpx.InvalidURL as error:
            raise UsageError(f"base_url is not a valid URL: {error}") from None
        headers = host.request_headers()
        self._secrets = Secrets(host.base_url, {**(host.client.headers if host.client else {}), **headers})
        self._headers = httpx.Headers({"host": self._url.netloc.decode()} | _HEADERS | headers, "utf-8")
        stall = host.stall_timeout
        self._timeout = httpx.Timeout(
            stall, connect=min(CONNECT_TIMEOUT, stall or CONNECT_TIMEOUT), pool=None
        )
        self._extensions = {"timeout": self._timeout.as_dict()}
        if host.client:
            concurrency = host.max_concurrency or DEFAULT_CLIENT_CONCURRENCY
        else:
            concurrency = min(
                host.max_concurrency or DEFAULT_CONCURRENCY, resources.transport.max_connections
            )
        self._limits = Limits(concurrency, host.max_retries, host.requests_per_minute, host.tokens_per_minute)
        self._account = (host.base_url, self._secrets.credentials, host.client)

    @property
    def reports_cost(self) -> bool:
        host = self._host
        return isinstance(host, OpenRouter) or (isinstance(host, Compatible) and host.reports_cost)

    @property
    def has_quota(self) -> bool:
        return bool(self._limits.requests_per_minute or self._limits.tokens_per_minute)

    def recall(self, earlier: Sequence[tuple[float, Usage]]) -> None:
        """Count against the quotas what a process before this one used, each so many seconds ago."""
        self._resources.gate(self._account, self._limits).recall(earlier)

    def price(self, model: str) -> Price | None:
        return self._host.prices.get(model)

    def retry_delay(self, error: ProviderError, failures: Sequence[ProviderError]) -> float | None:
        if error in self._resources.gate(self._account, self._limits).given_up:
            return None
        return retries.retry_delay(error, failures, self._host.max_retries)

    async def respond(self, request: Request, attempt: Attempt) -> Response:
        gate = self._resources.gate(self._account, self._limits)
        ticket = await gate.enter(request, attempt.waiting)
        outcome: Response | ProviderError | None = None
        try:
            await trio.lowlevel.checkpoint_if_cancelled()
            outcome = await self._exchange(request, attempt)
            return outcome
        except ProviderError as error:
            outcome = self._secrets.mask_error(error)
            if retries.is_overload(outcome):
                outcome.failure = "throttled"
        except httpx.RequestError as error:
            outcome = self._secrets.mask_error(self._explain(error))
        finally:
            gate.leave(ticket, outcome)
        if outcome.status in (404, 405):
            outcome.add_note(f"The request went to {self._endpoint}: check the model's name and base_url.")
        raise outcome

    async def _exchange(self, request: Request, attempt: Attempt) -> Response:
        response = await self._send(self._codec.encode(request, self._dialect), attempt)
        body = open_body(response, self._host.stall_timeout)
        try:
            if not 200 <= response.status_code < 300:
                raise await self._refusal(response, body)
            reader = self._codec.reader(request.settings.model, wire=attempt.wants_wire)
            held = b""
            async for data in body:
                data, held = self._secrets.split(held + data)
                if events := reader.feed(data):
                    await attempt.deliver(events)
                if reader.done:
                    body.expect_end()
                    break
            else:
                if events := reader.feed(held) + reader.flush():
                    await attempt.deliver(events)
            return reader.finish()
        finally:
            await body.aclose()

    async def _send(self, content: bytes, attempt: Attempt) -> httpx.Response:
        attempt.sending()
        if client := self._host.client:
            request = client.build_request(
                "POST", self._url, headers=self._headers, content=content, timeout=self._timeout
            )
            with trio.move_on_after(self._host.stall_timeout or float("inf")):
                # A redirect would carry the key to another host.
                return await client.send(request, stream=True, follow_redirects=False)
            raise httpx.ReadTimeout("no response")
        # A client would add a third to the cost of a round, and nothing that is needed here.
        request = httpx.Request(
            "POST",
            self._url,
            headers=self._headers,
            stream=httpx.ByteStream(content),
            extensions=self._extensions,
        )
        request.headers["content-length"] = str(len(content))
        return await self._resources.transport.handle_async_request(request)

    async def _refusal(self, response: httpx.Response, body: Body) -> ProviderError:
        if response.has_redirect_location:
            target = response.headers["location"].partition("?")[0]
            return ProviderError(
                f"the server redirects to {target!r}; if you trust that, make it the base_url",
                status=response.status_code,
            )
        content = bytearray()
        # The status matters more than the rest of its explanation.
        with trio.move_on_after(CONNECT_TIMEOUT), suppress(httpx.RequestError):
            async for data in body:
                content += data
                if len(content) > MAX_ERROR_BYTES:
                    break
        return error_from(
            response.status_code, response.headers, self._secrets.mask(bytes(content)), time.time()
        )

    def _explain(self, error: httpx.RequestError) -> ProviderError:
        # httpx's own errors often have no text, and leave it to their causes.
        chain: list[BaseException] = [error]
        while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
            chain.append(cause)
        reason = next(filter(None, map(str, chain)), type(error).__name__)
        if isinstance(error, httpx.ReadTimeout) and self._host.stall_timeout:
            reason = f"the server was silent for {self._host.stall_timeout:g} s"
        what = "could not connect to" if isinstance(error, httpx.ConnectError) else "no complete reply from"
        return ProviderError(
            f"{what} {self._endpoint}: {reason}",
            code=type(error).__name__,
            failure="permanent" if any(isinstance(each, _PERMANENT) for each in chain) else "transient",
        )
