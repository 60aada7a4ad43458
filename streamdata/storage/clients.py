"""fsspec's filesystem objects, which belong to the process and are lent to its stores.

Stores with the same settings share them, and with them one login and one pool of connections.
"""

import contextlib
import copy
import enum
import os
import threading
import uuid
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from streamdata.lru import Lru
from streamdata.storage.attempts import TICK
from streamdata.storage.process import PerProcess

_POOL_SIZE = 8
_WRAPPING_OPTIONS = {"fo", "fs", "target_protocol"}


class Sharing(enum.Enum):
    """How threads may use a kind of filesystem. fsspec doesn't promise that one is thread-safe."""

    FREELY = enum.auto()  # An async one does all its work on one event loop.
    POOLED = enum.auto()  # Each thread has an object to itself, as in fsspec's own cache.
    IN_TURN = enum.auto()  # One that wraps another may share its file position with any copy.


def is_chain(url: str) -> bool:
    """Whether `url` stacks filesystems, as in `zip://pack::s3://bucket/packs.zip`."""
    return "://" in url.partition("::")[2].partition("?")[0] and not url.startswith(("/", ".", "~"))


class _Objects:
    """The filesystem objects that this process has made with one set of settings."""

    def __init__(self, sharing: Sharing, lock: "threading.RLock") -> None:
        self.sharing = sharing
        self.only: Any = None
        self.idle: list[Any] = []
        self.lock = lock
        self.turns = threading.Semaphore(_POOL_SIZE if sharing is Sharing.POOLED else 1)

    @contextlib.contextmanager
    def turn(self, cancel: threading.Event | None) -> Iterator[bool]:
        """Waits until an object is free, so that time in the queue isn't taken for a stall.

        Gives whether a second request could run beside the first.
        """
        with contextlib.ExitStack() as held:
            while self.sharing is not Sharing.FREELY and not (cancel and cancel.is_set()):
                if self.turns.acquire(timeout=TICK):
                    held.callback(self.turns.release)
                    break
            yield self.sharing is not Sharing.IN_TURN


_objects = PerProcess(lambda: Lru[str, _Objects](32))
# Objects that wrap the same file take the same lock, since they may share its position.
_wrapper_locks = PerProcess(lambda: [threading.RLock() for _ in range(64)])


class Client:
    """A store's way to the filesystem for `url` and `options`. It holds nothing open itself."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self._options = url, dict(options)
        self._key, self._private_key = "", uuid.uuid4().hex
        self.root = ""  # The URL's path in the filesystem, once an object has been handed out.

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self._url, self._options)

    def shared(self) -> Any:
        """The one object of an async filesystem."""
        return self._only(self._find())

    def forget(self, fs: Any) -> None:
        """Has `shared` make a new object, which looks for its credentials again."""
        objects = self._find()
        if objects.only is fs:
            objects.only = None
        self._key = ""

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[Any]:
        """An object that this thread may use inside the block."""
        objects = self._find()
        if objects.sharing is Sharing.FREELY:
            yield self._only(objects)
        elif objects.sharing is Sharing.IN_TURN:
            with objects.lock:
                yield self._only(objects)
        else:
            try:
                fs = objects.idle.pop()
            except IndexError:
                fs = self._connect()
            try:
                yield fs
            except FileNotFoundError:
                objects.idle.append(fs)
                raise
            # After any other error its connection may be broken, so it is not used again.
            if len(objects.idle) < _POOL_SIZE:
                objects.idle.append(fs)

    def turn(self, cancel: threading.Event | None) -> contextlib.AbstractContextManager[bool]:
        return self._find().turn(cancel)

    def _only(self, objects: _Objects) -> Any:
        with objects.lock:
            fs = objects.only
            if fs is None:
                fs = objects.only = self._connect()
            return fs

    def _find(self) -> _Objects:
        if found := _objects.value.find(self._key):
            return found
        from fsspec.utils import tokenize

        if is_chain(self._url):
            sharing, settings = Sharing.IN_TURN, None
        else:
            kind, options = self._settings()
            self.root = kind._strip_protocol(self._url)
            sharing = Sharing.FREELY if kind.async_impl else Sharing.POOLED
            if not kind.cachable or _WRAPPING_OPTIONS & options.keys():
                sharing = Sharing.IN_TURN
            # Filesystems take their endpoint and keys from the environment too.
            settings = (id(kind), sorted(options.items()), sorted(os.environ.items()))

        if sharing is Sharing.IN_TURN:
            # An archive is listed only once, so another store's object may show an older one.
            key, locks = self._private_key, _wrapper_locks.value
            weakref.finalize(self, _objects.value.drop, key)
            wrapped = repr(self._options.get("fo", self._url.rpartition("::")[2]))
            lock = locks[hash(wrapped) % len(locks)]
        else:
            key, lock = tokenize(settings), threading.RLock()
        self._key = key
        return _objects.value.get(key, lambda: _Objects(sharing, lock))

    def _settings(self) -> tuple[Any, dict[str, Any]]:
        import fsspec

        kind = fsspec.get_filesystem_class(self._url.partition("://")[0])
        return kind, kind._get_kwargs_from_urls(self._url) | self._options

    def _connect(self) -> Any:
        import fsspec

        if not is_chain(self._url):
            kind, options = self._settings()
            return kind(**options | {"skip_instance_cache": True})
        # fsspec changes the dicts that it is given for the links of a chain.
        options = {
            name: copy.copy(value) if isinstance(value, dict) else value
            for name, value in self._options.items()
        }
        fs, self.root = fsspec.url_to_fs(self._url, **options | {"skip_instance_cache": True})
        return fs
