"""Sound, as floats from -1 to 1 at its stored rate."""

import numpy as np

from streamdata.batch.axes import CHANNEL
from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import BatchField, FieldSpec
from streamdata.batch.requests import RowRequest
from streamdata.format import Audio
from streamdata.levels import FULL_SCALE
from streamdata.stages.base import Needs
from streamdata.stages.readers.base import FieldReader, Reading
from streamdata.stages.speed import played_rates

_SCALE = np.float32(1 / FULL_SCALE)


class AudioReader(FieldReader):
    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        selection, field = self.selection, self.selection.field(self.name, Audio)
        self._rates = played_rates(selection, self.name)
        sounds = [name for name in selection.served if isinstance(selection.schema[name], Audio)]
        self._rate_key = "sr" if len(sounds) == 1 else f"{self.name}_sr"
        # Where frames, fps and rate are all fixed, `length` says it all.
        timeline = selection.timeline
        is_plain = (
            timeline.all_framed and timeline.config.fps and field.rate and not timeline.spacing
        )
        axes = (CHANNEL,) * (field.channels > 1)
        self._spec = FieldSpec(axes, "rate", 1 + len(axes), True, says_lengths=not is_plain)

    def needs(self, chunks: Chunks) -> Needs:
        return {self.name: self._stretch(chunks)[0]}

    def apply(self, batch: Batch) -> None:
        request, size, rate, margins = self._stretch(batch.chunks)
        rows = batch.read(request, lead=margins and margins[0]).rows
        field = BatchField(rows, self._spec, size, rate, None, margins)
        batch[self.name] = field.with_step(_to_float, dtype=np.float32)
        if self._spec.says_lengths:
            batch[self._rate_key] = rate * (size > 0)

    def _stretch(
        self, chunks: Chunks
    ) -> tuple[RowRequest, np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray] | None]:
        """What to read; and each chunk's own rows in it, their rate, and their margins."""
        rate, totals = self._rates[chunks.samples], self.rows[chunks.samples]
        if not chunks.timeline.config.fps:
            rate = rate * ~np.isnan(chunks.fps)  # Frames without a clock have no sound.
        first, size = chunks.row_at(chunks.start, rate), chunks.rows_in(self.frames(chunks), rate)
        # Beside frames, sound is as long as they are, with silence where it falls short.
        left = np.maximum(totals - first, 0)
        size = np.where(chunks.framed & (totals > 0), size, np.minimum(size, left))
        if not any(self.margin):
            return RowRequest(self.name, chunks.samples, first, first + size), size, rate, None
        before, after = self.margin.in_rows(rate)
        end = np.maximum(totals, chunks.row_at(chunks.total, rate) * chunks.framed)
        before = np.minimum(before, first) * (size > 0)
        after = np.clip(end - first - size, 0, after) * (size > 0)
        request = RowRequest(self.name, chunks.samples, first - before, first + size + after)
        return request, size, rate, (before, after)


def _to_float(pcm: np.ndarray, out: np.ndarray, _: int) -> np.ndarray:
    out[...] = pcm  # A plain cast is much quicker than arithmetic on mixed types.
    out *= _SCALE
    return out
