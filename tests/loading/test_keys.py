"""`keys`: a batch under a model's own names."""

import pytest
import torch

import streamdata as sd
from streamdata import stages as st
from streamdata.errors import ConfigError
from streamdata.reports.preview.choosing import served
from tests.loading.packs import mixed, through

STAGES = [st.Flip("faces"), st.LogMel("audio", into="mel", bins=20), st.Transpose("mel")]


@pytest.mark.parametrize("front", ["stream", "dataset"])
def test_each_key_alone_is_what_it_was_among_all(everything, front):
    config = mixed(stages=STAGES, pool={"gaze": "words"}, aliases={"y": "targets"}, max_samples=6)
    whole = next(iter(sd.Stream(everything, config)))
    for key, value in whole.items():
        batch = next(iter(through(front, everything, config.replace(keys={"x": key}))))
        assert list(batch) == ["x"]
        assert torch.equal(batch["x"], value) if torch.is_tensor(value) else batch["x"] == value


def test_a_field_that_nothing_needs_is_not_read(everything):
    def read(**keys):
        stream = sd.Stream(everything, sd.Config(fps=25, stages=STAGES, **keys))
        return set(stream._pipeline.corpus.schema)

    assert read(keys={"input_features": "mel", "n": "mel_lengths"}) == {"audio"}
    assert read(keys=["faces", "pose_times"]) == {"faces", "pose"}
    assert read(keys=["mel"], transforms=[print]) == read()


def test_padding_and_types_go_by_either_name(faces):
    config = sd.Config(keys={"y": "labels"}, batch_size=4)
    for name in ("y", "labels"):
        changed = config.replace(pad_values={name: -100}, dtypes={name: "int64"})
        assert next(iter(sd.Stream(faces, changed)))["y"].min() == -100


def test_a_preview_is_made_without_them(faces):
    config = sd.Config(fps=25, speed=[0.9, 1.1], keys={"y": "labels"}, pad_values={"y": 9})
    assert len(served(sd.open(faces), config, ["clip1:0"], 3).cards) == 1


def test_an_unknown_key_is_refused(faces):
    with pytest.raises(ConfigError, match=r"keys names the unknown key 'lables'.*labels"):
        next(iter(sd.Stream(faces, sd.Config(keys=["lables"]))))
