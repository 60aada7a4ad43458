"""Writing one shard in every layout, and reading it back."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from streamdata.errors import ConfigError, DamageError, StorageError
from streamdata.format import Record, Row, Schema, checksums, index
from streamdata.format.manifest import FileEntry, LayoutName, Shard
from streamdata.layouts import Memmap, Tar, tar
from streamdata.layouts.locations import listed
from streamdata.layouts.shards import ShardLayout, read_shard_index, shard_index_bytes, shard_table
from streamdata.spool import in_pieces
from streamdata.storage import Store

WRITABLE: dict[LayoutName, type[ShardLayout]] = {"memmap": Memmap, "tar": Tar}
MAX_SAMPLES = 10_000  # Keeps a shard's rows small in memory, however tiny the samples are.


def parse_layouts(layout: str) -> list[LayoutName]:
    chosen = [name for name in WRITABLE if layout in (name, "both")]
    if not chosen:
        raise ConfigError(f"layout is {layout!r}. Choose 'memmap', 'tar' or 'both'.")
    return chosen


class WrittenShard(NamedTuple):
    shard: Shard
    files: dict[str, FileEntry]
    table: pa.Table  # its rows of the index, with offsets but without shard numbers


def read_shard(
    store: Store,
    shard: Shard,
    files: Mapping[str, FileEntry],
    schema: Schema,
    layouts: Sequence[LayoutName],
) -> WrittenShard:
    """A finished shard, as its writer returned it. `files` lists at least its own."""
    chosen = [WRITABLE[name] for name in layouts]
    data = [name for layout in chosen for name in layout.data_files(shard, schema)]
    own = {n: listed(files, n, store) for n in [*data, *(one.index_file(shard) for one in chosen)]}
    rows = {layout: read_shard_index(store, own[layout.index_file(shard)]) for layout in chosen}
    try:
        table = shard_table(shard, rows, schema)
    except index.BAD_ROWS:
        raise DamageError(f"The index of {store.path(shard.name)} is malformed.") from None
    return WrittenShard(shard, {name: files[name] for name in own}, table)


def write_file(store: Store, name: str, data: bytes) -> dict[str, FileEntry]:
    store.write_bytes(name, data)
    return {name: FileEntry(size=len(data), digest=checksums.digest(data))}


class ShardWriter:
    """Takes records for one shard. Nothing appears under its names before `finish`."""

    def __init__(
        self, store: Store, shard: Shard, schema: Schema, layouts: Sequence[LayoutName]
    ) -> None:
        self._store, self._shard, self._schema = store, shard, schema
        chosen = [WRITABLE[name] for name in layouts]
        self._sinks = {layout: layout.sink(store, shard, schema) for layout in chosen}
        self._rows = {layout: list[Row]() for layout in chosen}
        self.samples = 0

    def add(self, record: Record) -> None:
        sums = record.checksums or {
            name: "".join(map(checksums.block_checksums, in_pieces(array)))
            for name, array in record.arrays.items()
        }
        if Tar in self._sinks:
            record = record._replace(row=record.row | tar.nonfinite_note(record.row))
        with self._writing():
            for layout, sink in self._sinks.items():
                self._rows[layout].append(record.row | {"@checksums": sums} | sink.add(record))
        self.samples += 1

    def finish(self) -> WrittenShard:
        """Publish the data, then the shard's indexes: an index vouches for its data."""
        shard, files = self._shard.model_copy(update={"samples": self.samples}), {}
        with self._writing():
            for sink in self._sinks.values():
                sink.finish()
                for name, upload in sink.uploads.items():
                    upload.file.seek(0)
                    digest = checksums.stream_digest(upload.file)
                    files[name] = FileEntry(size=upload.file.tell(), digest=digest)
                    upload.commit()
        for layout, rows in self._rows.items():
            data = shard_index_bytes(self._entries(rows))
            files |= write_file(self._store, layout.index_file(shard), data)
        return WrittenShard(shard, files, shard_table(shard, self._rows, self._schema))

    def _entries(self, rows: list[Row]) -> list[Row]:
        """What the shard's own index lists."""
        return rows

    def discard(self) -> None:
        for sink in self._sinks.values():
            for upload in sink.uploads.values():
                upload.discard()
            if self._store.is_local:  # The shard's folder goes with its last file.
                with contextlib.suppress(StorageError):
                    self._store.remove(sink.uploads)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.discard()
            if not isinstance(error, OSError):
                raise
            raise StorageError(
                f"Could not write {self._store.path(self._shard.name)}: {error.strerror or error}. "
                "Make room on the disk (for a remote pack, in TMPDIR) and run this again."
            ) from None
