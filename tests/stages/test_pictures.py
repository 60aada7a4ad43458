"""Each picture stage beside torchvision, on the CPU and by the path of a device."""

import re
import sys
import types
from collections import defaultdict

import cv2
import numpy as np
import pytest
import torch

import streamdata as sd
from streamdata import stages as st
from streamdata.stages.stage_list import name_of
from tests.stages.corpora import HEIGHT, WIDTH, chunks_of, close, pictures, run

both_places = pytest.mark.parametrize("on_device", [False, True])


@pytest.fixture(scope="module")
def tv():
    # Its compiled operators need a CUDA build of torch. The transforms use none of them.
    name = "torchvision._meta_registrations"
    sys.modules.setdefault(name, types.ModuleType(name))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(f"{sys.prefix}/torchvision")  # where tools/setup puts it
        from torchvision.transforms.v2 import functional

    with pytest.MonkeyPatch.context() as patch:
        # Like us. Otherwise it goes through floats on some processors, and rounds differently.
        patch.setattr(functional._geometry, "_do_native_uint8_resize_on_cpu", lambda _: True)
        yield functional
    # Libraries that later tests import must not take it for installed.
    for name in [name for name in sys.modules if name.split(".")[0] == "torchvision"]:
        del sys.modules[name]


def before_and_after(pack, stage, on_device, key="video", **keys):
    """Each chunk as `[T, C, H, W]`, as stored and after the stage; and what it says it drew."""
    keys |= {"fields": [key], "batch_size": 256}
    plain = run(pack, st.ChannelsFirst(key), **keys)
    changed = run(pack, stage, st.ChannelsFirst(key), on_device=on_device, **keys)
    pipeline = sd.Stream(pack, sd.Config(stages=[stage], **keys))._pipeline
    chunks = pipeline.chunks_of(0, pipeline.planner.schedule(0, 0, 1), slice(None))
    source = pipeline.source(chunks, [], np.empty)
    batch = pipeline.assembler.begin(chunks, source, np.empty, defaultdict(float))
    batch.draws = draws = []
    pipeline.assembler.make(batch, [len(chunks)])
    assert changed[key].dtype == torch.uint8
    words = dict(draws)[name_of(type(stage))] or [""] * len(chunks)
    return zip(chunks_of(plain, key), chunks_of(changed, key), words, strict=True)


def numbers(words):
    return [float(number) for number in re.findall(r"[-+]?\d+\.?\d*", words)]


@pytest.mark.slow
@both_places
@pytest.mark.parametrize(
    ("stage", "reference", "atol"),
    [
        (st.Grey("video"), lambda tv, x: tv.rgb_to_grayscale(x), 1),
        (st.Resize("video", 17), lambda tv, x: tv.resize(x, [17]), 0),
        (st.Resize("video", (41, 22)), lambda tv, x: tv.resize(x, [41, 22]), 0),
        (
            st.Resize("video", (41, 22), interpolation="nearest"),
            lambda tv, x: tv.resize(x, [41, 22], tv.InterpolationMode.NEAREST_EXACT),
            0,
        ),
        (
            st.Resize("video", 17, interpolation="bicubic"),
            lambda tv, x: tv.resize(x, [17], tv.InterpolationMode.BICUBIC),
            0,
        ),
        (st.Resize("video", 22, "pad"), lambda tv, x: tv.pad(tv.resize(x, [16, 22]), [0, 3]), 0),
        (
            st.Resize("video", (15, 25), "pad"),
            lambda tv, x: tv.pad(tv.resize(x, [15, 20]), [2, 0, 3, 0]),
            0,
        ),
        (st.Sharpness("video", 0), lambda tv, x: tv.adjust_sharpness(x, 0), 1),
        (st.Sharpness("video", 3.5), lambda tv, x: tv.adjust_sharpness(x, 3.5), 1),
        (st.Crop("video", (25, 21)), lambda tv, x: tv.center_crop(x, [25, 21]), 0),
        (st.Crop("video", 27), lambda tv, x: tv.center_crop(x, [27]), 0),
        (st.Flip("video", prob=1), lambda tv, x: tv.horizontal_flip(x), 0),
        (st.ColorJitter("video", (1.3, 1.3)), lambda tv, x: tv.adjust_brightness(x, 1.3), 1),
        (st.ColorJitter("video", contrast=(0.6, 0.6)), lambda tv, x: tv.adjust_contrast(x, 0.6), 1),
        (
            st.ColorJitter("video", saturation=(1.4, 1.4)),
            lambda tv, x: tv.adjust_saturation(x, 1.4),
            1,
        ),
        (st.ColorJitter("video", hue=(-0.2, -0.2)), lambda tv, x: tv.adjust_hue(x, -0.2), 1),
        (st.ColorJitter("video", hue=(0.4, 0.4)), lambda tv, x: tv.adjust_hue(x, 0.4), 1),
    ],
)
def test_stages_give_what_torchvision_gives(clips, tv, stage, reference, atol, on_device):
    for before, after, _ in before_and_after(clips, stage, on_device):
        close(after, reference(tv, before), atol)


