"""All that changes a batch is a stage of one list, and a user's stage can do what ours can."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

import streamdata as sd
from streamdata import stages as st
from streamdata.errors import ConfigError
from tests.loading.packs import digests, through
from tests.stages.corpora import chunks_of, close, run, write_clips


def spoken(labels, generator):
    return np.cumsum(labels[:, 0])


@pytest.mark.parametrize(
    ("keys", "stages"),
    [
        ({"sample_rate": {"audio": 11_025}}, [st.Resample("audio", 11_025)]),
        ({"normalize": {"call": "loudness"}}, [st.Loudness("call")]),
        ({"normalize": {"pose": "zscore"}}, [st.Normalize("pose")]),
        ({"pool": {"pose": "frames"}}, [st.Pool("pose")]),
        (
            {"targets": {"from": "labels", "function": spoken}},
            [st.TargetFunction("labels", spoken)],
        ),
        ({"augment": {"video": {"effects": ["mirror"]}}}, [st.RandomEffect("video", ["mirror"])]),
        ({"dtypes": {"video": "float16"}}, [st.Cast("video", torch.float16)]),
        ({"transforms": [lambda chunk, _: chunk | {"x": 1}]}, [lambda chunk, _: chunk | {"x": 1}]),
    ],
)
def test_a_key_of_the_config_is_a_public_stage(clips, keys, stages):
    config = sd.Config(fps=25, window=20, context=3, batch_size=4, collate="crop", stats="fit")
    by_key = digests(sd.Stream(clips, config.replace(**keys)))
    assert digests(sd.Stream(clips, config.replace(stages=stages))) == by_key
    assert digests(sd.Stream(clips, config)) != by_key


@dataclass(frozen=True)
class Rival(st.Stage):
    """The start of a random other sample's labels, and of a random sound of another pack."""

    noise: object

    def prepare(self, selection):
        return len(selection.index), selection.open(self.noise, ["babble"])

    def needs(self, chunks):
        count, noise = self.prepared
        rivals = (chunks.samples + 1 + chunks.uniform() * (count - 1)).astype(int) % count
        sounds = (chunks.uniform() * len(noise.index)).astype(int)
        return {
            "labels": st.RowRequest("labels", rivals, picks=np.tile([8, 0, 3], (len(chunks), 1))),
            "noise": st.RowRequest("babble", sounds, 10, 50, pack=noise),
        }

    def apply(self, batch):
        for name, (request, field) in batch.needed().items():
            batch[f"rival_{name}"], batch[f"rival_{name}_sample"] = field, request.samples


@pytest.mark.parametrize("on_device", [False, True])
def test_a_users_stage_reads_other_samples_and_other_packs(clips, noise, on_device):
    batch = run(clips, Rival(Path(noise)), on_device=on_device, window=10)
    for at, name in enumerate(batch["sample_id"]):
        rival, sound = int(batch["rival_labels_sample"][at]), int(batch["rival_noise_sample"][at])
        assert f"clip{rival}" != name
        assert (
            batch["rival_labels"][at].tolist()
            == sd.open(clips)[rival]["labels"][[8, 0, 3]].tolist()
        )
        assert batch["rival_noise"][at].tolist() == sd.open(noise)[sound]["babble"][10:50].tolist()
    assert len(set(batch["rival_noise_sample"].tolist())) == 3


def test_what_a_users_stage_needs_is_fetched_ahead(s3_url, noise, monkeypatch):
    config = sd.Config(fields=["labels"], stages=[Rival(noise)], window=10, batch_size=2)
    loader = sd.Loader(sd.Stream(write_clips(s3_url), config))
    monkeypatch.setattr("streamdata.reading.finding.Downloads", None)  # It fetches the unforeseen.
    assert len(list(loader)) > 5


@dataclass(frozen=True)
class Later(st.Stage):
    """Each frame gets the labels of five frames later."""

    def margins(self):
        return {"labels": st.Margin(after=0.2)}

    def apply(self, batch):
        labels = batch["labels"]
        batch["later"] = labels.with_tensor(labels.around(0, 5, int(labels.lengths.max()))[:, 5:])


@dataclass(frozen=True)
class LaterByNeeds(Later):
    def margins(self):
        return {}

    def needs(self, chunks):
        return {"labels": st.Margin(rows=5)}


@pytest.mark.parametrize("stage", [Later(), LaterByNeeds()])
def test_the_rows_around_a_chunk_pass_through_earlier_stages(clips, stage):
    batch = run(clips, st.SwapChannels("labels", 1), stage, window=10)
    for name, start, later in zip(
        batch["sample_id"], batch["start"], chunks_of(batch, "later"), strict=True
    ):
        labels = np.pad(sd.open(clips)[name]["labels"][:, ::-1], [(0, 5), (0, 0)])
        assert later.tolist() == labels[start + 5 :][: len(later)].tolist()


