"""Writing packs of very many samples."""

from benchmarks.bench import Bench, empty
from benchmarks.contender import Contender
from benchmarks.results import MB, Result


def growth(bench: Bench) -> Result:
    """Parts of the index are small here, so that a modest pack has many."""
    result, peaks, out = Result(), [], bench.scratch / "grown"
    steps = ("build", "append", "verify", "merge")
    for samples in (bench.scaled(20_000, 2000), bench.scaled(200_000, 4000)):
        name, options = f"{samples:,} samples", {"samples": samples, "part_rows": 5_000}
        probe = Contender(
            name, "growing:grow", options | {"out": out}, round="fresh", before=lambda: empty(out)
        )
        race = bench.race([probe], rounds=0)
        peaks.append({step: race.fact(name, f"{step} memory") / MB for step in steps})
        row = {"pack": name, "first shard, s": race.fact(name, "first shard")}
        row |= {f"{step}, s": race.fact(name, f"{step} seconds") for step in steps}
        row |= {f"{step}, MB": peak for step, peak in peaks[-1].items()}
        result.add("Writing many samples", race, [row])
    for step in steps:
        result.at_most(
            f"{step}, memory over that for a tenth", peaks[1][step] / peaks[0][step], 1.5
        )
    return result
