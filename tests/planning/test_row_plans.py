"""The plans of `concatenate` and `lanes`, on indexes that have no data behind them."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdata.batch.seats import seats
from streamdata.planning.concatenation import row_counts
from streamdata.planning.sharding import EpochSegment
from tests.planning.indexes import planner

SPEECH = np.random.default_rng(0).integers(50, 376, 1000)  # 2 to 15 s
ROWS = [
    {"concatenate": {"to": 90, "gap": 2}, "window": 50},
    {"concatenate": 300, "batch_by": "group", "bucket": False},
    {"lanes": True, "window": 20},
]
lengths = st.lists(st.integers(1, 300), min_size=1, max_size=60)
configs = st.fixed_dictionaries(
    {
        "shuffle": st.booleans(),
        "shuffle_window": st.sampled_from([None, "1MB"]),
        "batch_size": st.sampled_from([1, 4]),
        "epoch_size": st.sampled_from([None, None, 70]),
        "spans": st.sampled_from([None, "halves"]),
        "steady_steps": st.booleans(),
        "seed": st.integers(0, 99),
    }
)


def batches_of(schedule):
    return np.split(schedule.chunks, schedule.batches["first"][1:])


def scored(schedule, steps=None):
    return Counter(
        chunk[:5]
        for batch, chunks in zip(schedule.batches[:steps], batches_of(schedule), strict=False)
        for chunk in chunks[(chunks["begin"] < chunks["end"]) & (not batch["filler"])].tolist()
    )


@settings(max_examples=80)
@given(lengths, st.sampled_from(ROWS), configs, st.lists(st.integers(1, 5), min_size=1, max_size=3))
def test_each_chunk_comes_once_in_equal_steps_across_resumes(lengths, rows, keys, ranks_in_turn):
    made, segments, served = planner(lengths, **rows | keys), [], Counter()
    for at, ranks in enumerate(ranks_in_turn):
        schedules = [made.schedule(1, rank, ranks, segments) for rank in range(ranks)]
        (steps,) = {len(schedule.batches) for schedule in schedules}
        steps = steps if at + 1 == len(ranks_in_turn) else steps // 2
        served = sum((scored(schedule, steps) for schedule in schedules), served)
        segments.append(EpochSegment(ranks, 1, steps))
    assert served == Counter(chunk[:5] for chunk in made.plan(1).chunks.tolist())


@settings(max_examples=60)
@given(lengths, configs, st.booleans(), st.booleans())
def test_batch_size_counts_rows(lengths, keys, bucket, drop_last):
    keys |= {"steady_steps": False, "bucket": bucket, "drop_last": drop_last}
    made = planner(lengths, **ROWS[0] | keys)
    batches, chunks = made.schedule(0, 0, 1)
    rows = row_counts(made.catalog, batches["size"], chunks)
    assert (rows <= keys["batch_size"]).all()
    assert np.count_nonzero(rows < keys["batch_size"]) <= (not drop_last)


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize(("gap", "least"), [(0, 0.97), ("0.48s", 0.94)])
def test_rows_of_speech_are_full(shuffle, gap, least):
    made = planner(
        SPEECH, fps=25, concatenate={"to": "30s", "gap": gap}, batch_size=8, shuffle=shuffle
    )
    summary = made.summary(0, 1)
    assert summary["frames_scored"] / (SPEECH.sum() + summary["frames_padding"]) >= least


def test_rows_are_filled_anew_each_epoch():
    made = planner(SPEECH, concatenate=750, batch_size=8, shuffle=True)

    def mates(epoch):
        for chunks in batches_of(made.schedule(epoch, 0, 1)):
            for row in np.split(chunks["sample"], seats(chunks["end"], 750, 0).firsts[1:]):
                yield from itertools.combinations(sorted(row), 2)

    first = set(mates(0))
    assert len(first & set(mates(1))) < 0.05 * len(first)


def test_copies_of_a_sample_go_to_different_batches():
    weights = [3.0 if n < 50 else 1.0 for n in range(1000)]
    made = planner(
        SPEECH, meta={"w": weights}, weights="w", concatenate=750, batch_size=8, shuffle=True
    )
    schedule = made.schedule(0, 0, 1)
    assert schedule.chunks["draw"].max() == 2
    assert all(len(set(chunks["sample"])) == len(chunks) for chunks in batches_of(schedule))


@pytest.mark.parametrize(("ranks", "size"), [(1, 8), (4, 16)])
def test_lanes_waste_little(ranks, size):
    frames = np.random.default_rng(0).integers(250, 3000, 1000)  # 10 s to 2 minutes
    summary = planner(frames, lanes=True, window=50, batch_size=size, shuffle=True).summary(
        0, ranks
    )
    assert summary["frames_scored"] == frames.sum()
    assert 1 - frames.sum() / (summary["steps"] * ranks * size * 50) < 0.03


@pytest.mark.parametrize("rows", [{"concatenate": 750}, {"lanes": True, "window": 50}], ids=min)
@pytest.mark.parametrize("keys", [{}, {"epoch_size": 150}, {"drop_last": True}], ids=",".join)
def test_steady_steps_hold(rows, keys):
    made = planner(SPEECH[:200], **rows | keys, batch_size=4, shuffle=True, steady_steps=True)
    assert len({len(made.schedule(epoch, 1, 2).batches) for epoch in range(30, 50)}) == 1


def test_drop_last_ends_the_epoch_before_a_lane_runs_dry():
    made = planner([100, 30, 20], lanes=True, window=10, batch_size=2, drop_last=True)
    summary = made.summary(0, 1)
    assert (summary["steps"], summary["frames_padding"], summary["frames_dropped"]) == (5, 0, 50)
