"""An epoch in rounds keeps the promises across their edges. Rounds are tiny here."""

import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from streamdata import rng
from streamdata.planning import catalog
from streamdata.planning.sharding import EpochSegment
from streamdata.planning.slots import Numbered
from tests.planning.indexes import CUTS, RETIMED, planner

LENGTHS = np.random.default_rng(0).integers(4, 120, 60)
BATCHING = [
    {"batch_size": 4},
    {"batch_size": 1},
    {"batch_size": 3, "batch_by": "kind"},
    {"frame_budget": 200},
    {"frame_budget": 200, "bucket": False},
]


def in_rounds(size, lengths, /, **keys):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(catalog, "ROUND_CHUNKS", size)
        meta = {"kind": np.arange(len(lengths)) % 3, **keys.pop("meta", {})}
        return planner(lengths, meta=meta, collate="pad", **keys)


def steps_of(made, epoch, rank, ranks, segments=()):
    """Each step's scored chunks. The rounds must have the steps that were known beforehand."""
    edges, steps = made.rounds.step_edges(epoch, rank, ranks, segments), []
    for number, (first, stop) in enumerate(pairwise(edges)):
        batches, chunks = made.schedule(epoch, rank, ranks, segments, number)
        assert len(batches) == stop - first
        for start, size, length, _, filler in batches.tolist():
            own = chunks[start : start + size]
            assert made.catalog.served(own).max() <= length
            assert size == 1 or size * length <= (made.catalog.frame_budget or size * length)
            steps.append([] if filler else own.tolist())
    return steps


def flat(steps):
    return Counter(chunk for step in steps for chunk in step)


