"""A folder of files, on disk or behind any fsspec URL."""

import functools
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, cast

import numpy as np

from streamdata.errors import ConfigError, DamageError, MissingFileError
from streamdata.storage.cache import Cache, CacheEntry, entry_name
from streamdata.storage.clients import is_chain
from streamdata.storage.disk import Disk
from streamdata.storage.files import File, Version, inside, is_hidden
from streamdata.storage.filesystem import Filesystem
from streamdata.storage.gcs import GoogleStorage
from streamdata.storage.hub import Hub
from streamdata.storage.maps import KeptMaps, MappedFile
from streamdata.storage.process import PerProcess
from streamdata.storage.remote import Remote
from streamdata.storage.replies import RangeRequest, Reply
from streamdata.storage.s3_writes import S3
from streamdata.storage.spot_checks import SpotChecks
from streamdata.storage.upload import Upload
from streamdata.storage.web import Web

_COUNTERS = ("requests", "retries", "hedges", "bytes_fetched", "cache_bytes")
_REMOTES: dict[str, Callable[[str, Mapping[str, Any], float], Remote]] = {
    "s3": S3,
    "s3a": S3,
    "gs": GoogleStorage,
    "gcs": GoogleStorage,
    "hf": Hub,
    "http": Web,
    "https": Web,
}
_CLOCK_SKEW = 900  # S3 refuses requests from a clock that is further off.
_entry_name = functools.lru_cache(1 << 14)(entry_name)
_NOTHING = np.frombuffer(b"", np.uint8)


def _folder_at(url: str, options: Mapping[str, Any], timeout: float) -> Disk | Remote:
    if not url or "\0" in url:
        raise ConfigError(f"{url!r} is not a path or a URL.")
    if is_chain(url):
        return Filesystem(url, options, timeout)
    scheme = re.match(r"([A-Za-z][\w+.-]*)://", url)
    if scheme is None:
        return Disk(url)
    protocol, rest = scheme[1].lower(), url[scheme.end() :]
    if protocol in ("file", "local"):
        return Disk(rest)
    return _REMOTES.get(protocol, Filesystem)(f"{protocol}://{rest}", options, timeout)


