"""`tools/bench --pack`: the best settings for a user's own pack, and its slowest stage."""

from typing import Any

import streamdata as sd
from benchmarks.bench import CORES, Bench
from benchmarks.contender import Contender
from benchmarks.race import Score
from benchmarks.results import MB, Result, Row

_ADVICE = {
    "fetch_wait": "Storage is the limit. Try a larger read_ahead, a shuffle_window, or a cache.",
    "transforms": "Your own transforms are the limit. Try a stage in their place, or more cores.",
    "meta": "Building `meta` is the limit. Larger batches spread its cost.",
}
_FIELD_ADVICE = (
    "Reading and staging it is the limit. Try fewer stages, a smaller dtype, more cores."
)


def _settings(pack: sd.Pack) -> list[dict[str, Any]]:
    """The defaults, then one change at a time. None of them changes a batch's bytes."""
    few_to_many = sorted({1, max(CORES // 2, 1), CORES})
    settings: list[dict[str, Any]] = [{}]
    settings += [{"threads": 2 * count} for count in few_to_many] + [{"threads": 1}]
    settings += [{"workers": count} for count in (0, *few_to_many)]
    settings += [{"layout": layout} for layout in pack.layouts if layout != pack.layout]
    if not pack.store.is_local:
        settings += [{"read_ahead": size} for size in ("64MiB", "1GiB")]
    return settings


def _name(setting: dict[str, Any]) -> str:
    ((key, value),) = setting.items()
    return f"sd.Loader(num_workers={value})" if key == "workers" else f"sd.Stream({key}={value!r})"


def _row(name: str, score: Score) -> Row:
    rates = [one.facts["rate"] for one in score.timed]
    return {
        "setting": name,
        "frames/s": score.fact("rate"),
        "range": [min(rates), max(rates)],
        "first batch, s": score.warm_up.first,
        "memory, MB": score.memory / MB,
        "requests": score.fact("requests"),
        "retries": score.fact("retries"),
    }


def tune(bench: Bench, url: str, config: str) -> Result:
    pack, result = sd.open(url), Result()
    if not len(sd.Stream(url, sd.Config.load(config))):
        raise sd.StreamDataError(f"{config} makes no batch from {pack.url}. Try smaller batches.")
    options = {"pack": url, "preset": config, "config": {}, "seconds": bench.seconds}
    race = bench.race(
        Contender(
            _name(one) if one else "the defaults", "probes:trial", options | one, round="fresh"
        )
        for one in _settings(pack)
    )
    result.add(pack.url, race, [_row(name, score) for name, score in race.scores.items()])
    if not race.scores:
        return result
    name, best = max(race.scores.items(), key=lambda entry: entry[1].fact("rate"))
    stages = {
        key.removeprefix("seconds_"): best.fact(key)
        for key in best.warm_up.facts
        if key.startswith("seconds_") and key not in ("seconds_waited", "seconds_plan")
    }
    shares = [
        {"stage": stage, "share of the threads' time, %": 100 * seconds / sum(stages.values())}
        for stage, seconds in stages.items()
    ]
    result.add(f"Stages, with {name}", race, shares)
    slowest = max(stages, key=stages.__getitem__)
    gain = best.fact("rate") / race.fact("the defaults", "rate")
    result.notes = [
        f"Best: {name}, at {gain:.2f} x the defaults.",
        f"Bottleneck: {slowest}. {_ADVICE.get(slowest, _FIELD_ADVICE)}",
    ]
    return result
