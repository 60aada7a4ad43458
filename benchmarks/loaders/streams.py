"""What MosaicML streaming and LitData share: tracks as raw bytes, and a cache that starts empty."""

import itertools
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, IterableDataset

from benchmarks.loaders import Work, chunking, epochs, frames
from benchmarks.loaders.chunking import Item, Track

Records = Iterable[Mapping[str, Any]]


def record(track: Track) -> dict[str, bytes]:
    arrays = {name: getattr(track, name).tobytes() for name in ("faces", "labels", "audio")}
    return arrays | {"row": json.dumps(track.row).encode()}


def _track(stored: Mapping[str, Any]) -> Track:
    return Track(
        np.frombuffer(stored["faces"], np.uint8).reshape(-1, 112, 112),
        np.frombuffer(stored["labels"], np.uint8),
        np.frombuffer(stored["audio"], np.int16),
        json.loads(bytes(stored["row"])),
    )


class _Batches(IterableDataset[Item]):
    def __init__(self, records: Records) -> None:
        self.records = records

    def __iter__(self) -> Iterator[Item]:
        return chunking.batches(map(_track, self.records))


def _loader(records: Records, workers: int) -> DataLoader[Item]:
    return DataLoader(_Batches(records), batch_size=None, **chunking.worker_options(workers))


def serve(records: Callable[[str | None, int], Records], workers: int, caches: str | None) -> Work:
    """`records` takes a cache folder and a seed. From S3 each epoch downloads, as ours does."""
    if caches is None:
        yield from epochs(_loader(records(None, 0), workers))
    for epoch in itertools.count():
        with tempfile.TemporaryDirectory(dir=caches, ignore_cleanup_errors=True) as cache:
            yield from map(frames, _loader(records(cache, epoch), workers))
            yield {}
