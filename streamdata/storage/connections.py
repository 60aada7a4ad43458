"""Our own connections to servers. The process has one pool of them, whatever packs it reads."""

import contextlib
import errno
import os
import resource
import select
import socket
import ssl
import struct
import threading
from time import monotonic
from typing import NamedTuple
from urllib.parse import SplitResult

from streamdata.lru import Lru
from streamdata.storage.attempts import TICK, Attempt, Suspect, Unreachable
from streamdata.storage.process import PerProcess

_MAX_IDLE = 64
_MAX_OPEN = 256  # or a quarter of `ulimit -n`, if that is less
_IDLE_SECONDS = 15.0  # After that, servers and firewalls drop connections, some without a word.


class Origin(NamedTuple):
    """A server. `verify` is a CA bundle, True for the system's, or False for no check."""

    secure: bool
    host: str
    port: int
    authority: str
    verify: bool | str


def origin_of(url: SplitResult, verify: bool | str = True) -> Origin:
    if not url.hostname:
        raise ValueError("the URL has no host")
    secure = url.scheme == "https"
    usual = 443 if secure else 80
    authority = url.netloc.rpartition("@")[2].lower().removesuffix(f":{usual}")
    return Origin(secure, url.hostname, url.port or usual, authority, verify)


class ConnectionPool:
    """Whoever `take`s a connection must `give_back` that one."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._idle: list[tuple[Origin, socket.socket, float]] = []  # oldest first
        self._in_use = 0

    def take(self, origin: Origin) -> Attempt[tuple[socket.socket, bool]]:
        """A connection, and whether it is new."""
        while True:
            with self._changed:
                link = self._pop_idle(origin)
                if link or self._make_room():
                    self._in_use += 1
                    break
                self._changed.wait(TICK)
            yield True  # Waiting for our turn says nothing about the server.
        if link:
            return link, False
        try:
            return (yield from _connect(origin)), True
        except BaseException:
            self._release()
            raise

    def give_back(self, origin: Origin, link: socket.socket, *, reusable: bool) -> None:
        with self._changed:
            if reusable:
                self._idle.append((origin, link, monotonic()))
            else:
                link.close()
            if len(self._idle) > _MAX_IDLE:
                self._idle.pop(0)[1].close()
            self._release()

    def close_idle(self, origin: Origin) -> None:
        with self._changed:
            while link := self._pop_idle(origin):
                link.close()

    def _release(self) -> None:
        with self._changed:
            self._in_use -= 1
            self._changed.notify()

    def _pop_idle(self, origin: Origin) -> socket.socket | None:
        while self._idle and monotonic() - self._idle[0][2] > _IDLE_SECONDS:
            self._idle.pop(0)[1].close()
        for at in reversed(range(len(self._idle))):
            if self._idle[at][0] == origin:
                return self._idle.pop(at)[1]
        return None

    def _make_room(self) -> bool:
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        unlimited = descriptors == resource.RLIM_INFINITY
        most = _MAX_OPEN if unlimited else min(_MAX_OPEN, descriptors // 4)
        while self._idle and self._in_use + len(self._idle) >= most:
            self._idle.pop(0)[1].close()
        return self._in_use < most

    def __del__(self) -> None:
        for _, link, _ in self._idle:
            link.close()


pool = PerProcess(ConnectionPool)
_contexts = PerProcess(lambda: Lru[object, ssl.SSLContext](8))
_loading = PerProcess(threading.Lock)


def _tls_context(verify: bool | str) -> ssl.SSLContext:
    def load() -> ssl.SSLContext:
        made = ssl.create_default_context(cafile=verify if isinstance(verify, str) else None)
        made.verify_flags &= ~ssl.VERIFY_X509_STRICT  # As botocore, for private CAs.
        if verify is False:
            made.check_hostname = False
            made.verify_mode = ssl.CERT_NONE
        return made

    with _loading.value:  # Parsing a bundle is slow, and all threads want it at the same moment.
        return _contexts.value.get((verify, ssl.get_default_verify_paths()), load)


def _connect(origin: Origin) -> Attempt[socket.socket]:
    try:
        link = yield from _dial(origin)
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(link)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if origin.secure:
                link.settimeout(TICK)
                link = secured = _tls_context(origin.verify).wrap_socket(
                    link, server_hostname=origin.host, do_handshake_on_connect=False
                )
                on_failure.enter_context(link)
                while not _shake_hands(secured):
                    yield False
            else:
                # With the kernel's own timeout, one call takes in a whole body without the GIL.
                link.setblocking(True)
                tick = struct.pack("ll", 0, int(TICK * 1e6))
                link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, tick)
            on_failure.pop_all()
        return link
    except (OSError, UnicodeError) as error:
        said = f"no connection to {origin.authority} ({error})"
        if getattr(error, "errno", None) == errno.EMFILE:
            raise Suspect(f"{said}. Raise `ulimit -n`") from None
        raise Unreachable(said) from None


def _dial(origin: Origin) -> Attempt[socket.socket]:
    """Connects to the first of the host's addresses that answers."""
    addresses = socket.getaddrinfo(origin.host, origin.port, type=socket.SOCK_STREAM)
    code = errno.EHOSTUNREACH
    for entry in addresses:
        family, kind, protocol, _, address = entry
        try:
            link = socket.socket(family, kind, protocol)
        except OSError as error:  # No descriptor is left, or this machine has no IPv6.
            code = error.errno or code
            continue
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
            on_failure.enter_context(link)
            link.setblocking(False)
            poll, move_on = select.poll(), monotonic() + 2
            poll.register(link, select.POLLOUT)
            code = link.connect_ex(address)
            while code == errno.EINPROGRESS and (entry is addresses[-1] or monotonic() < move_on):
                if poll.poll(TICK * 1000):
                    code = link.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
                else:
                    yield False
            if code == 0:
                on_failure.pop_all()
                return link
    raise OSError(code, os.strerror(code))


def _shake_hands(link: ssl.SSLSocket) -> bool:
    try:
        link.do_handshake()
    except TimeoutError:
        return False
    return True
