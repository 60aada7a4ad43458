"""What every way of cutting offers."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamdata.array_tools import in_pieces, ranks_within
from streamdata.batch.records import CHUNK
from streamdata.config.settings import Config
from streamdata.config.windows import longest_fitting
from streamdata.errors import ConfigError
from streamdata.format import index
from streamdata.planning.lengths import Lengths

_PIECE = 1 << 16


class Totals(NamedTuple):
    """Over all rows."""

    chunks: float  # in an average epoch
    most_served: int  # frames of one chunk


class Cut:
    """Turns rows into chunks. A row is what is selected and drawn: a sample, or else a span.

    `counts` says how many chunks a row gives, and `chunks` gives any of them by its number,
    whatever else is asked for with it. A subclass overrides `counts` and `place`. It counts a row's
    frames from 0, and under `frame_step` only those that are served.

    Attributes:
        extents: Each row's model frames.
        frames: The frames that it is cut from. It has none if it is too short for `lengths`.
        kept: Of what follows from the rows and the config.
    """

    longest: int  # No chunk has more of those `frames`.
    whole_samples = False
    single_frames = False  # Then items have no time axis.
    overlaps = False  # Two chunks of one draw may score the same frame.
    buckets = True  # whether chunks may be sorted by length

    # Where rows are not samples: the sample of each, and the columns that they add to its own.
    samples: np.ndarray | slice = slice(None)
    columns = pa.table({})
    inputs: tuple[np.ndarray, ...] = ()  # what else decides the chunks, for a saved state

    # Advice, for errors and warnings.
    leaves_out = ""  # why some frames are in no chunk, if so
    to_shorten = "Lower window"
    for_less_context = "Raise window, or lower context"

    def __init__(self, lengths: Lengths) -> None:
        self._config, self._table, self._spans = lengths.config, lengths.table, lengths.spans
        self.reads, self._spacing = self.field_to_read(lengths.config), lengths.spacing
        self._scores_all = self._config.score == "all" or self._config.frames is not None
        self.extents, self.kept = lengths.frames, lengths.kept
        self._firsts: Any = np.int32(0)
        self._steps: Any = np.int64(1)
        self._lead = 0  # the context before a row
        self._speeds = lengths.speeds
        if self._spans is not None:
            self._take_spans(lengths)
        if skipped := lengths.in_frames("skip_last"):
            self._skip_last(skipped)
        self.frames = self.extents
        if self._spacing:
            served = self.kept.array("served", self._served_at)
            self.inputs += (served,)
            if self._spacing.steps is not None:
                self.frames = self.kept.array("stepped", lambda at: served[at].astype(np.int32))
                self._steps = self._spacing.steps[self.samples]
        if self._config.lengths:
            self._leave_out_short_rows()

    def _served_at(self, at: slice) -> np.ndarray:
        assert self._spacing
        return self._spacing.counts(self.sample_of(np.arange(at.start, at.stop)), self.extents[at])

    def _most(self, name: str, values: np.ndarray) -> int:
        return int(self.kept.array(("most", name), lambda at: values[at].max()).max())

    @property
    def most_frames(self) -> int:
        return self._most("frames", self.frames)

    @property
    def firsts(self) -> np.ndarray:
        """Each row's first model frame in its sample."""
        return np.broadcast_to(self._firsts, len(self.extents))

    @property
    def steps(self) -> np.ndarray:
        """Each row's `frame_step`."""
        return np.broadcast_to(self._steps, len(self.extents))

    def _take_spans(self, lengths: Lengths) -> None:
        assert self._spans is not None
        self.samples = samples = self._spans.samples
        self.kept = self.kept.under("rows", count=len(samples))
        speeds = lengths.speeds.of(samples)  # Spans are in stored seconds.
        by_frames = lengths.source_frames[samples] / lengths.source_fps[samples] * speeds
        by_others = index.numbers(lengths.table["source_duration"], np.nan)[samples]
        seconds = np.where(lengths.framed[samples], by_frames, by_others)
        edges = self._spans.in_frames(
            lengths.fps(samples) / speeds, lengths.frames[samples], seconds
        )
        self._firsts, self.extents = edges[0], edges[1] - edges[0]
        self.columns, self.inputs = self._spans.table, (samples, edges)
        self._lead = 0 if self.single_frames else lengths.in_frames("context")
        self.whole_samples, self.overlaps = False, True
        self.leaves_out = "spans picks only some frames, so turn it off"
        if not self._config.window:
            self.to_shorten, self.for_less_context = "Shorten the spans", "Lower context"

    def _skip_last(self, frames: int) -> None:
        extents = self.extents
        if self._most("extents", extents) <= frames:
            row = "sample" if self._spans is None else "span"
            raise ConfigError(
                f"skip_last leaves nothing: the longest {row} has {self.extents.max():,} frames. "
                "Lower it."
            )
        self.extents = self.kept.array("skipped", lambda at: np.maximum(extents[at] - frames, 0))
        self.whole_samples = False
        self.leaves_out = self.leaves_out or "skip_last leaves frames out, so set it to 0"

    def _leave_out_short_rows(self) -> None:
        frames = self.frames
        if not self._fitted(self._most("unfitted", frames)):
            raise ConfigError(
                f"No {'sample' if self._spans is None else 'span'} is long enough for lengths: "
                f"the longest has {self.frames.max():,} frames. Add a shorter length."
            )
        self.frames = self.kept.array("fit", lambda at: frames[at] * (self._fitted(frames[at]) > 0))
        self.leaves_out = self.leaves_out or "lengths shortens chunks, so turn it off"

    def _fitted(self, frames: Any) -> Any:
        """As many of `frames` as `lengths` allows."""
        return longest_fitting(self._config.lengths, frames) if self._config.lengths else frames

    def _window(self, lengths: Lengths) -> int:
        """As much of `window` as a chunk can fill; 0 if it is not set."""
        window = lengths.in_frames("window")
        if window and not self._fitted(window):
            raise ConfigError(f"window {window} is shorter than all of lengths. Raise it.")
        return int(self._fitted(window))

    # Cutting

    def counts(self, rows: np.ndarray, draws: np.ndarray, epoch: int) -> np.ndarray:
        """How many chunks each of these draws gives. By default one, unless it has no frames."""
        return np.minimum(self.frames[rows], 1)

    def most_chunks(self, rows: np.ndarray) -> np.ndarray:
        """The most that `counts` gives for these rows, in any draw and epoch."""
        return self.counts(rows, 0 * rows, 0)

    def place(self, chunks: np.ndarray, numbers: np.ndarray, epoch: int) -> None:
        """Narrow each chunk, which so far covers its row, to the one of that number."""

    def shifts(self, chunks: np.ndarray, epoch: int) -> Any:
        """By how many model frames each placed chunk then moves on, within its row."""
        return 0

    def chunks(
        self, rows: np.ndarray, draws: np.ndarray, numbers: np.ndarray, epoch: int
    ) -> np.ndarray:
        """For each of these draws, the chunk of that number."""
        chunks = np.zeros(len(rows), CHUNK)
        chunks["sample"], chunks["draw"] = rows, draws
        chunks["end"] = self.frames[rows]
        self.place(chunks, numbers, epoch)
        if self._config.lengths:
            chunks["end"] = chunks["start"] + self._fitted(chunks["end"] - chunks["start"])
        if self._lead:
            earliest = -(self.firsts[rows] // self.steps[rows])
            chunks["start"] = np.maximum(chunks["begin"] - self._lead, earliest)
        if self._scores_all:
            chunks["begin"] = chunks["start"]
        shifts = self.shifts(chunks, epoch)
        if np.ndim(shifts) or self._config.frame_step or self._spans is not None:
            firsts, steps = self.firsts[rows], self.steps[rows]
            for edge in ("start", "begin", "end"):
                chunks[edge] = firsts + np.minimum(
                    chunks[edge] * steps + shifts, self.extents[rows]
                )
        if self._spans is not None:
            chunks["sample"] = self._spans.samples[rows]
            chunks["excerpt"] = rows if self._excerpts is None else self._excerpts[rows] + numbers
        return chunks

    @cached_property
    def _excerpts(self) -> np.ndarray | None:
        """Where spans have several chunks that may begin alike: each span's first `excerpt`."""
        if not self._config.window:
            return None
        rows = np.arange(len(self.frames))
        counts = np.maximum(self.counts(rows, 0 * rows, 0), 1)
        return np.cumsum(counts) - counts

    def all_chunks(self, rows: np.ndarray, draws: np.ndarray, epoch: int) -> np.ndarray:
        """Every chunk of each of these draws, in their order."""
        counts = self.counts(rows, draws, epoch)
        chunks = np.empty(counts.sum(dtype=np.int64), CHUNK)
        size = max(_PIECE * len(rows) // max(len(chunks), 1), 1)
        ends = np.cumsum(np.add.reduceat(counts, np.arange(0, len(rows), size), dtype=np.int64))
        pieces = np.split(chunks, ends[:-1])

        def fill(at: slice) -> None:
            each = np.repeat(rows[at], counts[at]), np.repeat(draws[at], counts[at])
            made = self.chunks(*each, ranks_within(counts[at]), epoch)
            pieces[at.start // size].view(np.int32)[:] = made.view(np.int32)  # quicker than records

        in_pieces(fill, len(rows), size)
        return chunks

    def estimates(self, at: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """For each row, its chunks in an average epoch, and the most frames that one serves."""
        rows = np.arange(*at.indices(len(self.frames)))
        lengths = self._fitted(np.minimum(self.frames[at] + self._lead, self.longest))
        if self._config.frames and self._spacing:
            lengths = self._spacing.counts(self.sample_of(rows), lengths)
        return self.counts(rows, 0 * rows, 0), np.maximum(lengths, 1)

    @cached_property
    def totals(self) -> Totals:
        def of_piece(at: slice) -> np.ndarray:
            chunks, lengths = self.estimates(at)
            return np.array([[chunks.sum(), lengths.max()]], float)

        chunks, lengths = self.kept.array("totals", of_piece).T
        return Totals(float(chunks.sum()), int(lengths.max()))

    # Rows

    def units(self) -> tuple[np.ndarray, np.ndarray]:
        """What weighted sampling draws: `[rows, kinds]` counts of units, and the odds of each kind.

        A unit is a whole row. With `single_frames` it is a chunk, and they are numbered by kind.
        """
        units = np.minimum(self.frames, 1) * self._speeds.stands_for_all(len(self.frames))
        return units[:, None], np.ones(1)

    def row_of(self, chunks: np.ndarray) -> np.ndarray:
        """The row that each chunk was cut from."""
        if self._spans is None:
            return chunks["sample"]
        if self._excerpts is None:
            return chunks["excerpt"]
        return (self._excerpts.searchsorted(chunks["excerpt"], "right") - 1).astype(np.int32)

    def sample_of(self, rows: np.ndarray) -> np.ndarray:
        return rows if self._spans is None else self._spans.samples[rows]

    def rows(self, names: Iterable[object]) -> pa.Table:
        """The rows as a table, which has at least those of these columns that exist."""
        return self._table if self._spans is None else self._spans.joined(self._table, names)

    # Cuts whose frames depend on the data

    @staticmethod
    def field_to_read(config: Config) -> str | None:
        """`reads`: the field that `settle` needs. With one, a chunk reads its whole sample."""
        return None

    def settle(
        self, chunks: np.ndarray, values: np.ndarray, damaged: np.ndarray, epoch: int
    ) -> np.ndarray:
        """The planned chunks with their real frames. It is called only if the cut `reads`.

        `values` is `[B, frames]`: that field of each chunk's whole sample, padded with zeros. It is
        all zeros for a sample that lacks the field, and for a chunk that is `damaged`.
        """
        return chunks
