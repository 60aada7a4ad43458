"""`sd.open(rename=...)`: a pack's fields and columns under other names. No file changes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from streamdata.errors import ConfigError, suggest
from streamdata.format import Schema, changing_text
from streamdata.format.intervals import is_labelled
from streamdata.layouts.locations import Locations, source_of


class Contents(NamedTuple):
    """All of an open pack that holds names."""

    schema: Schema
    table: pa.Table
    locations: Locations
    attrs: Any


def renamed(contents: Contents, names: Mapping[str, str], url: str) -> Contents:
    """`names` has the new name for each old one. What is named after a field follows it."""
    schema, table, locations, attrs = contents
    meta = [name for name in table.column_names if name not in schema.index_columns]
    _check(names, [*schema, *meta], url)
    _refuse_twins([names.get(name, name) for name in schema], "fields", url)
    try:
        new_schema = Schema({names.get(name, name): field for name, field in schema.items()})
    except ConfigError as error:
        raise ConfigError(f"rename, for {url}: {error}") from None

    in_index = dict(zip(schema.index_columns, new_schema.index_columns, strict=True))
    for old in names.keys() & schema.keys():
        if is_labelled(old, schema[old], table):
            in_index |= {f"{old}_{end}": f"{names[old]}_{end}" for end in ("labels", "texts")}
    for old in names.keys() & meta:
        in_index[old + changing_text.SUFFIX] = names[old] + changing_text.SUFFIX
    in_index |= {old: names[old] for old in names.keys() & meta}
    headings = [in_index.get(name, name) for name in table.column_names]
    _refuse_twins(headings, "columns", url)

    stored = dict(zip(schema.columns, new_schema.columns, strict=True))
    stored_as = tuple((new, old) for old, new in stored.items() if new != old)
    stored |= {source_of(old): source_of(new) for old, new in stored.items()}
    locations = Locations(
        [file._replace(stored_as=stored_as) for file in locations.files],
        _with_keys(locations.extents, stored),
        _with_keys(locations.groups, stored),
    )
    return Contents(new_schema, table.rename_columns(headings), locations, _attrs(attrs, names))


def _check(names: Any, known: list[str], url: str) -> None:
    if not isinstance(names, Mapping):
        raise ConfigError(f"rename is {names!r}. Give a dict, such as {{'wav': 'audio'}}.")
    for old, new in names.items():
        if old not in known:
            raise ConfigError(
                f"rename names {old!r}, which is no field or meta column of {url}. "
                + suggest(str(old), known)
            )
        if not (isinstance(new, str) and new) or new.startswith("@"):
            raise ConfigError(f"rename can't call {old!r} {new!r}. Give a name.")


def _refuse_twins(names: list[str], what: str, url: str) -> None:
    for name in (name for at, name in enumerate(names) if name in names[:at]):
        raise ConfigError(f"rename gives {url} two {what} named {name!r}. Rename the other too.")


def _with_keys(mapping: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {names.get(name, name): value for name, value in mapping.items()}


def _attrs(attrs: Any, names: Mapping[str, str]) -> Any:
    """A LeRobot dataset's features and statistics are listed by field."""
    if not isinstance(source := attrs.get("source"), Mapping):
        return attrs
    renamed = dict(source)
    if isinstance(features := source.get("features"), Mapping):
        renamed["features"] = _with_keys(features, names)
    if source.get("kind") == "lerobot" and (sets := source.get("stats")):
        renamed["stats"] = {dataset: _with_keys(stats, names) for dataset, stats in sets.items()}
    return {**attrs, "source": renamed}