@both_places
@pytest.mark.parametrize("key", ["video", "faces"])
def test_one_draw_serves_a_whole_chunk_and_all_its_speakers(clips, tv, key, on_device):
    seen = set()
    for before, after, words in before_and_after(
        clips, st.Crop(key, 15, random=True), on_device, key
    ):
        left, top = map(int, numbers(words))
        close(after, tv.crop(before, top, left, 15, 15), 0)
        seen.add(words)
    for before, after, words in before_and_after(
        clips, st.RandomResizedCrop(key, 16), on_device, key
    ):
        width, height, left, top = map(int, numbers(words))
        close(after, tv.resized_crop(before, top, left, height, width, [16, 16]), 0)
        seen.add(words)
    assert len(seen) > 10
    flips = [
        words
        for before, after, words in before_and_after(clips, st.Flip(key), on_device, key)
        if torch.equal(after, before.flip(-1) if words else before)
    ]
    assert len(flips) == 6


@both_places
@pytest.mark.parametrize("key", ["video", "faces"])
def test_rotation_is_torchvisions(clips, tv, key, on_device):
    bilinear = tv.InterpolationMode.BILINEAR
    for before, after, _ in before_and_after(clips, st.Rotate(key, (20, 20)), on_device, key):
        close(after, tv.rotate(before, 20, bilinear), 1 if on_device else 4)
    angles = [
        numbers(words)[0] for *_, words in before_and_after(clips, st.Rotate(key, 9), False, key)
    ]
    assert -9 <= min(angles) < 0 < max(angles) <= 9


@both_places
@pytest.mark.parametrize("key", ["video", "faces"])
def test_affine_is_torchvisions(clips, tv, key, on_device):
    stage, shifts = st.Affine(key, (20, 20), (0.2, 0.1), (1.25, 1.25), (7, 7, -9, -9)), set()
    on_cpu = 5 if cv2.__version__.startswith("4.") else 4  # OpenCV 4 rounds more coarsely.
    for before, after, words in before_and_after(clips, stage, on_device, key):
        shift = numbers(words)[1:3]
        wanted = tv.affine(before, 20, shift, 1.25, [7, -9], tv.InterpolationMode.BILINEAR)
        close(after, wanted, 1 if on_device else on_cpu)
        assert abs(shift[0]) <= 8 and abs(shift[1]) <= 3
        shifts.add(tuple(shift))
    assert len(shifts) > 3


@both_places
@pytest.mark.parametrize("stage", [st.Affine, st.Rotate, st.RandomEffect])
def test_nearest_makes_up_no_values_and_bicubic_does_not_wrap_round(tmp_path, stage, on_device):
    marks = np.random.default_rng(0).integers(0, 2, (9, 20, 20), np.uint8) * 255
    with sd.Writer(tmp_path, {"marks": sd.Frames("uint8", (20, 20))}) as writer:
        writer.add("one", {"marks": marks}, fps=25)
    nearest, bilinear, bicubic = (
        run(tmp_path, stage("marks", interpolation=way), on_device=on_device, window=1)["marks"]
        for way in ("nearest", "bilinear", "bicubic")
    )
    assert nearest.unique().tolist() == [0, 255]
    assert 0 < (bicubic.int() - bilinear).abs().max() < 80


