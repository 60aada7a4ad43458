"""Rebuilding a pack's damaged files from what is left.

A data file is only ever replaced by the very bytes that the manifest's digest names, and by a
rename, so a reader that has the old file mapped is not disturbed.
"""

import contextlib
from collections.abc import Container, Iterator, Sequence
from typing import Any, BinaryIO

import pyarrow as pa

from streamdata.errors import DamageError, MissingFileError, PackError
from streamdata.format import Row, checksums, index, manifest
from streamdata.format.manifest import FileEntry, Shard
from streamdata.layouts import memmap, npy_column, tar, tar_scan
from streamdata.layouts.blueprint import (
    Blueprint,
    Literal,
    Payload,
    columns_of,
    data_files,
    placed,
)
from streamdata.packs.integrity.verifying import Findings, Inspection, verify
from streamdata.packs.reading.pack import Url
from streamdata.packs.writing.transaction import Transaction
from streamdata.storage import Store
from streamdata.threads import in_parallel


def repair(url: Url, **options: Any) -> Findings:
    """`verify` the pack, rebuild what can be rebuilt, and return the damage that remains."""
    findings = verify(url, **options)
    before, damaged = findings.inspection, {damage.file for damage in findings.damage}
    if before is None or not damaged:
        return findings
    store, described, progress = before.store, before.manifest, before.progress

    with Transaction(store, "append") as transaction:
        if transaction.base is None or transaction.base.to_bytes() != described.to_bytes():
            raise PackError(f"Another writer changed {store.url} meanwhile. Run this again.")
        shards = [s for s in described.shards if damaged.intersection(before.files_of(s))]
        rebuilt: dict[str, FileEntry] = {}
        for files in in_parallel(
            lambda shard: _repair_shard(before, shard, damaged),
            shards,
            bar="shard" if progress else "",
        ):
            rebuilt |= files
        repaired, after = list(rebuilt), described
        if described.index in damaged or any(described.files[n] != e for n, e in rebuilt.items()):
            table = before.assembled()
            if table is not None and described.index in damaged:
                repaired.append(described.index)
            if (table := before.stored if table is None else table) is not None:
                schema = described.pack_schema
                table = index.checked(table, schema, store.url)
                after = transaction.commit(schema, described.layouts, table, [], rebuilt, {})
    intact = described.files.keys() - damaged
    findings = Inspection(store, after, before.external, progress=progress, intact=intact).findings
    findings.repaired = repaired
    return findings


def _repair_shard(pack: Inspection, shard: Shard, damaged: Container[str]) -> dict[str, FileEntry]:
    """Rebuild the shard's damaged files, and return the entries of those that were."""
    plan, indexes = pack.blueprint(shard), pack.files_of(shard)[-len(pack.manifest.layouts) :]
    if recovered := plan is None:
        try:
            rows = _recover_rows(pack, shard, damaged)
            plan = Blueprint(shard, rows, pack.manifest.pack_schema, pack.manifest.layouts)
        except (PackError, *index.BAD_ROWS):
            return {}
        pack.tables[shard.name] = plan.table
    rebuilt = {}
    for name in filter(damaged.__contains__, pack.files_of(shard)):
        # Recovered rows may spell a cell differently, so their index gets a digest of its own.
        wanted = None if recovered and name in indexes else pack.manifest.files[name]
        with contextlib.suppress(DamageError):
            rebuilt[name] = _rebuild(pack.store, plan, name, wanted)
    return rebuilt


def _rebuild(store: Store, plan: Blueprint, name: str, wanted: FileEntry | None) -> FileEntry:
    with contextlib.ExitStack() as stack:
        copies: dict[tuple[str, str], list[tuple[BinaryIO, int]]] = {}
        for source, parts in plan.files.items():
            with contextlib.suppress(MissingFileError):
                stream = stack.enter_context(store.open(source))
                for at, part in placed(parts):
                    if isinstance(part, Payload):
                        copies.setdefault(part[:2], []).append((stream, at))
        upload = stack.enter_context(store.create(name))  # An error discards it.
        for part in plan.files[name]:
            if isinstance(part, Literal):
                upload.file.write(part.data)
            else:
                upload.file.writelines(_intact_blocks(part, copies.get(part[:2], [])))
        upload.file.seek(0)
        digest = checksums.stream_digest(upload.file)
        entry = FileEntry(size=upload.file.tell(), digest=digest)
        if wanted not in (None, entry):
            raise DamageError(f"{name} can't be made again as it was.")
        return entry


