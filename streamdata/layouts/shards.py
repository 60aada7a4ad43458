"""What the layouts of our own format share: a manifest, a Parquet index, and shards."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streamdata.array_tools import gathered
from streamdata.errors import DamageError, MissingFileError, PackError
from streamdata.format import Column, Record, Row, Schema, checksums, index, manifest
from streamdata.format.manifest import MAX_JSON_BYTES, IndexPart, Manifest, Shard, parse_json
from streamdata.layouts.base import Inspection, Layout, PackFolder, replaced_error
from streamdata.layouts.blueprint import Blueprint, Damage, Literal, Parts, check_file
from streamdata.layouts.group_table import GroupJoiner, GroupTable
from streamdata.layouts.in_place import with_sources
from streamdata.layouts.locations import DataFile, Extents, Locations, check_extents, listed
from streamdata.storage import File, Store, Upload
from streamdata.storage.kept import Kept
from streamdata.storage.sources import GAP_BYTES
from streamdata.threads import in_parallel

_LARGE_BYTES = 2 << 20  # An index of a few long videos may list millions of groups.


class Sink(ABC):
    """Writes one shard's data files as its samples come."""

    uploads: dict[str, Upload]  # by file

    @abstractmethod
    def add(self, record: Record) -> Row:
        """Write the arrays, and return what this layout adds to the sample's row."""

    @abstractmethod
    def finish(self) -> None: ...


