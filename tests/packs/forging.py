"""Small packs of every field kind, and ways to alter them as a bad disk or a stranger would."""

import io
import json
import tarfile
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from click.testing import CliRunner

import streamdata as sd
from streamdata.cli import main
from streamdata.format import Encoded

SCHEMA = {
    "faces": sd.Frames("uint8", (4, 4)),
    "audio": sd.Audio(800),
    "words": sd.Timed("float32", (2,), optional=True),
    "tokens": sd.Ragged("int16"),
    "vector": sd.Array("float64", (3,)),
    "txt": Encoded("txt"),
}


def sample(number, seed=0):
    rng, frames = np.random.default_rng([seed, number]), 2 + number % 3
    fields = {
        "faces": rng.integers(0, 256, (frames, 4, 4), np.uint8),
        "audio": rng.integers(-999, 999, frames * 32, np.int16),
        "tokens": [rng.integers(0, 99, 1 + frame % 2, np.int16) for frame in range(frames)],
        "vector": rng.normal(size=3),
        "txt": f"text {number}".encode(),
    }
    if number % 2 == 0:
        fields["words"] = {"values": rng.random((2, 2), np.float32), "times": [0.0, 0.05]}
    return fields


def write_pack(url, count=6, *, seed=0, layout="both", shard_size=30_000, **options):
    """By default, two shards of three samples."""
    with sd.Writer(url, SCHEMA, layout=layout, shard_size=shard_size, **options) as writer:
        for number in range(count):
            meta = {"kind": "ab"[number % 2], "score": [1, 0.5, None, float("nan")][number % 4]}
            writer.add(f"clip:{number}", sample(number, seed), fps=25, meta=meta)
    return url


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def read(url):
    filesystem, path = fsspec.url_to_fs(str(url))
    return filesystem.cat_file(path)


def write(url, data):
    """Locally this makes a new file, since an earlier one may be mapped."""
    if "://" not in str(url):
        Path(url).unlink(missing_ok=True)
    with fsspec.open(str(url), "wb") as file:
        file.write(data)


def remove(url):
    filesystem, path = fsspec.url_to_fs(str(url))
    filesystem.invalidate_cache()
    filesystem.rm(path, recursive=True)


def flip(url, at):
    data = bytearray(read(url))
    data[at] ^= 0x04
    write(url, data)


def manifest_of(url):
    return json.loads(read(f"{url}/dataset.json"))


def edit_manifest(url, **changes):
    write(f"{url}/dataset.json", json.dumps(manifest_of(url) | changes).encode())


def forge(url, name, data):
    """Replace a file, and make the manifest vouch for it."""
    write(f"{url}/{name}", data)
    entry = {"size": len(data), "digest": xxhash.xxh3_128_hexdigest(data)}
    edit_manifest(url, files=manifest_of(url)["files"] | {name: entry})


def index_of(url):
    return pq.read_table(pa.BufferReader(read(f"{url}/{manifest_of(url)['index']}")))


def forge_index(url, table, **options):
    pq.write_table(table, sink := io.BytesIO(), **options)
    forge(url, manifest_of(url)["index"], sink.getvalue())


def with_column(table, name, cells):
    if name not in table.column_names:
        return table.append_column(name, cells)
    kind = None if isinstance(cells, pa.Array) else table[name].type
    return table.set_column(table.column_names.index(name), name, pa.array(cells, kind))


def npy_bytes(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def tar_bytes(members, dialect=tarfile.PAX_FORMAT):
    """Members are (name, bytes), (name, array), or a TarInfo without data."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=dialect) as archive:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
                continue
            data = member[1] if isinstance(member[1], bytes) else npy_bytes(member[1])
            info = tarfile.TarInfo(member[0])
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def entry(name, kind, target=""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, target
    return info
