"""Packs in the `muvap-asd-mmap` format, version 4, read where they lie."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamdata.errors import ConfigError, PackError, SampleError
from streamdata.format import Audio, Frames, Row, Schema, checksums, index
from streamdata.format.manifest import MAX_JSON_BYTES, parse_json
from streamdata.format.npy import MAX_HEADER_BYTES
from streamdata.layouts import npy_column
from streamdata.layouts.locations import DataFile, Extents, Locations, check_extents
from streamdata.storage import File, Store
from streamdata.threads import in_parallel

FORMAT, VERSION = "muvap-asd-mmap", 4
SAMPLE_RATE = 16_000
OFFSETS = {"faces": "face_offset", "labels": "label_offset", "audio": "audio_offset"}
MAX_SHARDS = 1_000_000
_REQUIRED = {
    "version": VERSION,
    "timeline": "native",
    "audio_sample_rate": SAMPLE_RATE,
    "audio_normalization": None,
}


class Contents(NamedTuple):
    schema: Schema
    table: pa.Table
    locations: Locations
    digests: dict[str, str]  # of each shard's index.json, to notice a replaced pack


class _MuvapShard(NamedTuple):
    table: pa.Table
    files: list[DataFile]
    offsets: list[np.ndarray]
    digest: str


def shard_name(number: int) -> str:
    return f"shard-{number:06d}"


def group_of(sample_id: str) -> str:
    """The recording that a face track belongs to."""
    return sample_id.rsplit(":", 1)[0] or sample_id


def read(store: Store, document: Mapping[str, Any]) -> Contents:
    schema, count = _schema(document, store.url), document.get("shards")
    if not (type(count) is int and 0 <= count <= MAX_SHARDS):
        raise PackError(f"{store.url} has {count!r} for its number of shards.")
    shards = list(in_parallel(lambda n: _read_shard(store, n, schema), range(count), threads=16))
    table = index.checked(index.concatenate([s.table for s in shards], schema), schema, store.url)
    if len(table) != document.get("samples", len(table)):
        raise PackError(
            f"{store.url} should hold {document['samples']!r} samples, but its shards list "
            f"{len(table)}. Restore it from a copy."
        )
    files, extents = [file for shard in shards for file in shard.files], {}
    shard_of = np.repeat(np.arange(count, dtype=np.int32), [len(s.table) for s in shards])
    for place, column in enumerate(schema.columns.values()):
        offsets = np.concatenate([np.empty(0, np.int64), *(s.offsets[place] for s in shards)])
        rows = index.numbers(table[column.count])
        extents[column.name] = Extents(shard_of * len(OFFSETS) + place, offsets, rows)
        check_extents(extents[column.name], column, files, store.url)
    digests = {f"{shard_name(n)}/index.json": shard.digest for n, shard in enumerate(shards)}
    return Contents(schema, table, Locations(files, extents), digests)


def _schema(document: Mapping[str, Any], url: str) -> Schema:
    for key, wanted in _REQUIRED.items():
        if document.get(key) != wanted:
            raise PackError(
                f"{url} has {key} {document.get(key)!r}; a {FORMAT} pack needs {wanted!r}."
            )
    try:
        faces = Frames("uint8", document.get("face_shape", (112, 112)))
    except ConfigError as error:
        raise PackError(f"{url} has a bad face_shape. {error}") from None
    return Schema({"faces": faces, "labels": Frames("uint8"), "audio": Audio(SAMPLE_RATE)})


def _read_shard(store: Store, number: int, schema: Schema) -> _MuvapShard:
    name = f"{shard_name(number)}/index.json"
    data = store.read_bytes(name, limit=MAX_JSON_BYTES)
    entries, files, offsets = parse_json(data, store.path(name)), [], []
    try:
        table = index.table_of([_row(entry, schema) for entry in entries], schema)
        firsts = {
            field: pa.array([entry[key] for entry in entries], pa.uint32()).to_numpy()
            for field, key in OFFSETS.items()
        }
    except index.BAD_ROWS as e:
        raise PackError(f"{store.path(name)} has a malformed entry: {repr(e)[:200]}.") from None
    for column in schema.columns.values():
        array = f"{shard_name(number)}/{column.name}.npy"
        file = File(array, store.size(array), None)
        head = store.read(file, 0, min(file.size, MAX_HEADER_BYTES)).tobytes()
        rows, start = npy_column.check_header(head, column, store.path(array))
        if file.size != start + rows * column.row_bytes:
            raise PackError(f"{store.path(array)} is too short or long for its {rows} rows.")
        files.append(DataFile(store, file))
        offsets.append(start + firsts[column.name].astype(np.int64) * column.row_bytes)
    return _MuvapShard(table, files, offsets, checksums.digest(data))


def _row(entry: Row, schema: Schema) -> Row:
    row = {key: cell for key, cell in entry.items() if key not in OFFSETS.values()}
    row.setdefault("group", group_of(row["sample_id"]))
    row["source_duration"] = row["source_frames"] / row["source_fps"]
    for key, cell in row.items():
        if key.startswith("@") or isinstance(cell, list | dict):
            raise SampleError(f"{key} is not a scalar under a plain name")
    if lacking := [key for key in schema.index_columns if row.get(key) is None]:
        raise KeyError(lacking[0])
    return row
