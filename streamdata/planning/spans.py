"""`spans`: excerpts that a table names. Its rows are selected and drawn in place of samples."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from streamdata.config.settings import Config
from streamdata.errors import ConfigError
from streamdata.format import index
from streamdata.planning import selection


def _in_pack(packs: pa.ChunkedArray, ids: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(packs.cast(ids.type), ids, pa.scalar("\0", ids.type))


@dataclass(frozen=True)
class Spans:
    """The rows of the table, in its order. Arrays hold one value for each."""

    source: str  # what errors call the table
    table: pa.Table  # sample_id, and the user's other columns, which may include start and end
    rows: np.ndarray  # the number that an editor shows
    samples: np.ndarray  # the row of the index
    unselected: pa.Table | None = None  # the table as it was before `select`

    @classmethod
    def of(
        cls,
        source: str,
        table: pa.Table,
        rows: np.ndarray,
        ids: pa.ChunkedArray,
        packs: pa.ChunkedArray | None = None,
    ) -> Self:
        """Finds each row's sample among `ids`; and if it names one of their `packs`, in that."""
        named = table["sample_id"].cast(ids.type)
        if packs is not None and selection.PACK in table.column_names:
            named, ids = _in_pack(table[selection.PACK], named), _in_pack(packs, ids)
        spans = cls(source, table, rows, index.numbers(pc.index_in(named, index.whole(ids)), -1))
        spans.refuse(spans.samples < 0, "names a sample that is in no pack. Correct the id")
        from_last = index.numbers(pc.index_in(named, index.whole(ids)[::-1]))
        spans.refuse(
            spans.samples != len(ids) - 1 - from_last,
            "names a sample that is in two packs. Name the packs, and add the column `pack`",
        )
        return spans

    def __len__(self) -> int:
        return len(self.table)

    def digest(self) -> str:
        state = xxhash.xxh3_128(np.ascontiguousarray(self.samples).data)
        for part in (self.table.schema, *self.table.to_batches()):
            state.update(part.serialize())
        return state.hexdigest()

    def refuse(self, wrong: np.ndarray, problem: str) -> None:
        """Raise for the first row that is `wrong`, if any is."""
        if not wrong.any():
            return
        at, others = int(wrong.argmax()), len(np.unique(self.rows[wrong])) - 1
        start, end = self._times()[:, at].tolist()
        times = f"from {start if start == start else 0} " + (
            f"to {end} s" if end == end else "s on"
        )
        raise ConfigError(
            f"{self.source}, row {self.rows[at]}: the span {times} of "
            f"{self.table['sample_id'][at].as_py()!r} {problem}, or remove the row."
            + (f" The same goes for {others:,} more." if others else "")
        )

    def _times(self) -> np.ndarray:
        """`[2, rows]`: starts and ends in seconds; NaN where they are left out."""
        times = np.full((2, len(self)), np.nan)
        for row, name in zip(times, ("start", "end"), strict=True):
            if name in self.table.column_names:
                row[:] = index.numbers(self.table[name], np.nan)
        return times

    def joined(self, samples: pa.Table, names: Iterable[object] | None = None) -> pa.Table:
        """Each row with its sample's columns: all, or these. The table's own hide the others."""
        wanted = samples.column_names if names is None else list(names)
        table = self.table
        for name in samples.column_names:
            if name not in self.table.column_names:
                # The others are listed too, so that an error can suggest their names.
                column = samples[name].take(self.samples) if name in wanted else pa.nulls(len(self))
                table = table.append_column(name, column)
        return table

    def select(self, samples: pa.Table, config: Config) -> tuple[Self, np.ndarray]:
        """The spans that the config selects, and the rows of the index that they now number."""
        names = None if config.where is not None else [config.split and config.split.by]
        kept = selection.select(self.joined(samples, names), config, "spans")
        kept = np.arange(len(self)) if kept is None else kept
        used, numbers = np.unique(self.samples[kept], return_inverse=True)
        table, rows = self.table.take(kept).combine_chunks(), self.rows[kept]
        return dataclasses.replace(
            self, table=table, rows=rows, samples=numbers, unselected=self.table
        ), used

    def repeated(self, count: int) -> Self:
        """Each row `count` times, for an index that now has each of its samples that often."""
        rows, copy = np.divmod(np.arange(len(self) * count), count)
        table, samples = self.table.take(rows).combine_chunks(), self.samples[rows] * count + copy
        return dataclasses.replace(self, table=table, rows=self.rows[rows], samples=samples)

    def in_frames(self, fps: np.ndarray, frames: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """`[2, rows]`: each span's first model frame, and one past its last.

        The arguments give the model's rate, model frames and duration of each row's sample.
        """
        start, end = times = self._times()
        is_whole, is_open = np.isnan(times).all(axis=0), np.isnan(end)
        self.refuse(np.isinf(times).any(axis=0), "has an endless time. Correct it")
        self.refuse(
            (np.isnan(fps) | np.isnan(seconds)) & ~is_whole,
            "is in a sample that has no clock. Pack it with a frame rate",
        )
        start, end = np.nan_to_num(start), np.where(end < 0, seconds + end, end)
        self.refuse(end <= start, "does not end after it starts. Correct its times")
        # Times are often rounded, so an end may be half a frame late.
        outside = (start < 0) | (start >= seconds) | (end > seconds + 0.5 / fps + 1e-9)
        outside &= ~is_whole
        lasts = seconds[outside.argmax()]
        self.refuse(outside, f"is outside its sample, which lasts {lasts:g} s. Correct its times")
        self.refuse(frames == 0, "is in a sample that is shorter than one frame. Raise fps")
        edges = np.array([np.nan_to_num(start * fps), np.where(is_open, frames, end * fps)])
        # Halves always go up, so spans that last the same number of frames come out equally long.
        first, stop = np.minimum(np.floor(edges + 0.5 + 1e-6), frames)
        middle = np.where(is_open, edges[0], (start + end) / 2 * fps)
        middle = np.minimum(np.floor(middle), frames - 1)
        return np.where(stop > first, [first, stop], [middle, middle + 1]).astype(np.int32)
