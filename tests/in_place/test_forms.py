"""Aspect, HDR, rates, channels and memory, whichever way a file is stored."""

import shutil
import subprocess
import sys

import av
import numpy as np
import pytest
import soundfile
import soxr

import streamdata as sd
from streamdata.errors import ConfigError
from streamdata.media import rates
from tests.codecs.footage import psnr
from tests.in_place import matrix
from tests.loading.packs import write_mixed
from tests.media.clips import output
from tests.sources.commands import packed, refusal
from tests.sources.corpora import ffmpeg

WAYS = pytest.mark.parametrize("way", [["--in-place"], [], ["--codec", "video=none"]], ids=str)


def one_file(tmp_path, name, *arguments, stdin=None):
    (tmp_path / "in").mkdir()
    ffmpeg(*arguments, tmp_path / "in" / name, stdin=stdin)
    return tmp_path / "in" / name


@WAYS
@pytest.mark.parametrize(("name", "aspect", "width"), [("a.mp4", "4/3", 86), ("a.mkv", "3/4", 48)])
def test_pixels_get_their_true_aspect(media, tmp_path, way, name, aspect, width):
    path = one_file(
        tmp_path, name, "-i", media / "x264.mp4", "-t", 0.2, "-an", "-vf", f"setsar={aspect}"
    )
    found = packed("clips", path.parent, tmp_path / "out", *way)[0]["video"]
    data = output("-i", path, "-s", f"{width}x48", "-pix_fmt", "rgb24", "-f", "rawvideo")
    assert found.shape == (5, 48, width, 3)
    assert psnr(found, np.frombuffer(data, np.uint8)) > 38


