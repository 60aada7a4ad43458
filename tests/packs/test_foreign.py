import bz2
import gzip
import io
import json
import lzma
import pickle
import shutil
import tarfile

import numpy as np
import pytest
import webdataset as wds
from PIL import Image

import streamdata as sd
from streamdata.errors import ConfigError, DamageError, PackError, SampleError
from streamdata.format import Encoded
from streamdata.packs.integrity.verifying import verify
from streamdata.packs.jobs.tars import indexing
from streamdata.packs.jobs.tars.indexing import index_tars
from tests.packs.forging import entry, manifest_of, read, run, tar_bytes, write, write_pack
from tools.services.proxy import Proxy

PICTURE = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)


def png(picture):
    Image.fromarray(picture).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def pictures(numbers):
    for number in numbers:
        yield f"{number:04d}.png", png(PICTURE + number)
        yield f"{number:04d}.cls", b"%d" % (number % 3)
        yield f"{number:04d}.json", json.dumps({"number": number}).encode()


@pytest.fixture
def indexed(tmp_path):
    def index(*tars, **options):
        paths = [tmp_path / f"data-{number}.tar" for number in range(len(tars))]
        for path, members in zip(paths, tars, strict=True):
            write(path, members if isinstance(members, bytes) else tar_bytes(members))
        index_tars(paths, tmp_path, overwrite=True, **options)
        return sd.open(tmp_path)

    return index


def ids(pack):
    return pack.index["sample_id"].to_pylist()


def test_tars_elsewhere_are_read_in_place_once_allowed(url, tmp_path):
    for number in range(3):
        write(f"{url}/train-{number:03d}.tar", tar_bytes(pictures([2 * number, 2 * number + 1])))
    result = run("index", url + "/train-{000..002}.tar", "--out", tmp_path / "out")
    assert "Indexed 6 samples in 3 tars" in result.output
    assert not list((tmp_path / "out").glob("*.tar"))
    with pytest.raises(PackError, match="allow_external=True"):
        sd.open(tmp_path / "out")
    assert run("verify", tmp_path / "out").exit_code == 1
    assert run("verify", tmp_path / "out", "--allow-external").exit_code == 0

    pack = sd.open(tmp_path / "out", allow_external=True)
    np.testing.assert_equal(pack["0005"], {"png": PICTURE + 5, "cls": 2, "json": {"number": 5}})
    assert pack.index["cls"].to_pylist() == [0, 1, 2, 0, 1, 2]
    assert pack.meta(5)["tar"] == "train-002.tar"


def test_a_pack_in_the_tars_folder_needs_no_leave_and_deletes_nothing(url):
    write(f"{url}/sub/a.tar", data := tar_bytes(pictures([1])))
    write(f"{url}/notes.txt", b"mine")
    index_tars([f"{url}/sub/a.tar"], url)
    with pytest.raises(PackError, match="already a pack"):
        index_tars([f"{url}/sub/a.tar"], url)
    index_tars([f"{url}/sub/a.tar"], url, overwrite=True)
    assert manifest_of(url)["external_root"] == "."
    assert sd.open(url)["0001"]["cls"] == 1
    assert (read(f"{url}/sub/a.tar"), read(f"{url}/notes.txt")) == (data, b"mine")


def test_files_named_like_our_own_are_never_put_at_risk(tmp_path):
    pack = write_pack(tmp_path / "pack", layout="tar")
    tars = sorted(pack.glob("*.tar"))
    with pytest.raises(PackError, match="would delete it"):
        index_tars(tars, pack, overwrite=True)
    assert verify(pack).damage == []


