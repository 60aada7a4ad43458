"""A large index lies in files that ranks share, and is planned in pieces. Neither shows."""

import gc
import os
import pickle
import resource
import tempfile

import numpy as np
import psutil
import pyarrow as pa
import pytest
import torch

import streamdata as sd
from streamdata import array_tools
from streamdata.planning import plan
from streamdata.storage import shared_copies
from streamdata.storage.shared_copies import shared_array, shared_table
from tests.storage.servers import limited

NUMBERS = np.arange(300_000)
SCHEMA = {"x": sd.Frames("uint8"), "audio": sd.Audio(100, optional=True)}


@pytest.fixture
def copies(tmp_path, monkeypatch):
    """Lists the shared files."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return lambda: sorted(tmp_path.glob("streamdata-*/[!s]*"))  # but for the checks' "shared-"


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    with sd.Writer(folder := tmp_path_factory.mktemp("pack"), SCHEMA, shard_size="9kB") as writer:
        for n, length in enumerate(np.random.default_rng(0).integers(1, 90, 300)):
            fields = {"x": np.full(length, n % 256, "uint8")}
            fields |= {"audio": np.full(4 * length, n, "int16")} if n % 5 else {}
            meta = {"text": f"é{n}" if n % 3 else None, "flag": n % 2 == 0, "none": None}
            writer.add(f"s{n}", fields, fps=25, group=str(n // 4), meta=meta)
    return folder


def epoch(packs, config, **options):
    return [
        {key: value.tolist() if torch.is_tensor(value) else value for key, value in batch.items()}
        for batch in sd.Loader(sd.Stream(packs, config), **options)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "keys"),
    [
        (1, {"window": 30, "jitter": True, "augment": {"audio": {"audio_mix_prob": 1}}}),
        (1, {"fps": 10, "split": {"fraction": 0.3, "side": "train"}, "shuffle_window": 9000}),
        (2, {"where": "flag == True", "balance": "group", "pad_to": 8}),
    ],
)
def test_pieces_and_shared_files_change_no_batch(pack, copies, monkeypatch, count, keys):
    config = sd.Config(shuffle=True, frame_budget=400, **keys)
    expected = epoch([pack] * count, config)
    assert copies() == []
    monkeypatch.setattr(shared_copies, "_LEAST_BYTES", 8)
    monkeypatch.setattr(array_tools, "_PIECE", 7)
    monkeypatch.setattr("streamdata.planning.cuts.base._PIECE", 9)
    monkeypatch.setattr("streamdata.loading.stream._STEPS_HELD", 5)
    monkeypatch.setattr(plan, "_PIECE", 2)
    assert epoch([pack] * count, config) == expected
    gc.collect()  # A dead stream removes its files' names, which the next one would share.
    stream = sd.Stream([pack] * count, config)
    first = next(iter(stream))["sample_id"][0].encode()
    assert any(first in path.read_bytes() for path in copies())
    assert len(pickle.loads(pickle.dumps(stream))) == len(expected)


@pytest.mark.slow
def test_spawned_workers_map_a_shared_file(pack, copies, monkeypatch):
    expected = epoch(pack, config := sd.Config(batch_size=50))
    monkeypatch.setattr(shared_copies, "_LEAST_BYTES", 9000)  # more than any one column
    loader = sd.Loader(sd.Stream(pack, config), num_workers=1, multiprocessing_context="spawn")
    assert copies() == []
    assert [batch["meta"] for batch in loader] == [batch["meta"] for batch in expected]
    assert len(copies()) == 1


def test_columns_leave_private_memory(copies):
    before = pa.total_allocated_bytes()
    text = pa.array(NUMBERS, mask=NUMBERS % 7 == 0).cast(pa.string())
    table = shared_table(["a", "b"], [text[3:], pa.chunked_array([text[3:9], text[9:]])])
    assert table["a"].to_pylist() == table["b"].to_pylist() == text[3:].to_pylist()
    del text
    assert pa.total_allocated_bytes() - before < 100_000  # Only the small bitmaps stay.


def test_ranks_share_one_file_and_any_may_remove_its_name(copies):
    first, second = shared_array(NUMBERS), shared_array(NUMBERS.copy())
    (path,) = copies()
    assert [entry.path for entry in psutil.Process().memory_maps(False)].count(str(path)) == 2
    del first
    assert copies() == []
    np.testing.assert_array_equal(second, NUMBERS)


@pytest.mark.parametrize("left", [b"cut short", bytes(NUMBERS.nbytes)], ids=["short", "zeros"])
def test_what_a_killed_process_left_is_mended_or_cleared(copies, left):
    held = shared_array(NUMBERS)
    (path,) = copies()
    del held
    path.write_bytes(left)
    (old := path.with_name("old")).touch()
    os.utime(old, (0, 0))
    np.testing.assert_array_equal(held := shared_array(NUMBERS), NUMBERS)
    assert copies() == [path] and not held.flags.writeable


def test_a_full_or_unsafe_folder_costs_only_memory(copies, tmp_path):
    with limited(resource.RLIMIT_FSIZE, 99_999), pytest.warns(match="Point TMPDIR"):
        assert shared_array(NUMBERS) is NUMBERS
    next(tmp_path.glob("streamdata-*")).chmod(0o777)
    with pytest.warns(match="others can write"):
        assert shared_array(NUMBERS) is NUMBERS
    assert copies() == []
