"""A body as bytes, from any of the shapes in which vcrpy holds one."""

from collections.abc import Iterator
from typing import Any

from harness.encoding import dumps


def body_bytes(body: Any) -> bytes:
    if hasattr(body, "read"):
        body = body.read()
    if isinstance(body, str):
        return body.encode(errors="backslashreplace")
    if isinstance(body, bytes | bytearray | memoryview):
        return bytes(body)
    if isinstance(body, Iterator):
        return b"".join(map(body_bytes, body))
    # aiohttp's JSON is recorded before it is encoded.
    return b"" if body is None else dumps(body).encode()
