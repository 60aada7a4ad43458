"""Remote files kept on local disk, shared by every process on the machine.

An entry is a sparse copy of one file, followed by a byte for each block that is set once the
block is safely on disk. Entries are only ever filled in or unlinked, so maps of them stay valid.

An entry ends in a stamp of the version that it was filled from, which each run compares with the
store's once. A name can't tell that: a repaired file has the digest that its damaged copy claimed.

A file takes its full size out of the limit when it enters, and files in use are not evicted. So a
pack that is too large keeps a fixed part in the cache and reads the rest by exact ranges, where
evicting would fetch whole blocks only to drop them before their next use.
"""

import contextlib
import hashlib
import itertools
import os
import re
import struct
import time
import warnings
from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np

from streamdata.errors import ConfigError
from streamdata.lru import Lru
from streamdata.storage.claims import Claims
from streamdata.storage.disk import flocked
from streamdata.storage.files import Version
from streamdata.storage.maps import KeptMaps, MappedFile
from streamdata.storage.process import PerProcess
from streamdata.storage.replies import Reply

BLOCK = 2 << 20
_BLOCKS_A_REQUEST = 4
_SWEEP_SECONDS = 10.0  # How often a process marks its entries as in use.
_IDLE_SECONDS = 600.0
_ENTRY = re.compile(r"streamdata-[0-9a-f]{32}-(\d+)\.blocks")
_CLAIMS = "streamdata.claims"
_FOOTER = struct.Struct("<16sd")  # the stamp, and when the last run that compared it began
_NO_STAMP = bytes(16)

_sync = getattr(os, "fdatasync", os.fsync)


def entry_name(size: int, *identity: object) -> str:
    """Names the entry of a file. `identity` must change whenever the content does."""
    key = hashlib.blake2b(repr((size, identity)).encode(), digest_size=16).hexdigest()
    return f"streamdata-{key}-{_length(size)}.blocks"


