"""Clips for a video model, with torchcodec: from a folder, from tars, and at given places."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import webdataset as wds
from torch.utils.data import DataLoader, Dataset
from torchcodec.decoders import VideoDecoder

from benchmarks.loaders import Work, epochs, tars
from benchmarks.loaders.chunking import worker_options

FRAMES, STEP, SIZE, BATCH_SIZE = 16, 4, 224, 4


def resized_crop(clip: torch.Tensor, draws: Any = random) -> torch.Tensor:
    """As torchvision's `RandomResizedCrop`, on `[T, C, H, W]`."""
    down, across = clip.shape[2:]
    while True:
        area, ratio = down * across * draws.uniform(0.08, 1), (4 / 3) ** draws.uniform(-1, 1)
        height, width = round((area / ratio) ** 0.5), round((area * ratio) ** 0.5)
        if height <= down and width <= across:
            top, left = draws.randint(0, down - height), draws.randint(0, across - width)
            part = clip[..., top : top + height, left : left + width]
            return torch.nn.functional.interpolate(part, SIZE, mode="bilinear", antialias=True)


def random_frames(length: int) -> range:
    return range(random.randrange(length - (FRAMES - 1) * STEP), length, STEP)[:FRAMES]


def augmented(clip: torch.Tensor) -> torch.Tensor:
    clip = resized_crop(clip)
    return (clip.flip(3) if random.random() < 0.5 else clip).contiguous()


def random_clip(video: Path | bytes) -> torch.Tensor:
    decoder = VideoDecoder(video, seek_mode="approximate")  # the faster mode
    frames = random_frames(len(decoder))
    return augmented(decoder[frames.start : frames.stop : STEP])


def amount(batch: torch.Tensor) -> int:
    return batch.shape[0] * batch.shape[1]


class _Files(Dataset[torch.Tensor]):
    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return random_clip(self._paths[index])


def from_folder(folder: str, workers: int) -> Work:
    files = _Files(sorted(Path(folder).glob("*.mp4")))
    yield from epochs(DataLoader(files, BATCH_SIZE, True, **worker_options(workers)), amount)


def from_tars(urls: list[str], workers: int) -> Work:
    clips = tars.samples(urls).map(lambda sample: random_clip(sample["mp4"]))
    batches = clips.batched(BATCH_SIZE, torch.stack)
    yield from epochs(wds.WebLoader(batches, batch_size=None, **worker_options(workers)), amount)


def clips(video: str, starts: Sequence[int]) -> Work:
    """The file is opened for each clip. Every epoch has the same clips."""
    torch.set_num_threads(1)
    while True:
        draws = random.Random(0)
        for start in starts:
            clip = VideoDecoder(video, seek_mode="approximate")[start : start + FRAMES]
            yield len(resized_crop(clip, draws))
        yield {}
