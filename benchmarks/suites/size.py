"""Many shards, many ranks and many samples."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, empty, files_in, page_in
from benchmarks.contender import Contender
from benchmarks.corpora import faces, huge
from benchmarks.lineup import ours
from benchmarks.loaders import FRAME_BYTES
from benchmarks.results import MB, Result, Row
from benchmarks.suites.remote import direct, traffic, warm_pack

_ITEMS = {"offsets": {"state": [-1, 0], "action": list(range(16))}, "batch_size": 256}
_BUCKETS = {"fps": huge.TOKEN_RATE, "frame_budget": "600s"}
# How each corpus is made, its size and config, and the most seconds and MB to its first batch.
_LARGE: dict[str, tuple[Callable[[Bench, int], Path], int, dict[str, Any], int, int]] = {
    "frames under offsets": (huge.episodes, 10**9, _ITEMS | {"shuffle": True}, 5, 500),
    "samples, bucketed": (huge.utterances, 10**8, _BUCKETS | {"shuffle": True}, 10, 700),
}
_WINDOWS_A_READER = 4


def _probe(function: str, name: str, pack: Path | str, *config: Any, **options: Any) -> Contender:
    return replace(
        ours(name, pack, *config, **options), function=f"probes:{function}", round="fresh"
    )


def startup(bench: Bench) -> Result:
    shards, result = bench.scaled(1000, 20), Result()
    short = (track for track in faces.tracks(10**9) if len(track.fields["labels"]) <= 300)
    tracks, options = itertools.islice(short, shards), bench.minio.options()
    url = bench.uploaded(
        "shards", lambda url: faces.write(url, tracks, "tar", 1, storage_options=options)
    )
    page_in(bench.served_from(url))
    name = f"{shards:,} shards"
    race = bench.race(direct(bench, [_probe("start", name, url)]))
    counted, requests, _ = traffic(bench, _probe("start", name, url, batches=0))
    result.not_run |= race.failures | counted.failures
    if race.scores and counted.scores:
        seconds = race.fact(name, "first batch")
        row = {"pack": name, "open and plan, s": race.fact(name, "planned")}
        row |= {"first batch, s": seconds, "requests to open and plan": requests}
        result.add("Starting from MinIO", race, [row])
        result.at_most(f"first batch from MinIO, {name}", seconds, 1, "s")
        result.at_most("requests to open and plan, a shard", requests / shards, 0.1, "")
    return result


def fetched_bytes(bench: Bench) -> Result:
    url, result = warm_pack(bench), Result()
    size = sum(file.stat().st_size for file in files_in([bench.served_from(url)]))
    for ranks, windowed in itertools.product((1, 8), (False, True)):
        window = min(size // (ranks * _WINDOWS_A_READER), 256 << 20) if windowed else None
        shuffle = f"windows of {window / 2**20:.0f} MiB" if window else "global shuffle"
        name = f"{shuffle}, world_size={ranks}"
        probe = _probe("every_rank", name, url, {"shuffle_window": window}, ranks=ranks)
        race, requests, fetched = traffic(bench, probe)
        result.not_run |= race.failures
        for score in race.scores.values():
            used = score.warm_up.amount * FRAME_BYTES / fetched
            row = {"requests": requests, "fetched, MB": fetched / MB, "bytes used, %": 100 * used}
            result.add("An epoch from MinIO, over all ranks", race, [{"case": name} | row])
            result.at_least(f"bytes used, {name}", used, 0.75, "%")
    return result


def scale(bench: Bench) -> Result:
    """One rank of 1,024. The first to open a pack on its machine finds TMPDIR empty."""
    result, folder = Result(), bench.scratch / "tmp"
    for what, (write, size, keys, seconds, megabytes) in _LARGE.items():
        for count in (size // 10, size):
            page_in(*(pack := write(bench, count)).glob("*.parquet"))
            name = f"{bench.scaled(count):,} {what}"
            options = {"pack": pack, "preset": None, "config": keys, "rank": 7, "world_size": 1024}
            probe = Contender(name, "probes:start", options, round="fresh")
            probe = replace(probe, environment={"TMPDIR": str(folder)})
            hows: dict[str, dict[str, Any]] = {
                "first on its machine": {},
                "with another config": {"config": keys | {"max_batch": 4096}},
                "fresh": {"config": keys | {"seed": 1}},
                "resumed": {"config": keys | {"seed": 1}, "resume": True},
            }
            empty(folder)
            for how, more in hows.items():
                race = bench.race([replace(probe, options=options | more)], rounds=0)
                row: Row = {
                    "corpus": name,
                    "start": how,
                    "first batch, s": race.fact(name, "first batch"),
                }
                row |= {"private memory, MB": race.fact(name, "private") / MB}
                row |= {"planning a round, s": race.fact(name, "round")}
                row |= {"kept, MB": sum(f.stat().st_blocks * 512 for f in files_in([folder])) / MB}
                result.add("Large corpora, for one rank of 1,024", race, [row])
                if count == size and how in (("fresh", "resumed") if "samples" in what else hows):
                    result.at_most(
                        f"{name}, {how}, first batch", row["first batch, s"], seconds, "s"
                    )
                    result.at_most(
                        f"{name}, {how}, memory", row["private memory, MB"], megabytes, "MB"
                    )
    return result