@both_places
@pytest.mark.parametrize("key", ["video", "faces"])
def test_rand_augment_has_torchvisions_operations(clips, tv, key, on_device):
    from torchvision.transforms.v2 import RandAugment

    theirs = RandAugment()
    names = {name.lower(): name for name in theirs._AUGMENTATION_SPACE} | {"saturation": "Color"}
    stage, seen = st.RandAugment(key, num_ops=1, magnitude=12), set()
    for before, after, words in before_and_after(clips, stage, on_device, key, window=2):
        name, sign = names[words.split()[0].replace("_", "")], np.sign(numbers(words)[0])
        magnitudes, is_signed = theirs._AUGMENTATION_SPACE[name]
        magnitudes = magnitudes(31, *before.shape[-2:])
        magnitude = 0 if magnitudes is None else float(magnitudes[12]) * (sign if is_signed else 1)
        wanted = theirs._apply_image_or_video_transform(
            before, name, magnitude, tv.InterpolationMode.BILINEAR, {"others": None}
        )
        warps = name in ("ShearX", "ShearY", "Rotate") and not on_device
        close(after, wanted, 0 if name in ("Equalize", "Posterize") else 4 if warps else 1)
        seen.add(name)
    assert seen == set(theirs._AUGMENTATION_SPACE)


def test_rand_augment_applies_each_drawn_operation_by_its_chance(clips):
    stage = st.RandAugment("video", num_ops=4, prob=0.5)
    found = list(before_and_after(clips, stage, False, window=1))
    counts = np.array([len(numbers(words)) for *_, words in found])
    assert set(counts) == {0, 1, 2, 3, 4} and 1.8 < counts.mean() < 2.2
    assert all(torch.equal(before, after) for before, after, words in found if not words)


@both_places
def test_erase_fills_one_box_in_all_frames(clips, on_device):
    shares = []
    for before, after, words in before_and_after(
        clips, st.Erase("video", value=9), on_device, window=2
    ):
        width, height, left, top = map(int, numbers(words) or [0] * 4)
        before[..., top : top + height, left : left + width] = 9
        close(after, before, 0)
        shares += [height * width / (HEIGHT * WIDTH)] * bool(words)
    assert 35 < len(shares) < 62 and 0.015 < min(shares) < 0.05 and 0.29 < max(shares) < 0.35


def test_erasing_noise_is_normal_and_the_same_in_all_frames_and_places(clips):
    stages = st.Standardize("video", -100, 1), st.Erase("video", 1, (0.3, 0.3), value="random")
    batch = run(clips, *stages)
    assert torch.equal(batch["video"], run(clips, *stages, on_device=True)["video"])
    noises = [chunk[chunk < 100].reshape(len(chunk), -1) for chunk in chunks_of(batch, "video")]
    assert all((noise == noise[0]).all() for noise in noises)
    assert len({float(noise[0, 0]) for noise in noises}) == 6
    noise = torch.cat([noise[0] for noise in noises])
    assert abs(noise.mean()) < 0.05 and abs(noise.std() - 1) < 0.05


def test_colour_jitter_applies_what_it_draws_in_that_order(clips, tv):
    orders = set()
    for before, after, words in before_and_after(clips, st.ColorJitter("video"), False):
        for name, factor in map(str.split, words.split(", ")):
            assert 0.6 <= float(factor) <= 1.4
            before = getattr(tv, f"adjust_{name}")(before, float(factor))
        close(after, before, 6)  # The words round each factor.
        orders.add(re.sub(r"[\d.]", "", words))
    assert len(orders) > 1


