"""Whatever a pack's files hold, only StreamDataError comes out.

For a longer, unseeded run: FUZZ_EXAMPLES=2000 pytest tests/packs/test_fuzz.py
"""

import contextlib
import copy
import json
import os
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamdata as sd
from streamdata.packs.integrity.repairing import repair
from streamdata.packs.jobs.tars.indexing import index_tars
from streamdata.reports.pack_report import describe, render
from tests.packs import forging
from tests.packs.forging import forge, read, write
from tests.packs.version4 import make_tracks, write_version4

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 0))
fuzzed = settings(max_examples=EXAMPLES or 20, derandomize=not EXAMPLES)
pytestmark = pytest.mark.timeout(180 + EXAMPLES)

SHARD = "shard-00001-000000-0000"
NUMBERS = st.sampled_from([0, 1, -1, 2, 7, 2**31, 2**53 - 1, 2**63 - 1, 2**63, -(2**63), 10**400])
WORDS = st.sampled_from(
    ["", ".", "..", "tar", "faces", "words", "@offsets", "uint8", "O", "a,", SHARD]
)
SCALARS = st.none() | st.booleans() | NUMBERS | st.floats() | WORDS | st.text(max_size=4)
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(WORDS, SCALARS, max_size=2)


def changed_json(data, document):
    """The document with a few values replaced, added or removed, at any depth."""
    document = copy.deepcopy(document)
    rng = data.draw(st.randoms(use_true_random=True))
    for _ in range(data.draw(st.integers(1, 2))):
        node = document
        while node:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if node[key] and isinstance(node[key], dict | list) and rng.random() < 0.85:
                node = node[key]
                continue
            if rng.random() < 0.2:
                del node[key]
            else:
                new = isinstance(node, dict) and rng.random() < 0.15
                node[data.draw(WORDS) if new else key] = data.draw(VALUES)
            break
    return json.dumps(document).encode()


def changed_bytes(data, original, places=None):
    """A few bytes replaced, among those at `places`."""
    changed, rng = bytearray(original), data.draw(st.randoms(use_true_random=True))
    for _ in range(data.draw(st.integers(1, 3))):
        at = rng.choice(places or range(len(changed)))
        options = [rng.randrange(256), changed[at] ^ 1 << rng.randrange(8), *b"\0\xff7(-xL1"]
        changed[at] = rng.choice(options + options[:2] * 4)
    return bytes(changed)


def exercise(url):
    for layout in ("memmap", "tar"):
        with contextlib.suppress(sd.StreamDataError):
            pack = sd.open(url, layout=layout)
            json.dumps(facts := describe(pack))
            render(facts)
            for number in range(len(pack)):
                with contextlib.suppress(sd.StreamDataError):
                    pack[pack.meta(number)["sample_id"]]
            for name in pack.schema.columns:
                samples = np.arange(len(pack))
                list(pack.reader.read_checked(name, samples, 0, None, pack.reader.fetch))
    with contextlib.suppress(sd.StreamDataError):
        repair(url)


@contextlib.contextmanager
def altered(original):
    with tempfile.TemporaryDirectory() as folder:
        yield (url := shutil.copytree(original, Path(folder, "pack")))
        exercise(url)


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    return forging.write_pack(tmp_path_factory.mktemp("native") / "pack", 3)


@pytest.fixture(scope="module")
def version4(tmp_path_factory):
    write_version4(folder := tmp_path_factory.mktemp("version4"), make_tracks(3), per_shard=2)
    return folder


MEMBERS = [("a.npy", np.ones((2, 3))), ("a.cls", b"1"), ("é" * 60 + ".npy", np.ones((1, 3)))]


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    write((folder := tmp_path_factory.mktemp("foreign")) / "a.tar", forging.tar_bytes(MEMBERS))
    index_tars([folder / "a.tar"], folder, fps=25)
    return folder


@fuzzed
@given(st.data())
def test_manifest(native, foreign, data):
    with altered(data.draw(st.sampled_from([native, foreign]))) as url:
        write(url / "dataset.json", changed_json(data, forging.manifest_of(url)))


@fuzzed
@given(st.data())
def test_index_bytes(native, data):
    with altered(native) as url:
        if data.draw(st.booleans()):  # Uncompressed, changes reach the values.
            forging.forge_index(url, forging.index_of(url), compression="none")
        original = read(url / "index-00001.parquet")
        footer = len(original) - 8 - int.from_bytes(original[-8:-4], "little")
        places = data.draw(st.sampled_from([range(footer), range(footer, len(original))]))
        forge(url, "index-00001.parquet", changed_bytes(data, original, places))


@pytest.mark.slow
@fuzzed
@given(st.data())
def test_index_cells(native, data):
    with altered(native) as url:
        table = forging.index_of(url)
        name, cell = data.draw(st.sampled_from(table.column_names)), data.draw(VALUES)
        cells = data.draw(st.sampled_from([[cell] * 3, [cell, *table[name].to_pylist()[1:]]]))
        try:
            forging.forge_index(url, forging.with_column(table, name, pa.array(cells)))
        except (pa.ArrowException, OverflowError):  # Parquet can't hold it.
            forging.forge_index(url, table.drop_columns(name))


@fuzzed
@given(st.data())
def test_shard_indexes(native, foreign, data):
    with altered(data.draw(st.sampled_from([native, foreign]))) as url:
        name = data.draw(st.sampled_from(sorted(url.rglob("*index.json")))).relative_to(url)
        forge(url, str(name), changed_json(data, json.loads(read(url / name))))
        if data.draw(st.booleans()):  # Repair must then go by them.
            (url / "index-00001.parquet").unlink()


@fuzzed
@given(st.data())
def test_version_4_metadata(version4, data):
    with altered(version4) as url:
        path = url / data.draw(st.sampled_from(["shard-000000/index.json", "dataset.json"]))
        write(path, changed_json(data, json.loads(read(path))))


@fuzzed
@given(st.data())
def test_npy_headers(native, version4, data):
    with altered(data.draw(st.sampled_from([native, version4]))) as url:
        path = data.draw(st.sampled_from(sorted(url.rglob("*.npy"))))
        write(path, changed_bytes(data, read(path), range(80)))


@fuzzed
@given(st.data())
def test_tar_headers(foreign, data):
    dialect = data.draw(st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]))
    original = forging.tar_bytes(MEMBERS, dialect)
    places = [at for at, byte in enumerate(original) if byte not in b"\0 "]
    changed = bytearray(changed_bytes(data, original, places))
    for at in range(0, len(changed), 512):  # With right checksums, the parser is reached.
        if original[at + 257 : at + 262] == b"ustar":
            changed[at + 148 : at + 156] = b" " * 8
            changed[at + 148 : at + 155] = b"%06o\0" % sum(changed[at : at + 512])
    with altered(foreign) as url:
        write(url / "a.tar", changed)
        exercise(url)
        with contextlib.suppress(sd.StreamDataError):
            fps = data.draw(st.sampled_from([None, 25]))
            index_tars([url / "a.tar"], url, fps=fps, overwrite=True)
