"""Which stretch of which sample is a chunk's partner. It follows from the index and the draws."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamdata import rng
from streamdata.array_tools import ranks_within
from streamdata.batch.chunks import Chunks
from streamdata.batch.records import CHUNK
from streamdata.errors import ConfigError
from streamdata.format import index
from streamdata.loading.corpus import Corpus
from streamdata.planning import selection
from streamdata.stages.candidates import Candidates, without_repeats

_SAME_RATE = 1e-3  # Rates this close drift apart by a quarter of a frame in ten seconds.


class Slot(NamedTuple):
    """One partner for each chunk of a batch.

    Where none was `found`, a frame of the chunk itself stands in, so that no reader or stage needs
    a case for that. It is never served.
    """

    chunks: Chunks  # with draws of their own
    in_step: Chunks  # the same, with the draws of the chunks that they come with
    found: np.ndarray
    lead: np.ndarray  # the chunk's served frames before the partner begins


class Chooser(ABC):
    """Partners are drawn among the rows of the cut: samples, or else spans.

    Under `speed`, it numbers each row once, and a partner is played as fast as its chunk.
    """

    def __init__(self, corpus: Corpus, name: str) -> None:
        self.name, self.given = name, corpus.config.partners[name]
        self._catalog, self._cut = corpus.catalog, corpus.catalog.cut
        self._speeds, self._count = corpus.catalog.speeds.count, self.given.count or 1
        samples = self._cut.sample_of(np.arange(0, len(self._cut.extents), self._speeds))
        self._samples = samples // self._speeds
        self._known = np.ones(len(samples), bool)  # It has a value in each column that is named.
        self._same = np.zeros(len(samples), np.int32)
        for column in self.given.same:
            self._same = selection.paired(self._same, self._codes(column, "same"))
        self._other = self._codes(self.given.other, "other") if self.given.other else self._samples
        held = [corpus.reader.extents[field].file[samples] >= 0 for field in corpus.partners[name]]
        has_frames = self._cut.extents.reshape(-1, self._speeds).all(axis=1)
        self._able = np.any(held, axis=0) & has_frames

    def _column(self, name: str, key: str) -> pa.ChunkedArray:
        values = selection.column(self._cut.rows([name]), name, f"partners.{self.name}.{key}")
        if values.null_count == len(values):
            raise ConfigError(
                f"partners.{self.name}.{key} names the column {name!r}, in which no selected "
                "sample has a value. Name another."
            )
        self._known &= values.is_valid().to_numpy()[:: self._speeds]
        return values

    def _codes(self, name: str, key: str) -> np.ndarray:
        return selection.codes(self._column(name, key))[0][:: self._speeds]

    def slots(self, chunks: Chunks) -> list[Slot]:
        chunks.has_drawn = True
        return chunks.once(self, self._slots)

    def _slots(self, chunks: Chunks) -> list[Slot]:
        own, purpose = self._cut.row_of(chunks.records).astype(np.int64), f"partners {self.name}"
        chances = rng.uniform(chunks.keys, purpose, 3 * self._count).reshape(-1, 3, len(own))
        drawn = self._drawn(chunks, own // self._speeds, chances)
        found = (drawn >= 0) & self._known[own // self._speeds]
        rows = np.where(found, drawn * self._speeds + own % self._speeds, own)
        starts, ends, leads = self._placed(chunks, rows, chances[:, 1])
        starts, ends = np.where(found, [starts, ends], [[chunks.start], [chunks.start + 1]])
        slots = []
        for at, keys in enumerate(rng.fold(chunks.keys ^ rng.root(purpose), np.c_[: self._count])):
            records = self._records(rows[at], chunks)
            records["start"], records["begin"], records["end"] = starts[at], starts[at], ends[at]
            apart, in_step = (Chunks(self._catalog, chunks.epoch, records) for _ in range(2))
            apart.keys, in_step.keys = keys, chunks.keys
            slots.append(Slot(apart, in_step, found[at], leads[at] * found[at]))
        return slots

    def _records(self, rows: np.ndarray, chunks: Chunks) -> np.ndarray:
        if self._catalog.spans is not None:  # A record also tells its span.
            return self._cut.chunks(rows, 0 * rows, 0 * rows, chunks.epoch)
        records = np.zeros(len(rows), CHUNK)
        records["sample"] = rows
        return records

    @abstractmethod
    def _drawn(self, chunks: Chunks, own: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """`[count, B]`: the partners of these rows, or -1. `chances` is `[count, 3, B]`."""

    @abstractmethod
    def _placed(
        self, chunks: Chunks, rows: np.ndarray, chances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`[count, B]` each: the partners' first frames, their ends, and their `Slot.lead`."""


