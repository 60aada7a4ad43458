"""A small HTTP/1.1 client that reads a body straight into the caller's array.

It exists for speed: general clients spend ten times the CPU on a request, and copy each byte.
It handles only the plain case, and raises `Unusual` for a general client to take over.
"""

import contextlib
import re
import socket
import ssl
from collections.abc import Callable, Mapping
from time import monotonic

import numpy as np

from streamdata.storage import connections
from streamdata.storage.attempts import TICK, Attempt, Transient, Unreachable
from streamdata.storage.connections import Origin
from streamdata.storage.replies import RangeRequest, Reply, version_of

_MAX_HEAD = 64 << 10
_MAX_ERROR = 32 << 10
_FIRST_BYTES = 64 << 10  # Each call gives up the GIL, so a small body comes with its head.
# The headers that we use. S3 sends many more.
_HEADER = re.compile(
    r"\n(connection|content-length|content-range|etag|last-modified|transfer-encoding"
    r"|x-amz-bucket-region):[ \t]*([^\r]*)",
    re.IGNORECASE | re.ASCII,
)
_ALMOST_TICK = 0.9 * TICK  # The kernel may end a wait a little early.
_NOTHING_YET = (BlockingIOError, TimeoutError)


class Unusual(Exception):
    """The reply is not a plain file: an error, a redirect, or a body of unknown length."""

    def __init__(self, status: int, headers: dict[str, str], body: str) -> None:
        self.status, self.headers, self.body = status, headers, body


def get(
    origin: Origin,
    target: str,
    want: RangeRequest,
    out: np.ndarray | None,
    extra_headers: Mapping[str, str] | None = None,
) -> Attempt[Reply]:
    """One GET, or a HEAD when no bytes are wanted."""
    head_only = not (want.whole or want.stop)
    request = (
        f"{'HEAD' if head_only else 'GET'} {target} HTTP/1.1\r\nHost: {origin.authority}\r\n"
        "User-Agent: streamdata\r\nAccept-Encoding: identity\r\n"
        + "".join(f"{name}: {value}\r\n" for name, value in (extra_headers or {}).items())
        + ("\r\n" if head_only or want.whole else f"Range: {want.range}\r\n\r\n")
    )
    pool = connections.pool.value
    connection, proven = yield from pool.take(origin, [] if want.tried is None else want.tried)
    link, reusable = connection.link, False
    try:
        link.sendall(request.encode())
        received = yield from _receive(link, b"", lambda data: b"\r\n\r\n" in data)
        proven = True
        status, headers, rest = _parse(received)
        declared = "" if "transfer-encoding" in headers else headers.get("content-length", "")
        stays_open = received.startswith(b"HTTP/1.1") and headers.get("connection") != "close"
        if status not in (200, 206, 416) or (status != 416 and not declared.isdecimal()):
            body, is_whole = b"", head_only
            if status >= 400 and not head_only:
                body, is_whole = yield from _error_body(link, declared, rest)
            reusable = stays_open and is_whole  # A busy server needs no new handshakes.
            raise Unusual(status, headers, body.decode(errors="replace"))
        version = version_of(want, status, headers)
        length = 0 if status == 416 else want.length(version.size)
        if length and (length != int(declared) or len(rest) > length):
            raise Transient("the body is not as long as its range")
        data = out if out is not None and len(out) == length else np.empty(length, np.uint8)
        if length:
            yield from _fill(link, data.data, rest)
        reusable = stays_open and (head_only or declared == str(length))
        return Reply(data, version)
    except OSError as error:
        if not proven:
            pool.close_idle(origin)  # The server has let go of this one, and those are older.
        raise Transient(f"the connection broke ({error.strerror or error})") from None
    finally:
        pool.give_back(connection, reusable=reusable)


def _receive(link: socket.socket, data: bytes, enough: Callable[[bytes], bool]) -> Attempt[bytes]:
    while not enough(data):
        try:
            more = link.recv(_FIRST_BYTES)
        except _NOTHING_YET:
            yield False
            continue
        if not more or len(data) > _MAX_HEAD:
            raise ConnectionError("no whole reply came")
        data += more
    return data


def _parse(received: bytes) -> tuple[int, dict[str, str], bytes]:
    head, _, rest = received.partition(b"\r\n\r\n")
    text = head.decode("latin-1")
    if not (text.startswith("HTTP/1.") and text[9:12].isdecimal()):
        raise Unreachable("the server does not speak HTTP")
    headers = {name.lower(): value.rstrip() for name, value in _HEADER.findall(text)}
    return int(text[9:12]), headers, rest


def _error_body(link: socket.socket, declared: str, body: bytes) -> Attempt[tuple[bytes, bool]]:
    """An error's body, which has S3's code in it, and whether all of it was read."""
    size = int(declared) if declared.isdecimal() else None

    def is_whole(data: bytes) -> bool:
        if size is None:
            return (b"\r\n" + data).endswith(b"\r\n0\r\n\r\n")  # the last chunk
        return len(data) == size

    def enough(data: bytes) -> bool:
        return is_whole(data) or len(data) > (_MAX_ERROR if size is None else min(size, _MAX_ERROR))

    with contextlib.suppress(OSError):  # The status says the most.
        body = yield from _receive(link, body, enough)
    return body, is_whole(body)


def _fill(link: socket.socket, buffer: memoryview, first: bytes) -> Attempt[None]:
    flags = 0 if isinstance(link, ssl.SSLSocket) else socket.MSG_WAITALL
    done, reported, due = len(first), -1, monotonic() + _ALMOST_TICK
    buffer[:done] = first
    while done < len(buffer):
        if monotonic() >= due:
            yield done > reported
            reported, due = done, monotonic() + _ALMOST_TICK
        try:
            count = link.recv_into(buffer[done:], 0, flags)
        except _NOTHING_YET:
            continue
        if not count:
            raise ConnectionError(f"it closed after {done:,} of {len(buffer):,} bytes")
        done += count
