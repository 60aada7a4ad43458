"""The frames at given `offsets` from each item's own."""

from collections.abc import Sequence

import numpy as np

from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import BatchField, rows_of
from streamdata.batch.requests import RowRequest
from streamdata.errors import ConfigError
from streamdata.stages.base import Needs
from streamdata.stages.readers.base import FieldReader, Reading


class OffsetsReader(FieldReader):
    """Gives `[B, offsets, ...]`, and `<field>_valid`, which is false where an end frame repeats."""

    def __init__(self, reading: Reading, offsets: Sequence[int | str]) -> None:
        super().__init__(reading)
        name, timeline, self._rates = self.name, self.selection.timeline, np.ones(1)
        if any(self.margin):
            raise ConfigError(
                f"A stage looks at the frames around {name!r}, but offsets has already picked "
                f"some. Remove {name!r} from offsets, or remove that stage."
            )
        if any(isinstance(offset, str) for offset in offsets):
            if timeline.unclocked is not None:
                raise ConfigError(
                    f"offsets of {name!r} are in seconds, but sample "
                    f"{timeline.sample_id(timeline.unclocked)!r} has no frame rate. Give frames."
                )
            some = self.selection.examples
            rates = timeline.fps(some[timeline.framed[some]])
            self._rates = np.unique(rates) if len(rates) else self._rates
        self._offsets, self._spec = _in_frames(offsets, self._rates), self.spec("none")

    def needs(self, chunks: Chunks) -> Needs:
        return {self.name: self._request(chunks)[0]}

    def apply(self, batch: Batch) -> None:
        request, valid = self._request(batch.chunks)
        stored = batch.read(request)
        field = BatchField(stored.rows, self._spec, np.full(len(valid), valid.shape[1]))
        if self.field.optional:
            present = np.broadcast_to(stored.lengths[:, None] > 0, valid.shape)
            field, valid = field._replace(valid=rows_of(present)), valid & present
        batch[self.name] = field
        batch[f"{self.name}_valid"] = valid

    def _request(self, chunks: Chunks) -> tuple[RowRequest, np.ndarray]:
        """Also `[B, offsets]`: false where an offset lies beyond the sample."""
        offsets = self._offsets
        if len(self._rates) > 1:
            offsets = offsets.take(self._rates.searchsorted(chunks.fps), axis=0, mode="clip")
        wanted = chunks.start[:, None] + offsets
        shown = np.minimum(np.maximum(wanted, 0), chunks.total[:, None] - 1)
        return RowRequest(self.name, chunks.samples, picks=chunks.stored(shown)), shown == wanted


def _in_frames(offsets: Sequence[int | str], rates: np.ndarray) -> np.ndarray:
    """`[len(rates), len(offsets)]`: seconds go to the nearest frame, and halves away from zero."""
    seconds = np.array([float(one[:-1]) if isinstance(one, str) else 0 for one in offsets])
    frames = np.array([0 if isinstance(one, str) else one for one in offsets], np.int64)
    rounded = np.floor(np.abs(seconds) * rates[:, None] + 0.5 + 1e-6)
    return frames + np.copysign(rounded, seconds).astype(np.int64)
