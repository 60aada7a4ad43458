import json
import shutil
import tarfile
import tracemalloc

import numpy as np
import pytest

import streamdata as sd
from streamdata.errors import DamageError, PackError
from streamdata.packs.integrity.repairing import repair
from streamdata.packs.integrity.verifying import verify
from streamdata.packs.jobs.tars.indexing import index_tars
from tests.packs import forging
from tests.packs.forging import flip, forge, manifest_of, read, remove, run, write, write_pack
from tests.packs.version4 import make_tracks, write_version4

SHARD = "shard-00001-000000-0000"
IN_SHARD = ["clip:0", "clip:1", "clip:2"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_pack(tmp_path_factory.mktemp("original") / "pack")


@pytest.fixture
def pack(original, tmp_path):
    return shutil.copytree(original, tmp_path / "pack")


def damage(url, **options):
    return {found.file: list(found.samples) for found in verify(url, **options).damage}


def contents(url):
    return {name: read(f"{url}/{name}") for name in manifest_of(url)["files"]}


def place(url, layout, column, sample):
    """The file, and the first and last byte, of a sample's array."""
    reader = sd.open(url, layout=layout).reader
    file, start, stop = (int(part[0]) for part in reader.locate_whole(column, np.array([sample])))
    return reader.files[file].file.name, start, stop - 1


def same_samples(one, other):
    one, other = sd.open(one), sd.open(other)
    np.testing.assert_equal(list(one), list(other))
    np.testing.assert_equal(one.index.to_pylist(), other.index.to_pylist())


@pytest.mark.parametrize("layout", ["memmap", "tar", "both"])
def test_a_sound_pack_passes(tmp_path, layout):
    result = run("verify", write_pack(tmp_path / "pack", layout=layout))
    assert result.exit_code == 0
    assert "No damage found in 6 samples" in result.output
    assert "no checksums" not in result.output


def test_an_empty_pack_passes(tmp_path):
    assert damage(write_pack(tmp_path / "pack", 0)) == {}


@pytest.mark.parametrize("layout", ["memmap", "tar"])
def test_a_flipped_bit_in_any_array_names_its_sample(pack, layout):
    for column in sd.open(pack).schema.columns:
        for sample, end in [(0, 1), (4, 2)] if column == "faces" else [(2, 2)]:
            found = place(pack, layout, column, sample)
            flip(pack / found[0], found[end])
            assert damage(pack) == {found[0]: [f"clip:{sample}"]}
            flip(pack / found[0], found[end])


def test_a_flipped_bit_anywhere_else_is_found(pack):
    for name, data in contents(pack).items():
        # In a tar: a member's header, an npy header, padding, a sample's JSON, the end marker.
        in_tar = [0, 530, 1000, data.find(b'"group"'), -1]
        for at in in_tar if name.endswith(".tar") else [20]:
            flip(pack / name, at)
            assert list(damage(pack)) == [name]
            write(pack / name, data)


def test_a_cut_at_any_member_boundary_names_the_lost_samples(pack):
    path, data = pack / f"{SHARD}.tar", read(pack / f"{SHARD}.tar")
    with tarfile.open(path) as archive:
        members = archive.getmembers()
    keys = list(dict.fromkeys(member.name.partition(".")[0] for member in members))
    cuts = {m.offset: IN_SHARD[keys.index(m.name.partition(".")[0]) :] for m in members}
    for cut, lost in (cuts | {len(data) - 1024: []}).items():
        write(path, data[:cut])
        assert damage(pack) == {path.name: lost}


def test_the_command_names_each_sample_and_fails(url):
    write_pack(url)
    name, start, _ = place(url, "tar", "faces", 4)
    flip(f"{url}/{name}", start)
    remove(f"{url}/{SHARD}/words.npy")
    result = run("verify", url)
    assert result.exit_code == 1
    assert result.output.splitlines()[:5] == [
        f"{SHARD}/words.npy is missing.",
        "  sample 'clip:0'",
        "  sample 'clip:2'",
        f"{name} does not match its digest.",
        "  sample 'clip:4'",
    ]


def test_a_digest_made_right_does_not_hide_wrong_bytes(pack):
    name, start, _ = place(pack, "memmap", "audio", 1)
    flip(pack / name, start)
    forge(pack, name, read(pack / name))
    assert damage(pack) == {name: ["clip:1"]}


def test_layouts_that_disagree_are_found(pack):
    rows = json.loads(read(pack / f"{SHARD}.index.json"))
    rows[1]["kind"] = "z"
    forge(pack, f"{SHARD}.index.json", json.dumps(rows, separators=(",", ":")).encode())
    assert list(damage(pack)) == [f"{SHARD}.index.json"]


@pytest.mark.parametrize("column", ["kind", "audio_rms", "@tar.faces", "@memmap.vector"])
def test_an_index_that_disagrees_with_the_shards_is_found_and_rebuilt(pack, original, column):
    table = forging.index_of(pack)
    cells = table[column].to_pylist()
    cells[1] = cells[0]
    forging.forge_index(pack, forging.with_column(table, column, cells))
    assert damage(pack) == {"index-00001.parquet": ["clip:1"]}
    assert repair(pack).damage == []
    same_samples(pack, original)


def test_a_manifest_that_changed_is_not_taken_for_the_truth(pack):
    before = manifest_of(pack)["schema"]
    forging.edit_manifest(pack, schema=before | {"audio": before["audio"] | {"rate": 801}})
    with pytest.raises(PackError, match=r"Restore dataset\.json"):
        repair(pack)
    forging.edit_manifest(pack, schema=before, samples=5)
    with pytest.raises(PackError, match="do not add up"):
        verify(pack)


def test_memory_does_not_grow_with_a_shard(tmp_path):
    with sd.Writer(tmp_path / "pack", {"x": sd.Array("uint8")}, layout="both") as writer:
        writer.add("large", {"x": np.zeros(40 << 20, np.uint8)})
    flip(tmp_path / "pack" / f"{SHARD}.tar", 30 << 20)
    tracemalloc.start()
    try:
        findings, peak = repair(tmp_path / "pack"), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (findings.repaired, findings.damage) == ([f"{SHARD}.tar"], [])
    assert peak < 8 << 20


@pytest.mark.parametrize(
    ("url", "lost"),
    [("disk", f"{SHARD}/"), ("disk", f"{SHARD}.index.json"), ("s3", f"{SHARD}.tar")],
    indirect=["url"],
)
def test_a_lost_part_comes_back_from_the_other_layout(url, lost):
    before, manifest = contents(write_pack(url)), manifest_of(url)
    remove(f"{url}/{lost}")
    result = run("verify", url, "--repair")
    assert result.exit_code == 0
    assert f"Rebuilt {lost}" in result.output
    assert (contents(url), manifest_of(url)) == (before, manifest)


def test_damage_in_both_layouts_is_mended_block_by_block(tmp_path):
    url = tmp_path / "pack"
    with sd.Writer(url, {"x": sd.Array("int32")}, layout="both") as writer:
        writer.add("long", {"x": np.arange(50_000, dtype=np.int32)})
    before = contents(url)
    flip(url / f"{SHARD}.tar", 1000)
    flip(url / f"{SHARD}/x.npy", 150_000)
    assert repair(url).damage == []
    assert contents(url) == before


def test_repair_leaves_a_mapped_file_alone(pack):
    name, start, _ = place(pack, "memmap", "faces", 0)
    flip(pack / name, start)
    view = sd.open(pack).read(0, verify=False)["faces"]
    seen = view.copy()
    assert repair(pack).repaired == [name]
    np.testing.assert_array_equal(view, seen)
    np.testing.assert_array_equal(sd.open(pack)[0]["faces"], forging.sample(0)["faces"])


def test_what_no_layout_has_stays_as_it_is_and_is_named(pack):
    for layout in ("memmap", "tar"):
        name, start, _ = place(pack, layout, "faces", 1)
        flip(pack / name, start)
    before, names = contents(pack), sorted(pack.rglob("*"))
    result = run("verify", pack, "--repair")
    assert result.exit_code == 1
    assert result.output.count("'clip:1'") == 2
    assert (contents(pack), sorted(pack.rglob("*"))) == (before, names)


def test_a_single_layout_mends_its_own_headers(tmp_path):
    before = contents(url := write_pack(tmp_path / "pack", layout="tar"))
    write(url / f"{SHARD}.tar", b"?" + before[f"{SHARD}.tar"][1:-1024])
    assert repair(url).damage == []
    assert contents(url) == before


def test_a_lost_index_is_rebuilt(url, original):
    remove(f"{write_pack(url, layout='tar')}/index-00001.parquet")
    with pytest.raises(DamageError, match="verify --repair"):
        sd.open(url)
    assert repair(url).repaired == ["index-00001.parquet"]
    same_samples(url, original)


@pytest.mark.parametrize(
    ("layout", "lost"),
    [
        ("memmap", ["*/index.json"]),
        ("tar", ["*.index.json", "*.parquet"]),
        ("both", ["*.index.json", "*/*", "*.parquet"]),
    ],
)
def test_lost_shard_indexes_are_rebuilt(tmp_path, original, layout, lost):
    url = write_pack(tmp_path / "pack", layout=layout)
    for path in [path for pattern in lost for path in url.glob(pattern)]:
        path.unlink()
    assert repair(url).damage == []
    assert damage(url) == {}
    same_samples(url, original)


def test_a_grown_pack_is_verified_and_its_index_rebuilt(pack, tmp_path):
    with sd.Writer(pack, forging.SCHEMA, append=True) as writer:
        writer.add("later", forging.sample(6), fps=25, meta={"new": True})
    additions = [sd.Sample(name, {"extra": [1, 2]}) for name in ("later", "clip:1")]
    sd.extend(pack, additions, {"extra": sd.Array("int8", optional=True)})
    sd.extend(pack, [sd.Sample("clip:3", {}, meta={"note": "x"})])
    assert damage(pack) == {}
    grown = shutil.copytree(pack, tmp_path / "grown")
    for pattern in ("*.parquet", "side-*.index.json", "side-*/*"):
        for path in pack.glob(pattern):
            path.unlink()
    assert damage(pack)[manifest_of(pack)["index"]] == []
    assert repair(pack).damage == []
    same_samples(pack, grown)


def test_damaged_data_never_gets_fresh_checksums(tmp_path):
    url = write_pack(tmp_path / "pack", layout="memmap")
    remove(url / SHARD / "index.json")
    flip(url / SHARD / "faces.npy", -1)
    findings = repair(url)
    assert findings.repaired == []
    assert {found.file for found in findings.damage} == {
        f"{SHARD}/faces.npy",
        f"{SHARD}/index.json",
    }


def test_version_4_has_no_checksums_but_sizes_and_offsets(url):
    write_version4(url, make_tracks(6))
    result = run("verify", url)
    assert result.exit_code == 0
    assert "no checksums" in result.output

    entries = json.loads(read(f"{url}/shard-000001/index.json"))
    entries[1]["face_offset"] -= 1
    write(f"{url}/shard-000001/index.json", json.dumps(entries).encode())
    assert damage(url) == {"shard-000001/faces.npy": [entries[1]["sample_id"]]}

    write(f"{url}/shard-000000/audio.npy", read(f"{url}/shard-000000/audio.npy")[:-2])
    result = run("verify", url)
    assert result.exit_code == 1
    assert "shard-000000/audio.npy" in result.output


def test_foreign_tars_have_no_checksums_but_sizes_and_headers(tmp_path):
    members = [
        (f"{n}.{end}", value) for n in "abc" for end, value in [("txt", b"x"), ("npy", np.ones(3))]
    ]
    write(tmp_path / "a.tar", data := forging.tar_bytes(members))
    index_tars([tmp_path / "a.tar"], tmp_path)
    result = run("verify", tmp_path)
    assert result.exit_code == 0
    assert "no checksums" in result.output

    for members_kept in range(7):
        write(tmp_path / "a.tar", data[: 1024 * members_kept])
        assert damage(tmp_path) == {"a.tar": list("abc")[members_kept // 2 :]}
    write(tmp_path / "a.tar", data.replace(b"<f8", b"<i8", 1))
    assert damage(tmp_path) == {"a.tar": ["a"]}

    write(tmp_path / "a.tar", data)
    for lost in ("*.parquet", "*.index.json"):
        next(tmp_path.glob(lost)).unlink()
        assert repair(tmp_path).damage == []
        assert sd.open(tmp_path)["c"]["txt"] == "x"
