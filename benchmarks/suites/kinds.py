"""Utterances, timed features and event streams, beside a plain loader for each."""

from benchmarks.bench import Bench, page_in
from benchmarks.contender import Contender
from benchmarks.corpora import faces, small
from benchmarks.lineup import LOCAL_WORKERS
from benchmarks.results import Result, speed_row
from benchmarks.suites.remote import traffic

# The corpus, our preset, the plain loader, and the least ratio between them.
_CASES = {
    "utterances": ("meld", "meld_train", "utterances:read", 10),
    "features": ("features", "features_train", "features:read", 2),
    "lifetimes": ("events", "events_train", "events:lifetimes", 10),
    "windows": ("events", "events_windows", "events:windows", 10),
}


def kinds(bench: Bench) -> Result:
    result = Result()
    for case, (kind, preset, function, ratio) in _CASES.items():
        own, plain = f"{case}, ours", f"{case}, plain"
        if not bench.wants(own, plain):
            continue
        files, pack = small.files_and_pack(bench, kind)
        page_in(pack, files)
        options = {"preset": preset, "config": {}, "unit": "sample"}
        variants = LOCAL_WORKERS if case == "utterances" else [{}]
        race = bench.race(
            [
                Contender(own, "ours:read", options | {"pack": pack}, round="slice"),
                Contender(plain, function, {"files": files}, variants, "slice"),
            ],
            stretch=2 / 3,
        )
        rows = {name: speed_row(name, score, "sample") for name, score in race.scores.items()}
        result.at_least(f"{case}, over the plain loader", race.rate(own) / race.rate(plain), ratio)
        if case == "features" and len(rows) == 2:
            share = race.scores[own].memory / race.scores[plain].memory
            result.at_most("features, of the plain loader's memory", share, 0.25, "%")
        if own in rows:
            remote = options | {"pack": faces.on_s3(bench, kind, pack)}
            counted, requests, _ = traffic(bench, Contender(own, "ours:read", remote))
            result.not_run |= counted.failures
            if counted.scores:
                rows[own]["requests from MinIO"] = requests
                each = requests / small.count(bench)
                result.at_most(f"{case}, requests a stored sample from MinIO", each, 1, "")
        title = f"Other kinds: {small.count(bench):,} small samples each, local"
        result.add(title, race, list(rows.values()))
    return result
