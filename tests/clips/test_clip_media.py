"""What `pack clips` stores of video and sound, and when it copies, encodes, warns or refuses."""

from collections import Counter

import numpy as np
import pytest

import streamdata as sd
from streamdata.media import MediaFile, VideoReader
from streamdata.media.files import Demuxer
from streamdata.sources.corpora.clips import video_cutter
from tests.clips.files import RATE, column, noise, sound, write_files
from tests.media.clips import FLASH, beep_time, flash_frame
from tests.sources.commands import assert_same, packed, refusal, rows, run, skipped

VIDEOS = ["copyable.mp4", "old.mpg", "old.avi", "late_sound.mkv", "varying.mp4"]


def flash_and_beep(pack, key):
    sample, row = pack[key], rows(pack)[key]
    video = sample["video"] if sample["video"].ndim == 3 else sample["video"][..., 1]
    return flash_frame(video) / row["source_fps"], beep_time(sample["audio"], row["audio_rate"])


def decoded(data):
    with MediaFile(data) as file:
        return np.array([picture.rgb() for picture in VideoReader(file)])


def test_video_is_copied_where_it_can_be_and_encoded_where_not(made, tmp_path):
    root = write_files(tmp_path / "in", {f"{name}/v{name[-4:]}": made[name] for name in VIDEOS})
    said = run("clips", root, tmp_path / "pack").output
    assert "In 1 of 5 samples, the video can't be copied, and is encoded" in said
    pack = sd.open(tmp_path / "pack")
    assert [field.codec for field in pack.schema.values()] == ["copy", "copy"]
    np.testing.assert_array_equal(pack["copyable.mp4/v"]["video"], decoded(made["copyable.mp4"]))
    assert abs(pack["old.mpg/v"]["video"].astype(int) - decoded(made["old.mpg"])).mean() < 1.5
    assert pack["old.avi/v"]["video"].shape == decoded(made["old.avi"]).shape
    for key, seconds in column(pack, "source_duration").items():
        assert seconds == pytest.approx(4, abs=0.05), key
        assert flash_and_beep(pack, key) == pytest.approx((FLASH, FLASH), abs=0.03), key
    assert run("clips", root, tmp_path / "no", "--codec", "video=copy").exit_code == 1


@pytest.mark.parametrize(
    ("options", "codec", "shape"),
    [
        ("--grey", "copy", (100, 48, 64)),
        ("--size 48 --fps 25", "copy", (100, 48, 64, 3)),
        ("--size 24", "h264", (100, 24, 32, 3)),
        ("--size 20x30 --grey --fps 12.5", "h264", (50, 30, 20)),
        ("--fps 50 --codec video=none", None, (200, 48, 64, 3)),
        ("--codec video=jpeg --codec audio=none", "jpeg", (100, 48, 64, 3)),
    ],
)
def test_options_for_video(made, tmp_path, options, codec, shape):
    root = write_files(tmp_path / "in", {"v.mp4": made["copyable.mp4"]})
    pack = packed("clips", root, tmp_path / "pack", *options.split())
    assert (pack.schema["video"].codec, pack["v"]["video"].shape) == (codec, shape)
    assert flash_and_beep(pack, "v") == pytest.approx((FLASH, FLASH), abs=0.025)


def test_either_field_may_be_left_out(made, tmp_path):
    root = write_files(tmp_path / "in", {"v.mp4": made["copyable.mp4"], "a.mp3": made["sound.mp3"]})
    pack = packed("clips", root, tmp_path / "sound", "--no-video", "--sample-rate", 8000)
    assert dict(pack.schema) == {"audio": sd.Audio(8000, codec="flac")}
    assert [round(beep_time(pack[key]["audio"], 8000), 2) for key in "av"] == [FLASH, FLASH]
    pack = packed("clips", root, tmp_path / "video", "--no-audio")
    assert (list(pack.schema), list(rows(pack))) == (["video"], ["v"])
    assert "nothing to pack" in refusal("clips", root, tmp_path / "no", "--no-audio", "--no-video")
    assert "shorter side" in run("clips", root, tmp_path / "no", "--size", "96,96").output


def test_clips_may_be_video_sound_or_both_whatever_their_suffix(made, tmp_path):
    names = {"both.wav": "copyable.mp4", "silent.mp4": "silent.mp4", "sound.mp4": "sound.flac"}
    root = write_files(tmp_path / "in", {name: made[form] for name, form in names.items()})
    said = run("clips", root, tmp_path / "pack").output
    assert "In 1 of 3 samples, there is no audio. The first is 'silent'" in said
    pack = sd.open(tmp_path / "pack")
    assert column(pack, "source_frames") == {"both": 100, "silent": 100, "sound": None}
    assert column(pack, "audio_samples") == {"both": 64_000, "silent": None, "sound": 64_000}


