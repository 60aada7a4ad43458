"""Stages for only some chunks, and `*` in a stage's field."""

import numpy as np
import pytest
import torch

import streamdata as sd
from streamdata import stages as st
from streamdata.errors import ConfigError
from tests.stages.corpora import run

both_places = pytest.mark.parametrize("on_device", [False, True])
DOUBLING = 20 * np.log10(2)


@pytest.fixture(scope="module")
def ones(tmp_path_factory):
    url = tmp_path_factory.mktemp("ones")
    with sd.Writer(url, {"mic_a": sd.Audio(1000), "mic_b": sd.Audio(1000)}) as writer:
        writer.add("one", dict.fromkeys(["mic_a", "mic_b"], np.ones(6000, np.int16)))
    return url


def marks(field="mic_a"):
    """Stages that each leave a bit of their own in `passed`."""
    return [st.Gain(field, DOUBLING * bit) for bit in (1, 2, 4)]


def passed(pack, *stages, key="mic_a", **keys):
    batch = run(pack, *stages, window="0.01s", batch_size=600, **keys)
    return np.rint(np.log2(batch[key][:, 0].numpy() * 32768)).astype(int)


@both_places
@pytest.mark.parametrize(
    ("group", "shares"),
    [
        (st.OneOf(marks()), {1: 1 / 3, 2: 1 / 3, 4: 1 / 3}),
        (st.OneOf(marks(), [6, 1, 1], prob=0.8), {0: 0.2, 1: 0.6, 2: 0.1, 4: 0.1}),
        (st.SomeOf(marks(), 2), {3: 1 / 3, 5: 1 / 3, 6: 1 / 3}),
        (st.AllOf(marks(), prob=0.3), {0: 0.7, 7: 0.3}),
        (st.OneOf([marks()[0], st.OneOf(marks()[1:])]), {1: 0.5, 2: 0.25, 4: 0.25}),
        (st.OneOf([st.AddNoise("mic_a"), marks()[0]]), {1: 1}),
    ],
)
def test_groups_draw_their_members_by_their_shares(ones, group, shares, on_device):
    found, counts = np.unique(passed(ones, group, on_device=on_device), return_counts=True)
    assert dict(zip(found, counts / 600, strict=True)) == pytest.approx(shares, abs=0.06)


@both_places
@pytest.mark.parametrize(
    "make",
    [
        lambda **keys: st.Rotate("video", into="out", **keys),
        lambda **keys: st.ColorJitter("video", into="out", **keys),
        lambda **keys: st.Standardize("audio", into="out", **keys),
    ],
)
def test_under_prob_a_chunk_is_changed_as_without_it_or_not_at_all(clips, make, on_device):
    always, some = (run(clips, make(prob=p), window=4, on_device=on_device) for p in (1, 0.5))
    changed, kept = (
        (some["out"] == wanted).flatten(1).all(1) for wanted in (always["out"], some[make().field])
    )
    assert (changed | kept).all()
    assert 0.25 < (~kept).float().mean() < 0.75


def test_a_pattern_draws_for_each_match_unless_it_stands_in_a_list(ones):
    for field, is_shared in [("mic_*", False), (["mic_*"], True)]:
        a, b = (passed(ones, st.OneOf(marks(field)), key=key) for key in ("mic_a", "mic_b"))
        assert set(a) == set(b) == {1, 2, 4}
        assert (a == b).all() == is_shared
    config = sd.Config(stages=[st.AllOf(marks("mic_*"))]).replace(fields=["mic_b"])
    assert torch.allclose(next(iter(sd.Stream(ones, config)))["mic_b"], torch.tensor(2.0**-8))


def test_files_overrides_and_states_reach_into_groups(ones):
    gains = [{"gain": {"field": "mic_a", "db": db}} for db in (1, 2)]
    config = sd.Config(stages=[{"one_of": {"stages": [*gains, {"mono": "mic_b"}], "prob": 0.5}}])
    changed = config.replace(**{"stages.gain*.db": 3, "stages.mono": None, "stages.one_of.prob": 1})
    assert changed.stages == (st.OneOf([st.Gain("mic_a", 3)] * 2),)
    state = sd.Stream(ones, config).state_dict()
    with pytest.raises(ConfigError, match="stages"):
        sd.Stream(ones, config.replace(**{"stages.gain*.db": 5})).load_state_dict(state)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: st.OneOf([st.Crop("video", 8)]), r"crop .*shape or the type of 'video'"),
        (lambda: st.Standardize("video", prob=0.5), "remove `prob`"),
        (lambda: st.OneOf([st.Flip("video", into="x")]), "remove its `into`"),
        (lambda: st.SomeOf([st.Flip("video")], 2), "Lower its count"),
        (lambda: st.OneOf(st.Flip("video")), "list of stages"),
        (lambda: st.Flip("cam*"), r"'cam\*', which matches no field"),
    ],
)
def test_what_cannot_work_is_refused(clips, make, message):
    with pytest.raises(ConfigError, match=message):
        sd.Stream(clips, sd.Config(stages=[make()]))
