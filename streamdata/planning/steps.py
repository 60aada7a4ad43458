"""Finding one step of an epoch again."""

import operator

import numpy as np

from streamdata.errors import ConfigError
from streamdata.planning.plan import Planner, Schedule
from streamdata.planning.state import Place


def batch_at(
    planner: Planner, history: Place, step: int, rank: int, ranks: int, workers: int
) -> Schedule:
    """The batch that a rank has at a `step` of `history`'s epoch.

    Its segments say who served the first steps. The later ones are these `ranks`' and `workers`'.
    """
    left, earlier = operator.index(step), history.segments
    for at, segment in enumerate(history.segments):
        if left < segment.steps:
            earlier, ranks, workers = earlier[:at], segment.ranks, segment.workers
            break
        left -= segment.steps
    else:
        workers = max(workers, 1) if planner.sharder.in_runs else 1
        _, earlier, left, *_ = history._replace(step=left).opened(ranks, workers)
    if rank >= ranks:
        raise ConfigError(f"Step {step} ran on {ranks} ranks, so there is no rank {rank}.")
    if planner.rounds:
        edges, schedule = planner.rounds.step_edges(history.epoch, rank, ranks, earlier), None
    else:
        schedule = planner.schedule(history.epoch, rank, ranks, earlier)
        edges = np.array([0, len(schedule.batches)])
    if not 0 <= left < edges[-1]:
        raise ConfigError(
            f"There is no step {step}: epoch {history.epoch} has {step - left + edges[-1]:,} on "
            f"each of {ranks} ranks. Count steps within the epoch, from 0."
        )
    number = int(edges.searchsorted(left, "right")) - 1
    schedule = schedule or planner.schedule(history.epoch, rank, ranks, earlier, number)
    by_step = planner.sharder.by_step(len(schedule.batches), workers)
    return schedule.take(by_step[[left - edges[number]]])
