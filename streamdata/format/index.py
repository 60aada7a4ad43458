"""The Parquet index: one row a sample. Columns that begin with "@" are private locations."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streamdata.errors import DamageError, PackError
from streamdata.format import parquet
from streamdata.format.columns import Column
from streamdata.format.fields import LEVELS, Array
from streamdata.format.manifest import COLUMN_TYPES
from streamdata.format.samples import Row
from streamdata.format.schema import SAMPLE_COLUMNS, Schema

MAX_INDEX_BYTES = 16 << 30
MAX_COLUMNS = 4096
# An index may decode to this many bytes, and so many more for each byte of its file.
FREE_BYTES, MAX_EXPANSION = 256 << 20, 1000
MAX_STRING_BYTES = 2**31 - 2  # in one Arrow array of the type `string`
ROW_GROUP_BYTES = 1 << 30  # Parquet's pages and dictionaries must stay under 2 GiB.
_TYPES = re.compile(COLUMN_TYPES)
_MOST = sys.float_info.max
_BOUNDS = {"fps": (1e-6, _MOST), "rate": (1, 2**31), "mean": (-1, 1), "duration": (0, _MOST)}
# What rows from a stranger's JSON can raise on their way into a table.
BAD_ROWS = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, pa.ArrowException)
_UNREADABLE = (pa.ArrowException, OSError, ValueError, RecursionError)


def shard_column(field: str) -> str:
    """Which of the manifest's shards holds the field; null where a sample lacks it."""
    return f"@shard.{field}"


def offset_column(layout: str, column: str) -> str:
    """The byte at which a sample's rows begin, in that shard's file."""
    return f"@{layout}.{column}"


def table_of(rows: Sequence[Row], schema: Schema) -> pa.Table:
    """Rows as a table. The schema's columns get their fixed types; others are inferred."""
    columns = {}
    names = dict.fromkeys([*schema.index_columns, *(name for row in rows for name in row)])
    _check_width(len(names))
    for name in names:
        cells = [row.get(name) for row in rows]
        kind = schema.index_columns.get(name)
        if kind is None and any(isinstance(cell, float) for cell in cells):
            cells = [None if cell is None else float(cell) for cell in cells]
        columns[name] = pa.array(cells, kind)
    return pa.table(columns)


def concatenate(tables: Sequence[pa.Table], schema: Schema) -> pa.Table:
    """Tables end to end, with nulls for missing columns, in the index's own column order."""
    _check_width(len({name for table in tables for name in table.column_names}))
    try:
        table = pa.concat_tables([table_of([], schema), *tables], promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise PackError(f"A meta column has two types ({error}). Keep it to one.") from None
    names = table.column_names
    return table.select([*public_names(names), *sorted(set(names) - set(public_names(names)))])


def _check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise PackError(
            f"The index would have {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Use the same few meta names for every sample."
        )


def version_needed(table: pa.Table, schema: Schema) -> int:
    has_later_groups = any(name.startswith("@version.") for name in table.column_names)
    return 3 if has_later_groups else schema.format_version


def public_names(names: Iterable[str]) -> list[str]:
    return [name for name in names if not name.startswith("@")]


def public(table: pa.Table) -> pa.Table:
    return table.select(public_names(table.column_names))


def _check_size(data: pa.Buffer) -> None:
    parquet.check_size(data, FREE_BYTES + MAX_EXPANSION * len(data))


def to_parquet(table: pa.Table, schema: Schema) -> bytes:
    table = table.combine_chunks().replace_schema_metadata({"schema": json.dumps(schema.to_json())})
    offsets = [f.name for f in table.schema if f.name.startswith("@") and f.type == pa.int64()]
    data = _write(
        table,
        compression="zstd",
        use_dictionary=[name for name in table.column_names if name not in offsets],
        column_encoding=dict.fromkeys(offsets, "DELTA_BINARY_PACKED"),
    )
    try:
        _check_size(pa.py_buffer(data))
    except ValueError:  # So repetitive that a reader would take it for a bomb.
        return _write(table, compression="none", use_dictionary=False)
    return data


def _write(table: pa.Table, **options: Any) -> bytes:
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink, table.schema, write_statistics=False, data_page_version="1.0", **options
    ) as writer:
        for part in _halved(table):
            writer.write_table(part)
    return sink.getvalue().to_pybytes()


def _halved(table: pa.Table) -> list[pa.Table]:
    """The table in parts, none of which has a column too large for a row group."""
    if len(table) < 2 or all(column.nbytes <= ROW_GROUP_BYTES for column in table.columns):
        return [table]
    half = len(table) // 2
    return _halved(table[:half]) + _halved(table[half:])


