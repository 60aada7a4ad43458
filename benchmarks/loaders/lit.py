"""LitData. This runs in the peers' environment."""

from litdata import StreamingDataset
from litdata.streaming import Cache

from benchmarks.loaders import Work, epochs, streams
from benchmarks.loaders.shards import mapped_tracks


def write(source: str, out: str, shard_size: int) -> Work:
    cache = Cache(out, chunk_bytes=shard_size)
    for number, track in enumerate(mapped_tracks(source)):
        cache[number] = streams.record(track)
    cache.done()
    cache.merge()
    yield {}


def read(pack: str, workers: int) -> Work:
    yield from epochs(streams.loader(StreamingDataset(pack, shuffle=True), workers))
