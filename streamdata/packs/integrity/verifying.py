"""Checking every byte of a pack."""

import contextlib
import itertools
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdata.errors import DamageError, MissingFileError, PackError
from streamdata.format import index, manifest
from streamdata.format.id_hashes import IdHashes
from streamdata.format.manifest import IndexPart, Shard
from streamdata.layouts import layouts_of
from streamdata.layouts.base import Inspection, PackFolder
from streamdata.layouts.blueprint import Blueprint, Damage, check_file, repeated_ids
from streamdata.layouts.shards import ShardLayout, blueprint_of, read_part, read_shard_index
from streamdata.packs.integrity.sources import verify_sources
from streamdata.packs.reading.pack import Pack, Url
from streamdata.packs.writing.index_assembly import Numbered, ShardTables, Sides


@dataclass
class Findings:
    samples: int
    files: int
    size: int
    damage: list[Damage]
    unchecked: str  # what has no checksums, if anything
    indexes: "Indexes | None"  # for repair; only packs of our own format have them
    repaired: list[str] = field(default_factory=list)


def verify(
    url: Url,
    *,
    storage_options: Mapping[str, Any] | None = None,
    allow_external: bool = False,
    progress: bool = False,
    intact: Container[str] = (),
) -> Findings:
    """Read the whole pack, but for the files in `intact`.

    Damage is returned; a manifest that can't be trusted is an error.
    """
    folder = PackFolder(url, storage_options, allow_external)
    layouts = [layout(folder) for layout in layouts_of(folder).values()]
    described = layouts[0].manifest
    if sum(shard.samples for shard in described.shards if not shard.side) != described.samples:
        raise PackError(
            f"{folder.store.path(manifest.NAME)} is malformed: its shards do not add up to its "
            "samples. Restore it from a copy."
        )
    own = [layout for layout in layouts if isinstance(layout, ShardLayout)]
    indexes = Indexes(own) if own else None
    inspection = Inspection(indexes.blueprint if indexes else lambda _: None, intact, progress)
    damage = [found for layout in layouts for found in layout.verify(inspection)]
    damage += indexes.verify() if indexes else ()
    sizes = [entry.size for entry in described.all_files.values()]
    unchecked = "".join(layout.unchecked for layout in layouts)
    if indexes and not damage and any(name.startswith("@source.") for name in indexes.names):
        damage, of_sources = verify_sources(Pack(layouts[0]).reader, progress)
        unchecked = unchecked or of_sources
    return Findings(described.samples, len(sizes), sum(sizes), damage, unchecked, indexes)


