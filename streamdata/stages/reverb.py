"""The sound of a room."""

import dataclasses
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streamdata.batch.arrays import Array, all_beside, leading
from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import BatchField
from streamdata.batch.requests import RowRequest
from streamdata.batch.rows import RowStep
from streamdata.batch.tensor_rows import TensorRows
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
        responses = {}
        for at in np.flatnonzero(lent.field.lengths * field.lengths).tolist():
            pcm = lent.field.chunk(at)
            response = (pcm[:, 0] if pcm.ndim > 1 else pcm).astype(np.float32)
            if rates[at] != (rate := field.rate[at]):
                response = resampled(response, rates[at], rate)
            if len(response) and (energy := power_of(response) * len(response)):
                responses[at] = response[: stops[at]] / math.sqrt(energy)
        if isinstance(field.rows, TensorRows):
            return field.holding(_convolved_on_device(field.rows, stops, responses))
        steps: list[RowStep | None] = [None] * len(stops)
        for at, response in responses.items():
            sound = field.rows.read(at, 0, int(stops[at]))
            steps[at] = partial(replaced_by, _convolved(sound, response))
        return field.with_step(steps, in_place=True)

    def describe(self, batch: Batch) -> list[str]:
        samples = batch.needed()["response"].request.samples
        return list(map(self.prepared.selection.timeline.sample_id, samples))


def _convolved(sound: Array, response: np.ndarray) -> Array:
    """As many rows as `sound` has."""
    count, columns = len(sound), sound.reshape(len(sound), -1)
    import cv2

    size = 1 << (count + len(response)).bit_length()  # Shorter sizes are slower.
    rows = np.zeros((1 + columns.shape[1], size), np.float32)
    rows[0, : len(response)], rows[1:, :count] = response, columns.T
    cv2.dft(rows, rows, cv2.DFT_ROWS)
    for row in rows[1:, None]:
        cv2.mulSpectrums(row, rows[:1], cv2.DFT_ROWS, row)
    cv2.idft(rows[1:], rows[1:], cv2.DFT_ROWS | cv2.DFT_SCALE | cv2.DFT_REAL_OUTPUT)
    return rows[1:, :count].T.reshape(sound.shape)


def _convolved_on_device(
    rows: TensorRows, stops: np.ndarray, responses: dict[int, np.ndarray]
) -> Array:
    from torch import fft

    if not responses:
        return rows.tensor
    tensor, width = rows.tensor, rows.tensor.shape[1]
    taps = np.zeros((len(responses), max(map(len, responses.values()))), np.float32)
    for room, response in zip(taps, responses.values(), strict=True):
        room[: len(response)] = response
    size = 1 << (width + taps.shape[1]).bit_length()
    chosen, taps = all_beside(tensor, np.array(list(responses)), taps)
    dry, outside = tensor[chosen], rows.outside(0, stops)[chosen]
    spectra = fft.rfft(dry.masked_fill(outside, 0).float(), size, dim=1)
    wet = fft.irfft(spectra * leading(fft.rfft(taps, size), spectra), size, dim=1)[:, :width]
    return tensor.index_copy(0, chosen, dry.where(outside, wet.to(dry.dtype)))