class IndexFile:
    """A checked file of the index, decoded a column at a time to keep the peak of memory low.

    If the index has several, `columns` are those of the whole, and the file reads as if it had
    them. `types` has the Arrow type of each of the `names`.
    """

    def __init__(
        self,
        data: np.ndarray | bytes,
        path: str,
        schema: Schema,
        samples: int,
        columns: Mapping[str, str] | None = None,
    ) -> None:
        self.path, self.samples = path, samples
        try:
            self._file = pq.ParquetFile(pa.BufferReader(buffer := pa.py_buffer(data)))
            stored, metadata = self._file.schema_arrow, self._file.metadata
            written_for = json.loads((stored.metadata or {}).get(b"schema", b"null"))
            width = max(len(stored), len(columns or ()))
            if width > MAX_COLUMNS or not all(_TYPES.fullmatch(str(f.type)) for f in stored):
                raise ValueError(f"it may hold {MAX_COLUMNS:,} columns of numbers, flags and text")
            _check_size(buffer)
        except _UNREADABLE as error:
            raise self.malformed(str(error).strip().rstrip(".")) from None
        if written_for != json.loads(json.dumps(schema.to_json())):
            raise PackError(
                f"The index {path} was written for another schema than the manifest's. "
                "Restore dataset.json from a copy."
            )
        if metadata.num_rows != samples or len(set(stored.names)) != len(stored):
            raise self.malformed(f"it should have {samples} rows, and no column twice")
        self._leaves = {name: leaf for leaf, name in enumerate(stored.names)}
        self.types: dict[str, pa.DataType] = dict(zip(stored.names, stored.types, strict=True))
        if columns is not None:
            own, self.types = self.types, {n: pa.type_for_alias(t) for n, t in columns.items()}
            for name, kind in own.items():
                if name not in columns or not _widens(kind, self.types[name]):
                    raise self.malformed(f"the manifest does not list its {kind} column {name!r}")
        self.names = list(self.types)
        for name, kind in schema.index_columns.items():
            if name not in self._leaves or not (
                self.types[name] == kind or (kind, self.types[name]) == ("string", "large_string")
            ):
                raise self.malformed(f"it lacks the {kind} column {name!r}")

    def malformed(self, cause: str) -> DamageError:
        return DamageError(
            f"The index {self.path} is malformed: {cause}. Run `streamdata verify --repair`."
        )

    def column(self, name: str) -> pa.Array:
        if name not in self.names:
            raise self.malformed(f"it lacks the column {name!r}")
        if name not in self._leaves:
            return pa.nulls(self.samples, self.types[name])
        try:
            # By position: a dot in a name would mean nesting.
            column = self._file.reader.read_column(self._leaves[name])
            column = whole(column.cast(self.types[name]))
            column.validate(full=True)
        except _UNREADABLE as error:
            raise self.malformed(f"column {name!r} can't be decoded ({error})") from None
        if len(column) != self.samples:
            raise self.malformed(f"column {name!r} has {len(column)} rows, not {self.samples}")
        return column

    def integers(self, name: str) -> np.ndarray:
        """A private column, with -1 for null."""
        column = self.column(name)
        if not pa.types.is_signed_integer(column.type):
            raise self.malformed(f"column {name!r} does not hold integers")
        return numbers(column, -1)

    def table(self, *, private: bool = False) -> pa.Table:
        names = self.names if private else public_names(self.names)
        return pa.table({name: self.column(name) for name in names})


def _widens(kind: pa.DataType, to: pa.DataType) -> bool:
    wider = ("int64", "double"), ("string", "large_string")
    return kind in (to, pa.null()) or (str(kind), str(to)) in wider


def checked(table: pa.Table, schema: Schema, url: str) -> pa.Table:
    """Refuse values that no writer makes, so that planning can rely on the rest.

    Each column comes back in one piece, since `take` joins the pieces on every call.
    """
    table = pa.table([whole(column) for column in table.columns], table.column_names)
    for name in schema.index_columns:
        if not _is_possible(table, name, schema):
            raise DamageError(
                f"The index of {url} has impossible values in {name!r}. Run `streamdata verify`."
            )
    return table


def _is_possible(table: pa.Table, name: str, schema: Schema) -> bool:
    column = table[name]
    owner, _, measure = name.rpartition("_")
    field = None if name in SAMPLE_COLUMNS else schema[owner]
    if field and column.null_count != (absent := table[schema.columns[owner].count].null_count):
        may_be_unknown = measure in LEVELS and field.codec == "copy"  # for sound that lies in place
        if column.null_count < absent or not may_be_unknown:
            return False
    if is_text(column):
        return _are_sizes(table, schema.columns[owner]) if field else not column.null_count
    least, most = _BOUNDS.get(measure, (0, 2**53))
    if isinstance(field, Array) and field.shape[0]:
        least = most = field.shape[0]
    within = pc.and_(pc.greater_equal(column, least), pc.less_equal(column, most))
    return pc.all(within).as_py() is not False


def _are_sizes(table: pa.Table, column: Column) -> bool:
    try:
        row_shapes(table, column)
    except ValueError:
        return False
    return True


def row_shapes(table: pa.Table, column: Column) -> np.ndarray:
    """`[samples, axes]`: the shape of a row, in a column whose sizes differ by sample.

    Where a sample lacks the column, those sizes are 0.
    """
    cells = whole(table[column.sizes_column]).dictionary_encode()
    distinct = [column.parse_sizes(text) for text in cells.dictionary.to_pylist()]
    absent = tuple(size or 0 for size in column.shape)
    return np.array([*distinct, absent], np.int32)[numbers(cells.indices, -1)]


def row_bytes(table: pa.Table, column: Column) -> int | np.ndarray:
    """The decoded size of a row: one number, or one for each sample if the column varies."""
    if not column.varies:
        return column.row_bytes
    return row_shapes(table, column).prod(axis=1, dtype=np.int64) * column.dtype.itemsize


def numbers(column: pa.Array | pa.ChunkedArray, missing: float = 0) -> np.ndarray:
    """A numeric column as NumPy, without a copy unless it has nulls."""
    return (pc.fill_null(column, missing) if column.null_count else column).to_numpy()


def is_text(column: pa.Array | pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def whole(column: pa.ChunkedArray) -> pa.Array:
    """A column in one piece. Text that is too long for `string` becomes `large_string`."""
    if column.type == pa.string() and column.nbytes > MAX_STRING_BYTES:
        column = column.cast(pa.large_string())
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def text_offsets(text: pa.Array) -> np.ndarray:
    """Where each cell begins in `text.buffers()[2]`, and where the last one ends."""
    dtype = np.int64 if pa.types.is_large_string(text.type) else np.int32
    return np.frombuffer(text.buffers()[1], dtype)[text.offset : text.offset + len(text) + 1]