class Indexes:
    """What the layouts of a pack share: its Parquet index, and the shards' own that make it."""

    def __init__(self, layouts: Sequence[ShardLayout]) -> None:
        self.layouts, first = layouts, layouts[0]
        self.store, self.manifest, self.schema = first.store, first.manifest, first.schema
        self.tables = ShardTables(self.schema, self.manifest.layouts)  # those that are known
        self.names: list[str] = []  # of the index's columns, once it has been verified

    def files_of(self, shard: Shard) -> list[str]:
        return [name for layout in self.layouts for name in layout.files_of(shard, self.schema)]

    def blueprint(self, shard: Shard) -> Blueprint | None:
        """From the first of the shard's own indexes that is intact."""
        for layout in self.layouts:
            file = layout.file(layout.index_file(shard))
            with contextlib.suppress(DamageError, MissingFileError):
                plan = blueprint_of(shard, read_shard_index(self.store, file), self.layouts)
                if shard not in self.tables:
                    self.tables.add(shard, plan.table)
                return plan
        return None

    def parts(self) -> Iterator[tuple[IndexPart, int]]:
        """Each file of the index, and the place of its first sample."""
        parts = self.manifest.index_files
        return zip(parts, itertools.accumulate((p.samples for p in parts), initial=0), strict=False)

    def can_assemble(self, start: int, count: int) -> bool:
        """Whether the shards' own indexes that these rows need are all known."""
        return all(shard in self.tables for shard in self._needed(start, count))

    def assembled(self, start: int, count: int) -> pa.Table:
        """These rows of the index, as the shards' own indexes give them."""
        own, columns = self._holding(start, count), self.tables.columns(self._needed(start, count))
        rows = index.concatenate([columns, *self.tables.rows(own)], self.schema)
        rows = rows.slice(start - self._edges[own[0][0]], count) if own else rows
        return self._sides.joined(rows, start)

    def _holding(self, start: int, count: int) -> Numbered:
        shards, edges = self.manifest.shards, self._edges
        places = np.flatnonzero((edges[:-1] < start + count) & (edges[1:] > start)).tolist()
        return [(place, shards[place]) for place in places if not shards[place].side]

    def _needed(self, start: int, count: int) -> list[Shard]:
        """A side shard's rows find their places by the ids of all samples."""
        if any(shard.side for shard in self.manifest.shards):
            return self.manifest.shards
        return [shard for _, shard in self._holding(start, count)]

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.cumsum([0, *(0 if s.side else s.samples for s in self.manifest.shards)])

    @cached_property
    def _sides(self) -> Sides:
        shards = self.manifest.shards
        ids = self.tables.ids(shard for shard in shards if not shard.side)
        return Sides(self.tables, list(enumerate(shards)), ids)

    def verify(self) -> Iterator[Damage]:
        """Check the files that belong to no shard. Call it after the layouts' `verify`."""
        file, seen = self.layouts[0].file, IdHashes()
        known = {name for shard in self.manifest.shards for name in self.files_of(shard)}
        known |= {part.name for part in self.manifest.index_files}
        for other in sorted(self.manifest.files.keys() - known):
            yield from check_file(self.store, file(other))
        for part, start in self.parts():
            if damage := list(check_file(self.store, file(part.name))):
                yield from damage
                continue
            try:
                table = self._opened(part)
            except DamageError as error:
                yield Damage(part.name, f"can't be opened ({str(error).partition('. Run')[0]})")
                continue
            self.names, ids = table.column_names, table["sample_id"].to_pylist()
            again = pa.array(seen.among(ids), table["sample_id"].type)
            yield from repeated_ids(
                pa.chunked_array([*table["sample_id"].chunks, again]), part.name
            )
            seen = seen.plus(ids)
            if self.can_assemble(start, part.samples):
                yield from _disagreements(table, self.assembled(start, part.samples), part.name)
            del table, ids  # before the next part is read

    def _opened(self, part: IndexPart) -> pa.Table:
        """A file of the index, which has passed the checks of a reader."""
        stored = read_part(self.store, self.manifest, part)
        table = index.checked(stored.table(private=True), self.schema, self.store.url)
        for layout in self.layouts:
            layout.locations(stored, table)
        return table


def _disagreements(stored: pa.Table, expected: pa.Table, name: str) -> Iterator[Damage]:
    wrong, columns = np.zeros(len(stored), bool), []
    for column in dict.fromkeys([*expected.column_names, *stored.column_names]):
        pair = (t[column] if column in t.column_names else None for t in (stored, expected))
        if (differing := _differing(len(stored), *pair)).any():
            wrong |= differing
            columns.append(column)
    if columns:
        cause = f"disagrees with the shards' own indexes in {', '.join(map(repr, columns))}"
        yield Damage(name, cause, expected["sample_id"].filter(wrong).to_pylist())


def _differing(rows: int, *pair: pa.ChunkedArray | None) -> np.ndarray:
    """Cell by cell. A column that is absent is all null, and NaN equals NaN."""
    one, other = (pa.chunked_array([pa.nulls(rows)]) if c is None else c for c in pair)
    blank = [column.is_null(nan_is_null=True).to_numpy() for column in (one, other)]
    try:
        equal = pc.fill_null(pc.equal(one, other), False).to_numpy()
    except pa.ArrowException:  # Their types differ.
        equal = False
    return ~(equal | (blank[0] & blank[1]))
