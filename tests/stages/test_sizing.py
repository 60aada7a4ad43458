"""`Fit`, and the sizes that stages tell the plan."""

import math

import numpy as np
import pytest
from PIL import Image

import streamdata as sd
from streamdata import stages as st
from streamdata.errors import ConfigError
from tests.stages.corpora import close, pictures, run

SIZES, FRAMES = np.array([(20, 30), (66, 24), (28, 28), (9, 11), (45, 80)]), np.arange(2, 12, 2)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    url, rng = tmp_path_factory.mktemp("mixed"), np.random.default_rng(0)
    with sd.Writer(url, {"video": sd.Frames("uint8", (None, None, 3))}) as writer:
        for (height, width), frames in zip(SIZES.tolist(), FRAMES, strict=True):
            video = pictures(rng, frames, height=height, width=width)
            writer.add(f"clip{frames}", {"video": video}, fps=25)
    return url


def any_sizes():
    rng = np.random.default_rng(0)
    return rng.integers(60, 2000, (500, 2)), rng.integers(1, 700, 500)


def test_a_range_rounds_sides_and_then_scales_into_it():
    def wanted(sides, frames):
        low, high = 100_000, min(600_000, max(9e7 / frames, 105_000))
        rounded = np.round(sides / 28) * 28
        if rounded.prod() > high:
            return np.floor(sides * math.sqrt(high / sides.prod()) / 28) * 28
        if rounded.prod() < low:
            return np.ceil(sides * math.sqrt(low / sides.prod()) / 28) * 28
        return rounded

    stage = st.Fit("video", {"low": 100_000, "high": 600_000}, multiple=28, total=9e7)
    np.testing.assert_array_equal(
        stage.sizes("video", *any_sizes()), list(map(wanted, *any_sizes()))
    )


def test_one_area_gives_pictures_of_one_ratio_one_size():
    sizes = np.arange(1, 300)[:, None] * [9, 16]
    for stage in (st.Fit("video", 360 * 640), st.Fit("video", 360 * 640, 8, ratios=[1, "16:9"])):
        assert (stage.sizes("video", sizes, sizes[:, 0]) == [360, 640]).all()


def test_all_ratios_are_those_that_the_multiple_allows():
    sides = [(side, 256 * 256 // side // 16 * 16) for side in range(128, 257, 16)]
    buckets = sorted({*sides, *(pair[::-1] for pair in sides)})
    sizes, frames = any_sizes()
    wanted = np.array([min(buckets, key=lambda b: abs(b[0] / b[1] - w / h)) for h, w in sizes])
    found = st.Fit("video", 256 * 256, 16, ratios="all").sizes("video", sizes, frames)
    np.testing.assert_array_equal(found, wanted[:, ::-1])
    kept = st.Fit("video", {"high": 256 * 256}, 16, ratios="all").sizes("video", sizes, frames)
    is_small = sizes.prod(1, keepdims=True) <= 256 * 256
    np.testing.assert_array_equal(kept, np.where(is_small, sizes // 16 * 16, found))


@pytest.mark.parametrize("on_device", [False, True])
def test_pictures_cover_their_ratio_and_are_cropped_at_the_centre(mixed, on_device):
    stage = st.Fit("video", 600, 2, ratios=["1/2", 1.5], interpolation="bicubic")
    plain, batch = run(mixed), run(mixed, stage, on_device=on_device)
    assert set(map(tuple, batch["video_sizes"].tolist())) == {(20, 30, 3), (34, 16, 3)}
    for at, (height, width) in enumerate(SIZES.tolist()):
        down, across, _ = batch["video_sizes"][at].tolist()
        scale = max(down / height, across / width)
        picture = Image.fromarray(plain["video"][at, 1, :height, :width].numpy())
        picture = picture.resize((round(width * scale), round(height * scale)), Image.BICUBIC)
        top, left = (picture.height - down) // 2, (picture.width - across) // 2
        wanted = np.array(picture)[top : top + down, left : left + across]
        close(batch["video"][at, 1, :down, :across], wanted, 2)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("key", ["video", "faces"])
def test_area_takes_the_mean_of_what_a_pixel_covers(clips, key, on_device):
    plain = run(clips, st.ChannelsFirst(key))[key][0, 0].numpy()
    fine = plain.repeat(7, -2).repeat(9, -1)
    wanted = fine.reshape(-1, 7, plain.shape[-2], 9, plain.shape[-1]).mean((2, 4))
    stages = st.Resize(key, (7, 9), interpolation="area"), st.ChannelsFirst(key)
    close(run(clips, *stages, on_device=on_device)[key][0, 0].reshape(-1, 7, 9), wanted, 0.51)


@pytest.mark.parametrize(
    "stage",
    [
        st.Resize("video", 17),
        st.Resize("video", (7, 9)),
        st.Resize("video", 17, fit="pad"),
        st.Crop("video", (8, 9)),
        st.RandomResizedCrop("video", 6),
        st.Rotate("video"),
        st.Standardize("video"),
        st.Fit("video", 500, total=2500),
        st.Fit("video", {"low": 200, "high": 900}, 4, total=5000),
        st.Fit("video", {"low": 200, "high": 900}, 4, ratios=[1, 2]),
        st.Fit("video", {"low": 200, "high": 900}, 4, total=5000, ratios="all"),
    ],
)
def test_a_stage_makes_the_sizes_that_it_tells(mixed, stage):
    made = [batch["video"].shape[2:4] for batch in sd.Stream(mixed, sd.Config(stages=[stage]))]
    np.testing.assert_array_equal(stage.sizes("video", SIZES, FRAMES), made)
    np.testing.assert_array_equal(stage.sizes("other", SIZES, FRAMES), SIZES)


def test_a_total_gives_videos_of_one_size_their_own(clips):
    batch = run(clips, st.Fit("video", 1200, total=9 * 1200), fields=["video"])
    areas = batch["video_sizes"][:, :2].prod(1)
    assert areas[5] == 1200 and len(areas.unique()) == 6
    assert ((areas * batch["length"]) <= 9 * 1200).all()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"pixels": [256, 256]}, "neither an area"),
        ({"pixels": {"low": 9, "high": 4}}, "neither an area"),
        ({"pixels": 224, "multiple": 16}, "height times width"),
        ({"pixels": 900, "ratios": [969]}, "in quotes"),
        ({"pixels": 900, "ratios": ["1:0"]}, "widths over heights"),
        ({"pixels": 900, "interpolation": "lanczos"}, "bicubic"),
    ],
)
def test_wrong_arguments_are_refused(arguments, words):
    with pytest.raises(ConfigError, match=words):
        st.Fit("video", **arguments)
