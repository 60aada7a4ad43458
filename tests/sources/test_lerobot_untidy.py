"""LeRobot datasets as robots, converters and merges really leave them."""

import io
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from streamdata import Config, Frames, Stream
from tests.sources.commands import packed, refusal, run, skipped
from tests.sources.test_lerobot import (
    H264,
    LENGTHS,
    TOP,
    WRIST,
    assert_whole,
    draw,
    edit_info,
    edit_tables,
    shown,
)
from tests.storage.servers import FileServer
from tools.lerobot_corpus import CAMERAS, write_dataset, write_video

WAYS = pytest.mark.parametrize("options", [[], ["--in-place"], ["--size", 32]])
EPISODES = "meta/episodes/*/*"
DEPTH_KEY, DEPTH = "observation.images.top_depth", "observation_images_top_depth"
LOSSLESS = (
    "libx265",
    {"x265-params": "lossless=1:log-level=none:pools=none", "preset": "ultrafast"},
)


@pytest.fixture
def root(tmp_path):
    return write_dataset(tmp_path / "data", LENGTHS, draw, encoder=H264)


@pytest.fixture
def old_root(tmp_path):
    return write_dataset(tmp_path / "old", LENGTHS, draw, version="v2.1", encoder=H264)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def film(old_root, episode, pictures, encoder=H264, **rate):
    """Replace an episode's video of the top camera."""
    (path,) = old_root.glob(f"videos/*/{CAMERAS[0]}/*{episode}.mp4")
    write_video(path, pictures, *encoder, **rate)


def frames(episode, count):
    return [draw(0, episode, frame) for frame in range(count)]


def changed(column, at, value):
    def edit(table):
        cells = table[column].to_pylist()
        cells[at] = value
        return cells

    return {column: edit}


def assert_bad(root, out, options, reasons):
    """A dry run, a plain run and one that skips all find these episodes, and only these."""
    foreseen = refusal("lerobot", root, out, "--dry-run", *options)
    assert f"; {len(reasons)} bad" in foreseen
    assert reasons[min(reasons)] in refusal("lerobot", root, out.with_name("refused"), *options)
    pack = packed("lerobot", root, out, "--skip-bad", *options)
    kept = [number for number in range(len(LENGTHS)) if number not in reasons]
    assert [shown(one[TOP]) for one in pack] == [shown(frames(n, LENGTHS[n])) for n in kept]
    for (number, reason), line in zip(reasons.items(), skipped(out), strict=True):
        assert f"episode_{number:06d}" in line and reason in line and reason in foreseen


@WAYS
@pytest.mark.parametrize(
    "clock",
    [
        lambda n: (n + 1) / 30,
        lambda n: n / 21,
        lambda n: n / 45,
        lambda n: 1.7e9 + n / 30,
        lambda n: n * np.nan,
    ],
    ids=["from one step", "slow", "fast", "since 1970", "unknown"],
)
def test_row_n_gets_frame_n_whatever_a_clock_wrote(root, out, clock, options):
    edit_tables(root, "data/*/*", timestamp=lambda table: clock(table["frame_index"].to_numpy()))
    assert "0 bad" in run("lerobot", root, out, "--dry-run", *options).output
    assert_whole(packed("lerobot", root, out, *options))


@WAYS
def test_a_video_may_have_another_rate_or_more_frames(old_root, out, options):
    film(old_root, 0, frames(0, 5), fps=10)
    film(old_root, 1, frames(1, 16), fps=60)
    film(old_root, 2, frames(2, 4))
    film(old_root, 3, frames(3, 3), fps=15)
    pack = packed("lerobot", old_root, out, *options)
    wanted = [[0, 1, 2, 3, 4], list(range(16, 32, 2)), [32, 33, 34]]
    assert [shown(pack[number][TOP]) for number in range(3)] == wanted
    assert shown(pack[3][TOP][::2]) == [48, 49, 50]


