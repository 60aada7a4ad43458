"""A large pack of robot episodes that takes little time to make.

One episode fills a shard, and the other shards' data files are hard links to that one's. Each has
its own name, ids and index, so a reader can't tell that they repeat.
"""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import streamdata as sd
from streamdata.codecs import CodedFile
from streamdata.format.checksums import digest
from streamdata.layouts.shards import shard_index_bytes
from streamdata.packs.reading.scanning import read_once
from streamdata.storage import Store
from tools.lerobot_corpus import FPS

SHARDS = 10


def write(episode: sd.Pack, size: int, out: Path) -> None:
    fields, meta = dict(_as_stored(episode)), {"task": episode.meta(0)["task"]}
    with sd.Writer(out, episode.schema, shard_size=size) as writer:
        for number in range(-(-size // SHARDS // episode.reader.stored_bytes())):
            writer.add(f"episode_{number:06d}", fields, fps=FPS, meta=meta)
    _repeat_shard(out)


def _as_stored(pack: sd.Pack) -> Iterator[tuple[str, Any]]:
    """The first sample's fields, with the cameras still encoded."""
    reader = pack.reader
    for name, column in reader.columns.items():
        if name not in reader.groups:
            yield name, pack[0][name]
            continue
        file, start, stop = np.ravel(reader.locate_whole(name, np.array([0]))).tolist()
        data = read_once(pack.store, reader.files[file].file, start, stop)
        rows = reader.extents[name].rows.item(0)
        yield name, CodedFile(data, reader.groups[name].groups_of(0, rows), (rows, *column.shape))


def _repeat_shard(pack: Path) -> None:
    manifest = json.loads((pack / "dataset.json").read_text())
    (shard,), files = manifest["shards"], manifest["files"]
    first, tables = pack / shard["name"], [pq.read_table(pack / manifest["index"])]

    def put(name: str, data: bytes) -> None:
        (pack / name).write_bytes(data)
        files[name] = {"size": len(data), "digest": digest(data)}

    for number in range(1, SHARDS):
        name, table = f"{first.name[:-4]}{number:04d}", tables[0]
        (pack / name).mkdir()
        for file in first.glob("*.npy"):
            os.link(file, pack / name / file.name)
            files[f"{name}/{file.name}"] = files[f"{first.name}/{file.name}"]
        rows = json.loads((first / "index.json").read_text())
        rows = [row | {"sample_id": f"{number}:{row['sample_id']}"} for row in rows]
        put(f"{name}/index.json", shard_index_bytes(rows))
        for at, column in enumerate(table.column_names):
            if column == "sample_id":
                table = table.set_column(at, table.field(at), [[row[column] for row in rows]])
            elif column.startswith("@shard."):
                moved = pc.add(table[column], pa.scalar(number, pa.int32()))
                table = table.set_column(at, table.field(at), moved)
        tables.append(table)
        manifest["shards"].append(shard | {"name": name})
    pq.write_table(pa.concat_tables(tables), index := pa.BufferOutputStream(), compression="zstd")
    put(manifest["index"], index.getvalue().to_pybytes())
    manifest["samples"] *= SHARDS
    (pack / "dataset.json").write_text(json.dumps(manifest))


def upload(pack: Path, store: Store, served: Path) -> None:
    """Links stay links. In `served`, MinIO keeps each object as a folder that doesn't name it."""
    shutil.rmtree(served, ignore_errors=True)
    sent: dict[int, Path] = {}
    for file in [*pack.glob("*/*"), *pack.glob("*.parquet"), pack / "dataset.json"]:
        name = file.relative_to(pack)
        if (first := sent.setdefault(file.stat().st_ino, name)) == name:
            store.write_bytes(str(name), file.read_bytes())
        else:
            shutil.copytree(served / first, served / name, copy_function=os.link)