def test_a_stage_may_make_its_key_from_a_field_that_is_not_served(clips):
    stage = st.LogMel("audio", into="mel")
    batch = run(clips, stage, fields=["labels"], fps=25)
    assert "audio" not in batch and torch.equal(batch["mel"], run(clips, stage, fps=25)["mel"])


@dataclass(frozen=True)
class Draws(st.Stage):
    def apply(self, batch):
        batch["draws"] = np.c_[batch.uniform(), batch.uniform(), batch.uniform(2).T]


def test_each_call_for_random_numbers_gives_new_ones(clips):
    draws = run(clips, Draws(), fields=["labels"], offsets={"labels": [0]}, batch_size=500)["draws"]
    assert len(draws.unique()) == draws.numel() == 4 * 190
    assert (torch.corrcoef(draws.T) - torch.eye(4)).abs().max() < 0.25


def negate(chunk, generator):
    chunk["audio"] = -chunk["audio"]


@pytest.mark.parametrize("front", ["stream", "dataset"])
def test_transforms_and_cropping_stand_anywhere_in_the_list(clips, front):
    def audio(*stages):
        config = sd.Config(fps=25, batch_size=6, collate="crop", stages=stages)
        (batch,) = through(front, clips, config)
        return batch["audio"]

    whole = run(clips, st.Standardize("audio"), fps=25)["audio"][:, : 9 * 640]
    close(audio(negate, st.Standardize("audio"), st.Transform(negate)), whole, 1e-6)
    close(audio(st.ToDevice(), st.Standardize("audio"), st.Trim()), whole, 1e-6)
    cropped = audio(st.Trim(), negate, st.ToDevice(), st.Standardize("audio"))
    close(cropped, -torch.layer_norm(audio(), (9 * 640,), eps=0), 1e-4)
    with pytest.raises(ConfigError, match=r"transform .*before ToDevice"):
        audio(st.ToDevice(), negate)


def test_a_transform_on_single_frames_goes_with_stages_on_the_device(clips):
    def shift(item, generator):
        item["labels"] = item["labels"] + np.uint8(1)

    keys = {
        "offsets": {"faces": [-1, 0]},
        "fields": ["faces", "video", "labels"],
        "batch_size": 500,
    }
    plain = run(clips, **keys)
    batch = run(
        clips,
        st.Standardize(["faces", "video"], 0, 255),
        transforms=[shift],
        on_device=True,
        **keys,
    )
    assert torch.equal(batch["labels"], plain["labels"] + 1)
    for key in ("faces", "video"):
        close(batch[key], plain[key] / 255, 1e-6)


@pytest.mark.parametrize("every", [2, 5, 8])
def test_an_array_on_any_undeclared_clock_is_not_cropped_in_silence(clips, every):
    def thin(chunk, generator):
        chunk["slow"] = np.arange(len(chunk["labels"]))[::every]

    with pytest.raises(ConfigError, match=r"time_axes={'slow': 0}"):
        run(clips, thin, collate="crop")
    batch = run(clips, st.Transform(thin, {"slow": 0}), collate="crop")
    assert 9 - every <= batch["slow"].max() < 9


def test_a_stage_is_tried_on_chunks_that_the_config_gives(clips):
    lengths = []

    @dataclass(frozen=True)
    class Look(st.Stage):
        def apply(self, batch):
            lengths.extend(batch["labels"].lengths.tolist())

    for keys, wanted in [
        ({}, 31),
        ({"window": 16, "stride": 16}, 16),
        ({"window": 7, "clips": 1}, 7),
    ]:
        sd.Stream(clips, sd.Config(stages=[Look()], **keys))
        assert lengths.pop() == wanted


def test_a_cache_is_refused_only_for_stages_that_draw(clips):
    def cached(*stages):
        return sd.Loader(sd.Stream(clips, sd.Config(stages=stages))).mcached()

    assert len(list(cached(st.Crop("video", 8), Later()))) == 6
    for stage in (st.Crop("video", 8, random=True), Draws(), st.MixDonor("audio")):
        with pytest.raises(ConfigError, match="cache"):
            cached(stage)


def test_a_state_notices_another_function_in_the_list(clips):
    def stream(gain, name="scale"):
        def scale(chunk, generator):
            chunk["audio"] = gain * chunk["audio"]

        scale.__name__ = name
        return sd.Stream(clips, sd.Config(stages=[scale]))

    state = stream(2).state_dict()
    stream(2).load_state_dict(state)
    for other in (stream(3), stream(2, "other")):
        with pytest.raises(ConfigError, match="stages"):
            other.load_state_dict(state)
