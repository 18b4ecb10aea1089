"""Tells whether an exception from users' code means that a service did not answer, whichever library raised it."""

from collections.abc import Iterator

# By name, so that no library is imported only to ask.
_SILENT = frozenset(
    {"ConnectionError", "TimeoutError", "gaierror", "IncompleteRead"}  # Python, and requests' class of that name
    | {"NetworkError", "TimeoutException", "RemoteProtocolError", "ProxyError"}  # httpx
    | {"Timeout", "ChunkedEncodingError", "MaxRetryError", "NewConnectionError"}  # requests and urllib3
    | {"ClientConnectionError", "ClientPayloadError"}  # aiohttp
    | {"APIConnectionError", "EndpointConnectionError"}  # the model SDKs, and botocore
)


def is_silence(error: BaseException) -> bool:
    for cause in _causes(error):
        status = _status(cause)
        if status in (408, 429) or status >= 500 or any(kind.__name__ in _SILENT for kind in type(cause).__mro__):
            return True
        # An error event under status 200, as the model SDKs raise it.
        if type(cause).__name__ in ("APIError", "APIStatusError") and status in (0, 200):
            return True
    return False


def is_wrong_key(error: BaseException) -> bool:
    return any(_status(cause) == 401 for cause in _causes(error))


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The exception, and all that it was raised from or while handling."""
    pending, seen = [error], set()
    while pending:
        cause = pending.pop()
        if id(cause) not in seen:
            seen.add(id(cause))
            yield cause
            pending += [earlier for earlier in (cause.__cause__, cause.__context__) if earlier is not None]
            pending += cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()


def _status(error: BaseException) -> int:
    """The HTTP status that a client's exception reports, or 0."""
    fields = vars(error)
    # A web framework's own HTTPException has a status too, but it answers a request and has made none.
    if not fields.keys() & {"response", "request_info", "hdrs"}:
        return 0
    found = (getattr(fields.get("response"), "status_code", None), fields.get("status"), fields.get("code"))
    return next((status for status in found if type(status) is int), 0)