@pytest.mark.parametrize("dialect", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_tars_as_people_make_them(indexed, dialect):
    long = "folder/" * 20 + "é日本"
    members = [
        entry("22.0", tarfile.DIRTYPE),
        ("README", b"?"),
        ("README.md", b"?"),
        ("22.0/._1.txt", b"?"),
        ("22.0/.DS_Store", b"?"),
        ("__MACOSX/1.txt", b"?"),
        ("22.0/1.1.png", png(PICTURE)),
        (f"./{long}.TXT", "süß".encode()),
        ("22.0/1.txt", b"apart"),
        entry("copy.txt", tarfile.LNKTYPE, "22.0/1.txt"),
        entry("link.txt", tarfile.SYMTYPE, "/etc/hostname"),
        ("../up.txt", b""),
    ]
    pack = indexed(tar_bytes(members, dialect))
    assert ids(pack) == ["22.0/1", long, "copy", "../up"]
    expected = [{"png_1": PICTURE, "txt": "apart"}, {"txt": "süß"}, {"txt": "apart"}, {"txt": ""}]
    np.testing.assert_equal(list(pack), expected)
    assert pack.schema["png_1"].optional
    assert verify(pack.url).damage == []


def test_a_key_in_two_tars_gives_two_samples(indexed):
    pack = indexed([("a.txt", b"1"), ("b.txt", b"2")], [("a.txt", b"3")])
    assert ids(pack) == ["data-0.tar/a", "b", "data-1.tar/a"]
    assert [sample["txt"] for sample in pack] == ["1", "2", "3"]


def test_suffixes_become_legal_and_distinct_names(indexed):
    suffixes = {
        "left": "left.bin",
        "depth_bin": "depth.bin",
        "depth_dat": "depth.dat",
        "meta_bin": "meta.bin",
        "bin_2": "2.bin",
        "a_b": "a-b",
        "field_a_b": "a_b",
        "field_": "日本",
        "field_" + "x" * 34: "x" * 60,
    }
    pack = indexed([(f"key.{suffix}", suffix.encode()) for suffix in suffixes.values()])
    assert sorted(pack[0].values()) == sorted(suffix.encode() for suffix in suffixes.values())
    for name in ("left", "depth_bin", "depth_dat", "meta_bin", "bin_2", "a_b"):
        assert pack[0][name] == suffixes[name].encode()


def clips(lengths):
    for number, length in enumerate(lengths):
        yield f"{number}.faces.npy", np.full((length, 2, 2), number, np.uint8)
        yield f"{number}.labels.npy", np.arange(length)
        yield f"{number}.sound.npy", np.ones(length * 640, np.float32)
        yield f"{number}.embedding.npy", np.full(4, number, np.float16)


def test_npy_members_are_read_by_range(indexed):
    pack = indexed(clips([3, 5]), [])
    assert pack.schema["faces"] == sd.Array("uint8", (None, 2, 2))
    assert pack.schema["embedding"] == sd.Array("float16", (4,))
    np.testing.assert_array_equal(pack["1"]["faces"], np.ones((5, 2, 2)))
    assert not pack["1"]["faces"].flags.owndata
    assert pack["1"]["labels"][2:4].tolist() == [2, 3]


def test_with_fps_the_arrays_that_agree_become_frames(indexed):
    pack = indexed(clips([3, 5]), fps=25)
    assert pack.schema.of_kind(sd.Frames) == ["faces", "labels"]
    assert pack.index["source_frames"].to_pylist() == [3, 5]
    assert pack.index["source_duration"].to_pylist() == [0.12, 0.2]
    assert verify(pack.url).damage == []
    with pytest.raises(ConfigError, match="Leave fps out"):
        indexed(pictures([1]), fps=25)


def test_odd_npy_members_are_decoded_whole(indexed):
    odd = {
        "scalar": np.array(3.5),
        "fortran": np.asfortranarray(np.arange(6).reshape(2, 3)),
        "big": np.arange(3, dtype=">i4"),
        "words": np.array(["a", "bc"]),
        "hollow": np.empty((2, 0)),
        "ragged": np.ones((2, 2)),
    }
    second = odd | {"ragged": np.ones((2, 3))}
    pack = indexed(
        [(f"{k}.{n}.npy", a) for k, s in [("a", odd), ("b", second)] for n, a in s.items()]
    )
    assert set(pack.schema.values()) == {Encoded("npy")}
    np.testing.assert_equal(list(pack), [odd, second])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_pickles_stay_bytes(indexed, tmp_path):
    trap = Trap(tmp_path / "sprung")
    members = [(f"a.{extension}", pickle.dumps(trap)) for extension in ("pyd", "pth", "pickle")]
    sample = indexed([*members, ("a.npy", np.array([trap], object))])[0]
    assert [type(value) for value in sample.values()] == [bytes] * 4
    assert not trap.path.exists()


def test_a_bad_member_fails_by_name_and_alone(indexed):
    pack = indexed([("good.png", png(PICTURE)), ("bad.png", png(PICTURE)[:50])])
    with pytest.raises(SampleError, match=r"'bad'.*\.png member"):
        pack["bad"]
    np.testing.assert_array_equal(pack["good"]["png"], PICTURE)


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (tar_bytes(pictures([1]))[:2048], DamageError, "data-0.tar is cut short"),
        (b"<html>" * 200, DamageError, "can't be read as a tar"),
        (gzip.compress(tar_bytes(pictures([1]))), PackError, "gzip.*streamdata convert"),
        (tar_bytes([("README", b"")]), PackError, "no samples"),
        (tar_bytes([("a.txt", b"1"), ("a.TXT", b"2")]), PackError, "'a.TXT' twice"),
        (tar_bytes([(f"img.{n}.jpg", b"") for n in range(300)]), PackError, "first dot"),
    ],
    ids=["cut", "html", "gzip", "empty", "twice", "dots"],
)
def test_what_cannot_be_indexed_is_refused_and_leaves_nothing(
    indexed, tmp_path, data, error, message
):
    with pytest.raises(error, match=message):
        indexed(data)
    assert [path.name for path in tmp_path.iterdir()] == ["data-0.tar"]


