"""What every cut owes to the plan, and the map between stored and model frames."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdata.array_tools import ranks_within
from streamdata.batch import timeline
from streamdata.config.windows import WAYS
from tests.planning.indexes import CUTS, RETIMED, planner


def test_every_way_to_cut_is_tried_here():
    in_rows = {"concatenate", "lanes"}  # test_row_plans.py has these.
    assert {way.key for way in WAYS} <= CUTS.keys() | RETIMED.keys() | in_rows


@pytest.mark.parametrize("score", ["first", "all"])
@pytest.mark.parametrize("way", CUTS)
@settings(max_examples=15)
@given(st.lists(st.integers(1, 200), min_size=1, max_size=12), st.integers(0, 99))
def test_a_chunk_is_the_same_whatever_is_cut_with_it(way, score, lengths, seed):
    made = planner(lengths, **CUTS[way], score=score, shuffle=True, seed=seed)
    cut, planned = made.catalog.cut, made.plan(2).chunks
    rows = np.arange(len(cut.frames))
    counts = cut.counts(rows, 0 * rows, 2)
    some = np.random.default_rng(seed).integers(0, len(planned), 9)
    rows, numbers = np.repeat(rows, counts)[some], ranks_within(counts)[some]
    assert cut.chunks(rows, 0 * rows, numbers, 2).tolist() == planned[some].tolist()

    start, begin, end = (planned[name] for name in ("start", "begin", "end"))
    frames = made.catalog.frames[planned["sample"]]
    assert ((start >= 0) & (start <= begin) & (begin < end) & (end <= frames)).all()
    assert (end - start).max() <= cut.longest * cut.steps.max()
    assert made.catalog.served(planned).max() <= cut.estimates()[1].max()
    assert cut.row_of(planned).tolist() == np.repeat(np.arange(len(counts)), counts).tolist()
    assert score == "first" or (start == begin).all()
    keys = planned[["sample", "begin", "excerpt"]].tolist()  # of their random draws
    assert len(set(keys)) == len(keys)


RATES = [
    *map(Fraction, ("10", "12.5", "15", "24", "25", "30", "50", "60", "100", "29.97", "23.976")),
    *(Fraction(rate, 1001) for rate in (24_000, 30_000, 60_000)),
]


@pytest.mark.parametrize("stored", RATES, ids=str)
def test_each_frame_takes_the_one_that_covers_its_middle(stored):
    frames = np.r_[:3000, 20_000_000:20_003_000]
    for model in [*RATES, *(stored * Fraction(part) for part in ("1/2", "1/4", "1/6", "5/6", "2"))]:
        for convert, ratio in (
            (timeline.source_frames, stored / model),
            (timeline.model_frames, model / stored),
        ):
            wanted = (2 * frames + 1) * ratio.numerator // (2 * ratio.denominator)
            assert (convert(frames, 2**31, float(stored), float(model)) == wanted).all(), model
