"""Memory shared between a process and its workers.

It has no name, so nothing is left behind by a kill, and on Linux it is not bound by /dev/shm.
"""

import contextlib
import fcntl
import json
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd
from typing import Any, Generic, TypeVar

import numpy as np

from streamdata.storage import map_descriptor, shared_copies
from streamdata.storage.process import PerProcess

T = TypeVar("T")
_ALIGN = 64


def spawning() -> bool:
    """Is this pickle on its way to a new process, which can inherit descriptors?"""
    return get_spawning_popen() is not None


class SharedFile:
    """A file in memory. Forked and spawned children share it; any other copy is empty."""

    def __init__(self, given: Any = None) -> None:
        if given is not None:
            self.fd = given if isinstance(given, int) else given.detach()
        elif hasattr(os, "memfd_create"):
            self.fd = os.memfd_create("streamdata")
        else:
            with tempfile.TemporaryFile() as file:
                self.fd = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.fd).atexit = False
        self._threads = PerProcess(threading.RLock)  # `lockf` keeps out only other processes.

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedFile, (DupFd(self.fd),) if spawning() else ()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with self._threads.value:
            fcntl.lockf(self.fd, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.lockf(self.fd, fcntl.LOCK_UN)

    def write(self, pieces: Sequence[Any], at: int = 0) -> list[tuple[int, int]]:
        """Write buffers one after another, and say where each lies."""
        places = []
        for piece in pieces:
            view, done = memoryview(piece).cast("B"), 0
            while done < len(view):
                done += os.pwrite(self.fd, view[done:], at + done)
            places.append((at, len(view)))
            at += len(view) + -len(view) % _ALIGN
        return places

    def views(self, places: Sequence[Sequence[int]]) -> list[np.ndarray]:
        whole = map_descriptor(self.fd, os.fstat(self.fd).st_size)
        return [whole[at : at + size] for at, size in places]


class SharedArrays:
    """A note in JSON, with some arrays, that any of the processes may read or replace."""

    def __init__(self) -> None:
        self._file = SharedFile()

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Arrays from `read` may be used only until this ends."""
        return self._file.locked()

    def write(self, note: Any, arrays: Sequence[np.ndarray] = ()) -> None:
        os.ftruncate(self._file.fd, 0)
        places = self._file.write([array.view(np.uint8) for array in arrays], _ALIGN)
        end = max([_ALIGN, *map(sum, places)])
        (header,) = self._file.write([json.dumps([note, places]).encode()], end)
        self._file.write([np.array(header, np.int64)])  # Last, so half a note reads as none.

    def read(self) -> tuple[Any, list[np.ndarray]]:
        at, size = np.frombuffer(os.pread(self._file.fd, 16, 0).ljust(16, b"\0"), np.int64)
        if not size:
            return None, []
        note, places = json.loads(os.pread(self._file.fd, size, at))
        return note, self._file.views(places) if places else []


class SharedValue(Generic[T]):
    """A small value that workers see change, even those that are already running."""

    def __init__(self, value: T) -> None:
        self._file = SharedFile()
        self.set(value)

    def __reduce__(self) -> Any:
        return object.__reduce__(self) if spawning() else (SharedValue, (self.get(),))

    def get(self) -> T:
        with self._file.locked():
            return self._read()

    def set(self, value: T) -> None:
        with self._file.locked():
            os.pwrite(self._file.fd, pickle.dumps(value), 0)

    def change(self, function: Callable[[T], T]) -> T:
        """Replaces the value by `function` of it, at one stroke. Returns the new one."""
        with self._file.locked():
            old = self._read()
            if (new := function(old)) != old:
                os.pwrite(self._file.fd, pickle.dumps(new), 0)
            return new

    def _read(self) -> T:
        # Only this process and its workers can write the file; it is never anything stored.
        return pickle.loads(os.pread(self._file.fd, os.fstat(self._file.fd).st_size, 0))


class SharedReadOnly(Generic[T]):
    """A read-only object whose arrays spawned workers map, instead of each getting a copy."""

    def __init__(self, value: T) -> None:
        self.value = value
        self._shared: tuple[bytes, SharedFile, list[tuple[int, int]]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if not spawning():
            return SharedReadOnly, (self.value,)
        if self._shared is None:
            buffers: list[pickle.PickleBuffer] = []
            outline = pickle.dumps(self.value, 5, buffer_callback=buffers.append)
            distinct = {_identity(buffer.raw()): buffer.raw() for buffer in buffers}
            file, written = _file_holding(list(distinct.values()))
            places = dict(zip(distinct, written, strict=True))
            self._shared = outline, file, [places[_identity(buffer.raw())] for buffer in buffers]
        return _thaw, self._shared


def _file_holding(views: list[memoryview]) -> tuple[SharedFile, list[tuple[int, int]]]:
    """A file with these buffers, and where each lies. A large one is shared by all ranks."""
    parts, places, at = [], [], 0
    for view in views:
        parts += [np.frombuffer(view, np.uint8), np.zeros(-len(view) % _ALIGN, np.uint8)]
        places.append((at, len(view)))
        at += len(view) + len(parts[-1])
    if found := shared_copies.open_copy(parts):
        fd, path = found
        weakref.finalize(file := SharedFile(fd), shared_copies.remove_name, path)
        return file, places
    return (file := SharedFile()), file.write(views)


def _identity(view: memoryview) -> tuple[int, int]:
    return np.frombuffer(view, np.uint8).ctypes.data, len(view)


def _thaw(outline: bytes, file: SharedFile, places: list[tuple[int, int]]) -> SharedReadOnly[Any]:
    # Our parent's own objects, as multiprocessing would send them; never anything stored.
    return SharedReadOnly(pickle.loads(outline, buffers=file.views(places)))
