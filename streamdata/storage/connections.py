"""Our own connections to servers. The process has one pool of them, whatever packs it reads."""

import contextlib
import errno
import itertools
import math
import os
import resource
import select
import socket
import ssl
import struct
import threading
from collections.abc import Container, Sequence
from time import monotonic
from typing import Any, NamedTuple
from urllib.parse import SplitResult

from streamdata.lru import Lru
from streamdata.storage.attempts import TICK, Attempt, Suspect, Unreachable
from streamdata.storage.process import PerProcess

_MAX_IDLE = 64
_MAX_OPEN = 256  # or a quarter of `ulimit -n`, if that is less
_IDLE_SECONDS = 15.0  # After that, servers and firewalls drop connections, some without a word.
_DIAL_SECONDS = 2.0  # given to an address while there are others to try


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


class Connection(NamedTuple):
    origin: Origin
    address: str
    link: socket.socket


class ConnectionPool:
    """Whoever `take`s a connection must `give_back` that one."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._idle: list[tuple[Connection, float]] = []  # oldest first
        self._in_use = 0
        self._turns = itertools.count(os.getpid())  # Workers begin at different addresses.

    def take(self, origin: Origin, tried: list[str]) -> Attempt[tuple[Connection, bool]]:
        """A connection, and whether it is new.

        It avoids the addresses that the request has `tried`, if it can, and adds its own to them.
        """
        while True:
            with self._changed:
                idle = self._pop_idle(origin, tried)
                if idle or self._make_room():
                    self._in_use += 1
                    break
                self._changed.wait(TICK)
            yield True  # Waiting for our turn says nothing about the server.
        if idle:
            tried.append(idle.address)
            return idle, False
        try:
            return (yield from self._connect(origin, tried))
        except (OSError, UnicodeError) as error:
            self._release()
            said = f"no connection to {origin.authority} ({error})"
            if getattr(error, "errno", None) == errno.EMFILE:
                raise Suspect(f"{said}. Raise `ulimit -n`") from None
            raise Unreachable(said) from None
        except BaseException:
            self._release()
            raise

    def give_back(self, connection: Connection, *, reusable: bool) -> None:
        with self._changed:
            if reusable:
                self._idle.append((connection, monotonic()))
            else:
                connection.link.close()
            if len(self._idle) > _MAX_IDLE:
                self._close_oldest()
            self._release()

    def close_idle(self, origin: Origin) -> None:
        with self._changed:
            while idle := self._pop_idle(origin):
                idle.link.close()

    def _connect(self, origin: Origin, tried: list[str]) -> Attempt[tuple[Connection, bool]]:
        """To the first address that has an idle connection, or that answers."""
        entries, code = _addresses(origin, next(self._turns), tried), errno.EHOSTUNREACH
        for entry in entries:
            tried.append(address := entry[4][0])
            with self._changed:
                if idle := self._pop_idle(origin, set(tried) - {address}):
                    tried[-1] = idle.address
                    return idle, False
            try:
                link = yield from _dial(entry, math.inf if entry is entries[-1] else _DIAL_SECONDS)
            except OSError as error:
                code = error.errno or code
            else:
                return Connection(origin, address, (yield from _prepare(link, origin))), True
        raise OSError(code, os.strerror(code))

    def _close_oldest(self) -> None:
        self._idle.pop(0)[0].link.close()

    def _release(self) -> None:
        with self._changed:
            self._in_use -= 1
            self._changed.notify()

    def _pop_idle(self, origin: Origin, avoided: Container[str] = ()) -> Connection | None:
        while self._idle and monotonic() - self._idle[0][1] > _IDLE_SECONDS:
            self._close_oldest()
        for at in reversed(range(len(self._idle))):
            idle = self._idle[at][0]
            if idle.origin == origin and idle.address not in avoided:
                return self._idle.pop(at)[0]
        return None

    def _make_room(self) -> bool:
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        unlimited = descriptors == resource.RLIM_INFINITY
        most = _MAX_OPEN if unlimited else min(_MAX_OPEN, descriptors // 4)
        while self._idle and self._in_use + len(self._idle) >= most:
            self._close_oldest()
        return self._in_use < most

    def __del__(self) -> None:
        while self._idle:
            self._close_oldest()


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


def _addresses(origin: Origin, turn: int, tried: Sequence[str]) -> list[Any]:
    """The entries of `getaddrinfo` in the order to try them: last, those that were tried last.

    Those of the system's preferred family take turns, as a large store has many front ends.
    """
    entries: list[Any] = socket.getaddrinfo(origin.host, origin.port, type=socket.SOCK_STREAM)
    preferred = [entry for entry in entries if entry[0] == entries[0][0]]
    others, first = [entry for entry in entries if entry not in preferred], turn % len(preferred)
    when = {address: at for at, address in enumerate(tried)}
    in_turn = [*preferred[first:], *preferred[:first], *others]
    return sorted(in_turn, key=lambda entry: when.get(entry[4][0], -1))


def _dial(entry: Any, seconds: float) -> Attempt[socket.socket]:
    family, kind, protocol, _, address = entry
    with contextlib.ExitStack() as on_failure:
        link = on_failure.enter_context(socket.socket(family, kind, protocol))
        link.setblocking(False)
        poll, deadline = select.poll(), monotonic() + seconds
        poll.register(link, select.POLLOUT)
        code = link.connect_ex(address)
        while code == errno.EINPROGRESS and monotonic() < deadline:
            if poll.poll(TICK * 1000):
                code = link.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            else:
                yield False
        if code:
            raise OSError(code, os.strerror(code))
        on_failure.pop_all()
    return link


def _prepare(link: socket.socket, origin: Origin) -> Attempt[socket.socket]:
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


def _shake_hands(link: ssl.SSLSocket) -> bool:
    try:
        link.do_handshake()
    except TimeoutError:
        return False
    return True
