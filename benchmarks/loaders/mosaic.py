"""MosaicML streaming. This runs in the peers' environment."""

import itertools
import tempfile
from typing import Any

import boto3  # noqa: F401  Imports are not timed.
from streaming import MDSWriter, StreamingDataset

from benchmarks.loaders import Work, epochs, frames, streams
from benchmarks.loaders.shards import mapped_tracks


def write(source: str, out: str, shard_size: int) -> Work:
    columns = dict.fromkeys(("faces", "labels", "audio", "row"), "bytes")
    with MDSWriter(out=out, columns=columns, size_limit=shard_size) as writer:
        for track in mapped_tracks(source):
            writer.write(streams.record(track))
    yield {}


def _dataset(**options: Any) -> StreamingDataset:
    # The default block is the whole corpus, which would be downloaded before any batch.
    return StreamingDataset(
        shuffle=True, shuffle_block_size=128, num_canonical_nodes=1, batch_size=8, **options
    )


def read(pack: str, workers: int, caches: str | None = None) -> Work:
    """From S3 each epoch has an empty cache under `caches`, so that it downloads as others do."""
    if caches is None:
        yield from epochs(streams.loader(_dataset(local=pack), workers))
    for epoch in itertools.count():
        with tempfile.TemporaryDirectory(dir=caches) as cache:
            dataset = _dataset(remote=pack, local=cache, shuffle_seed=epoch)
            yield from map(frames, streams.loader(dataset, workers))
            yield {}
