"""Checking every byte of a pack."""

import contextlib
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from streamdata.errors import DamageError, MissingFileError, PackError
from streamdata.format import Encoded, Schema, checksums, index, manifest
from streamdata.format.manifest import Manifest, Shard
from streamdata.format.npy import MAX_HEADER_BYTES
from streamdata.layouts import npy_column, tar_scan
from streamdata.layouts.blueprint import Blueprint, Literal, Part, data_files
from streamdata.layouts.locations import listed, native_locations
from streamdata.layouts.shards import LAYOUTS, read_shard_index
from streamdata.layouts.tar_digest import TarDigest
from streamdata.packs import other_formats
from streamdata.packs.reading.pack import Url, external_store, read_index, read_manifest
from streamdata.packs.writing.index_assembly import assemble_index
from streamdata.storage import File, Store
from streamdata.threads import in_parallel

_MISSING, _WRONG_DIGEST = "is missing", "does not match its digest"
_CHANGED = "has changed since it was indexed"


class Damage(NamedTuple):
    file: str  # its name in the manifest
    cause: str  # continues a sentence that begins with the file
    samples: Sequence[str] = ()


@dataclass
class Findings:
    samples: int
    files: int
    size: int
    damage: list[Damage] = field(default_factory=list)
    unchecked: str = ""  # what has no checksums, if anything
    repaired: list[str] = field(default_factory=list)
    inspection: "Inspection | None" = None  # for repair; only packs of our own format have one


def verify(
    url: Url,
    *,
    storage_options: Mapping[str, Any] | None = None,
    allow_external: bool = False,
    progress: bool = False,
) -> Findings:
    """Read the whole pack. Damage is returned; a manifest that can't be trusted is an error."""
    store = Store(url, storage_options)
    document = read_manifest(store)[1]
    if other := other_formats.described_by(document):
        return other.verify(store, document)
    described = manifest.parse_manifest(document, store.path(manifest.NAME))
    external = external_store(store, described, allow_external, storage_options)
    return Inspection(store, described, external, progress=progress).findings


class Inspection:
    """One pass over a pack of our own format. Files in `intact` are not read again."""

    def __init__(
        self,
        store: Store,
        described: Manifest,
        external: Store,
        *,
        progress: bool,
        intact: Container[str] = (),
    ) -> None:
        self.store, self.manifest, self.external = store, described, external
        self._schema, self._intact, self.progress = described.pack_schema, intact, progress
        if sum(shard.samples for shard in described.shards if not shard.side) != described.samples:
            raise PackError(
                f"{store.path(manifest.NAME)} is malformed: its shards do not add up to its "
                "samples. Restore it from a copy."
            )
        entries = [*described.files.values(), *described.external_files.values()]
        size = sum(entry.size for entry in entries)
        self.findings = Findings(described.samples, len(entries), size, inspection=self)
        found = self.findings.damage

        self.tables: dict[str, pa.Table] = {}  # of the shards whose rows are known, by name
        checks = in_parallel(self._check_shard, described.shards, bar="shard" if progress else "")
        for shard, (table, damage) in zip(described.shards, checks, strict=True):
            found += damage
            self.tables |= {} if table is None else {shard.name: table}
        in_shards = {name for shard in described.shards for name in self.files_of(shard)}
        for name in sorted(described.files.keys() - in_shards - {described.index}):
            found += self._check_file(name)
        if described.external_files:
            self.findings.unchecked = "Other people's tars have no checksums"
            self._check_foreign_tars()
        self.stored: pa.Table | None = None
        found += self._check_index()

    def files_of(self, shard: Shard) -> list[str]:
        """The shard's data files, then its own indexes."""
        layouts = self.manifest.layouts
        data = [name for layout in layouts for name in data_files(shard, self._schema, layout)]
        return data + [LAYOUTS[layout].index_file(shard) for layout in layouts]

    def blueprint(self, shard: Shard) -> Blueprint | None:
        """From the first of the shard's own indexes that is intact."""
        for layout in self.manifest.layouts:
            file = listed(self.manifest.files, LAYOUTS[layout].index_file(shard), self.store)
            with contextlib.suppress(DamageError, MissingFileError):
                rows = read_shard_index(self.store, file)
                return Blueprint(shard, rows, self._schema, self.manifest.layouts)
        return None

    def assembled(self) -> pa.Table | None:
        """The index that the shards' own indexes make, unless one of them is lost."""
        shards = self.manifest.shards
        if len(self.tables) < len(shards):
            return None
        pairs = ((shard, self.tables[shard.name]) for shard in shards)
        return assemble_index(pairs, self._schema, self.manifest.layouts)

    def _check_shard(self, shard: Shard) -> tuple[pa.Table | None, list[Damage]]:
        plan, names = self.blueprint(shard), self.files_of(shard)
        parts = plan.files if plan else {}
        damage = [found for name in names for found in self._check_file(name, parts.get(name, ()))]
        if plan is None and not any(found.file == names[-1] for found in damage):
            damage.append(Damage(names[-1], "does not describe this shard's samples"))
        return plan and plan.table, damage

    def _check_file(self, name: str, parts: Sequence[Part] = ()) -> list[Damage]:
        file = listed(self.manifest.files, name, self.store)
        return [] if name in self._intact else list(check_file(self.store, file, parts))

    def _check_foreign_tars(self) -> None:
        tables = defaultdict(list)
        for shard in self.manifest.shards:
            if shard.external and shard.name in self.tables:
                tables[shard.external].append(self.tables[shard.name])

        def check(name: str) -> list[Damage]:
            file = listed(self.manifest.external_files, name, self.store)
            return list(_check_foreign(self.external, file, tables[name], self._schema))

        names = list(self.manifest.external_files)
        for damage in in_parallel(check, names, bar="tar" if self.progress else ""):
            self.findings.damage += damage

    def _check_index(self) -> Iterator[Damage]:
        name, described = self.manifest.index, self.manifest
        if damage := self._check_file(name):
            yield from damage
            return
        try:
            stored = read_index(self.store, described)
            table = index.checked(stored.table(private=True), self._schema, self.store.url)
            for layout in described.layouts:
                native_locations(described, stored, table, layout, self.store, self.external)
        except DamageError as error:
            yield Damage(name, f"can't be opened ({str(error).partition('. Run')[0]})")
            return
        self.stored = table
        yield from repeated_ids(table["sample_id"], name)
        if (expected := self.assembled()) is not None:
            yield from _disagreements(table, expected, name)


