import pickle
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

import streamdata as sd
from streamdata.errors import (
    ConfigError,
    DamageError,
    PackError,
    StreamDataError,
    UnknownSampleError,
)
from tests.packs import forging
from tests.packs.forging import read, remove, write, write_pack
from tests.packs.version4 import make_tracks, write_version4
from tools.services.proxy import Proxy

LAST_SHARD = "shard-00001-000000-0001"


def check(found, number, seed=0):
    given = forging.sample(number, seed)
    assert found.keys() == given.keys()
    for name in ("faces", "audio", "vector"):
        np.testing.assert_array_equal(found[name], given[name], strict=True)
    lists = np.split(found["tokens"]["values"], found["tokens"]["offsets"][1:-1])
    np.testing.assert_equal(lists, given["tokens"])
    assert found["txt"] == f"text {number}"
    if "words" in given:
        np.testing.assert_equal(found["words"], given["words"] | {"valid": [True, True]})


def test_samples_come_by_position_and_by_id_from_either_layout(url):
    write_pack(url)
    for layout in ("memmap", "tar"):
        pack = sd.open(url, layout=layout)
        assert (len(pack), pack.layout, pack.layouts) == (6, layout, ["memmap", "tar"])
        for number, found in enumerate(pack):
            check(found, number)
        for key in (np.int64(4), -2, "clip:4"):
            check(pack[key], 4)
        assert pack.meta("clip:1")["kind"] == "b"
        assert not any(name.startswith("@") for name in pack.index.column_names)


def test_unknown_samples_layouts_and_places_are_explained(tmp_path):
    pack = sd.open(write_pack(tmp_path / "pack", layout="tar"))
    assert "clip:5" in pack
    assert "clip:6" not in pack
    for key in (6, -7, "clip:6", ""):
        with pytest.raises(UnknownSampleError):
            pack[key]
    with pytest.raises(ConfigError, match="has the layout tar"):
        sd.open(pack.url, layout="memmap")
    with pytest.raises(PackError, match="There is no pack"):
        sd.open(tmp_path / "elsewhere")


@pytest.mark.parametrize("layout", ["memmap", "tar"])
def test_local_arrays_are_read_only_views_that_outlive_the_pack(tmp_path, layout):
    pack = sd.open(write_pack(tmp_path / "pack", layout=layout))
    faces = pack[1]["faces"]
    assert np.shares_memory(faces, pack["clip:1"]["faces"])
    assert not faces.flags.writeable
    del pack
    shutil.rmtree(tmp_path / "pack")
    np.testing.assert_array_equal(faces, forging.sample(1)["faces"])


def test_opening_reads_only_the_manifest_and_the_index(s3_url, minio):
    write_pack(s3_url, layout="tar")
    with Proxy(minio.endpoint) as proxy:
        sd.open(s3_url, storage_options=minio.options(proxy.endpoint))
        paths = " ".join(request.path for request in proxy.log)
    assert "index-00001.parquet" in paths
    assert "shard-" not in paths


def test_a_pickled_pack_carries_no_shard(tmp_path):
    with sd.Writer(tmp_path / "pack", {"x": sd.Array("uint8")}) as writer:
        writer.add("a", {"x": np.ones(1 << 20, np.uint8)})
    pack = sd.open(tmp_path / "pack")
    assert pack[0]["x"].all()
    assert len(data := pickle.dumps(pack)) < 20_000
    assert pickle.loads(data)[0]["x"].all()


def test_repr_is_useful_and_its_html_is_escaped(tmp_path):
    pack = sd.open(write_pack(tmp_path / "<i>pack"))
    assert "6 samples" in repr(pack)
    assert "faces" in pack._repr_html_()
    assert "<i>" not in pack._repr_html_()


def test_version_4_is_read_in_place(url):
    write_version4(url, tracks := make_tracks(6))
    pack = sd.open(url)
    for number, track in enumerate(tracks):
        for name, array in pack[track["sample_id"]].items():
            np.testing.assert_array_equal(array, track[name], strict=True)
        meta = pack.meta(number)
        assert (meta["group"], meta["source_fps"]) == (f"video{number // 2}", track["fps"])
        assert (meta["dataset"], meta["speaking_ratio"]) == ("ava", track["labels"].mean())
    assert not any("offset" in name for name in pack.index.column_names)


