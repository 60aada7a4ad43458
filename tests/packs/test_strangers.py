"""Packs and tars made to do harm are refused, quickly and in little memory."""

import gzip
import io
import json
import shutil
import struct
import subprocess
import sys
import tarfile
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import streamdata as sd
from streamdata.errors import PackError
from streamdata.packs.jobs.tars.indexing import index_tars
from tests.packs import forging
from tests.packs.forging import edit_manifest, forge_index, index_of, manifest_of, with_column
from tests.packs.version4 import make_tracks, write_version4


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return forging.write_pack(tmp_path_factory.mktemp("original") / "pack")


@pytest.fixture
def pack(original, tmp_path):
    return shutil.copytree(original, tmp_path / "pack")


@pytest.mark.parametrize(
    "name",
    [
        "../x",
        "a/../../x",
        "/tmp/x",
        "s3://key:hunter2@packs/x",
        "zip::x",
        "a\\..\\x",
        "%2e%2e/x",
        "",
    ],
)
def test_no_path_leaves_the_pack(pack, name):
    before = manifest_of(pack)
    file, shard = {name: before["files"][before["index"]]}, before["shards"][0]
    for change in [
        {"index": name},
        {"reports": [name]},
        {"files": before["files"] | file},
        {"external_files": file},
        {"shards": [shard | {"name": name}]},
        {"shards": [shard | {"external": name}]},
    ]:
        edit_manifest(pack, **before | change)
        with pytest.raises(PackError, match="leaves the pack") as caught:
            sd.open(pack, allow_external=True)
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "root",
    [
        "..",
        "s3://key:hunter2@packs",
        "s3://key:hun/hunter2@packs",
        "s3://packs/x?token=hunter2",
        "simplecache::s3://packs",
    ],
)
def test_an_external_root_is_one_plain_place(pack, root):
    edit_manifest(pack, external_root=root)
    for allowed in (False, True):
        with pytest.raises(PackError, match="external_root") as caught:
            sd.open(pack, allow_external=allowed)
        assert "hunter2" not in str(caught.value)


def test_a_link_to_another_disk_is_the_users_own_business(pack, tmp_path):
    folder = next(pack.glob("shard-*0000"))
    folder.symlink_to(folder.rename(tmp_path / "other-disk"))
    assert sd.open(pack)[0]["txt"] == "text 0"


def test_a_newer_version_says_to_upgrade(pack):
    edit_manifest(pack, version=99, something_new=True)
    with pytest.raises(PackError, match="Upgrade streamdata"):
        sd.open(pack)


@pytest.mark.parametrize(
    "change",
    [{"dtype": "O"}, {"dtype": "V8"}, {"shape": [2**31, 2]}, {"shape": [-1]}, {"kind": "x"}],
)
def test_impossible_fields_are_refused(pack, change):
    schema = manifest_of(pack)["schema"]
    edit_manifest(pack, schema=schema | {"faces": schema["faces"] | change})
    with pytest.raises(PackError, match="bad schema"):
        sd.open(pack)


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("@memmap.faces", -1),
        ("@memmap.faces", 2**63 - 1),
        ("@memmap.faces", None),
        ("@shard.faces", 2),
        ("@shard.faces", None),
        ("source_frames", 10**6),
        ("source_frames", -1),
        ("source_fps", 0),
        ("source_duration", float("nan")),
        ("audio_samples", 2**62),
        ("audio_rms", None),
        ("vector_rows", 2),
        ("sample_id", None),
    ],
)
def test_impossible_cells_are_refused(pack, column, cell):
    table = index_of(pack)
    forge_index(pack, with_column(table, column, [cell, *table[column].to_pylist()[1:]]))
    with pytest.raises(PackError, match="index"):
        sd.open(pack)


def test_pickled_arrays_in_version_4_are_refused(tmp_path):
    write_version4(tmp_path, make_tracks(2))
    np.save(tmp_path / "shard-000000/labels.npy", np.array([{}], object))
    with pytest.raises(PackError, match="never loaded"):
        sd.open(tmp_path)


def test_a_repetitive_index_of_our_own_is_no_bomb(tmp_path, monkeypatch):
    monkeypatch.setattr("streamdata.format.index.FREE_BYTES", 0)
    with sd.Writer(tmp_path / "pack", {"x": sd.Array("uint8")}) as writer:
        for number in range(100):
            writer.add(str(number), {"x": [1]}, meta={"prompt": "a" * 50_000})
    assert len(sd.open(tmp_path / "pack").meta(99)["prompt"]) == 50_000


def many_rows(pack, rows):
    edit_manifest(pack, samples=rows)
    return index_of(pack).take(np.zeros(rows, int))


