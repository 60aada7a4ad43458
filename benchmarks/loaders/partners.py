"""What `asd_partners` serves: from a Dataset over memory maps, and from tars under webdataset."""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
import webdataset as wds
from torch.utils.data import DataLoader, Dataset

from benchmarks.loaders import HOP, Work, chunking, epochs, tars
from benchmarks.loaders.chunking import FPS, Item, Track
from benchmarks.loaders.plain import Batches
from benchmarks.loaders.shards import mapped_tracks

_BUDGET, _MOST, _PEOPLE = 800, 16, 3
_SHUFFLED_SCENES = 32  # about 200 MB

Chunk = tuple[list[Track], int, int]  # a scene's tracks, of which the first is cut to this span


def _scenes(tracks: Iterable[Track]) -> Iterator[list[Track]]:
    return (list(own) for _, own in itertools.groupby(tracks, lambda track: track.row["group"]))


def _chunks(scenes: Iterable[list[Track]]) -> list[Chunk]:
    return [
        (scene[at:] + scene[:at], *span)
        for scene in scenes
        for at, track in enumerate(scene)
        for span in chunking.spans(track.frames, jitter=True)
    ]


def _sampler(chunks: Sequence[Chunk]) -> Batches:
    lengths = [end - begin for _, begin, end in chunks]
    return Batches(lengths, lambda length: min(_BUDGET // length, _MOST))


class Scenes(Dataset[Item]):
    """It makes a whole batch at once, so that each face is copied into place only once."""

    def __init__(self, scenes: Iterable[list[Track]]) -> None:
        self.chunks = _chunks(scenes)

    def __getitem__(self, numbers: list[int]) -> Item:
        chunks = [self.chunks[number] for number in numbers]
        shape = (len(chunks), _PEOPLE, max(end - begin for _, begin, end in chunks))
        faces, labels = np.zeros((*shape, 112, 112), np.uint8), np.zeros(shape, np.float32)
        valid, audio = np.zeros(shape, bool), np.zeros((shape[0], shape[2] * HOP), np.float32)
        for at, (people, begin, end) in enumerate(chunks):
            track = people[0]
            sound = track.sound(begin, end)
            if random.random() < 0.5:
                sound = chunking.mixed(sound, random.choice(self.chunks)[0][0])
            audio[at, : len(sound)] = sound
            for person, one in enumerate(people):
                first = begin + round((track.row["start_sec"] - one.row["start_sec"]) * FPS)
                rows = one.rows[max(first, 0) : max(first + end - begin, 0)]
                if 2 * len(rows) > end - begin:
                    place = at, person, slice(max(-first, 0), max(-first, 0) + len(rows))
                    faces[place] = chunking.distorted(one.faces.take(rows, axis=0))
                    labels[place], valid[place] = one.labels[rows], True
        batch = {"faces": faces, "labels": labels, "valid": valid, "audio": audio}
        return {key: torch.from_numpy(array) for key, array in batch.items()}


def _faces(batch: Item) -> int:
    return int(batch["valid"].sum())


def read(pack: str, workers: int) -> Work:
    scenes, options = Scenes(_scenes(mapped_tracks(pack))), chunking.worker_options(workers)
    yield from epochs(DataLoader(scenes, None, sampler=_sampler(scenes.chunks), **options), _faces)


def batches(tracks: Iterable[Track]) -> Iterator[Item]:
    """A scene's tracks follow each other, so each is fetched once and serves three times."""
    scenes = _scenes(tracks)
    while (some := Scenes(itertools.islice(scenes, _SHUFFLED_SCENES))).chunks:
        yield from map(some.__getitem__, _sampler(some.chunks))


def from_tars(pack: str, workers: int) -> Work:
    dataset = tars.samples(tars.shards(pack)).compose(tars.tracks, batches)
    loader = wds.WebLoader(dataset, batch_size=None, **chunking.worker_options(workers))
    yield from epochs(loader, _faces)
