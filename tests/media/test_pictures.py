"""Pixels are right for every range, depth and matrix, upright, and under their own labels."""

import av
import numpy as np
import pytest
from av.video.reformatter import ColorRange

from streamdata.errors import SampleError
from streamdata.media import MediaFile, VideoReader, pictures
from streamdata.media.looks import Look
from tests.media.clips import output, turn
from tests.sources.commands import packed, refusal
from tests.sources.corpora import ffmpeg, write_csv

# Six flat patches, which no chroma subsampling blurs in their middles.
COLOURS = np.array(
    [[[220, 30, 30], [30, 200, 40], [40, 50, 220]], [[5, 5, 5], [250, 250, 250], [200, 150, 120]]],
    np.uint8,
)
PICTURE = COLOURS.repeat(32, axis=0).repeat(32, axis=1)
RAW_RGB = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "96x64", "-i", "-"]


def first_picture(path):
    with MediaFile(path) as file:
        return VideoReader(file, keep_hdr=True).nearest(0)


def yuv(pixels, matrix, levels, codec="libx264 -qp 1"):
    tag = {"bt601": "smpte170m", "bt2020": "bt2020nc"}.get(matrix, matrix)
    scale = f"scale=out_color_matrix={matrix}:out_range={levels}:flags=accurate_rnd"
    return f"-vf {scale} -pix_fmt {pixels} -colorspace {tag} -color_range {levels} -c:v {codec}"


FORMS = {
    "untagged.mp4": "-pix_fmt yuv420p -qp 1",
    "709.mp4": yuv("yuv420p", "bt709", "tv"),
    "709_full.mp4": yuv("yuvj420p", "bt709", "pc"),
    "601_full.webm": yuv("yuv420p", "bt601", "pc", "libvpx-vp9 -lossless 1"),
    "240m_422.mkv": yuv("yuv422p", "smpte240m", "tv"),
    "709_10bit_full.mkv": yuv("yuv420p10le", "bt709", "pc"),
    "2020_hdr.mp4": yuv("yuv420p10le", "bt2020", "tv")
    + " -color_trc smpte2084 -color_primaries bt2020",
    "2020_constant.mkv": yuv("yuv420p", "bt2020", "tv").replace("bt2020nc", "bt2020c"),
    "ycgco_tag.mkv": "-pix_fmt yuv420p -colorspace ycgco -qp 1",
    "12bit_444.mkv": yuv("yuv444p12le", "bt709", "tv", "ffv1"),
    "jpeg.avi": "-c:v mjpeg -q:v 1",
    "rgb.mp4": "-c:v libx264rgb -qp 0",
    "rgba16.mov": "-c:v png -pix_fmt rgba64be",
    "interlaced.mp4": yuv("yuv420p", "bt709", "tv") + " -flags +ildct",
}


@pytest.mark.parametrize("name", FORMS)
def test_colours_come_back(tmp_path, name):
    ffmpeg(*RAW_RGB, *FORMS[name].split(), tmp_path / name, stdin=PICTURE.tobytes())
    picture = first_picture(tmp_path / name)
    np.testing.assert_allclose(picture.rgb()[16::32, 16::32].astype(int), COLOURS, atol=4)
    assert picture.grey()[48, [16, 48]].tolist() == pytest.approx([5, 250], abs=2)


@pytest.mark.parametrize("name", ["709.mp4", "709_full.mp4", "601_full.webm", "2020_hdr.mp4"])
def test_a_crop_has_the_pixels_of_the_whole(tmp_path, name):
    random = np.random.default_rng(0)
    noise = random.integers(0, 256, PICTURE.shape, np.uint8)
    ffmpeg(*RAW_RGB, *FORMS[name].split(), tmp_path / name, stdin=noise.tobytes())
    picture = first_picture(tmp_path / name)
    for top, left, height, width in random.integers([0, 0, 1, 1], [64, 96, 80, 110], (50, 4)):
        part = slice(top, top + height), slice(left, left + width)
        np.testing.assert_array_equal(picture.crop(*part), picture.rgb()[part])


