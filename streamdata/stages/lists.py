"""A list for each frame, brought to one width."""

import math
from dataclasses import dataclass

import numpy as np

from streamdata.array_tools import greatest
from streamdata.batch.axes import ENTRY, OTHER
from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import rows_of
from streamdata.batch.requests import RowRequest
from streamdata.batch.rows import Slots
from streamdata.errors import ConfigError, DamageError
from streamdata.format import Ragged
from streamdata.stages.arguments import Count
from streamdata.stages.base import Needs, ReadingStage
from streamdata.stages.readers.clock_search import likely_rows
from streamdata.stages.selection import Selection

_SLACK_BYTES = 64 << 10
_BLOCK_BYTES = 96 << 10  # Such copies stay in the CPU's cache, and cause no page faults.


@dataclass(frozen=True)
class PadLists(ReadingStage):
    """Reads a `Ragged` field as `[B, T, width]`, with `<field>_lengths`. This is `ragged`.

    Args:
        width: Each frame's list is cut or padded to this. By default it is the batch's longest.
        trailing: A frame gets the last `width` values up to its own end, padded on the left.
    """

    is_light = True

    width: Count | None = None
    trailing: bool = False

    def prepare(self, selection: Selection) -> Selection:
        selection.field(self.field, Ragged)
        if self.trailing and not self.width:
            raise ConfigError("trailing needs a width.")
        return selection

    def needs(self, chunks: Chunks) -> Needs:
        slack = _SLACK_BYTES // self.prepared.reader.row_bytes(self.field) + 1
        likely = likely_rows(chunks, self.prepared.rows(self.field), slack)
        values = RowRequest(self.field, chunks.samples, *likely)
        return {"offsets": self._offsets(chunks), "values": values}

    def apply(self, batch: Batch) -> None:
        chunks, (starts, stops) = batch.chunks, self._bounds(batch)
        widths = None if self.width else (stops - starts).max(axis=1).tolist()
        width = self.width or max(widths or [0])
        if self.trailing:
            starts = np.maximum(stops - width, 0)
        counts, first = np.minimum(stops - starts, width), starts[:, 0]

        stored = batch.read(RowRequest(self.field, chunks.samples, first, stops[:, -1]))
        # With `width` zeros on either side, any list can be cut out at its full width.
        slots = Slots.of(stored.lengths + 2 * width)
        slots = slots._replace(places=slots.places + width)
        values = stored.rows.gather(0, stored.lengths, slots, batch.allocate)
        places = (stops - width if self.trailing else starts) + (slots.places - first)[:, None]
        lists = batch.allocate((*places.shape, width, *stored.shape), stored.dtype)
        if lists.size:
            _cut_lists(values, places.ravel(), counts.ravel(), self.trailing, lists)

        shapes = widths and [(own, *stored.shape) for own in widths]
        axes = (ENTRY, *[OTHER] * len(stored.shape))
        field = batch.per_frame(rows_of(lists, shapes), batch.length, axes)
        if self.prepared.pad_values.get(self.field):
            valid = np.arange(width) < counts[:, :, None]
            field = field._replace(valid=rows_of(valid[:, :, ::-1] if self.trailing else valid))
        batch[self.field] = field
        batch[f"{self.field}_lengths"] = batch.per_frame(rows_of(counts), batch.length)

    def _offsets(self, chunks: Chunks) -> RowRequest:
        ends = chunks.stored(np.array([chunks.start, chunks.start + chunks.extent - 1]).T)
        return RowRequest(f"{self.field}.offsets", chunks.samples, ends[:, 0], ends[:, 1] + 2)

    def _bounds(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """`[B, T]`: where each frame's list starts and stops. Padding repeats the last frame's."""
        chunks, request = batch.chunks, self._offsets(batch.chunks)
        frames, width = greatest(chunks.whole), greatest(request.stops - request.starts)
        offsets = batch.read(request).padded(width, np.empty)
        is_plain = not (chunks.timeline.config.fps or chunks.timeline.spacing)
        if is_plain and not np.count_nonzero(chunks.whole != frames):
            starts, stops = offsets[:, :-1], offsets[:, 1:]
        else:
            model = chunks.shown(0, chunks.whole)
            rows = chunks.stored(model) + (np.arange(len(chunks)) * width - request.starts)[:, None]
            starts, stops = offsets.take(rows), offsets.take(rows + 1)
        total = self.prepared.rows(self.field)[chunks.samples]
        wrong = (starts[:, 0] < 0) | (stops[:, -1] > total) | (stops < starts).any(axis=1)
        wrong |= (starts[:, 1:] < starts[:, :-1]).any(axis=1)
        wrong |= (stops[:, 1:] < stops[:, :-1]).any(axis=1)
        if wrong.any():
            sample_id = chunks.sample_id(wrong.argmax())
            raise DamageError(f"Sample {sample_id!r} has impossible offsets in {self.field!r}.")
        return starts, stops


def _cut_lists(
    values: np.ndarray, places: np.ndarray, counts: np.ndarray, trailing: bool, out: np.ndarray
) -> None:
    """Fill `out`, of `[B, T, width, ...]`, with the `values` from each of `places`.

    Only the first `counts` of them are kept, or if `trailing` the last. Lists move as whole runs
    of bytes, which is several times as fast as moving their values one by one.
    """
    width, row_bytes = out.shape[2], values.dtype.itemsize * math.prod(values.shape[1:])
    size = width * row_bytes
    lists = _runs(values.reshape(-1).view(np.uint8), row_bytes, size)
    # Each mask is a run of this too.
    edge = np.repeat(np.array([0, 255] if trailing else [255, 0], np.uint8), size)
    masks = _runs(edge, row_bytes, size)
    edges = counts if trailing else width - counts
    flat, step = out.reshape(-1).view(np.uint8), max(_BLOCK_BYTES // size, 1)
    for first in range(0, len(places), step):
        block = slice(first, first + step)
        found, mask = lists[places[block]].view(np.uint8), masks[edges[block]].view(np.uint8)
        np.bitwise_and(found, mask, out=flat[first * size : (first + step) * size])


def _runs(data: np.ndarray, row_bytes: int, size: int) -> np.ndarray:
    """The `size` bytes from each row on, as one element each."""
    count = (len(data) - size) // row_bytes + 1
    return np.ndarray((count,), f"V{size}", data, strides=(row_bytes,))
