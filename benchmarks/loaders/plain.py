"""The baseline: a PyTorch Dataset of chunks over memory maps, under a stock DataLoader."""

import random
from collections.abc import Iterator

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.loaders import HOP, Work, chunking, epochs
from benchmarks.loaders.chunking import Item, Track
from benchmarks.loaders.shards import mapped_tracks


class Chunks(Dataset[Item]):
    def __init__(self, pack: str, dtype: str, augment: bool, jitter: bool) -> None:
        self.tracks = list(mapped_tracks(pack))
        self.dtype, self.augment = getattr(torch, dtype), augment
        self.chunks = [
            (track, *span) for track in self.tracks for span in chunking.spans(track.frames, jitter)
        ]

    def __getitem__(self, index: int) -> Item:
        item = chunking.chunk(*self.chunks[index])
        if self.augment:
            item["faces"] = _distorted(item["faces"])
            if random.random() < 0.5:
                item["audio"] = self._mixed(item["audio"], self.chunks[index][0])
        return item | {"faces": torch.from_numpy(item["faces"]).to(self.dtype)}

    def _mixed(self, sound: np.ndarray, track: Track) -> np.ndarray:
        while (donor := random.choice(self.tracks)).row["group"] == track.row["group"]:
            pass
        length = min(len(sound) // HOP, donor.frames)
        start = random.randint(0, donor.frames - length)
        noise = np.resize(donor.sound(start, start + length), len(sound))
        ratio = (np.mean(sound**2) + 1e-4) / (np.mean(noise**2) + 1e-4)
        return np.clip(sound + noise * (ratio / 10 ** random.uniform(-0.5, 0.5)) ** 0.5, -1, 1)


def _distorted(faces: np.ndarray) -> np.ndarray:
    effect, side = random.choice(["none", "mirror", "crop", "rotate"]), faces.shape[-1]
    if effect == "none":
        return faces
    if effect == "mirror":
        return cv2.flip(faces.reshape(-1, side), 1).reshape(faces.shape)
    out = np.empty_like(faces)
    if effect == "crop":
        kept = int(side * random.uniform(0.7, 1))
        top, left = random.randint(0, side - kept), random.randint(0, side - kept)
        for face, into in zip(faces[:, top : top + kept, left : left + kept], out, strict=True):
            cv2.resize(face, (side, side), into)
    else:
        matrix = cv2.getRotationMatrix2D((side / 2, side / 2), random.uniform(-15, 15), 1)
        for face, into in zip(faces, out, strict=True):
            cv2.warpAffine(face, matrix, (side, side), into)
    return out


class _Batches:
    """Chunks of like length, in a new order each epoch."""

    def __init__(self, lengths: list[int]) -> None:
        self.batches, waiting = [], sorted(range(len(lengths)), key=lambda n: -lengths[n])
        while waiting:
            size = chunking.batch_size(lengths[waiting[0]])
            self.batches.append(waiting[:size])
            del waiting[:size]

    def __iter__(self) -> Iterator[list[int]]:
        return iter(random.sample(self.batches, len(self.batches)))


def read(pack: str, workers: int, dtype: str, augment: bool = False) -> Work:
    chunks = Chunks(pack, dtype, augment, jitter=True)
    sampler = _Batches([chunking.fed(*span) for _, *span in chunks.chunks])
    options = chunking.worker_options(workers)
    yield from epochs(
        DataLoader(chunks, batch_sampler=sampler, collate_fn=chunking.collate, **options)
    )
