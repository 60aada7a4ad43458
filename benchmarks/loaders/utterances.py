"""A plain loader of utterances: it decodes each clip when it is drawn."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, WeightedRandomSampler, default_collate
from torchcodec.decoders import AudioDecoder

from benchmarks.loaders import Work, epochs
from benchmarks.loaders.chunking import Item, worker_options

EMOTIONS = ("anger", "disgust", "fear", "joy", "neutral", "sadness", "surprise")


class _Clips(Dataset[Item]):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rows = list(map(json.loads, (folder / "meta.jsonl").read_text().splitlines()))

    def __getitem__(self, index: int) -> Item:
        row = self.rows[index]
        sound = AudioDecoder(self.folder / row["audio"]).get_all_samples()
        return {
            "audio": sound.data.mean(0),
            "audio_lengths": sound.data.shape[1],
            "sr": sound.sample_rate,
            "text": row["Utterance"],
            "label_id": EMOTIONS.index(row["Emotion"]),
        }


def _collate(items: list[Item]) -> dict[str, Any]:
    audio = pad_sequence([item.pop("audio") for item in items], batch_first=True)
    return default_collate(items) | {"audio": audio}


def read(files: str, workers: int) -> Work:
    clips = _Clips(Path(files, "train"))
    counts = Counter(row["Emotion"] for row in clips.rows)
    weights = [1 / counts[row["Emotion"]] for row in clips.rows]
    sampler = WeightedRandomSampler(weights, len(weights), generator=torch.Generator())
    options = worker_options(workers)
    loader = DataLoader(clips, 8, sampler=sampler, collate_fn=_collate, drop_last=True, **options)
    yield from epochs(loader, lambda batch: len(batch["audio"]))
