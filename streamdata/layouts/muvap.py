"""Packs in the `muvap-asd-mmap` format, version 4, read where they lie."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamdata.errors import ConfigError, MissingFileError, PackError, SampleError
from streamdata.format import Audio, Frames, Row, Schema, checksums, index, manifest
from streamdata.format.manifest import MAX_JSON_BYTES, FileEntry, Manifest, Shard, parse_json
from streamdata.format.npy import MAX_HEADER_BYTES
from streamdata.layouts import npy_column
from streamdata.layouts.base import Inspection, Layout, PackFolder, replaced_error
from streamdata.layouts.blueprint import Damage, repeated_ids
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


class _MuvapShard(NamedTuple):
    table: pa.Table
    files: list[DataFile]
    offsets: list[np.ndarray]
    own_index: File


def shard_name(number: int) -> str:
    return f"shard-{number:06d}"


def group_of(sample_id: str) -> str:
    """The recording that a face track belongs to."""
    return sample_id.rsplit(":", 1)[0] or sample_id


class Muvap(Layout):
    """It has no index of the whole pack, so opening it reads and checks that of each shard."""

    name = "memmap"
    unchecked = f"A {FORMAT} pack has no checksums"

    @classmethod
    def holds(cls, document: Mapping[str, Any]) -> bool:
        return document.get("format") == FORMAT

    def __init__(self, folder: PackFolder) -> None:
        self.store = store = folder.store
        schema, count = _schema(folder.document, store.url), folder.document.get("shards")
        if not (type(count) is int and 0 <= count <= MAX_SHARDS):
            raise PackError(f"{store.url} has {count!r} for its number of shards.")
        shards = list(in_parallel(partial(_read_shard, store, schema), range(count), threads=16))
        self._shards, self.manifest = shards, _manifest(shards, schema)
        if self.manifest.samples != folder.document.get("samples", self.manifest.samples):
            raise PackError(
                f"{store.url} should hold {folder.document['samples']!r} samples, but its shards "
                f"list {self.manifest.samples}. Restore it from a copy."
            )
        store.on_change = _SameIndexes(store, self.manifest.files)

    def locate(self) -> tuple[pa.Table, Locations]:
        shards, schema, url = self._shards, self.manifest.pack_schema, self.store.url
        table = index.checked(index.concatenate([s.table for s in shards], schema), schema, url)
        files, extents = [file for shard in shards for file in shard.files], {}
        shard_of = np.repeat(np.arange(len(shards), dtype=np.int32), [len(s.table) for s in shards])
        for place, column in enumerate(schema.columns.values()):
            offsets = np.concatenate([np.empty(0, np.int64), *(s.offsets[place] for s in shards)])
            rows = index.numbers(table[column.count])
            extents[column.name] = Extents(shard_of * len(OFFSETS) + place, offsets, rows)
            check_extents(extents[column.name], column, files, url)
        return table, Locations(files, extents)

    def verify(self, inspection: Inspection) -> Iterator[Damage]:
        table, (files, extents, _) = self.locate()
        yield from repeated_ids(table["sample_id"], "index.json")
        for name, (file, offset, rows) in extents.items():
            order = np.lexsort((offset, file))
            ends = (offset + rows * self.manifest.pack_schema.columns[name].row_bytes)[order]
            overlapping = order[1:][(np.diff(file[order]) == 0) & (offset[order][1:] < ends[:-1])]
            for number in np.unique(file[overlapping]):
                named = table["sample_id"].take(overlapping[file[overlapping] == number])
                yield Damage(files[number].file.name, "has samples that overlap", named.to_pylist())


def _manifest(shards: Sequence[_MuvapShard], schema: Schema) -> Manifest:
    """The pack, as one of ours would describe itself."""
    files = [file for s in shards for file in (s.own_index, *(data.file for data in s.files))]
    return Manifest(
        format=FORMAT,
        version=VERSION,
        generation=0,
        samples=sum(len(shard.table) for shard in shards),
        layouts=["memmap"],
        schema=schema.to_json(),
        index=manifest.NAME,
        shards=[
            Shard(name=shard_name(number), samples=len(shard.table), fields=list(schema))
            for number, shard in enumerate(shards)
        ],
        files={file.name: FileEntry(size=file.size, digest=file.digest) for file in files},
    )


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


def _read_shard(store: Store, schema: Schema, number: int) -> _MuvapShard:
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
    return _MuvapShard(table, files, offsets, File(name, len(data), checksums.digest(data)))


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


class _SameIndexes:
    """Asked about a file that may be newer than our index: is its shard still the one we read?"""

    def __init__(self, store: Store, files: Mapping[str, FileEntry]) -> None:
        self._store, self._files = store, files

    def __call__(self, file: File) -> None:
        name = f"{file.name.partition('/')[0]}/index.json"
        try:
            data = self._store.read_bytes(name, limit=MAX_JSON_BYTES)
        except MissingFileError:
            raise replaced_error(self._store) from None
        if checksums.digest(data) != self._files[name].digest:
            raise replaced_error(self._store)
