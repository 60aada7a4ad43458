"""The tar layout: plain WebDataset shards, with one member for each array of a sample."""

import itertools
import json
import math
import re
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
import xxhash

from streamdata.format import Column, Encoded, Record, Row, Schema, checksums
from streamdata.format.manifest import MAX_JSON_BYTES, Shard, parse_json
from streamdata.layouts import npy_column, tar_scan
from streamdata.layouts.blueprint import Literal, Part, Parts, Payload, placed
from streamdata.layouts.locations import DataFile
from streamdata.layouts.shards import ShardLayout, Sink, columns_of
from streamdata.layouts.tar_scan import BLOCK
from streamdata.spool import in_pieces
from streamdata.storage import Store

Size = TypeVar("Size", int, np.ndarray)

END = bytes(2 * BLOCK)
NONFINITE = "@nonfinite"
_IN_PLACE = "{}.groups"  # the suffix of a column whose packets lie in another file
_TEMPLATE = tarfile.TarInfo().tobuf(tarfile.GNU_FORMAT)  # mode 644, with no owner and no time
_FIXED_SUM = sum(_TEMPLATE[100:124] + _TEMPLATE[136:148] + b" " * 8 + _TEMPLATE[156:])


class Tar(ShardLayout):
    name = "tar"

    @staticmethod
    def index_file(shard: Shard) -> str:
        return f"{shard.name}.index.json"

    @staticmethod
    def data_files(shard: Shard, schema: Schema) -> list[str]:
        return [_tar_file(shard)]

    @staticmethod
    def sink(store: Store, shard: Shard, schema: Schema) -> Sink:
        return _TarSink(store, _tar_file(shard), schema)

    @staticmethod
    def offsets(rows: Sequence[Row], column: Column) -> list[int | None]:
        return [row["@offsets"].get(column.name) for row in rows]

    def column_files(self, shard: Shard) -> dict[str, DataFile]:
        own_index = self.file(self.index_file(shard))
        data = DataFile(self.store, self.file(_tar_file(shard)), None, own_index)
        return {column.name: data for column in columns_of(shard, self.schema)}

    def lay_out(self, shard: Shard, rows: list[Row]) -> tuple[list[Row], Parts]:
        columns = {column.name: column for column in columns_of(shard, self.schema)}
        parts = [part for row in rows for part in self._parts(row, columns)]
        at = {(p.sample, p.column): at for at, p in placed(parts) if isinstance(p, Payload)}
        rows = [
            row | {"@offsets": {name: at[row["sample_id"], name] for name in row["@checksums"]}}
            for row in rows
        ]
        return rows, {_tar_file(shard): [*parts, Literal(END)]}

    def _parts(self, row: Row, columns: Mapping[str, Column]) -> Iterator[Part]:
        sample_id, stem = row["sample_id"], key(row["sample_id"])
        for column in map(columns.__getitem__, row["@checksums"]):
            array = Payload.of(row, column)
            head, padding = _around(stem, self.schema, column, row, array.size)
            yield from (Literal(head, sample_id), array, Literal(padding, sample_id))
        yield Literal(_json_member(stem, row), sample_id)

    def recover_rows(self, shard: Shard, indexed: list[Row] | None) -> list[Row] | None:
        schema, file = self.schema, self.file(_tar_file(shard))
        columns = {_suffix(schema, column): column for column in columns_of(shard, schema)}
        columns |= {_IN_PLACE.format(column.name): column for column in columns.values()}
        rows, sums = [], dict[str, str]()
        with self.store.open(file.name) as stream:
            for name, offset, size in tar_scan.members(stream, file.size, file.name):
                stream.seek(offset or 0)
                if (suffix := name.partition(".")[2]) == "json":
                    cells = _row_of(parse_json(stream.read(min(size, MAX_JSON_BYTES)), file.name))
                    rows.append(dict.fromkeys(schema.index_columns) | cells | {"@checksums": sums})
                    sums = {}
                else:
                    column = columns[suffix]
                    size -= len(stream.read(npy_column.HEADER_BYTES * _is_npy(schema, column)))
                    sums[column.name] = checksums.stream_checksums(stream, size)
        return rows


def _tar_file(shard: Shard) -> str:
    return f"{shard.name}.tar"


def key(sample_id: str) -> str:
    """A name that is readable, has no dot or slash, and is distinct even where case is not."""
    readable = re.sub("[^A-Za-z0-9]+", "_", sample_id).strip("_")[:24] or "sample"
    return f"{readable}-{xxhash.xxh3_64_hexdigest(sample_id.encode())}"


