"""A plain loader of timed features: the corpus is in memory, and each batch is standardised."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from benchmarks.loaders import Work, epochs

_NAMES = ("text", "audio", "vision")
Clip = dict[str, np.ndarray]


def _load(path: Path) -> Clip:
    with np.load(path) as file:
        clip = dict(file)
    times = clip["word_intervals_s"].mean(1)
    return clip | {"text_times_s": times, "text_valid": np.ones(len(times), bool)}


def _moments(clips: list[Clip], name: str) -> tuple[np.ndarray, np.ndarray]:
    rows = np.concatenate([clip[f"{name}_features"][clip[f"{name}_valid"]] for clip in clips])
    return rows.mean(0), rows.std(0)


def _padded(arrays: list[np.ndarray]) -> torch.Tensor:
    out = np.zeros((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(out, arrays, strict=True):
        row[: len(array)] = array
    return torch.from_numpy(out)


def read(files: str) -> Work:
    with Path(files, "clips.csv").open() as table:
        names = ["{video_id}__{clip_id}.npz".format_map(row) for row in csv.DictReader(table)]
    clips: Any = [_load(Path(files, name)) for name in names]
    moments = {name: _moments(clips, name) for name in _NAMES}

    def collate(chosen: list[Clip]) -> dict[str, torch.Tensor]:
        batch = {"word_intervals": _padded([clip["word_intervals_s"] for clip in chosen])}
        for name, (mean, deviation) in moments.items():
            batch[name] = _padded([(one[f"{name}_features"] - mean) / deviation for one in chosen])
            for key in (f"{name}_times_s", f"{name}_valid"):
                batch[key] = _padded([clip[key] for clip in chosen])
        return batch

    loader = DataLoader(clips, 32, shuffle=True, collate_fn=collate)
    yield from epochs(loader, lambda batch: len(batch["text"]))
