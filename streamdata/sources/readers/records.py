"""JSON, JSON Lines and Parquet. Numbers and flags keep their types, and all else becomes text."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from streamdata.errors import SampleError
from streamdata.sources.readers.delimited import MAX_COLUMNS, Grid
from streamdata.sources.readers.media_cells import media_columns, open_parquet


def split_json(text: str, file: str) -> Grid:
    rows, records, names = [], [], dict[str, None]()
    for row, record in _json_records(text, file):
        if not isinstance(record, dict):
            raise SampleError(f"{file}, row {row}: expected an object, with a key for each column.")
        names |= dict.fromkeys(record)
        if len(names) > MAX_COLUMNS:
            raise SampleError(f"{file} has more than {MAX_COLUMNS} columns. Remove some.")
        rows.append(row)
        records.append(record)
    values = ([record.get(name) for record in records] for name in names)
    return _grid(list(names), values, np.array(rows, np.int64))


def _grid(names: list[str], values: Iterable[list[Any]], rows: np.ndarray) -> Grid:
    columns, nested, nans = [], {}, {}
    for position, cells in enumerate(values):
        columns.append(_column(cells))
        if any(are_nested := [isinstance(cell, list | dict) for cell in cells]):
            nested[position] = np.array(are_nested)
        if any(are_nan := [cell != cell for cell in cells]):
            nans[position] = np.array(are_nan)
    return Grid(names, columns, rows, nested=nested, nans=nans)


def _json_records(text: str, file: str) -> Iterator[tuple[int, Any]]:
    """Objects one after another, on one line or several, or in one array."""
    decoder, skip = json.JSONDecoder(), json.decoder.WHITESPACE.match  # type: ignore[attr-defined]
    row, start, end = 1, 0, 0
    while (position := skip(text, end).end()) < len(text):
        row, start = row + text.count("\n", start, position), position
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise SampleError(
                f"{file}, row {getattr(error, 'lineno', row)}: not valid JSON "
                f"({getattr(error, 'msg', 'a value is too long or too deep')}). Correct that line."
            ) from None
        yield from enumerate(value, 1) if isinstance(value, list) else [(row, value)]


def split_parquet(stream: BinaryIO, file: str, *, limit: int) -> Grid:
    """Of a column that holds files, only their names are read."""
    with open_parquet(stream, file) as parquet:
        media, schema = media_columns(parquet), parquet.schema_arrow
        names = [name for name in schema.names if not name.startswith("__index_level_")]
        unread = {column.leaf for column in media.values()}
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        parts = (group.column(at) for group in groups for at in range(group.num_columns))
        size = sum(p.total_uncompressed_size for p in parts if p.path_in_schema not in unread)
        count = parquet.metadata.num_rows
        if max(size, 4 * count * parquet.metadata.num_columns) > limit:
            raise SampleError(f"{file} unpacks to more than the limit of {limit:,} bytes.")
        wanted = [media[name].names if name in media else name for name in names]
        table = parquet.read(list(filter(None, wanted)), use_threads=False)
        table.validate(full=True)

        def values(name: str) -> list[Any]:
            if name not in media:
                return _parquet_values(table[name])
            return table[name].flatten()[0].to_pylist() if media[name].names else [None] * count

        grid = _grid(names, map(values, names), np.arange(count) + 1)
        return grid._replace(media={names.index(name): one for name, one in media.items()})


def _parquet_values(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    if pa.types.is_duration(column.type):
        return [None if cell is None else cell.total_seconds() for cell in column.to_pylist()]
    if pa.types.is_temporal(column.type) or column.type in (pa.binary(), pa.large_binary()):
        column = column.cast(pa.string())
    return column.to_pylist()


def _column(values: list[Any]) -> pa.ChunkedArray:
    """Whole numbers, floats or flags if one such type holds all the values exactly; else text."""
    values = [value if value == value else None for value in values]  # pandas writes NaN for none.
    kinds = {type(value) for value in values if value is not None}
    if kinds in ({bool}, {int}, {float}, {int, float}):
        with contextlib.suppress(pa.ArrowInvalid, OverflowError):
            return pa.chunked_array([pa.array(values)])
    return pa.chunked_array([pa.array(map(_text, values), pa.string())])


def _text(value: Any) -> bytes:
    if value is None:
        return b""
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return text.encode(errors="replace")  # JSON can spell half a surrogate pair.
