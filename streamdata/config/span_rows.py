"""The value of `spans`. Lists and nested values are kept as JSON, and come back as they were."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

# The type of such a column. Nothing else in an index or among spans has it.
JSON = pa.large_binary()
_PARSED = {b"streamdata": b"spans"}
_NESTED = (list, tuple, dict, np.ndarray)


def parse_spans(value: Any) -> str | pa.Table:
    """A file's path, or a table: from rows, from columns, or from anything that Arrow takes."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, pa.Table) and value.schema.metadata == _PARSED:
        return value
    try:
        if isinstance(value, list):
            keys = dict.fromkeys(key for row in value for key in row)
            value = {key: [row.get(key) for row in value] for key in keys}
        if hasattr(value, "iloc"):  # Arrow refuses a data frame whose cells differ in their types.
            value = dict((value.reset_index() if any(value.index.names) else value).items())
        if isinstance(value, Mapping):
            names, columns = list(value), list(value.values())
        else:
            table = value if isinstance(value, pa.Table) else pa.table(value)
            names, columns = table.column_names, table.columns
        return pa.table(list(map(_column, columns)), list(map(str, names)), metadata=_PARSED)
    except (TypeError, ValueError, AttributeError, RecursionError, pa.ArrowException):
        raise ValueError(
            "give a file, or an Arrow table with the column sample_id, and maybe start and end"
        ) from None


def _column(cells: Any) -> Any:
    if isinstance(cells, str):
        raise TypeError  # Arrow would make a row of each letter.
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        if pa.types.is_nested(cells.type):
            return _as_json(cells.to_pylist())
        return cells.cast(pa.binary()) if cells.type == JSON else cells
    may_nest = str(getattr(cells, "dtype", "object")) == "object" or cells.ndim > 1
    if may_nest and any(isinstance(cell, _NESTED) for cell in cells):
        return _as_json(cells)
    return pa.array(cells)


def _as_json(cells: Iterable[Any]) -> pa.Array:
    def text(cell: Any) -> str | None:
        is_missing = cell is None or (isinstance(cell, float) and cell != cell)
        return None if is_missing else json.dumps(cell, default=_plain)

    return pa.array(map(text, cells), JSON)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