@WAYS
def test_episodes_that_claim_the_same_frames_are_bad(root, out, options):
    edit_tables(root, EPISODES, **changed(f"videos/{CAMERAS[0]}/from_timestamp", 1, 0.1))
    assert_bad(root, out, options, {0: "that episode 1 has too", 1: "that episode 0 has too"})


@WAYS
@pytest.mark.parametrize("rate", [30, 45])
def test_an_episode_with_too_few_frames_is_bad(root, out, options, rate):
    edit_tables(root, "data/*/*", timestamp=lambda table: table["frame_index"].to_numpy() / rate)
    edit_tables(root, EPISODES, **changed(f"videos/{CAMERAS[0]}/to_timestamp", 0, 4 / 30))
    assert_bad(root, out, options, {0: "has 4 frames for its 5 rows"})


@pytest.mark.parametrize("options", [[], ["--in-place"], ["--codec", "jpeg"]])
def test_a_dry_run_finds_what_the_job_refuses(old_root, out, options):
    film(old_root, 0, [picture[:32] for picture in frames(0, 5)])
    film(old_root, 1, frames(1, 7), ("mpeg2video", {}))
    (video,) = old_root.glob(f"videos/*/{CAMERAS[1]}/*2.mp4")
    video.write_bytes(video.read_bytes()[:-300])
    edit_tables(old_root, "data/*/*3.parquet", action=lambda table: [[1.0]] * len(table))
    reasons = ["has pictures of 96 x 32", "7 frames for its 8", video.name, "shape [6]"]
    assert_bad(old_root, out, options, dict(enumerate(reasons)))


def test_an_episode_that_a_camera_missed_is_bad(root, out):
    edit_tables(root, EPISODES, **changed(f"videos/{CAMERAS[1]}/file_index", 2, None))
    assert_bad(root, out, [], {2: f"--exclude {CAMERAS[1]}"})


def test_an_episode_that_is_listed_twice_is_refused(old_root, out):
    lines = (path := old_root / "meta/episodes.jsonl").read_text().splitlines(keepends=True)
    path.write_text("".join([*lines, lines[1]]))
    assert "lists it more than once" in refusal("lerobot", old_root, out, "--dry-run")


@pytest.mark.parametrize("options", [[], ["--in-place"]])
def test_video_that_cannot_be_copied_is_encoded(old_root, out, options):
    film(old_root, 1, frames(1, 8), ("mpeg2video", {}))
    for more in (["--dry-run"], []):
        said = refusal("lerobot", old_root, out, "--codec", "copy", *options, *more)
        assert "episode_000001.mp4 can't be copied: it is mpeg2video" in said
    assert "0 bad" in run("lerobot", old_root, out, "--dry-run", *options).output
    said = run("lerobot", old_root, out.with_name("first"), *options).output
    assert "In 1 of 5 samples, a camera can't be" in said and "it is mpeg2video" in said
    assert_whole(packed("lerobot", old_root, out.with_name("second"), *options))


@pytest.mark.parametrize("options", [[], ["--in-place"]])
def test_rows_are_found_in_whichever_file_has_them(root, out, options):
    (root / "data/chunk-000/file-001.parquet").rename(root / "data/chunk-000/file-007.parquet")
    said = run("lerobot", root, out, "--dry-run", *options).output
    assert "0 bad" in said and "not used" not in said
    assert_whole(packed("lerobot", root, out, *options))


def test_long_groups_are_copied_with_advice(tmp_path, out):
    encoder = ("libx264", {"g": "250", "preset": "ultrafast"})
    root = write_dataset(tmp_path / "data", [70], lambda *_: draw(0, 0, 0), encoder=encoder)
    assert "has one for 70 frames" in run("lerobot", root, out).output


def test_a_dataset_on_a_web_server_needs_no_listing(old_root, out):
    files = {
        f"/{path.relative_to(old_root)}": path.read_bytes()
        for path in old_root.rglob("*.*")
        if path.is_file()
    }
    with FileServer(files) as server:
        assert_whole(packed("lerobot", server.endpoint, out))