def _length(size: int) -> int:
    return size + -(-size // BLOCK) + _FOOTER.size


def _stamp(version: Version) -> bytes:
    return hashlib.blake2b(repr(version.etag or version.modified).encode(), digest_size=16).digest()


class CacheEntry:
    def __init__(self, fd: int, name: str, size: int) -> None:
        self.name, self.size = name, size
        self.status = os.fstat(fd)
        self.map = MappedFile(fd, _length(size))
        self._filled = self.map.bytes[size:].data

    def footer(self) -> tuple[bytes, float]:
        return _FOOTER.unpack(self._filled[-_FOOTER.size :])

    def has(self, start: int, stop: int) -> bool:
        return 0 not in self._filled[start // BLOCK : (stop - 1) // BLOCK + 1]

    def lacks(self, start: int, stop: int) -> list[int]:
        blocks = range(start // BLOCK, (stop - 1) // BLOCK + 1)
        return [block for block in blocks if not self._filled[block]]


_claims = PerProcess(lambda: Lru[str, Claims](16))  # by folder, for all of its packs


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
        self._entries: KeptMaps[str, CacheEntry] = KeptMaps()
        self._room = limit_bytes  # No larger file can enter before the next sweep.
        self._swept = self._born
        self._off = False

    def find(self, name: str, size: int) -> CacheEntry | None:
        """The entry, if this run has seen that it comes from the file as the store has it."""
        entry = self._find(name, size)
        return entry if entry and entry.footer()[1] >= self._born else None

    def fill(
        self,
        name: str,
        size: int,
        span: tuple[int, int],
        fetch: Callable[[int, int], Reply | None],
        keep_waiting: Callable[[], bool],
    ) -> CacheEntry | None:
        """The entry with `span` in it, or None if the caller has to fetch those bytes itself.

        `fetch` gives None for bytes that must not be kept, and the version alone for an empty
        range. `keep_waiting` is asked while another thread or process is fetching a block that is
        needed.
        """
        if self._off:
            return None
        entry = self._find(name, size)
        if entry and entry.footer()[0] != _NO_STAMP and entry.footer()[1] < self._born:
            reply = fetch(0, 0)
            entry = entry if reply and self._confirm(entry, reply.version) else None
        entry = entry or self._admit(name, size)
        claims = _claims.value.get(self.folder, Claims)
        if entry is None or not self._join(claims):
            return None
        base = int(name.split("-")[1][:15], 16)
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
                    reply = fetch(run[0] * BLOCK, min(size, (run[-1] + 1) * BLOCK))
                    if not (reply and self._confirm(entry, reply.version)):
                        return None
                    if not self._store(entry, run, reply.data):
                        return None
                    continue
            if not keep_waiting():
                return None
            claims.wait(base + blocks[0])
        return entry

    def _find(self, name: str, size: int) -> CacheEntry | None:
        if abs(time.time() - self._swept) > _SWEEP_SECONDS:
            self._sweep()
        return self._entries.get(name) or self._open(name, size)

    def _confirm(self, entry: CacheEntry, version: Version) -> bool:
        """Notes that the store has this version now. An entry from another version is removed."""
        stamp = _stamp(version)
        if entry.footer()[0] == stamp and entry.footer()[1] >= self._born:
            return True
        with self._unless_failing(entry), flocked(self.folder), self._reopen(entry) as file:
            held, compared = entry.footer()
            if held not in (stamp, _NO_STAMP):
                os.unlink(file.name)
                raise FileNotFoundError
            file.seek(-_FOOTER.size, os.SEEK_END)
            file.write(_FOOTER.pack(stamp, max(compared, self._born)))
            file.flush()
            return True
        return False

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def _open(self, name: str, size: int) -> CacheEntry | None:
        with contextlib.suppress(OSError), open(self._path(name), "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size == _length(size):
                _touch(file.name)
                return self._entries.keep(name, CacheEntry(file.fileno(), name, size))
        return None

    def _join(self, claims: Claims) -> bool:
        """Opens the file through which processes claim blocks."""
        if claims.fd is None:
            try:
                with flocked(self.folder):
                    claims.open(self._path(_CLAIMS))
            except OSError as error:
                self._turn_off(error)
        return not self._off

    def _admit(self, name: str, size: int) -> CacheEntry | None:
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
                with open(self._path(name), "xb", opener=_closed_to_others) as file:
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

    def _store(self, entry: CacheEntry, blocks: list[int], data: np.ndarray) -> bool:
        with self._unless_failing(entry), self._reopen(entry) as file:
            file.seek(blocks[0] * BLOCK)
            file.write(data.data)
            file.flush()
            _sync(file.fileno())  # Or a power cut could leave a set flag over zeros.
            os.pwrite(file.fileno(), b"\1" * len(blocks), entry.size + blocks[0])
            _touch(file.name)
        # On a filesystem whose maps lag behind its writes, the block would be fetched for ever.
        return entry.has(blocks[0] * BLOCK, blocks[0] * BLOCK + 1)

    @contextlib.contextmanager
    def _reopen(self, entry: CacheEntry) -> Iterator[BinaryIO]:
        with open(self._path(entry.name), "r+b") as file:
            if not os.path.samestat(os.fstat(file.fileno()), entry.status):
                raise FileNotFoundError
            yield file

    @contextlib.contextmanager
    def _unless_failing(self, entry: CacheEntry) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:  # Removed meanwhile.
            self._entries.drop(entry.name)
        except OSError as error:
            self._turn_off(error)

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
            fd = _claims.value.get(self.folder, Claims).open(self._path(_CLAIMS))
            if os.fstat(fd).st_mtime_ns == note:
                return
            os.utime(fd, ns=(note, note))
        warnings.warn(
            f"The cache in {self.folder} is turned off: {error.strerror or error}. Reading goes "
            "on from the store. Free some space, lower cache_size, or choose another folder.",
            RuntimeWarning,
            stacklevel=1,
        )


def _closed_to_others(path: str, flags: int) -> int:
    """The bytes may be from a private bucket."""
    return os.open(path, flags, 0o660)


def _touch(path: str) -> None:
    """Stamps a file by the clock that `Cache` reads; the kernel's own stamps lag behind it."""
    with contextlib.suppress(OSError):
        os.utime(path, (time.time(),) * 2)