def check_file(store: Store, file: File, parts: Sequence[Part]) -> Iterator[Damage]:
    """Compare a file with its parts and its digest, reading it once, a block at a time."""
    try:
        size, stream = store.size(file.name), store.open(file.name)
    except MissingFileError:
        yield Damage(file.name, _MISSING, _samples(parts))
        return
    state = xxhash.xxh3_128()

    def read(count: int) -> bytes:
        state.update(data := stream.read(count))
        return data

    def is_intact(part: Part) -> bool:
        if isinstance(part, Literal):
            return read(len(part.data)) == part.data
        found = "".join(checksums.block_checksums(read(size)) for _, size, _ in part.blocks())
        return found == part.checksums

    with stream:
        try:
            wrong = [part for part in parts if not is_intact(part)]
            surplus = sum(map(len, iter(lambda: read(1 << 20), b"")))
        except OSError as error:
            yield Damage(file.name, f"can't be read ({error.strerror})", _samples(parts))
            return
    if size != file.size:
        yield Damage(file.name, _wrong_size(size, file), _samples(wrong))
    elif state.hexdigest() != file.digest:
        yield Damage(file.name, _WRONG_DIGEST, _samples(wrong))
    elif wrong or (parts and surplus):
        yield Damage(file.name, "disagrees with the shard's own index", _samples(wrong))


def _wrong_size(size: int, file: File) -> str:
    return f"has {size:,} bytes, but should have {file.size:,}"


def _samples(parts: Sequence[Part]) -> list[str]:
    return list(dict.fromkeys(part.sample for part in parts if part.sample is not None))


def _check_foreign(
    store: Store, file: File, tables: Sequence[pa.Table], schema: Schema
) -> Iterator[Damage]:
    """Each array must still be the end of a member, after the header that it was indexed with."""
    awaited = defaultdict(list)
    for table in tables:
        for name, column in schema.columns.items():
            if (offsets := index.offset_column("tar", name)) in table.column_names:
                cells = (table[c].to_pylist() for c in ("sample_id", offsets, column.count))
                for sample_id, offset, rows in zip(*cells, strict=True):
                    if offset is not None and rows is not None:
                        awaited[offset + rows * column.row_bytes].append((sample_id, name, offset))

    def begins_right(stream: BinaryIO, start: int, name: str, offset: int) -> bool:
        if isinstance(schema[schema.columns[name].field], Encoded):
            return start == offset
        stream.seek(start)
        try:
            header = npy_column.check_header(
                stream.read(MAX_HEADER_BYTES), schema.columns[name], name
            )
        except DamageError:
            return False
        return start + header[1] == offset

    cause = ""
    try:
        if (size := store.size(file.name)) != file.size:
            cause = _wrong_size(size, file)
        with store.open(file.name) as stream:
            digest = TarDigest(stream, size)
            for member in tar_scan.members(stream, size, "it"):
                digest.add(member)
                _, start, length = member
                if start is not None and (arrays := awaited.get(start + length)):
                    arrays[:] = [a for a in arrays if not begins_right(stream, start, *a[1:])]
            if file.digest not in (None, digest.finish()):
                cause = cause or _CHANGED
    except MissingFileError:
        cause = _MISSING
    except DamageError as error:
        cause = cause or str(error).removeprefix("it ").rstrip(".")
    lost = list(dict.fromkeys(array[0] for arrays in awaited.values() for array in arrays))
    if cause or lost:
        yield Damage(file.name, cause or _CHANGED, lost)


def repeated_ids(ids: pa.ChunkedArray, name: str) -> Iterator[Damage]:
    counts = pc.value_counts(ids)
    if len(counts) < len(ids):
        repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        yield Damage(name, "holds an id twice", repeated.to_pylist())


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
