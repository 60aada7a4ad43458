"""Packs of up to a hundred million samples on one shard's disk: all shards link to its files."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import streamdata as sd
from benchmarks.bench import Bench
from benchmarks.corpora import windows
from streamdata.format import checksums
from streamdata.format.manifest import SplitIndex
from streamdata.packs.writing.index_files import write_index
from streamdata.storage import Store

_EPISODES, _UTTERANCES = 1000, 10_000  # in a shard
_EPISODE_FRAMES = 300  # on average
TOKEN_RATE = 50


def episodes(bench: Bench, frames: int) -> Path:
    count = bench.scaled(_EPISODES, 10)
    shards = -(-bench.scaled(frames) // (count * _EPISODE_FRAMES))
    return _pack(bench, "episodes", lambda out: windows.write_episodes(out, count), shards)


def utterances(bench: Bench, samples: int) -> Path:
    """The tokens of a speech codec, of 1 to 30 s."""
    count = bench.scaled(_UTTERANCES, 10)

    def write(out: Path) -> None:
        random = np.random.default_rng(6)
        schema = {"tokens": sd.Frames("int16", (4,), codec="zstd")}
        with sd.Writer(out, schema, layout="memmap", overwrite=True) as writer:
            for number, seconds in enumerate(random.lognormal(2, 0.6, count).clip(1, 30)):
                tokens = random.integers(0, 1024, (int(seconds * TOKEN_RATE), 4), "int16")
                writer.add(
                    f"u{number}", {"tokens": tokens}, fps=TOKEN_RATE, group=f"s{number // 50}"
                )

    return _pack(bench, "utterances", write, max(bench.scaled(samples) // count, 1))


def _pack(bench: Bench, name: str, write: Callable[[Path], None], shards: int) -> Path:
    model = bench.kept(f"one-shard-of-{name}", write)
    return bench.kept(f"{shards}-shards-of-{name}", lambda out: _multiply(model, shards, out))


def _multiply(model: Path, shards: int, out: Path) -> None:
    manifest, schema = json.loads((model / "dataset.json").read_text()), sd.open(model).schema
    (shard,), rows = manifest["shards"], pq.read_table(model / manifest["index"])
    own_files = {name: entry for name, entry in manifest["files"].items() if "/" in name}
    own_index = (model / shard["name"] / "index.json").read_bytes()
    names, files = [f"shard-{number:06d}" for number in range(shards)], {}
    for number, name in enumerate(names):
        (out / name).mkdir()
        for file, entry in own_files.items():
            files[copy := file.replace(shard["name"], name)] = entry
            # Only raw rows are checked against a shard's own index, which must then have their ids.
            if file.endswith(".json") and not all(field.codec for field in schema.values()):
                data = own_index.replace(b'"sample_id":"', b'"sample_id":"%d_' % number)
                (out / copy).write_bytes(data)
                files[copy] = {"size": len(data), "digest": checksums.digest(data)}
            else:
                (out / copy).symlink_to(Path("..", "..", model.name, file))
    written = write_index(Store(out), 1, schema, _copies(rows, shards))
    files |= {name: entry.model_dump() for name, entry in written.files.items()}
    manifest |= {
        "version": max(written.version, manifest["version"]),
        "samples": written.samples,
        "index": written.index.model_dump()
        if isinstance(written.index, SplitIndex)
        else written.index,
        "shards": [shard | {"name": name} for name in names],
        "files": files,
    }
    (out / "dataset.json").write_text(json.dumps(manifest))


def _copies(rows: pa.Table, shards: int) -> Iterator[pa.Table]:
    for number in range(shards):
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        for name, column in columns.items():
            if name in ("sample_id", "group"):
                columns[name] = pc.binary_join_element_wise(str(number), column, "_")
            elif name.startswith("@shard."):
                columns[name] = pa.repeat(pa.scalar(number, column.type), len(rows))
        yield pa.table(columns)
