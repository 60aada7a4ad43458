"""Source files that change, glitches that don't, and what a pack may reach."""

import itertools
import os
import shutil
import tarfile

import fsspec
import numpy as np
import pytest
import s3fs
from click.testing import CliRunner

import streamdata as sd
from streamdata.cli import main
from streamdata.errors import ConfigError, DamageError, PackError
from streamdata.layouts import in_place as layout
from streamdata.packs.integrity.repairing import repair
from streamdata.packs.integrity.verifying import verify
from streamdata.storage import sources as storage_sources
from tests.in_place.matrix import digests
from tests.media.clips import packets, spoil_packet
from tests.packs import forging
from tests.sources.commands import packed, refusal, run
from tests.sources.corpora import ffmpeg
from tests.storage.servers import FileServer
from tools.services.proxy import Proxy

CHUNKS = {"window": 10, "fps": 25, "batch_size": 6, "collate": "pad", "shuffle": True}


def flipped(data):
    return data[: len(data) // 3] + bytes([data[len(data) // 3] ^ 1]) + data[len(data) // 3 + 1 :]


CHANGES = {"missing": None, "longer": lambda data: data + b"\0", "one bit": flipped}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["x264.mp4", "opus_vp9.webm"])
def test_a_changed_source_is_named_or_masked(some, tmp_path, url, name, change):
    folder, key = some(name, "one_group.mp4"), name.partition(".")[0]
    system, path = fsspec.url_to_fs(url, skip_instance_cache=True)
    system.put(str(folder), path, recursive=True)
    packed("clips", url, tmp_path / "out", "--in-place")
    masking = sd.Config(**CHUNKS, on_damage="mask")
    before = list(sd.Stream(tmp_path / "out", masking, allow_external=True))
    if CHANGES[change]:
        system.pipe_file(f"{path}/{name}", CHANGES[change]((folder / name).read_bytes()))
    else:
        system.rm(f"{path}/{name}")

    said = f"{name} (is missing|has changed since it was packed)"
    pack = sd.open(tmp_path / "out", allow_external=True)
    for read in (lambda: pack[key], lambda: list(sd.Stream(pack, sd.Config(**CHUNKS)))):
        with pytest.raises(DamageError, match=said):
            read()
    masked = 0
    for old, new in zip(before, sd.Stream(pack, masking), strict=True):
        for at, sample_id in enumerate(new["sample_id"]):
            if new["damaged"][at]:
                assert sample_id == key
                assert not new["scored"][at].any()
                masked += 1
            else:
                assert new["video"][at].equal(old["video"][at])
                assert new["audio"][at].equal(old["audio"][at])
    assert masked
    (damage,) = verify(tmp_path / "out", allow_external=True).damage
    assert (damage.file, damage.samples) == (f"{url}/{name}", [key])


def test_another_file_with_the_same_size_and_time_is_noticed(some, tmp_path):
    path = some("x264.mp4") / "x264.mp4"
    pack, status = packed("clips", path.parent, tmp_path / "out", "--in-place"), path.stat()
    pack[0]
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"Mine"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(DamageError, match=r"x264\.mp4 has changed.*--scan"):
        pack[0]


def test_a_scanned_pack_takes_an_equal_copy(some, tmp_path):
    path = some("x264.mp4") / "x264.mp4"
    pack = packed("clips", path.parent, tmp_path / "out", "--in-place", "--scan")
    wanted = pack[0]
    os.utime(path, (1, 1))
    np.testing.assert_equal(pack[0], wanted)


def test_levels_need_a_scan(some, tmp_path):
    folder, config = some("x264.mp4"), sd.Config(normalize={"audio": "loudness"})
    with pytest.raises(ConfigError, match=r"levels of 'audio'.*--scan"):
        sd.Stream(packed("clips", folder, tmp_path / "a", "--in-place"), config)
    scanned = packed("clips", folder, tmp_path / "b", "--in-place", "--scan")
    (batch,) = sd.Stream(scanned, config)
    assert 20 * batch["audio"].std().log10() == pytest.approx(-25, abs=0.01)


def test_it_opens_only_with_leave_and_a_folder_of_media_gives_the_command(media, in_place):
    with pytest.raises(PackError, match=rf"{media}/.*allow_external=True"):
        sd.open(in_place.url)
    with pytest.raises(PackError, match=f"streamdata pack clips {media} PACK --in-place"):
        sd.Stream(media, sd.Config())


def test_every_command_takes_it(in_place, tmp_path):
    for words, said in [
        (["info"], "21 of 23 lie in place"),
        (["verify"], "without --scan"),
        (
            ["plan", "--set", "collate=pad", "--set", "fps=25", "--config", tmp_path / "c.yaml"],
            "requests",
        ),
        (["preview", "--out", tmp_path / "page.html"], "page.html"),
    ]:
        (tmp_path / "c.yaml").write_text("batch_size: 4")
        command = [words[0], in_place.url, "--allow-external", *map(str, words[1:])]
        result = CliRunner().invoke(main, command, catch_exceptions=False)
        assert (result.exit_code, said in result.output) == (0, True), result.output


