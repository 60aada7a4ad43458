"""The face-track stages, written by hand as a user of any other loader would write them."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch.utils.data import default_collate

from benchmarks.loaders import BUDGET, HOP

WINDOW, CONTEXT, FPS = 250, 50, 25
_BIN_EDGES = np.array([0, 20, 35, 45, 50, 55, 65])  # Frame t is the last of the fourth bin.
_BUCKET_WIDTH = 8

Item = dict[str, Any]


class Track(NamedTuple):
    faces: np.ndarray
    labels: np.ndarray
    audio: np.ndarray
    row: Mapping[str, Any]  # of the index

    @property
    def frames(self) -> int:
        return math.floor(len(self.labels) / self.row["source_fps"] * FPS + 1e-9)

    @property
    def rows(self) -> np.ndarray:
        """The stored row of each frame."""
        rows = ((np.arange(self.frames) + 0.5) * self.row["source_fps"] / FPS).astype(np.int64)
        return np.minimum(rows, len(self.labels) - 1)

    def sound(self, start: int, stop: int) -> np.ndarray:
        mean, rms, peak = (self.row[f"audio_{name}"] for name in ("mean", "rms", "peak"))
        gain = min(10 ** (-25 / 20) / rms, 10, 0.99 / peak) if min(rms, peak) > 1e-8 else 1
        stored = self.audio[start * HOP : stop * HOP]
        sound = np.zeros((stop - start) * HOP, np.float32)
        np.multiply(stored, np.float32(gain / 32768), out=sound[: len(stored)])
        sound -= np.float32(mean * gain)
        return sound


def spans(frames: int, jitter: bool) -> list[tuple[int, int]]:
    """Scored spans that tile a track."""
    count = math.ceil(frames / (WINDOW - CONTEXT))
    edges = np.linspace(0, frames, count + 1).round().astype(int).tolist()
    if jitter and count > 1:
        span = math.ceil(frames / count)
        reach = min(span // 4, (WINDOW - CONTEXT - span) // 2)
        edges[1:-1] = [edge + random.randint(-reach, reach) for edge in edges[1:-1]]
    return list(pairwise(edges))


def fed(begin: int, end: int) -> int:
    return end - max(begin - CONTEXT, 0)


def batch_size(length: int) -> int:
    return min(max(BUDGET // length, 4), 16)


def chunk(track: Track, begin: int, end: int) -> Item:
    start = end - fed(begin, end)
    rows = track.rows
    labels = track.labels[rows]
    padded = np.zeros(len(labels) + _BIN_EDGES[-1], np.int32)
    padded[_BIN_EDGES[4] :][: len(labels)] = labels
    speech = np.diff(padded.cumsum()[np.arange(start, end)[:, None] + _BIN_EDGES])
    return {
        "faces": track.faces.take(rows[start:end], axis=0),
        "audio": track.sound(start, end),
        "labels": labels[start:end].astype(np.float32),
        "targets": (2 * speech >= np.diff(_BIN_EDGES)).astype(np.float32),
        "scored": np.arange(start, end) >= begin,
        "start": start,
        "sample_id": track.row["sample_id"],
    }


def augmented(item: Item, donor: Callable[[], Track]) -> Item:
    sound = mixed(item["audio"], donor()) if random.random() < 0.5 else item["audio"]
    return item | {"faces": distorted(item["faces"]), "audio": sound}


def mixed(sound: np.ndarray, donor: Track) -> np.ndarray:
    length = min(len(sound) // HOP, donor.frames)
    start = random.randint(0, donor.frames - length)
    noise = np.resize(donor.sound(start, start + length), len(sound))
    ratio = (np.mean(sound**2) + 1e-4) / (np.mean(noise**2) + 1e-4)
    return np.clip(sound + noise * (ratio / 10 ** random.uniform(-0.5, 0.5)) ** 0.5, -1, 1)


def distorted(faces: np.ndarray) -> np.ndarray:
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


def collate(items: list[Item]) -> Item:
    """Crop to the shortest. In a worker, `default_collate` stacks straight into shared memory."""
    length = min(len(item["scored"]) for item in items)
    sizes = dict.fromkeys(("faces", "labels", "targets", "scored"), length)
    sizes["audio"] = length * HOP
    return default_collate(
        [item | {key: torch.as_tensor(item[key][:n]) for key, n in sizes.items()} for item in items]
    )


def batches(tracks: Iterable[Track], augment: bool = False) -> Iterator[Item]:
    """For loaders that stream whole tracks: chunks wait in buckets of nearly equal length."""

    def batch(waiting: list[tuple[Track, int, int]]) -> Item:
        items = [chunk(*one) for one in waiting]
        if augment:  # A stream has only its batch to borrow sound from.
            items = [augmented(item, lambda: random.choice(waiting)[0]) for item in items]
        return collate(items)

    buckets: dict[int, list[tuple[Track, int, int]]] = defaultdict(list)
    for track in tracks:
        for span in spans(track.frames, jitter=True):
            key = math.ceil(fed(*span) / _BUCKET_WIDTH)
            buckets[key].append((track, *span))
            if len(buckets[key]) == batch_size(min(key * _BUCKET_WIDTH, WINDOW)):
                yield batch(buckets.pop(key))
    yield from map(batch, buckets.values())


def worker_options(workers: int) -> dict[str, Any]:
    return {"num_workers": workers, "persistent_workers": workers > 0}
