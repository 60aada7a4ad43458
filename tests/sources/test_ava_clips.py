import csv
import os
import shutil
import subprocess
import sys

import cv2
import fsspec
import numpy as np
import pytest

from tests.packs.writing import shard_times
from tests.sources.commands import assert_same, packed, refusal, rows, run, skipped
from tests.sources.corpora import make_ava_jpegs, write_csv

FIRST, LAST = "-vid_000000_0960_1020:1", "-vid_000001_0960_1020:2"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "ava"


@pytest.fixture
def tracks(root):
    return make_ava_jpegs(root)


def table(root):
    with open(root / "csv/train_orig.csv") as file:
        return list(csv.reader(file))


def jpeg(root, track, time):
    return root / "clips_videos/train" / track[:11] / track / f"{time:.2f}.jpg"


def assert_holds(pack, tracks):
    assert list(rows(pack)) == list(tracks)
    for name, track in tracks.items():
        np.testing.assert_array_equal(pack[name]["faces"], track["faces"])
        np.testing.assert_array_equal(pack[name]["labels"], track["labels"])
        np.testing.assert_array_equal(pack[name]["audio"], np.pad(track["audio"], (0, 640)))


def test_faces_labels_and_sound_are_stored_exactly(root, tracks, url):
    pack = packed("ava", root, url, "--layout", "tar")
    assert_holds(pack, tracks)
    row = rows(pack)[FIRST]
    assert (row["group"], row["video_id"]) == ("-vid_000000_0960_1020", "-vid_000000")
    assert (row["dataset"], row["source_fps"], row["start_sec"]) == ("ava", 25, 999.8)
    assert row["speaking_ratio"] == tracks[FIRST]["labels"].mean()
    assert pack[FIRST]["boxes"][5].tolist() == [5, 1000.0, 0.25, 0.125, 0.75, 0.875]


def test_the_source_may_lie_on_s3(root, tracks, s3_url, tmp_path):
    fsspec.filesystem("s3").put(str(root), s3_url, recursive=True)
    assert_holds(packed("ava", s3_url, tmp_path / "pack"), tracks)


def test_headerless_tables_of_each_video(root, tracks, tmp_path):
    for video in ("-vid_000000", "-vid_000001"):
        body = [row[:8] for row in table(root) if row[0] == video]
        write_csv(root / f"ava_activespeaker_train_v1.0/{video}-activespeaker.csv", body)
    shutil.rmtree(root / "csv")
    assert_holds(packed("ava", root, tmp_path / "pack"), tracks)


def test_the_validation_tarball_is_val_despite_its_name(tmp_path):
    tracks = make_ava_jpegs(tmp_path, videos=1, split="val")
    with open(tmp_path / "csv/val_orig.csv") as file:
        body = [row[:8] for row in csv.reader(file)][1:]
    shutil.rmtree(tmp_path / "csv")
    write_csv(tmp_path / "ava_activespeaker_test_v1.0/-vid_000000-activespeaker.csv", body)
    write_csv(tmp_path / "ava_activespeaker_train_v1.0/other-activespeaker.csv", body[:1])
    assert_holds(packed("ava", tmp_path, tmp_path / "pack", "--split", "val"), tracks)
    assert "only train, val" in refusal("ava", tmp_path, tmp_path / "no", "--split", "test")


def test_a_table_saved_by_a_german_spreadsheet(root, tracks, tmp_path):
    clean, path = packed("ava", root, tmp_path / "clean"), root / "csv/train_orig.csv"
    text = path.read_text().replace(",", ";").replace(".", ",").replace("1000,", "1.000,")
    path.write_text("Gesichter\n\n" + text.replace("label;", "LABEL ;"), "utf-16", newline="\r\n")
    assert_same(packed("ava", path, tmp_path / "pack"), clean)


def write_loader(root, tracks):
    (root / "csv/train_orig.csv").unlink()
    body = [[name, len(t["labels"]), 25.0, t["labels"].tolist(), 0] for name, t in tracks.items()]
    write_csv(root / "csv/train_loader.csv", body, delimiter="\t")


