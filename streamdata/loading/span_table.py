"""Reading the table that `spans` names, whose rows are then selected in place of samples."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from streamdata.config import Config
from streamdata.config.span_rows import JSON
from streamdata.errors import ConfigError, SampleError
from streamdata.planning import selection
from streamdata.planning.spans import Spans
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.readers.tables import Columns, Table, read_table

_TIMES = ("start", "end")


def select_rows(
    table: pa.Table, config: Config, storage_options: Mapping[str, Any] | None
) -> tuple[Spans | None, np.ndarray | None]:
    """The spans that the config selects, if any; and the rows of the index in use, unless all."""
    if config.spans is None:
        return None, selection.select(table, config)
    return _read_spans(config.spans, table, storage_options).select(table, config)


def _read_spans(
    given: str | pa.Table, samples: pa.Table, storage_options: Mapping[str, Any] | None
) -> Spans:
    """The spans in a file or an Arrow table, each matched with one of the `samples`."""
    ids = samples["sample_id"]
    has_twins = selection.PACK in samples.column_names and len(ids.unique()) < len(ids)
    packs = samples[selection.PACK] if has_twins else None
    if isinstance(given, pa.Table):
        return Spans.of("spans", _plain_types(given), np.arange(len(given)) + 1, ids, packs)
    try:
        place = SourcePath.at(given, storage_options if "://" in given else None)
        cells = read_table(place, Columns(["sample_id"], _TIMES))
        columns = {"sample_id": pa.array(cells.ids("sample_id"), pa.string())}
        for name in filter(cells.__contains__, _TIMES):
            columns[name] = pa.array(cells.numbers(name, optional=True), from_pandas=True)
        columns |= {name: _values(cells, name) for name in cells.columns if name not in columns}
    except SampleError as error:
        raise ConfigError(f"spans: {error}") from None
    return Spans.of(cells.file, _plain_types(pa.table(columns)), cells.rows, ids, packs)


def _values(cells: Table, name: str) -> Any:
    if name not in cells.nested:
        return cells.values(name)
    each = zip(cells.columns[name].to_pylist(), cells.nested[name], strict=True)
    texts = (cell if is_json else json.dumps(cell) if cell else None for cell, is_json in each)
    return pa.array(texts, JSON)


def _plain_types(table: pa.Table) -> pa.Table:
    """The table in an index's types: whole numbers, floats, flags and text; or in `JSON`."""
    names = [name for name in table.column_names if not name.startswith("__index_level_")]
    if "sample_id" not in names:
        raise ConfigError(
            f"spans has no column sample_id; it has {', '.join(map(repr, names))}. "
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
            wanted = "seconds" if name in _TIMES else "numbers, flags, text or lists"
            raise ConfigError(
                f"The column {name!r} of spans holds {table[name].type}, but must hold {wanted}. "
                "Convert or remove it."
            ) from None
    return pa.table(columns)


def _plain_type(name: str, kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if name == "sample_id":
        return pa.string()
    if name in _TIMES or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return pa.float64()
    if pa.types.is_integer(kind):
        return pa.int64()
    return kind if pa.types.is_boolean(kind) or kind == JSON else pa.string()