def test_it_is_merged_added_to_mixed_and_repaired(media, some, copied, tmp_path):
    folder = some("x264.mp4")
    first = packed("clips", folder, tmp_path / "a", "--in-place", "--layout", "both")
    (folder / "x264.mp4").rename(folder.with_name("away"))
    shutil.copy(media / "x265.mp4", folder)
    second = packed("clips", folder, tmp_path / "b", "--layout", "both")
    folder.with_name("away").rename(folder / "x264.mp4")
    sd.merge([second, first], tmp_path / "both", progress=False)
    for lost in ["*.parquet", "*index.json", "*/index.json"]:
        for path in (tmp_path / "both").glob(lost):
            path.unlink()
    assert repair(tmp_path / "both", allow_external=True).damage == []
    merged = sd.open(tmp_path / "both", allow_external=True)
    np.testing.assert_equal(list(merged), [copied["x265"], copied["x264"]])
    config = sd.Config(**CHUNKS)
    assert digests(sd.Stream([second, first], config)) == digests(sd.Stream(merged, config))


def test_what_has_no_lasting_address_is_stored(some, tmp_path):
    path = some("x264.mp4") / "x264.mp4"
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.add(path, path.name)
    with FileServer({"/x264.mp4": path.read_bytes()}) as server:
        (tmp_path / "t.csv").write_text(f"path\n{server.endpoint}/x264.mp4?signature=secret\n")
        for source in ("a.tar.gz", "t.csv"):
            result = run(
                "clips", tmp_path / source, out := tmp_path / f"of-{source[0]}", "--in-place"
            )
            assert "stored in the pack" in result.output
            assert "no lasting address" in result.output
            assert len(sd.open(out)[0]["video"]) == 75
            assert not any(b"secret" in file.read_bytes() for file in out.iterdir())


@pytest.mark.parametrize(
    "more", ["--size 24", "--fps 5", "--sample-rate 8000", "--codec video=h264"]
)
def test_options_that_would_change_the_media_are_refused(some, tmp_path, more):
    assert "--in-place" in refusal(
        "clips", some("x264.mp4"), tmp_path / "a", "--in-place", *more.split()
    )


def test_a_truncated_file_is_refused_by_name(some, tmp_path):
    path = some("one_group.mp4") / "one_group.mp4"
    path.write_bytes(path.read_bytes()[:-9000])
    assert "one_group.mp4 is truncated" in refusal(
        "clips", path.parent, tmp_path / "a", "--in-place"
    )


def test_indexing_reads_headers_and_a_clip_one_range_of_the_file(minio, s3_url, tmp_path):
    noise = "-f lavfi -i nullsrc=s=160x120:r=25:d=12,noise=alls=40:allf=t -f lavfi -i sine=d=12"
    for name, more in [("a", []), ("b", ["-movflags", "+faststart"])]:
        ffmpeg(
            *noise.split(),
            "-preset",
            "ultrafast",
            "-g",
            25,
            *more,
            path := tmp_path / f"{name}.mp4",
        )
        s3fs.S3FileSystem(skip_instance_cache=True).put(str(path), f"{s3_url}/in/{name}.mp4")
    size = path.stat().st_size
    with Proxy(minio.endpoint) as proxy:
        option = f"endpoint_url={proxy.endpoint}"
        packed("clips", f"{s3_url}/in", tmp_path / "out", "--in-place", "--storage-option", option)
        assert sum(request.path.endswith(".mp4") for request in proxy.log) <= 2 * 4
        assert proxy.body_bytes < 2 * 256_000 < size
        assert sum(file.stat().st_size for file in (tmp_path / "out").iterdir()) < 2 * size / 100
        options = {"storage_options": minio.options(proxy.endpoint), "allow_external": True}
        fetched = []
        for cache in [None, tmp_path / "cache", tmp_path / "cache"]:
            pack = sd.open(tmp_path / "out", cache=cache, **options)
            proxy.reset()
            assert len(pack.read("b", start=4.5, end=6.5)["video"]) == 50
            fetched.append((proxy.requests, proxy.body_bytes))
        assert fetched[0] == (1, pytest.approx(size * 3 / 12, rel=0.2))
        assert fetched[2] == (1, 0)  # to see that the file is the same