class ShardLayout(Layout):
    """A subclass says what one shard consists of. A writer asks the class, having no pack yet."""

    @staticmethod
    @abstractmethod
    def index_file(shard: Shard) -> str:
        """The name of the shard's own index."""

    @staticmethod
    @abstractmethod
    def data_files(shard: Shard, schema: Schema) -> list[str]:
        """The names of its other files in the pack."""

    @staticmethod
    @abstractmethod
    def sink(store: Store, shard: Shard, schema: Schema) -> Sink: ...

    @staticmethod
    @abstractmethod
    def offsets(rows: Sequence[Row], column: Column) -> list[int | None]:
        """Where each sample's rows begin, by the shard's own index."""

    @abstractmethod
    def column_files(self, shard: Shard) -> dict[str, DataFile]:
        """The file of each column that the shard holds."""

    @abstractmethod
    def lay_out(self, shard: Shard, rows: list[Row]) -> tuple[list[Row], Parts]:
        """This layout's index of the shard and its data files, from any layout's index."""

    @abstractmethod
    def recover_rows(self, shard: Shard, indexed: list[Row] | None) -> list[Row] | None:
        """The rows of a shard that has lost its own indexes, but whose data files are intact.

        `indexed` is what the pack's index has of them, which is all but the checksums.
        """

    @classmethod
    def holds(cls, document: Mapping[str, Any]) -> bool:
        names = document.get("layouts") if document.get("format") == manifest.FORMAT else None
        return isinstance(names, list) and cls.name in names

    @classmethod
    def files_of(cls, shard: Shard, schema: Schema) -> list[str]:
        return [*cls.data_files(shard, schema), cls.index_file(shard)]

    def __init__(self, folder: PackFolder) -> None:
        self.store = store = folder.store
        self.manifest = manifest.parse_manifest(folder.document, store.path(manifest.NAME))
        self.schema = self.manifest.pack_schema
        self._outside = folder.outside
        store.on_change = _StillListed(store, folder.digest)
        size = sum(f.size for name, f in self.manifest.files.items() if name.endswith(".parquet"))
        self.kept = Kept(f"{folder.digest} {self.name}", self.manifest.samples, size > _LARGE_BYTES)

    def file(self, name: str) -> File:
        return listed(self.manifest.files, name, self.store)

    def locate(self) -> tuple[pa.Table, Locations]:
        found: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, array in self.kept.joined("index", self._index_arrays).items():
            kind, name = key.split("/", 1)
            found[kind][name] = array
        table, sources = pa.table(found.pop("index")), found.pop("sources", None)
        files, extents, groups = list(self._files[0]), {}, {}
        if sources and len(sources["urls"]):
            store = self._outside.sources(**sources)
            files += [DataFile(store, volume) for volume in store.volumes]
        for key, arrays in found.items():
            kind, name = key.split(" ", 1)
            if kind == "extents":
                extents[name] = Extents(**arrays)
            elif codec := self.schema.columns[name].codec:
                groups[name] = GroupTable.of_arrays((codec,), arrays)
        return table, Locations(files, extents, groups)

    def _index_arrays(self) -> Iterator[dict[str, Any]]:
        """Each file of the index, checked, as arrays that can be laid end to end."""
        joiners, next_place = dict[str, GroupJoiner](), 0
        for stored in index_parts(self.store, self.manifest):
            table = index.checked(stored.table(), self.schema, self.store.url)
            (_, extents, groups), sources = self.locations(stored, table, next_place)
            kinds = {"index": dict(zip(table.column_names, table.columns, strict=True))}
            kinds |= {f"extents {name}": own._asdict() for name, own in extents.items()}
            for name, own in groups.items():
                joiner = joiners.setdefault(name, GroupJoiner(own.codecs, own.spans is not None))
                kinds[f"groups {name}"] = joiner.arrays(own)
            if sources:
                kinds["sources"] = sources
                next_place += int((sources["sizes"] + GAP_BYTES).sum())
            yield {f"{kind}/{name}": one for kind in kinds for name, one in kinds[kind].items()}

    @cached_property
    def _files(self) -> tuple[list[DataFile], dict[str, np.ndarray]]:
        """The data files; and for each column, which of them holds it in each shard."""
        numbers, shard_count = dict[DataFile, int](), len(self.manifest.shards)
        file_of_shard = {n: np.full(shard_count + 1, -1, np.int32) for n in self.schema.columns}
        for at, shard in enumerate(self.manifest.shards):
            for name, data in self.column_files(shard).items():
                file_of_shard[name][at] = numbers.setdefault(data, len(numbers))
        return list(numbers), file_of_shard

    def locations(
        self, stored: index.IndexFile, table: pa.Table, first_place: int = 0
    ) -> tuple[Locations, dict[str, Any]]:
        """Of one file of the index, as `with_sources` gives them. `table` is its public part."""
        (files, file_of_shard), shard_count = self._files, len(self.manifest.shards)
        extents, groups, url = {}, {}, self.store.url
        for name, column in self.schema.columns.items():
            shards = stored.integers(index.shard_column(column.field))
            if len(shards) and not -1 <= shards.min() <= shards.max() < shard_count:
                raise stored.malformed(f"{column.field!r} lies in a shard that does not exist")
            file_ids = gathered(file_of_shard[name], shards)
            present = file_ids >= 0
            counted = self.schema.columns[column.field].count
            if (
                (present != table[counted].is_valid().to_numpy()).any()
                or (present & table[column.count].is_null().to_numpy()).any()
                or not (present.all() or self.schema[column.field].optional)
            ):
                raise stored.malformed(f"some samples have no place for {column.field!r}")
            offsets = stored.integers(index.offset_column(self.name, name))
            rows = index.numbers(table[column.count])
            if column.extra or not present.all():
                rows = (rows + column.extra) * present
            extents[name] = Extents(file_ids, offsets, rows)
            if column.codec:
                groups[name] = GroupTable.read(stored, column, rows)
                sizes = stored.integers(column.bytes_column)
                check_extents(Extents(file_ids, offsets, sizes), column, files, url, 1)
            else:
                check_extents(extents[name], column, files, url, index.row_bytes(table, column))
        return with_sources(Locations(files, extents, groups), stored, self.schema, first_place)

    def verify(self, inspection: Inspection) -> Iterator[Damage]:
        def check(shard: Shard) -> list[Damage]:
            plan, own_index = inspection.blueprint(shard), self.index_file(shard)
            damage: list[Damage] = []
            for name in self.files_of(shard, self.schema):
                if name not in inspection.intact:
                    parts = plan.files[name] if plan else ()
                    damage += check_file(self.store, self.file(name), parts)
            if plan is None and not any(found.file == own_index for found in damage):
                damage.append(Damage(own_index, "does not describe this shard's samples"))
            return damage

        bar = "shard" if inspection.progress else ""
        for damage in in_parallel(check, self.manifest.shards, bar=bar):
            yield from damage


def columns_of(shard: Shard, schema: Schema) -> list[Column]:
    return [column for column in schema.columns.values() if column.field in shard.fields]


