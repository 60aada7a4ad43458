"""A state that a release saved resumes at its step, and where it can, with what was not served."""

import json

import pytest

from tests.pinned import releases
from tests.pinned.releases import EPOCH, ONCE, RANKS, STEPS, WEIGHTED, WORKERS

SAVED = {path.stem: json.loads(path.read_text()) for path in sorted(releases.FOLDER.iterdir())}


def saved(cases):
    return [(release, name) for release, found in SAVED.items() for name in cases if name in found]


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    return releases.write(tmp_path_factory.mktemp("releases"), codec="zstd")


@pytest.mark.slow
@pytest.mark.parametrize(("release", "name"), saved(ONCE))
def test_the_rest_of_the_epoch_is_what_was_not_served(urls, release, name):
    pinned, keys = SAVED[release][name], ONCE[name]
    wanted = [10 * number for number in range(len(releases.LENGTHS))]
    if "window" in keys:
        wanted += [10 * n + round(size / 2) for n, size in enumerate(releases.LENGTHS) if size > 4]
    for ranks, workers in [(RANKS, WORKERS), (3, 0)] if name == "auto" else [(3, 0)]:
        rest = []
        for rank in range(ranks):
            loader = releases.loader(urls, keys, rank, ranks, workers)
            loader.load_state_dict(pinned["state"])
            rest += releases.chunks(loader)
        assert sorted(pinned["served"] + rest) == sorted(wanted)


@pytest.mark.slow
def test_the_next_epoch_is_planned_as_today(urls):
    resumed, fresh = (releases.loader(urls, ONCE["auto"], 0, 20, 0) for _ in range(2))
    resumed.load_state_dict(SAVED["84cb40b"]["auto"]["state"])
    assert list(resumed)
    for loader in (resumed, fresh):
        loader.set_epoch(EPOCH + 1)
    assert releases.chunks(resumed) == releases.chunks(fresh)


@pytest.mark.slow
@pytest.mark.parametrize(("release", "name"), saved(WEIGHTED))
def test_a_weighted_epoch_resumes_at_its_step(urls, release, name):
    resumed, fresh = (releases.loader(urls, WEIGHTED[name], 1, RANKS, 0) for _ in range(2))
    resumed.load_state_dict(SAVED[release][name]["state"])
    fresh.set_epoch(EPOCH + 1)
    assert resumed.epoch == EPOCH and (len(fresh) < STEPS) == (name == "offsets")
    if len(fresh) > STEPS:  # Otherwise the saved epoch is over.
        steps = len(resumed)
        assert abs(steps - len(fresh)) < 8 and sum(1 for _ in resumed) == steps - STEPS
    assert releases.chunks(resumed) == releases.chunks(fresh)
