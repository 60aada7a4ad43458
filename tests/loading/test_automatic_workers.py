"""`sd.Loader`'s default: workers that it forks by itself."""

import multiprocessing
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import streamdata as sd
from streamdata.loading import pinning, ranks
from tests.loading.packs import digests, face_tracks, mixed, small, write_faces


@pytest.fixture
def cores(monkeypatch):
    return lambda count: monkeypatch.setattr(ranks, "usable_cores", lambda: count)


def noting(function):
    """A config whose batches have `function()` of each chunk under "noted"."""
    return small(transforms=[lambda chunk, _: chunk | {"noted": function()}])


def noted(batches):
    return [value for batch in batches for value in batch["noted"].tolist()]


@pytest.mark.parametrize(("count", "workers"), [(1, 1), (2, 2), (6, 3)])
def test_the_cores_decide_how_many_processes_make_the_batches(faces, cores, count, workers):
    cores(count)
    makers = set(noted(sd.Loader(sd.Stream(faces, noting(os.getpid)))))
    assert len(makers) == workers and os.getpid() not in makers


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"shuffle_window": "500kB"},
        {"lanes": True, "window": 25, "context": 0, "jitter": False, "batch_size": 3}
        | {"frame_budget": None, "collate": "pad"},
    ],
    ids=",".join,
)
def test_their_number_changes_no_batch_and_no_state(everything, cores, keys):
    config = mixed(shuffle=True, **keys)
    alone = sd.Loader(sd.Stream(everything, config), num_workers=0)
    wanted = digests(alone)
    for count in (2, 6):
        cores(count)
        first, second = (sd.Loader(sd.Stream(everything, config)) for _ in range(2))
        batches = iter(first)
        found = digests([next(batches), next(batches)])
        cores(count + 2)
        second.load_state_dict(first.state_dict())
        assert found + digests(second) == wanted
        assert second.state_dict() == alone.state_dict()


def test_functions_see_what_changes_between_epochs(faces):
    difficulty = [1]
    loader = sd.Loader(sd.Stream(faces, noting(lambda: difficulty[0])))
    assert set(noted(loader)) == {1}
    difficulty[0] = 2
    assert set(noted(loader)) == {2}


@pytest.mark.parametrize("draw", [np.random.random, lambda: torch.rand(()).item()])
def test_global_generators_differ_by_epoch_rank_and_worker(faces, draw):
    loaders = [sd.Loader(sd.Stream(faces, noting(draw), rank=r, world_size=2)) for r in range(2)]
    values = [value for loader in loaders * 2 for value in noted(loader)]
    assert len(set(values)) == len(values)


def _uses_cuda():
    if torch.utils.data.get_worker_info():
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
    return 1


@pytest.mark.parametrize("function", [_uses_cuda, threading.Lock], ids=["cuda", "lock"])
def test_this_process_takes_over_what_workers_cannot_serve(faces, function):
    config = small(
        transforms=[lambda chunk, _: chunk | {"noted": chunk["start"] > 0 and function()}],
        keys=["faces", "noted"] if function is not _uses_cuda else None,
    )
    wanted = [batch["faces"] for batch in sd.Stream(faces, config)]
    found = [batch["faces"] for batch in sd.Loader(sd.Stream(faces, config))]
    assert len(found) == len(wanted) and all(map(torch.equal, found, wanted))
    with pytest.raises(Exception, match=r"can't leave its worker|CUDA in forked"):
        list(sd.Loader(sd.Stream(faces, config), num_workers=1))


def test_tiny_batches_and_daemons_get_no_workers(faces):
    before = multiprocessing.active_children()
    loader = sd.Loader(sd.Stream(faces, sd.Config(fields=["labels"], batch_size=4)))
    assert len(list(loader)) == 6 and set(multiprocessing.active_children()) <= set(before)

    def count():
        sys.exit(len(set(noted(sd.Loader(sd.Stream(faces, noting(os.getpid))))) - {os.getpid()}))

    (daemon := multiprocessing.Process(target=count, daemon=True)).start()
    daemon.join()
    assert daemon.exitcode == 0


@pytest.mark.slow
def test_a_script_needs_no_guard_whatever_python_starts_workers_by(faces, tmp_path):
    (script := tmp_path / "train.py").write_text(
        "import multiprocessing, os, sys, streamdata as sd\n"
        "multiprocessing.set_start_method('forkserver')\n"
        "print('begun', flush=True)\n"
        "config = sd.Config(transforms=[lambda chunk, _: chunk | {'by': os.getpid()}])\n"
        "print({int(b['by']) == os.getpid() for b in sd.Loader(sd.Stream(sys.argv[1], config))})\n"
    )
    output = subprocess.check_output([sys.executable, script, faces], text=True)
    assert output.split() == ["begun", "{False}"]


class Runtime:
    """CUDA's calls that pin memory, with its rule that no page is pinned twice."""

    def __init__(self):
        self.sizes, self.calls = {}, 0

    def cudaHostRegister(self, address, size, _):
        assert address % 4096 == 0
        assert all(address + size <= at or at + own <= address for at, own in self.sizes.items())
        self.sizes[address], self.calls = size, self.calls + 1
        return 0

    def cudaHostUnregister(self, address):
        del self.sizes[address]


@pytest.mark.parametrize("workers", [0, "auto"])
def test_batches_are_pinned_where_they_were_made_and_only_once(tmp_path, monkeypatch, workers):
    write_faces(tmp_path, face_tracks(side=64), shard_size="9MB")
    monkeypatch.setattr(torch.cuda, "cudart", lambda runtime=Runtime(): runtime)  # noqa: B008
    runtime, large = torch.cuda.cudart(), 0
    loader = sd.Loader(sd.Stream(tmp_path, small()), num_workers=workers)
    for batch in (batch for _ in range(5) for batch in loader):
        if (faces := batch["faces"]).nbytes >= 128 << 10:
            assert pinning.pinned(faces) is faces
            assert runtime.sizes[faces.data_ptr()] >= faces.nbytes
            large += 1
    assert 0 < runtime.calls < large / 3
    (child := multiprocessing.Process(target=int)).start()
    child.join()
    assert runtime.sizes == {}