@pytest.mark.parametrize(
    ("urls", "message"),
    [
        (["{at}/a-{{0..1.tar"], "braces"),
        (["{at}/a.tar", "{at}/./a.tar"], "named twice"),
        (["{at}/a.tar"], "a.tar does not exist"),
        (["{at}/a.tar", "s3://packs/a.tar"], "one folder or bucket"),
        (["s3://packs/a.tar", "s3://packs2/a.tar"], "one folder or bucket"),
        (["s3://key:hunter2@packs/a.tar"], "no login"),
        (["{minio}/packs/a.tar?X-Amz-Signature=hunter2"], "no login"),
    ],
)
def test_bad_urls_are_explained_without_secrets(tmp_path, minio, urls, message):
    urls = [url.format(at=tmp_path, minio=minio.endpoint) for url in urls]
    result = run("index", *urls, "--out", tmp_path / "out")
    assert result.exit_code == 1
    assert message in result.output
    assert "hunter2" not in result.output


def test_a_long_tar_is_several_shards(indexed, monkeypatch):
    monkeypatch.setattr(indexing, "MAX_SAMPLES", 2)
    pack = indexed(pictures(range(5)))
    assert [shard.samples for shard in pack.manifest.shards] == [2, 2, 1]
    assert [sample["json"]["number"] for sample in pack] == list(range(5))
    assert verify(pack.url).damage == []