def test_fields_in_one_stage_share_its_draws_and_others_do_not(clips):
    copy = st.Crop("video", (HEIGHT, WIDTH), into="twin")
    shared = run(clips, copy, st.Crop(["video", "twin"], 12, random=True))
    assert torch.equal(shared["video"], shared["twin"])
    apart = run(clips, copy, st.Crop("video", 12, random=True), st.Crop("twin", 12, random=True))
    assert not torch.equal(apart["video"], apart["twin"])


@both_places
def test_channels_first(clips, on_device):
    plain = run(clips)
    batch = run(
        clips,
        st.ChannelsFirst("video", into="frames"),
        st.ChannelsFirst(["video", "faces"], before_time=True, into=["clip", "tubes"]),
        st.Grey("video", into="grey"),
        st.ChannelsFirst("grey"),
        on_device=on_device,
    )
    assert torch.equal(batch["video"], plain["video"])
    assert torch.equal(batch["frames"], plain["video"].permute(0, 1, 4, 2, 3))
    assert torch.equal(batch["clip"], plain["video"].permute(0, 4, 1, 2, 3))
    assert torch.equal(batch["tubes"], plain["faces"].transpose(1, 2)[:, :, None])
    assert batch["grey"].shape == (6, 60, 1, HEIGHT, WIDTH)
    assert all(batch[key].is_contiguous() for key in ("frames", "clip", "tubes", "grey"))


@both_places
@pytest.mark.parametrize("before_time", [False, True])
def test_channels_may_come_first_at_any_place_in_the_list(clips, before_time, on_device):
    first = st.ChannelsFirst("video", before_time)
    others = [st.Flip("video"), st.Crop("video", 20), st.Standardize("video", [1, 2, 3], [4, 5, 6])]
    wanted = run(clips, *others, first)["video"]
    for place in range(3):
        found = run(clips, *others[:place], first, *others[place:], on_device=on_device)["video"]
        close(found, wanted, 1e-5)


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    url, rng = tmp_path_factory.mktemp("uneven"), np.random.default_rng(0)
    with sd.Writer(url, {"video": sd.Frames("uint8", (None, None, 3))}) as writer:
        for number, (height, width) in enumerate([(20, 30), (36, 24), (28, 28)]):
            video = pictures(rng, 5 + number, height=height, width=width)
            writer.add(f"clip{number}", {"video": video}, fps=25)
    return url


@both_places
@pytest.mark.parametrize(
    "stages",
    [
        [st.Resize("video", 16)],
        [st.Resize("video", 16), st.Crop("video", 16, random=True)],
        [st.RandomResizedCrop("video", 12), st.Grey("video")],
        [st.Flip("video", 1), st.Rotate("video"), st.ColorJitter("video"), st.Grey("video")],
        [st.Standardize("video"), st.ChannelsFirst("video", before_time=True)],
        [st.ChannelsFirst("video"), st.Flip("video", 1), st.Standardize("video", 9, 2)],
    ],
)
def test_pictures_of_other_sizes_in_a_batch_change_nothing(uneven, stages, on_device):
    batch = run(uneven, *stages, on_device=on_device, pad_values={"video": 7})
    config = sd.Config(stages=[st.ToDevice(), *stages])
    alone = sd.Loader(sd.Stream(uneven, config), device="cpu" if on_device else None)
    for at, one in enumerate(alone):
        wanted = torch.full_like(batch["video"][at], 7)
        wanted[tuple(map(slice, one["video"].shape[1:]))] = one["video"][0]
        close(batch["video"][at], wanted, 1e-5 * on_device)  # Its sums run over the padding too.
        equal = any(isinstance(stage, st.Crop | st.RandomResizedCrop) for stage in stages)
        assert ("video_sizes" in batch) != equal
        assert equal or torch.equal(batch["video_sizes"][at], one["video_sizes"][0])


def test_a_crop_that_some_sample_is_too_small_for_is_refused_at_once(uneven):
    with pytest.raises(
        sd.StreamDataError, match=r"crop .*'video' of sample 'clip0'.*20 x 30.*Resize"
    ):
        sd.Stream(uneven, sd.Config(stages=[st.Crop("video", 22)]))
