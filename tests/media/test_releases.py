"""What the releases of PyAV tell in different ways, or not at all, reads the same on each."""

import numpy as np
import pytest

from streamdata.errors import SampleError
from streamdata.format.video_values import why_not_copy
from streamdata.media import MediaFile, SoundReader, VideoReader, mp4_boxes
from streamdata.media.truncation import check_video_end
from tests.media.clips import FLASH, FPS, beep_time, flash_frame, packets
from tests.sources.corpora import ffmpeg


def test_a_title_that_is_not_utf8_is_no_error(master, tmp_path):
    ffmpeg("-i", master, "-t", 0.2, "-metadata", "title=cafe", path := tmp_path / "v.mp4")
    with MediaFile(path.read_bytes().replace(b"cafe", b"caf\xe9")) as file:
        assert len(VideoReader(file).times) == 5


@pytest.mark.parametrize("codec", ["libx264 -bf 0", "libx264 -bf 3", "mpeg4 -bf 2"])
def test_reordered_frames_in_an_avi_stay_with_their_sound(master, tmp_path, codec):
    ffmpeg("-i", master, "-c:v", *codec.split(), "-c:a", "pcm_s16le", path := tmp_path / "v.avi")
    with MediaFile(path) as file:
        video, sound = VideoReader(file), SoundReader(file)
        pictures = list(video)
        flash = video.start + pictures[flash_frame(np.stack([p.grey() for p in pictures]))].time
        beep = sound.start + beep_time(sound.whole()[0], sound.rate)
    assert (flash, beep) == pytest.approx((FLASH, FLASH), abs=0.003)


@pytest.mark.parametrize("flags", ["faststart", "frag_keyframe+empty_moov"])
def test_an_mp4_that_breaks_off_is_refused(master, tmp_path, flags):
    ffmpeg("-i", master, "-g", 25, "-movflags", flags, path := tmp_path / "v.mp4")
    with MediaFile(path) as file:
        check_video_end(file, 0, 4)
        SoundReader(file).whole()
    with MediaFile(path.read_bytes()[: packets(path, "v")[60][0] + 5]) as file:
        with pytest.raises(SampleError, match="truncated"):
            check_video_end(file, 0, 60 / FPS)
        with pytest.raises(SampleError, match="truncated"):
            SoundReader(file).whole()


def test_video_is_whole_in_an_mp4_that_lost_only_sound(master, tmp_path):
    ffmpeg("-i", master, "-vf", "trim=end=1", "-movflags", "faststart", path := tmp_path / "v.mp4")
    with MediaFile(path.read_bytes()[:-5]) as file:
        check_video_end(file, 0, 1)
        with pytest.raises(SampleError, match="truncated"):
            SoundReader(file).whole()


def test_settings_that_the_container_changes_midway_are_not_missed(master, tmp_path):
    for name, start, coder in [("a.flv", 0, "cavlc"), ("b.flv", 1, "cabac")]:
        timing = ["-ss", start, "-t", 1 + start, "-output_ts_offset", start]
        encoding = ["-an", "-c:v", "libx264", "-bf", 0, "-g", 10, "-coder", coder]
        ffmpeg("-i", master, *timing, *encoding, tmp_path / name)
    first, second = ((tmp_path / name).read_bytes() for name in ("a.flv", "b.flv"))
    (path := tmp_path / "joined.flv").write_bytes(first + second[13:])  # Without its header.
    assert "change midway" in why_not_copy(path)
    with MediaFile(path) as file:
        assert VideoReader(file).nearest(FLASH).grey()[20:].min() > 220


@pytest.mark.parametrize("count", [1, 2])
def test_an_mp4_tells_whether_its_settings_may_change(master, tmp_path, count):
    ffmpeg("-i", master, "-t", 0.2, path := tmp_path / "v.mp4")
    one = b"stsd\0\0\0\0\0\0\0\1"
    with MediaFile(path.read_bytes().replace(one, one[:-1] + bytes([count]), 1)) as file:
        assert mp4_boxes.has_several_descriptions(file.read) == (count == 2)
