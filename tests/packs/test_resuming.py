"""`extend`, `merge` and converting compressed tars go on from where they stopped."""

import gzip
import tempfile

import pytest

import streamdata as sd
from streamdata.errors import ConfigError, DamageError, SampleError, StorageError
from streamdata.packs.integrity.repairing import repair
from streamdata.packs.jobs.tars import unzipping
from streamdata.packs.writing.shard_writer import ShardWriter
from tests.packs.forging import run, tar_bytes
from tests.packs.test_grow import GAZE, gaze, gazes
from tests.packs.writing import assert_sound, digests, write


def times(folder, pattern):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob(pattern)}


def test_extending_by_a_function_calls_it_only_for_what_is_left(tmp_path):
    url, log, broken = write(tmp_path / "pack", range(6)), tmp_path / "log", tmp_path / "broken"

    def make(sample_id):
        if broken.exists() and sample_id == "clip:5":
            raise OSError("no model")
        with log.open("a") as file:
            file.write(sample_id[-1])
        return sd.Sample(sample_id, {"gaze": gaze(int(sample_id[-1]))}, meta={"model": 1})

    broken.touch()
    with pytest.raises(SampleError, match=r"(?s)no model.*'clip:5'.*run this again\.$"):
        sd.extend(url, make, GAZE, progress=False)
    assert "gaze" not in sd.open(url).schema
    broken.unlink()
    assert sd.extend(url, make, GAZE, progress=False).samples == 6
    assert log.read_text() == "01234" + "45"  # Units have two samples.
    sd.extend(write(tmp_path / "whole", range(6)), make, GAZE, progress=False)
    assert digests(url) == digests(tmp_path / "whole")
    assert_sound(url)


@pytest.mark.slow
def test_workers_extend_a_pack_as_one_process_does(tmp_path):
    for workers in (1, 2):
        pack = sd.open(write(tmp_path / str(workers), range(4)))

        def make(sample_id, pack=pack):
            return sd.Sample(sample_id, {}, meta={"spoken": pack[sample_id]["labels"].sum()})

        assert sd.extend(pack.url, make, workers=workers, progress=False).samples == 4
    assert digests(tmp_path / "1") == digests(tmp_path / "2")


def test_mistakes_in_extending_by_a_function(tmp_path):
    write(tmp_path, range(2))
    with pytest.raises(ConfigError, match="Asked for 'clip:0', the function gave 'clip:1'"):
        sd.extend(tmp_path, lambda _: next(gazes([1])), GAZE, progress=False)
    with pytest.raises(SampleError, match="2 samples, such as 'clip:0', were given no 'gaze'"):
        sd.extend(tmp_path, lambda _: None, GAZE, progress=False)
    with pytest.raises(SampleError, match="'note' is a number"):
        sd.extend(tmp_path, lambda i: sd.Sample(i, {}, meta={"note": 1}), progress=False)
    with pytest.raises(ConfigError, match="give a function"):
        sd.extend(tmp_path, gazes([0, 1]), GAZE, workers=2)


def test_extending_by_an_iterable_keeps_the_shards_that_come_out_the_same(tmp_path):
    url = write(tmp_path / "pack", range(5), layout="both")

    def stopping():
        yield from gazes([0])
        yield sd.Sample("clip:1", {"gaze": gaze(1) + 1})
        yield from gazes([2, 3])
        raise RuntimeError("out of memory")

    with pytest.raises(RuntimeError):
        sd.extend(url, stopping(), GAZE, shard_size=1)
    before = times(url, "side-*.tar")
    sd.extend(url, gazes(range(5)), GAZE, shard_size=1)
    after = times(url, "side-*.tar")
    assert [before[name] == after[name] for name in sorted(before)] == [True, False, True]
    whole = write(tmp_path / "whole", range(5), layout="both")
    sd.extend(whole, gazes(range(5)), GAZE, shard_size=1)
    assert digests(url) == digests(whole)
    assert_sound(url)


@pytest.mark.parametrize("changed", [False, True])
def test_a_merge_copies_only_what_is_left(tmp_path, changed):
    a, b = write(tmp_path / "a", [0, 1], layout="both"), write(tmp_path / "b", [2], layout="both")
    out, damaged = tmp_path / "out", next(b.glob("*.tar"))
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"!")
    with pytest.raises(DamageError, match="finished shards are kept"):
        sd.merge([a, b], out, progress=False)
    before = times(out, "*.tar")
    repair(b)
    if changed:
        write(a, [1, 0], layout="both", overwrite=True)  # The files keep their sizes.
    sd.merge([a, b], out, progress=False)
    assert len(before) == 1 and (times(out, "*.tar").items() >= before.items()) != changed
    sd.merge([a, b], tmp_path / "whole", progress=False)
    assert digests(out) == digests(tmp_path / "whole")
    assert_sound(out)


def test_converting_compressed_tars_keeps_what_was_unzipped_and_written(tmp_path, monkeypatch):
    def save(number, text):
        data = tar_bytes([(f"{number}.txt", text)])
        (tmp_path / f"in-{number}.tgz").write_bytes(gzip.compress(data, mtime=0))

    def convert(out, full_after=None):
        """The exit code, the tars that were unzipped, and how many shards were written."""
        unzipped, finished = [], []

        def noted_unzip(source, name, target):
            unzipped.append(name)
            unzip(source, name, target)

        def noted_finish(writer):
            if len(finished) == full_after:
                raise StorageError("The disk is full.")
            finished.append(writer)
            return finish(writer)

        monkeypatch.setattr(unzipping, "_unzip", noted_unzip)
        monkeypatch.setattr(ShardWriter, "finish", noted_finish)
        result = run("convert", tmp_path / "in-{0..2}.tgz", tmp_path / out, "--shard-size", 1)
        assert ("unzipped tars stay in" in result.output) == bool(result.exit_code)
        return result.exit_code, len(unzipped), len(finished)

    unzip, finish, scratch = unzipping._unzip, ShardWriter.finish, tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    for number in range(3):
        save(number, b"old")
    assert convert("out", full_after=2) == (1, 3, 2)
    assert convert("out") == (0, 0, 1)
    assert [sample["txt"] for sample in sd.open(tmp_path / "out")] == ["old"] * 3

    assert convert("other", full_after=2) == (1, 3, 2)
    save(0, b"new")
    assert convert("other") == (0, 1, 3)
    assert [sample["txt"] for sample in sd.open(tmp_path / "other")] == ["new", "old", "old"]
    assert not list(scratch.iterdir())
