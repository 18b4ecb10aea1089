"""Tells a service that did not answer from one that refused, in one place."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from harness.encoding import loads

UNAVAILABLE = frozenset({408, 429, 502, 503, 504, 520, 521, 522, 523, 524, 529, 530})
"""Statuses that say nothing about the request, whatever the service."""

_OUR_FAULT = ("invalid_request", "badrequest", "exceed_context", "context_length", "insufficient_quota")
_ADVICE = {
    502: "The pod may be starting or stopped, or its server may not listen on 0.0.0.0 at that port.",
    504: "A gateway timed out: keep streaming on, or lower max_tokens.",
    524: "A gateway timed out: keep streaming on, or lower max_tokens.",
}
_FIELD_ADVICE = {
    "chat_template_kwargs|structured_outputs|guided_choice|reasoning_effort": "Check the dialect: `harness doctor`.",
    "stream_options": "Try --no-stream.",
}


class Received(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content: bytes


class AttemptError(Exception):
    """One attempt brought no answer."""

    def __init__(self, message: str, status: int | None = None, *, retry: bool = True, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry = retry
        self.retry_after = retry_after


def unavailable(received: Received) -> AttemptError:
    status = received.status
    message = f"HTTP {status}: {_gist(received.content)} {_ADVICE.get(status, '')}".strip()
    return AttemptError(message, status, retry_after=_retry_after(received.headers))


def model_server_failure(received: Received, key_variable: str, *, route_exists: bool = False) -> AttemptError:
    """Reads any status but 200 from a model server, or from what stands before it.

    route_exists: the URL is known to be right, so a 404 that is not the server's own means that the server is gone.
    """
    status, gist, body = received.status, _gist(received.content), _json(received.content)
    error = error_in(body) or {}
    if status == 403 and b"error code: 1010" in received.content:
        advice = "Cloudflare blocked this client before the server saw the key. Check any proxy on the way."
    elif status in (401, 403):
        advice = f"Check {key_variable}."
    elif 300 <= status < 400:
        location = received.headers.get("location", "").partition("?")[0]
        advice = f"It redirects to {location}, where no key follows. Set that URL if it is right."
    elif status == 404 and (not received.content.strip() or (route_exists and body is None)):
        return AttemptError(f"HTTP 404: {gist} The pod may be stopped or starting, or its port not exposed.", 404)
    elif (
        "no workers available" in gist.lower()
        or (status in UNAVAILABLE and "insufficient_quota" not in _kind(error))
        or (status >= 500 and not _is_our_fault(error, by_code=False))
    ):
        return unavailable(received)
    elif status in (404, 405):
        advice = "Check the URL and the model."
    else:
        advice = next((advice for field, advice in _FIELD_ADVICE.items() if re.search(field, gist)), "")
    return AttemptError(f"HTTP {status}: {gist} {advice}".strip(), status, retry=False)


def without_error(body: Any) -> Any:
    """The body of a response with status 200, unless it reports an error."""
    if error := error_in(body):
        retry = not _is_our_fault(error, by_code=True)
        raise AttemptError(f"An error under HTTP 200: {_message(error)}", 200, retry=retry)
    return body


def parsed(content: bytes) -> Any:
    """Raises ValueError for what is not JSON. A reply that is too deep would be so again, so it is not retried."""
    try:
        return loads(content.decode("utf-8-sig", "surrogateescape"))
    except ValueError as error:
        if "levels deep" in str(error):
            raise AttemptError(f"The reply is over a limit: it is {error}.", 200, retry=False) from None
        raise


def not_a_reply(content: bytes) -> AttemptError:
    return AttemptError(f"HTTP 200, but not a reply: {_gist(content)}", 200)


def error_in(body: object) -> dict[str, Any] | None:
    """The error that a JSON body reports, whether nested, flat or a bare string."""
    if isinstance(body, list) and body:
        return error_in(body[0])
    if not isinstance(body, dict):
        return None
    if error := body.get("error"):
        return error if isinstance(error, dict) else {"message": error}
    return body if body.get("object") == "error" else None


def _is_our_fault(error: dict[str, Any], *, by_code: bool) -> bool:
    if any(sign in _kind(error) for sign in _OUR_FAULT):
        return True
    # RunPod's worker puts the server's status in the message.
    embedded = re.search(r"(?:status|code|HTTP)\W{1,4}(\d{3})\b", str(error.get("message")), re.IGNORECASE)
    code = str(error.get("code") or (embedded and embedded[1]))
    return by_code and code.isdigit() and 400 <= int(code) < 500 and int(code) not in UNAVAILABLE


def _kind(error: dict[str, Any]) -> str:
    return f"{error.get('type')} {error.get('code')}".lower()


def _json(content: bytes) -> object:
    try:
        return loads(content)
    except ValueError:
        return None


def _message(error: dict[str, Any]) -> str:
    return _sentence(str(error.get("message") or error))


def _sentence(text: str) -> str:
    """On one line, and ended, so that advice can follow it."""
    words = " ".join(text.split())
    return words if words.endswith((".", "!", "?")) else f"{words}."


def _gist(content: bytes) -> str:
    """What a body says, on one line, and never a page of HTML."""
    if error := error_in(_json(content)):
        return _message(error)
    text = content[:65536].decode(errors="replace").strip()
    if text.startswith("<"):
        title = re.search(r"<title>([^<]*)", text, re.IGNORECASE)
        return f"an HTML page titled {' '.join(title[1].split())!r}." if title else "an HTML page."
    return _sentence(text or "no body")


def _retry_after(headers: Mapping[str, str]) -> float:
    stated = headers.get("retry-after", "")
    for value, unit in ((headers.get("retry-after-ms", ""), 0.001), (stated, 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value):
            return float(value) * unit
    try:
        return max(0.0, parsedate_to_datetime(stated).timestamp() - time.time())
    except (ValueError, OverflowError):
        return 0
