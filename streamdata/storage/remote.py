"""What all remote folders share: retries, spooled uploads, comparing writes and the lock."""

import abc
import contextlib
import io
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from streamdata.errors import DamageError, MissingFileError, StreamDataError
from streamdata.storage.attempts import Attempt, Refused, Transient
from streamdata.storage.files import Version, disk_errors, is_hidden, redact, too_large
from streamdata.storage.lease import LEASE, Lease
from streamdata.storage.process import PerProcess
from streamdata.storage.range_stream import RangeStream
from streamdata.storage.replies import RangeRequest, Reply, classify
from streamdata.storage.retry import Retrier
from streamdata.storage.upload import Upload

PIECE_BYTES = 8 << 20

ReadPiece = Callable[[int, int], bytes]  # From a start and a count to those bytes of a file.


class Remote(abc.ABC):
    """A kind of store supplies the four abstract methods."""

    def __init__(self, url: str, options: Mapping[str, Any], timeout: float) -> None:
        self.url = redact(url if url.endswith("://") else url.rstrip("/"))
        server = url.split("/")[:3], options.get("endpoint_url"), os.getenv("AWS_ENDPOINT_URL")
        self.retrier = Retrier(timeout, server=repr(server))
        self._leases: PerProcess[list[Lease]] = PerProcess(list)

    @abc.abstractmethod
    def _get(self, want: RangeRequest, out: np.ndarray | None) -> Attempt[Reply]:
        """One try at a read. It may put the bytes into `out`, but only from the calling thread."""

    @abc.abstractmethod
    def versions(self, folder: str = "") -> Iterable[tuple[str, Version]]:
        """Every file below `folder`, which is empty or ends in a slash, by its name from there."""

    @abc.abstractmethod
    def _upload(self, name: str, size: int, piece: ReadPiece) -> None:
        """Stores `size` bytes."""

    @abc.abstractmethod
    def remove(self, names: Iterable[str]) -> None:
        """Removes those of these files that exist."""

    def path(self, name: str) -> str:
        return f"{self.url}/{name}"

    # Reading

    def fetch(
        self,
        want: RangeRequest,
        out: np.ndarray | None = None,
        cancel: threading.Event | None = None,
    ) -> Reply:
        """Reads into `out` when it is given. A hedge has a buffer of its own."""
        want = want._replace(tried=[])
        size = 0 if want.whole else want.stop - want.start
        with self._turn(cancel) as may_hedge:
            reply = self.retrier.run(
                "read",
                self.path(want.name),
                lambda hedge: self._get(want, None if hedge else out),
                size=size if may_hedge else None,
                cancel=cancel,
            )
        self.retrier.counts.value["bytes_fetched"] += len(reply.data)
        if out is None or reply.data is out:
            return reply
        out[: len(reply.data)] = reply.data
        return Reply(out[: len(reply.data)], reply.version)

    def _turn(self, cancel: threading.Event | None) -> contextlib.AbstractContextManager[bool]:
        """Waits until the store can take a read. Gives whether it could take a second beside it."""
        return contextlib.nullcontext(True)

    def version(self, name: str) -> Version:
        return self.fetch(RangeRequest(name)).version

    def read_whole(self, name: str, limit: int) -> tuple[bytes, Version]:
        data, version = self.fetch(RangeRequest(name, 0, limit, whole=True))
        if (version.size or 0) > limit:
            raise too_large(self.path(name), limit)
        return data.tobytes(), version

    def open(self, name: str, version: Version) -> BinaryIO:
        def fill(start: int, out: np.ndarray) -> None:
            reply = self.fetch(RangeRequest(name, start, start + len(out)), out)
            if reply.version.content != version.content:
                raise DamageError(
                    f"{self.path(name)} was replaced while it was being read. Run again."
                )

        return io.BufferedReader(RangeStream(version.size or 0, fill), PIECE_BYTES)

    # Writing

    def check_writable(self) -> None:
        """Raises if this store can't be written, or no longer by this process."""
        for lease in self._leases.value:
            lease.check()

    def create(self, name: str) -> Upload:
        self.check_writable()
        spool = f"{self.path(name)} (spooled in {tempfile.gettempdir()}; TMPDIR moves that)"
        with disk_errors("write", spool), tempfile.TemporaryFile() as nameless:
            fd = os.dup(nameless.fileno())

        def publish(fd: int) -> None:
            self.check_writable()
            self._upload(name, os.fstat(fd).st_size, lambda start, size: os.pread(fd, size, start))

        return Upload(fd, spool, publish)

    def write_bytes(self, name: str, data: bytes) -> None:
        self.check_writable()
        self._upload(name, len(data), lambda start, size: data[start : start + size])

    def holds(self, name: str, data: bytes | None) -> Version | None:
        """The file's version if its content is `data`, where None stands for no file."""
        try:
            content, version = self.fetch(RangeRequest(name, 0, len(data or b""), whole=True))
        except MissingFileError:
            return Version(None) if data is None else None
        return version if (version.size, content.tobytes()) == (len(data or b""), data) else None

    def replace(self, name: str, data: bytes, expected: bytes | None) -> bool:
        self.check_writable()
        version = self.holds(name, expected)
        return version is not None and self._put_if(name, data, version)

    def _put_if(self, name: str, data: bytes, version: Version) -> bool:
        """Writes unless the file has left `version`. fsspec has no such call, so this is racy."""
        self.write_bytes(name, data)
        return self.holds(name, data) is not None

    def clear_debris(self) -> None:
        self.remove([name for name, _ in self.versions() if is_hidden(name) and name != LEASE])

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        self.check_writable()
        held = self._leases.value
        with Lease(self) as lease:
            held.append(lease)
            try:
                yield
            finally:
                held.remove(lease)

    # Errors

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        """Turns a library's exception into one that says whether to try again."""
        try:
            yield
        except (Transient, Refused, FileNotFoundError, StreamDataError):
            raise
        except Exception as error:
            raise self._classify(error) from None

    def _classify(self, error: Exception) -> Exception:
        return classify(error)
