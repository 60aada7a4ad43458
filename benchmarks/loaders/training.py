"""A training step of many small torch calls, with a loader beside it and alone."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

import streamdata as sd
from benchmarks import usage
from benchmarks.loaders import Work, ours

_LOADER_CORES = 0.5
_TURN = 8  # steps: well over the batches that are made ahead
_STRETCH = 5  # A machine's speed drifts by more than a loader costs, so a round has many turns.
_SETTLE = 0.15  # seconds, in which a loader fills its queue and comes to rest


def _batches(loader: sd.Loader) -> Iterator[Any]:
    for epoch in itertools.count():
        loader.set_epoch(epoch)
        yield from loader


def _step(calls: int) -> None:
    """As when kernels are launched, each call lets go of the GIL and needs it again."""
    values = torch.ones(64)
    for _ in range(calls):
        values = torch.tanh(values)


def _cpu_each(work: Callable[[], object], seconds: float, least: int = 1) -> float:
    began, count = time.process_time(), 0
    while (spent := time.process_time() - began) < seconds or count < least:
        work()
        count += 1
    return spent / count


def _batch_seconds(seconds: float, **options: Any) -> float:
    """The CPU time that one batch takes."""
    batches = _batches(ours.open_loader(workers=0, **options))
    _cpu_each(batches.__next__, 0, 3)
    return _cpu_each(batches.__next__, seconds, 2 * _TURN)


def beside(seconds: float, workers: int | None = None, **options: Any) -> Work:
    """A step takes one batch, and lasts twice the CPU time of making it."""
    torch.set_num_threads(1)
    step_seconds = _batch_seconds(seconds, **options) / _LOADER_CORES
    batches = _batches(ours.open_loader(workers, **options))
    next(batches)
    time.sleep(_SETTLE)
    calls = round(1000 * step_seconds / _cpu_each(lambda: _step(1000), seconds / 4))
    while True:
        steps, together, alone, others = 0, 0.0, 0.0, 0.0
        while together + alone < _STRETCH * seconds:
            others -= usage.over_tree(usage.cpu_seconds) - time.thread_time()
            began = time.perf_counter()
            for _ in itertools.islice(batches, _TURN):
                _step(calls)
            together += time.perf_counter() - began
            time.sleep(_SETTLE)
            others += usage.over_tree(usage.cpu_seconds) - time.thread_time()
            began = time.perf_counter()
            _step(calls * _TURN)
            steps, alone = steps + _TURN, alone + time.perf_counter() - began
        if workers is None:  # Workers take other CPU time than the threads that gave the guess.
            calls = round(calls * others / alone / _LOADER_CORES)
        yield steps
        yield {"kept": alone / together, "step": alone / steps, "cores": others / together}
