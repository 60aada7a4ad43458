"""Several packs read as one, narrowed to the samples and fields that a config asks for."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdata import packs
from streamdata.config import Config
from streamdata.config.windows import with_offsets_by_name
from streamdata.errors import ConfigError, suggest
from streamdata.format import Field, Frames, Schema
from streamdata.format.columns import sizes_text
from streamdata.layouts.group_table import GroupTable
from streamdata.layouts.locations import DataFile, Extents, Locations
from streamdata.loading.span_table import select_rows
from streamdata.packs import Pack, Url
from streamdata.packs.reading.row_reader import RowReader
from streamdata.planning.catalog import Catalog, StoredSizes
from streamdata.planning.cuts import field_to_read
from streamdata.storage.shared_copies import shared_array, shared_table

Sources = Url | Pack | Sequence[Url | Pack]


class Corpus(NamedTuple):
    """The catalog and the reader number the selected samples alike."""

    catalog: Catalog
    reader: RowReader
    served: list[str]  # the fields of a batch; stages may read others too
    known: dict[str, Field]  # every field of the packs


def open_corpus(
    sources: Sources,
    config: Config,
    options: Mapping[str, Any],
    files: list[DataFile] | None = None,
) -> Corpus:
    """Given another corpus's `files`, this one adds its own to that list, and shares it."""
    listed = [sources] if isinstance(sources, str | os.PathLike | Pack) else list(sources)
    opened = [pack if isinstance(pack, Pack) else packs.open(pack, **options) for pack in listed]
    if not opened:
        raise ConfigError("Give at least one pack.")
    known = {name: field for pack in opened for name, field in pack.schema.items()}
    config = with_offsets_by_name(config, [n for n, f in known.items() if isinstance(f, Frames)])
    served = config.fields or [name for name in known if name not in config.exclude]
    read = [*served, config.targets.source] if config.targets else list(served)
    read += [name] if (name := field_to_read(config)) else []
    for name in read:
        if name not in known:
            raise ConfigError(
                f"The config needs the field {name!r}, which {opened[0].url} lacks. "
                f"{suggest(name, known)}"
            )
    schema = Schema({name: _common_field(name, opened) for name in read})

    table = _joined_index(opened, schema)
    sizes = np.array([len(pack) for pack in opened])
    spans, rows = select_rows(table, config, options.get("storage_options"))
    if rows is not None:
        table = shared_table(table.column_names, (column.take(rows) for column in table.columns))
        sizes = np.diff(np.searchsorted(rows, np.cumsum(sizes)), prepend=0)
    files = [] if files is None else files
    extents = {name: _joined_extents(name, opened, rows, len(files)) for name in schema.columns}
    files += [file for pack in opened for file in pack.reader.files]
    coded = [name for name in schema.columns if any(name in p.reader.groups for p in opened)]
    groups = {name: _joined_groups(name, opened, rows) for name in coded}
    reader = RowReader(schema.columns, Locations(files, extents, groups), table)
    present = [name for name in dict.fromkeys(served) if (extents[name].file >= 0).any()]
    catalog = Catalog(table, schema, config, sizes.tolist(), _stored_sizes(reader), spans)
    return Corpus(catalog, reader, present, known | dict(schema))


def _common_field(name: str, opened: Sequence[Pack]) -> Field:
    """The field as all packs hold it. It has no codec: the reader knows that of each sample."""
    first, *_ = holders = [pack for pack in opened if name in pack.schema]
    fields = [pack.schema[name] for pack in holders]
    optional = any(field.optional for field in fields)
    shapes = [field.shape for field in fields if isinstance(field, Frames)]
    free = {axis for shape in shapes for axis, size in enumerate(shape) if size is None}

    def general(field: Field) -> Field:
        field = dataclasses.replace(field, optional=optional, codec=None)
        if not isinstance(field, Frames):
            return field
        shape = [None if axis in free else size for axis, size in enumerate(field.shape)]
        return dataclasses.replace(field, shape=shape)

    field = general(fields[0])
    for pack in opened:
        other = pack.schema.get(name)
        if other is None and field.optional:
            continue
        if other is None or general(other) != field:
            raise ConfigError(
                f"Field {name!r} is {first.schema[name]} in {first.url}, but {other or 'missing'} "
                f"in {pack.url}. Choose `fields` that the packs share."
            )
    return field


def _joined_index(opened: Sequence[Pack], schema: Schema) -> pa.Table:
    if len(opened) == 1:
        return opened[0].index
    tables = [pack.index for pack in opened]
    optional = {n for pack in opened for n, field in pack.schema.items() if field.optional}
    for at, pack in enumerate(opened):  # A field that is optional elsewhere needs its own count.
        for name in optional & pack.schema.keys():
            if pack.schema.columns[name].count == "source_frames":
                tables[at] = tables[at].append_column(f"{name}_rows", pack.index["source_frames"])
        for name, column in schema.columns.items():  # So do sizes that differ elsewhere.
            if column.varies and (own := pack.schema.columns.get(name)) and not own.varies:
                absent = pack.reader.extents[name].file < 0
                sizes = pc.if_else(absent, None, sizes_text(own.shape))
                tables[at] = tables[at].append_column(column.sizes_column, sizes)
    try:
        joined = pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise ConfigError(
            f"These packs can't be read as one, since a meta column has two types: {error}"
        ) from None
    return shared_table(joined.column_names, joined.columns)


def _joined_extents(
    column: str, opened: Sequence[Pack], rows: np.ndarray | None, files_before: int
) -> Extents:
    parts = []
    for pack in opened:
        part = pack.reader.extents.get(column)
        if part is None:
            part = Extents(np.full(len(pack), -1, np.int32), *np.zeros((2, len(pack)), np.int64))
        elif files_before:
            part = part._replace(file=np.where(part.file < 0, -1, part.file + files_before))
        parts.append(part)
        files_before += len(pack.reader.files)
    joined = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    return Extents(*(shared_array(array if rows is None else array[rows]) for array in joined))


def _joined_groups(column: str, opened: Sequence[Pack], rows: np.ndarray | None) -> GroupTable:
    parts = [pack.reader.groups.get(column) or GroupTable.of_raw(len(pack)) for pack in opened]
    joined = GroupTable.joined(parts)
    return joined if rows is None else joined.take(rows)


def _stored_sizes(reader: RowReader) -> StoredSizes | None:
    if not reader.groups:
        return None
    total, group = np.zeros((2, len(reader.ids)), np.int64)
    for name, extents in reader.extents.items():
        sizes = extents.rows * reader.row_bytes(name)
        if table := reader.groups.get(name):
            coded, counts = table.file_sizes(extents.rows)
            sizes = np.where(table.codec >= 0, coded, sizes)
            group += coded // np.maximum(counts, 1)
        total += sizes
    return StoredSizes(shared_array(total), shared_array(group))
