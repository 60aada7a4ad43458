"""Starting on very large corpora."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, empty, files_in, page_in
from benchmarks.contender import Contender
from benchmarks.corpora import huge
from benchmarks.results import MB, Result, Row

_ITEMS = {"offsets": {"state": [-1, 0], "action": list(range(16))}, "batch_size": 256}
_BUCKETS = {"fps": huge.TOKEN_RATE, "frame_budget": "600s"}
# How each corpus is made, its size and config, and the most seconds and MB to its first batch.
_LARGE: dict[str, tuple[Callable[[Bench, int], Path], int, dict[str, Any], int, int]] = {
    "frames under offsets": (huge.episodes, 10**9, _ITEMS | {"shuffle": True}, 5, 500),
    "samples, bucketed": (huge.utterances, 10**8, _BUCKETS | {"shuffle": True}, 10, 700),
}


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
                    first, memory = row["first batch, s"], row["private memory, MB"]
                    result.at_most(
                        f"{name}, {how}, first batch", first, seconds, "s", in_table=True
                    )
                    result.at_most(f"{name}, {how}, memory", memory, megabytes, "MB", in_table=True)
    return result
