"""A chunk's result is its own, and its sizes, lengths and values stay true."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as strategy
from torch.overrides import TorchFunctionMode

import streamdata as sd
from streamdata import stages as st
from streamdata.errors import ConfigError
from tests.codecs.footage import write_one
from tests.stages.corpora import close, pictures, run, voice

SIZES = [(20, 28), None, (40, 24), (16, 16), None, (20, 28)]


@pytest.fixture(scope="module", params=[None, "zstd"])
def mixed(request, tmp_path_factory):
    """Videos of several sizes, and samples without one."""
    rng, url = np.random.default_rng(0), tmp_path_factory.mktemp("sizes")
    video = sd.Frames("uint8", (None, None, 3), optional=True, codec=request.param)
    with sd.Writer(url, {"video": video, "audio": sd.Audio(16_000)}) as writer:
        for number, size in enumerate(SIZES):
            fields = {"audio": voice(rng, (5 + number) * 640)}
            if size:
                fields["video"] = pictures(rng, 5 + number, height=size[0], width=size[1])
            writer.add(f"s{number}", fields, fps=25 if size else None)
    return url


@dataclass(frozen=True)
class LessTheMean(st.Stage):
    def apply(self, batch):
        batch["video"] = batch["video"].with_step(less_the_mean)


def less_the_mean(rows, out, start):
    return rows - rows.reshape(len(rows), -1).max(1).reshape(-1, *[1] * (rows.ndim - 1)) // 2


def halve(chunk, generator):
    chunk["video"] = (
        np.repeat(chunk["video"], 2, axis=2) if chunk["video"].shape[-1] == 3 else chunk["video"]
    )


POOL = [
    st.RandomEffect("video", ["mirror", "crop", "rotate"]),
    st.Flip("video"),
    st.Rotate("video"),
    st.Resize("video", 18),
    st.Resize("video", (17, 30)),
    st.RandomResizedCrop("video", 16),
    st.Grey("video"),
    st.Fit("video", {"low": 300, "high": 700}, multiple=2, total=3000),
    st.Fit("video", 500, multiple=2, ratios="all"),
    st.Resize("video", 20, fit="pad"),
    st.RandomResizedCrop("video", 18, views=2),
    st.Affine("video"),
    st.ChannelsFirst("video"),
    st.Standardize("video"),
    st.TimeMask("video", 2, 4),
    LessTheMean(),
    st.Transform(halve),
]


@settings(max_examples=30)
@given(strategy.lists(strategy.sampled_from(POOL), min_size=1, max_size=5, unique_by=repr))
def test_a_chunk_is_the_same_alone_and_beside_other_sizes(mixed, stages):
    together = run(mixed, *stages, fps=25)
    channels = set()
    for at, alone in enumerate(sd.Stream(mixed, sd.Config(fps=25, stages=stages))):
        assert alone.keys() == together.keys()
        (video,), wanted = alone["video"], torch.zeros_like(together["video"][at])
        wanted[tuple(map(slice, video.shape))] = video
        assert torch.equal(together["video"][at], wanted)
        assert bool(video.any()) == bool(SIZES[at])
        if any(stage.view_count > 1 for stage in stages):
            video, wanted = video.swapaxes(0, 1), wanted.swapaxes(0, 1)
        if "video_sizes" in together:
            assert together["video_sizes"][at].tolist() == list(video.shape[1:])
        else:
            assert video.shape[1:] == wanted.shape[1:]
        channels.add(video.ndim)
    assert len(channels) == 1


def test_augment_works_on_a_pictures_own_size(mixed):
    plain, batch = (
        run(mixed, fps=25),
        run(mixed, fps=25, augment={"video": {"effects": ["mirror"]}}),
    )
    for at, (height, width) in ((at, size) for at, size in enumerate(SIZES) if size):
        own = plain["video"][at, :, :height, :width]
        assert torch.equal(batch["video"][at, :, :height, :width], own.flip(2))


def test_a_tensor_whose_padding_would_reach_the_result_is_refused(mixed):
    @dataclass(frozen=True)
    class Mean(st.Stage):
        axis: int

        def apply(self, batch):
            video = batch["video"]
            batch["video"] = video.with_tensor(video.tensor().float().mean(self.axis))

    assert run(mixed, Mean(4), fps=25)["video_sizes"].tolist() == [list(s or (0, 0)) for s in SIZES]
    with pytest.raises(ConfigError, match="depend on its batch"):
        run(mixed, Mean(2), fps=25)


def test_axes_keep_their_meaning_at_any_size(tmp_path):
    frames = np.random.default_rng(0).integers(0, 255, (3, 2, 12, 12), np.uint8)
    write_one(tmp_path, sd.Frames("uint8", (2, 12, 12)), frames, fps=25)
    batch = run(tmp_path, st.Crop("x", (12, 3)), st.Flip("x", 1), st.ChannelsFirst("x"))
    assert batch["x"][0, :, :, 0].tolist() == frames[..., 4:7][..., ::-1].tolist()


def test_axes_can_be_named(tmp_path):
    values = np.random.default_rng(0).normal(np.arange(4), 1, (50, 17, 4)).astype("f4")
    write_one(tmp_path, sd.Frames("float32", (17, 4)), values, fps=25)
    batch = run(tmp_path, st.NameAxes("x", ["joint", "value"]), st.Standardize("x"))
    close(batch["x"][0], (values - values.mean(0)) / values.std(0), 1e-5)


def test_a_resized_crop_that_does_not_fit_takes_the_centre(tmp_path):
    write_one(
        tmp_path,
        sd.Frames("uint8", (36, 64)),
        np.tile(np.arange(64, dtype="u1"), (40, 36, 1)),
        fps=25,
    )
    batch = run(tmp_path, st.RandomResizedCrop("x", (36, 48), scale=(0.9, 1)), window=1)
    assert batch["x"][:, 0, 0, 0].unique().tolist() == [8]


@pytest.mark.parametrize(
    "stage", [st.LogMel("audio", into="y"), st.Resample("audio", 100, into="y")]
)
def test_sound_that_a_stage_has_lengthened_is_all_used(speech, stage):
    @dataclass(frozen=True)
    class Twice(st.Stage):
        def apply(self, batch):
            audio = batch["audio"]
            twice = audio.tensor().repeat_interleave(2, 1)
            batch["audio"] = audio.with_tensor(twice, lengths=2 * audio.lengths, rate=audio.rate)

    batch = run(speech, Twice(), stage)
    close(batch["y_lengths"], batch["audio_lengths"] / 160, 1)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(
    ("stored", "value", "dtype"),
    [
        ("int16", 300, "uint8"),
        ("int8", -1, "uint8"),
        ("float32", np.nan, "int32"),
        ("float32", 1e6, "float16"),
    ],
)
def test_a_cast_that_would_wrap_is_refused(tmp_path, stored, value, dtype, on_device):
    with sd.Writer(tmp_path, {"x": sd.Frames(stored)}) as writer:
        writer.add("fits", {"x": np.array([0, 100], stored)}, fps=25)
        writer.add("wraps", {"x": np.array([1, 2, value], stored)}, fps=25)
    fitting = run(tmp_path, st.Cast("x", dtype), where=["fits"], on_device=on_device)["x"]
    assert (fitting.dtype, fitting.tolist()) == (getattr(torch, dtype), [[0, 100]])
    loader = sd.Loader(sd.Stream(tmp_path, sd.Config()), dtypes={"x": dtype})
    for serve in (
        lambda: run(tmp_path, st.Cast("x", dtype), on_device=on_device),
        lambda: list(loader),
    ):
        with pytest.raises(ConfigError, match=f"'x' holds .*which {dtype} can't"):
            serve()


def test_a_cast_ignores_rows_that_are_not_valid(tmp_path):
    rows = {
        "values": np.array([1, np.nan, 3], "f4"),
        "times": [0, 1, 2],
        "valid": [True, False, True],
    }
    write_one(tmp_path, sd.Timed("float32"), rows)
    assert run(tmp_path, dtypes={"x": "uint8"})["x"].tolist() == [[1, 0, 3]]


def test_a_float_column_is_served_exactly_if_asked(tmp_path):
    write_one(tmp_path, sd.Frames("uint8"), np.zeros(2, "u1"), meta={"time": 1_700_000_010.25})
    assert run(tmp_path, columns=["time"])["time"].dtype == torch.float32
    for stages, dtypes in [((), {"time": "float64"}), ((st.Cast("time", "float64"),), {})]:
        assert run(tmp_path, *stages, columns=["time"], dtypes=dtypes)["time"].tolist() == [
            1_700_000_010.25
        ]


@pytest.mark.parametrize(
    "keys", [{"offsets": {"labels": [0]}}, {"offsets": {"faces": [0]}}, {"window": 1}]
)
def test_statistics_of_a_single_row_are_refused(clips, keys):
    with pytest.raises(ConfigError, match=r"'labels' has a single row.*Normalize"):
        run(clips, st.Standardize("labels"), **keys)
    assert run(clips, st.Standardize("faces"), batch_size=500, **keys)["faces"].any()


@pytest.mark.parametrize("given", [{}, {"mean": [5, -3, 1e5 + 0.3], "std": [1, 2, 3]}])
def test_the_device_needs_no_float64(clips, given):
    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            dtypes.add(getattr(result := function(*args, **(kwargs or {})), "dtype", None))
            return result

    class Watched(st.Standardize):
        def apply(self, batch):
            with Watch():
                super().apply(batch)

    dtypes = set()
    there = run(clips, Watched("pose", **given), on_device=True)["pose"]
    assert torch.float32 in dtypes and torch.float64 not in dtypes
    close(there, run(clips, st.Standardize("pose", **given))["pose"], 1e-5)
