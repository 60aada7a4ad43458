"""A folder on a local or mounted disk."""

import contextlib
import errno
import fcntl
import os
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

from streamdata.errors import MissingFileError, StorageError
from streamdata.storage.files import HIDDEN, Version, busy, disk_errors, is_hidden, too_large
from streamdata.storage.upload import Upload

_UNSUPPORTED = (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOLCK, errno.EINVAL)
_locked: set[int] = set()


def _drop_inherited_locks() -> None:
    """A forked worker must not keep a lock alive after its parent is killed."""
    while _locked:
        os.close(_locked.pop())


os.register_at_fork(after_in_child=_drop_inherited_locks)


@contextlib.contextmanager
def flocked(path: str, *, flags: int = os.O_RDONLY, wait: bool = True) -> Iterator[int]:
    """Opens and locks a file or folder. A filesystem that has no locks goes without."""
    fd, owner = os.open(path, flags), os.getpid()
    _locked.add(fd)
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError as error:
            if error.errno not in (*_UNSUPPORTED, errno.EBADF):
                raise
        yield fd
    finally:
        if os.getpid() == owner:
            _locked.discard(fd)
            with contextlib.suppress(OSError):
                fcntl.flock(fd, fcntl.LOCK_UN)  # A child may not have dropped its copy yet.
            os.close(fd)


def _sync_folder(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    finally:
        os.close(fd)


def _version(status: os.stat_result) -> Version:
    return Version(status.st_size, status.st_mtime, str(status.st_ino))


class Disk:
    def __init__(self, path: str) -> None:
        self.url = os.path.abspath(os.path.expanduser(path))

    def path(self, name: str) -> str:
        return os.path.join(self.url, name)

    @contextlib.contextmanager
    def opened(self, name: str) -> Iterator[tuple[int, Version]]:
        """A regular file's descriptor and version."""
        with disk_errors("read", self.path(name)):
            fd = os.open(self.path(name), os.O_RDONLY | os.O_NONBLOCK)  # A pipe would block.
            try:
                status = os.fstat(fd)
                if not stat.S_ISREG(status.st_mode):
                    raise StorageError(f"{self.path(name)} is not a regular file.")
                yield fd, _version(status)
            finally:
                os.close(fd)

    def version(self, name: str) -> Version:
        with self.opened(name) as (_, version):
            return version

    def read_whole(self, name: str, limit: int) -> tuple[bytes, Version]:
        with self.opened(name) as (fd, version), open(fd, "rb", closefd=False) as stream:
            if (version.size or 0) > limit:
                raise too_large(self.path(name), limit)
            return stream.read(version.size), version

    def open(self, name: str) -> BinaryIO:
        with self.opened(name) as (fd, _):
            os.set_blocking(fd, True)
            return open(os.dup(fd), "rb")

    def versions(self, folder: str = "") -> Iterator[tuple[str, Version]]:
        with disk_errors("list", self.url):
            for name, found in self._walk(folder, frozenset()):
                yield name[len(folder) :], found

    def _walk(self, folder: str, above: frozenset[str]) -> Iterator[tuple[str, Version]]:
        """Follows links, except those that lead in a circle."""
        real = os.path.realpath(self.path(folder))
        if real in above or not os.path.isdir(real):
            return
        for entry in list(os.scandir(real)):
            with contextlib.suppress(FileNotFoundError):  # It went while we looked.
                if os.path.isdir(entry):
                    yield from self._walk(f"{folder}{entry.name}/", above | {real})
                else:
                    status = entry.stat(follow_symlinks=os.path.exists(entry))
                    yield folder + entry.name, _version(status)

    def create(self, name: str) -> Upload:
        return self._staging(name, os.replace)

    def _staging(self, name: str, place: Callable[[str, str], None]) -> Upload:
        target = self.path(name)
        temporary = os.path.join(os.path.dirname(target), f"{HIDDEN}{uuid.uuid4().hex}.tmp")

        def publish(fd: int) -> None:
            os.fsync(fd)
            place(temporary, target)

        with disk_errors("write", target):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            fd = os.open(temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        return Upload(fd, target, publish, temporary=temporary)

    def write_bytes(self, name: str, data: bytes) -> None:
        with self.create(name) as upload:
            upload.file.write(data)
        self._sync_path(name)

    def _sync_path(self, name: str) -> None:
        """Makes the entries that lead from the root to `name` durable."""
        with disk_errors("write", self.path(name)):
            while name:
                name = os.path.dirname(name)
                _sync_folder(self.path(name))

    def replace(self, name: str, data: bytes, expected: bytes | None) -> bool:
        won = False

        def place(temporary: str, target: str) -> None:
            nonlocal won
            for folder, _, _ in os.walk(self.url):
                _sync_folder(folder)
            with contextlib.suppress(PermissionError):
                _sync_folder(os.path.dirname(self.url))
            won = (
                _add(temporary, target) if expected is None else _swap(temporary, target, expected)
            )

        with self._staging(name, place) as upload:
            upload.file.write(data)
        self._sync_path(name)
        return won

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            with (
                disk_errors("remove", self.path(name)),
                contextlib.suppress(FileNotFoundError, NotADirectoryError),
            ):
                os.unlink(self.path(name))
            with contextlib.suppress(OSError):
                while name := os.path.dirname(name):
                    os.rmdir(self.path(name))

    def clear_debris(self) -> None:
        self.remove(
            os.path.relpath(os.path.join(folder, name), self.url)
            for folder, _, names in os.walk(self.url)  # Never through a link.
            for name in names
            if is_hidden(name)
        )

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        with contextlib.ExitStack() as held:
            with disk_errors("write", self.url):
                os.makedirs(self.url, exist_ok=True)
                try:
                    held.enter_context(flocked(self.url, wait=False))
                except BlockingIOError:
                    raise busy(self.url) from None
            yield

    def has_changed(self, name: str, version: Version) -> bool:
        try:
            return self.version(name) != version
        except MissingFileError:
            return True


def _add(temporary: str, target: str) -> bool:
    try:
        os.link(temporary, target)
    except OSError:  # The name is taken, or this filesystem has no hard links.
        if os.path.lexists(target):
            return False
        os.replace(temporary, target)
    return True


def _swap(temporary: str, target: str, expected: bytes) -> bool:
    flags = os.O_RDWR if os.access(target, os.W_OK) else os.O_RDONLY  # NFS locks only the former.
    with contextlib.suppress(FileNotFoundError), flocked(target, flags=flags) as fd:
        current = os.path.samestat(os.fstat(fd), os.stat(target))
        if current and os.pread(fd, len(expected) + 1, 0) == expected:
            os.replace(temporary, target)
            return True
    return False
