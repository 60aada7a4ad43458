"""Finding one step of an epoch again."""

import operator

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
    schedule = planner.schedule(history.epoch, rank, ranks, earlier)
    if not 0 <= left < len(schedule.batches):
        raise ConfigError(
            f"There is no step {step}: epoch {history.epoch} has "
            f"{step - left + len(schedule.batches):,} on each of {ranks} ranks. Count steps within "
            "the epoch, from 0."
        )
    return schedule.take(planner.sharder.by_step(len(schedule.batches), workers)[[left]])
