import io
import json
import os
import shutil
import tarfile
import tempfile
import types

import numpy as np
import pytest
from click.testing import CliRunner

import streamdata as sd
from streamdata.cli import main
from streamdata.errors import ConfigError, DamageError, PackError
from streamdata.packs.jobs.tars.indexing import index_tars
from tests.packs.version4 import make_tracks, write_version4
from tests.packs.writing import (
    assert_same_samples,
    assert_sound,
    digests,
    ids,
    sample,
    shard_times,
    write,
)
from tools.services.proxy import Proxy

TRACKS = {
    "faces": sd.Frames("uint8", (8, 8)),
    "labels": sd.Frames("uint8"),
    "audio": sd.Audio(16000),
}


def convert(source, out, to, **options):
    sd.convert(source, out, to=to, progress=False, **options)
    return sd.open(out)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)
    return lambda: flip_a_bit(path)


def test_memmap_to_tar_to_memmap_gives_the_same_bytes(tmp_path, url):
    source = write(tmp_path / "source", range(12), attrs={"side": 8})
    tars = convert(source, url, "tar", shard_size="60kB")
    assert tars.layouts == ["tar"] and len(tars.manifest.shards) > 2
    assert max(entry.size for entry in tars.manifest.files.values()) <= 60_000
    convert(tars, tmp_path / "back", "memmap")
    assert digests(tmp_path / "back") == digests(source)


def test_workers_change_nothing(tmp_path):
    source = write(tmp_path / "source", range(12), shard_size="50kB")
    for workers in (1, 2):
        convert(source, tmp_path / str(workers), "both", shard_size="70kB", workers=workers)
    assert digests(tmp_path / "1") == digests(tmp_path / "2")
    assert_sound(tmp_path / "2")


def test_version_4_keeps_its_own_statistics_there_and_back(tmp_path):
    tracks = make_tracks(9)
    tracks[0]["meta"] = {"audio_rms": 0.123, "start_sec": 2.5}
    write_version4(tmp_path / "old", tracks)
    ours = convert(tmp_path / "old", tmp_path / "ours", "both")
    assert ours.meta(0)["audio_rms"] == 0.123
    assert_same_samples(ours, sd.open(tmp_path / "old"))
    assert_same_samples(convert(ours, tmp_path / "back", "muvap", shard_size="80kB"), ours)


def test_muvap_output_has_what_its_own_reader_needs(tmp_path):
    with pytest.warns(UserWarning, match="'boxes', 'words', 'tokens', 'vector', 'table'"):
        pack = convert(write(tmp_path / "ours", range(7)), tmp_path / "v4", "muvap", shard_size=3e4)
    assert pack.meta(3)["group"] == "group1" and "boxes_rows" not in pack.index.column_names
    described = json.loads((tmp_path / "v4/dataset.json").read_text())
    folders = sorted((tmp_path / "v4").glob("shard-*"))
    assert [f.name for f in folders] == [f"shard-{n:06d}" for n in range(described["shards"])]
    assert len(folders) > 1 and len(os.listdir(tmp_path / "v4")) == len(folders) + 1

    entries = [(f, entry) for f in folders for entry in json.loads((f / "index.json").read_text())]
    assert len(entries) == described["samples"] == 7
    for number, (folder, entry) in enumerate(entries):
        fields = sample(number).fields
        for name, key in {"faces": "face", "labels": "label", "audio": "audio"}.items():
            stored = np.load(folder / f"{name}.npy")[entry[f"{key}_offset"] :]
            np.testing.assert_array_equal(stored[: len(fields[name])], fields[name])
        assert entry["model_frames"] == entry["source_frames"] == len(fields["labels"])
        assert entry["speaking_ratio"] == fields["labels"].mean()
        assert (entry["dataset"], entry["start_sec"]) == ("unknown", 0)


@pytest.mark.parametrize(
    ("change", "meta", "message"),
    [
        ({"audio": sd.Audio(8000)}, {}, "'audio' must be"),
        ({"labels": sd.Frames("int8")}, {}, "'labels' must be"),
        ({"audio": sd.Audio(16000, optional=True)}, {}, "'a' has no audio"),
        ({}, {"face_offset": 3}, "'face_offset'"),
    ],
)
def test_a_pack_that_does_not_fit_muvap_is_refused(tmp_path, change, meta, message):
    with sd.Writer(tmp_path / "ours", schema := TRACKS | change) as writer:
        audio = None if schema["audio"].optional else [0.5]
        fields = {"faces": np.zeros((1, 8, 8), "uint8"), "labels": [1], "audio": audio}
        writer.add("a", fields, fps=25, meta=meta)
    with pytest.raises(PackError, match=message):
        convert(tmp_path / "ours", tmp_path / "v4", "muvap")
    assert not (tmp_path / "v4").exists()


