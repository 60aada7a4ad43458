"""A pack of millions of face tracks on one shard's disk: each shard is a link to that one."""

import itertools
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.bench import Bench
from benchmarks.corpora import faces
from streamdata.format import Schema, checksums, index

_SAMPLES_A_SHARD = 500  # about 1 GB, the default shard


def pack(bench: Bench, samples: int) -> Path:
    each = bench.scaled(_SAMPLES_A_SHARD, 10)
    tracks = itertools.islice(faces.tracks(10**9), each)
    model = bench.kept("one-shard", lambda out: faces.write(out, tracks, "memmap", 1 << 40))
    shards = max(bench.scaled(samples) // each, 1)
    return bench.kept(f"index-{samples}", lambda out: _multiply(model, shards, out))


def _multiply(model: Path, shards: int, out: Path) -> None:
    manifest = json.loads((model / "dataset.json").read_text())
    (shard,), names = manifest["shards"], [f"shard-{number:06d}" for number in range(shards)]
    for name in names:
        (out / name).symlink_to(Path("..", model.name, shard["name"]))
    table = _tiled(pq.read_table(model / manifest["index"]), shards)
    data = index.to_parquet(table, Schema(faces.SCHEMA))
    (out / manifest["index"]).write_bytes(data)
    files = {
        file.replace(shard["name"], name): entry
        for name in names
        for file, entry in manifest["files"].items()
    }
    files[manifest["index"]] = {"size": len(data), "digest": checksums.digest(data)}
    listed = [shard | {"name": name} for name in names]
    manifest |= {"samples": len(table), "shards": listed, "files": files}
    (out / "dataset.json").write_text(json.dumps(manifest))


def _tiled(rows: pa.Table, shards: int) -> pa.Table:
    shard, row = np.divmod(np.arange(shards * len(rows)), len(rows))
    random, prefix, columns = np.random.default_rng(5), pa.array(shard).cast(pa.string()), {}
    for name in rows.column_names:
        column = rows[name].take(row)
        if name in ("sample_id", "group"):
            column = pc.binary_join_element_wise(prefix, column, "_")
        elif name.startswith("@shard."):
            column = pa.array(shard, column.type)
        elif name in ("audio_mean", "audio_rms", "audio_peak"):  # Real ones don't compress.
            column = pc.multiply(column, random.uniform(0.99, 1, len(row)))
        columns[name] = column
    return pa.table(columns)