def test_rows_that_no_file_has_are_missed(root, out):
    (root / "data/chunk-000/file-001.parquet").unlink()
    assert_bad(root, out, [], dict.fromkeys([2, 3], "file-001.parquet does not exist"))


@WAYS
def test_shapes_and_types_are_those_of_the_files(root, out, options):
    def edit(info):
        info["features"][CAMERAS[0]]["shape"] = [480, 640, 3]
        info["features"]["action"]["shape"] = [7]
        info["features"]["observation.state"]["dtype"] = "int64"

    edit_info(root, edit)
    said = run("lerobot", root, out, "--dry-run", *options).output
    assert "action is stored as float32 [6], though meta/ says float32 [7]" in said
    assert "as pictures of 96 x 64, though meta/ says pictures of 640 x 480" in said
    pack = packed("lerobot", root, out, *options)
    assert pack.schema[TOP] == pack.schema[WRIST] and shown(pack[1][TOP]) == shown(frames(1, 8))
    np.testing.assert_array_equal(pack[1]["observation_state"], np.sin(pack[1]["action"]))


@WAYS
def test_a_camera_that_was_never_recorded_is_left_out_aloud(root, out, options):
    edit_info(root, lambda info: info["features"].update(side=info["features"][CAMERAS[0]]))
    assert "side is left out" in run("lerobot", root, out, "--dry-run", *options).output
    assert_whole(pack := packed("lerobot", root, out, *options))
    assert "side" not in pack.schema


def test_videos_may_lie_behind_a_link(root, out):
    (root / "videos").symlink_to((root / "videos").rename(root.with_name("disk")))
    assert_whole(packed("lerobot", root, out))


@pytest.mark.parametrize("options", [[], ["--in-place"]])
def test_features_can_be_excluded(root, out, options):
    names = ["--exclude", WRIST, "--exclude", "*index", "--exclude", "timestamp"]
    pack = packed("lerobot", root, out, *names, *options)
    assert set(pack.schema) == {TOP, "observation_state", "action", "next_done"}
    assert shown(pack[1][TOP]) == shown(frames(1, 8)) and pack.meta(1)["task"]

    shutil.rmtree(root / "videos")
    assert f"--exclude {CAMERAS[0]}" in refusal("lerobot", root, out.with_name("blind"), *options)
    pack = packed("lerobot", root, out.with_name("blind"), "--exclude", "*.images.*", *options)
    assert len(pack) == 5 and TOP not in pack.schema


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_a_job_ends_with_what_it_made_and_what_it_left(root, out, options):
    edit_tables(root, "data/*/*", grasped=lambda table: [True] * len(table))
    edit_tables(root, EPISODES, success=lambda table: [True] * len(table))
    unlisted = pq.ParquetFile(root / "data/chunk-001/file-000.parquet").read()
    pq.write_table(unlisted, root / "data/chunk-001/file-001.parquet")
    edit_tables(root, "data/chunk-001/*1.parquet", episode_index=lambda table: [5] * len(table))
    (root / "meta/modality.json").write_text("{}")
    said = run("lerobot", root, out, "--exclude", CAMERAS[1], *options).output
    assert "  next.done: the field next_done (bool)\n" in said
    assert said.rstrip().splitlines()[-7:] == [
        f"Features not used: {CAMERAS[1]}",
        "Columns of data/ not used: grasped",
        "Columns of meta/episodes not used: success",
        "Files not used:",
        "  3 .mp4, such as 'file-000.mp4'",
        "  1 .json: 'modality.json'",
        "  1 .parquet: 'file-001.parquet'",
    ]


def millimetres(episode, frame):
    """A near thing before a far wall."""
    return np.tile(np.repeat([400 + 100 * episode + 10 * frame, 9000], 48), (64, 1)).astype("u2")


