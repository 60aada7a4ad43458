"""Reading the table that `spans` names, whose rows are then selected in place of samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from streamdata.config import Config
from streamdata.errors import ConfigError, SampleError
from streamdata.planning import selection
from streamdata.planning.spans import Spans
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.readers.tables import Columns, read_table

_REQUIRED = ("sample_id", "start", "end")


def select_rows(
    table: pa.Table, config: Config, storage_options: Mapping[str, Any] | None
) -> tuple[Spans | None, np.ndarray | None]:
    """The spans that the config selects, if any; and the rows of the index in use, unless all."""
    if config.spans is None:
        return None, selection.select(table, config)
    return _read_spans(config.spans, table["sample_id"], storage_options).select(table, config)


def _read_spans(
    given: str | pa.Table, ids: pa.ChunkedArray, storage_options: Mapping[str, Any] | None
) -> Spans:
    """The spans in a file or an Arrow table, each matched with its sample among `ids`."""
    if isinstance(given, pa.Table):
        return Spans.of("spans", _plain_types(given), np.arange(len(given)) + 1, ids)
    try:
        place = SourcePath.at(given, storage_options if "://" in given else None)
        cells = read_table(place, Columns(_REQUIRED))
        columns = {"sample_id": pa.array(cells.ids("sample_id"), pa.string())}
        columns |= {name: pa.array(cells.numbers(name)) for name in ("start", "end")}
        columns |= {name: cells.values(name) for name in cells.columns if name not in _REQUIRED}
    except SampleError as error:
        raise ConfigError(f"spans: {error}") from None
    return Spans.of(cells.file, _plain_types(pa.table(columns)), cells.rows, ids)


def _plain_types(table: pa.Table) -> pa.Table:
    """The table in the types that an index has: whole numbers, floats, flags and text."""
    names = [name for name in table.column_names if not name.startswith("__index_level_")]
    if missing := [name for name in _REQUIRED if name not in names]:
        raise ConfigError(
            f"spans has no column {', '.join(missing)}; it has {', '.join(map(repr, names))}. "
            "Add or rename the column."
        )
    if len(set(names)) < len(names):
        raise ConfigError("spans has two columns of one name. Rename or remove one.")
    if not len(table):
        raise ConfigError("spans has no rows. Give a table with at least one.")
    columns = {}
    for name in names:
        kind = _plain_type(name, table[name].type)
        try:
            columns[name] = table[name].cast(kind)
        except pa.ArrowException:
            wanted = "seconds" if name in ("start", "end") else "numbers, flags or text"
            raise ConfigError(
                f"The column {name!r} of spans holds {table[name].type}, but must hold {wanted}. "
                "Convert or remove it."
            ) from None
    return pa.table(columns)


def _plain_type(name: str, kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if name == "sample_id":
        return pa.string()
    if name in ("start", "end") or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return pa.float64()
    if pa.types.is_integer(kind):
        return pa.int64()
    return kind if pa.types.is_boolean(kind) else pa.string()
