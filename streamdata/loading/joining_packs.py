"""Several packs as one: their names, the fields that they have together, and one index."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdata import packs
from streamdata.batch.axes import usual_axes
from streamdata.config import Config
from streamdata.errors import ConfigError
from streamdata.format import Array, Audio, Field, Frames, Schema, index
from streamdata.format.columns import sizes_text
from streamdata.layouts.group_table import GroupJoiner, GroupTable
from streamdata.layouts.locations import Extents, Locations, source_of
from streamdata.packs import Pack, Url
from streamdata.planning.selection import PACK
from streamdata.stages import Resample
from streamdata.storage.kept import Kept

Sources = Url | Pack | Sequence[Url | Pack] | Mapping[str, Url | Pack]


class JoinedPacks:
    """Their samples lie end to end. `names` is empty unless the packs were given as a dict."""

    def __init__(self, sources: Sources, options: Mapping[str, Any]) -> None:
        self.names = list(sources) if isinstance(sources, Mapping) else []
        for name in self.names:
            if not (isinstance(name, str) and name):
                raise ConfigError(f"A pack is named {name!r}. Give each a name as text.")
        self.packs = [
            pack if isinstance(pack, Pack) else packs.open(pack, **options)
            for pack in packs_in(sources)
        ]
        if not self.packs:
            raise ConfigError("Give at least one pack.")
        self.known = {name: field for pack in self.packs for name, field in pack.schema.items()}
        own = [pack.reader.kept for pack in self.packs]
        key = " ".join(one.key for one in own if one.key) if all(one.key for one in own) else None
        together = Kept(key, sum(map(len, self.packs)), any(one.is_large for one in own))
        self._kept = own[0] if len(own) == 1 else together

    def label(self, at: int) -> str:
        """What an error calls a pack."""
        url = self.packs[at].url
        return f"{self.names[at]!r} ({url})" if self.names else url

    # Fields

    def schema(self, names: Iterable[str], config: Config) -> Schema:
        """These fields, each in a form that holds its samples of all packs."""
        return Schema({name: self._field(name, config) for name in names})

    def _field(self, name: str, config: Config) -> Field:
        """It has no codec: the reader knows that of each sample."""
        held = {at: pack.schema[name] for at, pack in enumerate(self.packs) if name in pack.schema}
        first, *others = held
        optional = len(held) < len(self.packs) or any(one.optional for one in held.values())
        plain = {
            at: dataclasses.replace(one, optional=optional, codec=None) for at, one in held.items()
        }
        field = plain[first]
        for at in others:
            if (wider := _holding_both(field, plain[at])) is None:
                raise ConfigError(
                    f"Field {name!r} is {held[first]} in {self.label(first)}, but {held[at]} in "
                    f"{self.label(at)}. Pack them alike, leave it out with `exclude`, or serve "
                    f"them apart: open one with rename={{{name!r}: '{name}_2'}}."
                )
            field = wider
        if isinstance(field, Audio) and len(set(plain.values())) > 1:
            self._require_one_rate(name, list(held), config)
        return field

    def _require_one_rate(self, name: str, holders: list[int], config: Config) -> None:
        resampled = [s.sources().values() for s in config.stages if isinstance(s, Resample)]
        kept_apart = {PACK, f"{name}_rate"} & set(config.batch_by or ())
        if name in config.sample_rate or kept_apart or any(name in keys for keys in resampled):
            return
        found: dict[int, int] = {}  # for each rate, a pack that has it
        for at in holders:
            pack = self.packs[at]
            rate = getattr(pack.schema[name], "rate", None)
            rates = [rate] if rate else _rates(pack, f"{name}_rate")
            found = dict.fromkeys(rates, at) | found
        for (rate, at), (other, there) in combinations(sorted(found.items()), 2):
            if at != there:
                raise ConfigError(
                    f"Field {name!r} has {rate} Hz in {self.label(at)}, but {other} Hz in "
                    f"{self.label(there)}. Choose one, as in sample_rate={{{name!r}: {rate}}}."
                )

    # The index

    def table(self, schema: Schema) -> tuple[pa.Table, Kept]:
        """One index, and what is kept of it."""
        if len(self.packs) == 1 and not self.names:
            return self.packs[0].index, self._kept
        kept = self._kept.under(self.names, schema.to_json())
        return pa.table(kept.joined("index", partial(self._table_parts, schema))), kept

    def _table_parts(self, schema: Schema) -> Iterator[dict[str, Any]]:
        optional = {n for one in self._schemas(schema) for n, f in one.items() if f.optional}
        tables = [_completed(pack, schema, optional) for pack in self.packs]
        own = [table[PACK] for table in tables if PACK in table.column_names]
        for at, name in enumerate(self.names if all(map(index.is_text, own)) else ()):
            if PACK not in tables[at].column_names:
                tables[at] = tables[at].append_column(PACK, pa.repeat(name, len(tables[at])))
        try:
            joined = pa.concat_tables(tables, promote_options="permissive")
        except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
            raise ConfigError(self._two_types(tables) or f"The indexes differ: {error}") from None
        for piece in self._kept.pieces():
            yield dict(zip(joined.column_names, joined[piece].columns, strict=True))

    def _schemas(self, schema: Schema) -> list[Schema]:
        return [schema, *(pack.schema for pack in self.packs)]

    def _two_types(self, tables: list[pa.Table]) -> str | None:
        for (at, one), (there, other) in combinations(enumerate(tables), 2):
            for name in (name for name in one.column_names if name in other.column_names):
                try:
                    pair = [one.select([name]), other.select([name])]
                    pa.concat_tables(pair, promote_options="permissive")
                except (pa.ArrowTypeError, pa.ArrowInvalid):
                    return (
                        f"The column {name!r} has two types: {one[name].type} in {self.label(at)}, "
                        f"and {other[name].type} in {self.label(there)}. Open one with "
                        f"rename={{{name!r}: '{name}_2'}}."
                    )
        return None

    # Where the rows lie

    def locations(self, schema: Schema) -> Locations:
        readers = [pack.reader for pack in self.packs]
        sources = map(source_of, schema.columns)
        in_place = [name for name in sources if any(name in one.extents for one in readers)]
        coded = [name for name in schema.columns if any(name in one.groups for one in readers)]
        return Locations(
            [file for reader in readers for file in reader.files],
            {name: self._extents(name) for name in [*schema.columns, *in_place]},
            {name: self._groups(name) for name in coded},
        )

    def _extents(self, column: str) -> Extents:
        def parts() -> Iterator[dict[str, np.ndarray]]:
            files_before = 0
            for pack in self.packs:
                nothing = (np.broadcast_to(n, len(pack)) for n in (np.int32(-1), 0, 0))
                own = pack.reader.extents.get(column) or Extents(*nothing)
                for at in self._kept.pieces(len(pack)):
                    file, offset, rows = (array[at] for array in own)
                    file = np.where(file < 0, file, file + files_before)
                    yield {"file": file, "offset": offset, "rows": rows}
                files_before += len(pack.reader.files)

        if len(self.packs) == 1:
            return self.packs[0].reader.extents[column]
        return Extents(**self._kept.joined(("extents", column), parts))

    def _groups(self, column: str) -> GroupTable:
        tables = [p.reader.groups.get(column) or GroupTable.of_raw(len(p)) for p in self.packs]
        if len(tables) == 1:
            return tables[0]
        codecs = tuple(dict.fromkeys(codec for table in tables for codec in table.codecs))
        has_spans = any(table.spans for table in tables)
        arrays = self._kept.joined(
            ("groups", column), lambda: map(GroupJoiner(codecs, has_spans).arrays, tables)
        )
        return GroupTable.of_arrays(codecs, arrays)


def _rates(pack: Pack, column: str) -> list[int]:
    return pack.reader.kept.distinct(column, pack.index[column]).drop_null().to_pylist()


def packs_in(sources: Sources) -> list[Url | Pack]:
    if isinstance(sources, str | os.PathLike | Pack):
        return [sources]
    return list(sources.values() if isinstance(sources, Mapping) else sources)


def _holding_both(one: Field, other: Field) -> Field | None:
    """A field in which the sizes or the rate that differ are free; None if there is none."""
    if one == other:
        return one
    if isinstance(one, Audio) and isinstance(other, Audio):
        return dataclasses.replace(one, rate=None) if one.channels == other.channels else None
    if not (isinstance(one, Frames | Array) and isinstance(other, type(one))):
        return None
    if one.dtype != other.dtype or len(one.shape) != len(other.shape):
        return None
    shape = tuple(a if a == b else None for a, b in zip(one.shape, other.shape, strict=True))
    if isinstance(one, Array):
        fits = None not in shape[1:]
    else:  # Stages go by the axes, so a free size must not make a picture of something else.
        fits = usual_axes(one.shape) == usual_axes(other.shape) == usual_axes(shape)
        fits = fits or shape in (one.shape, other.shape)
    return dataclasses.replace(one, shape=shape) if fits else None


def _completed(pack: Pack, schema: Schema, optional: set[str]) -> pa.Table:
    """A pack's index, with what its own schema fixes but the joined one lets differ by sample."""
    table, added = pack.index, {}
    for name, field in pack.schema.items():
        own, joined = pack.schema.columns[name], schema.get(name)
        if name in optional and own.count == "source_frames":
            added[f"{name}_rows"] = table["source_frames"]
        if joined and schema.columns[name].varies and not own.varies:
            absent = pack.reader.extents[name].file < 0
            added[own.sizes_column] = pc.if_else(absent, None, sizes_text(own.shape))
        if isinstance(field, Audio) and isinstance(joined, Audio) and field.rate != joined.rate:
            absent = pack.reader.extents[name].file < 0
            added[f"{name}_rate"] = pc.if_else(absent, None, field.rate)
    # A meta column must not pass for what the index says of a field.
    hidden = schema.index_columns.keys() - pack.schema.index_columns.keys() | added.keys()
    table = table.drop_columns(sorted(hidden & set(table.column_names)))
    for name, column in added.items():
        table = table.append_column(name, column)
    return table
