"""The memmap layout: a folder for each shard, with one .npy file for each column."""

from collections.abc import Sequence

from streamdata.format import Column, Record, Row, Schema, checksums
from streamdata.format.manifest import Shard
from streamdata.layouts import npy_column
from streamdata.layouts.blueprint import Literal, Parts, Payload
from streamdata.layouts.locations import DataFile
from streamdata.layouts.shards import ShardLayout, Sink, columns_of
from streamdata.spool import in_pieces
from streamdata.storage import Store


class Memmap(ShardLayout):
    name = "memmap"

    @staticmethod
    def index_file(shard: Shard) -> str:
        return f"{shard.name}/index.json"

    @staticmethod
    def data_files(shard: Shard, schema: Schema) -> list[str]:
        return list(_npy_files(shard, schema))

    @staticmethod
    def sink(store: Store, shard: Shard, schema: Schema) -> Sink:
        return _NpySink(store, _npy_files(shard, schema))

    @staticmethod
    def offsets(rows: Sequence[Row], column: Column) -> list[int | None]:
        found: list[int | None] = []
        at = npy_column.HEADER_BYTES
        for row in rows:
            present = column.name in row["@checksums"]
            found.append(at if present else None)
            at += column.stored_bytes(row) if present else 0
        return found

    def column_files(self, shard: Shard) -> dict[str, DataFile]:
        own_index = self.file(self.index_file(shard))
        return {
            column.name: DataFile(self.store, self.file(name), column, own_index)
            for name, column in _npy_files(shard, self.schema).items()
        }

    def lay_out(self, shard: Shard, rows: list[Row]) -> tuple[list[Row], Parts]:
        files = Parts()
        for name, column in _npy_files(shard, self.schema).items():
            arrays = [Payload.of(row, column) for row in rows if column.name in row["@checksums"]]
            header = npy_column.file_header(column, sum(array.size for array in arrays))
            files[name] = [Literal(header), *arrays]
        return [{key: row[key] for key in row if key != "@offsets"} for row in rows], files

    def recover_rows(self, shard: Shard, indexed: list[Row] | None) -> list[Row] | None:
        if indexed is None:
            return None
        for name, column in _npy_files(shard, self.schema).items():
            holders = [row for row in indexed if column.name in row["@offsets"]]
            sizes = list(map(column.stored_bytes, holders))
            if npy_column.HEADER_BYTES + sum(sizes) != self.file(name).size:
                return None
            with self.store.open(name) as stream:
                stream.seek(npy_column.HEADER_BYTES)
                for row, size in zip(holders, sizes, strict=True):
                    row["@checksums"][column.name] = checksums.stream_checksums(stream, size)
        return indexed


def _npy_files(shard: Shard, schema: Schema) -> dict[str, Column]:
    return {f"{shard.name}/{column.name}.npy": column for column in columns_of(shard, schema)}


class _NpySink(Sink):
    def __init__(self, store: Store, columns: dict[str, Column]) -> None:
        self.uploads = {name: store.create(name) for name in columns}
        self._columns = list(columns.values())
        self._files = {column.name: self.uploads[name].file for name, column in columns.items()}
        for file in self._files.values():
            file.write(bytes(npy_column.HEADER_BYTES))

    def add(self, record: Record) -> Row:
        for name, array in record.arrays.items():
            self._files[name].writelines(in_pieces(array))
        return {}

    def finish(self) -> None:
        for column in self._columns:
            file = self._files[column.name]
            size = file.tell() - npy_column.HEADER_BYTES
            file.seek(0)
            file.write(npy_column.file_header(column, size))
