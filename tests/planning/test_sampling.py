"""Weighted sampling as a model sees it: who is drawn how often, when, and in whose company."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdata import rng
from streamdata.batch.records import fed_lengths
from tests.planning.indexes import CUTS, planner

RANDOM = np.random.default_rng(0)
LENGTHS = RANDOM.integers(20, 200, 600)
RARE = {"label": np.arange(600) % 50 == 0, "half": np.arange(600) // 50 % 2}


def batches(made, epoch=0, ranks=1):
    """The chunks of each batch that scores, rank after rank."""
    schedules = [made.schedule(epoch, rank, ranks) for rank in range(ranks)]
    return [
        chunks[batch["first"] :][: batch["size"]]
        for planned, chunks in schedules
        for batch in planned[planned["filler"] == 0]
    ]


def draws(made, epoch):
    """How often each row is served, if each draw is one chunk."""
    cut = made.catalog.cut
    return np.bincount(cut.row_of(np.concatenate(batches(made, epoch))), minlength=len(cut.frames))


def is_rounded(counts, expected):
    return bool((abs(counts - np.round(expected, 9)) < 1).all())


@given(st.integers(1, 700), st.integers(0, 99))
def test_a_keyed_permutation_has_every_number_once_in_each_lap(count, seed):
    keys, counts = np.full(2 * count, rng.root(seed)), np.full(2 * count, count)
    first, second = rng.permuted(keys, np.arange(2 * count), counts).reshape(2, -1).tolist()
    assert first == second and sorted(first) == list(range(count))


rows = st.tuples(st.integers(0, 2), st.sampled_from([0, 1, 1, 2.5]) | st.floats(0.01, 9))


@settings(max_examples=60)
@given(
    st.lists(rows, min_size=2, max_size=40).filter(lambda rows: rows[0][1] and rows[-1][1]),
    st.sampled_from([None, "label"]),
    st.sampled_from([None, "weight", (1, 3)]),
    st.integers(1, 90),
    st.sampled_from([0, 5, 10**15]),
    st.integers(0, 99),
)
def test_draws_are_the_expected_rounded_and_the_rest_is_carried(
    rows, balance, weights, size, first, seed
):
    (labels, weight), half = map(np.array, zip(*rows, strict=True)), len(rows) // 2
    packs = [half, len(rows) - half]
    keys = {"balance": balance, "weights": weights, "epoch_size": size, "batch_size": 7}
    meta = {"label": labels, "weight": weight}
    made = planner([5] * len(rows), meta=meta, packs=packs, seed=seed, **keys)

    strata, expected = 0 * labels, weight if weights == "weight" else np.ones(len(rows))
    if weights == (1, 3):
        strata, expected = np.repeat([0, 1], packs), np.repeat(np.divide(weights, packs), packs)
    if balance:
        strata, expected = (
            labels,
            expected / np.maximum(np.bincount(labels, expected), 1e-9)[labels],
        )
    expected, total = expected * size / expected.sum(), 0
    for epochs in range(1, 13):
        counts = draws(made, first + epochs)
        total += counts
        assert counts.sum() == size and is_rounded(counts, expected)
        assert is_rounded(np.bincount(strata, counts), np.bincount(strata, expected))
        assert abs(total - epochs * expected).max() < 3


@pytest.mark.parametrize("way", ["whole", "spans"])
@pytest.mark.parametrize("size", [7, 40, 130])
def test_no_equal_is_drawn_again_while_another_waits(way, size):
    made = planner([8] * 100, **CUTS[way], epoch_size=size, shuffle=True, batch_size=16)
    totals = np.cumsum([draws(made, epoch) for epoch in range(30)], axis=0)
    assert np.ptp(totals, axis=1).max() == 1 and totals[-1].min() > 0


def test_the_first_epoch_has_the_right_odds_whatever_the_seed():
    weights = np.array([1, 1, 2, 3, 5, 8])
    keys = {"meta": {"weight": weights}, "weights": "weight", "epoch_size": 2}
    mean = np.mean([draws(planner([5] * 6, seed=seed, **keys), 0) for seed in range(300)], axis=0)
    assert abs(mean - weights / 10).max() < 0.08


def test_samples_that_are_too_short_take_nothing_from_their_packs_share():
    keys = {"packs": [6, 2], "weights": [1, 1], "fps": 5}
    assert draws(planner([1, 1, 1, 1, 50, 50, 50, 50], **keys), 0).tolist() == [0] * 4 + [1] * 4


@pytest.mark.parametrize("way", ["offsets", "positions"])
@pytest.mark.parametrize("size", [None, 90, 1500])
def test_single_frames_are_drawn_as_items(way, size):
    lengths, keys = np.repeat([10, 100], 6), {"packs": [6, 6], "weights": [1, 1], "batch_size": 32}
    made = planner(lengths, **CUTS[way], **keys, epoch_size=size, shuffle=True)
    firsts, in_first = np.cumsum(lengths) - lengths, np.repeat(lengths == 10, lengths)
    numbers = np.concatenate([np.arange(frames) for frames in lengths])
    is_kept = numbers < np.repeat(lengths // 5, lengths)
    odds = np.where(is_kept, 1, 0.25 if way == "positions" else 1)
    expected = odds / np.bincount(in_first, odds)[in_first * 1] * (size or round(odds.sum())) / 2
    total = 0
    for epoch in range(1, 41):
        chunks = np.concatenate(batches(made, epoch))
        counts = np.bincount(firsts[chunks["sample"]] + chunks["begin"], minlength=len(odds))
        total += counts
        assert is_rounded(counts, expected) and 2 * counts[in_first].sum() == len(chunks)
    assert abs(total - 40 * expected).max() < 1.5 and total.min() > 0
    summary = made.summary(epoch, 1)
    assert summary["frames_left_out"] + summary["frames_not_drawn"] == (counts == 0).sum()


GROUPINGS = {
    "buckets": {"batch_size": 8},
    "a short last batch": {"batch_size": 7},
    "no buckets": {"batch_size": 8, "bucket": False},
    "budget": {"frame_budget": 900},
    "budget without buckets": {"frame_budget": 900, "bucket": False},
    "bounded budget": {"frame_budget": 300, "min_batch": 3, "max_batch": 6, "drop_last": True},
    "batch_by": {"batch_size": 4, "batch_by": "half"},
    "cropped": {"batch_size": 7, "collate": "crop", "drop_last": True},
    "shuffle window": {"batch_size": 8, "shuffle_window": "50MB"},
    "steady": {"frame_budget": 900, "steady_steps": True},
}


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("way", ["whole", "stride", "spans", "offsets"])
@pytest.mark.parametrize("grouping", GROUPINGS)
def test_copies_go_to_different_batches(grouping, way, shuffle):
    keys = GROUPINGS[grouping] | CUTS[way] | {"shuffle": shuffle, "balance": "label"}
    if way != "whole":  # As many batches, of shorter chunks
        keys["max_batch"] = 6
    made = planner(LENGTHS // (1 if way == "whole" else 5) + 1, meta=RARE, **keys)
    config, served = made.catalog.config, batches(made, 1, ranks=3)
    assert made.plan(1).chunks["draw"].max() >= 15
    for chunks in served:
        assert len(set(chunks[["sample", "begin", "excerpt"]].tolist())) == len(chunks)
        assert len(chunks) <= (config.batch_size or config.max_batch or len(chunks))
        if config.frame_budget and len(chunks) > config.min_batch:
            assert len(chunks) * fed_lengths(chunks).max() <= config.frame_budget
        assert not config.batch_by or len(set(RARE["half"][chunks["sample"]])) == 1
    if not config.drop_last:
        assert sorted(np.concatenate(served).tolist()) == sorted(made.plan(1).chunks.tolist())


@settings(max_examples=100)
@given(
    st.lists(st.tuples(st.integers(1, 99), st.integers(1, 30)), min_size=1, max_size=25),
    st.integers(2, 9),
    st.integers(1, 30),
    st.booleans(),
    st.booleans(),
)
def test_copies_that_must_meet_are_spread_evenly(rows, size, steps, shuffle, bucket):
    lengths, weights = zip(*rows, strict=True)
    keys = {"batch_size": size, "epoch_size": size * steps, "shuffle": shuffle, "bucket": bucket}
    made = planner(lengths, meta={"weight": weights}, weights="weight", **keys)
    most = -(-draws(made, 0) // steps)
    for chunks in batches(made):
        assert len(chunks) == size
        assert (np.bincount(chunks["sample"], minlength=len(rows)) <= most).all()


@pytest.mark.parametrize("way", ["window", "clips"])
def test_a_batch_has_one_draw_of_a_sample_that_is_cut_anew_each_time(way):
    keys = {"balance": "label", "batch_size": 8, "shuffle": True}
    for chunks in batches(planner(LENGTHS // 4, meta=RARE, **CUTS[way], **keys)):
        assert len(set(chunks[["sample", "draw"]].tolist())) == len(set(chunks["sample"]))


def test_keeping_copies_apart_costs_little_padding():
    labels = RANDOM.choice(4, 4000, p=[0.6, 0.3, 0.07, 0.03])
    keys = {"meta": {"label": labels}, "balance": "label", "shuffle": True, "batch_size": 16}
    summary = planner(RANDOM.integers(100, 1000, 4000), **keys).summary(0, 1)
    assert summary["frames_padding"] < 0.04 * summary["frames_scored"]


def test_without_shuffle_draws_come_in_passes():
    made = planner([9] * 12, epoch_size=24, batch_size=4)
    assert np.concatenate(batches(made))["sample"].tolist() == [*range(12)] * 2


@pytest.mark.parametrize("order", [{"shuffle": True, "shuffle_window": "20MB"}, {}], ids=str)
@pytest.mark.parametrize(
    ("small", "share", "size"),
    [(5, 0.5, None), (400, 0.5, 800), (200, 0.1, None), (900, 0.2, None)],
)
def test_a_pack_has_its_share_all_through_the_epoch(order, small, share, size):
    keys = {"packs": [2000, small], "weights": [1 - share, share], "epoch_size": size}
    made = planner([40] * 2000 + [4] * small, **keys, **order, batch_size=10, bucket=False)
    assert made.shuffle_buffers.count > 1 or not order
    for epoch in range(3):
        is_small = np.concatenate(batches(made, epoch))["sample"] >= 2000
        shares = [part.mean() for part in np.array_split(is_small, 5)]
        assert min(shares) > 0.55 * share and max(shares) < 1.45 * share


def test_a_window_still_keeps_neighbours_together_and_holds_its_size():
    keys = {"meta": {"label": np.arange(4000) % 4 == 0}, "balance": "label", "shuffle": True}
    made = planner([10] * 4000, **keys, shuffle_window="20MB", batch_size=10)
    planned, chunks = made.schedule(0, 0, 1)
    buffers = np.repeat(planned["shuffle_buffer"], planned["size"])
    assert max(Counter(buffers).values()) * made.catalog.payload()[0] < 1.3 * 20e6
    for buffer in set(buffers):
        samples = np.unique(chunks["sample"][buffers == buffer])
        assert np.mean(np.diff(samples) <= 4) > 0.9
