"""What a machine works out once from a large index, and keeps in mapped files in TMPDIR.

All ranks, workers and later runs map the same pages. So neither their memory nor their time to the
first batch grows with the corpus.
"""

import contextlib
import fcntl
import functools
import json
import os
import shutil
import tempfile
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from streamdata.errors import StreamDataError
from streamdata.format import index
from streamdata.storage.array_files import ArrayFiles, read_array
from streamdata.storage.machine_folder import locked, private_folder

LEAST_ROWS = 1 << 17  # A smaller index stays in each process's memory.
_PIECE = 1 << 18
_IDLE_SECONDS, _FREE_SHARE = 7 * 86_400, 0.1

Arrays = Mapping[str, Any]  # NumPy's or Arrow's


class Kept:
    """Results that `key` and their own names decide, for a table of `count` rows.

    With no key, or unless it `is_large`, each is worked out whenever it is asked for.
    """

    def __init__(self, key: str | None = None, count: int = 0, is_large: bool = False) -> None:
        self.key, self.count = key, count
        self.is_large = key is not None and (is_large or count >= LEAST_ROWS)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, (self.key, self.count, self.is_large)

    def under(self, *inputs: object, count: int | None = None) -> "Kept":
        """For results that depend on these too, and that may be removed by themselves."""
        key = self.key and _digest([self.key, *inputs])
        if count is None:
            return Kept(key, self.count, self.is_large)
        return Kept(key, count)

    def pieces(self, count: int | None = None) -> Iterator[slice]:
        """Slices that tile the rows, or this many others. There is one at least."""
        count = self.count if count is None else count
        return (slice(at, min(at + _PIECE, count)) for at in range(0, max(count, 1), _PIECE))

    def joined(self, name: object, parts: Callable[[], Iterable[Arrays]]) -> dict[str, Any]:
        """For each key of the `parts`, their arrays end to end. One part is held at a time."""
        if self.is_large:
            try:
                return self._folder.joined(_digest(name), parts)
            except OSError as error:
                if isinstance(error, StreamDataError):
                    raise
                warnings.warn(
                    f"A large index stays in this process's memory, since {tempfile.gettempdir()} "
                    f"can't take it: {error.strerror}. Point TMPDIR at a local disk with room.",
                    stacklevel=1,
                )
        made = list(parts())
        return {key: _concatenated([part[key] for part in made]) for key in made[0]}

    def whole(self, name: object, make: Callable[[], Any]) -> Any:
        """One array. The first process to ask makes it in its own memory."""
        return self.joined(name, lambda: [{"": make()}])[""]

    def array(
        self, name: object, values_at: Callable[[slice], Any], count: int | None = None
    ) -> np.ndarray:
        """What `values_at` gives for each piece of the rows, end to end.

        That may be a value for each row, or just one, such as the piece's sum.
        """
        return self.joined(
            name, lambda: ({"": np.atleast_1d(values_at(at))} for at in self.pieces(count))
        )[""]

    def edges(
        self, name: object, sizes_at: Callable[[slice], np.ndarray], count: int | None = None
    ) -> np.ndarray:
        """0, and then the running sums of the rows' sizes."""

        def parts() -> Iterator[Arrays]:
            yield {"": (sums := np.zeros(1, np.int64))}
            for at in self.pieces(count):
                yield {"": (sums := sums[-1] + sizes_at(at).cumsum(dtype=np.int64))}

        return self.joined(name, parts)[""]

    def first(self, name: object, holds_at: Callable[[slice], np.ndarray]) -> int | None:
        """The first row of which something holds, if any."""
        found = self.array(name, lambda at: at.start + np.flatnonzero(holds_at(at))[:1])
        return int(found[0]) if len(found) else None

    def numbers(self, name: str, column: pa.ChunkedArray, missing: float = 0) -> np.ndarray:
        """As `index.numbers`."""
        if not (self.is_large and column.null_count):
            return index.numbers(column, missing)
        if column.null_count == len(column):
            return np.broadcast_to(index.numbers(column[:1], missing), len(column))
        return self.array((name, missing), lambda at: index.numbers(column[at], missing))

    def distinct(self, name: str, column: pa.ChunkedArray) -> pa.Array:
        """The values in the column of this name, null among them."""
        return self.whole(("distinct", name), column.unique)

    @functools.cached_property
    def _folder(self) -> "_Folder":
        return _Folder(_digest([self.key, _source_stamp()]))


class _Folder:
    """Its users hold a shared lock on it, so that nobody removes it."""

    def __init__(self, name: str) -> None:
        (root := private_folder() / "kept").mkdir(exist_ok=True)
        with locked(root):
            self._path = root / name
            self._path.mkdir(exist_ok=True)
            os.utime(self._path)
            weakref.finalize(self, os.close, fd := os.open(self._path, os.O_RDONLY))
            fcntl.flock(fd, fcntl.LOCK_SH)

    def joined(self, name: str, parts: Callable[[], Iterable[Arrays]]) -> dict[str, Any]:
        self._path.mkdir(parents=True, exist_ok=True)  # Anyone may empty TMPDIR.
        with locked(self._path / f"{name}.lock"):
            if (found := self._read(self._path / name)) is None:
                _make_room(self._path.parent)
                _write(self._path / name, parts)
            return found or self._read(self._path / name) or {}

    def _read(self, folder: Path) -> dict[str, Any] | None:
        try:
            outline = json.loads((folder / "outline").read_bytes())
            return {
                key: read_array(folder / str(at), described, self)
                for at, (key, described) in enumerate(outline.items())
            }
        except (FileNotFoundError, ValueError):  # Its writer was killed, or a file was removed.
            return None


def _write(folder: Path, parts: Callable[[], Iterable[Arrays]]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    files: dict[str, ArrayFiles] = {}
    try:
        for part in parts():
            for key, array in part.items():
                files.setdefault(key, ArrayFiles(folder / str(len(files)))).add(array)
        outline = {key: one.finish() for key, one in files.items()}
        (folder / "outline").write_text(json.dumps(outline))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    finally:
        pa.default_memory_pool().release_unused()


def _make_room(root: Path) -> None:
    """Of the folders that nobody uses, removes the old ones; and on a full disk, the oldest."""
    with locked(root):
        for used, path in sorted((path.stat().st_mtime, path) for path in root.iterdir()):
            disk = shutil.disk_usage(root)
            if used > time.time() - _IDLE_SECONDS and disk.free > _FREE_SHARE * disk.total:
                return
            with contextlib.suppress(BlockingIOError), locked(path, wait=False):
                shutil.rmtree(path, ignore_errors=True)


def _concatenated(arrays: list[Any]) -> Any:
    if isinstance(arrays[0], np.ndarray):
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    chunks = [chunk for array in arrays for chunk in getattr(array, "chunks", [array])]
    return index.whole(pa.chunked_array(chunks, arrays[0].type))


def _digest(inputs: object) -> str:
    return xxhash.xxh3_128_hexdigest(repr(inputs).encode())


@functools.cache
def _source_stamp() -> str:
    """Another release may work the same thing out differently."""
    found = map(os.stat, sorted(Path(__file__).parents[1].rglob("*.py")))
    return _digest([(status.st_size, status.st_mtime_ns) for status in found])
