"""The plan: a pure function from the index, the config and the epoch to batches of chunks."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamdata import rng
from streamdata.array_tools import in_pieces, ranks_within
from streamdata.format import index
from streamdata.planning import batches as batching
from streamdata.planning import chunks as chunking
from streamdata.planning import steady
from streamdata.planning.catalog import Catalog
from streamdata.planning.donors import Donors
from streamdata.planning.mask_limit import check_masks
from streamdata.planning.sharding import EpochSegment, Sharder, with_fillers, with_more
from streamdata.planning.shuffle_buffers import ShuffleBuffers

PLAN_VERSION = 2  # Version 1 differs only under `steady_steps`, where it could miss its count.
_PIECE = 1 << 13
_REGROUPINGS = 16


class Schedule(NamedTuple):
    """Batches, and the chunks that their `first` and `size` point into."""

    batches: np.ndarray
    chunks: np.ndarray

    def take(self, places: np.ndarray) -> "Schedule":
        """A compact copy with these batches alone."""
        return _compact(self.batches[places], self.chunks)


def _compact(batches: np.ndarray, chunks: np.ndarray, order: np.ndarray | None = None) -> Schedule:
    firsts = batches["size"].cumsum(dtype=np.int64)
    firsts -= batches["size"]
    taken = np.empty(batches["size"].sum(), chunks.dtype)

    def copy(at: slice) -> None:
        places = members(batches[at])
        places = places if order is None else order.take(places)
        chunks.take(places, out=taken[firsts[at.start] :][: len(places)], mode="clip")

    in_pieces(copy, len(batches), _PIECE)
    batches["first"] = firsts
    return Schedule(batches, taken)


def members(batches: np.ndarray) -> np.ndarray:
    """The places of these batches' chunks, batch by batch."""
    places = ranks_within(batches["size"])
    places += np.repeat(batches["first"], batches["size"])
    return places


class Plan(NamedTuple):
    """One epoch for all ranks. Batches point into `order`, and `order` into `chunks`."""

    chunks: np.ndarray
    order: np.ndarray
    batches: np.ndarray


