"""Remote files kept on local disk, shared by every process on the machine.

An entry is a sparse copy of one file, followed by a byte for each block that is set once the
block is safely on disk. Entries are only ever filled in or unlinked, so maps of them stay valid.

A file takes its full size out of the limit when it enters, and files in use are not evicted. So a
pack that is too large keeps a fixed part in the cache and reads the rest by exact ranges, where
evicting would fetch whole blocks only to drop them before their next use.
"""

import contextlib
import fcntl
import hashlib
import itertools
import os
import re
import threading
import time
import warnings
import weakref
from collections.abc import Callable

import numpy as np

from streamdata.errors import ConfigError
from streamdata.storage.attempts import TICK
from streamdata.storage.disk import flocked
from streamdata.storage.maps import KeptMaps, MappedFile
from streamdata.storage.process import PerProcess

BLOCK = 2 << 20
_BLOCKS_A_REQUEST = 4
_SWEEP_SECONDS = 10.0  # How often a process marks its entries as in use.
_IDLE_SECONDS = 600.0
_ENTRY = re.compile(r"streamdata-[0-9a-f]{32}-(\d+)\.blocks")
_CLAIMS = "streamdata.claims"

_sync = getattr(os, "fdatasync", os.fsync)


def entry_name(size: int, *identity: object) -> str:
    """Names the entry of a file. `identity` must change whenever the content does."""
    key = hashlib.blake2b(repr((size, identity)).encode(), digest_size=16).hexdigest()
    return f"streamdata-{key}-{_length(size)}.blocks"


