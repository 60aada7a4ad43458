"""Lists of stages: how they are given, refused, reported and saved, and the promises with them."""

import json
import pickle
import uuid
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as strategy

import streamdata as sd
from streamdata import stages as st
from streamdata.cli import main
from streamdata.errors import ConfigError
from tests.loading.packs import digests, every_frame, scored_frames, through
from tests.stages.corpora import chunks_of, close, pictures, run, voice, write_clips
from tools.services.minio import BUCKET


@dataclass(frozen=True)
class Blackout(st.Stage):
    prob: float = 0.5

    def apply(self, batch):
        hit = batch.uniform() < self.prob
        steps = [(lambda rows, out, start: rows * 0) if one else None for one in hit]
        for key in ("faces", "labels"):
            batch[key] = batch[key].with_step(steps)


@dataclass(frozen=True)
class Energy(st.Stage):
    """Another clock: a row for every 160 samples."""

    def apply(self, batch):
        audio = batch["audio"]
        peaks = audio.tensor().unfold(1, 160, 160).abs().amax(2)
        batch["energy"] = audio.with_tensor(peaks, lengths=audio.lengths // 160, rate=100)


@dataclass(frozen=True)
class Calls(st.Stage):
    function: object

    def apply(self, batch):
        self.function(batch)


def letters(text):
    return list(text.encode())


def pool(noise):
    """Stages that can follow one another in any order, but for the first two: they need uint8."""
    return [
        st.RandAugment(["video", "faces"]),
        st.Sharpness("video"),
        st.Flip(["video", "faces"]),
        st.Rotate("video"),
        st.Crop("faces", 20, random=True),
        st.RandomResizedCrop("video", 18),
        st.Grey("video"),
        st.ChannelsFirst("video", before_time=True),
        st.Standardize("video", 100, 50),
        st.Standardize("pose"),
        st.TimeMask(["faces", "audio", "pose"], 3, 8),
        st.Gain("audio"),
        st.AddNoise("call", noise, [0, None]),
        st.SwapChannels(["call", "labels"]),
        st.LogMel("audio", into="mel", bins=20),
        st.Mfcc("audio", into="mfcc"),
        st.Bins("labels", into="targets"),
        st.Tokenize("text", letters, into="tokens", caption=True),
        st.ClassIds("mood", ["calm", "glad", "sad"]),
        st.RandomEffect("faces"),
        st.Loudness("call"),
        st.MixDonor("audio", 0.3, 0.3, silences=["labels"]),
        st.Cast("labels", "int32"),
        st.Trim(),
        st.Fit("video", {"low": 200, "high": 900}, multiple=4, total=12_000),
        st.Fit("video", 600, multiple=2, ratios=[1, 2], interpolation="bicubic"),
        st.Resize("video", 20, fit="pad", interpolation="nearest"),
        st.RandomResizedCrop("video", 14, views=2),
        st.Crop("faces", 20, views=3),
        st.Affine("video", 10, 0.1, (0.9, 1.2), 5),
        st.Erase(["video", "faces"], value="random"),
        st.SomeOf([st.Rotate("fa*s"), st.Flip("fa*s"), st.TimeMask("fa*s", prob=0.5)], 2),
        st.OneOf([st.Gain("call"), st.AllOf([st.AddNoise("call", noise)])], prob=0.8),
        st.Reverb("call", noise, prob=0.7),
        st.PeakNormalize("audio"),
        st.LogMel("audio", into="vocos", style="vocos", bins=12),
        st.LogMel("audio", into="fbank", style="lhotse", bins=12, dither=1e-3, hop="0.0125s"),
        st.TimeMask("audio", share=0.2, count=3, fill="mean"),
        st.Tokenize("text", letters, into="fixed", caption=True, skip=1, length=12),
        st.Normalize("pose", by="quantile", clip=1, per="mood"),
        st.Pad("pose", 5),
        st.Transpose("pose", into="time_last"),
        st.ClassIds("group", into="speaker", per_speed=True),
        st.Bins("labels", shift=-2, into="earlier"),
        st.Add("call", "call", snr_db=[3, None], added="heard"),
        Blackout(),
        Energy(),
        st.ToDevice(),
    ]


lists = strategy.lists(
    strategy.integers(0, len(pool("noise")) - 1), min_size=4, max_size=12, unique=True
)
cuts = strategy.fixed_dictionaries(
    {
        "fps": strategy.sampled_from([25, 30]),
        "window": strategy.sampled_from([None, 16]),
        "context": strategy.sampled_from([0, 3]),
        "collate": strategy.sampled_from(["crop", "pad"]),
        "transforms": strategy.sampled_from([(), (), (lambda chunk, generator: None,)]),
        "seed": strategy.integers(0, 99),
    }
)
SKIPS = [
    {},
    {},
    {"fps": None, "frame_step": 2},
    {"context": 0, "lengths": "4k+1"},
    {"speed": [0.9, 1.2]},
]


def drawn_config(noise, picks, keys):
    stages = [pool(noise)[pick] for pick in sorted(picks, key=lambda pick: pick > 1)]
    if keys["collate"] == "crop" and st.ToDevice() in stages:
        late = stages[stages.index(st.ToDevice()) :]
        stages = [stage for stage in stages if not (stage in late and stage.uses_whole_chunk)]
    return sd.Config(
        stages=stages, stats="fit", shuffle=True, shuffle_window=None, batch_size=3, **keys
    )


@pytest.fixture(scope="module")
def clips_on_s3():
    return write_clips(f"s3://{BUCKET}/{uuid.uuid4().hex}")


@pytest.mark.slow
@settings(max_examples=15)
@given(lists, cuts, strategy.sampled_from(SKIPS))
def test_any_list_gives_the_same_batches_everywhere(clips, clips_on_s3, noise, picks, keys, skips):
    config = drawn_config(noise, picks, keys | skips)
    batches = list(through("stream", clips, config, layout="memmap", threads=1))
    wanted = digests(batches)
    assert digests(through("loader", clips_on_s3, config, threads=3)) == wanted
    assert digests(through("dataset", clips, config, layout="tar")) == wanted
    for there, here in zip(sd.Loader(sd.Stream(clips, config), device="cpu"), batches, strict=True):
        assert there.keys() == here.keys()
        for key, value in here.items():
            if torch.is_tensor(value):
                assert there[key].dtype == value.dtype
                close(there[key], value, 6 if key == "video" else 0.02)
    assert digests(batches) == wanted, "later batches have overwritten these"


@pytest.mark.slow
@settings(max_examples=10)
@given(lists, cuts, strategy.integers(0, 2))
def test_any_list_resumes_and_ignores_batch_mates(clips, noise, picks, keys, step):
    config = drawn_config(noise, picks, keys | {"collate": "pad"})
    loaders = [sd.Loader(sd.Stream(clips, config, rank=rank, world_size=2)) for rank in (0, 1)]
    step = min(step, len(loaders[0]) - 1)
    passes = list(map(iter, loaders))
    served = [next(batches) for batches in passes for _ in range(step)]
    resumed = sd.Loader(sd.Stream(clips, config))
    resumed.load_state_dict(loaders[0].state_dict())
    served += resumed
    assert scored_frames(served) == every_frame(clips, keys["fps"])
    alone = sd.Stream(clips, config.replace(batch_size=1))
    alone = {(batch["sample_id"][0], int(batch["start"])): batch for batch in alone}
    for batch in served:
        for at, name in enumerate(batch["sample_id"] if batch["scored"].any() else ()):
            for key, value in alone[name, int(batch["start"][at])].items():
                if torch.is_tensor(value):
                    wanted = torch.zeros_like(batch[key][at])
                    wanted[tuple(map(slice, value.shape[1:]))] = value[0]
                    assert torch.equal(batch[key][at], wanted), key


@pytest.mark.slow
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_change_no_byte_and_hand_over_to_the_device(clips, noise, context):
    stages = pool(noise)[:-3]
    stages.insert(8, st.ToDevice())
    stream = sd.Stream(
        clips, sd.Config(fps=25, window=20, batch_size=3, stages=stages, stats="fit")
    )
    device = "cpu" if context == "spawn" else None
    loader = sd.Loader(stream, num_workers=1, multiprocessing_context=context, device=device)
    assert digests(loader) == digests(sd.Loader(sd.Stream(clips, stream.config), device=device))


def test_pictures_reach_the_device_as_uint8_and_after_dtypes_and_transforms(clips):
    seen = []

    def look(batch):
        rows = batch["video"].chunk(0)
        seen.append((type(rows), str(rows.dtype), batch["labels"].dtype.name, "extra" in batch))

    config = sd.Config(
        stages=[Calls(look), st.ToDevice(), Calls(look), st.Standardize("video", 0, 255)],
        dtypes={"labels": "float32"},
        transforms=[lambda chunk, generator: chunk | {"extra": 1}],
        batch_size=6,
    )
    (batch,) = sd.Loader(
        sd.Stream(clips, config), num_workers=0, device="cpu", dtypes={"video": "float16"}
    )
    assert seen[-2:] == [
        (np.ndarray, "uint8", "uint8", False),
        (torch.Tensor, "torch.uint8", "float32", True),
    ]
    assert batch["video"].dtype == torch.float16


@pytest.mark.parametrize("on_device", [False, True])
def test_stages_work_on_single_frames_and_offsets(clips, on_device):
    stages = [st.Crop(["video", "faces"], 16), st.ChannelsFirst("video", before_time=True)]
    keys = {"offsets": {"faces": [-1, 0]}, "fields": ["video", "faces"], "batch_size": 500}
    plain, batch = run(clips, **keys), run(clips, *stages, on_device=on_device, **keys)
    assert torch.equal(batch["video"], plain["video"][:, 7:23, 12:28].permute(0, 3, 1, 2))
    assert torch.equal(batch["faces"], plain["faces"][..., 4:20, 4:20])


@pytest.mark.parametrize("on_device", [False, True])
def test_a_users_stage_on_another_clock_is_cropped_in_step(clips, on_device):
    batch = run(clips, Energy(), fps=25, collate="crop", on_device=on_device)
    assert batch["energy_lengths"].tolist() == [36] * 6
    assert torch.equal(batch["energy"], batch["audio"].reshape(6, 36, 160).abs().amax(2))


def test_time_masks_after_to_device_do_not_depend_on_cropping(clips):
    config = sd.Config(stages=[st.ToDevice(), st.TimeMask("faces")], batch_size=3, collate="crop")
    assert digests(through("dataset", clips, config)) == digests(through("stream", clips, config))


def test_stages_see_the_uncropped_chunk(clips):
    stages = [st.Standardize("audio"), st.TimeMask("video")]
    cropped, padded = (run(clips, *stages, collate=collate) for collate in ("crop", "pad"))
    assert torch.equal(cropped["audio"], padded["audio"][:, : 9 * 640])
    assert torch.equal(cropped["video"], padded["video"][:, :9])


@pytest.mark.parametrize(
    ("stages", "keys", "message"),
    [
        ([st.Crop("vidoe", 8)], {}, r"Stage crop .*no key 'vidoe'.*Did you mean 'video'"),
        ([st.Flip("video")], {"fields": ["audio"]}, r"Stage flip .*'video'.*`fields`"),
        ([st.Flip("audio")], {}, r"flip .*needs pictures.*'audio'"),
        ([st.Flip("pose")], {}, r"flip .*needs pictures.*'pose'"),
        ([st.Crop("video", 20), st.Crop("video", 21)], {}, r"crop_video_2 .*20 x 20.*Resize"),
        ([st.TimeMask("mel"), st.LogMel("audio", into="mel")], {}, r"time_mask .*earlier stage"),
        ([st.Grey("video", into="labels")], {}, r"grey .*replace the batch's 'labels'"),
        ([st.Grey("video", into="audio_lengths")], {}, r"replace the batch's 'audio_lengths'"),
        ([st.Mfcc("audio", into="x")], {"columns": {"x_lengths": "mood"}}, r"'x_lengths'"),
        ([st.Standardize("video"), st.ColorJitter("video")], {}, r"color_jitter .*before Stand"),
        ([st.Standardize("video", [1, 2], 1)], {}, r"mean has 2 numbers.*'video'"),
        ([st.SwapChannels(["audio", "labels"])], {}, r"'audio' has none, 'labels' has 2"),
        ([st.FrequencyMask("audio")], {}, r"frequency_mask .*'audio' has no bins.*LogMel"),
        ([st.Bins("audio")], {}, r"bins .*'audio'.*Frames"),
        ([st.Tokenize("txet", letters)], {}, r"tokenize .*'txet'.*Did you mean 'text'"),
        ([st.Tokenize("text", str.split)], {}, r"tokenize .*whole numbers"),
        ([st.Tokenize("text", 3)], {}, r"tokenize .*is a int"),
        ([st.AddNoise("video", "unused")], {}, r"add_noise .*unused"),
        (
            [st.ToDevice(), st.Standardize("audio")],
            {"collate": "crop"},
            r"'audio'.*before ToDevice",
        ),
        ([st.Grey("video")], {"dtypes": {"vdeo": "float32"}}, r"dtypes: .*'vdeo'.*'video'"),
        ([Calls(lambda batch: 1 / 0)], {}, r"calls failed: ZeroDivisionError.*batch of zeros"),
        ([Calls(lambda b: b.update(audio=b["audio"].tensor()))], {}, r"'audio'.*with_tensor"),
        (
            [Calls(lambda b: b.update(x=b["video"].with_step(lambda r, o, s: r[:, 1:])))],
            {},
            "shape",
        ),
    ],
)
def test_a_list_that_cannot_work_is_refused_when_the_stream_is_made(clips, stages, keys, message):
    for front in (sd.Stream, sd.Dataset):
        with pytest.raises(sd.StreamDataError, match=message):
            front(clips, sd.Config(stages=stages, **keys))


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("corp", "no stage 'corp'. Did you mean 'crop'"),
        ({"crop": {"field": "video"}}, "crop needs the argument 'size'"),
        ({"crop": {"field": "video", "size": 8, "randon": 1}}, "Did you mean 'random'"),
        ({"crop": {"field": "video", "size": 0}}, "Crop, argument size"),
        ({"crop": None, "field": "video"}, "indented"),
        ({"flip": {"field": "video", "prob": 2}}, "Flip, argument prob"),
        ({"gain": {"field": "audio", "db": {"low": 3, "high": 1}}}, "Gain, argument db"),
        ({"time_mask": {"field": "audio", "every": "0s"}}, "more than 0"),
        ({"grey": {"field": ["a", "b"], "into": "c"}}, "one new key for each"),
        (st.Grey, r"Write Grey\(...\)"),
    ],
)
def test_a_wrong_entry_is_refused_with_the_config(entry, message):
    with pytest.raises(ConfigError, match=message):
        sd.Config(stages=[entry])


