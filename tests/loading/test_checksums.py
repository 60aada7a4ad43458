"""No damaged byte is served unless the user turns the checks off."""

import gc
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import webdataset as wds

import streamdata as sd
from streamdata.errors import DamageError
from streamdata.reading import checksums
from streamdata.storage import Store

FIXTURES = Path(__file__).parents[1] / "fixtures"
FRAMES, SIDE = 200, 32  # A sample has four blocks.


def write(url, layout="memmap"):
    rng = np.random.default_rng(0)
    with sd.Writer(url, {"x": sd.Frames("uint8", (SIDE, SIDE))}, layout=layout) as writer:
        for number in range(4):
            writer.add(
                f"s{number}", {"x": rng.integers(1, 256, (FRAMES, SIDE, SIDE), "u1")}, fps=25
            )
    return str(url)


def damage(url, column, sample, byte, layout=None):
    """Flip a byte of a sample's rows."""
    reader = sd.open(url, layout=layout).reader
    (file,), (start,), _ = reader.locate_whole(column, np.array([sample]))
    store, name = Store(url), reader.files[file].file.name
    data = bytearray(store.read_bytes(name, limit=1 << 30))
    data[start + byte] ^= 1
    if store.is_local:
        with open(store.path(name), "r+b") as stream:
            stream.write(data)
    else:
        store.write_bytes(name, bytes(data))


@pytest.mark.parametrize("layout", ["memmap", "tar"])
@pytest.mark.parametrize(
    "keys",
    [{}, {"window": 30}, {"fps": 5}, {"offsets": {"x": [-90, 0]}, "batch_size": 64}],
    ids=["whole", "windows", "picks", "offsets"],
)
def test_every_way_of_reading_finds_a_flipped_bit(url, layout, keys):
    damage(write(url, layout), "x", 2, 152 * SIDE * SIDE)
    config = sd.Config(**keys)
    dataset = sd.Dataset(url, config)
    for read in (
        sd.Stream(url, config),
        map(dataset.__getitem__, range(len(dataset))),
        sd.open(url),
    ):
        with pytest.raises(
            DamageError, match=r"'x' of sample 's2' in .* does not match its checksum"
        ):
            list(read)
    assert list(sd.Stream(url, config.replace(verify=False)))
    assert len(sd.open(url).read("s2", verify=False)["x"]) == FRAMES


def test_only_the_chunks_in_a_damaged_block_are_masked(url):
    damage(write(url), "x", 2, 70 * SIDE * SIDE)  # in the block of frames 64 to 127
    (batch,) = sd.Stream(url, sd.Config(window=50, batch_size=16, on_damage="mask"))
    assert batch["damaged"].nonzero().flatten().tolist() == [9, 10]
    assert batch["x"].flatten(1).any(1).tolist() == batch["scored"].any(1).tolist()
    assert batch["scored"].any(1).tolist() == (~batch["damaged"]).tolist()


@pytest.mark.parametrize("layout", ["memmap", "tar"])
@pytest.mark.parametrize("version", [1, 2])
def test_released_packs_are_checked(tmp_path, version, layout):
    url = str(shutil.copytree(FIXTURES / f"format-{version}", tmp_path / "pack"))
    reader = sd.open(url).reader
    column = next(c for c in reader.columns if c not in reader.groups and reader.extents[c].rows[0])
    config = sd.Config(fields=[reader.columns[column].field])
    assert list(sd.Stream(url, config, layout=layout))
    damage(url, column, 0, 0, layout)
    with pytest.raises(DamageError, match="checksum"):
        list(sd.Stream(url, config, layout=layout))


@pytest.fixture
def hashed(monkeypatch, tmp_path):
    """The bytes that this process and its forks have hashed since it was last asked."""
    log, hashes = tmp_path / "hashed", checksums._hashes

    def counting(addresses, sizes):
        with log.open("a") as file:
            print(sizes.sum(), file=file)
        return hashes(addresses, sizes)

    def total():
        found = sum(map(int, log.read_text().split())) if log.exists() else 0
        log.unlink(missing_ok=True)
        return found

    monkeypatch.setattr(checksums, "_hashes", counting)
    return total


def test_a_local_block_is_hashed_once_for_a_run_until_its_file_changes(tmp_path, hashed):
    url, size = write(tmp_path / "pack"), 4 * FRAMES * SIDE * SIDE
    stream = sd.Stream(url, sd.Config(shuffle=True))
    loader = wds.WebLoader(stream, batch_size=None, num_workers=2, multiprocessing_context="fork")
    for source, wanted in [
        (loader, size),
        (loader, 0),
        (stream, 0),
        (sd.Stream(url, sd.Config()), 0),
    ]:
        assert len(list(source)) == 4
        assert hashed() == wanted
    damage(url, "x", 1, 5)
    with pytest.raises(DamageError, match="'s1'"):
        list(stream)


def test_each_download_is_hashed(s3_url, hashed):
    stream = sd.Stream(write(s3_url), sd.Config())
    for _ in range(2):
        list(stream)
        assert hashed() == 4 * FRAMES * SIDE * SIDE


def test_a_later_run_trusts_nothing_and_nothing_is_left_behind(tmp_path, hashed, monkeypatch):
    url, scratch = write(tmp_path / "pack"), tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    for _ in range(2):
        list(sd.Stream(url, sd.Config()))
        gc.collect()
        assert hashed() == 4 * FRAMES * SIDE * SIDE
        assert not [name for _, _, names in os.walk(scratch) for name in names]


def test_checks_work_without_a_usable_temporary_folder(tmp_path, monkeypatch):
    damage(url := write(tmp_path / "pack"), "x", 3, 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(DamageError, match="'s3'"):
        list(sd.Stream(url, sd.Config()))