def blueprint_of(shard: Shard, rows: list[Row], layouts: Sequence[ShardLayout]) -> Blueprint:
    """The shard in all of a pack's layouts, from its own index in any one."""
    files, own_rows = Parts(), {}
    try:
        if len(rows) != shard.samples:
            raise ValueError(f"it lists {len(rows)} samples, not {shard.samples}")
        if not all(isinstance(row["sample_id"], str) for row in rows):
            raise ValueError("an id is not text")
        for layout in layouts:
            own_rows[type(layout)], parts = layout.lay_out(shard, rows)
            text = shard_index_bytes(own_rows[type(layout)])
            files |= parts | {layout.index_file(shard): [Literal(text)]}
        table = shard_table(shard, own_rows, layouts[0].schema)
        if any(pa.types.is_nested(kind) for kind in table.schema.types):
            raise ValueError("a cell is not a scalar")
    except index.BAD_ROWS as error:
        raise DamageError(f"The index of {shard.name} is malformed: {error!r}.") from None
    return Blueprint(files, table)


def shard_table(
    shard: Shard, rows: Mapping[type[ShardLayout], Sequence[Row]], schema: Schema
) -> pa.Table:
    """A shard's part of the Parquet index, from its own index in each layout."""
    any_rows = next(iter(rows.values()))
    cells = [{name: cell for name, cell in row.items() if name[:1] != "@"} for row in any_rows]
    table = index.table_of(cells, schema)
    for column in columns_of(shard, schema):
        for layout, layout_rows in rows.items():
            offsets = pa.array(layout.offsets(layout_rows, column), pa.int64())
            table = table.append_column(index.offset_column(layout.name, column.name), offsets)
        later = {n: t for n, t in column.later_columns().items() if any(n in r for r in any_rows)}
        for name, kind in (column.coded_columns() | later).items():
            table = table.append_column(name, pa.array([row.get(name) for row in any_rows], kind))
    return table


def shard_index_bytes(rows: Sequence[Row]) -> bytes:
    return json.dumps(rows, separators=(",", ":")).encode()


def read_shard_index(store: Store, file: File) -> list[Row]:
    """A shard's own index, checked against its digest if that is known."""
    data, path = store.read_bytes(file.name, limit=MAX_JSON_BYTES), store.path(file.name)
    if file.digest not in (None, checksums.digest(data)):
        raise DamageError(f"{path} does not match its digest. Run `streamdata verify --repair`.")
    rows = parse_json(data, path)
    if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
        raise DamageError(f"{path} is not a list of samples. Restore it from a copy.")
    return rows


def index_parts(store: Store, described: Manifest) -> Iterator[index.IndexFile]:
    """The index's files, in order. There is one at least, and all have the same columns."""
    for part in described.index_files:
        yield read_part(store, described, part)


def read_part(store: Store, described: Manifest, part: IndexPart) -> index.IndexFile:
    file = listed(described.files, part.name, store)
    if file.size > index.MAX_INDEX_BYTES:
        raise PackError(f"{store.path(file.name)} is larger than the limit of 16 GiB.")
    try:
        data = store.read(file, 0, file.size)
    except MissingFileError:
        raise DamageError(
            f"{store.path(file.name)} is missing. `streamdata verify --repair` rebuilds it."
        ) from None
    store.forget(file)  # It is read once, and may be large.
    if checksums.digest(data) != file.digest:
        raise DamageError(
            f"{store.path(file.name)} does not match its digest. "
            "`streamdata verify --repair` rebuilds it."
        )
    columns = None if isinstance(described.index, str) else described.index.columns
    path = store.path(file.name)
    return index.IndexFile(data, path, described.pack_schema, part.samples, columns)


class _StillListed:
    """Asked about a file that may be newer than our index: does the pack still hold ours?"""

    def __init__(self, store: Store, digest: str) -> None:
        self._store, self._digest = store, digest
        self._later: tuple[str, Manifest] | None = None  # Kept, since each file asks in turn.

    def __call__(self, file: File) -> None:
        try:
            data = self._store.read_bytes(manifest.NAME, limit=manifest.MAX_JSON_BYTES)
        except MissingFileError:
            raise replaced_error(self._store) from None
        if (digest := checksums.digest(data)) == self._digest:
            return
        if self._later is None or self._later[0] != digest:
            try:
                document = manifest.parse_json(data, manifest.NAME)
                self._later = digest, manifest.parse_manifest(document, manifest.NAME)
            except PackError:
                raise replaced_error(self._store) from None
        entry = self._later[1].all_files.get(file.name)
        digest = file.digest or file.spot_digest or ""  # A spot digest begins the listed one.
        if entry is None or entry.size != file.size or not (entry.digest or "").startswith(digest):
            raise replaced_error(self._store)
