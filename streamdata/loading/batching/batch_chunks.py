"""The chunks of a batch, on the model's timeline."""

from functools import cached_property
from typing import Any

import numpy as np

from streamdata.planning import chunks as chunking
from streamdata.planning import timeline
from streamdata.planning.catalog import Catalog

_LARGE_PART = 8  # an eighth


class BatchChunks:
    """Arrays hold one value for each chunk. `stages.batch.Chunks` says what each means.

    `records` are the plan's chunks. `frames` is the length of their batch, by default that of the
    longest; for chunks of several batches it is an array.
    """

    def __init__(
        self,
        catalog: Catalog,
        epoch: int,
        records: np.ndarray,
        frames: Any = None,
        filler: Any = False,
    ) -> None:
        self.catalog, self.epoch, self.records, self.filler = catalog, epoch, records, filler
        self.samples = records["sample"].astype(np.int64)
        self.whole = chunking.fed_lengths(records).astype(np.int64)
        self.start = records["start"].astype(np.int64)
        self.frames: Any = int(self.whole.max()) if frames is None else frames
        self.served_frames = self.frames
        self.length = np.minimum(self.whole, self.frames)
        self._planned = records
        self.shared: dict[Any, Any] = {}  # what one reader works out for the others

    def __len__(self) -> int:
        return len(self.records)

    def sample_id(self, at: int) -> str:
        return self.catalog.sample_id(self.samples[at])

    def with_records(self, records: np.ndarray) -> "BatchChunks":
        chunks = BatchChunks(self.catalog, self.epoch, records, self.served_frames, self.filler)
        chunks._planned = self._planned
        return chunks

    def uncropped(self) -> "BatchChunks":
        """The same chunks for stages that must see all their frames. Cropping comes after."""
        chunks = self.with_records(self.records)
        chunks.length, chunks.frames = self.whole, np.maximum(self.whole, self.frames)
        if not np.ndim(self.frames):
            chunks.frames = int(chunks.frames.max())
        return chunks

    @cached_property
    def keys(self) -> np.ndarray:
        return chunking.chunk_keys(self.catalog.config.seed, self.epoch, self.records)

    @cached_property
    def draw_keys(self) -> np.ndarray:
        seed = self.catalog.config.seed
        return chunking.draw_keys(seed, self.epoch, self.samples, self.records["draw"])

    @property
    def planned_keys(self) -> np.ndarray:
        return chunking.chunk_keys(self.catalog.config.seed, self.epoch, self._planned)

    @cached_property
    def fps(self) -> np.ndarray:
        """As `frame_rate`, but NaN for frames that were packed without a rate."""
        return self.catalog.fps(self.samples)

    @cached_property
    def frame_rate(self) -> np.ndarray:
        return np.where(np.isnan(self.fps), 1.0, self.fps)

    @cached_property
    def total(self) -> np.ndarray:
        return self.catalog.frames[self.samples]

    @cached_property
    def last_frames(self) -> np.ndarray:
        """`[B, 1]`: the last model frame of each chunk's sample."""
        return self.total.astype(np.int64)[:, None] - 1

    @cached_property
    def framed(self) -> np.ndarray:
        return self.catalog.framed[self.samples]

    @cached_property
    def cover_samples(self) -> np.ndarray:
        """Whether each chunk is so large a part of its sample that all of it may be read."""
        return self.whole * _LARGE_PART >= self.total

    @cached_property
    def are_whole_samples(self) -> bool:
        return bool((self.records["end"] - self.records["begin"] == self.total).all())

    @cached_property
    def fed(self) -> np.ndarray:
        """`[B, T]`: false on padding."""
        return np.arange(self.frames, dtype=np.int32) < self.length[:, None]

    @cached_property
    def first_scored(self) -> np.ndarray:
        """The model frame from which each chunk is scored. Those before it are context."""
        return self.records["begin"]

    def row_at(self, frames: Any, rate: np.ndarray) -> np.ndarray:
        """The row, on a clock of `rate` rows a second, at which a model frame begins."""
        return np.rint(frames * rate / self.frame_rate).astype(np.int64)

    def rows_in(self, frames: Any, rate: np.ndarray) -> np.ndarray:
        # Beside frames, equal lengths take equal rows. Without any, chunks join up exactly.
        if not self.catalog.any_framed:
            return self.row_at(self.start + frames, rate) - self.row_at(self.start, rate)
        if self.catalog.all_framed:
            return self.row_at(frames, rate)
        start = self.start * ~self.framed
        return self.row_at(start + frames, rate) - self.row_at(start, rate)

    def room_for(self, frames: Any, rate: np.ndarray) -> np.ndarray:
        if self.catalog.pad_to and not self.catalog.all_framed:
            # Rounded up, so that it doesn't depend on where the chunks start.
            most = np.ceil(frames * rate / self.frame_rate - 1e-6).astype(np.int64)
            return np.where(self.framed, self.rows_in(frames, rate), most)
        # Beside frames, every clock fills the length of the batch. Sound by itself just ends.
        return self.rows_in(frames, rate) * self.framed

    def stored(self, model: np.ndarray) -> np.ndarray:
        """The stored frames behind model frames `[B, n]`."""
        fps = self.catalog.config.fps
        return timeline.source_frames(model, *self._stored_clock, fps) if fps else model

    @cached_property
    def _stored_clock(self) -> tuple[np.ndarray, np.ndarray]:
        catalog, samples = self.catalog, self.samples[:, None]
        rates = np.fmax(catalog.source_fps[samples], 0)  # NaN where a sample has no frames
        return np.maximum(catalog.source_frames[samples], 1), rates

    def stored_span(self, start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The stored frames behind model frames `start..stop`: the first, and one past the last."""
        if not self.catalog.config.fps:
            return start, stop
        ends = self.stored(np.array([start, stop - 1]).T)
        return ends[:, 0], ends[:, 1] + 1
