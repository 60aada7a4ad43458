"""A PyTorch Dataset of chunks over memory maps, under a stock DataLoader."""

import random
from collections.abc import Callable, Iterator
from functools import partial

from torch.utils.data import DataLoader, Dataset

from benchmarks.loaders import Work, chunking, epochs
from benchmarks.loaders.chunking import Item, Track
from benchmarks.loaders.shards import mapped_tracks


class Chunks(Dataset[Item]):
    def __init__(self, pack: str, augment: bool, jitter: bool) -> None:
        self.tracks = list(mapped_tracks(pack))
        self.augment = augment
        self.chunks = [
            (track, *span) for track in self.tracks for span in chunking.spans(track.frames, jitter)
        ]

    def __getitem__(self, index: int) -> Item:
        item = chunking.chunk(*self.chunks[index])
        if self.augment:
            item = chunking.augmented(item, partial(self._donor, self.chunks[index][0]))
        return item

    def _donor(self, track: Track) -> Track:
        while (donor := random.choice(self.tracks)).row["group"] == track.row["group"]:
            pass
        return donor


class Batches:
    """Chunks of like length, in a new order each epoch."""

    def __init__(self, lengths: list[int], batch_size: Callable[[int], int]) -> None:
        self.batches, waiting = [], sorted(range(len(lengths)), key=lambda n: -lengths[n])
        while waiting:
            size = batch_size(lengths[waiting[0]])
            self.batches.append(waiting[:size])
            del waiting[:size]

    def __iter__(self) -> Iterator[list[int]]:
        return iter(random.sample(self.batches, len(self.batches)))


def read(pack: str, workers: int) -> Work:
    chunks = Chunks(pack, augment=True, jitter=True)
    sampler = Batches([chunking.fed(*span) for _, *span in chunks.chunks], chunking.batch_size)
    options = chunking.worker_options(workers)
    yield from epochs(
        DataLoader(chunks, batch_sampler=sampler, collate_fn=chunking.collate, **options)
    )