@pytest.mark.parametrize("options", [[], ["--in-place"]])
@pytest.mark.parametrize("name", ["x264.mp4", "x265.mp4", "vp9_in.mp4", "av1.mp4", "mpeg4.mov"])
def test_a_glitch_is_served_the_same_way_every_time_and_counted(
    some, copied, tmp_path, name, options
):
    path = some(name) / name
    data, found = bytearray(path.read_bytes()), packets(path, "v")
    position, size = found[27]
    data[position : position + size] = b"\xff" * size
    position, size = max(found[30:], key=lambda packet: packet[1])
    data[position + size // 2 : position + size // 2 + 16] = b"\xff" * 16
    path.write_bytes(data)
    pack = packed("clips", path.parent, tmp_path / "out", "--no-audio", *options)
    whole, intact = pack[0]["video"], copied[name.partition(".")[0]]["video"]
    assert whole.shape == intact.shape
    np.testing.assert_array_equal(whole[:12], intact[:12])
    assert (whole != intact).any()
    for window in (1, 7):
        loader = sd.Loader(sd.Stream(pack, sd.Config(window=window, batch_size=1, shuffle=True)))
        for batch in loader:
            start = int(batch["start"])
            np.testing.assert_array_equal(batch["video"][0], whole[start:][: int(batch["length"])])
        assert loader.report()["glitches"] > 0


def test_intact_files_have_no_glitch(in_place):
    loader = sd.Loader(sd.Stream(in_place, sd.Config(**CHUNKS)))
    assert sum(1 for _ in loader) > 30
    assert loader.report()["glitches"] == 0


def test_a_bad_packet_of_sound_is_silence_and_the_rest_stays_in_step(some, copied, tmp_path):
    spoil_packet(path := some("aac.m4a") / "aac.m4a", "a", 60)
    pack = packed("clips", path.parent, tmp_path / "out", "--in-place")
    found, wanted = pack[0]["audio"], copied["aac"]["audio"]
    assert not found[59 * 1024 : 60 * 1024].any()
    np.testing.assert_array_equal(found[62 * 1024 :], wanted[62 * 1024 :])
    loader = sd.Loader(sd.Stream(pack, sd.Config()))
    assert (len(list(loader)), loader.report()["glitches"]) == (1, 1)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("@source.video", "https://name:secret@127.0.0.1/a.mp4"),
        ("@source.video", "relative/a.mp4"),
        ("@source.video", "zip://a.mp4::/a.zip"),
        ("@source.video", None),
        ("@size.video", 10),
        ("@size.audio", -1),
        ("@stamp.video", None),
        ("@spans.video", "AAAA"),
        ("@spans.audio", "/" * 48),
    ],
)
def test_a_forged_source_is_refused_when_the_pack_opens(some, tmp_path, name, cell):
    packed("clips", some("x264.mp4"), out := tmp_path / "out", "--in-place")
    forging.forge_index(out, forging.with_column(forging.index_of(out), name, [cell]))
    with pytest.raises(DamageError, match="malformed") as caught:
        sd.open(out, allow_external=True)
    assert "secret" not in str(caught.value)


def test_sources_in_several_volumes_read_the_same_and_a_state_moves_to_a_copy(
    in_place, copied, monkeypatch
):
    for module in (storage_sources, layout):
        monkeypatch.setattr(module, "VOLUME_BYTES", 8 << 20)
    pack, config = sd.open(in_place.url, allow_external=True), sd.Config(**CHUNKS)
    assert sum(file.is_source for file in pack.reader.files) > 4
    loader, served = sd.Loader(sd.Stream(pack, config)), []
    for batch in itertools.islice(loader, 30):
        served.append(batch)
        state = loader.state_dict()
    resumed = sd.Loader(sd.Stream(copied, config))
    resumed.load_state_dict(state)
    assert digests([*served, *resumed]) == digests(sd.Stream(copied, config))


@pytest.fixture
def tar_of_pairs(tmp_path):
    """Each clip is an MP4, which gets no checksums, and a WAV, which does."""
    ffmpeg("-f", "lavfi", "-i", "testsrc=s=32x32:r=25:d=1", video := tmp_path / "a.mp4")
    ffmpeg("-f", "lavfi", "-i", "anoisesrc=d=1:r=16000", sound := tmp_path / "a.wav")
    (tmp_path / "in").mkdir()
    with tarfile.open(tmp_path / "in/0.tar", "w") as archive:
        for number, path in itertools.product(range(24), (video, sound)):
            archive.add(path, f"{number}{path.suffix}")
    return tmp_path / "in/0.tar"


def test_a_clip_in_a_tar_takes_one_request_in_all(tar_of_pairs, s3_url):
    s3fs.S3FileSystem(skip_instance_cache=True).put(str(tar_of_pairs), f"{s3_url}/in/0.tar")
    pack = packed("clips", f"{s3_url}/in", f"{s3_url}/out", "--in-place")
    stream = sd.Stream(pack, sd.Config(batch_size=1, shuffle=True), read_ahead=1)
    loader = sd.Loader(stream, num_workers=0)
    assert len(list(loader)) == 24
    assert loader.report()["requests"] - loader.report()["hedges"] == 24


def test_verify_hashes_the_members_that_have_checksums(tar_of_pairs, tmp_path):
    packed("clips", tar_of_pairs.parent, tmp_path / "out", "--in-place")
    with tarfile.open(tar_of_pairs) as archive:
        place, status = archive.getmember("7.wav").offset_data + 1000, tar_of_pairs.stat()
    data = bytearray(tar_of_pairs.read_bytes())
    data[place] ^= 1
    tar_of_pairs.write_bytes(data)
    os.utime(tar_of_pairs, ns=(status.st_atime_ns, status.st_mtime_ns))
    (damage,) = verify(tmp_path / "out", allow_external=True).damage
    assert damage.samples == ["7"]
