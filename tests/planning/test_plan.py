"""Properties of the plan, on indexes that have no data behind them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdata.batch.records import fed_lengths
from streamdata.planning.batches import members
from streamdata.planning.sharding import EpochSegment
from tests.planning.indexes import CUTS, RETIMED, chunks_of, planner


def real(batches):
    return batches[batches["filler"] == 0]


lengths = st.lists(st.integers(1, 300), min_size=1, max_size=60)
configs = st.fixed_dictionaries(
    {
        "window": st.sampled_from([None, 11, 12, 40, 100]),
        "context": st.sampled_from([0, 10]),
        "jitter": st.booleans(),
        "shuffle": st.booleans(),
        "shuffle_window": st.sampled_from([None, "auto", "1MB"]),
        "bucket": st.sampled_from([None, True, False]),
        "collate": st.sampled_from(["crop", "pad"]),
        "batch_size": st.sampled_from([None, None, 1, 5]),
        "frame_budget": st.sampled_from([50, 400]),
        "min_batch": st.sampled_from([1, 3]),
        "max_batch": st.sampled_from([None, 8]),
        "seed": st.integers(-5, 2**70),
    }
)


@settings(max_examples=150)
@given(lengths, configs, st.integers(0, 9))
def test_scored_spans_tile_each_sample(lengths, keys, epoch):
    plan = planner(lengths, **keys).plan(epoch)
    assert sorted(plan.order[members(plan.batches)]) == list(range(len(plan.chunks)))
    for number, frames in enumerate(lengths):
        own = plan.chunks[plan.chunks["sample"] == number]
        span = keys["window"] - keys["context"] if keys["window"] else frames
        assert len(own) == -(-frames // span)
        assert [0, *own["end"]] == [*own["begin"], frames]
        assert 1 <= (own["end"] - own["begin"]).min() <= (own["end"] - own["begin"]).max() <= span
        even = np.linspace(0, frames, len(own) + 1).round()[:-1]
        assert np.abs(own["begin"] - even).max() <= frames / len(own) / 4 * keys["jitter"]


@settings(max_examples=150)
@given(lengths, configs)
def test_batches_keep_to_their_budget(lengths, keys):
    made = planner(lengths, **keys)
    plan, short = made.plan(0), 0
    for batch in plan.batches:
        chunks = plan.chunks[plan.order[batch["first"] :][: batch["size"]]]
        fed = fed_lengths(chunks)
        assert batch["length"] == (fed.min() if keys["collate"] == "crop" else fed.max())
        if keys["batch_size"]:
            assert len(fed) <= keys["batch_size"]
        else:
            assert len(fed) <= (keys["max_batch"] or len(fed))
            assert len(fed) * fed.max() <= keys["frame_budget"] or len(fed) <= keys["min_batch"]
        short += len(fed) < (keys["batch_size"] or keys["min_batch"])
    assert short <= (1 if keys["batch_size"] else made.shuffle_buffers.count)


@settings(max_examples=150)
@given(lengths, configs, st.integers(1, 64))
def test_ranks_take_equal_steps_and_share_out_every_chunk(lengths, keys, ranks):
    made = planner(lengths, **keys)
    plan = made.plan(1)
    shares = [made.share(plan, rank, ranks) for rank in range(ranks)]
    steps, together = -(-len(plan.batches) // ranks), np.concatenate(shares)
    assert [len(share) for share in shares] == [steps] * ranks
    assert together["filler"].sum() == max(steps * ranks - len(plan.chunks), 0)

    def with_lengths(batches):
        lengths = np.repeat(batches["length"], batches["size"]).tolist()
        return sorted(zip(chunks_of(plan, batches), lengths, strict=True))

    assert with_lengths(real(together)) == with_lengths(plan.batches)


def test_evening_out_splits_the_largest_and_respects_min_batch():
    made = planner([10] * 16 + [40] * 8, frame_budget=160, min_batch=4, max_batch=16)
    plan = made.plan(0)
    assert plan.batches["size"].tolist() == [4, 4, 16]
    assert made.sharder.even_out(plan.batches, 6)["size"].tolist() == [4] * 6


@settings(max_examples=60)
@given(lengths, configs, st.integers(1, 9))
def test_the_summary_accounts_for_every_frame(lengths, keys, ranks):
    made = planner(lengths, **keys, drop_last=True)
    summary = made.summary(0, ranks)
    lost = summary["frames_cropped"] + summary["frames_dropped"]
    assert summary["frames_scored"] + lost == sum(lengths)
    assert summary["steps"] == len(made.plan(0).batches) // ranks
    assert summary["fillers"] == 0
    assert summary["frames_padding" if keys["collate"] == "crop" else "frames_cropped"] == 0


@settings(max_examples=100)
@given(lengths, configs, st.sampled_from(sorted(CUTS)), st.booleans(), st.integers(1, 5))
def test_every_cut_keeps_to_both_budgets_and_accounts_for_every_frame(
    lengths, keys, way, draws, ranks
):
    keys |= {"window": None, "context": 0, "jitter": False, "batch_size": None, "min_batch": 1}
    made = planner(
        lengths, **keys | CUTS[way], pixel_budget=90 * 32 * 32, epoch_size=30 if draws else None
    )
    plan, summary = made.plan(0), made.summary(0, ranks)
    assert sorted(plan.order[members(plan.batches)]) == list(range(len(plan.chunks)))
    for first, size, *_ in plan.batches.tolist():
        served = made.catalog.served(plan.chunks[plan.order[first : first + size]])
        copies = 2 if way == "offsets" else 1
        assert size == 1 or size * served.max() <= min(keys["frame_budget"], 90 / copies)
        assert "lengths" not in CUTS[way] or len(set(served)) == 1
    parts = {name.removeprefix("frames_"): count for name, count in summary.items()}
    lost = sum(parts[name] for name in ("cropped", "dropped", "not_drawn", "left_out"))
    assert parts["scored"] + lost - parts["repeated"] == sum(lengths)
    assert min(parts.values()) >= 0


@pytest.mark.parametrize("way", ["lengths", "frames", "clips of spans"])
def test_steady_steps_hold_under_a_pixel_budget(way):
    keys = {"pixel_budget": 60 * 32 * 32, "shuffle": True, "steady_steps": True, "epoch_size": 70}
    made = planner(range(1, 200, 2), **CUTS[way], **keys)
    assert len({len(made.plan(epoch).batches) for epoch in range(20)}) == 1
    assert made.summary(7, 1)["frames_dropped"] == 0


weighted = st.sampled_from([{}, {}, {"weights": "marked"}, {"balance": "marked", "epoch_size": 50}])
segments = st.lists(st.tuples(st.integers(1, 64), st.integers(1, 4), st.floats(0, 1)), max_size=4)


@pytest.mark.slow
@settings(max_examples=120)
@given(lengths, configs, weighted, segments, st.integers(1, 8))
def test_any_run_of_legs_serves_each_chunk_once(lengths, keys, weights, changes, last_ranks):
    made = planner(lengths, **keys, **weights)
    plan, done, served = made.plan(0), [], []
    for ranks, workers, part in [*changes, (last_ranks, 2, 1)]:
        shares = [made.share(plan, rank, ranks, done) for rank in range(ranks)]
        (length,) = {len(share) for share in shares}
        taken = made.sharder.by_step(length, workers)[: round(part * length)]
        served += chunks_of(plan, real(np.concatenate([share[taken] for share in shares])))
        done.append(EpochSegment(ranks, workers, len(taken)))
    assert sorted(served) == sorted(map(tuple, plan.chunks.tolist()))


@pytest.mark.parametrize("lengths", [[50] * 64, range(100, 164)], ids=["ties", "near-ties"])
def test_batches_regroup_each_epoch(lengths):
    made = planner(lengths, batch_size=8, shuffle=True)
    groupings = [
        {frozenset(plan.order[b["first"] :][: b["size"]].tolist()) for b in plan.batches}
        for plan in map(made.plan, range(2))
    ]
    assert len(groupings[0] & groupings[1]) <= 3


@pytest.mark.parametrize("drop_last", [False, True])
def test_steady_steps_give_every_epoch_one_length(drop_last):
    lengths = np.random.default_rng(0).lognormal(4, 0.8, 300) + 1
    keys = {"window": 100, "jitter": True, "frame_budget": 400, "shuffle": True, "epoch_size": 170}
    free, steady = (planner(lengths, **keys, drop_last=drop_last, steady_steps=s) for s in (0, 1))
    assert len({len(free.plan(epoch).batches) for epoch in range(40)}) > 3
    assert len({len(steady.plan(epoch).batches) for epoch in range(40)}) == 1
    assert (steady.summary(7, 1)["frames_dropped"] > 0) == drop_last


def test_seed_and_epoch_are_not_interchangeable():
    first, second = (planner([9] * 50, shuffle=True, seed=s).plan(1 - s) for s in (0, 1))
    assert first.order.tolist() != second.order.tolist()


def test_a_global_shuffle_crops_almost_nothing():
    rng = np.random.default_rng(0)
    lengths = np.where(rng.random(20_000) < 0.12, 746, 64) * rng.lognormal(0, 0.5, 20_000) + 12
    keys = {"window": 250, "context": 50, "frame_budget": 2048, "min_batch": 4, "max_batch": 16}
    made = planner(lengths, **keys, jitter=True, shuffle=True, collate="crop", shuffle_window=None)
    summary = made.summary(0, 1)
    assert 0 < summary["frames_cropped"] / summary["frames"] < 0.001


def test_drop_last_does_not_always_drop_the_shortest():
    made = planner(range(10, 29), batch_size=5, shuffle=True, drop_last=True)
    assert len({n for epoch in range(10) for n in made.plan(epoch).order.tolist()}) == 19


def test_the_default_shuffle_is_exact():
    keys = {"shuffle": True, "batch_size": 64}
    default, exact = (
        planner([100] * 4000, **keys),
        planner([100] * 4000, **keys, shuffle_window=None),
    )
    assert default.of_version(2).shuffle_buffers.count == 4 and not default.sharder.in_runs
    assert default.schedule(0, 1, 2).chunks.tolist() == exact.schedule(0, 1, 2).chunks.tolist()


def test_the_plan_of_released_states_has_not_changed():
    """A saved state counts steps of this plan, so a change here would break every state."""
    keys = {"window": 40, "context": 10, "jitter": True, "frame_budget": 100, "shuffle": True}
    made = planner([70, 20, 45, 33, 90, 21], **keys, shuffle_window="300kB")
    plan = made.plan(3)
    samples, _, _, begins, *_ = map(list, zip(*chunks_of(plan, plan.batches), strict=True))
    assert plan.batches["size"].tolist() == [1, 2, 3, 1, 2, 3]
    assert samples == [4, 4, 4, 2, 2, 1, 5, 0, 0, 3, 3, 0]
    assert begins == [0, 60, 30, 27, 0, 0, 0, 42, 18, 0, 20, 0]


@settings(max_examples=80)
@given(
    lengths,
    configs,
    st.sampled_from(sorted(RETIMED)),
    st.sampled_from(["whole", "window", "stride", "clips", "spans", "lengths"]),
    weighted,
)
def test_new_lengths_keep_to_budgets_and_are_accounted_for(lengths, keys, key, way, weights):
    keys |= {"window": None, "context": 0, "jitter": False, "batch_size": None, "min_batch": 1}
    made = planner([*lengths, 40], **keys | CUTS[way] | RETIMED[key] | weights)
    plan, summary = made.plan(1), made.summary(1, 3)
    assert sorted(plan.order[members(plan.batches)]) == list(range(len(plan.chunks)))
    assert (plan.chunks["end"] <= made.catalog.frames[plan.chunks["sample"]]).all()
    for first, size, *_ in plan.batches.tolist():
        served = made.catalog.served(plan.chunks[plan.order[first : first + size]])
        assert size == 1 or size * served.max() <= keys["frame_budget"]
    parts = {name.removeprefix("frames_"): count for name, count in summary.items()}
    lost = sum(parts[name] for name in ("cropped", "dropped", "not_drawn", "left_out"))
    assert parts["scored"] + lost - parts["repeated"] == parts["frames"]
    assert min(parts.values()) >= 0 and (weights or not parts["not_drawn"])


@pytest.mark.parametrize("size", [{"frame_budget": 400}, {"batch_size": 4, "window": 50}])
def test_steady_steps_hold_when_speeds_are_drawn(size):
    made = planner(range(1, 200, 2), **RETIMED["speed"], **size, shuffle=True, steady_steps=True)
    assert len({len(made.plan(epoch).batches) for epoch in range(20)}) == 1
