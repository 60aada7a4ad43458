"""Interrupted passes, second iterators, other threads, and batches that travel."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import webdataset as wds

import streamdata as sd
from tests.loading.packs import digest, small
from tests.trainers.loaders import SHUFFLED, epochs, ids, loader_of, resumed


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_fresh_workers_follow_one_that_has_ended(numbers, ending):
    others = set(multiprocessing.active_children())
    loader = loader_of(numbers, workers=2)
    with pytest.raises((RuntimeError, KeyboardInterrupt)):
        for step, _ in enumerate(loader):
            if step == 3:
                worker, _ = set(multiprocessing.active_children()) - others
                while worker.is_alive():  # Python drops a Ctrl-C that meets a finalizer.
                    os.kill(worker.pid, ending)
                    worker.join(1)
                raise KeyboardInterrupt
    assert ids(loader) + ids(loader) == epochs(numbers, 1, 2)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("steps", [None, 12])
def test_a_second_iterator_does_not_disturb_the_first(numbers, workers, steps):
    def make(workers=0):
        loader = loader_of(numbers, workers=workers)
        return loader.with_epoch(steps) if steps else loader

    loader, wanted, served = make(workers), epochs(numbers, 0), []
    for step, batch in enumerate(loader, 1):
        served.append(batch["sample_id"])
        if step in (1, 6):
            assert next(iter(loader))
        if step == 8:
            assert len(ids(loader)) == 12
        if step in (1, 6, 9):
            assert ids(resumed(make(), loader)) == wanted[step:]
    assert served == wanted and ids(loader) == epochs(numbers, 1)


def test_len_is_that_of_the_pass_to_come(tracks):
    config = small(balance="dataset", fields=["labels"], normalize=None, augment=None)
    loader, lengths = loader_of(tracks, config), []
    for _ in range(6):
        lengths.append(len(loader))
        assert len(resumed(loader_of(tracks, config), loader)) == lengths[-1]
        assert [len(loader) for _ in loader] == [lengths[-1]] * lengths[-1]
    assert len(set(lengths)) > 1


def test_another_thread_may_ask_at_any_time(numbers):
    loader, done = loader_of(numbers), threading.Event()

    def watch():
        lengths = set()
        while not done.wait(0.0001):
            lengths.add(len(loader))
            assert loader.epoch >= 0 and loader.report()["batches"] >= 0
        return lengths

    with ThreadPoolExecutor() as threads:
        watching = threads.submit(watch)
        try:
            paced = (time.sleep(0.0005) or batch for _ in range(20) for batch in loader)
            served = ids(paced)
        finally:
            done.set()
    assert watching.result() == {12} and served == epochs(numbers, *range(20))


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Its batches are large enough to travel through shared memory."""
    url = tmp_path_factory.mktemp("pictures")
    with sd.Writer(url, {"x": sd.Frames("uint8", (128, 128))}) as writer:
        for number in range(24):
            writer.add(str(number), {"x": np.full((16, 128, 128), number, np.uint8)})
    return url


def test_a_forked_process_keeps_its_batch(pictures):
    fork = multiprocessing.get_context("fork")
    done = fork.Event()

    def keep(batch, before):
        done.wait()
        assert digest(batch) == before

    for step, batch in enumerate(loader_of(pictures, sd.Config(), workers=1)):
        assert (batch["x"] == step).all()
        if step == 1:
            (child := fork.Process(target=keep, args=(batch, digest(batch)))).start()
            batch["x"].fill_(255)
    done.set()
    child.join()
    assert child.exitcode == 0


def echo(batches):
    for batch in batches:
        yield from (batch, batch, batch)


def test_a_batch_that_a_worker_hands_on_again_arrives_as_a_new_one(pictures):
    pipeline = wds.DataPipeline(sd.Stream(pictures, SHUFFLED), echo)
    steps, kept = 0, []
    for batch in wds.WebLoader(pipeline, batch_size=None, num_workers=2):
        assert [str(x.max().item()) for x in batch["x"]] == batch["sample_id"]
        batch["x"].fill_(100 + steps)
        kept += [(100 + steps, batch["x"])] if steps % 5 == 0 else []
        steps += 1
    assert steps == 36 and all((x == value).all() for value, x in kept)
