"""Containers, codecs and mishaps: in place, copied, and as FFmpeg plays them."""

import io
import struct
import tarfile

import av
import numpy as np
import pytest
import s3fs
from hypothesis import given, settings
from hypothesis import strategies as st

import streamdata as sd
from streamdata.media.mp4_headers import Mp4Headers
from streamdata.media.packets import PACKET
from streamdata.media.pyav import RELEASE
from streamdata.packs.integrity.verifying import verify
from tests.codecs.footage import psnr, stored_file
from tests.in_place import matrix
from tests.loading.packs import scored_frames, through
from tests.packs import writing
from tests.sources.commands import packed, run
from tests.sources.corpora import ffmpeg
from tools.services.minio import BUCKET

VIDEOS = [
    name for name in matrix.NAMES if "-vn" not in (matrix.IN_PLACE | matrix.STORED).get(name, "")
]
SOUNDS = [
    name for name in matrix.NAMES if "-an" not in (matrix.IN_PLACE | matrix.STORED).get(name, "")
]


def key_of(name):
    return name.partition(".")[0]


@pytest.mark.parametrize("name", VIDEOS)
def test_pictures_are_ffmpegs(media, copied, name):
    found, fps = copied[key_of(name)]["video"], copied.meta(key_of(name))["source_fps"]
    wanted = matrix.pictures(media / name, fps, found.shape[1:])
    assert fps == matrix.FPS
    # FFmpeg 5 drops the last frame of a file whose rate varies, and later ones don't.
    assert len(found) - len(wanted) in ((0, 1) if name in ("varying.mp4", "still.mp4") else (0,))
    # Releases differ in how they bring 10 bits of colour to 8. The next frame has under 30 dB.
    assert min(map(psnr, found, wanted)) > (35 if name == "ten_bits.mp4" else 50)


@pytest.mark.parametrize("name", SOUNDS)
def test_sound_is_ffmpegs_and_in_step(media, copied, name):
    found = copied[key_of(name)]["audio"]
    wanted = matrix.sound(media / name, copied.meta(key_of(name))["audio_rate"])
    assert name in VIDEOS or RELEASE < 17 or len(found) == len(wanted)
    assert (length := min(len(found), len(wanted))) > 0.98 * len(found)
    assert matrix.agreement(found[:length], wanted[:length]) > 50


def test_all_that_can_lie_in_place_does_and_the_rest_is_counted(media, in_place, copied, tmp_path):
    for name in matrix.NAMES:
        at = in_place.position(key_of(name))
        urls = {in_place.reader.source_url(field, at) for field in in_place[at]}
        assert urls == {None if name in matrix.STORED else str(media / name)}, name
    np.testing.assert_equal(list(in_place), list(copied))
    said = run("clips", media, tmp_path, "--in-place").output
    assert "In 2 of 34 samples, the video can't be read in place, and is stored" in said
    assert "In 2 of 34 samples, the sound can't be read in place, and is stored" in said


def test_a_scan_gives_the_index_of_a_copy(media, copied, tmp_path):
    scanned = packed("clips", media, tmp_path, "--in-place", "--scan", "--layout", "both")
    writing.assert_same_samples(scanned, copied)
    findings = verify(tmp_path, allow_external=True)
    assert (findings.damage, findings.unchecked) == ([], "")


@pytest.fixture(scope="module")
def elsewhere(media, minio):
    """In place on S3, from a folder and from a tar; and in a tar on disk."""
    with tarfile.open(tar := media.with_name("media.tar"), "w") as archive:
        for path in sorted(media.iterdir()):
            archive.add(path, path.name)
    system, url = s3fs.S3FileSystem(skip_instance_cache=True), f"s3://{BUCKET}/{media.parent.name}"
    system.put(str(media), f"{url}/media", recursive=True)
    system.put(str(tar), f"{url}/media.tar")
    places = [
        (f"{url}/media", f"{url}/a"),
        (f"{url}/media.tar", f"{url}/b"),
        (tar, tar.with_name("c")),
    ]
    return [packed("clips", source, out, "--in-place") for source, out in places]


