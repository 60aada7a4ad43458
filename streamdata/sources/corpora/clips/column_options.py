"""`--column` and `--header`: what the user says of a table's columns."""

import re
import string
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from streamdata.errors import ConfigError
from streamdata.sources.corpora.clips.row_times import time_column
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.readers.tables import Table, listed, name_key

_FORM = re.compile(r"(.?[<>^])?0?\d{0,2}(\.\d)?(?P<type>[dfgs]?)")
_NAMING = ("path", "audio_path", "sample_id", "group")  # What these come from is also meta.


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    root: SourcePath | None = None  # where relative paths start; or tars
    columns: Mapping[str, str] = field(default_factory=dict)  # ours -> a column, a pattern or ""
    header: Sequence[str] = ()

    def given(self) -> list[str]:
        options = {"--root": self.root, "--column": self.columns, "--header": self.header}
        return [name for name, value in options.items() if value]

    def titles(self) -> list[str]:
        """The columns that are spoken of."""
        values = self.columns.values()
        return [name for value in values if value for name in _fields(value) or [value]]


def with_columns(table: Table, given: Mapping[str, str]) -> Table:
    """The table with a column for each name that is given. One of that name makes way."""
    names = {name: _find(table, value, {}) for name, value in given.items() if _is_column(value)}
    moved = {source for name, source in names.items() if name not in _NAMING}
    sources = {name: name for name in table.columns if name not in {*moved, *names.values()}}
    sources |= {s: s for s in names.values() if s not in moved and s not in table.media}
    for name in [name for name in sources if given.get(name)]:
        if names.get(name) != sources[name]:
            sources[f"{name}_table"] = sources.pop(name)
    sources |= names

    def renamed(by_name: Mapping[str, Any]) -> dict[str, Any]:
        return {name: by_name[source] for name, source in sources.items() if source in by_name}

    result = replace(
        table,
        columns=renamed(table.columns),
        titles=renamed(table.titles),
        nested=renamed(table.nested),
        nans=renamed(table.nans),
        media=renamed(table.media),
        typed={name for name, source in sources.items() if source in table.typed},
    )
    for name, pattern in given.items():
        if "{" in pattern:
            result.columns[name] = pa.chunked_array([_filled(table, pattern, given)], pa.string())
            result.titles[name] = pattern
    return result


def path_titles(table: Table, given: Mapping[str, str]) -> set[str]:
    """Of the columns from which the files' names are made."""
    return {table.titles[_find(table, name, given)] for name in _fields(given.get("path", ""))}


def _is_column(value: str) -> bool:
    return bool(value) and "{" not in value


def _find(table: Table, wanted: str, given: Mapping[str, str]) -> str:
    """By its title, or else by what it is to us, such as `start` for `time_start`."""
    for title in (wanted, given.get(wanted, "")):
        for name in table.columns:
            if title and name_key(title) in (name_key(name), name_key(table.titles[name])):
                return name
    for column in map(time_column, table.columns if given else ()):
        if column and column.side == wanted:
            return column.name
    raise ConfigError(
        f"--column names {wanted!r}, and {table.file} has no such column. It has "
        f"{listed(table.titles.values())}."
    )


def _fields(pattern: str) -> list[str]:
    return [name for _, name, _ in _parts(pattern) if name] if "{" in pattern else []


def _parts(pattern: str) -> Iterator[tuple[str, str | None, str]]:
    """Each piece of text, and the column and the format that follow it."""
    try:
        for text, name, form, conversion in string.Formatter().parse(pattern):
            if name == "" or conversion or not _FORM.fullmatch(form or ""):
                raise ValueError
            format(0 if form and form[-1] in "dfg" else "", form or "")
            yield text, name, form or ""
    except ValueError:
        raise ConfigError(
            f"--column has the pattern {pattern!r}. Write columns in braces, as in "
            "'{video_id}_{start:06d}.mp4'."
        ) from None


def _filled(table: Table, pattern: str, given: Mapping[str, str]) -> list[str]:
    pieces: list[Sequence[str]] = []
    for text, wanted, form in _parts(pattern):
        pieces.append([text] * len(table))
        if wanted:
            name = _find(table, wanted, given)
            cells: Sequence[Any] = table.text(name)
            if form.endswith("d"):
                cells = table.integers(name)
            elif form.endswith(("f", "g")):
                cells = table.numbers(name).tolist()
            elif re.fullmatch(r"0\d+", form):  # Python would pad text on the right.
                form = f"0>{form[1:]}"
            pieces.append([format(cell, form) for cell in cells])
    return list(map("".join, zip(*pieces, strict=True)))