def add_depth(old_root, dtype, **info):
    feature = {"dtype": dtype, "shape": [64, 96, 1], "info": {"is_depth_map": True, **info}}
    edit_info(old_root, lambda info: info["features"].update({DEPTH_KEY: feature}))


def add_depth_videos(old_root, picture_of, encoder=LOSSLESS, **info):
    add_depth(old_root, "video", **{f"video.{name}": value for name, value in info.items()})
    for number, length in enumerate(LENGTHS):
        path = old_root / f"videos/chunk-{number // 2:03d}/{DEPTH_KEY}/episode_{number:06d}.mp4"
        write_video(path, [picture_of(number, frame) for frame in range(length)], *encoder)


def add_depth_images(old_root, picture_of, form="TIFF", **info):
    def cell(row):
        picture = picture_of(row["episode_index"], row["frame_index"])
        Image.fromarray(picture).save(file := io.BytesIO(), form)
        return {"bytes": file.getvalue(), "path": None}

    add_depth(old_root, "image", **info)
    edit_tables(old_root, "data/*/*", **{DEPTH_KEY: lambda t: list(map(cell, t.to_pylist()))})


def logarithmic(*at):
    """By LeRobot's defaults: from 1 cm to 10 m, shifted by 3.5 m."""
    share = np.log((millimetres(*at) + 3500) / 3510) / np.log(13_500 / 3510)
    return np.rint(4095 * share).astype("u2")


def linear(*at):
    return millimetres(*at) // 5


@WAYS
@pytest.mark.parametrize(
    ("add", "picture_of", "info", "error"),
    [
        (add_depth_videos, logarithmic, {}, 2),
        (add_depth_videos, linear, {"depth_min": 0, "depth_max": 20.475, "use_log": False}, 0),
        (add_depth_images, millimetres, {"form": "PNG", "is_depth_map": False}, 0),
        (add_depth_images, lambda *at: millimetres(*at).astype("f4") / 1000, {}, 0),
        (add_depth_images, lambda *at: millimetres(*at).astype("f4"), {"depth_unit": "mm"}, 0),
    ],
)
def test_depth_is_kept_in_millimetres(old_root, out, add, picture_of, info, error, options):
    add(old_root, picture_of, **info)
    said = run("lerobot", old_root, out, "--dry-run", *options).output
    assert "0 bad" in said and "millimetres" in said
    pack, step = packed("lerobot", old_root, out, *options), 2 if "--size" in options else 1
    assert pack.schema[DEPTH] == Frames("uint16", (64 // step, 96 // step), codec="zstd")
    for number, length in enumerate(LENGTHS):
        wanted = np.array([millimetres(number, frame) for frame in range(length)], int)
        np.testing.assert_allclose(pack[number][DEPTH], wanted[:, ::step, ::step], 0, error)


def test_depth_of_eight_bits_is_only_a_picture(old_root, out):
    add_depth_videos(old_root, lambda *at: draw(0, *at), H264)
    said = run("lerobot", old_root, out, "--dry-run").output
    assert "is stored as pictures of 96 x 64, though meta/ says depth" in said
    assert shown(packed("lerobot", old_root, out)[1][DEPTH]) == shown(frames(1, 8))


def test_the_presets_serve_depth(old_root, out):
    add_depth_images(old_root, millimetres)
    pack = packed("lerobot", old_root, out)
    (batch,) = Stream(pack, Config.load("episodes_train", shuffle=False))
    np.testing.assert_array_equal(batch[DEPTH][7], [millimetres(1, 1), millimetres(1, 2)])

    tokenizer = {"stages.tokenize.tokenizer": lambda text: list(text.encode())}
    (batch,) = Stream(pack, Config.load("policy_train", shuffle=False, **tokenizer))
    assert batch[DEPTH].shape == (26, 224, 224)
    assert batch[DEPTH].numpy()[7, [0, 112, 112], [0, 50, 200]].tolist() == [0, 520, 9000]