def test_files_name_stages_in_snake_case_and_a_users_too(tmp_path):
    wanted = (st.Crop("video", (8, 9), random=True), st.Grey("video"), Blackout(0.1), st.ToDevice())
    entries = [{"crop": {"field": "video", "size": [8, 9], "random": True}}, {"grey": "video"}]
    files = {
        "a.json": json.dumps({"stages": [*entries, {"blackout": {"prob": 0.1}}, "to_device"]}),
        "a.yaml": "Stages:\n- Crop: {Field: video, size: [8, 9], random: yes}\n- grey: video\n"
        "- blackout: 0.1\n- to_device:\n",
        "a.toml": "stages = [{crop = {field = 'video', size = [8, 9], random = true}}, "
        "{grey = {field = 'video'}}, {blackout = {prob = 0.1}}, {to_device = {}}]",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        config = sd.Config.load(tmp_path / name)
        assert config.stages == wanted
        assert pickle.loads(pickle.dumps(config)) == config


def test_overrides_change_or_remove_a_stage():
    lips = sd.Config.load("lips_train", **{"stages.crop.size": 80, "stages.time_mask": None})
    assert lips.stages[:3] == (
        st.Crop("video", 80, True),
        st.Grey("video"),
        st.ChannelsFirst("video"),
    )
    assert not any(isinstance(stage, st.TimeMask) for stage in lips.stages)
    assert (
        st.Standardize("audio", std=2) in lips.replace(**{"stages.standardize_audio.std": 2}).stages
    )
    assert lips.replace(**{"stages.tokenize": None}).pad_values == {}
    assert lips.replace(**{"stages.tokenize.into": "labels"}).pad_values == {"labels": -1}
    video = lips.replace(fields=["video"])
    assert {source for stage in video.stages for source in stage.sources().values()} == {
        "video",
        "text",
    }
    with pytest.raises(ConfigError, match=r"stages.standardize_video or stages.standardize_audio"):
        lips.replace(**{"stages.standardize.std": 2})
    with pytest.raises(ConfigError, match="no stage 'flip'"):
        lips.replace(**{"stages.flip": None})


def test_a_state_notices_a_changed_stage(clips, noise, speech):
    def stream(*stages):
        return sd.Stream(clips, sd.Config(stages=stages))

    stages = [st.Crop("video", 8), st.AddNoise("audio", noise), Blackout()]
    state = json.loads(json.dumps(stream(*stages).state_dict()))
    stream(*stages).load_state_dict(state)
    for at, other in [
        (0, st.Crop("video", 9)),
        (0, st.Resize("video", 8)),
        (1, st.AddNoise("audio", speech)),
        (1, st.AddNoise("audio")),
        (2, Blackout(0.6)),
    ]:
        with pytest.raises(ConfigError, match="stages"):
            stream(*stages[:at], other, *stages[at + 1 :]).load_state_dict(state)


def test_the_report_times_each_stage(clips):
    stages = [st.Rotate("video"), st.TimeMask("video"), st.TimeMask("audio"), Blackout()]
    loader = sd.Loader(sd.Stream(clips, sd.Config(stages=stages)))
    list(loader)
    timers = {name: value for name, value in loader.report().items() if "_stage_" in name}
    names = ["blackout", "rotate", "time_mask_audio", "time_mask_video"]
    assert list(timers) == [f"seconds_stage_{name}" for name in names]
    assert min(timers.values()) > 0


@pytest.fixture(scope="module")
def mouths(tmp_path_factory):
    url, rng = tmp_path_factory.mktemp("mouths"), np.random.default_rng(0)
    video = sd.Frames("uint8", (96, 96))
    schema = {
        "video": video,
        "faces": video,
        "labels": sd.Frames("uint8"),
        "audio": sd.Audio(16_000),
    }
    with sd.Writer(url, schema) as writer:
        for number, frames in enumerate([30, 42, 36]):
            grey = pictures(rng, frames, height=96, width=96, channels=1)
            fields = {"video": grey, "faces": grey, "audio": voice(rng, frames * 640)}
            fields["labels"] = np.ones(frames, np.uint8)
            writer.add(f"clip{number}", fields, fps=25, meta={"text": "ab" * (number + 1)})
    return url


def test_the_lip_reading_presets(mouths, noise):
    (batch,) = sd.Stream(mouths, sd.Config.load("lips_eval"))
    assert "tokens" not in batch
    for name, video, audio in zip(
        batch["sample_id"], chunks_of(batch, "video"), batch["audio"], strict=True
    ):
        sample = sd.open(mouths)[name]
        close(video[:, 0], (sample["video"][:, 4:92, 4:92] / 255 - 0.421) / 0.165, 1e-5)
        sound = torch.tensor(sample["audio"] / 32768)
        close(audio[: len(sound)], torch.layer_norm(sound, sound.shape, eps=1e-8), 1e-4)
    given = {"stages.add_noise.noise": noise, "stages.tokenize.tokenizer": letters}
    (batch,) = sd.Stream(mouths, sd.Config.load("lips_train", **given))
    assert batch["video"].shape == (3, 42, 1, 88, 88)
    assert sorted(batch["tokens"].tolist())[0] == [97, 98, -1, -1, -1, -1]
    masked = torch.isclose(batch["video"], torch.tensor(-0.421 / 0.165)).flatten(2).all(2)
    assert 0 < masked.sum() <= 3 * 2 * 10


@pytest.mark.parametrize("preset", ["asr_train", "speaker_train", "tts_train"])
def test_the_speech_recipes_give_the_same_batches_everywhere(clips, noise, preset):
    keys = {} if preset == "tts_train" else {"stages.add_noise*.noise": noise}
    keys |= {"stages.reverb.responses": noise} if preset == "speaker_train" else {}
    config = sd.Config.load(preset, **keys)
    batches = list(through("stream", clips, config))
    assert digests(through("dataset", clips, config)) == digests(batches)
    late = config.replace(stages=[st.ToDevice(), *config.stages])
    for there, here in zip(sd.Loader(sd.Stream(clips, late), device="cpu"), batches, strict=True):
        close(there["mel"], here["mel"], 0.2 if preset == "tts_train" else 0.05)  # empty bands


def test_the_speech_and_mfcc_presets(mouths, speech):
    for preset in ("speech_train", "speech_eval"):
        (batch,) = sd.Stream(speech, sd.Config.load(preset))
        assert batch["mel"].shape == (6, 251, 80)
    (batch,) = sd.Stream(mouths, sd.Config.load("asd_mfcc"))
    assert batch["mfcc"].shape == (3, 4 * 30, 13)
    assert batch["faces"].shape == (3, 30, 96, 96)


@pytest.mark.parametrize(
    ("preset", "sets", "keys"),
    [
        ("lips_train", [], ["video", "audio"]),
        ("speech_train", [], ["audio", "mel"]),
        ("speech_eval", ["--set", "stages.log_mel.pad_to=30s"], ["audio", "mel"]),
        ("asd_mfcc", [], ["faces", "labels", "audio", "mfcc"]),
    ],
)
def test_plan_counts_and_preview_shows_what_stages_make(mouths, tmp_path, preset, sets, keys):
    options = [str(mouths), "--config", preset, *sets]
    planned = CliRunner().invoke(main, ["plan", *options, "--json"])
    overrides = dict(pair.split("=") for pair in sets[1:])
    (batch,) = sd.Stream(mouths, sd.Config.load(preset, **overrides))
    assert json.loads(planned.output)["largest_batch"]["fields"] == {
        k: batch[k].nbytes for k in keys
    }
    shown = CliRunner().invoke(main, ["preview", *options, "--out", str(tmp_path / "page.html")])
    assert shown.exit_code == 0, shown.output
    page = (tmp_path / "page.html").read_text()
    assert all(
        f"float32 [{batch[key].shape[1]}, " in page for key in {"mel", "mfcc", "video"} & set(keys)
    )