def pq(nits):
    power = (np.asarray(nits) / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


# Black, 18% grey, diffuse white and the peak, at the signal levels of ITU-R BT.2408.
GREYS = {"smpte2084": pq([0, 26, 203, 1000]), "arib-std-b67": np.array([0, 0.38, 0.75, 1])}


@WAYS
@pytest.mark.parametrize("curve", GREYS)
def test_hdr_is_tone_mapped_unless_its_stored_values_are_asked_for(tmp_path, way, curve):
    luma = np.tile(np.rint(64 + 876 * GREYS[curve]).repeat(16), (32, 1))
    frame = np.append(luma, np.full(luma.size // 2, 512)).astype("<u2").tobytes()
    raw = f"-f rawvideo -pix_fmt yuv420p10le -s 64x32 -i - -qp 1 -color_trc {curve}"
    path = one_file(tmp_path, "a.mp4", *raw.split(), "-colorspace", "bt2020nc", stdin=frame)
    mapped = packed("clips", path.parent, tmp_path / "a", *way)[0]["video"][0, 16, 8::16]
    np.testing.assert_allclose(mapped.T, [[0, 255 * (26 / 203) ** (1 / 2.4), 229, 255]] * 3, atol=3)
    kept = packed("clips", path.parent, tmp_path / "b", "--keep-hdr", *way)[0]["video"][
        0, 16, 8::16
    ]
    np.testing.assert_allclose(kept.T, [255 * GREYS[curve]] * 3, atol=3)


@pytest.mark.parametrize("name", ["varying.mp4", "still.mp4", "bursts.webm"])
def test_a_decoded_file_has_the_frames_of_a_copy_and_of_the_fps_filter(
    some, copied, tmp_path, name
):
    folder, decoded = some(name), ["--codec", "video=none", "--no-audio"]
    found = packed("clips", folder, tmp_path / "a", *decoded)[0]["video"]
    np.testing.assert_array_equal(found, copied[name.partition(".")[0]]["video"])
    if name != "bursts.webm":
        slow = packed("clips", folder, tmp_path / "b", *decoded, "--fps", 7)[0]["video"]
        wanted = matrix.pictures(folder / name, 7, matrix.SHAPE)
        assert len(slow) - len(wanted) in (0, 1)
        assert min(map(psnr, slow, wanted)) > 50


@WAYS
def test_a_last_frame_keeps_its_duration(tmp_path, way):
    (tmp_path / "in").mkdir()
    with av.open(str(tmp_path / "in/a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 10, {"bf": "0"}, width=32, height=32)
        frames = [
            av.VideoFrame.from_ndarray(np.full((32, 32), 20 * n, np.uint8), "gray")
            for n in range(10)
        ]
        packets = [packet for frame in [*frames, None] for packet in stream.encode(frame)]
        packets[-1].duration = 31
        container.mux(packets)
    video = packed("clips", tmp_path / "in", tmp_path / "out", *way)[0]["video"]
    np.testing.assert_allclose(video[:, 0, 0, 0], np.minimum(20 * np.arange(40), 180), atol=3)


@pytest.mark.parametrize(("count", "step"), [(1, 0.002), (20, 0.001), (10, 0.008)])
def test_bursts_do_not_set_the_rate(count, step):
    steady = np.arange(300) / 30
    bursts = [second + 1e-4 + step * np.arange(1, count + 1) for second in range(0, 10, 2)]
    kept = [t for t in steady if not any(b[0] < t < b[-1] + 0.005 for b in bursts)]
    assert rates.usual_rate(np.sort(np.concatenate([kept, *bursts]))) == pytest.approx(30, rel=0.02)


@pytest.mark.parametrize("way", [["--in-place"], [], ["--codec", "audio=flac"]], ids=str)
def test_channels_are_kept_or_picked(some, media, tmp_path, way):
    folder = some("flac.flac", "pcm24.wav", "vorbis.ogg")
    kept = packed("clips", folder, tmp_path / "a", "--channels", "keep", *way)
    wanted, _ = soundfile.read(media / "flac.flac", dtype="int16")
    np.testing.assert_array_equal(kept["flac"]["audio"], wanted)
    np.testing.assert_array_equal(*kept["pcm24"]["audio"].T)
    assert matrix.agreement(kept["vorbis"]["audio"][:144_000], wanted.astype(float)) > 20
    assert "pcm24.wav has 1 channels" in refusal(
        "clips", folder, tmp_path / "b", "--channels", 1, *way
    )
    (folder / "pcm24.wav").unlink()
    right = packed("clips", folder, tmp_path / "c", "--channels", 1, *way)
    np.testing.assert_equal(
        list(right), [{"audio": kept[k]["audio"][:, 1]} for k in ("flac", "vorbis")]
    )


def test_lossy_sound_is_copied_unless_a_rate_is_asked_for(some, media, tmp_path):
    folder = some("mp3.mp3", "opus.opus")
    pack = packed("clips", folder, tmp_path / "a")
    stored = (tmp_path / "a/shard-00001-000000-0000/audio.npy").stat().st_size
    assert stored < 1.3 * sum(path.stat().st_size for path in folder.iterdir())
    assert (
        pack.decoder("mp3", "audio").get_all_samples().data.mul(32768)[0].tolist()
        == pack["mp3"]["audio"].tolist()
    )
    assert (
        packed("clips", folder, tmp_path / "b", "--sample-rate", 8000).schema["audio"].codec
        == "flac"
    )
    shutil.rmtree(folder)
    pack = packed("clips", some("pcm24.wav"), tmp_path / "a", "--append")
    assert (len(pack), pack.schema["audio"].codec) == (3, "copy")


def test_a_writer_copies_sound_from_a_file(media, copied, tmp_path):
    schema = {
        "video": sd.Frames("uint8", (None, None, 3), codec="copy", optional=True),
        "audio": sd.Audio(codec="copy"),
    }
    part, tone = sd.Excerpt(media / "opus_vp9.webm", 1, 2), np.arange(999, dtype=np.int16)
    with sd.Writer(tmp_path, schema) as writer:
        writer.add("part", {"video": part, "audio": part})
        writer.add("file", {"audio": media / "mp3.mp3"})
        writer.add("array", {"audio": tone}, sample_rate=8000)
        with pytest.raises(sd.errors.SampleError, match=r"'audio'.*wma\.wma can't be copied.*flac"):
            writer.add("other", {"audio": media / "wma.wma"})
    pack, wanted = sd.open(tmp_path), copied.read("opus_vp9", start=1, end=2)["audio"]
    assert matrix.agreement(pack["part"]["audio"], wanted.astype(float)) > 50
    np.testing.assert_equal([pack["file"], pack["array"]], [copied["mp3"], {"audio": tone}])
    assert pack.meta("file")["audio_rms"] == copied.meta("mp3")["audio_rms"]


def test_convert_makes_a_small_training_copy(in_place, tmp_path):
    keys = ["x264", "turned", "opus"]
    small = {"size": 24, "fps": 12.5, "sample_rate": 16_000, "where": keys, "progress": False}
    sd.convert(in_place, tmp_path, **small)
    pack = sd.open(tmp_path)
    assert [field.codec for field in pack.schema.values()] == ["h264", "flac"]
    assert [pack[key]["video"].shape for key in keys[:2]] == [(38, 24, 32, 3), (38, 32, 24, 3)]
    wanted = in_place["x264"]["video"][1::2].reshape(-1, 24, 2, 32, 2, 3).mean(axis=(2, 4))
    assert psnr(pack["x264"]["video"][:37], wanted.round().astype(np.uint8)) > 30
    sound = soxr.resample(in_place["opus"]["audio"].astype(float), 48_000, 16_000)
    assert matrix.agreement(pack["opus"]["audio"], sound) > 60
    assert len(pack["x264"]["audio"]) == round(38 / 12.5 * 16_000)
    assert len(list(sd.Stream(pack, sd.Config(normalize={"audio": "loudness"}, batch_size=1)))) == 3
    with pytest.raises(ConfigError, match="codec copy"):
        sd.convert(in_place, tmp_path / "no", size=24, codec={"video": "copy"})


def test_convert_to_a_rate_keeps_what_a_config_of_that_rate_serves(tmp_path):
    write_mixed(tmp_path / "a")
    sd.convert(tmp_path / "a", tmp_path / "b", fps=10, progress=False)
    config = sd.Config(fps=10, batch_size=1, fields=["faces", "labels", "tokens"])
    pairs = zip(sd.Stream(tmp_path / "a", config), sd.Stream(tmp_path / "b", config), strict=True)
    for wanted, found in pairs:
        frames = int(wanted["length"])
        for name in ("faces", "labels"):
            assert found[name][:, :frames].equal(wanted[name])


PEAK = """
import resource, sys
from streamdata.cli import main
main(["pack", "clips", *sys.argv[1:]], standalone_mode=False)
unit = 1 if sys.platform == "darwin" else 1024
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)
"""


@pytest.mark.slow
def test_a_long_video_is_not_held_in_memory(tmp_path):
    noise = "-f lavfi -i nullsrc=s=160x120:r=25:d=2,noise=alls=60:allf=t -f lavfi -i sine=d=2"
    ffmpeg(*noise.split(), "-preset", "ultrafast", "-qp", 5, "-g", 25, tmp_path / "part.mp4")
    peaks, sizes = [], []
    for loops in (8, 70):
        (folder := tmp_path / f"in-{loops}").mkdir()
        ffmpeg("-stream_loop", loops, "-i", tmp_path / "part.mp4", "-c", "copy", folder / "a.mp4")
        command = [sys.executable, "-c", PEAK, folder, f"{folder}-out", "--layout", "both"]
        peaks.append(int(subprocess.check_output(command, stderr=subprocess.DEVNULL).split()[-1]))
        sizes.append((folder / "a.mp4").stat().st_size)
    assert np.diff(peaks) < 0.15 * np.diff(sizes)


@pytest.mark.parametrize("suffix", ["wav", "flac"])
@pytest.mark.parametrize("channels", [1, 2])
def test_lossless_sound_in_place_is_exact_and_no_packet_is_in_two_groups(
    tmp_path, suffix, channels
):
    sound = np.random.default_rng(0).integers(-32768, 32768, (70_001, channels), np.int16)
    (tmp_path / "in").mkdir()
    soundfile.write(path := tmp_path / "in" / f"a.{suffix}", sound, 16_000)
    pack = packed("clips", path.parent, tmp_path / "out", "--in-place", "--channels", "keep")
    assert np.array_equal(pack[0]["audio"].reshape(sound.shape), sound)
    assert len(pack.reader.groups["audio"].checksums) > 3
    assert pack.reader.source_bytes("audio").sum() < path.stat().st_size