def test_each_format_can_overwrite_the_other_and_itself(tmp_path):
    write_version4(tmp_path / "source", make_tracks(6))
    for to, size in [("muvap", 1), ("muvap", "1GB"), ("tar", 1), ("muvap", "1GB")]:
        pack = convert(tmp_path / "source", tmp_path / "out", to, shard_size=size, overwrite=True)
        assert_same_samples(pack, sd.open(tmp_path / "source"))
        if size != 1:
            assert sorted(os.listdir(tmp_path / "out")) == ["dataset.json", "shard-000000"]


def test_where_writes_a_subset(tmp_path):
    source = write(tmp_path / "source", range(9), shard_size="40kB")
    subset = convert(source, tmp_path / "subset", "tar", where="number in (1, 4, 8)")
    assert_same_samples(subset, sd.open(write(tmp_path / "wanted", [1, 4, 8])))
    with pytest.raises(ConfigError, match="No sample"):
        convert(source, tmp_path / "subset", "tar", where="number > 99", overwrite=True)


@pytest.mark.parametrize("to", ["tar", "muvap"])
@pytest.mark.filterwarnings("ignore:.*has no place")
def test_damage_is_not_passed_on_and_the_job_resumes_after_a_repair(tmp_path, to):
    source, out = write(tmp_path / "source", range(6)), tmp_path / "out"
    mend = flip_a_bit(next(source.glob("*/faces.npy")))
    with pytest.raises(DamageError, match="'faces' of sample 'clip:5'"):
        convert(source, out, to, shard_size=1)
    finished = shard_times(out)
    mend()
    convert(source, out, to, shard_size=1)
    assert len(finished) == 5 and shard_times(out).items() >= finished.items()
    convert(source, tmp_path / "clean", to, shard_size=1)
    assert digests(out) == digests(tmp_path / "clean")


def test_work_from_a_source_that_has_changed_is_not_reused(tmp_path):
    source, out = write(tmp_path / "source", range(3)), tmp_path / "out"
    flip_a_bit(next(source.glob("*/faces.npy")))
    with pytest.raises(DamageError):
        convert(source, out, "tar", shard_size=1)
    write(source, [7, 8, 9], overwrite=True)
    assert_same_samples(convert(source, out, "tar", shard_size=1), sd.open(source))


def test_skip_bad_salvages_the_sound_samples_and_its_report_is_carried_on(tmp_path):
    source = write(tmp_path / "source", range(3))
    flip_a_bit(next(source.glob("*/audio.npy")))
    convert(source, tmp_path / "salvaged", "tar", skip_bad=True)
    (report,) = convert(tmp_path / "salvaged", tmp_path / "again", "memmap").manifest.reports
    assert ids(tmp_path / "again") == ["clip:0", "clip:1"]
    assert "'audio' of sample 'clip:2'" in (tmp_path / "again" / report).read_text()


def test_the_source_and_other_folders_are_safe(tmp_path):
    source = write(tmp_path / "data/source", range(2))
    before = digests(source)
    (tmp_path / "link").symlink_to(source)
    for out in (source, f"file://{source}/", tmp_path / "link", source / "tar", source.parent):
        with pytest.raises(PackError, match="the source"):
            convert(source, out, "tar", overwrite=True)
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/cat.jpg").touch()
    with pytest.raises(PackError, match=r"cat\.jpg"):
        convert(source, tmp_path / "photos", "tar", overwrite=True)
    assert digests(source) == before
    assert len(convert(source, f"{source}-tar", "tar")) == 2


@pytest.mark.parametrize("layout", ["memmap", "tar"])
def test_small_samples_come_from_s3_in_few_requests(tmp_path, s3_url, minio, layout):
    write(s3_url, range(300), layout=layout)
    with Proxy(minio.endpoint) as proxy:
        source = sd.open(s3_url, storage_options=minio.options(proxy.endpoint))
        assert len(convert(source, tmp_path, "memmap")) == 300
        assert proxy.requests < 40


def test_a_pack_over_foreign_tars_becomes_one_of_our_own(tmp_path):
    with tarfile.open(tmp_path / "theirs.tar", "w") as tar:
        for number in range(3):
            np.save(array := io.BytesIO(), np.full((number + 1, 2), number, "float32"))
            members = {"txt": f"é{number}".encode(), "npy": array.getvalue(), "cls": b"7"}
            for suffix, data in members.items():
                (info := tarfile.TarInfo(f"{number:04d}.{suffix}")).size = len(data)
                tar.addfile(info, io.BytesIO(data))
    index_tars([tmp_path / "theirs.tar"], tmp_path / "index")
    foreign = sd.open(tmp_path / "index", allow_external=True)
    assert_same_samples(ours := convert(foreign, tmp_path / "ours", "both"), foreign)
    assert ours[2]["txt"] == "é2"
    assert_sound(tmp_path / "ours")


