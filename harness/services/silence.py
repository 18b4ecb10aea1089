"""Tells whether a failure of users' code means that a service did not answer, whichever library raised it."""

import errno
import re
import traceback
from collections.abc import Iterator

# By name, so that no library is imported only to ask.
_SILENT = frozenset(
    {"ConnectionError", "TimeoutError", "gaierror", "IncompleteRead"}  # Python, and requests' class of that name
    | {"NetworkError", "TimeoutException", "RemoteProtocolError", "ProxyError"}  # httpx
    | {"Timeout", "ChunkedEncodingError", "MaxRetryError", "NewConnectionError"}  # requests and urllib3
    | {"ClientConnectionError", "ClientPayloadError"}  # aiohttp
    | {"APIConnectionError", "EndpointConnectionError"}  # the model SDKs, and botocore
    | {"InvalidMessage", "ConnectionClosedError"}  # websockets
)
_NO_WAY_THERE = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.ENETDOWN, errno.EHOSTDOWN)
_HTTP_LIBRARIES = ("requests", "httpx", "httpx2", "urllib3", "aiohttp")
_SAYS_SO = re.compile(
    rf"\b({'|'.join(sorted(_SILENT))}|ConnectError|(Connect|Read)Timeout|RemoteDisconnected)\b"
    r"|\bE(CONNREFUSED|CONNRESET|TIMEDOUT|NOTFOUND|HOSTUNREACH)\b"
    r"|(?i:connection (refused|reset)|(failed to|could not|couldn't) (connect|resolve host)|network is unreachable"
    r"|(HTTP|error|status|code)\W{1,3}(429|50[234])\b|\b50[234] Server Error)"
)
_LAST_WORDS = 1000


def is_silence(error: BaseException) -> bool:
    for cause in _causes(error):
        status = _status(cause)
        if status in (408, 429) or status >= 500 or any(kind.__name__ in _SILENT for kind in type(cause).__mro__):
            return True
        if isinstance(cause, OSError) and cause.errno in _NO_WAY_THERE:
            return True
        # An error event under status 200, as the model SDKs raise it.
        if type(cause).__name__ in ("APIError", "APIStatusError") and status in (0, 200):
            return True
    return False


def follows_silence(error: BaseException) -> bool:
    """For a function, whose own requests no recording sees. It may trip over an outage without reporting one.

    `post(url).json()["answer"]` raises a decoding error for a gateway's page, and the response is then in a frame.
    """
    frames = (frame for cause in _causes(error) for frame, _ in traceback.walk_tb(cause.__traceback__))
    held = (value for frame in frames if frame.f_code.co_name != "<module>" for value in frame.f_locals.values())
    return is_silence(error) or any(map(_shows_an_outage, held))


def tells_of_silence(stderr: str) -> bool:
    """For a command that has failed."""
    return bool(_SAYS_SO.search(stderr[-_LAST_WORDS:]))


def _shows_an_outage(value: object) -> bool:
    kind = type(value)
    if isinstance(value, Exception):
        return is_silence(value)
    if not (kind.__name__.endswith("Response") and kind.__module__.partition(".")[0] in _HTTP_LIBRARIES):
        return False
    status = getattr(value, "status_code", None) or getattr(value, "status", None) or 0
    return status in (408, 429) or status >= 500


def is_wrong_key(error: BaseException) -> bool:
    return any(_status(cause) == 401 for cause in _causes(error))


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The exception, and all that it was raised from, with or while handling."""
    pending, seen = [error], set()
    while pending:
        cause = pending.pop()
        if id(cause) not in seen:
            seen.add(id(cause))
            yield cause
            pending += [earlier for earlier in (cause.__cause__, cause.__context__) if earlier is not None]
            pending += [wrapped for wrapped in cause.args if isinstance(wrapped, BaseException)]
            pending += cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()


def _status(error: BaseException) -> int:
    """The HTTP status that a client's exception reports, or 0."""
    fields = vars(error)
    # A web framework's own HTTPException has a status too, but it answers a request and has made none.
    if not fields.keys() & {"response", "request_info", "hdrs"}:
        return 0
    found = (getattr(fields.get("response"), "status_code", None), fields.get("status"), fields.get("code"))
    return next((status for status in found if type(status) is int), 0)
