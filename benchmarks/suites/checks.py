"""Checks of our own loader: checksums, requests, memory, and a soak."""

import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, page_in, size_of
from benchmarks.contender import Contender
from benchmarks.corpora import clips, faces
from benchmarks.lineup import ours
from benchmarks.loaders import FRAME_BYTES
from benchmarks.remote import direct, traffic
from benchmarks.results import MB, Result
from benchmarks.suites.lips import lips_keys

_SHARE = 0.25  # of the face tracks
_WINDOWS_A_READER = 4


def _plain(name: str, pack: Path | str, config: dict[str, Any], **options: Any) -> Contender:
    own = ours(pack, "asd_train", {"augment": None} | config, name=name, **options)
    return replace(own, round="epochs")


def _probe(function: str, contender: Contender) -> Contender:
    return replace(contender, function=f"probes:{function}", round="fresh")


def checksums(bench: Bench) -> Result:
    """On the headline's rows that hash the most bytes for their work. The warm-up is an epoch."""
    mouths = clips.in_place(bench, clips.mouths(bench).files, "--grey")
    cases: dict[str, tuple[Path | str, str, dict[str, Any]]] = {
        "active speakers, disk": (faces.pack(bench, _SHARE), "asd_train", {}),
        "active speakers, S3": (faces.on_s3(bench, _SHARE), "asd_train", {}),
        "lip reading, disk": (mouths, "lips_train", lips_keys(bench) | {"max_samples": 256}),
    }
    result, rows = Result(), []
    contenders = [
        replace(
            ours(pack, preset, keys | {"verify": on}, name=f"{case}, verify={on}"), round="epochs"
        )
        for case, (pack, preset, keys) in cases.items()
        for on in (False, True)
    ]
    race = bench.race(direct(bench, contenders))
    for case in cases:
        off, on = (race.scores.get(f"{case}, verify={on}") for on in (False, True))
        if off and on:
            first, later = 1 - off.warm_up.seconds / on.warm_up.seconds, 1 - on.rate / off.rate
            rows.append({"case": case, "without, frames/s": off.rate, "with, frames/s": on.rate})
            result.at_most(f"{case}, cost in the first epoch", first, 0.25, "%")
            result.at_most(f"{case}, cost in later epochs", later, 0.1, "%")
    result.not_run |= race.failures
    result.add("Checksums, from the second epoch on", race, rows)
    return result


def requests(bench: Bench) -> Result:
    result = Result()
    for check in (_start, _bytes_used, _cached):
        check(bench, result)
    return result


def _start(bench: Bench, result: Result) -> None:
    shards, options = bench.scaled(200, 20), bench.minio.options()
    short = (track for track in faces.tracks(10**9) if len(track.fields["labels"]) <= 100)
    tracks = itertools.islice(short, shards)
    url = bench.uploaded(
        "shards", lambda url: faces.write(url, tracks, "tar", 1, storage_options=options)
    )
    page_in(bench.served_from(url))
    race, count, _ = traffic(bench, _probe("start", _plain("opening", url, {}, batches=0)))
    result.not_run |= race.failures
    if race.scores:
        result.at_most(f"requests to open and plan {shards} shards, each", count / shards, 0.1, "")


def _bytes_used(bench: Bench, result: Result) -> None:
    url, ranks = faces.on_s3(bench, _SHARE), 8
    window = size_of(bench.served_from(url)) // (ranks * _WINDOWS_A_READER)
    for name, size in {"global shuffle": None, "shuffle windows": window}.items():
        probe = _probe("every_rank", _plain(name, url, {"shuffle_window": size}, ranks=ranks))
        race, count, fetched = traffic(bench, probe)
        result.not_run |= race.failures
        for score in race.scores.values():
            used = score.warm_up.amount * FRAME_BYTES / fetched
            row = {"requests": count, "fetched, MB": fetched / MB, "bytes used, %": 100 * used}
            result.add(f"An epoch from MinIO, over {ranks} ranks", race, [{"case": name} | row])
            result.at_least(f"bytes used, {name}", used, 0.75, "%", in_table=True)


def _cached(bench: Bench, result: Result) -> None:
    own = _plain("cached", faces.on_s3(bench, _SHARE / 10), {}, cache=bench.scratch / "cache")
    race = bench.race(direct(bench, [own]), rounds=1)
    result.not_run |= race.failures
    for score in race.scores.values():
        count = score.timed[-1].facts["requests"] - score.warm_up.facts["requests"]
        result.at_most("with a cache, requests after the first epoch", count, 0, "")


def memory(bench: Bench) -> Result:
    cases: dict[str, tuple[Any, dict[str, Any]]] = {
        "local": (faces.pack, {}),
        "MinIO, read_ahead=64MiB": (faces.on_s3, {}),
        "MinIO, shuffle_window=32MiB": (faces.on_s3, {"shuffle_window": "32MiB"}),
    }
    # Buffers grow to fit the largest batch so far, so both corpora serve as many.
    shares, result, rows = {0.085: 10, 0.85: 1}, Result(), []
    contenders = [
        _plain(f"{case}, {share}", place(bench, share), config, read_ahead="64MiB", epochs=epochs)
        for case, (place, config) in cases.items()
        for share, epochs in shares.items()
    ]
    contenders = [replace(one, function="probes:several") for one in contenders]
    race = bench.race(direct(bench, contenders), rounds=0)
    for case in cases:
        small, large = (race.memory(f"{case}, {share}") / MB for share in shares)
        rows.append({"case": case, "a tenth of the corpus, MB": small, "the corpus, MB": large})
        result.at_most(f"memory on ten times the size, {case}", large / small, 1.25)
    result.add("Memory, by the size of the pack", race, rows)
    return result


def soak(bench: Bench) -> Result:
    epochs, result, share = bench.scaled(100, 8), Result(), _SHARE / 20
    contenders = [
        ours(faces.pack(bench, share), "asd_train", name="local", epochs=epochs),
        _plain("MinIO", faces.on_s3(bench, share), {}, epochs=epochs),
    ]
    race, rows = (
        bench.race(direct(bench, (_probe("soak", one) for one in contenders)), rounds=0),
        [],
    )
    allowed = {"memory, MB": 20, "shared memory, MB": 10, "threads": 2, "descriptors": 2}
    for name, score in race.scores.items():
        ends = {key: [score.fact(f"{end} {key}") for end in ("early", "late")] for key in allowed}
        rows.append({"contender": name} | ends)
        for key, (early, late) in ends.items():
            result.at_most(f"soak, {name}, growth in {key}", late - early, allowed[key], "")
    result.add(f"A soak of {epochs} epochs: from the second quarter to the last", race, rows)
    return result
