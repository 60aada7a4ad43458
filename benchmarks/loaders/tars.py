"""webdataset on the pack's tar shards, over s3fs."""

import io
import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import fsspec
import numpy as np
import s3fs  # noqa: F401  Imports are not timed.
import webdataset as wds

from benchmarks.loaders import Work, chunking, epochs
from benchmarks.loaders.chunking import Track

_SHUFFLE_BUFFER = 100  # tracks: about 230 MB
_PASSES = 64  # An epoch of a real corpus is long, so its end costs nothing.


def _open_s3(url: str, mode: str = "rb", *_: Any) -> Any:
    return fsspec.open(url, mode).open()


def samples(urls: list[str]) -> wds.WebDataset:
    wds.gopen_schemes["s3"] = _open_s3
    return wds.WebDataset(urls * _PASSES, shardshuffle=len(urls), empty_check=False)


def _array(data: bytes) -> np.ndarray:
    """A view of an .npy's bytes, which saves the copy that `decode()` makes."""
    header = io.BytesIO(data)
    np.lib.format.read_magic(header)
    shape, _, dtype = np.lib.format.read_array_header_1_0(header)
    return np.frombuffer(data, dtype, offset=header.tell()).reshape(shape)


def tracks(stored: Iterator[dict[str, Any]]) -> Iterator[Track]:
    for sample in stored:
        faces, labels, audio = (_array(sample[f"{name}.npy"]) for name in Track._fields[:3])
        yield Track(faces, labels, audio, json.loads(sample["json"]))


def shards(pack: str) -> list[str]:
    with fsspec.open(f"{pack}/dataset.json") as file:
        return [f"{pack}/{name}" for name in json.load(file)["files"] if name.endswith(".tar")]


def read(pack: str, workers: int) -> Work:
    batches = partial(chunking.batches, augment=True)
    dataset = samples(shards(pack)).shuffle(_SHUFFLE_BUFFER).compose(tracks, batches)
    yield from epochs(wds.WebLoader(dataset, batch_size=None, **chunking.worker_options(workers)))
