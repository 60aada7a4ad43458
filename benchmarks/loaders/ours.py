"""streamdata, through its public names."""

import itertools
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import s3fs  # noqa: F401  Imports are not timed.
import webdataset as wds

from benchmarks.loaders import Work, frames
from streamdata import Config, Loader, Stream


def open_stream(pack: str, preset: str | None, config: Mapping[str, Any], **options: Any) -> Stream:
    return Stream(pack, Config.load(preset, **config) if preset else Config(**config), **options)


def _holding_the_gil(amounts: Iterable[int]) -> Iterator[int]:
    """After each batch, run Python for as long as the batch took to come: half of all time."""
    began = time.perf_counter()
    for amount in amounts:
        until = 2 * time.perf_counter() - began
        while time.perf_counter() < until:
            pass
        yield amount
        began = time.perf_counter()


def read(
    *,
    workers: int = 0,
    stock: bool = False,
    unit: str = "frame",
    hold_gil: bool = False,
    **options: Any,
) -> Work:
    """`stock` takes `wds.WebLoader` in place of `sd.Loader`."""
    stream = open_stream(**options)
    amount = frames if unit == "frame" else lambda batch: len(batch["sample_id"])
    if stock:
        loader = wds.WebLoader(
            stream, batch_size=None, num_workers=workers, persistent_workers=True
        )
    else:
        loader = Loader(stream, num_workers=workers)
    for epoch in itertools.count():
        stream.set_epoch(epoch)
        amounts = map(amount, loader)
        yield from _holding_the_gil(amounts) if hold_gil else amounts
        yield {} if stock else loader.report()
