"""Rows that lie in memory as they are: in a mapped file, a download, or an array."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from streamdata.array_tools import greatest, least, ranks_within
from streamdata.batch import memory
from streamdata.batch.buffer_pool import SMALL_BYTES
from streamdata.batch.rows import (
    Allocate,
    Rows,
    Shape,
    Shapes,
    Slots,
    Target,
    block_rows,
    fill_rows,
)

_SMALL_ROW_BYTES = 512  # Up to this, one copy more is cheaper than a call for each chunk.


class MemoryRows(Rows):
    """Each chunk has `counts` rows, end to end from its address. Rows beyond them read as zeros.

    Its first `origins` rows, if any, come before the chunk.
    """

    def __init__(
        self,
        shape: Shapes,
        dtype: np.dtype,
        addresses: np.ndarray,
        counts: np.ndarray,
        owners: Any,
        origins: np.ndarray | None = None,
    ) -> None:
        super().__init__(shape, dtype)
        self._addresses, self.counts, self._owners = addresses, counts, owners
        self._origins = origins

    @classmethod
    def within(cls, rows: np.ndarray, firsts: np.ndarray, counts: np.ndarray) -> Self:
        """Each chunk has `counts` of these `rows`, from `firsts` on."""
        rows = np.ascontiguousarray(rows)
        row_bytes = rows.itemsize * math.prod(rows.shape[1:])
        addresses = memory.address_of(rows) + firsts * row_bytes
        return cls(rows.shape[1:], rows.dtype, addresses, counts, rows)

    @classmethod
    def of_padded(cls, array: np.ndarray, origins: np.ndarray | None = None) -> Self:
        """From `[B, T, ...]`."""
        array, chunks = np.ascontiguousarray(array), len(array)
        addresses = memory.address_of(array) + np.arange(chunks) * (array.nbytes // chunks)
        counts = np.full(chunks, array.shape[1])
        return cls(array.shape[2:], array.dtype, addresses, counts, array, origins)

    @classmethod
    def of_arrays(cls, arrays: Sequence[np.ndarray], origins: np.ndarray | None = None) -> Self:
        """From an array for each chunk."""
        dtype = np.result_type(*{array.dtype for array in arrays})
        arrays = [np.ascontiguousarray(array, dtype) for array in arrays]
        addresses = np.array([memory.address_of(array) for array in arrays])
        if len({array.ndim for array in arrays}) > 1:
            raise ValueError("the chunks' arrays differ in their number of axes")
        shapes, counts = [array.shape[1:] for array in arrays], np.array(list(map(len, arrays)))
        shape = shapes if len(set(shapes)) > 1 else shapes[0]
        return cls(shape, dtype, addresses, counts, arrays, origins)

    @cached_property
    def _bytes(self) -> np.ndarray:
        return memory.all_bytes(self._owners)

    def _view(self, address: int, count: int, shape: Shape) -> np.ndarray:
        size = count * self.dtype.itemsize * math.prod(shape)
        return np.ndarray((count, *shape), self.dtype, self._bytes[address : address + size])

    def read(self, at: int, start: int, stop: int) -> np.ndarray:
        origin = 0 if self._origins is None else self._origins.item(at)
        held = self._view(self._addresses.item(at), self.counts.item(at), self.shape_of(at))
        rows = held[origin + start : origin + stop]
        if len(rows) == stop - start:
            return rows
        padded = np.zeros((stop - start, *rows.shape[1:]), self.dtype)
        padded[: len(rows)] = rows
        return padded

    def copy_into(self, targets: Sequence[Target]) -> None:
        block = block_rows(self.row_bytes)
        for target in targets:
            at, start, out, steps, _ = target
            if not steps:
                self._write(at, start, out)
            for done in range(0, len(out) if steps else 0, block):
                target.put(done, self.read(at, start + done, start + min(done + block, len(out))))

    def _write(self, at: int, start: int, out: np.ndarray) -> None:
        out[...] = self.read(at, start, start + len(out))

    def _from(self, starts: Any) -> Any:
        return starts if self._origins is None else starts + self._origins

    def gather(
        self, starts: Any, counts: np.ndarray, slots: Slots, allocate: Allocate, pad: Any = 0
    ) -> np.ndarray:
        if not self.has_small_chunks(slots):
            return super().gather(starts, counts, slots, allocate, pad)
        addresses, held, row_bytes = self._addresses, self.counts, self.row_bytes
        if isinstance(starts := self._from(starts), np.ndarray) or starts:
            addresses, held = addresses + starts * row_bytes, np.maximum(held - starts, 0)
        held, shape = np.minimum(held, counts), (slots.total, *self.shape)
        fewest = least(held)
        is_full = fewest * len(held) == slots.total
        if is_full and fewest * row_bytes <= memory.MAX_PIECE_BYTES:
            taken = memory.pieces(fewest * row_bytes)[addresses]
            return _recycled(np.ndarray(shape, self.dtype, taken), allocate)
        out = allocate(shape, self.dtype)
        flat = out.reshape(-1).view(np.uint8)
        if not is_full:
            flat.fill(0)
        memory.copy(addresses, held * row_bytes, flat, slots.places * row_bytes)
        if pad and not is_full:
            fill_rows(out, slots.padding(counts), pad)
        return out


class PickedRows(MemoryRows):
    """Rows that skip and repeat, so each has an address of its own: `addresses` is `[B, n]`."""

    def read(self, at: int, start: int, stop: int) -> np.ndarray:
        addresses, shape = self._addresses_of(at, start, stop), self.shape_of(at)
        row_bytes = self.dtype.itemsize * math.prod(shape)
        if 0 < len(addresses) == stop - start and (np.diff(addresses) == row_bytes).all():
            return self._view(addresses.item(0), len(addresses), shape)
        out = np.empty((stop - start, *shape), self.dtype)
        self._write(at, start, out)
        return out

    def _addresses_of(self, at: int, start: int, stop: int) -> np.ndarray:
        origin = 0 if self._origins is None else self._origins.item(at)
        return self._addresses[at, origin + start : min(origin + stop, self.counts.item(at))]

    def _write(self, at: int, start: int, out: np.ndarray) -> None:
        addresses, shape = self._addresses_of(at, start, start + len(out)), out.shape[1:]
        out[len(addresses) :] = 0
        if not (len(addresses) and out.size):
            return
        low = least(addresses)
        rows, misfits = np.divmod(addresses - low, out[0].nbytes)
        if np.count_nonzero(misfits):  # They came by different requests.
            for row, address in enumerate(addresses.tolist()):
                out[row] = self._view(address, 1, shape)[0]
        else:  # What lies between the rows need not exist, as it is never touched.
            spanned = self._view(low, greatest(rows) + 1, shape).view(f"V{out.itemsize}")
            taken = out[: len(rows)].view(spanned.dtype)  # Bytes need no aligned copy.
            spanned.take(rows, axis=0, out=taken, mode="clip")  # Other modes go through a buffer.

    def gather(
        self, starts: Any, counts: np.ndarray, slots: Slots, allocate: Allocate, pad: Any = 0
    ) -> np.ndarray:
        if self.shapes or not 0 < self.row_bytes <= _SMALL_ROW_BYTES:
            return Rows.gather(self, starts, counts, slots, allocate, pad)
        starts = self._from(starts)
        held = np.clip(self.counts - starts, 0, counts)
        if least(held) * len(held) == slots.total == self._addresses.size:
            addresses = self._addresses.ravel()
        else:
            firsts = np.arange(len(held)) * self._addresses.shape[1] + starts
            within, addresses = ranks_within(held), np.full(slots.total, memory.ZEROS_ADDRESS)
            found = self._addresses.take(firsts.repeat(held) + within)
            addresses[slots.places.repeat(held) + within] = found
        taken = memory.pieces(self.row_bytes)[addresses]
        out = _recycled(np.ndarray((slots.total, *self.shape), self.dtype, taken), allocate)
        if pad:
            fill_rows(out, slots.padding(counts), pad)
        return out


def _recycled(array: np.ndarray, allocate: Allocate) -> np.ndarray:
    """A large array moves to recycled memory, from where a worker can send it without a copy."""
    if array.nbytes < SMALL_BYTES or allocate is np.empty:
        return array
    out = allocate(array.shape, array.dtype)
    out[...] = array
    return out
