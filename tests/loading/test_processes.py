"""Workers, early exits, signals and limits: what goes wrong in other loaders."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import warnings

import psutil
import pytest
import torch
import webdataset as wds
from torch.utils.data import DataLoader

import streamdata as sd
from streamdata.planning.plan import Planner
from tests.loading.packs import (
    digests,
    every_frame,
    face_tracks,
    scored_frames,
    small,
    through,
    write_faces,
)
from tools.services.proxy import Proxy


def of_epoch(url, epoch):
    return digests(through("loader", url, small(), epoch=epoch))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("front", "method"),
    [
        ("stream", "fork"),
        ("stream", "spawn"),
        ("loader", "fork"),
        ("loader", "forkserver"),
        ("dataset", "fork"),
        ("dataset", "spawn"),
    ],
)
def test_set_epoch_reaches_running_workers_after_the_parent_has_read(
    faces, faces_on_s3, front, method
):
    source = (sd.Dataset if front == "dataset" else sd.Stream)(faces_on_s3, small())
    next(iter(source))
    workers = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": method}
    if front == "dataset":
        sampler = source.batch_sampler()
        loader = DataLoader(source, batch_sampler=sampler, collate_fn=source.collate, **workers)
    else:
        loader = (sd.Loader if front == "loader" else wds.WebLoader)(
            source, batch_size=None, **workers
        )
    for epoch in (0, 3):
        source.set_epoch(epoch)
        assert digests(loader) == of_epoch(faces, epoch)


def where_the_index_lies(_):
    catalog = torch.utils.data.get_worker_info().dataset._pipeline.catalog
    ids = catalog.table["sample_id"].chunk(0).buffers()[2].address
    return [
        region.path
        for region in psutil.Process().memory_maps(grouped=False)
        for address in (catalog.frames.ctypes.data, ids)
        if address in range(*(int(end, 16) for end in region.addr.split("-")))
    ]


@pytest.mark.slow
def test_spawned_workers_map_the_index_and_do_not_copy_it(faces):
    options = {"num_workers": 1, "multiprocessing_context": "spawn", "batch_size": None}
    loader = DataLoader(sd.Stream(faces, small()), collate_fn=where_the_index_lies, **options)
    assert [path.split()[0] for path in next(iter(loader))] == ["/memfd:streamdata"] * 2


def test_one_sample_serves_two_ranks_of_four_workers(tmp_path):
    write_faces(tmp_path, face_tracks(1))
    config = small(window=None)
    shares = [list(through("stream", tmp_path, config, 4, rank=r, world_size=2)) for r in range(2)]
    assert [[bool(batch["scored"].any()) for batch in share] for share in shares] == [
        [True],
        [False],
    ]
    assert scored_frames(shares[0]) == every_frame(tmp_path)


def test_an_epoch_is_planned_once_for_all_workers(faces, monkeypatch):
    calls, plan = multiprocessing.Value("i", 0), Planner.plan

    def counted(*arguments):
        calls.value += 1
        return plan(*arguments)

    monkeypatch.setattr(Planner, "plan", counted)
    stream = sd.Stream(faces, small())
    assert len(stream) == len(list(wds.WebLoader(stream, batch_size=None, num_workers=3)))
    assert calls.value == 1


def test_the_rank_comes_from_the_environment_at_first_use(faces, monkeypatch):
    stream = sd.Stream(faces, small())
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert digests(stream) == digests(sd.Stream(faces, small(), rank=2, world_size=3))
    assert scored_frames(sd.Stream(faces, small(collate="pad"), world_size=1)) == every_frame(faces)
    with pytest.raises(sd.StreamDataError, match="rank 3 does not fit world_size 3"):
        sd.Stream(faces, small(), rank=3, world_size=3)


def test_a_forked_rank_takes_its_own_place(faces):
    stream, results = sd.Stream(faces, small()), multiprocessing.SimpleQueue()
    stream.set_epoch(0)
    whole = digests(stream)

    def rank():
        os.environ.update(RANK="1", WORLD_SIZE="2")
        stream.set_epoch(1)
        results.put(digests(stream))

    child = multiprocessing.get_context("fork").Process(target=rank)
    child.start()
    assert results.get() == digests(
        through("loader", faces, small(), epoch=1, rank=1, world_size=2)
    )
    child.join()
    assert digests(stream) == whole


@pytest.mark.slow
@pytest.mark.parametrize(("front", "workers"), [("loader", 0), ("loader", 2), ("stream", 1)])
def test_breaking_off_twenty_times_leaks_nothing(faces_on_s3, capfd, front, workers):
    loader, counts = through(front, faces_on_s3, small(shuffle_window=None), workers), []
    list(loader)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="streamdata")
        for _ in range(20):
            for _ in loader:
                break
            gc.collect(0)
            counts.append((threading.active_count(), psutil.Process().num_fds()))
    threads, descriptors = zip(*counts, strict=True)
    assert (
        min(threads[-5:]) <= max(threads[:5]) and min(descriptors[-5:]) <= max(descriptors[:5]) + 4
    )
    assert capfd.readouterr().err == ""


def fail_on_one(chunk, _):
    return 1 / (chunk["sample_id"] != "clip3:1") and chunk


@pytest.mark.slow
@pytest.mark.parametrize(("front", "workers"), [("loader", 0), ("stream", 2), ("dataset", 1)])
def test_an_error_in_a_transform_arrives_with_the_sample(faces, front, workers):
    with pytest.raises(sd.StreamDataError, match="fail_on_one failed on sample 'clip3:1': ZeroDiv"):
        list(through(front, faces, small(transforms=[fail_on_one]), workers))


@pytest.mark.slow
def test_a_stage_in_the_worker_may_change_the_batch(faces):
    def change(batch):
        return batch.update(first=batch["audio"][:1], twin=batch["audio"]) or batch

    stream = sd.Stream(faces, small(), threads=1)
    pipeline = wds.DataPipeline(stream, wds.map(change))
    for batch, plain in zip(
        wds.WebLoader(pipeline, batch_size=None, num_workers=2), stream, strict=True
    ):
        assert torch.equal(batch["first"], plain["audio"][:1])
        assert torch.equal(batch["twin"], plain["audio"])


def test_a_loader_is_a_webloader(faces):
    loader = sd.Loader(sd.Stream(faces, small()))
    assert isinstance(loader, wds.WebLoader)
    sizes = list(loader.map(lambda batch: len(batch["sample_id"])))
    assert len(sizes) == loader.state_dict()["legs"][0][2] == loader.report()["batches"]
    with pytest.raises(sd.StreamDataError, match="no option 'shuffle'"):
        sd.Loader(sd.Stream(faces, small()), shuffle=True)


def test_batches_are_converted_on_the_device(faces):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    stream = sd.Stream(faces, small())
    loader = sd.Loader(stream, device=device, pin_memory=True, dtypes={"faces": torch.bfloat16})
    for step, (batch, plain) in enumerate(zip(loader, stream, strict=True)):
        assert batch["faces"].device.type == device and batch["meta"] == plain["meta"]
        assert torch.equal(batch["faces"].cpu(), plain["faces"].bfloat16())
        assert loader.state_dict()["legs"] == [[1, 1, step + 1]]


def script(code, *arguments, **options):
    head = "import sys, streamdata as sd\n"
    head += "stream = sd.Stream(sys.argv[1], sd.Config.load('asd_train'))\n"
    command = [sys.executable, "-c", head + code, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


@pytest.mark.slow
def test_many_shards_and_kept_batches_need_few_descriptors_and_no_dev_shm(tmp_path):
    write_faces(tmp_path, face_tracks(200, longest=9, side=64), layout="memmap", shard_size=1)
    run = script(
        "import resource, psutil\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))\n"
        "loader = sd.Loader(stream, num_workers=2)\n"
        "kept = [batch for _ in range(12) for batch in loader]\n"
        "named = [m.path for m in psutil.Process().memory_maps() if m.size > 1 << 16]\n"
        "print(len(kept), any('/dev/shm' in path for path in named))\n"
        "stream.set_epoch(11)\n"
        "print(all((a['faces'] == b['faces']).all() for a, b in zip(kept[-13:], stream)))",
        tmp_path,
    )
    assert run.communicate()[0].split() == ["156", "False", "True"]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_ctrl_c_ends_a_run_whose_store_has_stalled(minio, faces_on_s3, workers):
    with Proxy(minio.endpoint) as proxy:
        run = script(
            "print('open', flush=True); input()\n"
            "batches = iter(sd.Loader(stream, num_workers=int(sys.argv[2]))); next(batches)",
            faces_on_s3,
            workers,
            env=os.environ | minio.environment(proxy.endpoint),
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert run.stdout.readline() == "open\n"
        proxy.faults, before = {"stall": 1.0}, proxy.requests
        print(file=run.stdin, flush=True)
        while proxy.requests == before:
            time.sleep(0.05)
        time.sleep(0.5)
        family = [psutil.Process(run.pid), *psutil.Process(run.pid).children()]
        os.killpg(run.pid, signal.SIGINT)
        # Without cancelling, the store would be retried for 15 minutes.
        assert len(family) == 1 + workers and not psutil.wait_procs(family, timeout=15)[1]
