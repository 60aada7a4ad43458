"""Whatever a pack's files hold, only StreamDataError comes out, and what is left can be read.

For a longer, unseeded run: FUZZ_EXAMPLES=2000 pytest tests/packs/test_fuzz.py
"""

import contextlib
import copy
import json
import os
import shutil
import tarfile
import tempfile
from collections import Counter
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
pytestmark = [pytest.mark.slow, pytest.mark.timeout(180 + EXAMPLES)]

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
    """Use the pack in every way. Returns how many samples were read, and how many faults found."""
    read_samples, faults = 0, []

    @contextlib.contextmanager
    def noting_refusal():
        try:
            yield
        except sd.StreamDataError as error:
            faults.append(error)

    for layout in ("memmap", "tar") if any(url.glob("shard-*.tar")) else (None,):
        with noting_refusal():
            pack = sd.open(url, layout=layout)
            json.dumps(facts := describe(pack))
            render(facts)
            for number in range(len(pack)):
                with noting_refusal():
                    read_samples += bool(pack[pack.meta(number)["sample_id"]])
            sd.convert(pack, url.with_name("copy"), to="tar", overwrite=True, progress=False)
    with noting_refusal():
        findings = repair(url)
        faults += findings.repaired + findings.damage
    return read_samples, len(faults)


def fuzz(alter, *originals, least_read=2):
    """`alter(url, data)` changes a copy of a pack. Unchanged copies must be read whole."""
    counts = Counter()

    def exercised(original, change):
        with tempfile.TemporaryDirectory() as folder:
            change(url := shutil.copytree(original, Path(folder, "pack")))
            return exercise(url)

    @settings(max_examples=EXAMPLES or 20, derandomize=not EXAMPLES)
    @given(st.sampled_from(originals), st.data())
    def run(original, data):
        read_samples, faults = exercised(original, lambda url: alter(url, data))
        counts.update(read=bool(read_samples), faulted=bool(faults))

    for original in originals:
        samples = len(pack := sd.open(original)) * len(pack.layouts)
        assert exercised(original, lambda url: None) == (samples, 0)
    run()
    assert counts["read"] >= least_read and counts["faulted"] >= 5, counts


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


def test_manifest(native, foreign):
    def alter(url, data):
        write(url / "dataset.json", changed_json(data, forging.manifest_of(url)))

    fuzz(alter, native, foreign, least_read=0)  # Nearly any change to it is refused.


def test_index_bytes(native):
    def alter(url, data):
        if data.draw(st.booleans()):  # Uncompressed, changes reach the values.
            forging.forge_index(url, forging.index_of(url), compression="none")
        original = read(url / "index-00001.parquet")
        footer = len(original) - 8 - int.from_bytes(original[-8:-4], "little")
        places = data.draw(st.sampled_from([range(footer), range(footer, len(original))]))
        forge(url, "index-00001.parquet", changed_bytes(data, original, places))

    fuzz(alter, native)


def test_index_cells(native):
    def alter(url, data):
        table = forging.index_of(url)
        name, cell = data.draw(st.sampled_from(table.column_names)), data.draw(VALUES)
        cells = data.draw(st.sampled_from([[cell] * 3, [cell, *table[name].to_pylist()[1:]]]))
        try:
            forging.forge_index(url, forging.with_column(table, name, pa.array(cells)))
        except (pa.ArrowException, OverflowError):  # Parquet can't hold it.
            forging.forge_index(url, table.drop_columns(name))

    fuzz(alter, native)


def test_shard_indexes(native, foreign):
    def alter(url, data):
        name = data.draw(st.sampled_from(sorted(url.rglob("*index.json")))).relative_to(url)
        forge(url, str(name), changed_json(data, json.loads(read(url / name))))
        if data.draw(st.booleans()):  # Repair must then go by them.
            (url / "index-00001.parquet").unlink()

    fuzz(alter, native, foreign)


def test_version_4_metadata(version4):
    def alter(url, data):
        path = url / data.draw(st.sampled_from(["shard-000000/index.json", "dataset.json"]))
        write(path, changed_json(data, json.loads(read(path))))

    fuzz(alter, version4, least_read=0)


def test_npy_headers(native, version4):
    def alter(url, data):
        path = data.draw(st.sampled_from(sorted(url.rglob("*.npy"))))
        write(path, changed_bytes(data, read(path), range(80)))

    fuzz(alter, native, version4)


def test_tar_headers(foreign):
    def alter(url, data):
        dialect = data.draw(st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]))
        original = forging.tar_bytes(MEMBERS, dialect)
        places = [at for at, byte in enumerate(original) if byte not in b"\0 "]
        changed = bytearray(changed_bytes(data, original, places))
        for at in range(0, len(changed), 512):  # With right checksums, the parser is reached.
            if original[at + 257 : at + 262] == b"ustar":
                changed[at + 148 : at + 156] = b" " * 8
                changed[at + 148 : at + 155] = b"%06o\0" % sum(changed[at : at + 512])
        write(url / "a.tar", changed)
        if data.draw(st.booleans()):
            with contextlib.suppress(sd.StreamDataError):
                fps = data.draw(st.sampled_from([None, 25]))
                index_tars([url / "a.tar"], url, fps=fps, overwrite=True)

    fuzz(alter, foreign)
