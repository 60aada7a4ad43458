"""Rebuilding a pack's damaged files from what is left.

A data file is only ever replaced by the very bytes that the manifest's digest names, and by a
rename, so a reader that has the old file mapped is not disturbed.
"""

import contextlib
import itertools
from collections.abc import Container, Iterator, Sequence
from functools import partial
from typing import Any, BinaryIO

from streamdata.errors import DamageError, MissingFileError, PackError
from streamdata.format import Row, checksums, index
from streamdata.format.manifest import FileEntry, Shard
from streamdata.layouts import tar
from streamdata.layouts.blueprint import Blueprint, Literal, Payload, placed
from streamdata.layouts.shards import blueprint_of, columns_of, read_part
from streamdata.packs.integrity.verifying import Findings, Indexes, verify
from streamdata.packs.reading.pack import Url
from streamdata.packs.writing.index_assembly import stored_columns
from streamdata.packs.writing.index_files import Piece
from streamdata.packs.writing.transaction import Transaction
from streamdata.storage import Store
from streamdata.threads import in_parallel


def repair(url: Url, *, progress: bool = False, **options: Any) -> Findings:
    """`verify` the pack, rebuild what can be rebuilt, and return the damage that remains."""
    findings = verify(url, progress=progress, **options)
    pack, damaged = findings.indexes, {damage.file for damage in findings.damage}
    if pack is None or not damaged:
        return findings
    store, described, bar = pack.store, pack.manifest, "shard" if progress else ""

    with Transaction(store, "append") as transaction:
        if transaction.base is None or transaction.base.to_bytes() != described.to_bytes():
            raise PackError(f"Another writer changed {store.url} meanwhile. Run this again.")
        shards = [s for s in described.shards if damaged.intersection(pack.files_of(s))]
        rebuilt: dict[str, FileEntry] = {}
        for files in in_parallel(partial(_repair_shard, pack, damaged), shards, bar=bar):
            rebuilt |= files
        lost = [
            part.name
            for part, start in pack.parts()
            if part.name in damaged and pack.can_assemble(start, part.samples)
        ]
        repaired = [*rebuilt, *lost]
        has_columns = not isinstance(described.index, str) or described.index not in damaged
        if lost or (has_columns and any(described.files[n] != e for n, e in rebuilt.items())):
            columns = [stored_columns(store, described)] if has_columns else []
            pieces = itertools.chain(columns, _index_pieces(pack, lost))
            transaction.commit(pack.schema, described.layouts, pieces, [], rebuilt, {})
    findings = verify(url, progress=progress, intact=described.files.keys() - damaged, **options)
    findings.repaired = repaired
    return findings


def _index_pieces(pack: Indexes, lost: Container[str]) -> Iterator[Piece]:
    for part, start in pack.parts():
        yield pack.assembled(start, part.samples) if part.name in lost else part


def _repair_shard(pack: Indexes, damaged: Container[str], shard: Shard) -> dict[str, FileEntry]:
    """Rebuild the shard's damaged files, and return the entries of those that were."""
    plan, respelled = pack.blueprint(shard), []
    if plan is None:
        if (plan := _recovered(pack, shard, damaged)) is None:
            return {}
        pack.tables.add(shard, plan.table)
        # Recovered rows may spell a cell differently, so their index gets a digest of its own.
        respelled = [layout.index_file(shard) for layout in pack.layouts]
    rebuilt = {}
    for name in filter(damaged.__contains__, pack.files_of(shard)):
        wanted = None if name in respelled else pack.manifest.files[name]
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


def _recovered(pack: Indexes, shard: Shard, damaged: Container[str]) -> Blueprint | None:
    """For a shard that has lost its own indexes. Only intact data gets new checksums."""
    for layout in reversed(pack.layouts):  # A tar spells each cell as it was written.
        if any(name in damaged for name in layout.data_files(shard, pack.schema)):
            continue
        with contextlib.suppress(PackError, *index.BAD_ROWS):
            indexed = _indexed_rows(pack, shard, damaged)
            if (rows := layout.recover_rows(shard, indexed)) is not None:
                return blueprint_of(shard, rows, pack.layouts)
    return None


def _indexed_rows(pack: Indexes, shard: Shard, damaged: Container[str]) -> list[Row] | None:
    """A shard's rows as far as the Parquet index has them. It can't tell those of a side shard."""
    if shard.side:
        return None
    number, names = pack.manifest.shards.index(shard), pack.manifest.layouts
    first = sum(earlier.samples for earlier in pack.manifest.shards[:number] if not earlier.side)
    columns, stored, rows = columns_of(shard, pack.schema), list[Row](), list[Row]()
    for part, start in pack.parts():
        if start < first + shard.samples and start + part.samples > first:
            if part.name in damaged:
                return None
            table = read_part(pack.store, pack.manifest, part).table(private=True)
            stored += table.slice(max(first - start, 0), shard.samples - len(stored)).to_pylist()
    for cells in stored:
        held = [column for column in columns if cells[index.shard_column(column.field)] == number]
        rows.append(
            dict.fromkeys(pack.schema.index_columns)
            | {name: cell for name, cell in cells.items() if cell is not None and name[:1] != "@"}
            | {name: cells[name] for column in held for name in column.coded_columns()}
            | {n: cells[n] for c in held for n in c.later_columns() if cells.get(n) is not None}
            | (tar.nonfinite_note(cells) if "tar" in names else {})
            | {"@checksums": {}}
            | {"@offsets": {c.name: cells[index.offset_column(names[0], c.name)] for c in held}}
        )
    return rows
