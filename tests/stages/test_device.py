"""Stages after `ToDevice` give what the CPU does, in few calls, and never wait for the device."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import streamdata as sd
from streamdata import stages as st
from streamdata.errors import ConfigError
from streamdata.loading.device_transfer import DeviceTransfer
from tests.stages.corpora import close, pictures, run, voice

SAMPLES = 48


class Watch(TorchDispatchMode):
    """Counts calls. The device `meta` holds no values, so it raises at any read-back by itself."""

    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result, kwargs = function(*args, **(kwargs or {})), kwargs or {}
        given = [*args, *kwargs.values(), result]
        given = [
            one for part in given for one in (part if isinstance(part, list | tuple) else [part])
        ]
        tensors = [one for one in given if torch.is_tensor(one)]
        assert not any(one.is_meta and one.dtype == torch.float64 for one in tensors), function
        if len({one.device for one in tensors if one.ndim}) > 1:
            assert kwargs.get("non_blocking") and result.is_meta, f"{function} waits for a copy"
            self.calls["copies"] += 1
        self.calls["all"] += 1
        return result


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Its samples differ in length, size, width and rate, and one lacks some fields."""
    url, rng = tmp_path_factory.mktemp("mixed"), np.random.default_rng(0)
    schema = {
        "video": sd.Frames("uint8", (None, None, 3)),
        "faces": sd.Frames("uint8", (2, 8, 8)),
        "depth": sd.Frames("float32", (12, 12)),
        "labels": sd.Frames("uint8", (2,)),
        "ticks": sd.Frames("int64", (2,)),
        "state": sd.Frames("float32", (None,)),
        "action": sd.Frames("float32", (None,)),
        "audio": sd.Audio(16_000),
        "call": sd.Audio(16_000, 2),
        "phone": sd.Audio(None, optional=True),
        "pose": sd.Timed("float32", (3,)),
    }
    with sd.Writer(url, schema) as writer:
        for number in range(SAMPLES):
            frames, (height, width) = 3 + number % 4, [(10, 14), (16, 12), (12, 12)][number % 3]
            depth, rate = rng.random((frames, 12, 12), np.float32), [8000, 16_000][number % 2]
            depth[:, 1, 2], joints = np.nan, 2 + number % 2
            fields = {
                "video": pictures(rng, frames, height=height, width=width),
                "faces": pictures(rng, frames, 2, height=8, width=8, channels=1),
                "depth": depth,
                "labels": rng.integers(0, 2, (frames, 2), np.uint8),
                "ticks": 10**12 + rng.integers(0, 50, (frames, 2)),
                "state": rng.random((frames, joints), np.float32),
                "action": rng.random((frames, joints), np.float32),
                "audio": voice(rng, frames * 640),
                "call": voice(rng, frames * 640, (2,)),
                "phone": voice(rng, frames * rate // 25),
                "pose": {
                    "values": rng.normal([5, -3, 1e5], 2, (4 * frames, 3)).astype(np.float32),
                    "times": np.arange(4 * frames) / 100,
                    "valid": np.arange(4 * frames) % 5 != 3,
                },
            }
            if number == 0:
                del fields["phone"]
            meta = {"robot": f"arm{joints}", "text": "a" * joints}
            writer.add(f"clip{number:02}", fields, fps=25, sample_rate=rate, meta=meta)
    return url


def cases(noise):
    """Each list, with how far its results may be from the CPU's, and the config's other keys."""
    mel, views = st.LogMel("audio", bins=12), st.RandomResizedCrop("video", 8, views=2)
    return {
        "crop": ([st.Crop(["video", "faces"], 6, random=True), st.Flip(["video", "faces"])], 0),
        "resized crop": ([st.RandomResizedCrop(["video", "faces"], 9), st.Grey("video")], 1),
        "resize": ([st.Resize("video", 7), st.ChannelsFirst("video", before_time=True)], 0),
        "holes": ([st.Resize("depth", 7), st.Standardize("depth")], 1e-4),
        "pad": ([st.Resize("video", 20, fit="pad", interpolation="nearest")], 0),
        "fit": ([st.Fit("video", 150, ratios=[1, 2], interpolation="area")], 2),
        "warps": ([st.Rotate("video", prob=0.5), st.Affine("faces"), st.RandomEffect("video")], 12),
        "jitter": ([st.ColorJitter(["video", "faces"], 0.3, 0.3, 0.3, 0.1)], 3),
        "sharpness": ([st.Sharpness("video", prob=0.5)], 1),
        "rand augment": ([st.RandAugment("video", 1)], 8),
        "erase": ([st.Erase("video", value="random"), st.Erase("faces", value=9)], 0),
        "views": (
            [views, st.Flip("video"), st.TimeMask("video", 2), st.FrequencyMask("video", 3)],
            1,
        ),
        "standardize": ([st.Standardize(["video", "pose", "ticks", "call", "state"])], 1e-4),
        "given": ([st.Standardize("video", [9, 8, 7], 50), st.Standardize("ticks", 1e12)], 1e-4),
        "normalize": ([st.Normalize("state", clip=1, per="robot"), st.Normalize("pose")], 1e-4),
        "cast": (
            [st.Cast("pose", "int32"), st.Cast("video", "float16"), st.Cast("call", "float16")],
            0,
        ),
        "arrays": (
            [st.Subtract("action", "state"), st.Pad("action", 5), st.Transpose("action")],
            0,
        ),
        "names": ([st.NameAxes("faces", ["a", "b", "c"]), st.Subtract("ticks", "labels")], 0),
        "levels": (
            [st.Loudness("call"), st.Gain("call"), st.Mono("call"), st.PeakNormalize("phone")],
            1e-6,
        ),
        "swap": (
            [st.SwapChannels(["call", "labels"]), st.Bins("labels", (0.08,), (0.12,), shift=1)],
            0,
        ),
        "noise": ([st.AddNoise("phone", noise, prob=0.7), st.AddNoise("call", noise)], 1e-5),
        "donor": ([st.MixDonor("audio", 0.4, 0.6, silences=["labels"], loudness=True)], 1e-5),
        "reverb": ([st.Reverb(key, noise, prob=0.6) for key in ("call", "phone")], 1e-5),
        "add": ([st.Add("audio", "call", [3, None], added="heard"), st.Add("call", "audio")], 1e-5),
        "spectra": ([mel, st.LogMel("phone", 12, "lhotse", dither=1e-3)], 2e-3, {"window": 4}),
        "margins": (
            [
                st.AddNoise("audio", noise),
                st.Reverb("audio", noise, prob=0.5),
                st.Add("audio", "call"),
                st.TimeMask("audio", 1, prob=0.5),
                st.Standardize("audio"),
                mel,
            ],
            2e-3,
            {"window": 3},
        ),
        "cepstra": ([st.Mfcc("phone"), st.LogMel("audio", 12, pad_to="0.4s")], 2e-3),
        "warp": ([mel, st.TimeWarp("audio", 1), st.FrequencyMask("audio", 4, fill="mean")], 2e-3),
        "masks": (
            [st.TimeMask(["faces", "audio", "pose"], 2, 2), st.TimeMask("state", 2, fill="mean")],
            1e-6,
        ),
        "one of": (
            [st.OneOf([st.Gain("audio"), st.AllOf([st.TimeMask("audio", 1)])], prob=0.8)],
            1e-6,
        ),
        "some of": ([st.SomeOf([st.Flip("video"), st.Erase("video"), st.Gain("call")], 2)], 1e-6),
        "text": (
            [
                st.Tokenize("text", lambda text: list(text.encode()), into="ids"),
                st.ClassIds("robot", into="id"),
            ],
            0,
        ),
        "trim": ([st.Gain("audio"), st.Trim()], 1e-6, {"collate": "crop"}),
        "repeats": ([st.Flip("faces")], 0, {"pad_values": {"faces": "edge", "call": "wrap"}}),
        "joined": (
            [st.Gain("audio")],
            1e-6,
            {"concatenate": 16, "fields": ["audio", "labels", "pose"], "fps": 25},
        ),
    }


def loader(pack, case, device, size=SAMPLES, **options):
    stages, _, *keys = case
    config = sd.Config(stages=[st.ToDevice(), *stages], batch_size=size, stats="fit", **dict(*keys))
    return sd.Loader(sd.Stream(pack, config), num_workers=0, device=device, **options)


@pytest.fixture
def watched(monkeypatch):
    """The calls of each batch, from where the loader takes it to its device."""
    deliver, counts = DeviceTransfer._finished, []

    def watching(*arguments):
        with Watch() as watch:
            delivered = deliver(*arguments)
        counts.append(watch.calls)
        return delivered

    monkeypatch.setattr(DeviceTransfer, "_finished", watching)
    return counts


def test_the_cases_hold_every_stage_that_may_follow_to_device():
    used = {type(stage).__name__ for stages, *_ in cases("noise").values() for stage in stages}
    no_stages = {"Margin", "RowRequest", "Stage", "ToDevice", "AllOf"}
    on_the_cpu = {"PadLists", "Pool", "Resample", "TargetFunction", "Transform"}
    assert used == set(st.__all__) - no_stages - on_the_cpu


@pytest.mark.parametrize("name", cases("noise"))
def test_the_device_gives_what_the_cpu_does(mixed, noise, name):
    case = cases(noise)[name]
    for there, here in zip(loader(mixed, case, "cpu"), loader(mixed, case, None), strict=True):
        assert there.keys() == here.keys()
        for key in filter(lambda key: torch.is_tensor(here[key]), here):
            assert there[key].dtype == here[key].dtype and there[key].is_contiguous()
            close(there[key].nan_to_num(-99), here[key].nan_to_num(-99), case[1])


@pytest.mark.parametrize("name", cases("noise"))
def test_calls_do_not_grow_with_the_batch_and_none_waits(mixed, noise, name, watched):
    """All kinds of an operation have been drawn in either size, or nearly."""
    case, first = cases(noise)[name], []
    for size in (SAMPLES // 2, SAMPLES):
        assert all(batch["scored"].is_meta for batch in loader(mixed, case, "meta", size))
        first.append(max(calls["all"] for calls in watched))
        watched.clear()
    assert first[1] <= first[0] * (1.1 if name in ("rand augment", "jitter") else 1)


def test_a_stage_sends_its_draws_in_one_copy_and_its_constants_once(mixed, watched):
    crop, copies = st.RandomResizedCrop("video", 8), []
    for more in ([], [st.Flip("video"), st.ColorJitter("video"), st.Standardize("video", 9, 2)]):
        case = [crop, *more], 0, {"fields": ["video"]}
        list(loader(mixed, case, "meta", SAMPLES // 2, dtypes={"video": "float16"}))
        copies.append(watched[-1]["copies"])
    assert copies[1] - copies[0] == 2


def test_a_batch_may_lack_a_field_altogether(mixed, noise):
    stages = [
        *(st.Gain("phone"), st.PeakNormalize("phone"), st.AddNoise("phone", noise)),
        *(st.Reverb("phone", noise), st.TimeMask("phone", fill="mean"), st.Standardize("phone")),
        *(st.Add("phone", "audio"), st.Cast("phone", "float16"), st.LogMel("phone", style="kaldi")),
        *(st.TimeWarp("phone"), st.FrequencyMask("phone")),
    ]
    config = sd.Config(stages=[st.ToDevice(), *stages], batch_size=1)
    there, here = (
        next(iter(sd.Loader(sd.Stream(mixed, config), num_workers=0, device=device)))
        for device in ("cpu", None)
    )
    assert there["phone_lengths"].tolist() == [0] and torch.equal(there["phone"], here["phone"])


def test_what_only_the_cpu_can_resample_is_refused(clips):
    for stage in (st.Resample("audio", 8000), st.Add("audio", "call")):
        with pytest.raises(ConfigError, match=r"CPU.*before ToDevice"):
            run(clips, stage, on_device=True)