class Planner:
    def __init__(self, catalog: Catalog, version: int = PLAN_VERSION) -> None:
        self.catalog, self.shuffle_buffers = catalog, ShuffleBuffers(catalog)
        self._versions, self._version = {version: self}, version
        config = catalog.config
        self.sharder = Sharder(config.shuffle and self.shuffle_buffers.count > 1, config.drop_last)

    def of_version(self, version: int) -> "Planner":
        """The planner that a saved state's epoch began with, and so must end with."""
        if version not in self._versions:
            self._versions[version] = Planner(self.catalog, version)
        return self._versions[version]

    def plan(self, epoch: int) -> Plan:
        plan, config, version = self._natural_plan(epoch), self.catalog.config, self._version
        if not config.steady_steps:
            return plan
        count = self._steady_counts[version]
        if version > 1:
            plan = (self._at_least if config.drop_last else self._at_most)(count, plan, epoch)
        if config.drop_last:
            return plan._replace(batches=plan.batches[:count])
        return plan._replace(batches=with_more(plan.batches, max(count - len(plan.batches), 0)))

    @cached_property
    def _steady_counts(self) -> dict[int, int]:
        """The batches of every epoch under `steady_steps`, by the plan's version."""
        chunks, _, batches = self._natural_plan(0)
        return {
            1: steady.near_first(self.catalog, len(batches)),
            2: steady.steady_count(self.catalog, len(batches), chunks),
        }

    def _at_most(self, count: int, plan: Plan, epoch: int) -> Plan:
        """For the rare epoch with too many batches: the same chunks, grouped with better luck."""
        for attempt in range(1, _REGROUPINGS):
            if len(plan.batches) <= count:
                return plan
            shuffle_buffers = self.shuffle_buffers.of_samples(epoch)
            other_luck = epoch + (attempt << 64)  # No real epoch is so large.
            formed = batching.form(self.catalog, plan.chunks, shuffle_buffers, other_luck)
            plan = Plan(plan.chunks, *formed)
        if self.catalog.weighted_sampler is None:
            return plan  # Every frame once matters more.
        return plan._replace(batches=plan.batches[:count])  # The summary counts what is dropped.

    def _at_least(self, count: int, plan: Plan, epoch: int) -> Plan:
        """For an epoch with too few full batches: weighted sampling draws on, or fillers follow."""
        more = plan
        for attempt in range(1, count + _REGROUPINGS if self.catalog.weighted_sampler else 0):
            if (missing := count - len(plan.batches)) <= 0:
                break
            more = self._natural_plan(
                epoch, first_draw=int(more.chunks["draw"].max(initial=attempt)) + 1
            )
            batches, chunks = _compact(more.batches[:missing], more.chunks, more.order)
            batches["first"] += len(plan.order)
            batches["shuffle_buffer"] += attempt * self.shuffle_buffers.count
            order = np.arange(len(chunks), dtype=plan.order.dtype) + len(plan.chunks)
            plan = Plan(*map(np.concatenate, zip(plan, (chunks, order, batches), strict=True)))
        if 0 < len(plan.batches) < count:
            return plan._replace(batches=with_fillers(plan.batches, count - len(plan.batches)))
        return plan

    def _natural_plan(self, epoch: int, first_draw: int = 0) -> Plan:
        catalog, config = self.catalog, self.catalog.config
        chunks, shuffle_buffers = (
            catalog.cut.all_chunks(*self._draw(epoch, first_draw), epoch),
            self.shuffle_buffers.of_samples(epoch),
        )
        if (able := catalog.donors()) is not None:
            Donors(able, index.whole(catalog.table["group"]), shuffle_buffers).assign(
                chunks, config.seed, epoch
            )
        plan = Plan(chunks, *batching.form(catalog, chunks, shuffle_buffers, epoch))
        check_masks(catalog, *plan)
        return plan

    def _draw(self, epoch: int, first_draw: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of this epoch, and which copy each is.

        With `first_draw`, weighted sampling draws another set, and numbers its copies from there.
        """
        catalog, config = self.catalog, self.catalog.config
        rows = len(catalog.cut.frames)
        if catalog.weighted_sampler is None:
            return np.arange(rows, dtype=np.int32), np.zeros(rows, np.int32)
        key = rng.root(config.seed, epoch, f"draws from {first_draw}" if first_draw else "draws")
        counts = catalog.weighted_sampler.counts(key, config.epoch_size or rows, rows)
        drawn = np.repeat(np.arange(rows, dtype=np.int32), counts)
        return drawn, (ranks_within(counts) + first_draw).astype(np.int32)

    def share(
        self, plan: Plan, rank: int, ranks: int, segments: Sequence[EpochSegment] = ()
    ) -> np.ndarray:
        """One rank's batches, of those that remain after `segments`."""
        batches = self.sharder.even_out(self.sharder.remaining(plan.batches, segments), ranks)
        return batches[self.sharder.of_rank(len(batches), rank, ranks)]

    def schedule(
        self, epoch: int, rank: int, ranks: int, segments: Sequence[EpochSegment] = ()
    ) -> Schedule:
        plan = self.plan(epoch)
        plan = plan._replace(batches=self.share(plan, rank, ranks, segments))  # Frees the others.
        return _compact(plan.batches, plan.chunks, plan.order)

    def summary(self, epoch: int, ranks: int) -> dict[str, int]:
        """What an epoch serves on all ranks together, and what it leaves out, in model frames."""
        plan, catalog = self.plan(epoch), self.catalog
        batches = np.concatenate([self.share(plan, rank, ranks) for rank in range(ranks)])
        real = batches[batches["filler"] == 0]
        served = plan.chunks.take(plan.order[members(real)])
        lengths = np.repeat(real["length"], real["size"]).astype(np.int64)
        whole = chunking.fed_lengths(served)
        spans = served["end"] - served["begin"]
        fed = np.minimum(whole, lengths)
        scored = int(np.maximum(spans - (whole - fed), 0).sum())
        planned = int((plan.chunks["end"] - plan.chunks["begin"]).sum())
        covered = chunking.frames_covered(catalog.frames, plan.chunks)
        drawn = np.zeros(len(catalog), bool)
        drawn[plan.chunks["sample"]] = True
        return {
            "samples": len(catalog),
            "samples_too_short": int((catalog.frames == 0).sum()),
            "chunks": len(plan.chunks),
            "steps": len(batches) // ranks,
            "fillers": len(batches) - len(real),
            "frames": int(catalog.frames.sum()),
            "frames_scored": scored,
            "frames_cropped": int(spans.sum()) - scored,
            "frames_dropped": planned - int(spans.sum()),
            "frames_not_drawn": int(catalog.frames[~drawn].sum()),
            "frames_left_out": int(catalog.frames[drawn].sum()) - covered,
            "frames_repeated": planned - covered,
            "frames_context": int(fed.sum()) - scored,
            "frames_padding": int((lengths - fed).sum()),
        }
