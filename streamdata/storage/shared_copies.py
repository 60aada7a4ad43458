"""Large read-only arrays, moved from a process's own memory to mapped files in TMPDIR.

A file is named by its content, so all ranks on a machine map the same pages, and the kernel can
drop those that nobody reads. The name only lets them meet: removing it never harms a reader.
"""

import contextlib
import errno
import fcntl
import os
import socket
import stat
import tempfile
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from streamdata.format import index
from streamdata.storage.maps import map_descriptor

_LEAST_BYTES = 1 << 20
_PIECE_BYTES = 1 << 20
_NAME_SECONDS = 600  # An older name was most likely left by a killed process.

_by_address: "weakref.WeakValueDictionary[int, np.ndarray]" = weakref.WeakValueDictionary()


def shared_table(names: Sequence[str], columns: Iterable[pa.Array | pa.ChunkedArray]) -> pa.Table:
    """Given columns lazily, it writes one while the next is made, and holds no others."""
    moves: list[Future[pa.Array]] = []
    with ThreadPoolExecutor(1, "streamdata-index") as pool:
        for column in columns:
            wait(moves[-1:])
            moves.append(pool.submit(_shared_column, column))
    table = pa.table([move.result() for move in moves], names)
    pa.default_memory_pool().release_unused()
    return table


def _shared_column(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    array = index.whole(column) if isinstance(column, pa.ChunkedArray) else column
    if array.nbytes < _LEAST_BYTES:
        return array
    buffers = [
        None if buffer is None else pa.py_buffer(shared_array(np.frombuffer(buffer, np.uint8)))
        for buffer in array.buffers()
    ]
    return pa.Array.from_buffers(array.type, len(array), buffers, array.null_count, array.offset)


def shared_array(array: np.ndarray) -> np.ndarray:
    """The same values, read-only. A small array comes back as it is."""
    if array.ctypes.data in _by_address:
        return array
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if (found := open_copy([data])) is None:
        return array
    fd, path = found
    try:
        mapped = map_descriptor(fd, len(data))
    finally:
        os.close(fd)
    _by_address[mapped.ctypes.data] = mapped
    weakref.finalize(mapped, remove_name, path)
    return mapped.view(array.dtype).reshape(array.shape)


def open_copy(parts: Sequence[np.ndarray]) -> tuple[int, Path] | None:
    """The descriptor and name of a file with these bytes. None if they are few, or don't fit."""
    if sum(map(len, parts)) < _LEAST_BYTES:
        return None
    digest = xxhash.xxh3_128()
    for part in parts:
        digest.update(part.data)
    try:
        path = private_folder() / digest.hexdigest()
        with contextlib.ExitStack() as on_failure:
            fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            on_failure.callback(os.close, fd)
            on_failure.callback(remove_name, path)
            fcntl.flock(fd, fcntl.LOCK_EX)  # The first rank writes, and the others only compare.
            _fill(fd, parts)
            fcntl.flock(fd, fcntl.LOCK_UN)
            on_failure.pop_all()
    except OSError as error:
        warnings.warn(
            f"A large index stays in this process's memory, since {tempfile.gettempdir()} can't "
            f"take it: {error.strerror}. Point TMPDIR at a local disk with room.",
            stacklevel=1,
        )
        return None
    return fd, path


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


def remove_name(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _fill(fd: int, parts: Sequence[np.ndarray]) -> None:
    """Writes what the file lacks. A killed writer or a power cut may have left anything."""
    at = 0
    for part in parts:
        for start in range(0, len(part), _PIECE_BYTES):
            piece = part[start : start + _PIECE_BYTES]
            found = np.frombuffer(os.pread(fd, len(piece), at), np.uint8)
            if not np.array_equal(found, piece) and os.pwrite(fd, piece.data, at) < len(piece):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            at += len(piece)


def private_folder() -> Path:
    """This user's on this machine, cleared of old names."""
    folder = Path(tempfile.gettempdir(), f"streamdata-{os.geteuid()}-{socket.gethostname()}")
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o022:
        raise PermissionError(errno.EACCES, f"others can write to {folder.name}")
    for path in folder.iterdir():
        with contextlib.suppress(OSError):
            if path.name.isalnum() and path.lstat().st_mtime < time.time() - _NAME_SECONDS:
                path.unlink()
    return folder