CUTS = [
    {"window": 16, "context": 3, "jitter": True},
    {"window": 9, "clips": 2},
    {"window": 30, "fps": 10, "sample_rate": {"audio": 16_000}},
    {"window": 25, "fps": 25, "stages": [{"resize": {"field": "video", "size": 20}}]},
]


@pytest.mark.slow
@settings(max_examples=6)
@given(st.sampled_from(CUTS), st.integers(0, 99), st.integers(1, 2))
def test_batches_are_those_of_a_copy_from_every_place(
    copied, in_place, elsewhere, cut, seed, ranks
):
    keys = {"batch_size": 8, "collate": "pad", "shuffle": True, "seed": seed, "fps": 25}
    config, seat = sd.Config(**keys | cut), {"rank": ranks - 1, "world_size": ranks}
    wanted = matrix.digests(through("loader", copied, config, **seat))
    fronts = [("dataset", 0), ("stream", 2), ("loader", 0), ("stream", 0)]
    for pack, (front, workers) in zip(
        [in_place, *elsewhere], np.roll(fronts, seed, 0), strict=True
    ):
        assert matrix.digests(through(front, pack, config, int(workers), **seat)) == wanted


def test_any_chunking_gives_the_same_samples_and_frames(in_place):
    config = sd.Config(window=7, fps=25, batch_size=16, collate="pad", shuffle=True)
    whole = {row["sample_id"]: in_place[row["sample_id"]] for row in in_place.index.to_pylist()}
    batches = list(sd.Stream(in_place, config))
    assert set(scored_frames(batches).values()) == {1}
    for batch in batches:
        for at, (key, start) in enumerate(
            zip(batch["sample_id"], batch["start"].tolist(), strict=True)
        ):
            if count := int(batch["audio_lengths"][at]):
                first = start * int(batch["sr"][at]) // 25
                wanted = whole[key]["audio"][first : first + count]
                np.testing.assert_array_equal(batch["audio"][at, : len(wanted)] * 32768, wanted)
            if "video" in whole[key]:
                wanted = whole[key]["video"][start : start + int(batch["length"][at])]
                part = batch["video"][at][tuple(map(slice, wanted.shape))]
                np.testing.assert_array_equal(part, wanted)


@pytest.mark.parametrize("options", [["--in-place"], []])
def test_excerpts_are_the_stretches_of_the_whole(media, copied, tmp_path, options):
    spans = [(0.0, 0.04), (0.68, 0.92), (0.76, 1.64), (1.2, 1.88)]
    rows = [f"{key_of(n)}:{a},{media / n},{a},{b}\n" for n in VIDEOS[:-3] for a, b in spans]
    (tmp_path / "t.csv").write_text("".join(["sample_id,path,start,end\n", *rows]))
    pack = packed("clips", tmp_path / "t.csv", tmp_path / "pack", *options)
    for name in VIDEOS[:-3]:
        for start, end in spans:
            found = pack[f"{key_of(name)}:{start}"]
            wanted = copied.read(key_of(name), start=start, end=end)
            np.testing.assert_array_equal(found["video"], wanted["video"], name)
            if "audio" in wanted and wanted["audio"].any():
                assert matrix.agreement(found["audio"], wanted["audio"].astype(float)) > 50, name


@pytest.mark.parametrize(
    "name", ["open_x264.mp4", "x265.mp4", "mpeg4.mov", "varying.mp4", "turned.mp4"]
)
def test_a_copy_is_an_ordinary_mp4_with_each_frame_once(media, copied, tmp_path, name):
    (path := tmp_path / "copy.mp4").write_bytes(stored_file(copied, key_of(name), "video"))
    shape = copied[key_of(name)]["video"].shape[1:]
    found, wanted = (matrix.pictures(one, 25, shape) for one in (path, media / name))
    np.testing.assert_array_equal(found[: len(wanted)], wanted)
    with av.open(str(path)) as copy, av.open(str(media / name)) as original:
        assert copy.streams.video[0].frames == original.streams.video[0].frames


def test_convert_brings_the_packets_in(in_place, copied, tmp_path):
    sd.convert(in_place, tmp_path, workers=0, progress=False)
    own = sd.open(tmp_path)
    writing.assert_same_samples(own, copied)
    with av.open(io.BytesIO(stored_file(own, "x265", "video"))) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    np.testing.assert_array_equal(frames, own["x265"]["video"])


