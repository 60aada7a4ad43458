"""A large index lies in files that a machine keeps, and is worked on in pieces. Neither shows."""

import gc
import multiprocessing
import os
import pickle
import resource
import shutil
import tempfile

import numpy as np
import psutil
import pyarrow as pa
import pytest
import torch

import streamdata as sd
from streamdata import array_tools
from streamdata.format import index
from streamdata.planning import plan
from streamdata.storage import kept
from streamdata.storage.kept import Kept
from tests.loading.packs import digests, mixed
from tests.loading.test_promises import ROWS, VIDEO_KEYS
from tests.storage.servers import limited

NUMBERS = np.arange(300_000)
SCHEMA = {"x": sd.Frames("uint8"), "audio": sd.Audio(100, optional=True)}


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """Lists the kept folders."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return lambda: sorted(tmp_path.glob("streamdata-*/kept/*"))


@pytest.fixture
def keep_all(monkeypatch):
    def begin():
        monkeypatch.setattr(kept, "LEAST_ROWS", 1)
        monkeypatch.setattr(kept, "_PIECE", 13)
        monkeypatch.setattr("streamdata.loading.batching.column_view.LEAST_ROWS", 1)

    return begin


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
def test_pieces_and_kept_files_change_no_batch(pack, folders, keep_all, monkeypatch, count, keys):
    config = sd.Config(shuffle=True, frame_budget=400, columns=["flag"], **keys)
    expected, state = epoch([pack] * count, config), sd.Stream([pack] * count, config).state_dict()
    assert folders() == []
    keep_all()
    monkeypatch.setattr(array_tools, "_PIECE", 7)
    monkeypatch.setattr("streamdata.planning.cuts.base._PIECE", 9)
    monkeypatch.setattr("streamdata.loading.stream._STEPS_HELD", 5)
    monkeypatch.setattr(plan, "_PIECE", 2)
    assert epoch([pack] * count, config) == expected
    assert sd.Stream([pack] * count, config).state_dict() == state

    monkeypatch.setattr(kept, "_write", None)  # The second time, nothing is worked out.
    monkeypatch.setattr(index, "IndexFile", None)
    stream = sd.Stream([pack] * count, config)
    assert epoch([pack] * count, config) == expected and stream.state_dict() == state
    assert len(pickle.loads(pickle.dumps(stream))) == len(expected)


@pytest.mark.slow
def test_no_config_gets_what_was_kept_for_another(everything, folders, keep_all):
    others = [{}, {"fps": 30}, {"where": "number > 3"}, {"where": "number > 4"}, {"max_samples": 9}]
    configs = [mixed(**keys) for keys in (*others, *VIDEO_KEYS, *ROWS)]

    def seen(config):
        stream = sd.Stream(everything, config)
        return digests(stream), stream.state_dict()

    expected = list(map(seen, configs))
    keep_all()
    assert list(map(seen, configs)) == expected


def test_a_pack_that_has_changed_is_opened_anew(tmp_path, folders, keep_all):
    keep_all()
    for name in ("old", "new"):
        with sd.Writer(tmp_path / "pack", SCHEMA, overwrite=True) as writer:
            writer.add(name, {"x": np.zeros(3, "uint8")}, fps=25)
        assert sd.open(tmp_path / "pack").index["sample_id"].to_pylist() == [name]


@pytest.mark.slow
def test_spawned_workers_map_the_kept_files(pack, folders, keep_all):
    expected = epoch(pack, config := sd.Config(batch_size=50))
    keep_all()
    loader = sd.Loader(sd.Stream(pack, config), num_workers=1, multiprocessing_context="spawn")
    assert [batch["meta"] for batch in loader] == [batch["meta"] for batch in expected]
    workers = [psutil.Process(one.pid) for one in multiprocessing.active_children()]
    mapped = {entry.path for worker in workers for entry in worker.memory_maps()}
    assert all(any(path.startswith(str(folder)) for path in mapped) for folder in folders())


def test_every_kind_of_array_comes_back_from_its_parts(folders):
    some = NUMBERS[:1003]
    gaps = some % 7 == 0
    arrays = {
        "numbers": some,
        "zeros": np.zeros((1003, 3), np.float32),
        "flags": pa.array(some % 3 == 0, mask=gaps),
        "floats": pa.array(some / 2, mask=gaps),
        "nulls": pa.nulls(1003),
        "text": pa.array([f"é{n}" * (n % 3) for n in some], mask=gaps),
        "long text": pa.array(some).cast(pa.large_string()),
    }
    cuts = [slice(0, 0), slice(0, 5), slice(5, 5), slice(5, 1003)]
    parts = [{key: array[at] for key, array in arrays.items()} for at in cuts]
    found = Kept("key", is_large=True).joined("all", lambda: parts)
    for key, array in arrays.items():
        if isinstance(array, np.ndarray):
            np.testing.assert_array_equal(found[key], array, strict=True)
            assert not found[key].flags.writeable
        else:
            found[key].validate(full=True)
            assert found[key].equals(array) and found[key].null_count == array.null_count


@pytest.mark.parametrize("name", ["outline", "0.values"])
def test_what_a_killed_process_left_is_made_again(folders, name):
    Kept("key", len(NUMBERS)).whole("n", lambda: NUMBERS)
    (path,) = folders()[0].glob(f"*/{name}")
    path.write_bytes(path.read_bytes()[:8])
    np.testing.assert_array_equal(Kept("key", len(NUMBERS)).whole("n", lambda: NUMBERS), NUMBERS)


@pytest.mark.parametrize("why", ["old", "full"])
def test_only_folders_that_nobody_uses_are_removed(folders, monkeypatch, why):
    held = Kept("in use", len(NUMBERS)).whole("n", lambda: NUMBERS)
    (in_use,) = folders()
    Kept("idle", len(NUMBERS)).whole("n", lambda: NUMBERS)
    gc.collect()
    (idle,) = set(folders()) - {in_use}
    disk = shutil.disk_usage("/")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk._replace(free=disk.total))
    Kept("second", len(NUMBERS)).whole("n", lambda: NUMBERS)
    assert idle.exists()
    for folder in (in_use, idle) if why == "old" else ():
        os.utime(folder, (0, 0))
    monkeypatch.setattr(kept, "_FREE_SHARE", int(why == "full"))
    Kept("third", len(NUMBERS)).whole("n", lambda: NUMBERS)
    assert in_use.exists() and not idle.exists()
    np.testing.assert_array_equal(held, NUMBERS)


def test_a_full_or_unsafe_folder_costs_only_memory(folders, tmp_path):
    with limited(resource.RLIMIT_FSIZE, 99_999), pytest.warns(match="Point TMPDIR"):
        assert Kept("key", len(NUMBERS)).whole("n", lambda: NUMBERS) is NUMBERS
    assert not list(folders()[0].glob("*/*"))
    next(tmp_path.glob("streamdata-*")).chmod(0o777)
    with pytest.warns(match="others can write"):
        assert Kept("key", len(NUMBERS)).whole("n", lambda: NUMBERS) is NUMBERS
