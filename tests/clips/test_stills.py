"""Still images as clips of one frame, and the pictures that only come with a corpus."""

import io

import numpy as np
import pytest
from PIL import Image

import streamdata as sd
from tests.clips.files import column, noise, sound, write_files, write_tar
from tests.codecs.footage import moving, psnr
from tests.sources.commands import packed, refusal, rows

PIXELS = moving(1, (45, 63, 3))[0]


def image(pixels=PIXELS, form="png", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), form, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "options", [[], ["--in-place"], ["--fps", "10"], ["--codec", "video=copy"]]
)
@pytest.mark.parametrize("form", ["folder", "tar"])
def test_images_beside_videos_are_clips_of_one_frame(made, tmp_path, form, options):
    files = {"a.mp4": made["copyable.mp4"], "b.png": image(), "b.txt": "a cat", "a.txt": "a flash"}
    files["more/c.JPG"] = image(form="jpeg", quality=98)
    place = tmp_path / ("in.tar" if form == "tar" else "in")
    (write_tar if form == "tar" else write_files)(place, files)
    pack = packed("clips", place, tmp_path / "pack", *options)
    assert column(pack, "text") == {"a": "a flash", "b": "a cat", "more/c": None}
    assert pack["b"].keys() == {"video"} and pack["a"].keys() == {"video", "audio"}
    for name in ("b", "more/c"):
        (frame,) = pack[name]["video"]
        assert frame.shape == PIXELS.shape and psnr(frame, PIXELS) > 32


@pytest.mark.parametrize(
    "keys",
    [{}, {"fps": 8}, {"fps": 60}, {"fps": 16, "window": 9, "clips": 1, "shuffle": True}],
)
def test_an_image_is_one_frame_at_any_rate(made, tmp_path, keys):
    root = write_files(tmp_path / "in", {"a.mp4": made["copyable.mp4"], "b.png": image()})
    pack = packed("clips", root, tmp_path / "pack")
    (batch,) = sd.Stream(pack, sd.Config(batch_size=2, **keys))
    at = batch["sample_id"].index("b")
    assert batch["length"][at] == 1 and not batch["audio_present"][at]
    assert psnr(batch["video"][at, 0, :45, :63].numpy(), PIXELS) > 32
    assert batch["audio"].shape[1] == batch["audio_lengths"].max()


def test_an_image_stays_one_in_a_copy_at_another_rate(tmp_path):
    pack = packed("clips", write_files(tmp_path / "in", {"a.png": image()}), tmp_path / "pack")
    sd.convert(pack, tmp_path / "small", fps=10, size="20", progress=False, workers=0)
    (batch,) = sd.Stream(tmp_path / "small", sd.Config(fps=8))
    assert batch["video"].shape == (1, 1, 20, 28, 3)


def test_an_image_is_stored_as_it_is_shown(tmp_path):
    turned, grey = Image.Exif(), PIXELS[..., 0]
    turned[0x0112] = 6
    half_clear = np.dstack([PIXELS, np.where(grey > 128, 255, 0).astype(np.uint8)])
    files = {"turned.png": image(exif=turned), "clear.webp": image(half_clear, "webp", lossless=1)}
    root = write_files(tmp_path / "in", files | {"deep.png": image(grey.astype(np.uint16) * 257)})
    pack = packed("clips", root, tmp_path / "pack", "--codec", "video=zstd")
    assert list(pack.schema) == ["video"]
    np.testing.assert_array_equal(pack["turned"]["video"][0], np.rot90(PIXELS, -1))
    np.testing.assert_array_equal(pack["deep"]["video"][0], np.dstack([grey] * 3))
    wanted = np.where(half_clear[..., 3:], PIXELS, 255)
    np.testing.assert_array_equal(pack["clear"]["video"][0], wanted)
    small = packed("clips", root, tmp_path / "small", "--grey", "--size", "20x10")
    assert small["deep"]["video"].shape == (1, 10, 20)


def test_pictures_that_come_with_videos_are_no_clips(made, tmp_path):
    extras = ["a.jpg", "A.png", "a.mp4.jpg", "a-thumb.jpg", "a_poster.png", "cover.jpg", "a/01.jpg"]
    names = [*(f"dogs/{name}" for name in extras), "thumbnails/a.jpg", "figure.png", "x/a/1.jpg"]
    files = dict.fromkeys([*names, "dogs/b.png", "images/a.png"], image())
    root = write_files(tmp_path / "in", files | {"dogs/a.mp4": made["silent.mp4"]})
    pack = packed("clips", root, tmp_path / "pack")
    assert list(rows(pack)) == ["dogs/a", "dogs/b", "images/a"]
    assert len(pack["dogs/a"]["video"]) == 100


def test_a_corpus_of_sound_or_of_tars_gets_no_video_from_its_pictures(tmp_path):
    speech = {f"book/{n}.wav": sound(noise(n)) for n in range(2)}
    art = dict.fromkeys(["book/cover.jpg", "book/Moby Dick.jpg", "spectra/0.png"], image())
    pack = packed("clips", write_files(tmp_path / "in", speech | art), tmp_path / "pack")
    assert list(pack.schema) == ["audio"] and list(rows(pack)) == ["book/0", "book/1"]
    write_tar(write_files(tmp_path / "tars", art) / "0.tar", speech | art)
    assert rows(packed("clips", tmp_path / "tars", tmp_path / "other")) == rows(pack)


def test_many_images_hide_no_sound_of_a_few_videos(made, tmp_path):
    files = {f"{n:03d}.png": image(PIXELS[:16, :16]) for n in range(70)}
    files |= {"000a.mp4": made["copyable.mp4"], "z.mp4": made["silent.mp4"]}
    assert "audio" in packed("clips", write_files(tmp_path / "in", files), tmp_path / "out")["000a"]


@pytest.mark.parametrize(
    "table",
    [
        "path,text\na.mp4,one\ncover.png,two\n",
        "video_path,image_path,caption\na.mp4,cover.png,one\n,cover.png,two\n",
    ],
)
def test_a_table_may_list_any_image(made, tmp_path, table):
    files = {"a.mp4": made["silent.mp4"], "a.png": image(), "cover.png": image(), "t.csv": table}
    pack = packed("clips", write_files(tmp_path, files) / "t.csv", tmp_path / "pack")
    assert column(pack, "source_frames") == {"a": 100, "cover": 1}
    assert column(pack, "text") == {"a": "one", "cover": "two"}


@pytest.mark.parametrize("data", [b"<html>", image()[:-200]], ids=["other", "cut"])
def test_a_bad_image_is_named(tmp_path, data):
    root = write_files(tmp_path / "in", {"a.png": image(), "b.png": data})
    assert "b.png" in refusal("clips", root, tmp_path / "pack")
    assert list(rows(packed("clips", root, tmp_path / "pack", "--skip-bad"))) == ["a"]
