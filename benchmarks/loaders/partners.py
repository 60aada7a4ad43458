"""A PyTorch Dataset of what `asd_partners` serves, over memory maps."""

import random
from collections import defaultdict

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.loaders import HOP, Work, chunking, epochs
from benchmarks.loaders.chunking import FPS, Item, Track
from benchmarks.loaders.plain import Batches
from benchmarks.loaders.shards import mapped_tracks

_BUDGET, _MOST, _PEOPLE = 800, 16, 3


class Scenes(Dataset[Item]):
    """It makes a whole batch at once, so that each face is copied into place only once."""

    def __init__(self, pack: str) -> None:
        self.tracks, self.scenes = list(mapped_tracks(pack)), defaultdict(list)
        for track in self.tracks:
            self.scenes[track.row["group"]].append(track)
        self.chunks = [
            (track, *span) for track in self.tracks for span in chunking.spans(track.frames, True)
        ]

    def __getitem__(self, numbers: list[int]) -> Item:
        chunks = [self.chunks[number] for number in numbers]
        shape = (len(chunks), _PEOPLE, max(end - begin for _, begin, end in chunks))
        faces, labels = np.zeros((*shape, 112, 112), np.uint8), np.zeros(shape, np.float32)
        valid, audio = np.zeros(shape, bool), np.zeros((shape[0], shape[2] * HOP), np.float32)
        for at, (track, begin, end) in enumerate(chunks):
            sound = track.sound(begin, end)
            if random.random() < 0.5:
                sound = chunking.mixed(sound, random.choice(self.tracks))
            audio[at, : len(sound)] = sound
            for person, one in enumerate(self._people(track)):
                first = begin + round((track.row["start_sec"] - one.row["start_sec"]) * FPS)
                rows = one.rows[max(first, 0) : max(first + end - begin, 0)]
                if 2 * len(rows) > end - begin:
                    place = at, person, slice(max(-first, 0), max(-first, 0) + len(rows))
                    faces[place] = chunking.distorted(one.faces.take(rows, axis=0))
                    labels[place], valid[place] = one.labels[rows], True
        batch = {"faces": faces, "labels": labels, "valid": valid, "audio": audio}
        return {key: torch.from_numpy(array) for key, array in batch.items()}

    def _people(self, track: Track) -> list[Track]:
        return [track, *(one for one in self.scenes[track.row["group"]] if one is not track)]


def read(pack: str, workers: int) -> Work:
    scenes = Scenes(pack)
    lengths = [end - begin for _, begin, end in scenes.chunks]
    sampler = Batches(lengths, lambda length: min(_BUDGET // length, _MOST))
    loader = DataLoader(scenes, None, sampler=sampler, **chunking.worker_options(workers))
    yield from epochs(loader, lambda batch: int(batch["valid"].sum()))