def _intact_blocks(array: Payload, copies: Sequence[tuple[BinaryIO, int]]) -> Iterator[bytes]:
    """Each block from whichever layout still has it."""
    for start, size, expected in array.blocks():
        for stream, offset in copies:
            with contextlib.suppress(OSError):  # A bad sector is one more damaged copy.
                stream.seek(offset + start)
                if checksums.block_checksums(block := stream.read(size)) == expected:
                    yield block
                    break
        else:
            raise DamageError(f"No layout has {array.column!r} of {array.sample!r} intact.")


def _recover_rows(pack: Inspection, shard: Shard, damaged: Container[str]) -> list[Row]:
    """The rows of a shard that has lost its own indexes. Only intact data gets new checksums."""
    schema = pack.manifest.pack_schema
    intact = [
        layout
        for layout in pack.manifest.layouts
        if not any(name in damaged for name in data_files(shard, schema, layout))
    ]
    if "tar" in intact and not shard.external:
        return list(_rows_in_tar(pack, shard))
    if not intact or shard.side or pack.stored is None or pack.manifest.index in damaged:
        raise DamageError(f"Nothing else describes {shard.name}.")
    return _rows_in_index(pack, shard, pack.stored)


def _rows_in_tar(pack: Inspection, shard: Shard) -> Iterator[Row]:
    schema, name, sums = pack.manifest.pack_schema, tar.data_file(shard), dict[str, str]()
    kinds = {tar.member_suffix(schema, column): column for column in columns_of(shard, schema)}
    with pack.store.open(name) as stream:
        for member in tar_scan.members(stream, pack.manifest.files[name].size, name):
            suffix = member.name.partition(".")[2]
            stream.seek(member.offset or 0)
            if suffix == "json":
                text = stream.read(min(member.size, manifest.MAX_JSON_BYTES))
                cells = tar.row_of(manifest.parse_json(text, name))
                yield dict.fromkeys(schema.index_columns) | cells | {"@checksums": sums}
                sums = {}
            else:
                header = stream.read(npy_column.HEADER_BYTES * tar.is_npy(schema, kinds[suffix]))
                sums[kinds[suffix].name] = _checksums(stream, member.size - len(header))


def _rows_in_index(pack: Inspection, shard: Shard, stored: pa.Table) -> list[Row]:
    schema, shards = pack.manifest.pack_schema, pack.manifest.shards
    number = shards.index(shard)
    first = sum(earlier.samples for earlier in shards[:number] if not earlier.side)
    full = stored.slice(first, shard.samples).to_pylist()
    rows: list[Row] = [
        dict.fromkeys(schema.index_columns)
        | {name: cell for name, cell in cells.items() if cell is not None and name[:1] != "@"}
        | (tar.nonfinite_note(cells) if "tar" in pack.manifest.layouts else {})
        | {"@checksums": {}}
        | ({"@offsets": {}} if shard.external else {})
        for cells in full
    ]
    for column in columns_of(shard, schema):
        place = index.shard_column(column.field)
        holders = [pair for pair in zip(rows, full, strict=True) if pair[1][place] == number]
        if shard.external:
            for row, cells in holders:
                row["@offsets"][column.name] = cells[index.offset_column("tar", column.name)]
            continue
        for row, cells in holders:
            row |= {name: cells[name] for name in column.coded_columns()}
        name = memmap.data_file(shard, column)
        sizes = [column.stored_bytes(row) for row, _ in holders]
        if npy_column.HEADER_BYTES + sum(sizes) != pack.manifest.files[name].size:
            raise DamageError(f"The index no longer describes all of {name}.")
        with pack.store.open(name) as stream:
            stream.seek(npy_column.HEADER_BYTES)
            for (row, _), size in zip(holders, sizes, strict=True):
                row["@checksums"][column.name] = _checksums(stream, size)
    return rows


def _checksums(stream: BinaryIO, size: int) -> str:
    steps = (min(checksums.BLOCK, size - at) for at in range(0, size, checksums.BLOCK))
    return "".join(checksums.block_checksums(stream.read(step)) for step in steps)
