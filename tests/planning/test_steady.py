"""`steady_steps` when weights draw samples of very different lengths."""

import numpy as np
import pytest

from tests.planning.indexes import chunks_of, planner

LENGTHS = np.where(np.arange(120) % 40, np.random.default_rng(0).integers(50, 500, 120), 20_000)
KEYS = {"shuffle": True, "window": 250, "frame_budget": 2048, "min_batch": 4, "epoch_size": 100}


@pytest.mark.parametrize("keys", [{}, {"shuffle_window": "30MB"}, {"stride": 100}])
def test_every_epoch_has_one_length_and_keeps_all_its_draws(keys):
    keys = KEYS | keys
    free, steady = (planner(LENGTHS, **keys, steady_steps=s) for s in (False, True))
    pairs = [(free.plan(epoch), steady.plan(epoch)) for epoch in range(30)]
    natural = [len(plan.batches) for plan, _ in pairs]
    assert max(natural) > 2 * min(natural)
    assert len({len(plan.batches) for _, plan in pairs}) == 1
    for plans in pairs:
        drawn, served = (sorted(chunks_of(plan, plan.batches)) for plan in plans)
        assert served == drawn


@pytest.mark.parametrize("window", [None, "30MB"])
def test_with_drop_last_a_short_epoch_draws_more_full_batches(window):
    steady = planner(LENGTHS, **KEYS, shuffle_window=window, drop_last=True, steady_steps=True)
    released = [len(steady.of_version(1).plan(epoch).batches) for epoch in range(30)]
    assert min(released) < max(released)
    for epoch in range(30):
        plan = steady.plan(epoch)
        assert len(plan.batches) == max(released)
        assert plan.batches["size"].min() >= 4 and not plan.batches["filler"].any()
        served = chunks_of(plan, plan.batches)
        assert len(set(served)) == len(served)
