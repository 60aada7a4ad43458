"""Reading the table that `spans` names, whose rows are then selected in place of samples."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamdata.config import Config
from streamdata.config.span_rows import JSON
from streamdata.errors import ConfigError, SampleError
from streamdata.format.intervals import is_labelled, lists_in
from streamdata.packs import Pack
from streamdata.planning import selection
from streamdata.planning.spans import Spans
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.readers.tables import Columns, Table, read_table
from streamdata.threads import in_parallel

_TIMES = ("start", "end")


def select_rows(
    table: pa.Table,
    packs: Sequence[Pack],
    config: Config,
    storage_options: Mapping[str, Any] | None,
) -> tuple[Spans | None, np.ndarray | None]:
    """The spans that the config selects, if any; and the rows of the index in use, unless all."""
    if config.spans is None:
        return None, selection.select(table, config)
    if isinstance(config.spans, str) and any(config.spans in pack.schema for pack in packs):
        return _intervals(packs, config.spans).select(table, config)
    return _read_spans(config.spans, table, storage_options).select(table, config)


def _intervals(packs: Sequence[Pack], name: str) -> Spans:
    """A span for each valid interval of a field that has a length."""
    parts, samples, before = [], [], 0
    for pack in packs:
        if name in pack.schema:
            part, own = _intervals_in(pack, name)
            parts.append(part)
            samples.append(own + before)
        before += len(pack)
    table = pa.concat_tables(parts, promote_options="permissive")
    if not len(table):
        raise ConfigError(f"spans names the field {name!r}, which has no intervals. Name another.")
    return Spans(name, _plain_types(table), np.arange(len(table)) + 1, np.concatenate(samples))


def _intervals_in(pack: Pack, name: str) -> tuple[pa.Table, np.ndarray]:
    """The table, with speakers and texts where the field has them; and each row's sample."""
    if not getattr(field := pack.schema[name], "intervals", False):
        raise ConfigError(f"spans needs a table, or a field of intervals, but {name!r} is {field}.")

    def read(sample: int) -> tuple[np.ndarray, np.ndarray]:
        value = pack.read(sample, name)[name]
        kept = value["valid"] & (value["intervals"][:, 1] > value["intervals"][:, 0])
        return value["intervals"][kept], value["values"][kept]

    holders = np.flatnonzero(pack.reader.extents[name].rows)
    found = list(in_parallel(read, holders.tolist()))
    samples = holders.repeat(np.array([len(times) for times, _ in found], np.int64))
    starts, ends = np.concatenate([np.zeros((0, 2)), *(times for times, _ in found)]).T
    columns = {"sample_id": pack.index["sample_id"].take(samples), "start": starts, "end": ends}
    if found and is_labelled(name, field, pack.index):
        numbers = np.concatenate([values for _, values in found]).T.tolist()
        for column, kind, own in zip(
            ("speaker", "text"), ("labels", "texts"), numbers, strict=True
        ):
            lists = lists_in(pack.index[f"{name}_{kind}"])
            pairs = zip((lists[sample] for sample in samples.tolist()), own, strict=True)
            cells = [(words[number] or None) if words else None for words, number in pairs]
            if any(cells):  # An empty column would hide the sample's own.
                columns[column] = pa.array(cells, pa.string())
    return pa.table(columns), samples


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