WAYS = {
    f"{name}, {how}": cut | retimed
    for name, cut in CUTS.items()
    for how, retimed in {"as stored": {}, **RETIMED}.items()
    if not (retimed and "positions" in cut)
    and not ("speed" in retimed and cut.keys() & {"frame_step", "offsets"})
}


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_each_chunk_comes_once_in_equal_steps_on_any_ranks(way):
    luck = random.Random(way)
    keys = WAYS[way] | luck.choice(BATCHING) | {"shuffle": luck.random() < 0.5}
    legs = [(luck.randint(1, 4), min(1.2 * luck.random(), 1)) for _ in range(luck.randint(1, 3))]
    whole = in_rounds(1 << 20, LENGTHS, **keys)
    wanted = Counter(whole.plan(2).chunks.tolist())
    made = in_rounds(len(wanted) // 3, LENGTHS, **keys)
    assert made.rounds.count >= 3 and not whole.rounds
    served, segments = Counter(), []
    for ranks, share in [*legs, (2, 1)]:
        shares = [steps_of(made, 2, rank, ranks, segments) for rank in range(ranks)]
        (steps,) = set(map(len, shares))
        served += sum((flat(own[: round(steps * share)]) for own in shares), Counter())
        segments.append(EpochSegment(ranks, 1, round(steps * share)))
    assert served == wanted

    numbered = Numbered(made.rounds.slots, 2)
    assert len(numbered) == len(wanted) and numbered[-1].tolist() in wanted
    summary, of_whole = made.summary(2, 3), whole.summary(2, 3)
    assert summary["steps"] == len(steps_of(made, 2, 0, 3))
    same = of_whole.keys() - {"steps", "fillers", "frames_padding"}
    assert {key: summary[key] for key in same} == {key: of_whole[key] for key in same}


@pytest.mark.parametrize("batching", BATCHING, ids=str)
@pytest.mark.parametrize("drop_last", [False, True])
def test_ranks_take_turns_in_one_order_and_every_epoch_is_as_long(batching, drop_last):
    made = in_rounds(100, LENGTHS, window=10, shuffle=True, drop_last=drop_last, **batching)
    alone, shares = steps_of(made, 0, 0, 1), [steps_of(made, 0, rank, 3) for rank in range(3)]
    in_turn = [step for steps in zip(*shares, strict=True) for step in steps]
    before_last = made.rounds.step_edges(0, 0, 1)[-2] - 2
    assert in_turn[:before_last] == alone[:before_last]
    assert max(flat(in_turn).values()) == 1
    assert len(flat(in_turn)) == made.summary(0, 3)["chunks"] or drop_last
    if drop_last and "batch_size" in batching:
        assert set(map(len, in_turn)) == {batching["batch_size"]}
    later = steps_of(made, 1, 0, 1)
    assert len(later) == len(alone) and later != alone


def test_without_shuffle_rounds_keep_the_stored_order():
    keys = {"window": 10, "batch_size": 4}
    batches, chunks = in_rounds(1 << 20, LENGTHS, **keys).schedule(0, 0, 1)
    wanted = [part.tolist() for part in np.split(chunks, batches["first"][1:])]
    assert steps_of(in_rounds(50, LENGTHS, **keys), 0, 0, 1) == wanted


@pytest.mark.parametrize("count", [1, 2, 3, 1000, 1024, 1025])
def test_the_permutation_holds_each_number_once(count):
    assert sorted(rng.shuffled(rng.root(count), np.arange(count), count)) == list(range(count))


def test_the_shuffle_is_global():
    """Only chance puts neighbours in one round, or a sample's frames in one batch."""
    made = in_rounds(2000, [200] * 200, offsets={"faces": [0]}, batch_size=100, shuffle=True)
    round_of = np.zeros((2, 40_000), int)
    for epoch, number in np.ndindex(2, 20):
        round_of[epoch, made.rounds.chunks(epoch, number)[0]] = number
    for distance in (1, 2, 200, 201):
        assert 0.045 < np.mean(round_of[0, distance:] == round_of[0, :-distance]) < 0.055
    assert 0.045 < np.mean(round_of[0] == round_of[1]) < 0.055
    samples = [len({chunk[0] for chunk in step}) for step in steps_of(made, 0, 0, 1)]
    assert abs(np.mean(samples) - 200 * (1 - (1 - 1 / 200) ** 100)) < 1


@pytest.mark.parametrize("keys", [{}, {"bucket": False}, {"concatenate": 2000}], ids=str)
def test_a_budget_costs_few_more_steps_than_it_would_without_rounds(keys):
    lengths = np.random.default_rng(1).lognormal(3, 1, 30_000).clip(1, 2000).astype(int)
    keys |= {"frame_budget": 2000, "shuffle": True}
    made, natural = in_rounds(10_000, lengths, **keys), in_rounds(1 << 20, lengths, **keys).plan(0)
    steps = made.rounds.step_edges(0, 0, 1)[-1]
    assert steps < 1.6 * len(natural.batches)  # At a million chunks a round, it is a tenth of this.
    for epoch in range(3):
        plans = [made.rounds.plan(epoch, number)[1] for number in range(3)]
        assert sum(plan.batches["size"].sum() for plan in plans) == len(lengths)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("cut", ["whole", "window", "clips", "offsets"])
def test_weighted_draws_are_rounded_and_their_copies_part(cut, shuffle):
    weights = 1 + np.arange(60) % 4 * 0.7
    keys = CUTS[cut] | {"weights": "w", "epoch_size": 400, "meta": {"w": weights}}
    made = in_rounds(150, LENGTHS, batch_size=4, shuffle=shuffle, **keys)
    frames = LENGTHS if cut == "offsets" else 1
    expected, totals = 400 * weights / np.sum(weights * frames), np.zeros(60)
    for epoch in range(6):
        steps = steps_of(made, epoch, 0, 1)
        assert max(flat(steps).values()) == 1
        units = [(s, begin * (cut == "offsets"), d) for s, d, _, begin, *_ in flat(steps)]
        draws = Counter(unit[:2] for unit in set(units))
        assert draws.total() == 400
        assert all(abs(count - expected[sample]) < 1 for (sample, _), count in draws.items())
        totals += np.bincount([unit[0] for unit in set(units)], minlength=60)
        if cut == "whole":
            assert all(len({chunk[0] for chunk in step}) == len(step) for step in steps)
    assert cut == "offsets" or np.abs(totals - 6 * expected).max() < 3


def test_a_state_of_an_earlier_release_goes_on_in_a_whole_epoch():
    made = in_rounds(50, LENGTHS, window=10, shuffle=True, batch_size=4)
    assert made.rounds and not made.of_version(2).rounds