def _suffix(schema: Schema, column: Column) -> str:
    """What follows the key in the name of a column's member."""
    if column.codec:
        return f"{column.name}.{column.codec.extension}"
    field = schema[column.field]
    extension = field.extension if isinstance(field, Encoded) else "npy"
    # A field named "jpg" is plain KEY.jpg, as WebDataset's users expect. KEY.json is taken.
    is_plain = column.name == extension.removesuffix(".gz") != "json"
    return extension if is_plain else f"{column.name}.{extension}"


def _is_npy(schema: Schema, column: Column) -> bool:
    """Whether a .npy header comes before the stored bytes. Otherwise they are a file themselves."""
    return not (column.codec or isinstance(schema[column.field], Encoded))


def member_header(name: str, size: int) -> bytes:
    """What `tarfile` would write, several times as fast; small samples have many members."""
    path = name.encode().ljust(100, b"\0")
    length = b"%011o\0" % size if size < 8**11 else b"\x80" + size.to_bytes(11, "big")
    checksum = b"%06o\0 " % (_FIXED_SUM + sum(path) + sum(length))
    return path + _TEMPLATE[100:124] + length + _TEMPLATE[136:148] + checksum + _TEMPLATE[156:]


def _around(stem: str, schema: Schema, column: Column, row: Row, size: int) -> tuple[bytes, bytes]:
    """What comes before a column's `size` stored bytes in their member, and what comes after."""
    has_header = _is_npy(schema, column)
    prefix = npy_column.header(column.dtype, column.shape_in(row)) if has_header else b""
    size += len(prefix)
    is_in_place = column.codec and column.private("source") in row
    suffix = _IN_PLACE.format(column.name) if is_in_place else _suffix(schema, column)
    return member_header(f"{stem}.{suffix}", size) + prefix, bytes(-size % BLOCK)


def _json_member(stem: str, row: Row) -> bytes:
    text = sample_json(row)
    return member_header(f"{stem}.json", len(text)) + text + bytes(-len(text) % BLOCK)


def nonfinite_note(row: Row) -> Row:
    """What to add to a row that has NaN or infinity, for which JSON has no words."""
    spelled = {
        name: str(cell)
        for name, cell in row.items()
        if isinstance(cell, float) and not math.isfinite(cell)
    }
    return {NONFINITE: spelled} if spelled else {}


def sample_json(row: Row) -> bytes:
    """The row without what depends on the shard, so that a tar alone can restore its index.

    Release 0.1.0 wrote a bare NaN and no note, and its packs must still verify.
    """
    cells = {
        name: cell
        for name, cell in row.items()
        if cell is not None and name not in ("@checksums", "@offsets", NONFINITE)
    }
    if NONFINITE in row:
        cells |= dict.fromkeys(row[NONFINITE]) | {NONFINITE: row[NONFINITE]}
    return json.dumps(cells).encode()


def _row_of(sample: Row) -> Row:
    """The inverse of `sample_json`, given the parsed member."""
    return sample | {name: float(word) for name, word in sample.get(NONFINITE, {}).items()}


def member_size(size: Size) -> Size:
    """With its header and padding."""
    return BLOCK + size + -size % BLOCK


def stored_size(record: Record) -> int:
    """The bytes that a sample takes in a tar, which are more than it takes as memmaps."""
    sizes = [npy_column.HEADER_BYTES + array.nbytes for array in record.arrays.values()]
    return sum(map(member_size, [*sizes, len(sample_json(record.row))]))


class _TarSink(Sink):
    def __init__(self, store: Store, name: str, schema: Schema) -> None:
        self.uploads = {name: store.create(name)}
        self._file, self._schema, self._size = self.uploads[name].file, schema, 0

    def add(self, record: Record) -> Row:
        stem, offsets = key(record.row["sample_id"]), {}
        for name, array in record.arrays.items():
            column = self._schema.columns[name]
            head, padding = _around(stem, self._schema, column, record.row, array.nbytes)
            offsets[name] = self._size + len(head)
            self._file.writelines(itertools.chain([head], in_pieces(array), [padding]))
            self._size += len(head) + array.nbytes + len(padding)
        self._size += self._file.write(_json_member(stem, record.row))
        return {"@offsets": offsets}

    def finish(self) -> None:
        self._file.write(END)
