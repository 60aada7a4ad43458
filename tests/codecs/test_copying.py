"""Video files as values: copied, or decoded and stored in another way."""

import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest
from torchcodec.decoders import VideoDecoder

import streamdata as sd
from streamdata.errors import SampleError
from streamdata.format.video_values import why_not_copy
from tests.codecs.footage import moving, psnr, stored_file, write_one
from tests.media.clips import output
from tests.packs import writing

COPIED = sd.Frames("uint8", (None, None, 3), codec="copy")
X265 = "log-level=none:pools=none:frame-threads=1:keyint=12:open-gop="
ENCODERS = {
    "h264": ("libx264", {"g": "12", "bf": "3", "b_strategy": "0", "sc_threshold": "0"}),
    "hevc": ("libx265", {"preset": "ultrafast", "x265-params": X265 + "0"}),
    "vp9": ("libvpx-vp9", {"g": "12", "cpu-used": "5", "auto-alt-ref": "1"}),
    "av1": ("libsvtav1", {"g": "12", "preset": "12", "svtav1-params": "lp=1"}),
}


def write_video(path, codec="h264", *, frames=40, shape=(64, 80, 3), rate=25, times=None, **more):
    """`more` are settings of the stream, and `options` among them replaces the encoder's."""
    encoder, options = ENCODERS.get(codec, (codec, {}))
    with av.open(str(path), "w") as container:
        stream = container.add_stream(encoder, rate, more.pop("options", options))
        stream.height, stream.width = shape[:2]
        for name, value in more.items():
            setattr(stream.codec_context, name, value)
        for number, picture in enumerate(moving(frames, shape)):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts = number if times is None else times[number]
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def decoded(path):
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments)], check=True)


@pytest.mark.parametrize(
    "name", ["h264.mp4", "h264.mkv", "h264.ts", "hevc.mp4", "hevc.ts", "vp9.webm", "av1.mp4"]
)
def test_a_copy_and_its_excerpts_hold_the_files_own_frames(tmp_path, name):
    path = write_video(tmp_path / name, name.partition(".")[0], rate=Fraction(30000, 1001))
    wanted, spans = decoded(path), [(0, 40), (0, 1), (5, 9), (7, 38), (12, 24), (39, 40)]
    with sd.Writer(tmp_path / "pack", {"x": COPIED}, layout="tar") as writer:
        for first, stop in spans:
            writer.add(f"{first}-{stop}", {"x": sd.Excerpt(path, first / 29.97, stop / 29.97)})
    pack = sd.open(tmp_path / "pack")
    for number, (first, stop) in enumerate(spans):
        np.testing.assert_array_equal(pack[number]["x"], wanted[first:stop])
        assert pack.meta(number)["source_fps"] == pytest.approx(30000 / 1001, rel=1e-3)
        plain = VideoDecoder(stored_file(pack, number, "x"), dimension_order="NHWC")
        for decoder in (plain, pack.decoder(number, "x", dimension_order="NHWC")):
            assert len(decoder) == stop - first
            assert decoder.metadata.average_fps == pytest.approx(29.97, rel=1e-3)
            for row in (-1, 0):
                assert psnr(decoder[row % len(decoder)].numpy(), wanted[first:stop][row]) > 45
            assert np.abs(decoder[:].numpy().astype(int) - wanted[first:stop]).max() <= 2
    assert len(stored_file(pack, "5-9", "x")) < 0.6 * len(stored_file(pack, "0-40", "x"))
    writing.assert_sound(tmp_path / "pack")


def test_packets_are_untouched(tmp_path):
    path = write_video(tmp_path / "a.mp4")
    (tmp_path / "b.mp4").write_bytes(stored_file(write_one(tmp_path / "p", COPIED, path), 0, "x"))
    packets = []
    for name in ("a.mp4", "b.mp4"):
        with av.open(str(tmp_path / name)) as container:
            packets.append([(bytes(packet), packet.is_keyframe) for packet in container.demux()])
    assert packets[0] == packets[1]


