"""What a server's error says, and whether another attempt can help."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC

from .. import jsontext
from ..errors import Failure, ProviderError
from ..jsontext import Json, JsonObject

_LONGEST_MESSAGE = 2000
_LONGEST_PAGE = 2**16

_OVERFLOW_CODES = {"context_length_exceeded", "exceed_context_size_error"}
_OVERFLOW_WORDS = re.compile(
    r"maximum (context|prompt) length|(prompt|input) is too long|context length exceeded"
    r"|input token count.{0,40}exceeds|exceeds? (the )?(model's )?(available )?context",
    re.IGNORECASE,
)
_STATED_WINDOW = re.compile(
    r"(?:maximum (?:context|prompt) length (?:is|of) |tokens > |(?:tokens allowed|context size) \()"
    r"([1-9]\d{0,8})(?![\d,]*\d)",
    re.IGNORECASE,
)
_PERMANENT_CODES = {
    *(
        "insufficient_quota",
        "payment_required",
        "billing_error",
        "content_policy_violation",
        "invalid_prompt",
    ),
    *("authentication", "authentication_error", "invalid_api_key", "permission_error", "not_found_error"),
}
# llama.cpp answers a request that it can never serve with a 500.
_PERMANENT_WORDS = re.compile(r"requires --\w+ flag|Unsupported param")
_THROTTLED_CODES = {"rate_limit_exceeded", "rate_limit_error"}
_TRANSIENT_CODES = {
    *("provider_overloaded", "provider_unavailable", "timeout", "server", "server_error"),
    *("overloaded_error", "api_error", "timeout_error"),
    # The model wrote a call that the server could not parse. It may do better next time.
    "tool_use_failed",
}
_INVALID_CODES = {"invalid_request", "invalid_request_error", "request_too_large"}


def error_from(status: int, headers: Mapping[str, str], body: bytes, now: float) -> ProviderError:
    """The error in a reply whose status is not 2xx. `now` is Unix time, for a `Retry-After` date."""
    headers = {name.lower(): value for name, value in headers.items()}
    try:
        data = jsontext.decode(body)
    except ValueError:
        data = page_text(body)
    error = error_in(data, status)
    if (retry_after := _retry_after(headers, now)) is not None:
        error.retry_after = retry_after
    if headers.get("x-should-retry") == "false" and error.retryable:
        error.failure = "permanent"
    elif headers.get("x-should-retry") == "true" and error.failure == "permanent":
        error.failure = "transient"
    return error


def error_in(data: Json, status: int | None = None) -> ProviderError:
    """The error in any of the envelopes that servers use. Inside a stream there is no `status`."""
    outer = _fields(data[0] if isinstance(data, list) and data else data)
    error = _fields(outer["error"]) if outer.get("error") else outer
    metadata = _fields(error.get("metadata"))
    message = (
        _words(error) or _words(outer) or (jsontext.dumps(data) if data else "the server gave no reason")
    )
    if metadata.get("raw"):  # OpenRouter keeps the upstream's own words here.
        upstream = _fields(metadata["raw"])
        message += f": {_words(_fields(upstream.get('error') or upstream)) or jsontext.dumps(upstream)}"
    message = message[:_LONGEST_MESSAGE]
    named = (
        *(each.get("error_type") for each in (metadata, error, outer)),
        *(error.get("code"), error.get("type"), outer.get("code")),
    )
    codes = [str(code) for code in named if type(code) in (str, int) and code not in ("", "error")]
    stated = [code for code in (error.get("status_code"), *named) if type(code) is int and 400 <= code < 600]
    failure = _failure(status or next(iter(stated), None), codes, message)
    availability = _fields(error.get("availability"))
    if availability.get("retryable") is True and failure == "permanent":
        failure = "transient"
    elif availability.get("retryable") is False and failure != "overflow":
        failure = "permanent"
    return ProviderError(
        message,
        status=status,
        code=next(iter(codes), None),
        failure=failure,
        retry_after=_seconds(availability.get("retry_after")),
        window=_window(error, message) if failure == "overflow" else None,
    )


def page_text(body: bytes | bytearray) -> str:
    """A body that is not JSON, such as a proxy's error page, as one short line."""
    import html

    text = body[:_LONGEST_PAGE].decode(errors="replace")
    if text.lstrip("\ufeff \t\r\n").startswith("<"):
        text = html.unescape(re.sub(r"(?is)<(script|style)\b.*?(</\1>|\Z)|<[^>]*+>?", " ", text))
    return " ".join(text.split())[:300]


def _fields(value: Json) -> JsonObject:
    """An error as an object, though it came as text or as JSON inside text."""
    if isinstance(value, str):
        with suppress(ValueError):
            if isinstance(inner := jsontext.decode(value), dict):
                return inner
        return {"message": value.strip()}
    return value if isinstance(value, dict) else {}


def _words(error: JsonObject) -> str:
    words = error.get("message") or error.get("detail") or ""
    return words if isinstance(words, str) else jsontext.dumps(words)


def _failure(status: int | None, codes: list[str], message: str) -> Failure:
    if _OVERFLOW_CODES.intersection(codes) or (status != 429 and _OVERFLOW_WORDS.search(message)):
        return "overflow"
    if _PERMANENT_CODES.intersection(codes) or _PERMANENT_WORDS.search(message):
        return "permanent"
    if status == 429 or _THROTTLED_CODES.intersection(codes):
        return "throttled"
    if codes and codes[0] in _TRANSIENT_CODES and (status is None or codes[0] != "server_error"):
        return "transient"
    if status is None:
        return "permanent" if _INVALID_CODES.intersection(codes) else "transient"
    return (
        "transient" if status in (408, 409) or (status >= 500 and status not in (501, 505)) else "permanent"
    )


def _window(error: JsonObject, message: str) -> int | None:
    if type(size := error.get("n_ctx")) is int and size > 0:  # llama.cpp's.
        return size
    return int(stated[1]) if (stated := _STATED_WINDOW.search(message)) else None


def _retry_after(headers: Mapping[str, str], now: float) -> float | None:
    if (milliseconds := _seconds(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    if not (value := headers.get("retry-after")) or (seconds := _seconds(value)) is not None:
        return seconds if value else None
    from email.utils import parsedate_to_datetime

    try:
        date = parsedate_to_datetime(value)
        return max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now, 0.0)
    except (ValueError, OverflowError):
        return None


def _seconds(value: Json) -> float | None:
    try:
        seconds = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None
