"""A folder on any fsspec filesystem, through the calls that all of them have."""

import contextlib
import datetime
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from streamdata.errors import MissingFileError, StorageError
from streamdata.storage.attempts import Attempt, Refused, Suspect, Transient, in_thread
from streamdata.storage.clients import Client
from streamdata.storage.files import Version, redact
from streamdata.storage.remote import PIECE_BYTES, ReadPiece, Remote
from streamdata.storage.replies import IGNORED_RANGE, RangeRequest, Reply

T = TypeVar("T")


class Filesystem(Remote):
    """A read is a range and a look at the file's version, which tells of a replaced file."""

    def __init__(self, url: str, options: Mapping[str, Any], timeout: float) -> None:
        super().__init__(url, options, timeout)
        self._client = Client(url, options)
        self._versions: dict[str, Version] = {}  # as last seen

    # Reading

    def _turn(self, cancel: threading.Event | None) -> contextlib.AbstractContextManager[bool]:
        try:
            return self._client.turn(cancel)
        except Exception as error:  # An unknown protocol, or a package that is not installed.
            raise StorageError(f"Can't open {self.url}: {redact(str(error))}") from None

    def _get(self, want: RangeRequest, out: np.ndarray | None) -> Attempt[Reply]:
        return self._blocking(lambda fs: self._read(fs, want))

    def _read(self, fs: Any, want: RangeRequest) -> Reply:
        path = self._locate(want.name)
        # If the version after a read is one seen before it, those are that version's bytes.
        before = self._versions.get(want.name)
        if before is None or want.whole or not want.length(before.size):
            before = self._versions[want.name] = _describe(fs, path)
        length = want.length(before.size)
        if not length:
            return Reply(np.empty(0, np.uint8), before)
        try:
            body = _read_range(fs, path, want.start, want.start + length)
        finally:  # Also after an error, which may come of a range that the file no longer has.
            after = self._versions[want.name] = _describe(fs, path)
            if after != before:
                raise Transient("the file changed while it was read")
        if len(body) > length:
            raise Suspect(IGNORED_RANGE)
        if len(body) < length:
            raise Transient(f"only {len(body):,} of {length:,} bytes came")
        return Reply(np.frombuffer(body, np.uint8), after)

    def versions(self, folder: str = "") -> list[tuple[str, Version]]:
        def find(fs: Any) -> list[tuple[str, Version]]:
            fs.invalidate_cache()
            root = self._locate(folder)
            found = fs.find(root.rstrip("/") if folder else self._client.root, detail=True)
            return [
                (path.removeprefix(root), _version(info))
                for path, info in found.items()
                if path.startswith(root) and not path.endswith("/")
            ]

        try:
            return self.retrier.run("list", self.url, lambda _: self._blocking(find))
        except MissingFileError:
            return []

    # Writing

    def _upload(self, name: str, size: int, piece: ReadPiece) -> None:
        def upload(_: bool) -> Attempt[None]:
            # In this thread, since a write that was left running could land after a later one.
            yield True
            with self._translated(), self._client.borrowed() as fs:
                _write(fs, self._locate(name), size, piece)

        self._versions.pop(name, None)
        self.retrier.run("write", self.path(name), upload)

    def remove(self, names: Iterable[str]) -> None:
        self.check_writable()
        for name in names:
            self._remove(name)

    def _remove(self, name: str) -> None:
        def remove(fs: Any) -> None:
            _refuse_archive(fs)
            with contextlib.suppress(FileNotFoundError):
                fs.rm_file(self._locate(name))
            with contextlib.suppress(Exception):  # Not empty, or no real folders here.
                folder = name
                while (folder := os.path.dirname(folder)) and not fs.ls(self._locate(folder)):
                    fs.rmdir(self._locate(folder))

        self.retrier.run("remove", self.path(name), lambda _: self._blocking(remove))

    # The filesystem

    def _locate(self, name: str) -> str:
        root = self._client.root
        return f"{root.rstrip('/')}/{name}" if root else name

    def _blocking(self, work: Callable[[Any], T]) -> Attempt[T]:
        """One try at `work(fs)`, in a thread of its own."""

        def run() -> T:
            with self._client.borrowed() as fs:
                return work(fs)

        with self._translated():
            return (yield from in_thread(run))


def _describe(fs: Any, path: str) -> Version:
    fs.invalidate_cache()
    info = fs.info(path)
    if info["type"] == "directory":
        raise IsADirectoryError("it is a folder")
    if info.get("size") is None:
        raise Refused("the filesystem doesn't tell its size. Copy the files to another store.")
    return _version(info)


def _version(described: Mapping[str, Any]) -> Version:
    info = {key.lower().replace("_", ""): value for key, value in described.items()}
    when = next((info[key] for key in ("mtime", "lastmodified", "created") if key in info), None)
    if isinstance(when, datetime.datetime):
        when = when.timestamp()
    tag = info.get("etag", info.get("crc"))
    return Version(
        int(info["size"] or 0),
        when if isinstance(when, int | float) else None,
        None if tag is None else str(tag),
    )


def _read_range(fs: Any, path: str, start: int, stop: int) -> bytes:
    from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

    if getattr(fs.cat_file, "__func__", None) is not AbstractFileSystem.cat_file:
        return fs.cat_file(path, start=start, end=stop)
    with fs.open(path, "rb") as stream:
        if type(stream).read is AbstractBufferedFile.read:
            return stream._fetch_range(start, stop)  # `read` would fetch megabytes beyond it.
        stream.seek(start)
        return stream.read(stop - start)


def _refuse_archive(fs: Any) -> None:
    from fsspec.archive import AbstractArchiveFileSystem

    if isinstance(fs, AbstractArchiveFileSystem):
        raise Refused("an archive is read-only. Write the pack to a folder, then archive that.")


def _write(fs: Any, path: str, size: int, piece: ReadPiece) -> None:
    _refuse_archive(fs)
    fs.makedirs(fs._parent(path), exist_ok=True)
    stream = fs.open(path, "wb", autocommit=False)
    try:
        for start in range(0, size, PIECE_BYTES):
            stream.write(piece(start, PIECE_BYTES))
        stream.close()
        # Filesystems without deferred commits have written it by now.
        getattr(stream, "commit", stream.close)()
    except BaseException:
        with contextlib.suppress(Exception):
            stream.discard()
        with contextlib.suppress(AttributeError):
            stream.closed = True  # Or collecting it would finish the upload.
        raise
