"""icefall's recipe on Lhotse, with features on the fly."""

import random
from pathlib import Path
from typing import Any

import fsspec
import s3fs  # noqa: F401  Imports are not timed.
from lhotse import CutSet, Fbank, Recording, serialization
from lhotse.dataset import (
    CutMix,
    DynamicBucketingSampler,
    IterableDatasetWrapper,
    K2SpeechRecognitionDataset,
    OnTheFlyFeatures,
    SpecAugment,
    make_worker_init_fn,
)
from torch.utils.data import DataLoader

from benchmarks.loaders import Work, epochs, letters
from benchmarks.loaders.chunking import worker_options

_BATCH_SECONDS = 200


class _Fsspec(serialization.IOBackend):
    """Lhotse's own way to S3 is smart_open. This is the client that webdataset gets too."""

    def open(self, identifier: Any, mode: str) -> Any:
        mode = mode if "b" in mode else "rt"
        return fsspec.open(str(identifier), mode, compression="infer").open()


def _dataset(noise: str) -> K2SpeechRecognitionDataset:
    noises = CutSet([Recording.from_file(path).to_cut() for path in sorted(Path(noise).iterdir())])
    return K2SpeechRecognitionDataset(
        cut_transforms=[CutMix(noises.cut_into_windows(10).to_eager(), (10, 20), 0.5)],
        input_strategy=OnTheFlyFeatures(Fbank()),
        input_transforms=[SpecAugment(80, 2, 27, 10, 100)],
    )


def _at_any_speed(cut: Any) -> Any:
    speed = random.choice((0.9, 1, 1.1))
    return cut if speed == 1 else cut.perturb_speed(speed)


def _sampler(cuts: CutSet, buffer_size: int) -> DynamicBucketingSampler:
    return DynamicBucketingSampler(
        cuts,
        max_duration=_BATCH_SECONDS,
        shuffle=True,
        duration_bins=list(range(4, 16, 2)),
        buffer_size=buffer_size,
    )


def _seconds(batch: dict[str, Any]) -> float:
    for text in batch["supervisions"]["text"]:
        letters(text)
    return float(batch["supervisions"]["num_frames"].sum()) / 100


def from_files(cuts: str, noise: str, workers: int) -> Work:
    plain = CutSet.from_file(cuts).to_eager()
    sampler = _sampler(
        (plain + plain.perturb_speed(0.9) + plain.perturb_speed(1.1)).to_eager(), 2000
    )
    loader = DataLoader(_dataset(noise), None, sampler=sampler, **worker_options(workers))
    yield from epochs(loader, _seconds)


def from_shar(folder: str, shards: int, noise: str, workers: int) -> Work:
    """Its format for streaming: tars of FLAC files, which each worker reads without end."""
    serialization.set_current_io_backend(_Fsspec())
    fields = {
        "cuts": [f"{folder}/cuts.{shard:06d}.jsonl.gz" for shard in range(shards)],
        "recording": [f"{folder}/recording.{shard:06d}.tar" for shard in range(shards)],
    }
    cuts = CutSet.from_shar(fields, shuffle_shards=True, seed="randomized").repeat()
    dataset = IterableDatasetWrapper(_dataset(noise), _sampler(cuts.map(_at_any_speed), 300))
    options = worker_options(workers) | {"worker_init_fn": make_worker_init_fn(seed=0)}
    yield from epochs(DataLoader(dataset, None, **options), _seconds)
