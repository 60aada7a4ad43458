"""Writing the `muvap-asd-mmap` format, version 4: memmap shards with another kind of index."""

import json
import math
import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from streamdata.errors import ConfigError, PackError
from streamdata.format import Audio, Frames, Record, Row, Schema, index
from streamdata.format.manifest import FileEntry, Shard
from streamdata.layouts import Memmap, muvap
from streamdata.layouts.locations import listed
from streamdata.layouts.shards import read_shard_index
from streamdata.packs.reading.pack import Pack
from streamdata.packs.writing.file_names import MUVAP_CLAIM
from streamdata.packs.writing.index_assembly import WrittenShards
from streamdata.packs.writing.shard_series import PackTarget
from streamdata.packs.writing.shard_writer import ShardWriter, WrittenShard
from streamdata.packs.writing.transaction import Transaction

MODEL_FPS = 25
MAX_SHARD_BYTES = 8 * 10**9  # Keeps offsets within 32 bits.


def fitted_schema(pack: Pack, samples: np.ndarray) -> Schema:
    """The three fields that the format holds, if these samples have them."""
    schema, table, url = pack.schema, pack.index.take(samples), pack.url
    faces = schema.get("faces")
    is_grey = isinstance(faces, Frames) and len(faces.shape) == 2 and None not in faces.shape
    shape = schema.columns["faces"].shape if is_grey else (112, 112)
    wanted = {
        "faces": Frames("uint8", shape),
        "labels": Frames("uint8"),
        "audio": Audio(muvap.SAMPLE_RATE),
    }

    def refusal(cause: str) -> PackError:
        return PackError(f"{url} does not fit {muvap.FORMAT}: {cause}. Use --to memmap or tar.")

    for name, field in wanted.items():
        if name not in schema or replace(schema[name], optional=False, codec=None) != field:
            raise refusal(f"{name!r} must be {field}, and is {schema.get(name, 'missing')}")
    for column in ("source_fps", *(schema.columns[name].count for name in wanted)):
        if lacking := table["sample_id"].filter(table[column].is_null()):
            raise refusal(f"sample {lacking[0].as_py()!r} has no {column}")
    if taken := sorted(set(muvap.OFFSETS.values()) & set(table.column_names)):
        raise refusal(f"its meta column {taken[0]!r} has a name that the format uses")
    if dropped := [name for name in schema if name not in wanted]:
        message = f"{muvap.FORMAT} has no place for {', '.join(map(repr, dropped))}: left out."
        warnings.warn(message, stacklevel=3)
    return Schema(wanted)


def begin(transaction: Transaction, schema: Schema) -> PackTarget:
    """The new files will have the names of the old, so a pack of this format must go first."""
    if transaction.replaces_muvap:
        transaction.clear()
    transaction.store.write_bytes(MUVAP_CLAIM, b"A conversion into this folder has not ended.\n")
    if transaction.replaces_muvap:
        transaction.remove_previous()
    return MuvapTarget(transaction.store, schema, ["memmap"], transaction.generation, 2**63)


def commit(transaction: Transaction, schema: Schema, written: WrittenShards) -> None:
    document = {
        "format": muvap.FORMAT,
        "version": muvap.VERSION,
        "timeline": "native",
        "audio_sample_rate": muvap.SAMPLE_RATE,
        "audio_normalization": None,
        "face_shape": schema.columns["faces"].shape,
        "face_color": "grayscale",
        "face_dtype": "uint8",
        "audio_dtype": "int16",
        "label_dtype": "uint8",
        "shards": len(written.shards),
        "samples": written.samples,
    }
    transaction.publish(json.dumps(document, indent=2).encode(), written.files, ())


class MuvapShardWriter(ShardWriter):
    """Supplies the metadata that the format's own reader expects, and keeps any other."""

    def add(self, record: Record) -> None:
        row = record.row
        seconds = row["source_frames"] / row["source_fps"]
        defaults = {
            "dataset": "unknown",
            "start_sec": 0.0,
            "model_frames": math.floor(seconds * MODEL_FPS + 1e-9),
            "speaking_ratio": float((record.arrays["labels"] > 0).mean()),
        }
        supplied = {name: value for name, value in defaults.items() if row.get(name) is None}
        super().add(record._replace(row=row | supplied))

    def _entries(self, rows: list[Row]) -> list[Row]:
        entries, offsets = [], dict.fromkeys(muvap.OFFSETS.values(), 0)
        for row in rows:
            implied = {"@checksums", "source_duration"}
            implied |= {"group"} if row["group"] == muvap.group_of(row["sample_id"]) else set()
            entries.append({name: row[name] for name in row if name not in implied} | offsets)
            for field, name in muvap.OFFSETS.items():
                offsets[name] += row[self._schema.columns[field].count]
        return entries


class MuvapTarget(PackTarget):
    """Shards are numbered without gaps, so each unit is exactly one."""

    def create(self, unit: int, number: int) -> ShardWriter:
        if number:
            raise ConfigError("These samples have too much meta for one shard. Use smaller shards.")
        shard = Shard(name=muvap.shard_name(unit), samples=0, fields=list(self.schema))
        return MuvapShardWriter(self.store, shard, self.schema, self.layouts)

    def read(self, shard: Shard, files: Mapping[str, FileEntry]) -> WrittenShard:
        rows = read_shard_index(self.store, listed(files, Memmap.index_file(shard), self.store))
        return WrittenShard(shard, dict(files), index.table_of(rows, self.schema))