def test_indexing_on_s3_makes_few_requests_and_stores_no_credentials(s3_url, tmp_path, minio):
    write(f"{s3_url}/a.tar", tar_bytes((f"{n}.npy", np.zeros(1000)) for n in range(1000)))
    with Proxy(minio.endpoint) as proxy:
        options = minio.options(proxy.endpoint)
        index_tars([f"{s3_url}/a.tar"], tmp_path / "out", storage_options=options)
        assert proxy.requests <= 11  # Three are for the spot digest.
    assert manifest_of(tmp_path / "out")["external_root"] == s3_url
    assert options["secret"].encode() not in read(tmp_path / "out/dataset.json")


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [("tgz", gzip.compress), ("tar.bz2", bz2.compress), ("tar.xz", lzma.compress), ("tar", bytes)],
)
def test_convert_takes_tars_and_stock_webdataset_reads_the_result(tmp_path, suffix, compress):
    for number in range(2):
        write(tmp_path / f"in-{number}.{suffix}", compress(tar_bytes(pictures([number]))))
    result = run("convert", f"{tmp_path}/in-{{0,1}}.{suffix}", tmp_path / "out", "--to", "both")
    assert result.exit_code == 0, result.output
    for path in tmp_path.glob("in-*"):
        path.unlink()
    pack = sd.open(tmp_path / "out")
    np.testing.assert_equal(pack["0001"], {"png": PICTURE + 1, "cls": 1, "json": {"number": 1}})
    assert verify(pack.url).damage == []

    tars = sorted(map(str, (tmp_path / "out").glob("*.tar")))
    stock = list(wds.WebDataset(tars, shardshuffle=False).decode("rgb8"))[1]
    np.testing.assert_array_equal(stock["png"], PICTURE + 1)
    assert (stock["cls"], stock["json.json"], stock["json"]["sample_id"]) == (
        1,
        {"number": 1},
        "0001",
    )


@pytest.mark.slow
def test_convert_takes_a_gzip_on_s3_with_fps(s3_url, tmp_path):
    write(f"{s3_url}/in.tgz", gzip.compress(tar_bytes(clips([3, 5]))))
    result = run("convert", f"{s3_url}/in.tgz", tmp_path / "out", "--to", "memmap", "--fps", 25)
    assert result.exit_code == 0, result.output
    assert sd.open(tmp_path / "out").index["source_frames"].to_pylist() == [3, 5]


def test_convert_refuses_a_cut_gzip(tmp_path):
    write(tmp_path / "in.tgz", gzip.compress(tar_bytes(pictures(range(9))))[:-20])
    result = run("convert", tmp_path / "in.tgz", tmp_path / "out", "--to", "tar")
    assert result.exit_code == 1
    assert "in.tgz can't be unzipped" in result.output


def test_a_folder_with_its_pack_can_move(indexed, tmp_path, tmp_path_factory):
    indexed(pictures([4]))
    moved = shutil.move(tmp_path, tmp_path_factory.mktemp("moved"))
    assert sd.open(moved)["0004"]["cls"] == 1


def labelled(labels):
    return tar_bytes((f"{n:03d}.cls", b"%d" % label) for n, label in enumerate(labels))


@pytest.mark.parametrize("cached", [False, True])
def test_a_tar_replaced_by_one_of_its_size_is_noticed(url, tmp_path, cached):
    def first_label():
        cache = tmp_path / "cache" if cached else None
        return sd.open(tmp_path / "out", allow_external=True, cache=cache)[0]["cls"]

    write(f"{url}/a.tar", labelled([1, 2]))
    index_tars([f"{url}/a.tar"], tmp_path / "out")
    assert first_label() == 1
    write(f"{url}/a.tar", labelled([2, 1]))
    with pytest.raises(DamageError, match=r"a\.tar has changed since it was indexed"):
        first_label()
    write(f"{url}/a.tar", labelled([1, 2]))  # A copy is newer, but is the same tar.
    assert first_label() == 1


def test_verify_notices_one_label_between_the_spots_that_a_reader_checks(indexed, tmp_path):
    labels = [0] * 400
    assert verify(indexed(labelled(labels)).url).damage == []
    labels[100] = 1
    write(tmp_path / "data-0.tar", labelled(labels))
    (damage,) = verify(tmp_path).damage
    assert damage[:2] == ("data-0.tar", "has changed since it was indexed")


def test_tars_that_were_indexed_without_a_digest_still_read(indexed, tmp_path):
    indexed(labelled([1, 2]))
    described = manifest_of(tmp_path)
    described["external_files"]["data-0.tar"]["digest"] = None
    write(tmp_path / "dataset.json", json.dumps(described).encode())
    assert sd.open(tmp_path)[1]["cls"] == 2 and verify(tmp_path).damage == []
