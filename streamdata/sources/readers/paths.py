"""Where a corpus's files and folders lie, on disk or behind an fsspec URL."""

import contextlib
import errno
import fnmatch
import itertools
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO

import fsspec

from streamdata.errors import MissingFileError, PackError, SampleError, StorageError
from streamdata.packs.jobs import source_files
from streamdata.storage import Store
from streamdata.storage.files import Version, disk_errors, redact
from streamdata.storage.stamps import ABSENT, folder_stamp, local_stamp, stamp_of
from streamdata.threads import in_parallel

_CONCURRENT_READS = 16


@dataclass(frozen=True, repr=False)
class SourcePath:
    """A file or folder. A missing file is a SampleError; a failing store stays a StorageError."""

    url: str
    options: Mapping[str, Any] | None = None
    query: str = ""  # of an HTTP URL, with its question mark
    encoding: str | None = None  # of the tables here and below; None to detect it
    ignored: tuple[str, ...] = ()  # patterns of the files and folders that listings leave out
    # Shared by all places that derive from one, so that their connections are too.
    _buckets: dict[str, Store] = field(default_factory=dict, compare=False)

    @classmethod
    def at(
        cls,
        url: str | os.PathLike[str],
        options: Mapping[str, Any] | None = None,
        encoding: str | None = None,
        ignored: Iterable[str] = (),
    ) -> "SourcePath":
        url = os.fspath(url).removeprefix("file://")
        return cls("", options, encoding=encoding, ignored=tuple(ignored)) / (
            url if "://" in url else os.path.abspath(os.path.expanduser(url))
        )

    def __truediv__(self, path: str) -> "SourcePath":
        """The place that a path from a table means: relative to this folder, absolute, or a URL."""
        if "\0" in path:
            raise SampleError(f"{abridged(path)!r} is not a path. Correct it in the table.")
        path = path.removeprefix("file://")
        if "://" in path:
            url = without_query(path)
            return replace(self, url=url.rstrip("/"), query=path[len(url) :])
        scheme, mark, folder = ("", "", "") if path[:1] == "/" else self.url.rpartition("://")
        joined = posixpath.normpath(posixpath.join(folder, path.replace("\\", "/")))
        return replace(self, url=scheme + mark + joined)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_buckets": {}}  # A job must look the same whatever was opened.

    def __repr__(self) -> str:
        return redact(self.url)

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def name(self) -> str:
        return posixpath.basename(self.url)

    @property
    def suffix(self) -> str:
        return suffix(self.name)

    @property
    def parent(self) -> "SourcePath":
        is_top = not self.is_local and "/" not in self.url.rpartition("://")[2]
        return self if is_top else replace(self, url=posixpath.dirname(self.url))

    def names(self) -> list[str]:
        """What lies directly in this folder, without hidden files; nothing if it is no folder."""
        try:
            if self.is_local:
                names = os.listdir(self.url)
            else:
                system, path = fsspec.url_to_fs(self.url, **(self.options or {}))
                system.invalidate_cache(path)
                found = (entry.rstrip("/") for entry in system.ls(path, detail=False))
                names = [posixpath.basename(entry) for entry in found if entry != path]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except Exception as error:  # Each backend has its own, and their text may hold secrets.
            raise StorageError(
                f"{self} can't be listed ({type(error).__name__}). Check the address and your "
                "access to it."
            ) from None
        names = [name for name in names if not name.startswith(".")]
        return sorted(name for name in names if not self.ignores(name))

    def walk(self) -> list[str]:
        """The relative path of every file below this folder, in order, without litter."""
        return sorted(self.listing())

    def listing(self) -> Iterator[str]:
        """The same as they are found. A disk and S3 give them in order."""
        if self.is_local:
            paths = _files_below(self.url, frozenset())
        else:
            paths = (path for path, _ in Store(self.url, self.options).versions())
        return (path for path in paths if not (is_litter(path) or self.ignores(path)))

    def ignores(self, path: str) -> bool:
        """Whether a pattern matches the end of a path below here, or of one of its folders."""
        if not self.ignored:
            return False
        parts = path.lower().split("/")
        ways = ["/".join([self.url.lower(), *parts[:stop]]) for stop in range(1, len(parts) + 1)]
        for pattern in self.ignored:
            ending = posixpath.normpath(pattern.lower().replace("\\", "/")).strip("/").split("/")
            for way in ways:
                if all(map(fnmatch.fnmatchcase, way.split("/")[::-1], ending[::-1])):
                    return True
        return False

    def size(self) -> int:
        with self._required():
            return os.path.getsize(self._local()) if self.is_local else self._version().size or 0

    def exists(self) -> bool:
        try:
            self.size()
        except SampleError:
            return False
        return True

    def is_file(self) -> bool:
        return os.path.isfile(self.url) if self.is_local else self.exists()

    def is_same(self, other: "SourcePath") -> bool:
        """Whether both name one file, however they are spelled."""
        if self.is_local and other.is_local:
            return os.path.realpath(self.url) == os.path.realpath(other.url)
        return self.url == other.url

    def open(self) -> BinaryIO:
        with self._required():
            if self.is_local:
                return open(self._local(), "rb")
            return Store.open(*self._remote(), self._version())

    def read(self, *, limit: int) -> bytes:
        with self._required():
            if self.is_local:
                return _read_local(self._local(), limit)
            data, version = Store.read_whole(*self._remote(), limit=limit)
            self.note(stamp_of(version))
            return data

    def read_range(self, start: int, size: int) -> tuple[bytes, Version]:
        """Up to `size` bytes of a remote file, in one request."""
        with self._required():
            data, version = Store.read_range(*self._remote(), start, start + size)
            self.note(stamp_of(version))
            return data, version

    def read_each(self, names: Sequence[str], *, limit: int) -> Iterator[bytes]:
        """The bytes of many small files in this folder, in order. Call `note_folder` first."""

        def read(name: str) -> bytes:
            with (place := self / name)._required():
                return Store.read_bytes(*place._remote(), limit=limit)

        if self.is_local:
            with self._required():
                yield from (_read_local(f"{self.url}/{name}", limit) for name in names)
        else:
            yield from in_parallel(read, names, threads=_CONCURRENT_READS)

    def note_folder(self) -> None:
        """Tell a job that its item is made from all files here, as `open` and `read` do for one."""
        if source_files.Notebook.active:
            self.note(local_stamp(self.url) if self.is_local else folder_stamp(*self._remote()))

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[str]:
        """A local path for decoders, which seek too much to be given a remote file."""
        with self.open() as file:
            if self.is_local:
                yield self.url
                return
            with tempfile.NamedTemporaryFile(prefix="streamdata-", suffix=self.suffix) as copy:
                shutil.copyfileobj(file, copy, 8 << 20)
                copy.flush()
                yield copy.name

    def note(self, stamp: str) -> None:
        source_files.note(self.url + self.query, stamp)

    def _local(self) -> str:
        """The path of a file that is about to be used."""
        self.note(local_stamp(self.url))
        return self.url

    def _version(self) -> Version:
        self.note(stamp_of(version := Store.version(*self._remote())))
        return version

    def _remote(self) -> tuple[Store, str]:
        """A store that holds this file, and the file's name in it."""
        if not (match := re.fullmatch(r"(s3a?://[^/]+)/(.+)", self.url)):
            return Store(self.parent.url + self.query, self.options), self.name
        bucket, key = match.groups()
        if bucket not in self._buckets:
            self._buckets[bucket] = Store(bucket, self.options)
        return self._buckets[bucket], key

    @contextlib.contextmanager
    def _required(self) -> Iterator[None]:
        try:
            yield
        except (MissingFileError, FileNotFoundError, NotADirectoryError):
            self.note(ABSENT)
            raise _missing(self) from None
        except IsADirectoryError:
            raise SampleError(f"{self} is a folder. Name a file.") from None
        except PackError as error:  # Over the size limit.
            raise SampleError(str(error)) from None
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise _missing(self) from None
            raise StorageError(f"{self} can't be read: {error.strerror}.") from None