def test_a_loader_table_and_folders_as_other_tools_leave_them(root, tracks, tmp_path):
    write_loader(root, tracks)
    for path in list(root.glob("clips_*/train/*/*")):
        path.rename(path.parent.parent / path.name.replace(":", "_"))
    (root / "clips_videos/train/A").mkdir()
    (root / "clips_videos/train" / FIRST.replace(":", "_") / "._1.00.jpg").write_text("stub")
    pack = packed("ava", root, tmp_path / "pack")
    assert_holds(pack, tracks)
    assert rows(pack)[FIRST]["start_sec"] == 999.8


@pytest.mark.parametrize("loader", [False, True])
def test_a_gap_is_filled_and_shifts_nothing(root, tracks, tmp_path, loader):
    track, kept = tracks[FIRST], np.r_[0:4, 6:13]
    gone = [f"{time:.2f}" for time in track["times"][4:6]]
    for time in gone:
        jpeg(root, FIRST, float(time)).unlink()
    body = [row for row in table(root) if not (row[7] == FIRST and row[1] in gone)]
    write_csv(root / "csv/train_orig.csv", body)
    if loader:
        write_loader(root, {FIRST: {"labels": track["labels"][kept]}})
    sample = packed("ava", root, tmp_path / "pack")[FIRST]
    shown = np.r_[0:4, 3, 6, 6:13]
    np.testing.assert_array_equal(sample["faces"], track["faces"][shown])
    np.testing.assert_array_equal(sample["labels"], track["labels"][shown])
    if not loader:
        assert sample["boxes"][:, 0].tolist() == kept.tolist()


def test_a_track_of_one_frame_is_packed(root, tmp_path):
    make_ava_jpegs(root, videos=1, tracks=1, frames=0)
    sample = packed("ava", root, tmp_path / "pack")[0]
    assert (len(sample["faces"]), len(sample["audio"])) == (1, 640)


def test_wasd_is_told_by_its_ids(root, tracks, tmp_path):
    name = "G0CArrOND6I_21-49_0000_0060:1"
    for path in list(root.glob(f"clips_*/train/*/{FIRST}*")):
        os.renames(path, path.parents[1] / "G0CArrOND6I_21-49" / path.name.replace(FIRST, name))
    write_loader(root, {name: tracks[FIRST]})
    row = rows(packed("ava", root, tmp_path / "pack"))[name]
    assert (row["dataset"], row["video_id"]) == ("wasd", "G0CArrOND6I_21-49")


def test_options_shape_the_pack_and_are_recorded(root, tracks, tmp_path):
    options = "--face-size", 32, "--color", "--sample-rate", 8000
    pack = packed("ava", root, tmp_path / "pack", *options)
    face = cv2.resize(cv2.imread(str(jpeg(root, FIRST, 999.8)))[..., ::-1], (32, 32))
    np.testing.assert_array_equal(pack[FIRST]["faces"][0], face)
    assert len(pack[FIRST]["audio"]) == 13 * 320
    recorded = {"kind": "ava", "face_size": 32, "color": True, "margin": 0, "sample_rate": 8000}
    assert pack.attrs["source"].items() >= recorded.items()
    assert "already cropped" in refusal("ava", root, "x", "--margin", 0.2, "--media", "clips")


def test_several_splits_need_a_choice(root, tracks, tmp_path):
    held_out = make_ava_jpegs(root, videos=1, split="val")
    assert "train, val. Choose with --split" in refusal("ava", root, tmp_path / "pack")
    assert "no split 'test'" in refusal("ava", root, tmp_path / "pack", "--split", "test")
    assert_holds(packed("ava", root, tmp_path / "pack", "--split", "dev"), held_out)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-300])


