"""The tracks of a pack's memmap shards, read with NumPy alone."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.loaders.chunking import Track

_COUNTS = {"faces": "source_frames", "labels": "source_frames", "audio": "audio_samples"}


def mapped_tracks(pack: str) -> Iterator[Track]:
    for index in sorted(Path(pack).glob("shard-*/index.json")):
        rows = json.loads(index.read_text())
        fields = [
            np.split(
                np.asarray(np.load(index.with_name(f"{name}.npy"), mmap_mode="r")),
                np.cumsum([row[count] for row in rows[:-1]], dtype=int),
            )
            for name, count in _COUNTS.items()
        ]
        for faces, labels, audio, row in zip(*fields, rows, strict=True):
            yield Track(faces, labels, audio, row)
