"""Lip reading."""

from benchmarks.bench import CORES, Bench, page_in
from benchmarks.contender import Contender
from benchmarks.corpora import recipes
from benchmarks.lineup import lips_keys
from benchmarks.results import Result, speed_rows


def from_h264(bench: Bench) -> Result:
    folder, result = recipes.mouths(bench), Result()
    page_in(pack := folder / "coded")
    options = {"pack": pack, "preset": "lips_train", "config": lips_keys(folder)}
    own = Contender("ours", "ours:read", options | {"copies": bench.scaled(12)})
    bare = {"pack": pack, "copies": 2 * CORES, "rgb": False, "cores": CORES}
    limit = Contender("limit: bare decoding", "coded:bare", bare)
    race = bench.race([limit, own])
    result.add("Lip reading from `h264` and `flac`", race, speed_rows(race))
    share = race.rate(own.name) / race.rate(limit.name)
    result.at_least("lip reading from h264, of bare decoding on all cores", share, 0.8, "%")
    return result