def test_a_pack_has_version_3_only_if_it_needs_it(media, some, tmp_path):
    folder = some("bt709_full.mp4")
    assert packed("clips", folder, tmp_path / "plain").manifest.version == 2
    assert packed("clips", folder, tmp_path / "lying", "--in-place").manifest.version == 3
    (folder / "bt709_full.mp4").unlink()
    (folder / "b.mp4").write_bytes((media / "still.mp4").read_bytes())
    assert packed("clips", folder, tmp_path / "plain", "--append").manifest.version == 3
    for key, version in [("b", 3), ("bt709_full", 2)]:
        sd.convert(tmp_path / "plain", tmp_path / key, where=[key], progress=False)
        assert sd.open(tmp_path / key).manifest.version == version


def test_an_mp4s_own_tables_list_what_ffmpeg_does(media, monkeypatch):
    def tables():
        for path in sorted(media.glob("*.m[po4][4va]")):
            data = path.read_bytes()
            headers = Mp4Headers(path.name, len(data), data, None)
            names = [name for name in PACKET.names if name != "duration" or RELEASE >= 17]
            yield [(t.packets.table[names], t.packets.trims) for t in headers.tracks.values()]

    taken, quick = [], Mp4Headers._from_tables
    monkeypatch.setattr(Mp4Headers, "_from_tables", lambda *a: taken.append(quick(*a)) or taken[-1])
    found = list(tables())
    monkeypatch.setattr(Mp4Headers, "_from_tables", lambda *_: None)
    np.testing.assert_equal(found, list(tables()))
    assert sum(map(bool, taken)) >= 8


def with_edits(data, edits):
    """An MP4 whose index comes last, with these (milliseconds, media time) as its edits."""
    at = data.index(b"elst") - 4
    entries = b"".join(struct.pack(">IiI", length, start, 1 << 16) for length, start in edits)
    box = struct.pack(">I4sII", 16 + len(entries), b"elst", 0, len(edits)) + entries
    old, data = int.from_bytes(data[at : at + 4]), bytearray(data)
    data[at : at + old] = box
    for kind in (b"moov", b"trak", b"edts"):
        start = data.rindex(kind, 0, at) - 4
        struct.pack_into(
            ">I", data, start, int.from_bytes(data[start : start + 4]) + len(box) - old
        )
    return data


@pytest.mark.parametrize("options", [["--in-place"], ["--codec", "video=copy"]])
@pytest.mark.parametrize("parts", [[(0, 30)], [(5, 15), (47, 70)], [(45, 55), (3, 28)]], ids=str)
def test_an_edit_list_may_trim_skip_and_go_back(some, copied, tmp_path, parts, options):
    path = some("bt709_full.mp4") / "bt709_full.mp4"
    edits = [(40 * (stop - first), 1024 + 512 * first) for first, stop in parts]
    path.write_bytes(with_edits(path.read_bytes(), edits))
    pack, whole = packed("clips", path.parent, tmp_path / "out", *options), copied["bt709_full"]
    wanted = np.concatenate([whole["video"][first:stop] for first, stop in parts])
    with av.open(str(path)) as container:  # FFmpeg leaves a short gap where two edits meet.
        rows = [round(25 * frame.time) for frame in container.decode()]
    held = np.searchsorted(rows, np.arange(rows[-1] + 1), "right") - 1
    np.testing.assert_array_equal(pack[0]["video"], wanted[held])
    assert bool(pack.reader.source_url("video", 0)) == ("--in-place" in options)


def test_of_several_streams_the_headers_choose_those_that_the_file_does(media, tmp_path):
    (folder := tmp_path / "in").mkdir()
    twice = "-map 0 -map 0 -s:v:0 32x24 -b:v:0 10k -ar:a:0 8000 -b:a:0 12k -disposition 0"
    ffmpeg("-i", media / "x264.mp4", *twice.split(), "-disposition:a", "default", folder / "a.mp4")
    lying = packed("clips", folder, tmp_path / "a", "--in-place")
    np.testing.assert_equal(lying[0], packed("clips", folder, tmp_path / "b")[0])
    assert lying.meta(0)["audio_rate"] == 48_000
