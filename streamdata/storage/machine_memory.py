"""Memory that all of a user's processes on one machine share, for as long as any of them uses it.

It is a mapped file in TMPDIR. Each user holds a shared lock on it, so a file that can be locked
outright is left over from an earlier run, and is removed.
"""

import contextlib
import fcntl
import mmap
import os
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from streamdata.storage.machine_folder import locked, private_folder
from streamdata.storage.maps import map_descriptor

_PREFIX = "shared-"


class MachineMemory:
    """`bytes` are zeros at first. With no name, or no room in TMPDIR, only our forks share them."""

    def __init__(self, name: str | None, size: int) -> None:
        self._name, self._path = name, None
        if name:
            with contextlib.suppress(OSError), locked(folder := private_folder()):
                _sweep(folder)
                self.bytes = self._map(path := folder / f"{_PREFIX}{name}", size)
                self._path = path
        if self._path is None:
            self.bytes = np.frombuffer(mmap.mmap(-1, size), np.uint8)

    def __reduce__(self) -> tuple[Any, ...]:
        return MachineMemory, (self._name, len(self.bytes))

    def _map(self, path: Path, size: int) -> np.ndarray:
        fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        weakref.finalize(self, _leave, fd, path.parent, os.getpid())
        fcntl.flock(fd, fcntl.LOCK_SH)
        if hasattr(os, "posix_fallocate"):  # On a full disk, a write to the map would kill us.
            os.posix_fallocate(fd, 0, size)
        else:
            os.ftruncate(fd, size)
        return map_descriptor(fd, size, writable=True)

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Keeps out the other processes that ask for this too."""
        return locked(self._path.with_suffix(".lock")) if self._path else contextlib.nullcontext()


def _sweep(folder: Path) -> None:
    for path in folder.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()


def _leave(fd: int, folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A fork shares the lock, and must leave it be.
        fcntl.flock(fd, fcntl.LOCK_UN)
        _sweep(folder)
    os.close(fd)