@pytest.mark.parametrize(
    ("url", "name"),
    [("s3", f"{LAST_SHARD}.tar"), ("disk", f"{LAST_SHARD}/faces.npy")],
    indirect=["url"],
)
def test_a_missing_or_wrong_sized_shard_is_named(url, name):
    layout = "tar" if name.endswith("tar") else "memmap"
    data = read(f"{write_pack(url, layout=layout)}/{name}")
    for changed in (data[:-1], data + b"\0", b"", None):
        remove(f"{url}/{name}") if changed is None else write(f"{url}/{name}", changed)
        pack = sd.open(url)
        with pytest.raises(StreamDataError, match=name):
            pack[3]
        check(pack[0], 0)


def test_a_memmap_of_another_dtype_is_refused(tmp_path):
    path = write_pack(tmp_path / "pack") / LAST_SHARD / "audio.npy"
    write(path, read(path).replace(b"<i2", b"<u2"))
    with pytest.raises(DamageError, match=r"audio\.npy holds uint16"):
        sd.open(tmp_path / "pack")[5]


def test_500_shards_need_few_descriptors(tmp_path):
    script = """
import os, resource, sys, numpy as np, streamdata as sd
os.fsync = lambda _: None  # Durability is slow, and is not what this is about.
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
with sd.Writer(sys.argv[1], {"x": sd.Array("int64")}, shard_size=1) as writer:
    for number in range(500):
        writer.add(str(number), {"x": np.array([number])})
pack = sd.open(sys.argv[1])
kept = [sample["x"] for sample in pack]
print(len(pack.manifest.shards), np.concatenate(kept).tolist() == list(range(500)))
"""
    command = [sys.executable, "-c", script, tmp_path / "pack"]
    assert subprocess.check_output(command, text=True).split() == ["500", "True"]


@pytest.mark.parametrize("how", ["overwrite", "rewrite"])
def test_a_replaced_pack_never_gives_new_bytes_for_the_old_index(url, how):
    pack = sd.open(write_pack(url, layout="tar"))
    check(pack[0], 0)
    if how == "rewrite":  # The new files have the old ones' names and sizes.
        remove(url)
    write_pack(url, seed=1, layout="tar", overwrite=True)
    with pytest.raises(PackError, match="replaced while it was open"):
        pack[5]
    if pack.store.is_local:
        check(pack[1], 1)  # Its shard is still mapped.
    else:
        with pytest.raises(PackError, match="replaced while it was open"):
            pack[1]
    check(sd.open(url)[5], 5, seed=1)


def test_nor_does_an_older_pack_moved_into_its_place(tmp_path):
    older = write_pack(tmp_path / "older", seed=1)
    time.sleep(0.02)
    pack = sd.open(write_pack(tmp_path / "pack"))
    (tmp_path / "pack").rename(tmp_path / "retired")
    older.rename(tmp_path / "pack")
    with pytest.raises(PackError, match="replaced while it was open"):
        pack[5]


def test_nor_does_a_rewritten_version_4_pack(url):
    write_version4(url, tracks := make_tracks(6))
    pack = sd.open(url)
    unmapped = pickle.loads(pickle.dumps(pack))  # As a spawned worker gets it.
    remove(url)
    write_version4(url, [track | {"audio": track["audio"] // 2} for track in tracks])
    with pytest.raises(PackError, match="replaced while it was open"):
        unmapped[5]
    if pack.store.is_local:
        np.testing.assert_array_equal(pack[5]["audio"], tracks[5]["audio"])


def test_a_reader_keeps_its_version_through_an_append(url):
    pack = sd.open(write_pack(url, layout="tar"))
    with sd.Writer(url, forging.SCHEMA, append=True) as writer:
        writer.add("later", forging.sample(6), fps=25)
    assert (len(pack), len(sd.open(url))) == (6, 7)
    check(pack[5], 5)
