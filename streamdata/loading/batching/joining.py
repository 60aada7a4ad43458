"""Builds consecutive small batches as one, then splits it, to save Python overhead.

For a batch of many small fields, setting each up costs more than copying it. A chunk's result
never depends on its batch mates, so joining changes no byte.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from streamdata.format import Array, Audio, Frames, Ragged
from streamdata.loading.corpus import Corpus
from streamdata.planning.batches import BATCH, fixed_size
from streamdata.planning.catalog import Catalog
from streamdata.planning.plan import Schedule
from streamdata.stages import PadLists
from streamdata.stages.stage_list import Entry, is_built_in

_MOST_BYTES, _MOST_CHUNKS = 8 << 20, 4096
_LIGHT_BYTES = 4 << 20


class Joiner:
    def __init__(self, corpus: Corpus, entries: Sequence[Entry]) -> None:
        stages, reader = [entry.stage for entry in entries], corpus.reader
        widths = {stage.field: stage.width for stage in stages if isinstance(stage, PadLists)}
        # The parts of one array must have rows of one shape, with time first.
        self._can_join = (
            all(stage.is_light and is_built_in(type(stage)) for stage in stages)
            and not reader.shapes
            and not corpus.config.concatenate
            and all(widths.values())
            and not any(reader.columns[name].shape for name in corpus.schema.of_kind(Audio))
        )
        self._decodes = bool(reader.groups)
        self._frames = corpus.catalog.frames
        self._frame_bytes = 1  # of all fields with a row for each frame
        self._others: list[tuple[np.ndarray, int, bool]] = []  # rows, their bytes, and if it is cut
        for name, field in corpus.schema.items():
            row_bytes = int(reader.mean_row_bytes(name))
            if isinstance(field, Frames | Ragged):
                count = widths.get(name) or len(corpus.config.offsets.get(name, [0]))
                self._frame_bytes += row_bytes * count
            else:
                self._others.append((corpus.rows(name), row_bytes, not isinstance(field, Array)))
        self._usual_bytes = self._usual_batch_bytes(corpus.catalog)

    def _usual_batch_bytes(self, catalog: Catalog) -> float:
        """Of a full batch of some first chunks."""
        rows = np.flatnonzero(catalog.cut.frames[:_MOST_CHUNKS]).astype(np.int32)
        if not (self._can_join and len(rows)):
            return np.inf
        chunks, batches = (
            catalog.cut.chunks(rows, 0 * rows, 0 * rows, 0),
            np.zeros(len(rows), BATCH),
        )
        batches["first"], batches["size"] = np.arange(len(rows)), 1
        batches["length"] = lengths = catalog.served(chunks)
        count = fixed_size(catalog) or (catalog.frame_budget or np.inf) / np.maximum(lengths, 1)
        return float(np.mean(self.batch_bytes(Schedule(batches, chunks)) * count))

    def batch_bytes(self, schedule: Schedule) -> np.ndarray:
        """About how large each batch of a compact schedule is."""
        batches, chunks = schedule
        sizes = batches["size"] * batches["length"].astype(np.int64) * self._frame_bytes
        samples = chunks["sample"]
        for rows, row_bytes, is_cut in self._others:
            share = (chunks["end"] - chunks["start"]) / self._frames[samples] if is_cut else 1
            most = np.maximum.reduceat(rows[samples] * share, batches["first"])
            sizes = sizes + most * batches["size"] * row_bytes
        return sizes

    def is_light(self, sizes: np.ndarray) -> bool:
        """Whether a run of batches of these sizes is quick to make."""
        return self._can_join and not self._decodes and sizes[0] <= _LIGHT_BYTES

    def is_light_up_to(self, size: int) -> bool:
        """Whether batches are quick to make, and a usual one has at most so many bytes."""
        return self._can_join and not self._decodes and self._usual_bytes <= size

    def runs(self, batches: np.ndarray, sizes: np.ndarray) -> Iterator[slice]:
        """Batches that have these `sizes` in bytes, in runs that can be assembled as one."""
        first = chunks = size = longest = 0
        each = zip(
            batches["size"].tolist(), batches["length"].tolist(), sizes.tolist(), strict=True
        )
        for at, (count, length, own_size) in enumerate(each):
            chunks, size, longest = chunks + count, size + own_size, max(longest, length)
            # Some stages pad all chunks of a run to its longest.
            is_full = max(size, chunks * longest * self._frame_bytes) > _MOST_BYTES
            if at > first and (is_full or chunks > _MOST_CHUNKS or not self._can_join):
                yield slice(first, at)
                first, chunks, size, longest = at, count, own_size, length
        yield slice(first, len(batches))