def _length(size: int) -> int:
    return size + -(-size // BLOCK)


class Entry:
    def __init__(self, fd: int, name: str, size: int) -> None:
        self.name, self.size = name, size
        self.status = os.fstat(fd)
        self.map = MappedFile(fd, _length(size))
        self._filled = self.map.bytes[size:].data

    def has(self, start: int, stop: int) -> bool:
        return 0 not in self._filled[start // BLOCK : (stop - 1) // BLOCK + 1]

    def lacks(self, start: int, stop: int) -> list[int]:
        blocks = range(start // BLOCK, (stop - 1) // BLOCK + 1)
        return [block for block in blocks if not self._filled[block]]


class _Claims:
    """Which blocks are being fetched: a dict for threads, and byte locks for other processes."""

    def __init__(self) -> None:
        self.fd: int | None = None
        self._threads: dict[int, threading.Event] = {}

    def open(self, path: str) -> int:
        """Called with the folder locked, so only once."""
        if self.fd is None:
            self.fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            weakref.finalize(self, os.close, self.fd)
        return self.fd

    def take(self, slot: int) -> bool:
        done = threading.Event()
        if self._threads.setdefault(slot, done) is not done:
            return False
        if self._lock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB):
            return True
        del self._threads[slot]
        return False

    def release(self, slot: int) -> None:
        self._lock(slot, fcntl.LOCK_UN)
        self._threads.pop(slot).set()

    def wait(self, slot: int) -> None:
        done = self._threads.get(slot)
        if done:
            done.wait(TICK)
        else:
            time.sleep(0.005)

    def _lock(self, slot: int, operation: int) -> bool:
        try:
            if self.fd is not None:
                fcntl.lockf(self.fd, operation, 1, slot)
        except OSError as error:  # Without locks, the worst is a block fetched twice.
            return not isinstance(error, BlockingIOError | PermissionError)
        return True


class Cache:
    """At most `limit_bytes` of remote files in `folder`. Other files there are left alone."""

    def __init__(self, folder: str | os.PathLike[str], limit_bytes: int) -> None:
        if "://" in os.fspath(folder):
            raise ConfigError("The cache must be a folder on a local disk, not a URL.")
        if limit_bytes < 0:
            raise ConfigError(f"The cache's size can't be negative, but is {limit_bytes}.")
        self.folder = os.path.abspath(os.path.expanduser(folder))
        self.limit_bytes = limit_bytes
        self._born = time.time()
        self._entries: KeptMaps[str, Entry] = KeptMaps()
        self._claims = PerProcess(_Claims)
        self._room = limit_bytes  # No larger file can enter before the next sweep.
        self._swept = self._born
        self._off = False

    def find(self, name: str, size: int) -> Entry | None:
        if abs(time.time() - self._swept) > _SWEEP_SECONDS:
            self._sweep()
        return self._entries.get(name) or self._open(name, size)

    def fill(
        self,
        name: str,
        size: int,
        span: tuple[int, int],
        fetch: Callable[[int, int], np.ndarray | None],
        keep_waiting: Callable[[], bool],
    ) -> Entry | None:
        """The entry with `span` in it, or None if the caller has to fetch those bytes itself.

        `fetch` gives None for bytes that must not be kept. `keep_waiting` is asked while another
        thread or process is fetching a block that is needed.
        """
        entry = None if self._off else self.find(name, size) or self._admit(name, size)
        if entry is None or not self._join():
            return None
        claims, base = self._claims.value, int(name.split("-")[1][:15], 16)
        while blocks := entry.lacks(*span):
            with contextlib.ExitStack() as claimed:
                run: list[int] = []
                for block in blocks:
                    if run and (block > run[-1] + 1 or len(run) == _BLOCKS_A_REQUEST):
                        break
                    if claims.take(base + block):
                        claimed.callback(claims.release, base + block)
                        if not entry.has(block * BLOCK, block * BLOCK + 1):
                            run.append(block)
                if run:
                    data = fetch(run[0] * BLOCK, min(size, (run[-1] + 1) * BLOCK))
                    if data is None or not self._store(entry, run, data):
                        return None
                    continue
            if not keep_waiting():
                return None
            claims.wait(base + blocks[0])
        return entry

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def _open(self, name: str, size: int) -> Entry | None:
        with contextlib.suppress(OSError), open(self._path(name), "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size == _length(size):
                _touch(file.name)
                return self._entries.keep(name, Entry(file.fileno(), name, size))
        return None

    def _join(self) -> bool:
        """Opens the file through which processes claim blocks."""
        if self._claims.value.fd is None:
            try:
                with flocked(self.folder):
                    self._claims.value.open(self._path(_CLAIMS))
            except OSError as error:
                self._turn_off(error)
        return not self._off

    def _admit(self, name: str, size: int) -> Entry | None:
        length = _length(size)
        if length > self._room:
            return None
        try:
            os.makedirs(self.folder, exist_ok=True)
            with flocked(self.folder):
                if entry := self._open(name, size):
                    return entry
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(self._path(name))  # Cut short by a kill.
                if not self._make_room(length):
                    return None
                with open(self._path(name), "xb") as file:
                    file.seek(size)
                    file.write(bytes(length - size))
                return self._open(name, size)
        except OSError as error:
            self._turn_off(error)
            return None

    def _make_room(self, length: int) -> bool:
        """Evicts, oldest first, what neither this run nor a live one has been using."""
        matches = filter(None, map(_ENTRY.fullmatch, os.listdir(self.folder)))
        lengths = {self._path(match[0]): int(match[1]) for match in matches}
        free = self.limit_bytes - sum(lengths.values())
        if free < length:
            cutoff = max(self._born, time.time() - _IDLE_SECONDS)
            by_age = sorted((os.lstat(path).st_mtime, path) for path in lengths)
            for _, path in itertools.takewhile(lambda used: used[0] < cutoff, by_age):
                with contextlib.suppress(PermissionError):  # Another user's.
                    os.unlink(path)
                    free += lengths[path]
                if free >= length:
                    break
        if free < length:
            self._room = free
        return free >= length

    def _store(self, entry: Entry, blocks: list[int], data: np.ndarray) -> bool:
        try:
            with open(self._path(entry.name), "r+b") as file:
                if not os.path.samestat(os.fstat(file.fileno()), entry.status):
                    raise FileNotFoundError
                file.seek(blocks[0] * BLOCK)
                file.write(data.data)
                file.flush()
                _sync(file.fileno())  # Or a power cut could leave a set flag over zeros.
                os.pwrite(file.fileno(), b"\1" * len(blocks), entry.size + blocks[0])
            _touch(file.name)
            return True
        except FileNotFoundError:  # Evicted meanwhile.
            self._entries.drop(entry.name)
        except OSError as error:
            self._turn_off(error)
        return False

    def _sweep(self) -> None:
        """Marks this process's entries as in use, and lets go of those that were evicted."""
        self._swept, self._room = time.time(), self.limit_bytes
        for name, entry in self._entries.items():
            with contextlib.suppress(OSError):
                if os.path.samestat(os.stat(self._path(name)), entry.status):
                    _touch(self._path(name))
                    continue
            self._entries.drop(name)

    def _turn_off(self, error: OSError) -> None:
        """Stops adding to the cache. Of a run's threads and workers, only the first warns."""
        was_off, self._off = self._off, True
        if was_off:
            return
        # The note is a modification time, since that needs no space on the disk.
        note = int(self._born * 1e6) * 1000
        with contextlib.suppress(OSError), flocked(self.folder):
            fd = self._claims.value.open(self._path(_CLAIMS))
            if os.fstat(fd).st_mtime_ns == note:
                return
            os.utime(fd, ns=(note, note))
        warnings.warn(
            f"The cache in {self.folder} is turned off: {error.strerror or error}. Reading goes "
            "on from the store. Free some space, lower cache_size, or choose another folder.",
            RuntimeWarning,
            stacklevel=1,
        )


def _touch(path: str) -> None:
    """Stamps a file by the clock that `Cache` reads; the kernel's own stamps lag behind it."""
    with contextlib.suppress(OSError):
        os.utime(path, (time.time(),) * 2)