class Anywhere(Chooser):
    """A random stretch of any candidate."""

    def __init__(self, corpus: Corpus, name: str) -> None:
        super().__init__(corpus, name)
        same = self._same if self.given.same else None
        self._candidates = Candidates(self._able & self._known, self._other, same)
        self._longest = np.minimum(self._window(corpus), self._cut.extents).astype(np.int32)

    def _window(self, corpus: Corpus) -> np.ndarray:
        """The most model frames that a partner covers of each row."""
        window, catalog, cut = self.given.window, self._catalog, self._cut
        if window is None:
            frames = 1 if cut.single_frames else catalog.in_frames("window") * catalog.can_cut
            return frames * cut.steps if frames else cut.extents
        key, rates = f"partners.{self.name}.window", catalog.fps(self._samples * self._speeds)
        if not catalog.can_cut or catalog.unmeasured == len(catalog):
            raise ConfigError(f"{key} has nothing to cut, as no field has a clock. Remove it.")
        if offsets := corpus.config.offsets.keys() & corpus.partners[self.name]:
            raise ConfigError(f"offsets already pick the frames of {min(offsets)!r}. Remove {key}.")
        if isinstance(window, int):
            if not (catalog.any_framed or corpus.config.fps):
                raise ConfigError(
                    f"{key} is {window} frames, but these samples have none. Set fps, or give "
                    "seconds such as '3s'."
                )
            return window * cut.steps
        if np.isnan(rates).any():
            raise ConfigError(f"{key} is {window!r}, but a sample has no frame rate. Give frames.")
        return np.rint(float(window[:-1]) * rates).clip(1).repeat(self._speeds)

    def _drawn(self, chunks: Chunks, own: np.ndarray, chances: np.ndarray) -> np.ndarray:
        drawn = self._candidates.drawn(own, chances[:, 0])
        # Spans of one sample may differ in `other`. A second draw without them is just as even.
        is_itself = (drawn >= 0) & (self._samples[drawn] == self._samples[own])
        for at in np.flatnonzero(is_itself.any(axis=0)).tolist():
            rows = self._candidates.of(own[at])
            rows = rows[self._samples[rows] != self._samples[own[at]]]
            numbers = without_repeats(chances[:, 2, at, None], np.array([len(rows)]))
            drawn[:, at] = np.append(rows, -1)[numbers[:, 0]]
        return drawn

    def _placed(
        self, chunks: Chunks, rows: np.ndarray, chances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        sizes = self._longest[rows]
        spare = self._cut.extents[rows] - sizes
        starts = self._cut.firsts[rows] + (
            np.array(list(map(chunks.anew, chances))) * (spare + 1)
        ).astype(np.int64)
        return starts, starts + sizes, 0 * starts


class Aligned(Chooser):
    """Candidates that overlap the chunk, each moved to the nearest of its frames."""

    def __init__(self, corpus: Corpus, name: str) -> None:
        super().__init__(corpus, name)
        catalog, cut, column = self._catalog, self._cut, str(self.given.align)
        key, values = f"partners.{name}.align", self._column(column, "align")
        if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
            raise ConfigError(f"{key} needs seconds, but {column!r} holds {values.type}.")
        samples, every = self._samples * self._speeds, slice(None, None, self._speeds)
        rates = catalog.fps(samples) / catalog.speeds.of(samples)
        if np.isnan(rates).any() or not catalog.can_cut or catalog.unmeasured == len(catalog):
            raise ConfigError(f"{key} is in seconds, but some samples have no clock. Remove it.")
        self._begins = index.numbers(values.cast(pa.float64(), safe=False), np.nan)[every].copy()
        self._known &= np.isfinite(self._begins)
        if column in cut.columns.column_names:  # It says when the span begins.
            self._begins -= cut.firsts[every] / rates
        self._begins[~self._known] = 0
        self._require_one_rate(rates)

        # Complex numbers are ordered by their real part first, so one search serves all classes.
        rows = np.flatnonzero(self._able & self._known)
        edges = np.array([cut.firsts[every] - 2, cut.firsts[every] + cut.extents[every] + 2])
        starts, ends = self._same[rows] + 1j * (self._begins + edges / rates)[:, rows]
        order = np.argsort(starts, kind="stable")
        self._rows, self._starts = rows[order], starts[order]
        self._reached = np.maximum.accumulate(ends[order])
        self._slack = 2 * catalog.speeds.factors.max() / catalog.fps(samples).min()

    def begins_of(self, chunks: Chunks) -> np.ndarray:
        """When their samples begin, in stored seconds."""
        return self._begins[self._cut.row_of(chunks.records) // self._speeds]

    def _require_one_rate(self, rates: np.ndarray) -> None:
        known = np.flatnonzero(self._known)
        example = np.zeros(self._same.max() + 1, np.int64)
        example[self._same[known]] = known
        others = example[self._same[known]]
        if (differs := np.abs(rates[known] / rates[others] - 1) > _SAME_RATE).any():
            pair = self._samples[[known[differs][0], others[differs][0]]] * self._speeds
            first, second = map(self._catalog.sample_id, pair)
            raise ConfigError(
                f"partners.{self.name}.align needs one frame rate, but samples {first!r} and "
                f"{second!r} differ in theirs. Set fps."
            )

    def _drawn(self, chunks: Chunks, own: np.ndarray, chances: np.ndarray) -> np.ndarray:
        seconds = np.array([chunks.start, chunks.start + chunks.extent]) * chunks.speed / chunks.fps
        seconds += self._begins[own] + [[-self._slack], [self._slack]]
        since, until = self._same[own] + 1j * seconds
        firsts = self._reached.searchsorted(since)
        near = np.maximum(self._starts.searchsorted(until) - firsts, 0)
        at = np.arange(len(own)).repeat(near)
        rows = self._rows[firsts[at] + ranks_within(near)]
        _, leads, stops = self._overlap(chunks, rows * self._speeds + chunks.speed_index[at], at)
        fits = stops - leads > self.given.min_overlap * chunks.whole[at]
        for values in (self._samples, self._other):
            fits &= values[rows] != values[own[at]]
        sizes = np.bincount(at[fits], minlength=len(own))
        numbers = without_repeats(chances[:, 0], sizes)
        places = np.where(numbers < 0, -1, sizes.cumsum() - sizes + numbers)
        return np.append(rows[fits], -1)[places]

    def _overlap(
        self, chunks: Chunks, rows: np.ndarray, at: np.ndarray | slice
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The frame of each row at which chunk `at` starts, and the served frames that it has."""
        later = self._begins[rows // self._speeds] - self.begins_of(chunks)[at]
        moved = np.rint(later * chunks.fps[at] / chunks.speed[at]).astype(np.int64)
        origins, stride = chunks.start[at] - moved, chunks.stride[at]
        first = self._cut.firsts[rows] - origins
        leads, stops = -(-first // stride), -(-(first + self._cut.extents[rows]) // stride)
        return origins, np.maximum(leads, 0), np.minimum(stops, chunks.whole[at])

    def _placed(
        self, chunks: Chunks, rows: np.ndarray, chances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        origins, leads, _ = self._overlap(chunks, rows, slice(None))
        ends = np.minimum(origins + chunks.extent, self._cut.firsts[rows] + self._cut.extents[rows])
        return origins + leads * chunks.stride, ends, leads
