"""The plan: a pure function from the index, the config and the epoch to batches of chunks."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamdata.array_tools import gathered, in_pieces, stable_order
from streamdata.planning import released, steady
from streamdata.planning.batches import OTHER_LUCK, Plan, Ungrouped, form, members
from streamdata.planning.catalog import Catalog
from streamdata.planning.concatenation import form_rows
from streamdata.planning.copies import Copies, side_by_side
from streamdata.planning.cuts.lanes import LaneCut
from streamdata.planning.interleaving import interleaved
from streamdata.planning.lanes import Lanes
from streamdata.planning.mask_limit import check_masks
from streamdata.planning.rounds import Rounds
from streamdata.planning.sampling import Draws
from streamdata.planning.sharding import EpochSegment, Sharder, with_fillers, with_more
from streamdata.planning.shuffle_buffers import ShuffleBuffers
from streamdata.planning.summary import summarize

PLAN_VERSION = 3  # `released` says how the earlier ones differ.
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


class Planner:
    """It plans an epoch whole, unless that is large enough to have `rounds`."""

    def __init__(self, catalog: Catalog, version: int = PLAN_VERSION) -> None:
        self.catalog, self.shuffle_buffers = catalog, ShuffleBuffers(catalog, version)
        self._versions, self._version = {version: self}, version
        config = catalog.config
        self._lanes = Lanes(catalog, catalog.cut) if isinstance(catalog.cut, LaneCut) else None
        in_runs = config.shuffle and self.shuffle_buffers.count > 1 and not self._lanes
        self.sharder = Sharder(in_runs, config.drop_last)
        has_rounds = catalog.in_rounds and version >= released.HAS_ROUNDS_FROM
        self.rounds = Rounds(catalog, self._grouped) if has_rounds else None

    def of_version(self, version: int) -> "Planner":
        """The planner that a saved state's epoch began with, and so must end with."""
        if version not in self._versions:
            self._versions[version] = Planner(self.catalog, version)
        return self._versions[version]

    def plan(self, epoch: int) -> Plan:
        """The whole epoch. Under `lanes` only `for_ranks` gives it batches."""
        if self._lanes:
            return self._lanes.runs(self._cut(epoch), epoch)
        plan, config = self._natural_plan(epoch), self.catalog.config
        if not config.steady_steps:
            return plan
        count = self._steady_count
        if self._version >= released.HOLDS_STEADY_COUNT_FROM:
            plan = (self._at_least if config.drop_last else self._at_most)(count, plan, epoch)
        if config.drop_last:
            return plan._replace(batches=plan.batches[:count], spare=plan.batches[count:])
        return plan._replace(batches=with_more(plan.batches, max(count - len(plan.batches), 0)))

    @cached_property
    def _steady_count(self) -> int:
        """The batches of every epoch under `steady_steps`."""
        return steady.steady_count(self.catalog, self._natural_plan, self._version)

    def _at_most(self, count: int, plan: Plan, epoch: int) -> Plan:
        """For the rare epoch with too many batches: the same chunks, grouped with better luck."""
        for attempt in range(1, _REGROUPINGS):
            if len(plan.batches) <= count:
                return plan
            plan = self._grouped(self._cut(epoch), epoch + attempt * OTHER_LUCK, drop_last=False)
        if self.catalog.weighted_sampler is None:
            return plan  # Every frame once matters more.
        return plan._replace(batches=plan.batches[:count])  # The summary counts what is dropped.

    def _at_least(self, count: int, plan: Plan, epoch: int) -> Plan:
        """For an epoch with too few full batches: weighted sampling draws on, or fillers follow."""
        for attempt in range(1, count + _REGROUPINGS if self.catalog.weighted_sampler else 0):
            if (missing := count - len(plan.batches)) <= 0:
                break
            more = self._natural_plan(epoch + attempt * OTHER_LUCK)
            batches, chunks = _compact(more.batches[:missing], more.chunks, more.order)
            chunks["draw"] += plan.chunks["draw"].max() + 1
            batches["first"] += len(plan.order)
            batches["shuffle_buffer"] += attempt * self.shuffle_buffers.count
            order = np.arange(len(chunks), dtype=plan.order.dtype) + len(plan.chunks)
            plan = Plan(*map(np.concatenate, zip(plan, (chunks, order, batches), strict=False)))
        if not len(plan.batches):  # A short batch is better than no step.
            plan = self._grouped(self._cut(epoch), epoch, drop_last=False)
        return plan._replace(batches=with_fillers(plan.batches, count - len(plan.batches)))

    def _natural_plan(self, epoch: int) -> Plan:
        return self._grouped(self._cut(epoch), epoch, self.catalog.config.drop_last)

    def _grouped(self, ungrouped: Ungrouped, epoch: int, drop_last: bool) -> Plan:
        group = form_rows if self.catalog.row_frames else form
        plan = group(self.catalog, ungrouped, epoch, drop_last)
        check_masks(self.catalog, plan.chunks, plan.order, plan.batches)
        return interleaved(self.catalog, plan, epoch)

    def _cut(self, epoch: int) -> Ungrouped:
        """The chunks of an epoch, in the order of their rows."""
        catalog, buffers = self.catalog, self.shuffle_buffers
        if catalog.weighted_sampler:
            return self._cut_draws(catalog.weighted_sampler.draw(epoch), epoch)
        rows = np.arange(0, len(catalog.cut.frames), catalog.speeds.choices, dtype=np.int32)
        draws = np.zeros(len(rows), np.int32)
        chunks = catalog.cut.all_chunks(catalog.speeds.drawn(rows, draws, epoch), draws, epoch)
        if buffers.count == 1:
            return Ungrouped(chunks, None)
        return Ungrouped(chunks, gathered(buffers.of_samples(epoch), chunks["sample"]))

    def _cut_draws(self, drawn: Draws, epoch: int) -> Ungrouped:
        cut, buffers, (rows, numbers, draws, counts) = self.catalog.cut, self.shuffle_buffers, drawn
        if cut.single_frames:
            chunks = cut.chunks(rows, draws, numbers, epoch)
            places = np.flatnonzero(counts > 1).astype(np.int32)
        else:
            rows = self._at_speeds(rows, draws, epoch)
            chunks, each = cut.all_chunks(rows, draws, epoch), cut.counts(rows, draws, epoch)
            places, counts = side_by_side(each, draws, counts), np.repeat(counts, each)
        copies = Copies(
            places, cut.row_of(chunks)[places] // self.catalog.speeds.choices, counts[places]
        )
        shuffle = self.catalog.config.shuffle
        if shuffle and buffers.count == 1:
            return Ungrouped(chunks, None, copies)
        times = buffers.times(chunks, counts, epoch)
        order = None if shuffle else stable_order((times * 2**32).astype(np.int64))
        return Ungrouped(chunks, (times * buffers.count).astype(np.int32), copies, order)

    def _at_speeds(self, rows: np.ndarray, draws: np.ndarray, epoch: int) -> np.ndarray:
        """Each copy has its own speed, unless that gives it more or fewer chunks than the first."""
        if self.catalog.speeds.choices == 1:
            return rows
        rows, firsts = self.catalog.speeds.drawn(rows, draws, epoch), np.arange(len(rows)) - draws
        counts = self.catalog.cut.counts(rows, draws, epoch)
        return np.where(counts == counts[firsts], rows, rows[firsts])

    def for_ranks(self, plan: Plan, ranks: int, segments: Sequence[EpochSegment] = ()) -> Plan:
        """The plan that `share` takes. Only lanes depend on who reads them."""
        return self._lanes.dealt(plan, ranks, segments, self.plan) if self._lanes else plan

    def share(
        self, plan: Plan, rank: int, ranks: int, segments: Sequence[EpochSegment] = ()
    ) -> np.ndarray:
        """One rank's batches, of those that remain after `segments`."""
        batches, config = plan.batches, self.catalog.config
        if self._lanes:
            return batches[rank::ranks].copy()
        first_ranks = segments[0].ranks if segments else ranks
        if config.steady_steps and config.drop_last and len(batches) < first_ranks:
            batches = np.concatenate([batches, plan.spare])[:first_ranks]  # a step for each
            batches = with_fillers(batches, first_ranks - len(batches))
        batches = self.sharder.even_out(self.sharder.remaining(batches, segments), ranks)
        return batches[self.sharder.of_rank(len(batches), rank, ranks)]

    def schedule(
        self,
        epoch: int,
        rank: int,
        ranks: int,
        segments: Sequence[EpochSegment] = (),
        round_number: int = 0,
    ) -> Schedule:
        """One rank's batches after `segments`: all, or those in one round."""
        if self.rounds:
            plan = self.rounds.share(epoch, round_number, rank, ranks, segments)[1]
        else:
            plan = self.for_ranks(self.plan(epoch), ranks, segments)
            # This frees the other ranks' batches.
            plan = plan._replace(batches=self.share(plan, rank, ranks, segments))
        return _compact(plan.batches, plan.chunks, plan.order)

    def summary(self, epoch: int, ranks: int) -> dict[str, int]:
        slots = self.rounds.slots if self.rounds else None
        return summarize(self.catalog, self._served(epoch, ranks), slots, epoch, ranks)

    def _served(self, epoch: int, ranks: int) -> Iterator[tuple[np.ndarray, Plan]]:
        if rounds := self.rounds:
            for number in range(rounds.count):
                slots, plan = rounds.plan(epoch, number)
                batches = rounds.left(plan.batches, number, ranks)[0]
                yield plan.chunks[: len(slots)], plan._replace(batches=batches)
            return
        dealt = self.for_ranks(plan := self.plan(epoch), ranks)
        batches = np.concatenate([self.share(dealt, rank, ranks) for rank in range(ranks)])
        yield plan.chunks, dealt._replace(batches=batches)