def long_text_by_dictionary(pack):
    cells = pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int32), ["a" * (1 << 20)])
    table = with_column(many_rows(pack, 20_000), "kind", cells)
    with pq.ParquetWriter(
        sink := io.BytesIO(),
        table.schema,
        store_schema=False,  # so that the column reads as plain text
        compression="zstd",
        write_statistics=False,
        dictionary_pagesize_limit=2 << 20,
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(table.schema.metadata)
    forging.forge(pack, manifest_of(pack)["index"], sink.getvalue())


def text_by_shared_prefix(pack):
    table = with_column(index_of(pack), "kind", ["a" * 1000] * 6)
    forge_index(pack, table, use_dictionary=False, column_encoding={"kind": "DELTA_BYTE_ARRAY"})


def long_text_by_compression(pack):
    table = with_column(index_of(pack), "kind", [str(n) + "a" * (50 << 20) for n in range(6)])
    forge_index(pack, table, compression="zstd", use_dictionary=False, write_statistics=False)


def endless_rows(pack):
    table = pa.table({"nothing": pa.nulls(200_000_000)}, metadata=index_of(pack).schema.metadata)
    forge_index(pack, table, compression="zstd", write_statistics=False)
    edit_manifest(pack, samples=len(table))


def nested_column(pack):
    forge_index(pack, with_column(index_of(pack), "deep", pa.array([[[1]]] * 6)))


def nested_manifest(pack):
    forging.write(pack / "dataset.json", b"[" * 1_000_000)


def huge_manifest(pack):
    with open(pack / "dataset.json", "r+b") as file:
        file.truncate(1 << 34)


def huge_index(pack):
    name = manifest_of(pack)["index"]
    edit_manifest(pack, files={name: {"size": 1 << 40, "digest": "0" * 32}})


def endless_version_4(pack):
    write_version4(pack, make_tracks(1))
    edit_manifest(pack, shards=999_999)


def with_member(pack, name, data):
    forging.write(pack / "tars/a.tar", forging.tar_bytes([(name, data)]))
    index_tars([pack / "tars/a.tar"], pack / "tars")
    return pack / "tars"


def zeros_gzipped(megabytes):
    return gzip.compress(bytes(1 << 20)) * megabytes


def gzipped_member(pack):
    return with_member(pack, "a.txt.gz", zeros_gzipped(4000))


def nested_member(pack):
    return with_member(pack, "a.json", b"[" * 1_000_000)


def huge_image(pack):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 9000, 9000, 1, 0, 0, 0, 0)
    chunks = [header, b"IDAT" + zlib.compress(bytes(9000 * 1126)), b"IEND"]
    return with_member(pack, "a.png", b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))


def endless_sound(pack):
    soundfile.write(file := io.BytesIO(), np.zeros(100), 8000, format="FLAC")
    data = bytearray(file.getvalue())
    data[22:26] = b"\xff" * 4  # its count of samples
    return with_member(pack, "a.flac", bytes(data))


def test_a_sound_that_decodes_past_the_limit_is_refused(pack, monkeypatch):
    monkeypatch.setattr("streamdata.format.members.MAX_AUDIO_VALUES", 99)
    with pytest.raises(sd.StreamDataError, match="limit of 99 audio samples"):
        sd.open(endless_sound(pack))[0]


def huge_npy(pack):
    data = forging.npy_bytes(np.zeros(1)).replace(b"(1,), }" + b" " * 12, b"(1000000000000,), }")
    return with_member(pack, "a.npy", data)


def gzipped_tar(pack):
    forging.write(pack / "a.tgz", zeros_gzipped(300))
    return pack / "a.tgz"


def huge_tar_header(pack):
    info = forging.entry("header", tarfile.XHDTYPE)
    info.size = 4 << 30
    with open(pack / "a.tar", "wb") as file:
        file.write(info.tobuf(tarfile.USTAR_FORMAT))
        file.truncate(5 << 30)
    return pack / "a.tar"


BOMBS = {
    long_text_by_dictionary: "would decode to over",
    text_by_shared_prefix: "unknown encoding",
    long_text_by_compression: "would decode to over",
    endless_rows: "would decode to over",
    nested_column: "columns of numbers",
    nested_manifest: "recursion limit",
    huge_manifest: "larger than the limit",
    huge_index: "larger than the limit",
    endless_version_4: "shard-000001/index.json",
    gzipped_member: "unzips to more than",
    nested_member: "recursion limit",
    huge_image: "pixels",
    endless_sound: "read 1",  # Memory follows what is decoded, not the header's claim.
    huge_npy: "its header says",
    gzipped_tar: "times its size",
    huge_tar_header: "larger than the limit",
}

# The cap is on memory in use, since a limit on address space would count every thread's stack.
UNDER_A_CAP = """
import json, os, resource, sys, threading, time
import psutil, streamdata as sd
from streamdata.packs.jobs.tars import unzipping

def watch():
    while psutil.Process().memory_info().rss < 1 << 30:
        time.sleep(0.005)
    os._exit(9)

threading.Thread(target=watch, daemon=True).start()
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
unzipping.FREE_BYTES = 1 << 20  # to spare the disk
for url in sys.argv[1:]:
    try:
        if unzipping.names_tars(url):
            with unzipping.passing_pack(url, url, fps=None, storage_options=None, progress=False):
                print(json.dumps("converted"))
        else:
            print(json.dumps(f"read {len(list(sd.open(url)))}"))
    except sd.StreamDataError as error:
        print(json.dumps(str(error)))
"""


@pytest.mark.slow
def test_bombs_are_refused_under_a_cap_on_memory_and_time(original, tmp_path):
    packs = [shutil.copytree(original, tmp_path / str(number)) for number in range(len(BOMBS))]
    urls = [make(pack) or pack for make, pack in zip(BOMBS, packs, strict=True)]
    output = subprocess.check_output([sys.executable, "-c", UNDER_A_CAP, *urls], timeout=120)
    for (make, wanted), line in zip(BOMBS.items(), output.splitlines(), strict=True):
        assert wanted in json.loads(line), make.__name__
