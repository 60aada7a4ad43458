"""The Parquet index: one row a sample. Columns that begin with "@" are private locations."""

import json
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streamdata.errors import PackError
from streamdata.format.samples import Row
from streamdata.format.schema import Schema

MAX_INDEX_BYTES = 16 << 30
MAX_EXPANSION = 2000  # decoded bytes for each byte of the file, beyond the first 256 MiB


def shard_column(field: str) -> str:
    """Which of the manifest's shards holds the field; null where a sample lacks it."""
    return f"@shard.{field}"


def offset_column(layout: str, column: str) -> str:
    """The byte at which a sample's rows begin, in that shard's file."""
    return f"@{layout}.{column}"


def table_of(rows: Sequence[Row], schema: Schema) -> pa.Table:
    """Rows as a table. The schema's columns get their fixed types; others are inferred."""
    columns = {}
    for name in dict.fromkeys([*schema.index_columns, *(name for row in rows for name in row)]):
        cells = [row.get(name) for row in rows]
        kind = schema.index_columns.get(name)
        if kind is None and any(isinstance(cell, float) for cell in cells):
            cells = [None if cell is None else float(cell) for cell in cells]
        columns[name] = pa.array(cells, kind)
    return pa.table(columns)


def concatenate(tables: Sequence[pa.Table], schema: Schema) -> pa.Table:
    """Tables end to end, with nulls for missing columns, in the index's own column order."""
    try:
        table = pa.concat_tables([table_of([], schema), *tables], promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise PackError(f"A meta column has two types ({error}). Keep it to one.") from None
    names = table.column_names
    return table.select([*_public(names), *sorted(set(names) - set(_public(names)))])


def _public(names: Iterable[str]) -> list[str]:
    return [name for name in names if not name.startswith("@")]


def public(table: pa.Table) -> pa.Table:
    return table.select(_public(table.column_names))


def to_parquet(table: pa.Table, schema: Schema) -> bytes:
    offsets = [f.name for f in table.schema if f.name.startswith("@") and f.type == pa.int64()]
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.combine_chunks().replace_schema_metadata({"schema": json.dumps(schema.to_json())}),
        sink,
        compression="zstd",
        use_dictionary=[name for name in table.column_names if name not in offsets],
        column_encoding=dict.fromkeys(offsets, "DELTA_BINARY_PACKED"),
        write_statistics=False,
    )
    return sink.getvalue().to_pybytes()


class IndexFile:
    """A checked Parquet index, decoded a column at a time to keep the peak of memory low."""

    def __init__(self, data: np.ndarray | bytes, path: str, schema: Schema, samples: int) -> None:
        self.path, self.samples = path, samples
        try:
            self._file = pq.ParquetFile(pa.BufferReader(pa.py_buffer(data)))
            stored, metadata = self._file.schema_arrow, self._file.metadata
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            size = sum(max(g.total_byte_size, 4 * g.num_rows * g.num_columns) for g in groups)
            written_for = json.loads((stored.metadata or {}).get(b"schema", b"null"))
            self.names: list[str] = stored.names
        except (pa.ArrowException, OSError, ValueError, RecursionError) as error:
            raise self.malformed(f"it is not Parquet ({error})") from None
        if size > (256 << 20) + MAX_EXPANSION * len(data):
            raise self.malformed(f"it would grow over {MAX_EXPANSION} times when decoded")
        if written_for != json.loads(json.dumps(schema.to_json())):
            raise self.malformed("it was written for another schema than the manifest's")
        if metadata.num_rows != samples or len(set(self.names)) != len(self.names):
            raise self.malformed(f"it should have {samples} rows, and no column twice")
        for name, kind in schema.index_columns.items():
            if name not in self.names or stored.field(name).type != pa.type_for_alias(kind):
                raise self.malformed(f"it lacks the {kind} column {name!r}")
        if any(pa.types.is_nested(field.type) for field in stored):
            raise self.malformed("it has a nested column")

    def malformed(self, cause: str) -> PackError:
        return PackError(
            f"The index {self.path} is malformed: {cause}. Run `streamdata verify --repair`."
        )

    def column(self, name: str) -> pa.ChunkedArray:
        if name not in self.names:
            raise self.malformed(f"it lacks the column {name!r}")
        try:
            leaf = self.names.index(name)  # By position: a dot in a name would mean nesting.
            column = self._file.reader.read_column(leaf)
            column.validate(full=True)
        except (pa.ArrowException, OSError, ValueError) as error:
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
        names = self.names if private else _public(self.names)
        return pa.table({name: whole(self.column(name)) for name in names})


def numbers(column: pa.ChunkedArray, missing: float = 0) -> np.ndarray:
    """A numeric column as NumPy, without a copy unless it has nulls."""
    return (pc.fill_null(column, missing) if column.null_count else column).to_numpy()


def whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
