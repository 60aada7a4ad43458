"""An array of NumPy's or Arrow's that is written in parts, and then mapped in one piece."""

import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdata.format import index
from streamdata.storage.maps import map_descriptor

_PIECE = 1 << 20  # values; a multiple of 8, so that bits fill whole bytes

# By its address, each map's size, its file, and what must live as long.
_maps: dict[int, tuple[int, Path, object]] = {}


class ArrayFiles:
    """Each of its buffers is a file named `stem` with a suffix."""

    def __init__(self, stem: Path) -> None:
        self._stem, self._rows, self._nulls, self._text_bytes = stem, 0, 0, 0
        self._empty: Any = None  # of the type of the first part

    def add(self, array: Any) -> None:
        if self._empty is None:
            self._empty = _emptied(array)
            if isinstance(array, pa.Array | pa.ChunkedArray) and index.is_text(array):
                self._append(".ends", np.zeros(1, np.int64))
        self._rows += len(array)
        if isinstance(array, np.ndarray):
            self._append(".values", array.astype(self._empty.dtype, casting="safe", copy=False))
            return
        array = index.whole(array) if isinstance(array, pa.ChunkedArray) else array
        self._nulls += array.null_count
        if pa.types.is_null(array.type):
            return
        self._append(".nulls", array.is_null().to_numpy(zero_copy_only=False))
        if index.is_text(array):
            ends = index.text_offsets(array).astype(np.int64)
            text = np.frombuffer(array.buffers()[2] or b"", np.uint8)[ends[0] : ends[-1]]
            self._append(".ends", ends[1:] + (self._text_bytes - ends[0]))
            self._append(".values", text)
            self._text_bytes += len(text)
        else:
            filled = pc.fill_null(array, pa.scalar(0).cast(array.type))
            self._append(".values", filled.to_numpy(zero_copy_only=False))

    def _append(self, suffix: str, values: np.ndarray) -> None:
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        with self._stem.with_suffix(suffix).open("ab") as file:
            if data.any():
                file.write(data.data)
            else:  # A hole takes no room.
                file.truncate(file.tell() + len(data))

    def _convert(self, suffix: str, dtype: type, convert: Callable[[Any], np.ndarray]) -> None:
        old = self._stem.with_suffix(suffix).rename(self._stem.with_suffix(".old"))
        values: np.ndarray = mapped_file(old).view(dtype)
        for at in range(0, max(len(values), 1), _PIECE):
            self._append(suffix, convert(values[at : at + _PIECE]))
        old.unlink()

    def finish(self) -> dict[str, Any]:
        """What `read_array` needs, as JSON."""
        described: dict[str, Any] = {}
        if isinstance(self._empty, np.ndarray):
            described = {"dtype": self._empty.dtype.str, "shape": self._empty.shape[1:]}
            suffixes = [".values"]
        else:
            kind, suffixes = self._empty.type, [".nulls", ".values"]
            if index.is_text(self._empty):
                suffixes.insert(1, ".ends")
                if kind == pa.string() and self._text_bytes <= index.MAX_STRING_BYTES:
                    self._convert(".ends", np.int64, lambda ends: ends.astype(np.int32))
                else:
                    kind = pa.large_string()
            if pa.types.is_boolean(kind):
                self._convert(".values", bool, _bits)
            if pa.types.is_null(kind):
                suffixes = []
            else:
                self._convert(".nulls", bool, lambda nulls: ~_bits(nulls))
            described = {"type": str(kind), "nulls": self._nulls}
        sizes = {suffix: _synced(self._stem.with_suffix(suffix)) for suffix in suffixes}
        return described | {"rows": self._rows, "sizes": sizes}


def _emptied(array: Any) -> Any:
    return array[:0].copy() if isinstance(array, np.ndarray) else pa.array([], array.type)


def _bits(flags: np.ndarray) -> np.ndarray:
    return np.packbits(flags, bitorder="little")


def _synced(path: Path) -> int:
    """Its size. A power cut must not leave a file that only looks complete."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return path.stat().st_size


def read_array(stem: Path, described: dict[str, Any], owner: object) -> Any:
    """Read-only. `owner` lives as long as any view. Raises ValueError if a file was cut short."""
    buffers = [mapped_file(stem.with_suffix(suffix), owner) for suffix in described["sizes"]]
    if list(map(len, buffers)) != list(described["sizes"].values()):
        raise ValueError("a file has changed")
    rows = described["rows"]
    if "dtype" in described:
        return buffers[0].view(described["dtype"]).reshape(rows, *described["shape"])
    kind, nulls = pa.type_for_alias(described["type"]), described["nulls"]
    return pa.Array.from_buffers(kind, rows, list(map(pa.py_buffer, buffers)) or [None], nulls)


def mapped_file(path: Path, owner: object = None) -> np.ndarray:
    with path.open("rb") as file:
        mapped = map_descriptor(file.fileno(), os.fstat(file.fileno()).st_size)
    _maps[mapped.ctypes.data] = len(mapped), path, owner
    weakref.finalize(mapped, _maps.pop, mapped.ctypes.data, None).atexit = False
    return mapped


def place_in_file(address: int, size: int) -> tuple[Path, int] | None:
    """The file that this memory is mapped from, and where in it; None for any other memory."""
    for start, (length, path, _) in list(_maps.items()):
        if size and start <= address <= start + length - size and path.exists():
            return path, address - start
    return None
