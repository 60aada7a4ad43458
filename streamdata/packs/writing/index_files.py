"""Writing a pack's index as one file or several, with one in memory at a time."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdata.errors import PackError
from streamdata.format import Schema, index
from streamdata.format.manifest import FileEntry, IndexPart, SplitIndex
from streamdata.packs.writing.file_names import index_name
from streamdata.packs.writing.shard_writer import write_file
from streamdata.storage import Store

PART_ROWS = 500_000
PART_BYTES = 128 << 20  # once decoded
_CELL_BYTES = 8

Piece: TypeAlias = pa.Table | IndexPart  # rows to write, or a file that stays as it is


@dataclass(frozen=True)
class WrittenIndex:
    """What the manifest says of the index. `files` are the new ones."""

    index: str | SplitIndex
    parts: list[IndexPart]
    files: dict[str, FileEntry]
    samples: int
    version: int


def write_index(
    store: Store, generation: int, schema: Schema, pieces: Iterable[Piece]
) -> WrittenIndex:
    """Write the pieces in order. Tables may have any length, and differ in their columns.

    Among them must be all columns of the files that stay, if only in a table without rows.
    """
    columns, parts, files = index.table_of([], schema), list[IndexPart](), dict[str, FileEntry]()

    def encoded() -> Iterator[IndexPart | tuple[bytes, int]]:
        nonlocal columns
        is_empty = True
        for is_kept, run in itertools.groupby(pieces, lambda piece: isinstance(piece, IndexPart)):
            if is_kept:
                is_empty = False
                yield from run
                continue
            for table in in_parts(run, schema):
                if len(table):
                    is_empty = False
                    table, data = _checked_file(table, schema, store.url)
                    yield data, len(table)
                columns = index.concatenate([columns, table.schema.empty_table()], schema)
                del table
        if is_empty:
            yield _checked_file(columns, schema, store.url)[1], 0

    coming = encoded()
    first = list(itertools.islice(coming, 2))
    for number, part in enumerate(itertools.chain(first, coming)):
        if not isinstance(part, IndexPart):
            name = index_name(generation, number if len(first) > 1 else None)
            files |= write_file(store, name, part[0])
            part = IndexPart(name=name, samples=part[1])
        parts.append(part)
    samples = sum(part.samples for part in parts)
    if len(parts) == 1:
        version = index.version_needed(columns, schema)
        return WrittenIndex(parts[0].name, parts, files, samples, version)
    types = {field.name: str(field.type) for field in columns.schema}
    return WrittenIndex(SplitIndex(parts=parts, columns=types), parts, files, samples, 3)


def in_parts(tables: Iterable[pa.Table], schema: Schema) -> Iterator[pa.Table]:
    """The same rows in tables of a part's size. The last may have fewer rows, or none."""
    held, rows, text, names = list[pa.Table](), 0, 0, set[str]()
    for table in tables:
        names.update(table.column_names)
        while True:
            head = table.slice(0, PART_ROWS - rows)
            texts = text + np.cumsum(_text_bytes(head))
            sizes = texts + _CELL_BYTES * len(names) * (rows + 1 + np.arange(len(head)))
            fitting = max(int(np.searchsorted(sizes, PART_BYTES, "right")), not rows)
            held.append(head.slice(0, fitting))
            if fitting >= len(table):
                rows, text = rows + len(table), texts[-1] if len(table) else text
                break
            yield _taken(held, schema)
            table, rows, text = table.slice(fitting), 0, 0
    yield _taken(held, schema)


def _taken(held: list[pa.Table], schema: Schema) -> pa.Table:
    table = index.concatenate(held, schema)
    held.clear()
    return table


def _text_bytes(table: pa.Table) -> np.ndarray:
    """Of each row. Unlike `nbytes`, this does not depend on how a table was made."""
    lengths = (index.numbers(pc.binary_length(c)) for c in table.columns if index.is_text(c))
    return sum(lengths, np.zeros(len(table), np.int64))


def _checked_file(table: pa.Table, schema: Schema, url: str) -> tuple[pa.Table, bytes]:
    """The table as it is stored, and its file, which has passed the checks of a reader."""
    try:
        data = index.to_parquet(table := index.checked(table, schema, url), schema)
        index.IndexFile(data, "", schema, len(table))
    except PackError as error:
        raise would_not_open(url, str(error).partition(". Run")[0]) from None
    if len(data) > index.MAX_INDEX_BYTES:
        raise would_not_open(url, "A file of its index is too large")
    return table, data


def would_not_open(url: str, cause: str) -> PackError:
    return PackError(f"{url} was not written, since it would not open. {cause}.")
