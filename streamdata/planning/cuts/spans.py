"""`spans`: each row of a table is one chunk, after its `context`."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from streamdata.format import index
from streamdata.planning.cuts.base import Cut
from streamdata.planning.lengths import Lengths


class SpanCut(Cut):
    overlaps = True
    leaves_out = "spans picks only some frames, so turn it off"
    to_shorten = "Shorten the spans"
    for_less_context = "Lower context"

    def __init__(self, lengths: Lengths) -> None:
        super().__init__(lengths)
        assert lengths.spans is not None
        self._spans = spans = lengths.spans
        self.samples, self.columns = spans.samples, spans.table
        by_frames = lengths.source_frames[self.samples] / lengths.source_fps[self.samples]
        by_others = index.numbers(lengths.table["source_duration"], np.nan)[self.samples]
        seconds = np.where(lengths.framed[self.samples], by_frames, by_others)
        edges = spans.in_frames(lengths.fps(self.samples), lengths.frames[self.samples], seconds)
        self._firsts, self.frames = edges[0], edges[1] - edges[0]
        self._context = lengths.in_frames("context")
        self.longest = int(self.frames.max()) + self._context
        self.inputs = self.samples, edges

    def place(self, chunks: np.ndarray, numbers: np.ndarray, epoch: int) -> None:
        rows = chunks["sample"].copy()
        chunks["excerpt"], chunks["sample"] = rows, self._spans.samples[rows]
        chunks["begin"] = self._firsts[rows]
        chunks["end"] += chunks["begin"]
        chunks["start"] = np.maximum(chunks["begin"] - self._context, 0)

    def estimates(self) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(len(self.frames)), self.frames + self._context

    def row_of(self, chunks: np.ndarray) -> np.ndarray:
        return chunks["excerpt"]

    def rows(self, names: Iterable[object]) -> pa.Table:
        return self._spans.joined(self._table, names)
