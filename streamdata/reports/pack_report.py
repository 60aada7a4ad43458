"""What a pack holds, from its manifest and index alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdata.format import Audio, index
from streamdata.format.text import format_size
from streamdata.layouts.locations import source_of
from streamdata.packs import Pack

MAX_CLASSES = 1000
_SHOWN_CLASSES = 12
_QUANTILES = {"min": 0, "p5": 0.05, "median": 0.5, "p95": 0.95, "max": 1}


def describe(pack: Pack) -> dict[str, Any]:
    """The facts, as plain JSON values."""
    table, described = pack.index, pack.manifest
    counts = dict.fromkeys(column.count for column in pack.schema.columns.values())
    rates = ["source_fps", *(f"{name}_rate" for name in pack.schema.of_kind(Audio))]
    return {
        "url": pack.url,
        "format": f"{described.format} {described.version}",
        "samples": len(pack),
        "groups": pc.count_distinct(table["group"]).as_py(),
        "hours": _finite((pc.sum(table["source_duration"]).as_py() or 0) / 3600),
        "bytes": sum(entry.size for entry in described.all_files.values()),
        "shards": len(described.shards),
        "layouts": pack.layouts,
        "external_root": described.external_root,
        "schema": pack.schema.to_json(),
        "fields": {name: _field(pack, name) for name in pack.schema},
        "lengths": {
            name: spread
            for name in ("source_duration", *counts)
            if (spread := _spread(table[name]))
        },
        "rates": {
            name: _counts(table[name].drop_null())
            for name in rates
            if name in pack.schema.index_columns and table[name].null_count < len(table)
        },
        "meta": {
            name: _meta(table, name)
            for name in table.column_names
            if name not in pack.schema.index_columns
        },
        "skipped_reports": [pack.store.path(n) for n in described.reports],
        "attrs": pack.attrs,
    }


def _field(pack: Pack, name: str) -> dict[str, int]:
    """`bytes` is what is stored. A field with a codec also has `decoded_bytes`."""
    reader, stored, decoded = pack.reader, 0, 0
    for column in pack.schema[name].columns(name):
        _, start, stop = reader.locate_whole(column.name, np.arange(len(pack)))
        stored += int((stop - start).sum())
        decoded += int((reader.extents[column.name].rows * reader.row_bytes(column.name)).sum())
    facts = {"samples": int((reader.extents[name].file >= 0).sum()), "bytes": stored}
    if (source := reader.extents.get(source_of(name))) is not None:
        facts["samples_in_place"] = int((source.file >= 0).sum())
    return facts | ({"decoded_bytes": decoded} if pack.schema[name].codec else {})


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    return None if isinstance(value, float) and not np.isfinite(value) else value


def _spread(column: pa.ChunkedArray) -> dict[str, Any]:
    values = column.drop_null().to_numpy()
    if not len(values := values[np.isfinite(values)]):
        return {}
    points = np.quantile(values, list(_QUANTILES.values()), method="inverted_cdf").tolist()
    with np.errstate(all="ignore"):
        return dict(zip(_QUANTILES, points, strict=True)) | {"mean": _finite(float(values.mean()))}


def _counts(column: pa.ChunkedArray) -> list[dict[str, Any]]:
    """The commonest values first."""
    counts = pa.Table.from_struct_array(pc.value_counts(column))
    counts = counts.sort_by([("counts", "descending"), ("values", "ascending")])[:MAX_CLASSES]
    return [{"value": _finite(c["values"]), "samples": c["counts"]} for c in counts.to_pylist()]


def _meta(table: pa.Table, name: str) -> dict[str, Any]:
    """Classes where a column has few values, a spread where it is numeric, and any share."""
    column = table[name]
    facts: dict[str, Any] = {"type": str(column.type), "missing": column.null_count}
    if column.null_count == len(column):
        return facts
    given, is_real = column.drop_null(), pa.types.is_floating(column.type)
    facts["distinct"] = distinct = pc.count_distinct(given).as_py()
    is_number = is_real or pa.types.is_integer(column.type)
    # Labels repeat; ids, transcripts and measurements do not.
    repeats = 2 * distinct <= len(given) and distinct <= (
        _SHOWN_CLASSES if is_real else MAX_CLASSES
    )
    if repeats or (distinct <= _SHOWN_CLASSES and not is_number):
        facts["classes"] = _counts(given)
    if is_number:
        facts["spread"] = _spread(column)
    if is_real and name.endswith("_ratio"):
        ratios = column.to_numpy()
        frames = index.numbers(table["source_frames"]) * ((ratios >= 0) & (ratios <= 1))
        if frames.any():
            facts["share_of_frames"] = float(np.average(np.nan_to_num(ratios), weights=frames))
    return facts


def render(facts: dict[str, Any]) -> str:
    """The facts as text for a terminal."""
    external = facts["external_root"] not in (None, ".")
    lines = [
        facts["url"],
        f"{_counted(facts['samples'], 'sample')} in {_counted(facts['groups'], 'group')}"
        + (f", {round(facts['hours'], 3):,g} hours" if facts["hours"] else ""),
        f"{format_size(facts['bytes'])} in {_counted(facts['shards'], 'shard')}; "
        f"{' and '.join(facts['layouts'])}; format {facts['format']}"
        + (f"; tars in {facts['external_root']}" if external else ""),
    ]
    sections = {
        "Fields": {name: _field_text(facts, name) for name in facts["schema"]},
        "Lengths": {name: _spread_text(spread) for name, spread in facts["lengths"].items()},
        "Rates": {name: _counts_text(counts, facts) for name, counts in facts["rates"].items()},
        "Meta": {name: "; ".join(_meta_text(meta, facts)) for name, meta in facts["meta"].items()},
        "Attributes": {name: repr(value)[:200] for name, value in facts["attrs"].items()},
    }
    for title, rows in sections.items():
        if rows:
            width = max(len(_plain(name)) for name in rows)
            lines += ["", title, *(f"  {_plain(k):{width}}  {text}" for k, text in rows.items())]
    if facts["skipped_reports"]:
        lines += ["", "Samples were skipped while packing. They are listed, with reasons, in:"]
        lines += [f"  {path}" for path in facts["skipped_reports"]]
    return "\n".join(lines)


def _plain(value: Any) -> str:
    """Short, and unable to steer a terminal."""
    text = value if isinstance(value, str) else _number(value)
    return (text if text.isprintable() and text else repr(text))[:60]


def _number(value: Any) -> str:
    return f"{value:,.6g}" if isinstance(value, float) else f"{value}"


def _field_text(facts: dict[str, Any], name: str) -> str:
    options, stored = dict(facts["schema"][name]), facts["fields"][name]
    kind, optional = options.pop("kind").title(), options.pop("optional")
    settings = ", ".join(f"{key}={value}" for key, value in options.items() if value != ())
    share = f", in {stored['samples']:,} samples" if optional else ""
    if "samples_in_place" in stored:
        share += f"; {stored['samples_in_place']:,} of {stored['samples']:,} lie in place"
    size = format_size(stored["bytes"])
    if "decoded_bytes" in stored:
        size += f" stored, {format_size(stored['decoded_bytes'])} decoded"
    return f"{kind}({settings}), {size}{share}"


def _spread_text(spread: dict[str, Any]) -> str:
    return ", ".join(f"{name} {_number(value)}" for name, value in spread.items())


def _counts_text(counts: list[dict[str, Any]], facts: dict[str, Any]) -> str:
    shown = [
        f"{_plain(one['value'])}: {one['samples']:,} ({one['samples'] / facts['samples']:.1%})"
        for one in counts[:_SHOWN_CLASSES]
    ]
    if rest := counts[_SHOWN_CLASSES:]:
        shown.append(f"and {len(rest):,} more, down to {rest[-1]['samples']:,}")
    return ", ".join(shown)


def _meta_text(meta: dict[str, Any], facts: dict[str, Any]) -> Iterator[str]:
    if "share_of_frames" in meta:
        yield f"{meta['share_of_frames']:.1%} of all frames"
    classes, spread = meta.get("classes", []), meta.get("spread")
    if classes and not (spread and len(classes) > _SHOWN_CLASSES):
        yield _counts_text(classes, facts)
    elif spread:
        yield _spread_text(spread)
    elif "distinct" in meta:
        yield f"{meta['distinct']:,} distinct values"
    if meta["missing"]:
        yield f"missing in {meta['missing']:,}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