class Store:
    """The files under `url`. One store may be shared by threads, forked and pickled.

    `options` go to the fsspec filesystem. A request that keeps failing is given up after `timeout`
    seconds. Before bytes or an error come from a file that may not be the one that the anchor
    described, `on_change(file)` is called; it raises if the folder's content was replaced.
    """

    def __init__(
        self,
        url: str | os.PathLike[str],
        options: Mapping[str, Any] | None = None,
        *,
        cache: Cache | None = None,
        timeout: float = 900.0,
    ) -> None:
        if not (isinstance(timeout, int | float) and timeout > 0):
            raise ConfigError(f"timeout must be a positive number of seconds, not {timeout!r}.")
        self._folder = _folder_at(os.fspath(url), options or {}, timeout)
        self.url = self._folder.url
        self.is_local = isinstance(self._folder, Disk)
        self.on_change: Callable[[File], None] | None = None
        self._cache = cache
        self._counts: PerProcess[Counter[str]] = (
            PerProcess(Counter) if isinstance(self._folder, Disk) else self._folder.retrier.counts
        )
        self._maps: KeptMaps[File, MappedFile] = KeptMaps()
        self._anchor: tuple[str, Version] | None = None
        self._settled = 0.0  # A file from before this time is one that the anchor knew.
        self._accepted: dict[File, Version | None] = {}  # None stands for a missing file.
        self._vetting = PerProcess(threading.RLock)
        self._spot_checks = SpotChecks()

    def __repr__(self) -> str:
        return f"Store({self.url!r})"

    def path(self, name: str) -> str:
        """The file's full path or URL, safe to print."""
        return self._folder.path(name)

    def counters(self) -> dict[str, int]:
        """This process's running totals. `cache_bytes` were served by the cache."""
        return {name: self._counts.value[name] for name in _COUNTERS}

    # Reading

    def read_bytes(self, name: str, *, limit: int) -> bytes:
        """A whole file. One of more than `limit` bytes is refused without being loaded."""
        return self.read_whole(name, limit=limit)[0]

    def read_whole(self, name: str, *, limit: int) -> tuple[bytes, Version]:
        """As `read_bytes`, with the version that was read."""
        return self._folder.read_whole(inside(name, self.url), limit)

    def read_range(self, name: str, start: int, stop: int) -> tuple[bytes, Version]:
        """As many of these bytes as a remote file has, and its version."""
        data, version = self._remote.fetch(RangeRequest(inside(name, self.url), start, stop))
        return data.tobytes(), version

    def read_anchor(self, name: str, *, limit: int) -> bytes:
        """As `read_bytes`, for the file that was written after all that it describes."""
        name = inside(name, self.url)
        data, version = self._folder.read_whole(name, limit)
        self._anchor = name, version
        self._settled = max(version.modified or 0, time.time() - _CLOCK_SKEW)
        return data

    def version(self, name: str) -> Version:
        return self._folder.version(inside(name, self.url))

    def size(self, name: str) -> int:
        return self.version(name).size or 0

    def open(self, name: str, version: Version | None = None) -> BinaryIO:
        """A seekable stream, buffered for reading in order. A known `version` saves a request."""
        if isinstance(self._folder, Disk):
            return self._folder.open(inside(name, self.url))
        return self._folder.open(inside(name, self.url), version or self.version(name))

    def list(self) -> dict[str, int]:
        """The size of every file under the root, by relative name, in order."""
        return {name: version.size or 0 for name, version in sorted(self.versions())}

    def versions(self, folder: str = "") -> Iterator[tuple[str, Version]]:
        """Every file below `folder`, by its name from there, in any order."""
        listed = self._folder.versions(folder and inside(folder, self.url) + "/")
        return ((name, version) for name, version in listed if not is_hidden(name))

    def peek(self, file: File, start: int, stop: int) -> np.ndarray | None:
        """A read-only view of these bytes if they are on local disk."""
        mapped = self._on_disk(file, start, stop)
        if mapped is None:
            return _NOTHING if start == stop else None
        if not self.is_local:
            self._counts.value["cache_bytes"] += stop - start
        return mapped.bytes[start:stop]

    def forget(self, file: File) -> None:
        """Lets the file's map go once its views have died."""
        self._maps.drop(file)

    def will_need(self, file: File, start: int, stop: int) -> None:
        """Starts the kernel reading these bytes, if they are on local disk."""
        if mapped := self._on_disk(file, start, stop):
            mapped.will_need(start, stop)

    def wont_need(self, file: File, start: int, stop: int) -> None:
        """Leaves these bytes to the kernel's cache, if they are on local disk."""
        if mapped := self._on_disk(file, start, stop):
            mapped.wont_need(start, stop)

    def read(
        self,
        file: File,
        start: int,
        stop: int,
        out: np.ndarray | None = None,
        cancel: threading.Event | None = None,
    ) -> np.ndarray:
        """These bytes: in `out`, a contiguous uint8 array of that length, when it is given.

        Once `cancel` is set, a call that is waiting for the store raises `StorageError`.
        """
        if out is not None and (out.shape, out.dtype) != ((stop - start,), np.uint8):
            raise ValueError(
                f"out must be {stop - start} of uint8, not {out.shape} of {out.dtype}."
            )
        data = self.peek(file, start, stop)
        if data is None:
            entry = self._fill_cache(file, start, stop, cancel)
            if entry is None:
                data = self._fetch(file, start, stop, out, cancel).data
                return data if out is None else out
            data = entry.map.bytes[start:stop]
        if out is None:
            return data
        out[:] = data
        return out

    def _on_disk(self, file: File, start: int, stop: int) -> MappedFile | None:
        if not 0 <= start <= stop <= file.size:
            raise DamageError(
                f"Bytes {start:,} to {stop:,} lie outside {self.path(file.name)}, "
                f"which has {file.size:,}. The index does not belong to this file."
            )
        if isinstance(self._folder, Disk):
            return self._maps.get(file) or self._map(self._folder, file)
        if self._cache is None or start == stop or (name := self._entry_name(file)) is None:
            return None
        entry = self._cache.find(name, file.size)
        return entry.map if entry and entry.has(start, stop) else None

    def _map(self, disk: Disk, file: File) -> MappedFile:
        try:
            with disk.opened(inside(file.name, self.url)) as (fd, version):
                mapped = MappedFile(fd, version.size or 0)
        except MissingFileError:
            self._vet(file, None)
            raise
        self._vet(file, version)
        return self._maps.keep(file, mapped)

    def _fetch(
        self,
        file: File,
        start: int,
        stop: int,
        out: np.ndarray | None,
        cancel: threading.Event | None,
    ) -> Reply:
        want = RangeRequest(inside(file.name, self.url), start, stop)
        try:
            reply = self._remote.fetch(want, out, cancel)
        except MissingFileError:
            self._vet(file, None)
            raise
        self._vet(file, reply.version)
        return reply

    @property
    def _remote(self) -> Remote:
        return cast(Remote, self._folder)

    def _entry_name(self, file: File) -> str | None:
        """The file's name in the cache. One without a digest has none until its version is known.

        The URL is part of it, so that a pack can't plant bytes under a digest that it copied.
        """
        if file.digest is None:
            version = self._accepted.get(file)
            if version is None or not (version.etag or version.modified):
                return None
            return entry_name(file.size, self.path(file.name), version.content)
        return _entry_name(file.size, self.path(file.name), file.digest)

    def _fill_cache(
        self, file: File, start: int, stop: int, cancel: threading.Event | None
    ) -> CacheEntry | None:
        if self._cache is None:
            return None
        if file.digest is None and self._accepted.get(file) is None:
            self._fetch(file, 0, 0, None, cancel)
        name = self._entry_name(file)
        if name is None:
            return None
        patience = time.monotonic() + min(30.0, self._remote.retrier.timeout / 10)

        def fetch(first: int, last: int) -> Reply | None:
            reply = self._fetch(file, first, last, None, cancel)
            return reply if self._entry_name(file) == name else None

        def keep_waiting() -> bool:
            return time.monotonic() < patience and not (cancel and cancel.is_set())

        return self._cache.fill(name, file.size, (start, stop), fetch, keep_waiting)

    def _vet(self, file: File, version: Version | None) -> None:
        """Raises unless this version of a file can be taken for the one that `file` describes."""
        if file not in self._accepted or self._accepted[file] != version:
            if file.spot_digest and version and version.size == file.size:
                self._spot_checks.require(file, version, self.open, self.path(file.name))
            with self._vetting.value:
                if file not in self._accepted or self._accepted[file] != version:
                    if self.on_change and self._in_doubt(file, version):
                        self.on_change(file)
                        self._settled = max(self._settled, (version and version.modified) or 0)
                    self._accepted[file] = version
        if version is not None and version.size != file.size:
            found = "fewer" if version.size is None else f"{version.size:,}"
            raise DamageError(
                f"{self.path(file.name)} should have {file.size:,} bytes but has {found}. "
                "Copy it again, or run `streamdata verify --repair`."
            )

    def _in_doubt(self, file: File, version: Version | None) -> bool:
        if version is None or version.size != file.size or file in self._accepted:
            return True
        if self._anchor is None:
            return False
        name, anchor = self._anchor
        if version.commit is not None:
            return version.commit != anchor.commit
        if version.modified is None or anchor.modified is None:
            return True
        # Moving a folder or copying with `cp -p` brings in files that look old.
        swapped = isinstance(self._folder, Disk) and self._folder.has_changed(name, anchor)
        return swapped or version.modified >= self._settled

    # Writing

    def create(self, name: str) -> Upload:
        return self._folder.create(inside(name, self.url))

    def write_bytes(self, name: str, data: bytes) -> None:
        """Writes a whole file, atomically and durably."""
        self._folder.write_bytes(inside(name, self.url), bytes(data))

    def replace(self, name: str, data: bytes, *, expected: bytes | None) -> bool:
        """Writes a file if it still holds `expected`, or with None if it doesn't exist.

        Every file committed before is made durable first. False means that another writer won.
        """
        return self._folder.replace(inside(name, self.url), bytes(data), expected)

    def remove(self, names: Iterable[str]) -> None:
        """Removes those of these files that exist, and the folders that this leaves empty."""
        self._folder.remove([inside(name, self.url) for name in names])

    def clear_debris(self) -> None:
        """Removes every temporary file and open upload of ours, those of a live writer too."""
        self._folder.clear_debris()

    def lock(self) -> AbstractContextManager[None]:
        """Admits one writer at a time. A second gets a `PackError`; a dead one blocks nobody."""
        return self._folder.lock()
