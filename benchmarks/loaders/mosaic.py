"""MosaicML streaming. This runs in the peers' environment."""

import boto3  # noqa: F401  Imports are not timed.
from streaming import MDSWriter, StreamingDataset

from benchmarks.loaders import Work, streams
from benchmarks.loaders.shards import mapped_tracks


def write(source: str, out: str, shard_size: int) -> Work:
    columns = dict.fromkeys(("faces", "labels", "audio", "row"), "bytes")
    with MDSWriter(out=out, columns=columns, size_limit=shard_size) as writer:
        for track in mapped_tracks(source):
            writer.write(streams.record(track))
    yield {}


def read(pack: str, workers: int, caches: str | None = None) -> Work:
    def records(cache: str | None, seed: int) -> StreamingDataset:
        return StreamingDataset(
            remote=pack if cache else None,
            local=cache or pack,
            shuffle=True,
            shuffle_seed=seed,
            batch_size=8,
            # The default block is the whole corpus, which would be downloaded before any batch.
            shuffle_block_size=128,
            num_canonical_nodes=1,
        )

    yield from streams.serve(records, workers, caches)
