"""Robot episodes from a pack on MinIO that is far larger than the read-ahead."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import streamdata as sd
from benchmarks.bench import Bench, files_in, page_in
from benchmarks.contender import Contender
from benchmarks.corpora.episodes import dataset
from benchmarks.results import Result, speed_rows
from streamdata import cli
from streamdata.codecs import CodedFile
from streamdata.packs.reading.scanning import read_once
from streamdata.storage import Store
from tools.lerobot_corpus import CAMERAS, FPS

LOCAL, REMOTE = "ours, local", "ours, from MinIO"
_BYTES, _PRESET = 10 * 10**9, "episodes_train"
# The default holds thousands of items, so a round could end without a request.
_READ_AHEAD = "16MB"
_COUNTED_ITEMS = 200


def _episode(bench: Bench) -> sd.Pack:
    files = bench.kept("one-episode-files", partial(dataset, episodes=1))

    def make(out: Path) -> None:
        cli.main(["pack", "lerobot", str(files), str(out)], standalone_mode=False)

    return sd.open(bench.kept("one-episode", make))


def _as_stored(pack: sd.Pack) -> Iterator[tuple[str, Any]]:
    """The first sample's fields, with the cameras still encoded."""
    reader = pack.reader
    for name, column in reader.columns.items():
        if name not in reader.groups:
            yield name, pack[0][name]
            continue
        file, start, stop = np.ravel(reader.locate_whole(name, np.array([0]))).tolist()
        data = read_once(*reader.files[file][:2], start, stop)
        rows = reader.extents[name].rows.item(0)
        yield name, CodedFile(data, reader.groups[name].groups_of(0, rows), (rows, *column.shape))


def _write(episode: sd.Pack, size: int, out: Path) -> None:
    """Encoding is slow, so one episode repeats. Each copy has its own id and its own bytes."""
    fields, meta = dict(_as_stored(episode)), episode.meta(0)
    with sd.Writer(out, episode.schema) as writer:
        for number in range(-(-size // episode.reader.stored_bytes())):
            writer.add(f"episode_{number:06d}", fields, fps=FPS, meta={"task": meta["task"]})


def _upload(bench: Bench, folder: Path, url: str) -> None:
    store = Store(url, bench.minio.options())

    def send(file: Path) -> None:
        store.write_bytes(str(file.relative_to(folder)), file.read_bytes())

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(send, set(files_in([folder])) - {folder / "dataset.json"}))
    send(folder / "dataset.json")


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
    folder = bench.kept("large-episodes", lambda out: _write(_episode(bench), size, out))
    url = bench.uploaded("large-episodes", partial(_upload, bench, folder))
    options = {"preset": _PRESET, "config": {}, "unit": "item", "read_ahead": _READ_AHEAD}
    contenders = [
        Contender(
            name,
            "ours:read",
            options | {"pack": pack},
            round="slice",
            environment=bench.minio.environment(),
            before=partial(page_in, files),  # Both copies may not fit in memory.
        )
        for name, pack, files in [(LOCAL, folder, folder), (REMOTE, url, bench.served_from(url))]
    ]
    race, result = bench.race(contenders, stretch=4), Result()
    title = f"Robot episodes from a pack of {size / 1e9:g} GB, with {_READ_AHEAD} read ahead"
    result.add(title, race, speed_rows(race, "item"))
    share = race.rate(REMOTE) / race.rate(LOCAL)
    result.at_least("Robot episodes from a 10 GB pack on MinIO, of local speed", share, 0.8, "%")
    each = _requests_an_item(bench, url) / len(CAMERAS)
    result.at_most("Robot episodes on MinIO, requests for each camera of an item", each, 1, "")
    return result
