"""The media files that a pack reads where they lie, and whether they are still the same.

There may be tens of millions. So they are laid end to end in a few imaginary volumes, and all that
merges and fetches ranges goes on thinking of a short list of files.
"""

import os
import re
import threading
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from streamdata.errors import DamageError, MissingFileError
from streamdata.storage.disk import Disk
from streamdata.storage.files import File, Version, disk_errors
from streamdata.storage.stamps import stamp_of
from streamdata.storage.store import Store

VOLUME_BYTES = 1 << 41  # A file that begins in a volume is at most this large too.
GAP_BYTES = 2 << 20  # between files: wider than any that a request bridges

_EDGE_BYTES = 1024
_HOST = re.compile(r"((?:s3a?|gs|gcs|https?)://[^/]+)/(.+)", re.DOTALL)


class MissingSourceError(DamageError):
    """It is damage, and not a failing store, so that it can be masked."""


def split_url(url: str) -> tuple[str, str]:
    """The place that many files share a store for, and the file's name in it."""
    match = _HOST.fullmatch(url)
    return (match[1], match[2]) if match else url.rpartition("/")[::2]


def remote_stamp(url: str, version: Version) -> int:
    """A positive number that changes with the file."""
    return _number(url, stamp_of(version).encode())


def local_stamp(path: str, fd: int) -> int:
    """A time can be set, so the file's first and last bytes count too."""
    status = os.fstat(fd)
    edges = (os.pread(fd, _EDGE_BYTES, at) for at in (0, max(status.st_size - _EDGE_BYTES, 0)))
    return _number(path, b"".join([b"%d %d " % (status.st_size, status.st_mtime_ns), *edges]))


def _number(url: str, state: bytes) -> int:
    return xxhash.xxh3_64_intdigest(url.encode() + b"\0" + state) >> 1 or 1


def fitting_options(pack: Store, url: str, options: Mapping[str, Any] | None) -> Any:
    """Options that are meant for a pack's own store are not shown to another kind of store."""
    return options if pack.is_local or pack.url.split("://")[0] == url.split("://")[0] else None


class SourceFiles(Store):
    """Files by their `urls`, `sizes` and `stamps`, at their `places` in `volumes` to be read.

    A file must still have its stamp, unless that is negative: then checksums cover all we read.
    `options` and `settings` are those of the `pack`'s store.
    """

    def __init__(
        self,
        urls: pa.Array,
        sizes: np.ndarray,
        stamps: np.ndarray,
        places: np.ndarray,
        have_checksums: np.ndarray,
        pack: Store,
        options: Mapping[str, Any] | None,
        settings: Mapping[str, Any],
    ) -> None:
        super().__init__("/")
        self.is_local = False  # Even from disk they are read and not mapped, as they may change.
        self.urls, self.sizes, self.stamps, self.places = urls, sizes, stamps, places
        self.have_checksums = have_checksums  # for any of their groups
        self._pack, self._options, self._settings = pack, options, settings
        count = self.places.item(-1) // VOLUME_BYTES + 1
        self.volumes = [File(str(number), 2 * VOLUME_BYTES) for number in range(count)]
        self._stores: dict[str, Store] = {}

    def path(self, name: str) -> str:
        return f"{self._pack.url} (sources {name})"

    def number_at(self, volume: File, start: int) -> int:
        """Which file this byte belongs to."""
        return int(self.places.searchsorted(int(volume.name) * VOLUME_BYTES + start, "right")) - 1

    def counters(self) -> dict[str, int]:
        totals = Counter[str]()
        for store in list(self._stores.values()):
            totals.update(store.counters())
        return totals

    def _on_disk(self, file: File, start: int, stop: int) -> None:
        return None

    def read(
        self,
        file: File,
        start: int,
        stop: int,
        out: np.ndarray | None = None,
        cancel: threading.Event | None = None,
    ) -> np.ndarray:
        number = self.number_at(file, start)
        url, size = self.urls[number].as_py(), self.sizes.item(number)
        offset = int(file.name) * VOLUME_BYTES + start - self.places.item(number)
        own = File(url, size, str(self.stamps.item(number)))
        out = np.empty(stop - start, np.uint8) if out is None else out
        try:
            if "://" not in url:
                return _read_local(own, offset, out)
            place, name = split_url(url)
            if place not in self._stores:
                options = fitting_options(self._pack, url, self._options)
                self._stores.setdefault(place, _RemoteSources(place, options, **self._settings))
            store = self._stores[place]
            return store.read(own._replace(name=name), offset, offset + len(out), out, cancel)
        except MissingFileError:
            raise MissingSourceError(
                f"{url} is missing, and {self._pack.url} reads it in place. Restore it, or "
                "pack again."
            ) from None


def _read_local(file: File, offset: int, out: np.ndarray) -> np.ndarray:
    with Disk("/").opened(file.name) as (fd, version), disk_errors("read", file.name):
        done = 0
        while done < len(out) and (count := os.preadv(fd, [out[done:].data], offset + done)):
            done += count
        size = version.size if done == len(out) else None
        _require_same(file, file.name, size, local_stamp(file.name, fd))
    return out


def _require_same(file: File, url: str, size: int | None, stamp: int) -> None:
    """The file's `digest` is the stamp that it had."""
    expected = int(file.digest or 0)
    if size != file.size or 0 < expected != stamp:
        raise changed(url, is_unchecked=size == file.size)


def changed(url: str, *, is_unchecked: bool = False) -> DamageError:
    advice = " A pack made with --scan also accepts an equal copy." * is_unchecked
    return DamageError(f"{url} has changed since it was packed. Restore it, or pack again.{advice}")


class _RemoteSources(Store):
    """It remembers nothing of a file, since every reply says which version it is from."""

    def _vet(self, file: File, version: Version | None) -> None:
        if version is not None:
            url = self.path(file.name)
            _require_same(file, url, version.size, remote_stamp(url, version))
