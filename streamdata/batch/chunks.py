"""The chunks of a batch, on the model's timeline."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np

from streamdata import rng
from streamdata.array_tools import greatest
from streamdata.batch import timeline
from streamdata.batch.records import chunk_keys, draw_keys
from streamdata.batch.running import RUNNING_STAGE

T = TypeVar("T")

_LARGE_PART = 8  # an eighth


class Timeline(Protocol):
    """What is known of the selected samples. Arrays hold one value for each."""

    frames: np.ndarray  # model frames
    framed: np.ndarray  # Otherwise those only measure its time.
    any_framed: bool
    all_framed: bool
    unclocked: int | None  # the first sample that has frames, but no rate
    source_frames: np.ndarray
    source_fps: np.ndarray
    pad_to: int
    row_frames: int  # under `concatenate`, with `gap` between chunks
    gap: int
    cut: Any
    kept: Any  # the `Kept` of what follows from the samples and the config
    config: Any  # with `fps` and `seed`
    speeds: Any  # the `Speeds` at which they are played
    spacing: Any  # a `Spacing`, if only some of a chunk's frames are served

    def fps(self, samples: np.ndarray) -> np.ndarray: ...

    def sample_id(self, sample: Any) -> str: ...

    def padded(self, frames: Any) -> Any: ...

    def served(self, chunks: np.ndarray) -> np.ndarray: ...

    def context(self, chunks: np.ndarray) -> np.ndarray: ...


class Chunks:
    """Arrays hold one value for each chunk, and count in model frames.

    Under `frames` and `frame_step`, the three lengths count only the frames that are served.

    Attributes:
        samples: Their samples' numbers among the selected ones.
        start: Their first frames.
        extent: The frames that they cover.
        whole: Their lengths before cropping.
        length: Their lengths after it.
        frames: The length of their batch. Without one, a chunk is its own batch.
        total: The lengths of their samples.
        fps: Model frames a second; NaN for frames that were packed without a rate.
    """

    def __init__(
        self,
        timeline: Timeline,
        epoch: int,
        records: np.ndarray,
        frames: np.ndarray | None = None,
        filler: Any = False,  # It only evens out the ranks' steps, and scores nothing.
    ) -> None:
        self.timeline, self.epoch, self.records, self.filler = timeline, epoch, records, filler
        if timeline.config.lanes:  # A dry lane is a filler.
            self.filler = (records["begin"] == records["end"]) | filler
        self.samples = records["sample"].astype(np.int64)
        self.start = records["start"].astype(np.int64)
        self.extent = records["end"] - self.start
        self.whole = timeline.served(records) if timeline.spacing else self.extent
        self.frames = self.whole if frames is None else frames
        self.length = np.minimum(self.whole, self.frames)
        self.has_drawn = False
        self._worked_out: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.records)

    def sample_id(self, at: Any) -> str:
        return self.timeline.sample_id(self.samples[at])

    def once(self, key: Hashable, work_out: Callable[["Chunks"], T]) -> T:
        """What several fields would each work out from these chunks."""
        if key not in self._worked_out:
            self._worked_out[key] = work_out(self)
        return self._worked_out[key]

    # Randomness

    def uniform(self, count: int | None = None) -> np.ndarray:
        """A random number in [0, 1) for each chunk, as `[B]`; or `count` of them, as `[count, B]`.

        Each call gives new ones. They follow from the seed, the epoch, the chunk, the stage and its
        calls so far. A larger `count` begins with the same numbers.
        """
        stage, self.has_drawn = RUNNING_STAGE.get(), True
        stage.draws += 1
        numbers = rng.uniform(self.keys, f"{stage.name} {stage.draws}", count or 1)
        return numbers[0] if count is None else numbers[:count]

    def anew(self, chances: np.ndarray) -> np.ndarray:
        """Draws for places in time. Under `lanes`, all others serve every window of a sample."""
        if not self.timeline.config.lanes:
            return chances
        return rng.unit(rng.fold((chances * 2**53).astype(np.uint64), self.start))

    @cached_property
    def keys(self) -> np.ndarray:
        """The source of each chunk's random draws; see `streamdata.rng`."""
        config = self.timeline.config
        records = self.timeline.cut.drawn_as(self.records) if config.lanes else self.records
        return chunk_keys(config.seed, self.epoch, records)

    @cached_property
    def draw_keys(self) -> np.ndarray:
        """The same for all chunks of a sample, as it was drawn in this epoch."""
        return draw_keys(self.timeline.config.seed, self.epoch, self.samples, self.records["draw"])

    # Their samples

    @cached_property
    def fps(self) -> np.ndarray:
        return self.timeline.fps(self.samples)

    @cached_property
    def clock_rate(self) -> np.ndarray:
        """As `fps`, but 1 for frames that were packed without a rate."""
        return self.fps if self.timeline.config.fps else np.where(np.isnan(self.fps), 1.0, self.fps)

    @cached_property
    def frame_rate(self) -> np.ndarray:
        """Served frames a second, by `clock_rate`."""
        return self.clock_rate / self.stride if self.timeline.spacing else self.clock_rate

    @cached_property
    def speed_index(self) -> np.ndarray:
        """The place of each one's factor in the config's `speed`."""
        return self.samples % self.timeline.speeds.count

    @cached_property
    def speed(self) -> np.ndarray:
        """The stored seconds that pass in one of the model's."""
        return self.timeline.speeds.of(self.samples)

    @cached_property
    def total(self) -> np.ndarray:
        return self.timeline.frames[self.samples].astype(np.int64)

    @cached_property
    def framed(self) -> np.ndarray:
        return self.timeline.framed[self.samples]

    @cached_property
    def cover_samples(self) -> np.ndarray:
        """Whether each chunk is so large a part of its sample that all of it may be read."""
        return self.extent * _LARGE_PART >= self.total

    # The frames that are served

    @cached_property
    def stride(self) -> np.ndarray:
        """The model frames that each of them stands for."""
        spacing = self.timeline.spacing
        return spacing.strides(self.samples, self.extent) if spacing else np.ones_like(self.start)

    def reach(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many more, as far apart, their samples have before and after the first `frames`."""
        if self.timeline.config.frames:  # They follow no pattern that could go on.
            return 0 * frames, self.whole - frames
        return self.start // self.stride, -((self.start - self.total) // self.stride) - frames

    def shown(self, first: Any, stop: np.ndarray) -> np.ndarray:
        """`[B, n]`: the model frames from place `first` to `stop`, and then the last again."""
        places = np.reshape(first, (-1, 1)) + np.arange(greatest(stop - first))
        places = np.minimum(places, stop[:, None] - 1)
        if spacing := self.timeline.spacing:
            return spacing.frames(self.records[:, None], places, self.epoch)
        return self.start[:, None] + places

    # Other clocks

    def row_at(self, frames: Any, rate: np.ndarray) -> np.ndarray:
        """The row, on a clock of `rate` rows a second, at which a model frame begins."""
        return np.rint(frames * rate / self.clock_rate).astype(np.int64)

    def rows_in(self, frames: Any, rate: np.ndarray) -> np.ndarray:
        """How many rows at `rate` the first `frames` frames of each chunk take."""
        if self.timeline.spacing:
            frames = frames * self.stride
        # Beside frames, equal lengths take equal rows. Without any, chunks join up exactly.
        if self.timeline.all_framed:
            return self.row_at(frames, rate)
        start = self.start * ~self.framed
        return self.row_at(start + frames, rate) - self.row_at(start, rate)

    def room_for(self, frames: Any, rate: np.ndarray) -> np.ndarray:
        """The rows at `rate` to which each chunk is padded in a batch of `frames` frames."""
        if self.timeline.config.frames:  # A frame of padding stands for no time.
            return 0 * frames
        if self.timeline.pad_to and not self.timeline.all_framed:
            # Rounded up, so that it doesn't depend on where the chunks start.
            most = np.ceil(frames * rate / self.frame_rate - 1e-6).astype(np.int64)
            return np.where(self.framed, self.rows_in(frames, rate), most)
        # Beside frames, every clock fills the length of the batch. Sound by itself just ends.
        return self.rows_in(frames, rate) * self.framed if self.timeline.any_framed else 0 * frames

    def stored(self, model: np.ndarray) -> np.ndarray:
        """The stored frames behind model frames `[B, n]`."""
        fps = self.timeline.config.fps
        return timeline.source_frames(model, *self._stored_clock, fps) if fps else model

    def seconds(self, model: np.ndarray) -> np.ndarray:
        """When the stored frames behind model frames `[B, n]` begin."""
        rates = self._stored_clock[1]
        clock = self.clock_rate[:, None]
        return np.where(rates > 0, self.stored(model), model) / np.where(rates > 0, rates, clock)

    @cached_property
    def _stored_clock(self) -> tuple[np.ndarray, np.ndarray]:
        samples = self.samples[:, None]
        rates = np.fmax(self.timeline.source_fps[samples], 0)  # NaN where a sample has no frames
        return np.maximum(self.timeline.source_frames[samples], 1), rates
