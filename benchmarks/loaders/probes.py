"""Runs of streamdata that measure something other than its steady rate."""

import random
import statistics
import time
from typing import Any

import psutil

from benchmarks import usage
from benchmarks.loaders import Work, frames, ours
from streamdata import Loader


def start(*, workers: int = 0, batches: int = 1, resume: bool = False, **options: Any) -> Work:
    """Seconds from opening to the plan and to the first batch, and what workers took by then."""
    began = time.perf_counter()
    loader = Loader(ours.open_stream(**options), num_workers=workers)
    steps = len(loader)
    facts = {"planned": time.perf_counter() - began}
    if resume:  # The state that one reader would have saved at 90%.
        loader.load_state_dict(loader.state_dict() | {"legs": [[1, 1, int(0.9 * steps)]]})
    served = iter(loader)
    for _, batch in zip(range(batches), served, strict=False):
        facts.setdefault("first batch", time.perf_counter() - began)
        yield frames(batch)
    if workers:
        children = psutil.Process().children()
        facts["private"] = max(map(_private_memory, children))
        facts["cpu"] = max(map(usage.cpu_seconds, children))
    yield facts


def _private_memory(process: psutil.Process) -> float:
    return usage.rollup(process, "Private_Dirty")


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


def trial(seconds: float, *, workers: int = 0, **options: Any) -> Work:
    """The rate after the first batch, with the loader's report, on a pack of any size and kind."""
    loader = Loader(ours.open_stream(**options), num_workers=workers)
    loader.set_epoch(random.randrange(2**30))  # so that no trial warms the cache for the next
    first, fed = 0.0, 0
    while True:
        for batch in loader:
            amount, now = int(batch["length"].sum()), time.perf_counter()
            first, fed = (first, fed + amount) if first else (now, 0)
            yield amount
            if now - first >= seconds:
                yield loader.report() | {"rate": fed / (now - first)}