@pytest.mark.parametrize(
    ("pattern", "damage", "reason"),
    [
        (f"clips_videos/*/*/{LAST}/1000.00.jpg", os.remove, "1000.00.jpg does not exist"),
        (f"clips_videos/*/*/{LAST}/1000.00.jpg", truncate, "1000.00.jpg is truncated"),
        (f"clips_videos/*/*/{LAST}", shutil.rmtree, "is missing or has no JPEGs"),
        (f"clips_audios/*/*/{LAST}.wav", os.remove, ".wav does not exist"),
        (f"clips_audios/*/*/{LAST}.wav", truncate, ".wav is truncated"),
        (f"clips_audios/*/*/{LAST}.wav", lambda path: path.write_text("?"), "is no audio file"),
    ],
)
def test_a_bad_track_stops_the_run_or_is_reported(root, tracks, tmp_path, pattern, damage, reason):
    damage(*root.glob(pattern))
    message = refusal("ava", root, tmp_path / "pack")
    assert LAST in message and reason in message
    del tracks[LAST]
    assert_holds(packed("ava", root, tmp_path / "pack", "--skip-bad"), tracks)
    assert [LAST in line and reason in line for line in skipped(tmp_path / "pack")] == [True]


def test_a_loader_track_with_a_missing_jpeg_is_refused(root, tracks, tmp_path):
    write_loader(root, tracks)
    jpeg(root, FIRST, 1000).unlink()
    assert "12 images for 13 labels" in refusal("ava", root, tmp_path / "pack")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({6: "MUMBLING"}, "the label 'MUMBLING' is none"),
        ({1: "9990.00"}, "this follows a gap"),
        ({1: "-1"}, "the timestamp is negative"),
        ({0: "other", 1: "1001"}, "its rows name several videos"),
        ({6: "SPEAKING_AUDIBLE"}, "another row has this time"),
        ({0: "..", 7: "x:1"}, "Video id '..' can't be part of a file name"),
    ],
)
def test_a_bad_row_is_named_before_any_work(root, tracks, tmp_path, changes, reason):
    body = table(root)
    model = next(row for row in body if row[6] == "NOT_SPEAKING")
    write_csv(root / "csv/train_orig.csv", [*body, [changes.get(*x) for x in enumerate(model)]])
    assert f"train_orig.csv, row {len(body) + 1}: {reason}" in refusal("ava", root, tmp_path / "p")
    assert not (tmp_path / "p").exists()
    assert len(packed("ava", root, tmp_path / "p", "--skip-bad")) == 3 + (7 in changes)


def test_a_dry_run_checks_paths_and_estimates_without_decoding(root, tracks, tmp_path):
    truncate(jpeg(root, FIRST, 1000))
    result = run("ava", root, tmp_path / "pack", "--dry-run")
    assert result.exit_code == 0 and "Would pack 4 samples, about 747 kB; 0 bad.\n" in result.output
    jpeg(root, LAST, 1000).unlink()
    message = refusal("ava", root, tmp_path / "pack", "--dry-run")
    assert "1000.00.jpg does not exist" in message and "3 samples" in message
    assert not (tmp_path / "pack").exists()


def test_a_run_goes_on_once_a_missing_file_is_restored(root, tmp_path):
    make_ava_jpegs(root, frames=3)
    large, away = ("--face-size", 1200), jpeg(root, LAST, 999.8)  # Large enough for several units.
    whole = packed("ava", root, tmp_path / "whole", *large, "--workers", 2)
    away.rename(tmp_path / "away")
    refusal("ava", root, tmp_path / "pack", *large)
    (tmp_path / "away").rename(away)
    finished = shard_times(tmp_path / "pack")
    assert_same(packed("ava", root, tmp_path / "pack", *large), whole)
    assert finished and shard_times(tmp_path / "pack").items() >= finished.items()


def test_jpegs_and_wavs_need_neither_torch_nor_ffmpeg(root, tracks, tmp_path):
    code = "import sys; sys.modules.update(torch=None, torchcodec=None)\n"
    code += "from streamdata.cli import main; main()"
    command = [sys.executable, "-c", code, "pack", "ava", root, tmp_path / "pack"]
    assert "4 samples" in subprocess.check_output(command, text=True)
