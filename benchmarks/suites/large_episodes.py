"""Robot episodes from a pack on MinIO that is far larger than the read-ahead."""

import itertools
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil

import streamdata as sd
from benchmarks import usage
from benchmarks.bench import Bench, page_in, s3_url
from benchmarks.contender import Contender
from benchmarks.corpora.episodes import dataset
from benchmarks.corpora.large_episodes import upload, write
from benchmarks.results import Result, speed_rows
from streamdata import cli
from streamdata.storage import Store
from tools.lerobot_corpus import CAMERAS

LOCAL, REMOTE = "ours, local", "ours, from MinIO"
_NAME, _BYTES, _PRESET = "large-episodes", 10 * 10**9, "episodes_train"
# The default holds thousands of items, so a round could end without a request.
_READ_AHEAD = "16MB"
_COUNTED_ITEMS = 200


def _episode(bench: Bench) -> sd.Pack:
    files = bench.kept("one-episode-files", partial(dataset, bench, episodes=1))

    def make(out: Path) -> None:
        cli.main(["pack", "lerobot", str(files), str(out)], standalone_mode=False)

    return sd.open(bench.kept("one-episode", make))


def _requests_an_item(bench: Bench, url: str) -> float:
    """At a proxy. With nothing read ahead, no two items share a request."""
    with bench.proxy() as proxy:
        config, options = sd.Config.load(_PRESET, batch_size=1), bench.minio.options(proxy.endpoint)
        items = iter(sd.Stream(url, config, read_ahead=1, storage_options=options))
        counts = [proxy.requests for _ in itertools.islice(items, 2 * _COUNTED_ITEMS + 1)]
    # By then each shard's checksums have been read. Requests under way blur the second decimal.
    return round((counts[-1] - counts[_COUNTED_ITEMS]) / _COUNTED_ITEMS, 1)


def large_episodes(bench: Bench) -> Result:
    size = bench.scaled(_BYTES)
    folder = bench.kept(_NAME, lambda out: write(_episode(bench), size, out))
    served, store = bench.served_from(s3_url(_NAME)), Store(s3_url(_NAME), bench.minio.options())
    url = bench.uploaded(_NAME, lambda _: upload(folder, store, served))
    page_in(folder, served)
    options = {"preset": _PRESET, "config": {}, "unit": "item", "read_ahead": _READ_AHEAD}
    reach, server = bench.minio.environment(), bench.minio.process.pid
    contenders = [
        Contender(name, "ours:read", options | {"pack": pack}, round="slice", environment=reach)
        for name, pack in {LOCAL: folder, REMOTE: url}.items()
    ]
    # Each batch has 236 MB, so the warm-up takes long to touch all the memory that is recycled.
    contenders = [replace(one, settling=3) for one in contenders]
    before = usage.cpu_seconds(psutil.Process(server))
    race, result = bench.race(contenders, stretch=4), Result()
    if score := race.scores.get(REMOTE):
        items = sum(one.amount for one in [score.warm_up, *score.rounds])
        spent = (usage.cpu_seconds(psutil.Process(server)) - before) / items
        result.notes.append(f"MinIO shares the cores, and takes {spent * 1e6:,.0f} µs an item.")
    title = f"Robot episodes from a pack of {size / 1e9:g} GB, with {_READ_AHEAD} read ahead"
    result.add(title, race, speed_rows(race, "item"))
    share = race.rate(REMOTE) / race.rate(LOCAL)
    result.at_least("Robot episodes from a 10 GB pack on MinIO, of local speed", share, 0.8, "%")
    each = _requests_an_item(bench, url) / len(CAMERAS)
    result.at_most("Robot episodes on MinIO, requests for each camera of an item", each, 1, "")
    return result
