"""The pack's index, from the tables of its shards."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdata.errors import PackError
from streamdata.format import Schema, index
from streamdata.format.manifest import LayoutName, Shard


def location_columns(schema: Schema, layouts: Sequence[LayoutName]) -> dict[str, pa.DataType]:
    """The private columns of an index."""
    locations = {index.shard_column(field): pa.int32() for field in schema}
    locations |= {index.offset_column(la, c): pa.int64() for la in layouts for c in schema.columns}
    for column in schema.columns.values():
        locations |= {n: pa.type_for_alias(kind) for n, kind in column.coded_columns().items()}
    return locations


def assemble_index(
    shards_with_tables: Iterable[tuple[Shard, pa.Table]],
    schema: Schema,
    layouts: Sequence[LayoutName],
    *,
    base: pa.Table | None = None,
    first: int = 0,
) -> pa.Table:
    """The whole index, from each shard and its `shard_table`, in the manifest's order.

    An ordinary shard adds rows, and a side shard fills in cells of earlier rows, by id.
    `base` may stand for the `first` shards; the result is the same as from their own tables.
    """
    tables = [
        pa.schema(location_columns(schema, layouts)).empty_table(),
        *([] if base is None else [base]),
    ]
    sides = [False] * len(tables)
    for number, (shard, table) in enumerate(shards_with_tables, first):
        tables.append(_numbered(table, shard, number, layouts[0]))
        sides.append(shard.side)
    rows = index.concatenate(tables, schema)
    return _joined(rows, np.repeat(sides, list(map(len, tables)))) if any(sides) else rows


def _numbered(table: pa.Table, shard: Shard, number: int, layout: LayoutName) -> pa.Table:
    """A shard's rows, pointing at it as shard `number` for each field that they have."""
    for field in shard.fields:
        absent = table[index.offset_column(layout, field)].is_null().to_numpy()
        numbers = pa.array(np.full(len(table), number, np.int32), mask=absent)
        table = table.append_column(index.shard_column(field), numbers)
    return table


def _joined(rows: pa.Table, is_side: np.ndarray) -> pa.Table:
    own, side = np.flatnonzero(~is_side), np.flatnonzero(is_side)
    ids = index.whole(rows["sample_id"])
    side_ids = ids.take(side)
    owners = index.numbers(pc.index_in(side_ids, ids.take(own)), -1)
    if (owners < 0).any():
        stray = side_ids[int(owners.argmin())].as_py()
        raise PackError(f"A side shard adds to sample {stray!r}, which no other shard holds.")
    columns = []
    for column in rows.columns:
        chosen, given = own.copy(), column.is_valid().to_numpy()[side]
        np.maximum.at(chosen, owners[given], side[given])  # The latest cell that is not null.
        columns.append(index.whole(column).take(chosen))
    return pa.table(columns, rows.column_names)
