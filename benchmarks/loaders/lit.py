"""LitData. This runs in the peers' environment."""

from litdata import StreamingDataset
from litdata.streaming import Cache

from benchmarks.loaders import Work, streams
from benchmarks.loaders.shards import mapped_tracks


def write(source: str, out: str, shard_size: int) -> Work:
    cache = Cache(out, chunk_bytes=shard_size)
    for number, track in enumerate(mapped_tracks(source)):
        cache[number] = streams.record(track)
    cache.done()
    cache.merge()
    yield {}


def read(pack: str, workers: int, caches: str | None = None) -> Work:
    def records(cache: str | None, seed: int) -> StreamingDataset:
        # Its default budget follows the free disk, and could evict chunks in mid-epoch.
        return StreamingDataset(pack, cache, shuffle=True, seed=seed, max_cache_size="100GB")

    yield from streams.serve(records, workers, caches)
