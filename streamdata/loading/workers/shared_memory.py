"""Memory shared between a process and its workers.

It has no name, so nothing is left behind by a kill, and on Linux it is not bound by /dev/shm.
"""

import contextlib
import fcntl
import io
import json
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from streamdata.storage import map_descriptor
from streamdata.storage.array_files import mapped_file, place_in_file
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


_Place = tuple[Path | None, int, int]  # a buffer's file, unless it is the shared one; byte; size


class SharedReadOnly(Generic[T]):
    """A read-only object whose arrays spawned workers map, instead of each getting a copy."""

    def __init__(self, value: T) -> None:
        self.value = value
        self._frozen: tuple[bytes, SharedFile, list[_Place]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if not spawning():
            return SharedReadOnly, (self.value,)
        if not (self._frozen and all(path.exists() for path, *_ in self._frozen[2] if path)):
            self._frozen = _freeze(self.value)
        return _thaw, self._frozen


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """NumPy would write out every row of an array that only repeats one."""
        if type(value) is np.ndarray and value.ndim and len(value) > 1 and not value.strides[0]:
            return np.broadcast_to, (value[0].copy(), value.shape)
        return NotImplemented


def _freeze(value: Any) -> tuple[bytes, SharedFile, list[_Place]]:
    """What lies in a mapped file stays there. The other buffers are written to a shared one."""
    buffers: list[pickle.PickleBuffer] = []
    _Pickler(outline := io.BytesIO(), 5, buffer_callback=buffers.append).dump(value)
    distinct = {_identity(buffer.raw()): buffer.raw() for buffer in buffers}
    places = {one: (*found, one[1]) for one in distinct if (found := place_in_file(*one))}
    others, file = [one for one in distinct if one not in places], SharedFile()
    written = file.write([distinct[one] for one in others])
    own = {one: (None, *place) for one, place in zip(others, written, strict=True)}
    return outline.getvalue(), file, [(places | own)[_identity(one.raw())] for one in buffers]


def _identity(view: memoryview) -> tuple[int, int]:
    return np.frombuffer(view, np.uint8).ctypes.data, len(view)


def _thaw(outline: bytes, file: SharedFile, places: list[_Place]) -> SharedReadOnly[Any]:
    files = {path: mapped_file(path) for path in {path for path, *_ in places if path}}
    own = map_descriptor(file.fd, os.fstat(file.fd).st_size)
    buffers = [(files[path] if path else own)[at : at + size] for path, at, size in places]
    # Our parent's own objects, as multiprocessing would send them; never anything stored.
    return SharedReadOnly(pickle.loads(outline, buffers=buffers))