def test_a_sound_file_takes_the_place_of_the_videos_own(made, tmp_path):
    files = {"v.mp4": made["copyable.mp4"], "V.WAV": sound(noise(0, 6))}
    said = run("clips", write_files(tmp_path / "in", files), tmp_path / "pack").output
    assert "the sound goes on for over 1 s after the video" in said
    (sample,) = sd.open(tmp_path / "pack")
    np.testing.assert_array_equal(sample["audio"], noise(0, 6)[: 4 * RATE])


SPANS = [(2.0, 3.0), (0.0, 4.2), (1.0, 2.8), (2.2, 2.6), (1.52, "")]


def excerpts(root, name, data):
    lines = [f"{name},{start},{end}\n" for start, end in SPANS]
    return write_files(root, {name: data, "t.csv": "path,start,end\n" + "".join(lines)}) / "t.csv"


@pytest.mark.parametrize("name", [*VIDEOS, "sound.mp3", "sound.flac"])
def test_excerpts_are_in_step_and_decode_their_file_once(made, tmp_path, monkeypatch, name):
    counts, decode = Counter(), Demuxer.decode

    def counting(demuxer, packet):
        counts[demuxer.stream.type] += 1
        return decode(demuxer, packet)

    table = excerpts(tmp_path, name, made[name])
    with MediaFile(made[name]) as file:
        packets = {kind: len(list(file.demuxer(kind).packets())) for kind in file.header().kinds}
    monkeypatch.setattr(Demuxer, "decode", counting)
    pack = packed("clips", table, tmp_path / "pack")
    assert all(counts[kind] <= count + 15 for kind, count in packets.items())
    assert len(pack) == len(SPANS)
    for key, row in rows(pack).items():
        assert row["group"] == name.partition(".")[0]
        assert row["source_duration"] == pytest.approx(
            min(row["end"] or 4, 4) - row["start"], abs=0.045
        )
        beep = beep_time(pack[key]["audio"], row["audio_rate"])
        assert beep == pytest.approx(FLASH - row["start"], abs=0.03)
        if "video" in pack.schema:
            assert flash_and_beep(pack, key)[0] == pytest.approx(beep, abs=0.03)


def test_overlaps_that_do_not_fit_in_memory_are_decoded_again(made, tmp_path, monkeypatch):
    table = excerpts(tmp_path, "v.mpg", made["old.mpg"])
    expected = packed("clips", table, tmp_path / "pack")
    monkeypatch.setattr(video_cutter, "_KEPT_BYTES", 30_000)
    assert_same(packed("clips", table, tmp_path / "again"), expected)


@pytest.mark.parametrize("name", ["copyable.mp4", "old.mpg", "sound.flac"])
def test_an_excerpt_beyond_its_file_spoils_no_other(made, tmp_path, name):
    text = f"path,start,end\n{name},1000,2000\n{name},3,5\n{name},4.2,\n{name},3.5,4\n{name},2,1\n"
    write_files(tmp_path, {name: made[name], "t.csv": text})
    pack = packed("clips", tmp_path / "t.csv", tmp_path / "pack", "--skip-bad")
    assert list(column(pack, "start").values()) == [3.5]
    *beyond, backwards = skipped(tmp_path / "pack")
    assert len(beyond) == 3 and all(f"{name} ends at 4.0" in reason for reason in beyond)
    assert "row 6" in backwards and "not after its start" in backwards


def test_each_bad_clip_is_named_with_its_reason(made, tmp_path):
    files = {
        "fine.mp4": made["copyable.mp4"],
        "empty.mp4": b"",
        "page.mp4": "<html>Not found</html>",
        "cut.mkv": made["late_sound.mkv"][:-20_000],
        "half.avi": made["old.avi"][:200_000],
        "twin.mp4": made["copyable.mp4"],
        "twin.mpg": made["old.mpg"],
        "._fine.mp4": "a stub",
    }
    root = write_files(tmp_path / "in", files)
    said = refusal("clips", root, tmp_path / "pack", "--dry-run")
    assert "Would pack 3 samples" in said and "empty.mp4 is empty" in said and "twin.mpg" in said
    pack = packed("clips", root, tmp_path / "pack", "--skip-bad", "--no-audio")
    assert list(rows(pack)) == ["fine"]
    causes = ["cut.mkv is truncated", "it is empty", "half.avi is trunc", "page.mp4 is", "Remove"]
    for cause, reason in zip(causes, skipped(tmp_path / "pack"), strict=True):
        assert cause in reason
