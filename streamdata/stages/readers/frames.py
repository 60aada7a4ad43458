"""Fields with one row for each frame."""

from typing import Any, NamedTuple

import numpy as np

from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import BatchField
from streamdata.batch.requests import RowRequest
from streamdata.errors import ConfigError
from streamdata.format import Array
from streamdata.stages.base import Needs
from streamdata.stages.readers.base import FieldReader, Reading


class _Shown(NamedTuple):
    """The stored frames behind some chunks and their margins: a range, or else picks."""

    starts: np.ndarray
    stops: np.ndarray
    picks: np.ndarray | None
    margins: tuple[np.ndarray, np.ndarray] | None


class FramesReader(FieldReader):
    """Also for an `Array` that `length_by` names: its rows are the frames."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        timeline, some = self.selection.timeline, self.selection.examples
        fps, rates = timeline.config.fps, timeline.source_fps[some[timeline.framed[some]]]
        steps = timeline.spacing and timeline.spacing.steps
        skips = timeline.config.frames or (steps is not None and (steps[some] > 1).any())
        self._picks = bool(skips or (fps and (rates != fps).any()))
        if timeline.config.frames and any(self.margin):
            raise ConfigError(
                f"A stage looks at the frames around {self.name!r}, but `frames` has already "
                "picked some. Use fps or frame_step in its place, or remove that stage."
            )
        self._spec = self.spec("frames", says_lengths=isinstance(self.field, Array))
        self._kind = self.margin, reading.uncropped  # Fields of one kind show the same frames.

    def needs(self, chunks: Chunks) -> Needs:
        return {self.name: RowRequest(self.name, chunks.samples, *self._shown(chunks)[:3])}

    def apply(self, batch: Batch) -> None:
        chunks, shown = batch.chunks, batch.chunks.once(self._kind, self._shown)
        lengths, margins = self.frames(chunks), shown.margins
        stored = batch.read(
            RowRequest(self.name, chunks.samples, *shown[:3]), lead=margins and margins[0]
        )
        if self.field.optional:
            present = stored.lengths > 0
            lengths = lengths * present
            margins = margins and (margins[0] * present, margins[1] * present)
        batch[self.name] = BatchField(
            stored.rows, self._spec, lengths, chunks.frame_rate, None, margins
        )

    def _shown(self, chunks: Chunks) -> _Shown:
        first: Any = 0
        stop, margins = self.frames(chunks), None
        if any(self.margin):
            wanted, there = self.margin.in_rows(chunks.frame_rate), chunks.reach(stop)
            margins = np.minimum(wanted[0], there[0]), np.minimum(wanted[1], there[1])
            first, stop = -margins[0], stop + margins[1]
        picks = chunks.stored(chunks.shown(first, stop)) if self._picks else None
        return _Shown(
            chunks.start + first if margins else chunks.start, chunks.start + stop, picks, margins
        )
