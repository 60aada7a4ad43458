"""An index of several files holds what one file would, and is written a part at a time."""

import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import streamdata as sd
from streamdata.errors import PackError, SampleError
from streamdata.format import id_hashes, ledger
from streamdata.layouts.shards import index_parts
from streamdata.packs.integrity.repairing import repair
from streamdata.packs.integrity.verifying import verify
from streamdata.packs.jobs import job_runner
from streamdata.packs.jobs.tars.indexing import index_tars
from streamdata.packs.writing import index_assembly, index_files
from tests.packs import forging
from tests.packs.writing import assert_same_samples, assert_sound, digests, ids, write

FIXTURE = Path(__file__).parents[1] / "fixtures/format-3/split"
X = {"x": sd.Array("uint8")}


def shrink(patch):
    patch.setattr(index_files, "PART_ROWS", 3)
    patch.setattr(index_assembly, "_SLICE_ROWS", 2)
    patch.setattr(ledger, "HELD_IDS", 2)


@pytest.fixture
def tiny(monkeypatch):
    shrink(monkeypatch)


def add(url, numbers, *, meta=None, **options):
    with sd.Writer(url, X, **options) as writer:
        for number in numbers:
            writer.add(str(number), {"x": [number]}, meta=meta)
    return url


def parts(url):
    return [(part.name[6:-8], part.samples) for part in sd.open(url).manifest.index_files]


def make(number):
    return sd.Sample(str(number), {"x": [number % 256]})


def test_the_fixture_reads_as_it_always_has():
    pack = sd.open(FIXTURE)
    assert (pack.manifest.version, verify(FIXTURE).damage) == (3, [])
    assert parts(FIXTURE) == [("00001", 3), ("00002-0001", 2)]
    assert [sample["x"].tolist() for sample in pack] == [[0], [1], [2], [3], [4]]
    assert pack.index.select(["score", "later", "blank"]).to_pydict() == {
        "score": [1, 1, 1, 0.5, 0.5],
        "later": [None, None, None, True, True],
        "blank": [None, None, None, "a", "a"],
    }
    schemas = {part.table(private=True).schema for part in index_parts(pack.store, pack.manifest)}
    assert len(schemas) == 1 and schemas.pop().field("score").type == pa.float64()


def test_a_pack_that_fits_one_file_keeps_its_version(tmp_path, tiny):
    assert sd.open(add(tmp_path / "a", range(3))).manifest.version == 1
    assert sd.open(add(tmp_path / "b", range(4))).manifest.version == 3
    assert parts(add(tmp_path / "c", [])) == [("00001", 0)]


def test_wide_rows_make_shorter_files(tmp_path, monkeypatch):
    monkeypatch.setattr(index_files, "PART_BYTES", 2500)
    add(tmp_path, range(5), meta={"text": "a" * 1000})
    assert [samples for _, samples in parts(tmp_path)] == [2, 2, 1]
    add(tmp_path, [5, 6], meta={"text": "a" * 3000}, append=True)
    assert [samples for _, samples in parts(tmp_path)] == [2, 2, 1, 1, 1]
    assert_sound(tmp_path)


def test_an_append_leaves_the_full_files_alone(tmp_path, tiny):
    add(tmp_path, range(7))
    add(tmp_path, range(7, 12), append=True)
    kept = [("00001-0000", 3), ("00001-0001", 3), ("00002-0002", 3), ("00002-0003", 3)]
    assert parts(tmp_path) == kept
    sd.build([12], make, X, tmp_path, append=True, progress=False)
    assert parts(tmp_path) == [*kept, ("00003-0004", 1)]
    assert ids(tmp_path) == list(map(str, range(13)))
    assert_sound(tmp_path)


def test_meta_for_a_few_samples_rewrites_only_their_files(tmp_path, tiny):
    sd.extend(add(tmp_path, range(8)), [sd.Sample("4", {}, meta={"good": True})])
    assert [name for name, _ in parts(tmp_path)] == ["00001-0000", "00002-0001", "00001-0002"]
    assert sd.open(tmp_path).index["good"].to_pylist() == [None] * 4 + [True] + [None] * 3
    assert_sound(tmp_path)


def grow(folder):
    """Every way of adding to a pack."""
    pack = write(folder / "a", range(8), layout="both", shard_size=40_000)
    extra = {"y": sd.Array("uint8", optional=True)}
    mixed = [sd.Sample(f"clip:{n}", {"y": [n]}, meta={"m": n}) for n in (7, 0, 4, 2, 6)]
    sd.extend(pack, mixed, extra, shard_size=8000)
    sd.extend(pack, lambda name: sd.Sample(name, {}, meta={"name": name}), progress=False)
    other = write(folder / "b", range(8, 13), layout="both")
    sd.extend(other, [sd.Sample("clip:12", {"y": [1]}, meta={"m": 0.5})], extra)
    sd.merge([pack, other], folder / "merged", progress=False)
    sd.convert(folder / "merged", folder / "converted", shuffle=True, progress=False)


def test_growing_in_parts_gives_the_same_samples(tmp_path):
    grow(tmp_path / "whole")
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch)
        grow(tmp_path / "split")
        for name in ("a", "merged", "converted"):
            split = tmp_path / "split" / name
            assert len(parts(split)) > 2
            assert_same_samples(sd.open(split), sd.open(tmp_path / "whole" / name))
            assert_sound(split)
        for path in (tmp_path / "split/merged").glob("index-*[13].parquet"):
            path.unlink()
        assert repair(tmp_path / "split/merged").damage == []
    assert_same_samples(sd.open(tmp_path / "split/merged"), sd.open(tmp_path / "whole/merged"))


