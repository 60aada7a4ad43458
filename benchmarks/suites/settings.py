"""What settings and surroundings do to our own loader."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.bench import CORES, Bench, page_in
from benchmarks.contender import Contender
from benchmarks.corpora import faces
from benchmarks.lineup import ours
from benchmarks.results import MB, Result, speed_rows
from benchmarks.suites.remote import direct, warm_pack

_OTHER_SETTINGS = [
    *({"threads": count} for count in sorted({1, max(CORES // 2, 1), 2 * CORES})),
    {"workers": CORES},
]
_SHARE = 0.25  # of the corpus, where many settings each need whole epochs


def _places(bench: Bench, share: float) -> dict[str, Path | str]:
    page_in(pack := faces.pack(bench, share))
    return {"local": pack, "MinIO": warm_pack(bench, share)}


def _against_the_best(bench: Bench, result: Result) -> None:
    """The defaults are also the yardstick for a busy GIL."""
    local, remote = _places(bench, _SHARE).values()
    cases = {
        "local": partial(ours, pack=local),
        "augmented": partial(ours, pack=local, augment=True),
        "MinIO": partial(ours, pack=remote),
    }
    for case, make in cases.items():
        default = f"{case}, defaults"
        free: dict[str, dict[str, Any]] = {default: {}} | {
            f"{case}, {key}={value}": {key: value}
            for setting in _OTHER_SETTINGS
            for key, value in setting.items()
        }
        pairs = {0: default, CORES: f"{case}, workers={CORES}"}
        held = {f"{case}, GIL held, workers={n}": n for n in pairs}
        contenders = [make(name, **options) for name, options in free.items()]
        contenders += [make(name, workers=n, hold_gil=True) for name, n in held.items()]
        race = bench.race(direct(bench, contenders), stretch=1 / 3)
        rows = speed_rows(race)
        for row in rows:
            if (name := row["contender"]) in held:
                row["speed kept, %"] = 100 * race.rate(name) / race.rate(pairs[held[name]])
        result.add("Settings, and a training thread that holds the GIL half the time", race, rows)
        share = race.rate(default) / race.rate(*free)
        result.at_least(f"defaults, {case}, of the best setting", share, 0.8, "%")


def _on_ten_times_the_size(bench: Bench, result: Result) -> None:
    cases = {
        "local": ("local", {}),
        "MinIO, read_ahead=64MiB": ("MinIO", {}),
        "MinIO, shuffle_window=32MiB": ("MinIO", {"shuffle_window": "32MiB"}),
    }
    sizes = {"a tenth": _places(bench, 0.1), "whole": _places(bench, 1)}

    def contenders() -> Iterator[Contender]:
        for case, (place, config) in cases.items():
            for size, packs in sizes.items():
                yield ours(f"{case}, {size}", packs[place], config, read_ahead="64MiB")

    race, rows = bench.race(direct(bench, contenders()), rounds=0), []
    for case in cases:
        small, large = (race.memory(f"{case}, {size}") / MB for size in sizes)
        rows.append({"case": case, "a tenth of the corpus, MB": small, "the corpus, MB": large})
        result.at_most(f"memory on ten times the size, {case}", large / small, 1.25)
    result.add("Memory, by the size of the pack", race, rows)


def settings(bench: Bench) -> Result:
    result = Result()
    _against_the_best(bench, result)
    _on_ten_times_the_size(bench, result)
    return result


def cache(bench: Bench) -> Result:
    pack, url = _places(bench, 1).values()
    local, cached = "local, tar", "MinIO, cached, after the first epoch"
    contenders = [ours(local, pack, layout="tar"), ours(cached, url, cache=bench.scratch / "cache")]
    race, result = bench.race(direct(bench, contenders)), Result()
    result.add("The cache", race, speed_rows(race))
    result.at_least("cached, of local speed", race.rate(cached) / race.rate(local), 0.8, "%")
    if score := race.scores.get(cached):
        requests = score.timed[-1].facts["requests"] - score.warm_up.facts["requests"]
        result.at_most("cached, requests after the first epoch", requests, 0, "")
    return result


def soak(bench: Bench) -> Result:
    epochs, result = bench.scaled(200, 8), Result()
    local, remote = _places(bench, 0.0125).values()
    contenders = [
        ours("local", local, augment=True, epochs=epochs),
        ours("MinIO, 2 workers", remote, epochs=epochs, workers=2),
    ]
    soaks = [replace(one, function="probes:soak", round="fresh") for one in contenders]
    race, rows = bench.race(direct(bench, soaks), rounds=0), []
    allowed = {"memory, MB": 20, "shared memory, MB": 10, "threads": 2, "descriptors": 2}
    for name, score in race.scores.items():
        ends = {key: [score.fact(f"{end} {key}") for end in ("early", "late")] for key in allowed}
        rows.append({"contender": name} | ends)
        for key, (early, late) in ends.items():
            result.at_most(f"soak, {name}, growth in {key}", late - early, allowed[key], "")
    result.add(f"A soak of {epochs} epochs: from the second quarter to the last", race, rows)
    return result
