"""The lip-reading recipe in NumPy: on MP4 and WAV files, and on tars of them."""

import io
import itertools
import math
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
import webdataset as wds
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset
from torchcodec.decoders import VideoDecoder

from benchmarks.loaders import HOP, Work, epochs, letters, tars
from benchmarks.loaders.chunking import Item, worker_options

_BUDGET, _FPS, _SIDE = 1600, 25, 88
_LEVELS_DB = (-5, 0, 5, 10, 15, 20, None)
_SORTED = 128  # clips of a stream, at a time
Random = np.random.Generator


def _mask(rows: np.ndarray, per_second: int, random: Random) -> None:
    for _ in range(math.ceil(len(rows) / per_second)):
        size = min(int(random.integers(int(0.4 * per_second) + 1)), len(rows))
        start = random.integers(len(rows) - size + 1)
        rows[start : start + size] = 0


def _pictures(video: np.ndarray, random: Random) -> np.ndarray:
    top, left = random.integers(video.shape[1] - _SIDE + 1, size=2)
    video = video[:, None, top : top + _SIDE, left : left + _SIDE].astype(np.float32)
    _mask(video, _FPS, random)
    video -= 107.355
    video *= 1 / 42.075
    return video


def recipe(video: np.ndarray, sound: np.ndarray, noise: np.ndarray, random: Random) -> Item:
    """What `lips_train` does to grey `[T, 96, 96]` pictures and their float sound."""
    video = _pictures(video, random)
    sound = sound.copy()
    _mask(sound, _FPS * HOP, random)
    if (level := _LEVELS_DB[random.integers(len(_LEVELS_DB))]) is not None:
        babble = noise[random.integers(len(noise) - len(sound)) :][: len(sound)]
        sound += babble * math.sqrt(np.mean(sound**2) / np.mean(babble**2) / 10 ** (level / 10))
    sound -= sound.mean()
    sound /= sound.std() + 1e-8
    return {"video": video, "audio": sound}


def _item(mp4: Any, wav: Any, text: str, noise: np.ndarray) -> Item:
    pictures = VideoDecoder(mp4, dimension_order="NHWC", seek_mode="approximate")[:][..., 0]
    sound = soundfile.read(wav, dtype="float32")[0]
    item = recipe(pictures.numpy(), sound, noise, np.random.default_rng())
    return item | {"tokens": np.array(letters(text))}


def _collate(items: list[Item]) -> Item:
    padded = {
        key: pad_sequence([torch.from_numpy(item[key]) for item in items], batch_first=True)
        for key in items[0]
    }
    return padded | {"length": torch.tensor([len(item["video"]) for item in items])}


def _frames(batch: Item) -> int:
    return int(batch["length"].sum())


def _within_budget(lengths: list[int]) -> Iterator[list[int]]:
    waiting = sorted(range(len(lengths)), key=lambda number: -lengths[number])
    while waiting:
        size = _BUDGET // lengths[waiting[0]]
        yield waiting[:size]
        del waiting[:size]


class _Files(Dataset[Item]):
    def __init__(self, paths: list[Path], noise: np.ndarray) -> None:
        self._paths, self._noise = paths, noise

    def __getitem__(self, index: int) -> Item:
        mp4, wav, text = map(self._paths[index].with_suffix, (".mp4", ".wav", ".txt"))
        return _item(mp4, wav, text.read_text(), self._noise)


def _noise(path: str) -> np.ndarray:
    return soundfile.read(path, dtype="float32")[0]


def from_folder(folder: str, noise: str, workers: int) -> Work:
    paths = sorted(Path(folder).glob("*.wav"))
    batches = list(_within_budget([soundfile.info(path).frames // HOP for path in paths]))
    batches = [batches[at] for at in np.random.default_rng(0).permutation(len(batches))]
    dataset, options = _Files(paths, _noise(noise)), worker_options(workers)
    loader = DataLoader(dataset, batch_sampler=batches, collate_fn=_collate, **options)
    yield from epochs(loader, _frames)


def _batches(samples: Iterable[Item], noise: np.ndarray) -> Iterator[Item]:
    """Clips are sorted while they are still compressed, by the size of their sound."""
    samples = iter(samples)
    while some := list(itertools.islice(samples, _SORTED)):
        for numbers in _within_budget([len(one["wav"]) // (2 * HOP) for one in some]):
            picked = (some[number] for number in numbers)
            yield _collate(
                [_item(s["mp4"], io.BytesIO(s["wav"]), s["txt"].decode(), noise) for s in picked]
            )


def from_tars(urls: list[str], noise: str, workers: int) -> Work:
    batches = tars.samples(urls).compose(partial(_batches, noise=_noise(noise)))
    yield from epochs(wds.WebLoader(batches, batch_size=None, **worker_options(workers)), _frames)
