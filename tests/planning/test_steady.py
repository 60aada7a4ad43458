"""`steady_steps`: when weights draw samples of very different lengths, and in tiny epochs."""

import numpy as np
import pytest

from streamdata.planning.sharding import EpochSegment
from tests.planning.indexes import chunks_of, planner

LENGTHS = np.where(np.arange(120) % 40, np.random.default_rng(0).integers(50, 500, 120), 20_000)
KEYS = {"shuffle": True, "window": 250, "frame_budget": 2048, "min_batch": 4, "epoch_size": 50}


@pytest.mark.parametrize("keys", [{}, {"shuffle_window": "30MB"}, {"stride": 100}])
def test_every_epoch_has_one_length_and_keeps_all_its_draws(keys):
    keys = KEYS | keys
    free, steady = (planner(LENGTHS, **keys, steady_steps=s) for s in (False, True))
    pairs = [(free.plan(epoch), steady.plan(epoch)) for epoch in range(30)]
    natural = [len(plan.batches) for plan, _ in pairs]
    assert max(natural) > 2 * min(natural)
    assert len({len(plan.batches) for _, plan in pairs}) == 1
    for plans in pairs:
        drawn, served = (
            sorted(chunks_of(plan, plan.batches[plan.batches["filler"] == 0])) for plan in plans
        )
        assert served == drawn


@pytest.mark.parametrize("window", [None, "30MB"])
def test_with_drop_last_a_short_epoch_draws_more_full_batches(window):
    keys = KEYS | {"shuffle_window": window, "drop_last": True}
    free, steady = (planner(LENGTHS, **keys, steady_steps=s) for s in (False, True))
    count = len(steady.plan(0).batches)
    assert min(len(free.plan(epoch).batches) for epoch in range(30)) < count
    for epoch in range(30):
        plan = steady.plan(epoch)
        assert len(plan.batches) == count
        assert plan.batches["size"].min() >= 4 and not plan.batches["filler"].any()
        served = chunks_of(plan, plan.batches)
        assert len(set(served)) == len(served)


@pytest.mark.parametrize("samples", [2, 9, 24, 70])
@pytest.mark.parametrize("ranks", [1, 2, 5])
@pytest.mark.parametrize(
    "keys",
    [
        {"batch_size": 8},
        {"frame_budget": 900, "min_batch": 4},
        {"batch_size": 8, "balance": "group"},
    ],
)
def test_with_drop_last_every_rank_has_a_step(samples, ranks, keys):
    lengths, keys = np.arange(samples) % 9 + 100, keys | {"shuffle": True, "drop_last": True}
    free, steady = (planner(lengths, **keys, steady_steps=s) for s in (False, True))
    for epoch in range(3):
        plan, full = steady.plan(epoch), len(free.plan(epoch).batches)
        shares = [steady.share(plan, rank, ranks) for rank in range(ranks)]
        assert {len(share) for share in shares} == {max(full // ranks, 1)}
        assert np.concatenate(shares)["filler"].sum() == max(ranks - max(full, 1), 0)
        assert len(steady.share(plan, 0, 1, [EpochSegment(ranks, 1, len(shares[0]))])) < ranks


def test_ranks_take_dropped_batches_before_fillers():
    keys = {"frame_budget": 400, "shuffle": True, "drop_last": True, "steady_steps": True}
    made = planner([100] * 12, **keys).of_version(2)
    plan = made.plan(0)
    shares = np.concatenate([made.share(plan, rank, 4) for rank in range(4)])
    assert len(plan.batches) == 1 and shares["filler"].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("keys", [{"window": 90, "jitter": True}, {"epoch_size": 70}])
def test_epochs_of_one_length_are_left_alone(keys, drop_last):
    keys = keys | {"batch_size": 8, "shuffle": True, "drop_last": drop_last}
    free, steady = (planner(LENGTHS, **keys, steady_steps=s) for s in (False, True))
    assert steady.plan(3).batches.tolist() == free.plan(3).batches.tolist()
