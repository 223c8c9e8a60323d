"""The providers that users name, and their options."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, TypeAlias
from urllib.parse import quote, urlsplit

from attrs import field, frozen

from ..protocol.errors import UsageError
from ..protocol.model import Model
from ..protocol.options import must_be, one_of, whole
from ..protocol.usage import Price

if TYPE_CHECKING:
    import httpx

    from .resources import Resources

Api: TypeAlias = Literal["responses", "chat", "messages"]

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_PRINTABLE = re.compile(r"[ -~]*")
_ENDPOINT = re.compile(r"(/chat/completions|/responses|/messages)?/*$")
_FRAMING_HEADERS = ("content-length", "transfer-encoding")
_A_FLAG = must_be("True or False", lambda value: type(value) is bool)


class Provider(Protocol):
    """Anything that an engine can get a model from. Equal providers are connected once."""

    def connect(self, resources: Resources) -> Model: ...


# These converters check as well, since a validator's message would show the value.


def _base_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except (AttributeError, ValueError):
        is_valid = False
    if not is_valid or re.search(r"[\x00-\x20\x7f]", url.strip()):
        raise UsageError("base_url must be an http:// or https:// URL, such as http://localhost:8080/v1")
    if "@" in parts.netloc:
        raise UsageError("base_url must not hold a user or a password: pass api_key or headers")
    return parts._replace(path=_ENDPOINT.sub("", parts.path, count=1), fragment="").geturl()


def _api_key(key: str | None) -> str | None:
    if key is None:
        return None
    if not isinstance(key, str) or not _PRINTABLE.fullmatch(key.strip()):
        raise UsageError("the API key must be a string of printable ASCII: check how it was copied")
    return key.strip()


def _headers(headers: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(headers, Mapping | None):
        raise UsageError("headers must be a mapping of names to values")
    for name, value in (headers or {}).items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise UsageError("a header's name may hold only letters, digits and dashes")
        if name.lower() in _FRAMING_HEADERS:
            raise UsageError(f"the header {name} is set for each request, and cannot be given")
        if not isinstance(value, str) or not _PRINTABLE.fullmatch(value.strip()):
            raise UsageError(f"the header {name} must be one line of printable ASCII")
    return {name.lower(): value.strip() for name, value in (headers or {}).items()}


def _prices(prices: Mapping[str, Price] | None) -> dict[str, Price]:
    if not isinstance(prices, Mapping | None) or not all(type(p) is Price for p in (prices or {}).values()):
        raise UsageError("prices must map models to prices, as in {'gpt-5': Price(input=1.25, output=10)}")
    return dict(prices or {})


def _is_client(client: object) -> bool:
    import httpx

    return isinstance(client, httpx.AsyncClient)


def _base_url_field(**options: Any) -> Any:
    # A query can hold a key.
    return field(converter=_base_url, repr=lambda url: repr(url.partition("?")[0]), **options)


@frozen(kw_only=True)
class Host:
    """The options of every provider.

    Attributes:
        max_concurrency: Requests in flight. By default 1,000, or 100 with a `client`, and never more
            than the file limit allows. The gate narrows this while the server refuses requests.
        max_retries: Further attempts after a transient failure. Being throttled does not count
            while other requests are getting through.
        requests_per_minute: Never exceeded in any minute.
        tokens_per_minute: Input and output. A request in flight holds an estimate.
        prices: By model, for servers that report no cost.
        stall_timeout: Seconds of silence after which an attempt has failed.
        cache: Whether to send the prompt-cache hints that the server is known to take.
        headers: Sent with every request, in place of ours of the same name.
        client: Sends the requests in place of the engine's own pool. Closing it is up to you.
    """

    base_url: str = _base_url_field()
    api: Api = field(validator=one_of("responses", "chat", "messages"))
    api_key: str | None = field(default=None, converter=_api_key, repr=False)
    max_concurrency: int | None = field(default=None, validator=whole(1, optional=True))
    max_retries: int = field(default=4, validator=whole(0))
    requests_per_minute: int | None = field(default=None, validator=whole(1, optional=True))
    tokens_per_minute: int | None = field(default=None, validator=whole(1, optional=True))
    prices: Mapping[str, Price] = field(default=None, converter=_prices, hash=False)
    stall_timeout: float | None = field(
        default=300,
        validator=must_be("a number above 0", lambda n: type(n) in (int, float) and n > 0, optional=True),
    )
    cache: bool = field(default=True, validator=_A_FLAG)
    headers: Mapping[str, str] = field(default=None, converter=_headers, hash=False, repr=False)
    client: httpx.AsyncClient | None = field(
        default=None, validator=must_be("an httpx.AsyncClient", _is_client, optional=True), repr=False
    )

    def connect(self, resources: Resources) -> Model:
        # Importing httpx takes as long as importing trio, and a program on a scripted model can do without.
        from .remote import RemoteModel

        return RemoteModel(self, resources)

    def request_headers(self) -> dict[str, str]:
        return self._own_headers() | dict(self.headers)

    def _own_headers(self) -> dict[str, str]:
        headers = {"authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        return headers | ({"anthropic-version": "2023-06-01"} if self.api == "messages" else {})


@frozen(kw_only=True)
class _Vendor(Host):
    """A provider with a home of its own, and a variable for its key."""

    HOME: ClassVar[str]
    KEY_VARIABLE: ClassVar[str]

    def __attrs_post_init__(self) -> None:
        name, variable = type(self).__name__, self.KEY_VARIABLE
        if self.api_key is None:
            if urlsplit(self.base_url)[:2] != urlsplit(self.HOME)[:2]:
                raise UsageError(
                    f"{name}: pass api_key with this base_url; {variable} goes only to {self.HOME}"
                )
            object.__setattr__(self, "api_key", _api_key(os.environ.get(variable)))
        if not self.api_key:
            raise UsageError(f"{name} needs an API key: set {variable}, or pass {name}(api_key=...)")


@frozen(kw_only=True)
class OpenRouter(_Vendor):
    """OpenRouter, with the key in `OPENROUTER_API_KEY`. `app_url` and `app_name` credit usage to your app."""

    HOME = "https://openrouter.ai/api/v1"
    KEY_VARIABLE = "OPENROUTER_API_KEY"

    base_url: str = _base_url_field(default=HOME)
    api: Api = field(default="responses", validator=one_of("responses", "chat", "messages"))
    app_url: str | None = None
    app_name: str | None = None

    def _own_headers(self) -> dict[str, str]:
        credit = {"http-referer": self.app_url, "x-openrouter-title": self.app_name}
        return super()._own_headers() | {
            name: quote(value.strip(), safe=" !#$%&'()*+,/:;=?@[]") for name, value in credit.items() if value
        }


@frozen(kw_only=True)
class OpenAI(_Vendor):
    """OpenAI, with the key in `OPENAI_API_KEY`."""

    HOME = "https://api.openai.com/v1"
    KEY_VARIABLE = "OPENAI_API_KEY"

    base_url: str = _base_url_field(default=HOME)
    api: Api = field(default="responses", validator=one_of("responses", "chat"))


@frozen(kw_only=True)
class Anthropic(_Vendor):
    """Anthropic, with the key in `ANTHROPIC_API_KEY`."""

    HOME = "https://api.anthropic.com/v1"
    KEY_VARIABLE = "ANTHROPIC_API_KEY"

    base_url: str = _base_url_field(default=HOME)
    api: Api = field(default="messages", validator=one_of("messages"))

    def _own_headers(self) -> dict[str, str]:
        headers = super()._own_headers()
        headers["x-api-key"] = headers.pop("authorization").removeprefix("Bearer ")
        return headers


@frozen
class Compatible(Host):
    """Any server that speaks one of the three APIs. It never takes a key from the environment.

    Attributes:
        reports_cost: Whether its responses say what they cost, so that a cost budget needs no `prices`.
    """

    base_url: str = _base_url_field()
    api: Api = field(default="chat", validator=one_of("responses", "chat", "messages"), kw_only=True)
    reports_cost: bool = field(default=False, validator=_A_FLAG, kw_only=True)

    def _own_headers(self) -> dict[str, str]:
        # Servers that imitate Anthropic differ on which of the two headers they read.
        key = {"x-api-key": self.api_key} if self.api_key and self.api == "messages" else {}
        return super()._own_headers() | key
