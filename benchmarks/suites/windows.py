"""Clips from long and from short samples, and items with offsets."""

import math
from functools import partial

import streamdata as sd
from benchmarks.bench import Bench, page_in
from benchmarks.contender import Contender
from benchmarks.corpora import faces, windows
from benchmarks.lineup import LOCAL_WORKERS
from benchmarks.results import Result, speed_row, speed_rows
from benchmarks.suites.remote import direct, traffic

_SHORT_SECONDS, _LONG_SAMPLES = 10, 2
_CLIPS = {"fps": 25, "window": "2s", "targets": {"from": "labels"}, "batch_size": 24}
_OFFSETS = {"state": [-1, 0], "action": list(range(16))}


def clips(bench: Bench) -> Result:
    """Both corpora last as long, and give as many clips an epoch."""
    each, result = bench.scaled(3600 // _SHORT_SECONDS, 12), Result()
    long, short = "hour-long samples", f"{_SHORT_SECONDS} s samples"
    local, remote, used = list[Contender](), list[Contender](), {}
    for name, count, clips in ((long, _LONG_SAMPLES, each), (short, _LONG_SAMPLES * each, 1)):
        write = partial(windows.write_recordings, count=count, seconds=clips * _SHORT_SECONDS)
        pack = bench.kept(f"recordings-{count}x{clips}", write)
        url = faces.on_s3(bench, pack.name, pack)
        page_in(*pack.glob("shard-*/"), bench.served_from(url))
        config = _CLIPS | {"clips": clips, "shuffle": True}
        for place, source, contenders in (("local", pack, local), ("MinIO", url, remote)):
            options = {"pack": source, "config": config}
            contenders.append(Contender(f"{name}, {place}", "windows:read", options))
        counted, _, fetched = traffic(bench, remote[-1])
        result.not_run |= counted.failures
        if counted.scores:  # A frame that two clips share counts once.
            summary = sd.Stream(pack, sd.Config(**config)).summary()
            frames = summary["frames_scored"] - summary["frames_repeated"]
            used[name] = frames * windows.FRAME_BYTES / fetched

    race = bench.race(local + direct(bench, remote))
    result.add("Random clips of 2 s", race, speed_rows(race, "clip"))
    for place in ("local", "MinIO"):
        ratio = race.rate(f"{short}, {place}") / race.rate(f"{long}, {place}")
        result.at_most(f"time for a clip from {long}, over {short}, {place}", ratio, 1)
    for name in (long, short):
        result.at_least(f"bytes used, clips from {name}", used.get(name, math.nan), 0.75, "%")
    return result


def offsets(bench: Bench) -> Result:
    count, result = bench.scaled(400, 10), Result()
    page_in(pack := bench.kept(f"episodes-{count}", partial(windows.write_episodes, count=count)))
    for size in (64, 256):
        own, plain = f"ours, batches of {size}", f"plain Dataset, batches of {size}"
        config = {"offsets": _OFFSETS, "batch_size": size, "shuffle": True}
        options = {"pack": pack, "config": config}
        race = bench.race(
            [
                Contender(own, "windows:read", options),
                Contender(plain, "windows:plain", options, LOCAL_WORKERS, "slice"),
            ],
            stretch=2 / 3,
        )
        rows = [speed_row(name, score, "item") for name, score in race.scores.items()]
        result.add("Items of 2 states and 16 actions, local", race, rows)
        ratio = race.rate(own) / race.rate(plain)
        result.at_least(f"offsets, batches of {size}, over a plain Dataset", ratio, 10)
    return result


def policy(bench: Bench) -> Result:
    """The stages of `policy_train` on states and actions, beside the same `offsets` alone."""
    count, result = bench.scaled(400, 10), Result()
    page_in(pack := bench.kept(f"episodes-{count}", partial(windows.write_episodes, count=count)))
    for size in (32, 256):
        names = f"pi0's recipe, batches of {size}", f"plain offsets, batches of {size}"
        race = bench.race(
            Contender(name, "windows:policy", {"pack": pack, "batch_size": size, "staged": staged})
            for name, staged in zip(names, (True, False), strict=True)
        )
        result.add("Items of a state and 50 actions, local", race, speed_rows(race, "item"))
        recipe, plain = (race.scores[n].cpu if n in race.scores else math.nan for n in names)
        result.at_least(f"{names[0]}, over plain offsets, by CPU time", plain / recipe, 0.5)
    return result
