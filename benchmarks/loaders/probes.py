"""Runs of streamdata that measure something other than its steady rate."""

import os
import random
import statistics
import time
from typing import Any

import psutil

from benchmarks import usage
from benchmarks.loaders import Work, frames, ours
from streamdata import Loader


def start(*, batches: int = 1, resume: bool = False, **options: Any) -> Work:
    """Seconds from opening to the plan and to the first batch, and the most private memory."""
    with usage.watching_memory(os.getpid(), usage.private_memory) as samples:
        began = time.perf_counter()
        loader = Loader(stream := ours.open_stream(**options), num_workers=0)
        steps = len(loader)
        facts = {"planned": time.perf_counter() - began}
        if resume:  # The state that half as many ranks would have saved in mid-epoch.
            legs = [[max(options.get("world_size", 1) // 2, 1), 1, steps]]
            loader.load_state_dict(loader.state_dict() | {"legs": legs})
        for _, batch in zip(range(batches), loader, strict=False):
            facts.setdefault("first batch", time.perf_counter() - began)
            yield int(batch["length"].sum())
    began = time.perf_counter()
    stream._pipeline.planner.schedule(1, 0, options.get("world_size", 1))
    yield facts | {"private": max(samples), "round": time.perf_counter() - began}


def several(epochs: int, **options: Any) -> Work:
    """So many epochs, which count as one."""
    for step in ours.read(**options):
        if not isinstance(step, dict) or not (epochs := epochs - 1):
            yield step


def every_rank(ranks: int, **options: Any) -> Work:
    for rank in range(ranks):
        yield from map(frames, ours.open_stream(rank=rank, world_size=ranks, **options))
    yield {}


def soak(epochs: int, **options: Any) -> Work:
    """The medians of each measure over the second quarter of the epochs, and over the last."""
    measures: dict[str, Any] = {
        "memory, MB": lambda process: usage.memory(process) / 1e6,
        "shared memory, MB": lambda process: usage.rollup(process, "Pss_Shmem") / 1e6,
        "threads": psutil.Process.num_threads,
        "descriptors": psutil.Process.num_fds,
    }
    samples = []
    for step in ours.read(**options):
        if not isinstance(step, dict):
            yield step
            continue
        samples.append({name: usage.over_tree(measure) for name, measure in measures.items()})
        if len(samples) == epochs:
            quarters = {
                "early": samples[epochs // 4 : epochs // 2],
                "late": samples[-epochs // 4 :],
            }
            yield {
                f"{end} {name}": statistics.median(sample[name] for sample in quarter)
                for end, quarter in quarters.items()
                for name in measures
            }


def trial(seconds: float, **options: Any) -> Work:
    """The rate after the first batch, with the loader's report, on a pack of any size and kind."""
    loader = ours.open_loader(**options)
    loader.set_epoch(random.randrange(2**30))  # so that no trial warms the cache for the next
    first, fed = 0.0, 0
    while True:
        for batch in loader:
            amount, now = int(batch["length"].sum()), time.perf_counter()
            first, fed = (first, fed + amount) if first else (now, 0)
            yield amount
            if now - first >= seconds:
                yield loader.report() | {"rate": fed / (now - first)}
