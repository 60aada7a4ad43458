"""`lanes`: row i of each batch goes on where row i of the rank's last batch ended.

A *run* is the windows of one draw of a sample. The runs are dealt to the lanes of all ranks, so
these batches, unlike any others, are formed only once the ranks are known.
"""

import heapq
from collections.abc import Callable, Sequence

import numpy as np

from streamdata.array_tools import ranks_within, stable_order
from streamdata.planning.batches import BATCH, Plan, Ungrouped, serving_order
from streamdata.planning.catalog import Catalog
from streamdata.planning.cuts.lanes import LaneCut
from streamdata.planning.sharding import EpochSegment

_DRY = -1
_FEW_CHUNKS = 1 << 16  # So small an epoch is quickly planned many times.


class Lanes:
    def __init__(self, catalog: Catalog, cut: LaneCut) -> None:
        self._catalog, self._cut, self._size = catalog, cut, catalog.config.batch_size or 1
        self._steady_steps: dict[int, int] = {}

    def runs(self, ungrouped: Ungrouped, epoch: int) -> Plan:
        """A plan with no batches yet. Its order has each run in one piece."""
        chunks, buffers, copies, order = ungrouped
        resets = self._cut.resets(chunks)
        firsts, run_of = np.flatnonzero(resets), np.cumsum(resets) - 1
        if copies:
            copies = copies.take(np.flatnonzero(resets[copies.places]))
            copies = copies._replace(places=run_of[copies.places])
        order = None if order is None else run_of[order[resets[order]]]
        heads = Ungrouped(
            chunks[firsts], None if buffers is None else buffers[firsts], copies, order
        )
        turns = serving_order(self._catalog, heads, epoch)
        sizes = np.diff(firsts, append=len(chunks))[turns]
        return Plan(chunks, firsts[turns].repeat(sizes) + ranks_within(sizes), np.zeros(0, BATCH))

    def dealt(
        self,
        plan: Plan,
        ranks: int,
        segments: Sequence[EpochSegment],
        runs_of: Callable[[int], Plan],
    ) -> Plan:
        """The batches that remain after `segments`: step by step, and in each step rank by rank."""
        chunks, left, is_steady = plan.chunks, plan.order, self._catalog.config.steady_steps
        for segment in segments:
            served = self._grid(chunks, left, segment.ranks)[: segment.steps]
            left = left[~np.isin(left, served)]
            # A run that was broken off has lost its past, and begins anew.
            chunks, heads = chunks.copy(), left[np.diff(left, prepend=-2) != 1]
            chunks["excerpt"][heads] = self._cut.first_excerpts(chunks[heads])
        grid = self._grid(chunks, left, ranks)
        steps = self._steps(grid)
        if is_steady and not segments:
            steady = self._steady(ranks, runs_of)
            may_drop = self._catalog.config.drop_last or self._catalog.weighted_sampler
            steps = steady if may_drop else max(steady, steps)  # Every frame once matters more.
        order = np.full((steps, ranks * self._size), _DRY, np.int32)
        order[: len(grid)] = grid[:steps]
        batches = np.zeros(steps * ranks, BATCH)
        batches["first"] = np.arange(len(batches)) * self._size
        batches["size"], batches["length"] = self._size, self._cut.longest
        batches["filler"] = (order == _DRY).reshape(-1, self._size).all(axis=1)
        order[order == _DRY] = len(chunks)
        return Plan(np.append(chunks, _unscored_frame(plan.chunks[:1])), order.ravel(), batches)

    def _grid(self, chunks: np.ndarray, order: np.ndarray, ranks: int) -> np.ndarray:
        """`[steps, lanes]`: the chunk in each place, or `_DRY`.

        The longest runs are dealt first, each to the shortest lane, so that all lanes end together.
        Within a lane, runs then come in their own order.
        """
        lanes = ranks * self._size
        if not len(order):
            return np.zeros((0, lanes), np.int32)
        firsts = np.flatnonzero(self._cut.resets(chunks)[order])
        sizes = np.diff(firsts, append=len(order))
        longest_first, loads, chosen = stable_order(sizes.max() - sizes), list(range(lanes)), []
        for size in sizes[
            longest_first
        ].tolist():  # A load is its steps times `lanes`, plus its lane.
            chosen.append(heapq.heapreplace(loads, loads[0] + size * lanes) % lanes)
        lane_of = np.empty(len(sizes), np.int64)
        rows, of_rank = np.divmod(chosen, ranks)  # A few runs go to as many ranks.
        lane_of[longest_first] = of_rank * self._size + rows
        lane_of = lane_of.repeat(sizes)
        by_lane, steps = stable_order(lane_of), np.bincount(lane_of)
        grid = np.full((steps.max(), lanes), _DRY, np.int32)
        grid[ranks_within(steps), lane_of[by_lane]] = order[by_lane]
        return grid

    def _steps(self, grid: np.ndarray) -> int:
        """`drop_last` ends the epoch when the first lane runs dry."""
        return (
            int((grid != _DRY).all(axis=1).sum()) if self._catalog.config.drop_last else len(grid)
        )

    def _steady(self, ranks: int, runs_of: Callable[[int], Plan]) -> int:
        """The steps of every epoch. Only the draws of samples and of speeds make them vary."""
        if ranks not in self._steady_steps:
            catalog, first = self._catalog, runs_of(0)
            varies = catalog.weighted_sampler or catalog.speeds.choices > 1
            trials = 1 if not varies else 32 if len(first.chunks) <= _FEW_CHUNKS else 4
            plans = (runs_of(epoch) if epoch else first for epoch in range(trials))
            steps = [self._steps(self._grid(plan.chunks, plan.order, ranks)) for plan in plans]
            most = 2 * max(steps) - min(steps) + (trials > 1)
            self._steady_steps[ranks] = min(steps) if catalog.config.drop_last else most
        return self._steady_steps[ranks]


def _unscored_frame(chunk: np.ndarray) -> np.ndarray:
    """What a dry lane holds: the first frame of this chunk, all of it context."""
    chunk = chunk.copy()
    chunk["begin"] = chunk["end"] = chunk["start"] + 1
    return chunk
