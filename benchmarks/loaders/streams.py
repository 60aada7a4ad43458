"""What MosaicML streaming and LitData share: tracks stored as raw bytes."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, IterableDataset

from benchmarks.loaders import chunking
from benchmarks.loaders.chunking import Item, Track

Records = Iterable[Mapping[str, Any]]


def record(track: Track) -> dict[str, bytes]:
    arrays = {name: getattr(track, name).tobytes() for name in ("faces", "labels", "audio")}
    return arrays | {"row": json.dumps(track.row).encode()}


def track_of(stored: Mapping[str, Any]) -> Track:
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
        return chunking.batches(map(track_of, self.records))


def loader(records: Records, workers: int) -> DataLoader[Item]:
    return DataLoader(_Batches(records), batch_size=None, **chunking.worker_options(workers))
