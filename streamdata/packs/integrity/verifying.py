"""Checking every byte of a pack."""

import contextlib
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdata.errors import DamageError, MissingFileError, PackError
from streamdata.format import index, manifest
from streamdata.format.manifest import Shard
from streamdata.layouts import layouts_of
from streamdata.layouts.base import Inspection, PackFolder
from streamdata.layouts.blueprint import Blueprint, Damage, check_file, repeated_ids
from streamdata.layouts.shards import ShardLayout, blueprint_of, read_index, read_shard_index
from streamdata.packs.integrity.sources import verify_sources
from streamdata.packs.reading.pack import Pack, Url
from streamdata.packs.writing.index_assembly import assemble_index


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
        self.tables: dict[str, pa.Table] = {}  # of the shards whose rows are known, by name
        self.stored: pa.Table | None = None  # the Parquet index, once it has been verified

    @property
    def names(self) -> list[str]:
        """Of the verified index's columns."""
        return [] if self.stored is None else self.stored.column_names

    def files_of(self, shard: Shard) -> list[str]:
        return [name for layout in self.layouts for name in layout.files_of(shard, self.schema)]

    def blueprint(self, shard: Shard) -> Blueprint | None:
        """From the first of the shard's own indexes that is intact."""
        for layout in self.layouts:
            file = layout.file(layout.index_file(shard))
            with contextlib.suppress(DamageError, MissingFileError):
                plan = blueprint_of(shard, read_shard_index(self.store, file), self.layouts)
                self.tables[shard.name] = plan.table
                return plan
        return None

    def assembled(self) -> pa.Table | None:
        """The index that the shards' own indexes make, unless one of them is lost."""
        shards = self.manifest.shards
        if len(self.tables) < len(shards):
            return None
        pairs = ((shard, self.tables[shard.name]) for shard in shards)
        return assemble_index(pairs, self.schema, self.manifest.layouts)

    def verify(self) -> Iterator[Damage]:
        """Check the files that belong to no shard. Call it after the layouts' `verify`."""
        name, file = self.manifest.index, self.layouts[0].file
        in_shards = {name for shard in self.manifest.shards for name in self.files_of(shard)}
        for other in sorted(self.manifest.files.keys() - in_shards - {name}):
            yield from check_file(self.store, file(other))
        if damage := list(check_file(self.store, file(name))):
            yield from damage
            return
        try:
            stored = read_index(self.store, self.manifest)
            table = index.checked(stored.table(private=True), self.schema, self.store.url)
            for layout in self.layouts:
                layout.locations(stored, table)
        except DamageError as error:
            yield Damage(name, f"can't be opened ({str(error).partition('. Run')[0]})")
            return
        self.stored = table
        yield from repeated_ids(table["sample_id"], name)
        if (expected := self.assembled()) is not None:
            yield from _disagreements(table, expected, name)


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