def test_the_commands(tmp_path, s3_url, minio):
    def run(*words):
        return CliRunner().invoke(main, list(map(str, words)))

    a, b = write(tmp_path / "a", range(3)), write(tmp_path / "b", [5])
    options = [f"--storage-option={key}={value}" for key, value in minio.options().items()]
    merged = run("merge", a, b, "--out", s3_url, *options)
    assert merged.exit_code == 0 and f"Wrote 4 samples to {s3_url}" in merged.output

    words = ["convert", s3_url, tmp_path / "v4", "--to", "muvap", "--where", "number > 1", *options]
    assert "Warning: muvap-asd-mmap has no place for 'boxes'" in run(*words).output
    assert ids(tmp_path / "v4") == ["clip:2", "clip:5"]
    again = run(*words)
    assert again.exit_code == 1 and "Error: There is already a pack" in again.output
    mistake = run("merge", a, "--out", b, "--storage-option", "hunter2")
    assert "KEY=VALUE" in mistake.output and "hunter2" not in mistake.output


def by_id(pack):
    return {pack.meta(n)["sample_id"]: (pack.meta(n), pack[n]) for n in range(len(pack))}


def test_a_shuffled_pack_has_the_same_samples_in_an_order_that_the_seed_decides(tmp_path, url):
    source = sd.open(write(url, range(120), shard_size="200kB"))
    options = {"shuffle": True, "shard_size": "200kB"}
    mixed = convert(source, tmp_path / "mixed", "tar", **options)
    np.testing.assert_equal(by_id(mixed), by_id(source))
    assert_sound(tmp_path / "mixed")
    order = mixed.index["number"].to_numpy()
    assert len(mixed.manifest.shards) > 5 and abs(np.corrcoef(order, range(120))[0, 1]) < 0.3
    assert np.count_nonzero(abs(np.diff(order)) == 1) < 10

    again = convert(source, tmp_path / "again", "memmap", shuffle=True)
    other = convert(source, tmp_path / "other", "memmap", shuffle=True, seed=1)
    assert ids(again.url) == ids(mixed.url) != ids(other.url)
    some = convert(source, tmp_path / "some", "tar", shuffle=True, where="number < 30")
    assert (
        sorted(some.index["number"].to_pylist())
        == list(range(30))
        != some.index["number"].to_pylist()
    )
    with pytest.raises(ConfigError, match="--shuffle"):
        convert(source, tmp_path / "unused", "tar", seed=1)


def test_a_shuffle_copies_coded_bytes_and_joins_side_shards(tmp_path, monkeypatch):
    codec = {"faces": "h264", "audio": "flac"}
    coded = convert(write(tmp_path / "raw", range(6)), tmp_path / "coded", "tar", codec=codec)
    additions = (sd.Sample(name, {"late": [len(name)]}) for name in ids(coded.url))
    sd.extend(coded.url, additions, {"late": sd.Array("int8")})
    wanted = by_id(sd.open(coded.url))
    with monkeypatch.context() as patch:
        for name in codec:
            patch.setattr(type(coded.schema.columns[name].codec), "encode", None)
        words = ["convert", coded.url, str(tmp_path / "mixed"), "--shuffle", "--seed", "3"]
        assert CliRunner().invoke(main, words).exit_code == 0
    assert ids(tmp_path / "mixed") != ids(coded.url)
    np.testing.assert_equal(by_id(sd.open(tmp_path / "mixed")), wanted)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["memmap", "tar"])
@pytest.mark.parametrize("room", [True, False])
def test_a_shuffle_from_s3_fetches_small_samples_by_the_file_if_it_has_room(
    tmp_path, s3_url, minio, monkeypatch, layout, room
):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    if not room:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=0))
    write(s3_url, range(200), layout=layout, shard_size="1MB")
    options = {"shuffle": True, "shard_size": "300kB"}
    with Proxy(minio.endpoint) as proxy:
        source = sd.open(s3_url, storage_options=minio.options(proxy.endpoint))
        convert(source, tmp_path / "mixed", "tar", workers=1 + room, **options)
        assert (proxy.requests <= 2 * len(source.manifest.files)) == room
    assert not list(scratch.iterdir())
    convert(write(tmp_path / "local", range(200)), tmp_path / "wanted", "tar", **options)
    assert digests(tmp_path / "mixed") == digests(tmp_path / "wanted")


def test_a_shuffle_stops_at_damage_and_resumes_in_the_same_order(tmp_path):
    source, out = write(tmp_path / "source", range(12)), tmp_path / "out"
    options = {"shuffle": True, "shard_size": 1}
    order = ids(convert(source, tmp_path / "clean", "tar", **options).url)
    mend = flip_a_bit(next(source.glob("*/faces.npy")))
    with pytest.raises(DamageError, match=r"'faces' of sample 'clip:11' in .*source"):
        convert(source, out, "tar", **options)
    finished = shard_times(out)
    mend()
    convert(source, out, "tar", **options)
    assert len(finished) == order.index("clip:11") > 0
    assert shard_times(out).items() >= finished.items()
    assert digests(out) == digests(tmp_path / "clean")