@pytest.mark.parametrize(
    ("codec", "settings"),
    [
        ("h264", {"colorspace": 1}),
        ("h264", {"colorspace": 1, "color_range": 2}),
        ("h264", {"pix_fmt": "yuv444p", "shape": (33, 47, 3)}),
        ("vp9", {"shape": (33, 47, 3), "colorspace": 9}),
    ],
)
@pytest.mark.parametrize("shape", [(None, None, 3), (None, None)])
def test_a_copy_has_the_colours_of_the_decoded_file(tmp_path, codec, settings, shape):
    path = write_video(tmp_path / "a.mkv", codec, frames=14, **settings)
    copy = write_one(tmp_path / "copy", sd.Frames("uint8", shape, codec="copy"), path.read_bytes())
    raw = write_one(tmp_path / "raw", sd.Frames("uint8", shape), str(path))
    writing.assert_same_samples(copy, raw)
    # Grey is the luma as it is stored, whatever the matrix.
    form = (
        ["-pix_fmt", "rgb24"] if shape[2:] else ["-vf", "scale=in_color_matrix=bt601,format=gray"]
    )
    shown = np.frombuffer(output("-i", path, *form, "-f", "rawvideo"), np.uint8)
    assert psnr(copy[0]["x"], shown.reshape(copy[0]["x"].shape)) > 45


def test_frames_that_an_edit_list_hides_stay_hidden(tmp_path):
    whole, cut = write_video(tmp_path / "a.mp4"), tmp_path / "cut.mp4"
    ffmpeg("-ss", 0.68, "-i", whole, "-c", "copy", cut)
    np.testing.assert_array_equal(
        write_one(tmp_path / "p", COPIED, cut)[0]["x"], decoded(whole)[17:]
    )


def two_sizes(path):
    shapes = [(64, 80, 3), (32, 48, 3)]
    parts = [write_video(path.with_name(f"{s[0]}.ts"), shape=s) for s in shapes]
    path.with_name("list").write_text("".join(f"file {part.name}\n" for part in parts))
    ffmpeg("-f", "concat", "-i", path.with_name("list"), "-c", "copy", "-f", "mpegts", path)


REFUSED = {
    "mjpeg, not H.264": lambda path: write_video(path, "mjpeg", pix_fmt="yuvj420p"),
    "change midway": two_sizes,
}


@pytest.mark.parametrize("reason", REFUSED)
def test_other_videos_are_refused_with_the_reason_and_can_be_encoded(tmp_path, reason):
    path = tmp_path / "odd.mp4"
    REFUSED[reason](path)
    assert reason in why_not_copy(path)
    with pytest.raises(SampleError, match=rf"'a'.*'x'.*odd\.mp4.*{reason}.*h264"):
        write_one(tmp_path / "copy", COPIED, path)
    encoded = write_one(tmp_path / "h264", sd.Frames("uint8", (None, None, 3), codec="h264"), path)
    assert len(encoded[0]["x"]) >= 40


def test_a_decoded_file_takes_any_rate(tmp_path):
    path = write_video(tmp_path / "a.mp4", rate=20)
    pack = write_one(tmp_path / "p", sd.Frames("uint8", (64, 80, 3)), sd.Excerpt(path, 1), fps=10)
    np.testing.assert_array_equal(pack[0]["x"], decoded(path)[20::2])


def test_a_file_that_changed_is_read_again(tmp_path):
    path = write_video(tmp_path / "a.mp4")
    assert why_not_copy(path) is None
    write_video(path, frames=7)
    assert len(write_one(tmp_path / "p", COPIED, path)[0]["x"]) == 7


def test_values_that_do_not_fit_are_refused_and_the_writer_goes_on(tmp_path):
    path, notes = write_video(tmp_path / "a.mp4"), tmp_path / "notes.mp4"
    notes.write_text("no video")
    small = write_video(tmp_path / "small.mp4", shape=(32, 48, 3))
    schema = {"x": sd.Frames("uint8", (64, 80, 3), codec="copy")}
    with sd.Writer(tmp_path / "pack", schema) as writer:
        for value, options, message in [
            (moving(3, (64, 80, 3)), {}, "takes a video file"),
            (tmp_path / "absent.mp4", {}, r"absent\.mp4 can't be read"),
            (notes, {}, r"notes\.mp4 is damaged"),
            (small, {}, "32 high and 48 wide"),
            (path, {"fps": 30}, "25 frames a second, not 30"),
            (sd.Excerpt(path, 1, 3), {}, r"ends at 1\.60 s"),
        ]:
            with pytest.raises(SampleError, match=f"Sample 'a': field 'x' .*{message}"):
                writer.add("a", {"x": value}, **options)
        writer.add("a", {"x": path}, fps=25)
    with pytest.raises(SampleError, match="start < end"):
        sd.Excerpt(path, 2, 1)
    assert len(sd.open(tmp_path / "pack")[0]["x"]) == 40
