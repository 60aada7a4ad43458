"""The folder in TMPDIR through which a user's processes on one machine share their work."""

import contextlib
import errno
import fcntl
import os
import socket
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import xxhash

_NAME_SECONDS = 600  # By then, all ranks have asked `made_once`.


@contextlib.contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Keeps out all others that lock this file or folder. Without `wait`, it may raise."""
    fd = os.open(path, os.O_RDONLY | (0 if path.is_dir() else os.O_CREAT), 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        fcntl.flock(fd, fcntl.LOCK_UN)  # A fork may have kept the descriptor.
        os.close(fd)


def made_once(name: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives. Of the processes that ask by one `name` at one time, one calls it."""
    with contextlib.ExitStack() as stack:
        try:
            path = private_folder() / xxhash.xxh3_128_hexdigest(name.encode())
            file = stack.enter_context(open(path, "a+b", buffering=0))
            fcntl.flock(file, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # A child may have inherited it.
            file.seek(0)
            found = file.read()
        except OSError:
            return make()
        if found[:16] == xxhash.xxh3_128_digest(found[16:]):  # Its writer may have been killed.
            return found[16:]
        made = make()
        with contextlib.suppress(OSError):
            file.truncate(0)
            file.write(xxhash.xxh3_128_digest(made) + made)
        return made


def private_folder() -> Path:
    """This user's on this machine, cleared of old names."""
    folder = Path(tempfile.gettempdir(), f"streamdata-{os.geteuid()}-{socket.gethostname()}")
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o022:
        raise PermissionError(errno.EACCES, f"others can write to {folder.name}")
    for path in folder.iterdir():
        with contextlib.suppress(OSError):
            is_result = path.name.isalnum() and path.is_file()
            if is_result and path.lstat().st_mtime < time.time() - _NAME_SECONDS:
                path.unlink()
    return folder
