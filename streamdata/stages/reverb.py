"""The sound of a room."""

import dataclasses
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streamdata.batch.arrays import Array, beside, on_device
from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import BatchField
from streamdata.batch.requests import RowRequest
from streamdata.batch.rows import RowStep
from streamdata.dtypes import to_numpy
from streamdata.stages.base import ChanceStage, Needs
from streamdata.stages.channels import require_sound
from streamdata.stages.mixing import DrawBy, MixingStage, SoundPack, power_of
from streamdata.stages.selection import Selection
from streamdata.stages.sound import replaced_by, resampled


@dataclass(frozen=True)
class Reverb(ChanceStage, MixingStage):
    """Convolves each chunk with a room's impulse response, drawn from another pack.

    The response is planned and fetched ahead, and brought to the chunk's rate and to unit energy.
    Its delay is kept, and so is the chunk's length. Of several channels, its first is taken.

    Args:
        responses: A pack with an `Audio` field, or its path or URL. With None, the stage is off.
        where: A filter on that pack's index, as in the config.
        draw_by: By `file`, all responses are drawn alike. By `length`, longer ones more often.
        prob: The chance that a chunk is changed.
    """

    responses: Any = dataclasses.field(default=None, repr=False)  # A URL may hold credentials.
    where: str | None = None
    draw_by: DrawBy = "file"

    @property
    def is_off(self) -> bool:
        return self.responses is None

    def prepare(self, selection: Selection) -> SoundPack:
        return SoundPack(selection, self.responses, self.where, self.draw_by)

    def needs(self, chunks: Chunks) -> Needs:
        pack = self.prepared
        samples, (name,) = pack.drawn(chunks.uniform()), pack.selection.schema
        stops = pack.rows[samples] * self.applies_to(chunks)
        return {"response": RowRequest(name, samples, 0 * stops, stops, pack=pack.selection)}

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        require_sound(key, field)
        lent, field = batch.needed()["response"], field.evaluated(batch.allocate)
        assert field.rate is not None
        rates, stops = self.prepared.rates[lent.request.samples], field.lengths + field.reach()[1]
        steps: list[RowStep | None] = [None] * len(stops)
        for at in np.flatnonzero(lent.field.lengths * field.lengths).tolist():
            pcm = to_numpy(lent.field.chunk(at))
            response = (pcm[:, 0] if pcm.ndim > 1 else pcm).astype(np.float32)
            if rates[at] != (rate := field.rate[at]):
                response = resampled(response, rates[at], rate)
            if len(response) and (energy := power_of(response) * len(response)):
                sound = field.rows.read(at, 0, int(stops[at]))
                response = response[: len(sound)] / math.sqrt(energy)
                steps[at] = partial(replaced_by, _convolved(sound, response))
        return field.with_step(steps, in_place=True)

    def describe(self, batch: Batch) -> list[str]:
        samples = batch.needed()["response"].request.samples
        return list(map(self.prepared.selection.timeline.sample_id, samples))


def _convolved(sound: Array, response: np.ndarray) -> Array:
    """As many rows as `sound` has."""
    count, columns = len(sound), sound.reshape(len(sound), -1)
    if on_device(sound):
        from torch import fft

        size = 1 << (count + len(response)).bit_length()
        spectra = fft.rfft(columns.T.float(), size) * fft.rfft(beside(sound, response), size)
        return fft.irfft(spectra, size)[:, :count].T.reshape(sound.shape)
    import cv2

    size = 2 * cv2.getOptimalDFTSize((count + len(response)) // 2 + 1)  # Even sizes are quicker.
    rows = np.zeros((1 + columns.shape[1], size), np.float32)
    rows[0, : len(response)], rows[1:, :count] = response, columns.T
    cv2.dft(rows, rows, cv2.DFT_ROWS)
    for row in rows[1:, None]:
        cv2.mulSpectrums(row, rows[:1], cv2.DFT_ROWS, row)
    cv2.idft(rows[1:], rows[1:], cv2.DFT_ROWS | cv2.DFT_SCALE | cv2.DFT_REAL_OUTPUT)
    return rows[1:, :count].T.reshape(sound.shape)
