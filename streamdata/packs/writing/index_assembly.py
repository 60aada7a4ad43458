"""The pack's index, from the tables of its shards, a part at a time."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from streamdata.errors import PackError
from streamdata.format import Schema, index
from streamdata.format.id_hashes import IdHashes
from streamdata.format.manifest import FileEntry, LayoutName, Manifest, Shard
from streamdata.layouts.shards import index_parts, read_part
from streamdata.packs.writing import index_files
from streamdata.packs.writing.index_files import Piece, in_parts
from streamdata.packs.writing.shard_writer import WrittenShard
from streamdata.packs.writing.table_spool import TableSpool
from streamdata.storage import Store

Numbered = Sequence[tuple[int, Shard]]  # each with its place in the manifest

_PLACE = "@place"  # of the sample that a side shard's row adds to
_SLICE_ROWS = 4096


def location_columns(schema: Schema, layouts: Sequence[LayoutName]) -> dict[str, pa.DataType]:
    """The private columns of an index."""
    locations = {index.shard_column(field): pa.int32() for field in schema}
    locations |= {index.offset_column(la, c): pa.int64() for la in layouts for c in schema.columns}
    for column in schema.columns.values():
        locations |= {n: pa.type_for_alias(kind) for n, kind in column.coded_columns().items()}
    return locations


def stored_columns(store: Store, described: Manifest) -> pa.Table:
    """A pack's index without its rows."""
    if isinstance(described.index, str):
        return pa.schema(next(index_parts(store, described)).types).empty_table()
    return pa.schema(described.index.columns).empty_table()


class ShardTables:
    """The `shard_table` of each shard, out of memory. Threads may add them in any order."""

    def __init__(self, schema: Schema, layouts: Sequence[LayoutName]) -> None:
        self.schema, self.layouts, self._spool = schema, layouts, TableSpool()
        self._forms: dict[pa.Schema, pa.Schema] = {}  # Most shards have the same.
        self._form_of: dict[str, pa.Schema] = {}

    def add(self, shard: Shard, table: pa.Table) -> None:
        self._spool[shard.name] = table
        self._form_of[shard.name] = self._forms.setdefault(table.schema, table.schema)

    def __contains__(self, shard: Shard) -> bool:
        return shard.name in self._spool

    def ids(self, shards: Iterable[Shard]) -> Iterator[pa.ChunkedArray]:
        return (self._spool[shard.name]["sample_id"] for shard in shards)

    def columns(self, shards: Iterable[Shard], *earlier: pa.Table) -> pa.Table:
        """The index of these shards without its rows."""
        forms = dict.fromkeys(self._form_of[shard.name] for shard in shards)
        locations = pa.schema(location_columns(self.schema, self.layouts))
        tables = [locations.empty_table(), *earlier, *(form.empty_table() for form in forms)]
        return index.concatenate(tables, self.schema)

    def rows(self, shards: Numbered) -> Iterator[pa.Table]:
        """Each shard's rows, pointing at it for each field that they have."""
        for number, shard in shards:
            table = self._spool[shard.name]
            for field in shard.fields:
                absent = table[index.offset_column(self.layouts[0], field)].is_null().to_numpy()
                numbers = pa.array(np.full(len(table), number, np.int32), mask=absent)
                table = table.append_column(index.shard_column(field), numbers)
            yield table


class WrittenShards:
    """The shards that are to be committed, in order."""

    def __init__(self, schema: Schema, layouts: Sequence[LayoutName]) -> None:
        self.tables, self.samples = ShardTables(schema, layouts), 0
        self.shards: list[Shard] = []
        self.files: dict[str, FileEntry] = {}

    def add(self, written: WrittenShard) -> None:
        self.tables.add(written.shard, written.table)
        self.shards.append(written.shard)
        self.files |= written.files
        self.samples += written.shard.samples


class Sides:
    """The rows of side shards, by the place of the sample that each adds to.

    `ids` are those of all samples, in order.
    """

    def __init__(
        self, tables: ShardTables, shards: Numbered, ids: Iterable[pa.Array | pa.ChunkedArray]
    ) -> None:
        self._schema, self._spool = tables.schema, TableSpool()
        self._ranges: list[tuple[int, int]] = []  # the first and last place in each spooled slice
        if not (sides := [(number, shard) for number, shard in shards if shard.side]):
            return
        known = IdHashes()
        for some in ids:
            known = known.plus(some.to_pylist())
        for table in in_parts(tables.rows(sides), self._schema):
            places = known.places(table["sample_id"].to_pylist())
            if (places < 0).any():
                stray = table["sample_id"][int(places.argmin())].as_py()
                raise PackError(
                    f"A side shard adds to sample {stray!r}, which no other shard holds."
                )
            table = table.append_column(_PLACE, pa.array(places)).sort_by(_PLACE)
            for start in range(0, len(table), _SLICE_ROWS):
                self._spool[len(self._ranges)] = rows = table.slice(start, _SLICE_ROWS)
                self._ranges.append((rows[_PLACE][0].as_py(), rows[_PLACE][-1].as_py()))

    def within(self, start: int, stop: int) -> list[pa.Table]:
        """The rows that add to these samples, in the order in which they count."""
        found = []
        for number, (first, last) in enumerate(self._ranges):
            if first < stop and last >= start:
                rows = self._spool[number]
                low, high = np.searchsorted(rows[_PLACE].to_numpy(), [start, stop])
                found += [rows.take(np.arange(low, high))] if low < high else []
        return found

    def joined(self, table: pa.Table, start: int) -> pa.Table:
        """The rows of the samples from `start` on, with the cells that side shards fill in."""
        if not (added := self.within(start, start + len(table))):
            return table
        owners = np.concatenate([rows[_PLACE].to_numpy() for rows in added]) - start
        rows = index.concatenate([table, *(a.drop_columns(_PLACE) for a in added)], self._schema)
        side, columns = np.arange(len(table), len(rows)), []
        for column in rows.columns:
            chosen, given = np.arange(len(table)), column.is_valid().to_numpy()[side]
            np.maximum.at(chosen, owners[given], side[given])  # The latest cell that is not null.
            columns.append(index.whole(column).take(chosen))
        return pa.table(columns, rows.column_names)


def grown_index(store: Store, base: Manifest | None, written: WrittenShards) -> Iterator[Piece]:
    """The index of `base` and then these shards. A file that they don't change stays.

    An ordinary shard adds rows, and a side shard fills in cells of earlier rows, by id.
    """
    tables, schema = written.tables, written.tables.schema
    shards = list(enumerate(written.shards, len(base.shards) if base else 0))
    own = [(number, shard) for number, shard in shards if not shard.side]

    def ids() -> Iterator[pa.Array | pa.ChunkedArray]:
        yield from (part.column("sample_id") for part in index_parts(store, base)) if base else ()
        yield from tables.ids(shard for _, shard in own)

    sides, start = Sides(tables, shards, ids()), 0
    yield tables.columns(written.shards, *([stored_columns(store, base)] if base else []))
    if base:
        has_new_fields = schema.to_json() != base.pack_schema.to_json()  # Each file repeats it.
        for part in base.index_files:
            stop = start + part.samples
            has_room = stop == base.samples and part.samples < index_files.PART_ROWS
            if has_new_fields or (own and has_room) or sides.within(start, stop):
                yield sides.joined(read_part(store, base, part).table(private=True), start)
            else:
                yield part
            start = stop
    if len(own) == len(shards):
        yield from tables.rows(own)
        return
    for table in in_parts(tables.rows(own), schema):
        yield sides.joined(table, start)
        start += len(table)