def first_existing(places: Iterable[SourcePath]) -> SourcePath:
    """The first of the files that is there. The error names the first, as the usual place."""
    choices = iter(places)
    usual = next(choices)
    for place in itertools.chain([usual], choices):
        if place.exists():
            return place
    raise _missing(usual)


def _missing(place: SourcePath) -> SampleError:
    return SampleError(f"{abridged(str(place))} does not exist. Restore it, or correct the path.")


def abridged(name: str) -> str:
    """A path or an id for a message. In a faulty table, one may be a page of text."""
    return name if len(name) <= 250 else f"{name[:150]}...{name[-90:]}"


def _files_below(folder: str, above: frozenset[str]) -> Iterator[str]:
    """Follows links, except those that lead in a circle. Only names are read."""
    if (real := os.path.realpath(folder)) in above or not os.path.isdir(real):
        return
    with disk_errors("list", folder), os.scandir(real) as entries:
        # A link that leads to itself makes `is_dir` raise.
        names = sorted(
            entry.name + "/" * (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())
            for entry in entries
        )
    for name in names:
        if name.endswith("/"):
            yield from (
                name + path for path in _files_below(f"{folder}/{name[:-1]}", above | {real})
            )
        else:
            yield name


def is_litter(path: str) -> bool:
    """Whether it is hidden, as macOS's `._*` stubs are, or lies in a folder that is."""
    return re.search(r"(^|/)(\.[^./]|__MACOSX/)", path) is not None


def suffix(name: str) -> str:
    return posixpath.splitext(without_query(name))[1].lower()


def without_query(url: str) -> str:
    return url.partition("?")[0] if url.startswith(("http://", "https://")) else url


def file_name(text: str, what: str) -> str:
    """An id from a table that is about to become part of a file's name."""
    if text in (".", "..") or any(character in text for character in "/\\\0"):
        raise SampleError(f"{what} {abridged(text)!r} can't be part of a file name. Correct it.")
    return text


def _read_local(path: str, limit: int) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)  # A file object costs a twentieth of a face's time.
    try:
        size = os.fstat(descriptor).st_size
        if size > limit:
            raise SampleError(f"{path} is larger than the limit of {limit:,} bytes.")
        if 0 < size < 1 << 20:
            return os.read(descriptor, size)
        with open(descriptor, "rb", closefd=False) as file:
            return file.read()
    finally:
        os.close(descriptor)
