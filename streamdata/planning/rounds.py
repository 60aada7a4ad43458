"""A large epoch, planned in rounds of about half a million chunks.

A keyed permutation of all slots says which chunks a round holds, so the shuffle stays global. Each
round is brought to a number of batches that is known beforehand. So any step can be found, and an
epoch's steps counted, without planning the rounds before it.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamdata import rng
from streamdata.array_tools import computed
from streamdata.errors import ConfigError
from streamdata.planning.batches import BATCH, OTHER_LUCK, Plan, Ungrouped, fixed_size, members
from streamdata.planning.catalog import Catalog
from streamdata.planning.sharding import EpochSegment, with_fillers, with_more
from streamdata.planning.slots import EpochSlots

_DEVIATIONS, _SPARE = 6, 8  # Chance takes a round past this margin about once in a billion.
_REGROUPINGS = 4
_ROUND_LUCK = OTHER_LUCK << 8  # It leaves room for each round's regroupings.

Group = Callable[[Ungrouped, int, bool], Plan]  # given the epoch and `drop_last`


class _Rest(NamedTuple):
    """The batches that some segments have left."""

    skipped: int  # of the rounds before the last
    in_last: list[tuple[int, int, int]]  # for each segment that got there: ranks, turn and batches


class Rounds:
    """Batches go round the ranks from one round into the next. Only the last is evened out."""

    def __init__(self, catalog: Catalog, group: Group) -> None:
        self._catalog, self._group, self.slots = catalog, group, EpochSlots(catalog)
        self._fixed = None if catalog.row_frames else fixed_size(catalog)
        config, count, unit = catalog.config, self.slots.count, self._fixed or 1
        units = -(-count // unit)
        self.count = min(-(-count // catalog.round_chunks), units)
        self._edges = np.minimum(np.arange(self.count + 1) * units // self.count * unit, count)
        # Weighted draws lie group by group, so they are mixed even without `shuffle`.
        self._is_mixed = bool(config.shuffle or catalog.weighted_sampler)
        # Splitting would make the very batches that `drop_last` is to leave out.
        self._drops = config.drop_last and bool(fixed_size(catalog) or config.min_batch > 1)

    # One round, for all ranks

    def chunks(self, epoch: int, number: int) -> tuple[np.ndarray, Ungrouped]:
        """As `EpochSlots.cut`."""
        first, stop = self._edges[number : number + 2].tolist()
        slots = np.arange(first, stop)
        if self._is_mixed:
            key = rng.root(self._catalog.config.seed, epoch, "rounds")
            slots = computed(
                lambda at: rng.shuffled(key, slots[at], self.slots.count), len(slots), np.int64
            )
            slots.sort()  # Looking them up in order is far quicker.
        return self.slots.cut(slots, epoch)

    def _natural_plan(
        self, epoch: int, number: int, ungrouped: Ungrouped, attempt: int = 0
    ) -> Plan:
        luck = epoch + (number + 1) * _ROUND_LUCK + attempt * OTHER_LUCK
        return self._group(ungrouped, luck, self._catalog.config.drop_last)

    def plan(self, epoch: int, number: int) -> tuple[np.ndarray, Plan]:
        """The slot of each of a round's chunks, and its plan."""
        slots, ungrouped = self.chunks(epoch, number)
        count = int(self._batch_edges[number + 1] - self._batch_edges[number])
        for attempt in range(_REGROUPINGS):
            plan = self._natural_plan(epoch, number, ungrouped, attempt)
            if len(plan.batches) <= count or self._drops or self._catalog.weighted_sampler:
                break
        else:
            raise ConfigError(
                f"By a rare chance, round {number} of epoch {epoch} has {len(plan.batches):,} "
                f"batches, where the steps allow {count:,}. Go on with the next epoch."
            )
        if count and not len(plan.batches):
            plan = self._with_a_filler(plan)
        add = with_fillers if self._drops else with_more
        batches = add(plan.batches, max(count - len(plan.batches), 0))
        return slots, plan._replace(batches=batches[:count])

    def _with_a_filler(self, plan: Plan) -> Plan:
        """For a round that has no batch of its own."""
        catalog, zero = self._catalog, np.zeros(1, np.int32)
        chunk = catalog.cut.chunks(zero + catalog.cut.frames.argmax(), zero, zero, 0)
        length = catalog.padded(catalog.row_frames or catalog.served(chunk)[0])
        batches = np.array([(0, 1, length, 0, 1)], BATCH)
        return Plan(np.append(plan.chunks, chunk), zero + len(plan.chunks), batches)

    # How many batches each has

    @cached_property
    def _batch_edges(self) -> np.ndarray:
        catalog, sizes, config = self._catalog, np.diff(self._edges), self._catalog.config
        if self._fixed and not (catalog.has_classes or self.slots.has_gaps):
            counts = sizes // self._fixed if config.drop_last else -(-sizes // self._fixed)
            return np.append(0, counts.cumsum())
        if self._is_mixed:  # All rounds are alike, so one trial serves.
            mean, variance = np.outer(self._trial(0), sizes / sizes[0])
        else:
            name = "batches", sizes[0], config.seed, config.stages if catalog.pictures.agreed else 0
            tried = catalog.kept.whole(
                name, lambda: np.array(list(map(self._trial, range(self.count))))
            )
            mean, variance = tried.T
        varies = (
            self._is_mixed or config.jitter or self.slots.has_gaps or catalog.speeds.choices > 1
        )
        # The trial is as uncertain as the round itself.
        margin = _DEVIATIONS * np.sqrt(2 * variance) + _SPARE if varies else 0
        counts = (
            np.floor(mean - margin).clip(np.floor(mean / 2))
            if self._drops
            else np.ceil(mean + margin)
        )
        return np.append(0, np.minimum(counts, sizes).astype(np.int64).cumsum())

    def _trial(self, number: int) -> tuple[int, float]:
        """The batches of a round of the first epoch, and a bound on their variance."""
        catalog, plan = self._catalog, self._natural_plan(0, number, self.chunks(0, number)[1])
        if not (count := len(plan.batches)):
            return 0, 1
        sizes, chunks = plan.batches["size"], plan.chunks[plan.order[members(plan.batches)]]
        variance = len(np.unique(catalog.classes(chunks))) / 4  # Each class ends in a short batch.
        if self.slots.has_gaps or not self._fixed:
            # Each chunk fills its share of a batch, and comes by a chance of its own.
            lengths = catalog.served(chunks) + float(catalog.gap)
            shares = lengths / np.add.reduceat(lengths, sizes.cumsum() - sizes).repeat(sizes)
            squares = float(np.square(shares).sum())
            if not self.slots.has_gaps:  # Then their number is fixed, and only their sizes vary.
                squares = max(squares - count**2 / len(shares), 0)
            variance += squares * (2 if catalog.row_frames else 1)  # Rows also differ in waste.
        if catalog.config.bucket is False and not catalog.row_frames:
            variance += count * float(sizes.var() / sizes.mean() ** 2)
        return count, variance

    # One rank's share

    def _rest(self, segments: Sequence[EpochSegment]) -> _Rest:
        skipped, in_last, before_last = 0, [], int(self._batch_edges[-2])
        for ranks, _, steps in segments:
            left = before_last - skipped
            if steps * ranks > left:
                in_last.append((ranks, left % ranks, steps * ranks - left))
            skipped += min(steps * ranks, left)
        return _Rest(skipped, in_last)

    def _last_batches(self, batches: np.ndarray, rest: _Rest) -> np.ndarray:
        for ranks, turn, served in rest.in_last:
            batches = self._evened(batches, ranks, turn)[served:]
            batches = batches[batches["filler"] == 0]
        return batches

    def _evened(self, batches: np.ndarray, ranks: int, turn: int) -> np.ndarray:
        """So that the ranks end together, if the first of these batches is rank `turn`'s."""
        missing = -(turn + len(batches)) % ranks
        return batches if self._catalog.config.drop_last else with_more(batches, missing)

    def step_edges(
        self, epoch: int, rank: int, ranks: int, segments: Sequence[EpochSegment] = ()
    ) -> np.ndarray:
        """A rank's first step in each round after `segments`, and then the count of its steps."""
        rest = self._rest(segments)
        edges = np.maximum(self._batch_edges - rest.skipped, 0)
        if rest.in_last:
            edges[-1] = len(self._last_batches(self.plan(epoch, self.count - 1)[1].batches, rest))
        rounded = math.floor if self._catalog.config.drop_last else math.ceil
        steps = rounded(edges[-1] / ranks)
        return np.append(np.minimum(-((rank - edges[:-1]) // ranks), steps), steps)

    def share(
        self, epoch: int, number: int, rank: int, ranks: int, segments: Sequence[EpochSegment] = ()
    ) -> tuple[np.ndarray, Plan]:
        """As `plan`, with one rank's batches alone."""
        slots, plan = self.plan(epoch, number)
        batches, turn = self.left(plan.batches, number, ranks, segments)
        return slots, plan._replace(batches=batches[(rank - turn) % ranks :: ranks].copy())

    def left(
        self, batches: np.ndarray, number: int, ranks: int, segments: Sequence[EpochSegment] = ()
    ) -> tuple[np.ndarray, int]:
        """Those of a round's batches that these ranks serve, and whose the first is."""
        rest, config = self._rest(segments), self._catalog.config
        first = int(self._batch_edges[number]) - rest.skipped
        if number == self.count - 1:
            batches = self._evened(self._last_batches(batches, rest), ranks, first % ranks)
            total = first + len(batches)
        else:
            total = int(self._batch_edges[-1]) - rest.skipped
        stop = total - total % ranks if config.drop_last else total
        return batches[max(-first, 0) : max(stop - first, 0)], max(first, 0) % ranks
