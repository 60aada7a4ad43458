"""streamdata, through its public names."""

import itertools
import time
from collections.abc import Mapping
from typing import Any

import webdataset as wds

from benchmarks.loaders import Work, frames
from streamdata import Config, Loader, Stream


def _samples(batch: dict[str, Any]) -> int:
    return len(batch["sample_id"])


def _hold_the_gil(seconds: float) -> None:
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        pass


def read(
    pack: str,
    preset: str,
    config: Mapping[str, Any],
    *,
    workers: int = 0,
    stock: bool = False,
    unit: str = "frame",
    step: float = 0,
    **options: Any,
) -> Work:
    """`stock` uses `wds.WebLoader`. A training `step` runs Python for half of its seconds."""
    stream = Stream(pack, Config.load(preset, **config), **options)
    amount = {"frame": frames, "sample": _samples, "step": lambda _: 1}[unit]
    if stock:
        loader = wds.WebLoader(
            stream, batch_size=None, num_workers=workers, persistent_workers=True
        )
    else:
        loader = Loader(stream, num_workers=workers)
    for epoch in itertools.count():
        stream.set_epoch(epoch)
        for done in map(amount, loader):
            if step:
                _hold_the_gil(step / 2)
                time.sleep(step / 2)
            yield done
        yield {} if stock else loader.report()