def test_repair_mends_each_file_whose_shards_are_known(tmp_path, tiny):
    add(tmp_path, range(8), shard_size=5500)
    assert [shard.samples for shard in sd.open(tmp_path).manifest.shards] == [2] * 4
    lost = ["index-00001-0002.parquet", "shard-00001-000000-0001/index.json"]
    for name in lost:
        (tmp_path / name).unlink()
    assert sorted(damage.file for damage in verify(tmp_path).damage) == lost
    assert sorted(repair(tmp_path).repaired) == lost
    assert [name for name, _ in parts(tmp_path)] == ["00001-0000", "00001-0001", "00002-0002"]
    assert [sample["x"][0] for sample in sd.open(tmp_path)] == list(range(8))
    assert_sound(tmp_path)


def test_verify_finds_an_id_that_two_files_hold(tmp_path, tiny):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ledger.Ledger, "has", lambda *_: False)
        add(tmp_path, [0, 1, 2, 3, 1])
    assert verify(tmp_path).damage == [("index-00001-0001.parquet", "holds an id twice", ["1"])]


def test_ids_that_have_left_memory_are_still_refused(tmp_path, tiny):
    with sd.Writer(tmp_path / "a", X) as writer:
        for number in range(9):
            writer.add(str(number), {"x": [1]})
            for earlier in range(number + 1):
                with pytest.raises(SampleError, match="already in the pack"):
                    writer.add(str(earlier), {"x": [1]})
    items = [20, 21, 0, 22, 23, 24, 20, 8]
    summary = sd.build(items, make, X, tmp_path / "a", append=True, skip_bad=True, progress=False)
    assert summary.skipped == 3 and ids(tmp_path / "a")[9:] == ["20", "21", "22", "23", "24"]
    with pytest.raises(PackError, match=r"'1' of .* \(2 ids are\)"):
        sd.merge([tmp_path / "a", add(tmp_path / "b", [1, 30, 31, 22])], tmp_path / "c")


@pytest.mark.slow
def test_workers_need_not_know_the_ids_of_a_large_pack(tmp_path, tiny, monkeypatch):
    monkeypatch.setattr(job_runner, "MAX_SENT_IDS", 0)
    monkeypatch.setattr(job_runner, "MAX_BACKLOG", 1)
    for workers in (1, 2):
        url, items = add(tmp_path / str(workers), range(5)), iter([7, 1, 8, 9, 7, 10, 3])
        sd.build(items, make, X, url, append=True, skip_bad=True, workers=workers, progress=False)
    assert ids(url)[5:] == ["7", "8", "9", "10"] and digests(url) == digests(tmp_path / "1")


def test_hashes_tell_the_place_of_each_id(monkeypatch):
    monkeypatch.setattr(id_hashes, "_MERGED_AT_ONCE", 16)
    hashes, names = id_hashes.IdHashes(), [f"é{number}" for number in range(3000)]
    for start in range(0, 2000, 40):
        hashes = hashes.plus(names[start : start + 40])
    assert hashes.places(names).tolist() == [*range(2000), *[-1] * 1000]
    assert [name in hashes for name in names] == [True] * 2000 + [False] * 1000
    assert 1 < len(hashes.runs) < 7


def test_tars_are_indexed_in_parts(tmp_path, tiny):
    for name, keys in {"a": "pqr", "b": "st", "c": "up"}.items():
        members = [(f"{key}.cls", str(ord(key)).encode()) for key in keys]
        forging.write(tmp_path / f"{name}.tar", forging.tar_bytes(members))
    index_tars([tmp_path / "{a,b,c}.tar"], tmp_path)
    assert len(parts(tmp_path)) == 3 and verify(tmp_path).damage == []
    assert ids(tmp_path) == ["a.tar/p", "q", "r", "s", "t", "u", "c.tar/p"]
    assert sd.open(tmp_path).index["cls"].to_pylist() == list(map(ord, "pqrstup"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(version=2), "needs version 3"),
        (lambda m: m["index"]["parts"].pop(), "do not add up"),
        (lambda m: m["index"]["parts"][1].update(name="index-00001.parquet"), "file twice"),
        (lambda m: m["index"]["parts"][1].update(name="../x"), "leaves the pack"),
        (lambda m: m["index"]["columns"].update(score="list"), "malformed at index"),
        (lambda m: m["index"]["columns"].update(score="int64"), "its double column 'score'"),
        (lambda m: m["index"]["columns"].update(x_rows="double"), "the int64 column 'x_rows'"),
        (lambda m: m["index"]["columns"].pop("later"), "its bool column 'later'"),
    ],
)
def test_a_manifest_that_does_not_fit_its_index_is_refused(tmp_path, change, message):
    change(manifest := forging.manifest_of(FIXTURE))
    forging.edit_manifest(pack := shutil.copytree(FIXTURE, tmp_path / "pack"), **manifest)
    with pytest.raises(PackError, match=message):
        sd.open(pack)


def test_shards_are_written_while_items_are_listed_and_kept_if_that_fails(tmp_path):
    url, log = tmp_path / "pack", tmp_path / "log"

    def listing(fails):
        for number in range(1100):
            if number == 1090 and fails:
                raise OSError("The listing failed.")
            yield number

    def noting(number):
        with log.open("a") as file:
            file.write(f"{number} ")
        return make(number)

    with pytest.raises(OSError, match="The listing failed"):
        sd.build(listing(True), noting, X, url, progress=False)
    log.unlink()
    assert sd.build(listing(False), noting, X, url, progress=False).samples == 1100
    assert log.read_text().split() == list(map(str, range(1088, 1100)))
    sd.build(listing(False), noting, X, tmp_path / "whole", progress=False)
    assert digests(url) == digests(tmp_path / "whole")
