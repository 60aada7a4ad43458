"""A pack as version 3 was released. If a test here fails, mend the code: never the fixture."""

import os
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pytest

import streamdata as sd
from streamdata.packs.integrity.repairing import repair
from streamdata.packs.integrity.verifying import verify
from streamdata.storage.files import Version
from streamdata.storage.sources import local_stamp, remote_stamp
from tests.codecs.footage import psnr
from tests.codecs.test_released_2 import digest, ramps
from tests.in_place.matrix import agreement

FOLDER = Path(__file__).parents[1] / "fixtures/format-3"
DIGESTS = {
    ("lying", "video"): "d71c07266112b7c8",
    ("copied", "video"): "b8f6c9d1311e5def",
    ("copied", "audio"): "a3be735e099ab498",
}


@pytest.fixture(autouse=True)
def source():
    """The one address that is the same on every machine."""
    system, path = fsspec.filesystem("memory"), "/format-3/lying.mp4"
    system.pipe(path, (FOLDER / "sources/lying.mp4").read_bytes())
    yield
    system.rm(path)


def check(pack):
    assert pack.manifest.version == 3
    assert {key: digest(np.ascontiguousarray(pack[key[0]][key[1]])) for key in DIGESTS} == DIGESTS
    frames = ramps(12, (16, 16))
    assert psnr(pack["lying"]["video"], frames) > 40
    held = frames[[0, 1, 2, 3, 4, 5, 6, 6, 6, 9, 10, 11]]
    assert psnr(pack["copied"]["video"], np.rot90(held, axes=(1, 2))) > 40
    assert agreement(pack["lying"]["audio"], pack["copied"]["audio"].astype(float)) > 15


def test_the_fixture_is_the_one_that_was_released_and_verifies():
    assert digest((FOLDER / "pack/dataset.json").read_bytes()) == "efa6ec221d2ee9ea"
    assert verify(FOLDER / "pack", allow_external=True).damage == []


@pytest.mark.parametrize("layout", ["memmap", "tar"])
def test_it_reads_as_it_always_has(layout):
    check(sd.open(FOLDER / "pack", layout=layout, allow_external=True))


def test_its_tars_and_index_can_still_be_rebuilt(tmp_path):
    copy = shutil.copytree(FOLDER / "pack", tmp_path / "pack")
    for path in [*copy.glob("*.tar"), *copy.glob("*.index.json"), *copy.glob("*.parquet")]:
        path.unlink()
    assert repair(copy, allow_external=True).damage == []
    check(sd.open(copy, layout="tar", allow_external=True))


def test_a_file_keeps_the_stamp_that_packs_have_of_it(tmp_path):
    assert remote_stamp("s3://bucket/a.mp4", Version(5, 1.0, '"abc"')) == 5829232667279942929
    (path := tmp_path / "a.mp4").write_bytes(bytes(range(256)) * 9)
    os.utime(path, ns=(1, 10**18 + 7))
    with path.open("rb") as file:
        assert local_stamp("/data/a.mp4", file.fileno()) == 2315364440358765273


def test_bfloat16_reads_as_it_always_has():
    pack = sd.open(FOLDER / "latents")
    assert (pack.manifest.version, verify(pack.url).damage) == (3, [])
    assert pack["a"]["x"].astype(float).tolist() == [[1, -2.5], [2.0**100, 0]]