@pytest.mark.parametrize("pixels", ["gray", "gray10le", "gray16le"])
def test_grey_video_keeps_its_levels(tmp_path, pixels):
    ramp = np.tile(np.arange(256, dtype=np.uint8), (8, 1))
    raw = ["-f", "rawvideo", "-pix_fmt", "gray", "-s", "256x8", "-i", "-"]
    ffmpeg(*raw, "-pix_fmt", pixels, "-c:v", "ffv1", tmp_path / "v.mkv", stdin=ramp.tobytes())
    picture = first_picture(tmp_path / "v.mkv")
    for image in (picture.grey(), picture.rgb()[..., 1]):
        np.testing.assert_allclose(image.astype(int), ramp, atol=1)


def turned(path, degrees, hflip=False):
    ffmpeg(*RAW_RGB, *FORMS["untagged.mp4"].split(), path, stdin=PICTURE.tobytes())
    return turn(path, degrees, hflip)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("hflip", [False, True])
def test_pictures_are_upright_as_ffmpeg_shows_them(tmp_path, degrees, hflip):
    path = turned(tmp_path / "v.mp4", degrees, hflip=hflip)
    image = first_picture(path).rgb()
    shown = np.frombuffer(output("-i", path, "-f", "rawvideo", "-pix_fmt", "rgb24"), np.uint8)
    assert image.shape == ((96, 64, 3) if degrees % 180 else (64, 96, 3))
    difference = image.astype(int) - shown.reshape(image.shape)
    assert abs(difference[16::32, 16::32]).max() <= 3


def test_a_slanted_video_is_refused_by_name(tmp_path):
    with pytest.raises(SampleError, match=r"v\.mp4 is to be shown turned by -?30 degrees"):
        first_picture(turned(tmp_path / "v.mp4", 30))


@pytest.fixture(scope="module")
def varying(tmp_path_factory):
    """Two seconds at 30 fps and two at 15. Returns the file, and which frames are bright."""
    path = tmp_path_factory.mktemp("varying") / "v.mp4"
    bright = np.arange(120) // 10 % 2
    frames = np.tile((30 + 200 * bright).astype(np.uint8)[:, None, None], (1, 16, 16))
    raw = ["-f", "rawvideo", "-pix_fmt", "gray", "-s", "16x16", "-r", 30, "-i", "-"]
    kept = ["-vf", r"select=lt(n\,60)+not(mod(n\,2))", "-vsync", "passthrough"]
    ffmpeg(*raw, "-f", "lavfi", "-i", "sine=d=4", *kept, path, stdin=frames.tobytes())
    return path, bright[[*range(60), *range(60, 120, 2)]]


def table_for(folder, video, labels, fps="", start=""):
    header = ["id", "visual_path", "labels", "fps", "start_sec"]
    write_csv(folder / "t.csv", [header, ["a", video, labels.tolist(), fps, start]])
    return folder / "t.csv"


@pytest.mark.parametrize(
    ("first", "fps", "start", "seconds"), [(0, "", "", 4), (0, 30, "", 4), (30, "", 1, 3)]
)
def test_labels_stay_on_their_frames_when_the_rate_varies(
    varying, tmp_path, first, fps, start, seconds
):
    table = table_for(tmp_path, varying[0], varying[1][first:], fps, start)
    sample = packed("manifest", table, tmp_path / "pack", "--face-size", 8)[0]
    np.testing.assert_array_equal(sample["faces"][:, 4, 4] > 128, sample["labels"])
    assert len(sample["labels"]) == pytest.approx(30 * seconds, abs=1)


def test_labels_that_fit_neither_frames_nor_moments_are_refused(varying, tmp_path):
    table = table_for(tmp_path, varying[0], varying[1][:70])
    assert "for 70 labels" in refusal("manifest", table, tmp_path / "pack")


@pytest.mark.parametrize("levels", [ColorRange.MPEG, ColorRange.JPEG, ColorRange.UNSPECIFIED])
@pytest.mark.parametrize("pixels", sorted(pictures.PLAIN_PIXELS))
def test_every_level_of_luma_is_the_grey_of_ffmpegs_scaler(pixels, levels, monkeypatch):
    frame = av.VideoFrame(258, 4, pixels)
    frame.color_range = levels
    for plane in frame.planes:
        plane.update(np.resize(np.arange(plane.line_size).astype(np.uint8), plane.buffer_size))
    converter = pictures.PictureConverter("it", (4, 258), Look())
    found = converter.convert(frame, "gray")
    monkeypatch.setattr(pictures, "PLAIN_PIXELS", set())
    assert np.array_equal(found, converter.convert(frame, "gray"))
    assert (found.min(), found.max()) == (0, 255)
