"""Dealing batches to ranks and workers, in equal steps, and what is left after some steps."""

import heapq
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamdata.array_tools import ranks_within


class EpochSegment(NamedTuple):
    """A part of an epoch that was run on one number of ranks and workers."""

    ranks: int
    workers: int
    steps: int


def with_more(batches: np.ndarray, missing: int) -> np.ndarray:
    """`missing` more batches: the largest are split, and fillers follow once none can be."""
    sizes, parts = batches["size"], np.ones(len(batches), np.int64)
    largest = np.argsort(-sizes, kind="stable")[:missing].tolist()
    queue = [(-sizes[at] / 2, at) for at in largest]  # by the size of the parts to come
    while missing and queue[0][0] <= -1:
        at = queue[0][1]
        parts[at] += 1
        heapq.heapreplace(queue, (-sizes[at] / (parts[at] + 1), at))
        missing -= 1
    split, part, of = (
        np.repeat(batches, parts),
        ranks_within(parts),
        np.repeat(parts, parts),
    )
    low, high = split["size"] * part // of, split["size"] * (part + 1) // of
    split["first"] += low
    split["size"] = high - low
    return with_fillers(split, missing)


def with_fillers(batches: np.ndarray, missing: int) -> np.ndarray:
    """`missing` more batches, which repeat the shortest and score nothing."""
    if missing <= 0 or not len(batches):
        return batches
    fillers = np.repeat(batches[[batches["length"].argmin()]], missing)
    fillers["filler"] = 1
    return np.concatenate([batches, fillers])


class Sharder(NamedTuple):
    """With `in_runs`, each reader gets neighbouring batches, which share shuffle buffers.

    Otherwise batches go round the ranks, and the workers make no difference.
    """

    in_runs: bool
    drop_last: bool

    def even_out(self, batches: np.ndarray, ranks: int) -> np.ndarray:
        """Batches that the ranks can share equally; with `drop_last`, the surplus stays last."""
        missing = -len(batches) % ranks
        return batches if self.drop_last or not missing else with_more(batches, missing)

    def of_rank(self, batches: int, rank: int, ranks: int) -> np.ndarray:
        """The places of a rank's batches."""
        steps = batches // ranks
        return rank * steps + np.arange(steps) if self.in_runs else rank + np.arange(steps) * ranks

    def by_step(self, steps: int, workers: int) -> np.ndarray:
        """Which of a rank's batches comes at each step, given that workers take turns."""
        step = np.arange(steps)
        if not self.in_runs:
            return step
        worker, (each, extra) = step % workers, divmod(steps, workers)
        return worker * each + np.minimum(worker, extra) + step // workers

    def remaining(self, batches: np.ndarray, segments: Iterable[EpochSegment]) -> np.ndarray:
        """The batches that these segments did not serve, in their order."""
        for segment in segments:
            batches = self.even_out(batches, segment.ranks)
            served = self.by_step(len(batches) // segment.ranks, segment.workers)[: segment.steps]
            left = batches["filler"] == 0
            for rank in range(segment.ranks if len(served) else 0):
                left[self.of_rank(len(batches), rank, segment.ranks)[served]] = False
            batches = batches[left]
        return batches
