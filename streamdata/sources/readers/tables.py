"""The one table reader: CSV, TSV, JSON Lines or Parquet, as people and spreadsheets save them."""

import io
import itertools
import re
import string
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdata.errors import SampleError
from streamdata.format.members import gunzip
from streamdata.format.text import decode_text
from streamdata.sources.readers.delimited import Grid, split_delimited, split_list
from streamdata.sources.readers.media_cells import MediaColumn
from streamdata.sources.readers.numbers import UnclearNumber, parse_numbers, shows_decimal_comma
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.readers.records import split_json, split_parquet

MAX_TABLE_BYTES = 4 << 30
SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".json", ".parquet")
_NOT_TABLES = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
}
_JSON = re.compile(r'\s*(?:\[\s*)?\{\s*["}]')
_NO_BREAK_SPACES = "[\xa0\u202f]"
# Joining files leaves the last two behind: the mark that began one, and the Ctrl-Z that ended one.
_PADDING = string.whitespace + "\0\u3000\u200b\ufeff\x1a"
_SPREADSHEET_DAMAGE = r"^(#[A-Z/0]+[?!]|#N/A|#+|\d([.,]\d+)?E\+\d+)$"
_ABSENT = pa.array(["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "-"])


@dataclass(frozen=True)
class Columns:
    """What a kind of table holds. Names match whatever their case, spaces and punctuation."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)  # another name -> ours
    headerless: bool = False  # may the file lack a header, its columns being in this order?
    bare_quotes: bool = False  # may a TSV hold quotation marks that are not escaped?
    header: Sequence[str] | None = None  # of a file that surely has none; if empty, 1, 2 and so on

    @property
    def names(self) -> list[str]:
        return [*self.required, *self.optional]


@dataclass
class Table:
    """Cells by column name: trimmed text, or the file's own numbers and flags.

    Every error names the file and the row.
    """

    file: str
    columns: dict[str, pa.ChunkedArray]
    rows: np.ndarray
    typed: Collection[str] = ()  # columns whose type is known, and so is not guessed from the text
    comma_is_decimal: bool = False
    nested: Mapping[str, np.ndarray] = field(default_factory=dict)  # as in a `Grid`
    nans: Mapping[str, np.ndarray] = field(default_factory=dict)
    media: Mapping[str, MediaColumn] = field(default_factory=dict)
    separator: str = ""
    titles: dict[str, str] = field(default_factory=dict)  # each column's name in the file
    uses: dict[str, str] = field(default_factory=dict)  # what was made of each, for the account

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def where(self, position: int) -> str:
        return f"{self.file}, row {self.rows[position]}"

    def text(self, name: str) -> list[str]:
        """A column's cells; empty ones if the table lacks it."""
        return _as_text(self.columns[name]).to_pylist() if name in self else [""] * len(self)

    def coded(self, name: str) -> tuple[list[str], np.ndarray]:
        """A column's distinct cells, and for each row which of them it holds."""
        column = _as_text(self.columns[name])
        distinct = column.unique()
        return distinct.to_pylist(), pc.index_in(column, distinct).to_numpy()

    def coded_ids(self, name: str) -> tuple[list[str], np.ndarray]:
        """Like `coded`, for ids: none may be empty, or ruined by a spreadsheet."""
        cells, codes = self.coded(name)
        for cell in cells:
            if not cell:
                raise self._bad_cell(name, cell, "is empty. Fill it in, or remove the row")
            if re.match(_SPREADSHEET_DAMAGE, cell):
                raise self._bad_cell(
                    name, cell, "was ruined by a spreadsheet. Use the original, and import as text"
                )
        # These are the two ways to stop a spreadsheet from taking an id for a number or a formula.
        return [re.sub(r"""^="(.+)"$|^'(?=[-+=\d])""", r"\1", cell) for cell in cells], codes

    def ids(self, name: str) -> list[str]:
        cells, codes = self.coded_ids(name)
        return [cells[code] for code in codes]

    def numbers(self, name: str, *, optional: bool = False) -> np.ndarray:
        """A column as finite floats. If it is optional, what is absent becomes NaN."""
        if name not in self:
            return np.full(len(self), np.nan)
        column = self.columns[name]
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            parsed = column.cast(pa.float64(), safe=False)
        else:
            parsed = self._parsed(name, optional)
        if (bad := pc.index(pc.is_finite(parsed).fill_null(optional), False).as_py()) >= 0:
            raise self._bad_cell(name, self.text(name)[bad], "is not a finite number. Correct it")
        return parsed.to_numpy(zero_copy_only=False)

    def _parsed(self, name: str, optional: bool) -> pa.ChunkedArray:
        column = _as_text(self.columns[name])
        if optional:
            column = pc.if_else(pc.is_in(column, _ABSENT), None, column)
        if (parsed := self._plain_numbers(column)) is not None:
            return parsed
        cells = column.drop_null().unique()
        try:
            values = parse_numbers(cells.to_pylist(), comma_is_decimal=self.comma_is_decimal)
        except UnclearNumber as error:
            raise self._bad_cell(name, *error.args) from None
        return pa.array(values, pa.float64()).take(pc.index_in(column, cells))

    def _plain_numbers(self, column: pa.ChunkedArray) -> pa.ChunkedArray | None:
        """The quick way, for a column that is spelled like the rest of the table, ungrouped."""
        if self.comma_is_decimal:
            if pc.any(pc.match_substring(column, ".")).as_py():
                return None
            column = pc.replace_substring(column, ",", ".")
        try:
            return column.cast(pa.float64())
        except pa.ArrowInvalid:
            return None

    def integers(self, name: str, *, optional: bool = False) -> list[int | None]:
        numbers = self.numbers(name, optional=optional)
        for bad in np.flatnonzero((numbers % 1 > 0) | (abs(numbers) > 2**53))[:1]:
            raise self._bad_cell(name, self.text(name)[bad], "is not a whole number. Correct it")
        return [None if np.isnan(number) else int(number) for number in numbers]

    def values(self, name: str) -> Sequence[Any]:
        """A column of unknown meaning, in the one type that fits all of it; empty cells as None."""
        if name in self.typed and name in self:
            return [None if cell == "" else cell for cell in self.columns[name].to_pylist()]
        cells = self.text(name)
        is_code = name.endswith("_id") or any(
            re.match(r"\+?0\d|[-+]?\d{16,}$", cell) for cell in cells
        )
        if not is_code:
            if {cell.lower() for cell in cells} <= {"true", "false", ""}:
                return [cell.lower() == "true" if cell else None for cell in cells]
            try:
                numbers = self.numbers(name, optional=True)
            except SampleError:
                pass
            else:
                whole = not ((numbers % 1 > 0) | (abs(numbers) > 2**53)).any()
                if not np.isnan(numbers).all():
                    return [None if x != x else int(x) if whole else x for x in numbers.tolist()]
        return [cell or None for cell in cells]

    def others(self, used: Collection[str], *, taken: Collection[str]) -> list[dict[str, Any]]:
        """For each row, the columns not in `used`. A name that is taken gets a suffix."""
        columns: dict[str, Sequence[Any]] = {}
        for name in self.columns:
            if name not in used and name not in self.media:
                free = name
                while free in taken or free in columns or (free != name and free in self):
                    free += "_table"
                columns[free] = self.values(name)
                is_renamed = name_key(free) != name_key(self.titles.get(name, name))
                self.uses.setdefault(name, f"meta, as {free}" if is_renamed else "meta")
        return [{name: cells[row] for name, cells in columns.items()} for row in range(len(self))]

    def account(self, **uses: str) -> dict[str, str]:
        """What was made of each column, by its name in the file. `others` has noted the meta."""
        uses = self.uses | uses
        return {title: uses.get(name, "not used") for name, title in self.titles.items()}

    def _bad_cell(self, name: str, cell: str, problem: str) -> SampleError:
        position = pc.index(_as_text(self.columns[name]), cell).as_py()
        subject = f"{name} {shorten(cell)}" if cell else name
        problem = problem if cell else "is empty. Fill it in, or remove the row"
        return SampleError(f"{self.where(position)}: {subject} {problem}.")


def shorten(cell: str) -> str:
    return repr(cell if len(cell) <= 60 else cell[:57] + "...")


def listed(names: Iterable[str]) -> str:
    """As many as fit on about a line."""
    shown = [name if re.fullmatch(r"[\w.-]{1,40}", name) else shorten(name) for name in names]
    count = sum(size <= 200 for size in itertools.accumulate(len(name) + 2 for name in shown))
    return ", ".join(shown[:count]) + (f" and {len(shown) - count:,} more" if shown[count:] else "")


def account_lines(accounts: Iterable[Mapping[str, str]], heading: str = "Columns") -> list[str]:
    """Of several tables, with a line for all columns that were used alike."""
    by_use: dict[str, dict[str, None]] = {}
    for account in accounts:
        for title, use in account.items():
            by_use.setdefault(use, {})[title] = None
    lines = [f"  {listed(titles)}: {use}" for use, titles in by_use.items()]
    return [f"{heading}:", *lines] if lines else []


def read_table(place: SourcePath, columns: Columns) -> Table:
    """Read a table of any supported format, which is told from its content."""
    file = str(place)
    grid = _split(place, columns)
    names = _names(grid.header, columns, file)
    cells = {}
    for position, name in enumerate(names):
        column, grid.columns[position] = grid.columns[position], None  # Frees it as we go.
        column = _clean(pc.ascii_trim(column, '"') if grid.in_quotes else column)
        if name:
            cells[name] = column
        elif not any(names[position:]) and (row := _first_filled(column)) >= 0:
            raise SampleError(
                f"{file}, row {grid.rows[row]}: a cell lies beyond the last named column. Name its "
                "column, or put quotes around cells that hold the separator."
            )

    # Blank rows go, and so do the further headers of files that were joined.
    blank, repeated = np.full(len(grid.rows), not grid.media), np.ones(len(grid.rows), bool)
    for name, title in zip(names, grid.header, strict=True):
        if name and blank.any():
            blank &= pc.equal(_as_text(cells[name]), "").to_numpy()
        if name and repeated.any():
            repeated &= pc.equal(_as_text(cells[name]), clean_cell(title)).to_numpy()
    keep = ~(blank | repeated)
    if not keep.any():
        raise SampleError(f"{file} has no rows. Give a table with at least one.")
    if not keep.all():
        for name in cells:
            cells[name] = cells[name].filter(keep)
    typed = () if grid.separator else set(cells)
    commas = _has_decimal_commas(cells, grid.separator)
    return Table(
        file,
        cells,
        grid.rows[keep],
        typed,
        commas,
        nested={names[position]: mask[keep] for position, mask in grid.nested.items()},
        nans={names[position]: mask[keep] for position, mask in grid.nans.items()},
        media={names[position]: column for position, column in grid.media.items()},
        separator=grid.separator,
        titles={n: clean_cell(title) for n, title in zip(names, grid.header, strict=True) if n},
    )


def _has_decimal_commas(cells: Mapping[str, pa.ChunkedArray], separator: str) -> bool:
    heads = (_as_text(column[:1000]).to_pylist() for column in cells.values())
    # Spreadsheets separate with semicolons just where the comma is their decimal mark.
    return any(shows_decimal_comma(head, suspected=separator == ";") for head in heads)


def _split(place: SourcePath, columns: Columns) -> Grid:
    file = str(place)
    if place.suffix == ".parquet":  # It may hold media, and be far larger than memory.
        with place.open() as stream:
            if stream.read(4) == b"PAR1":
                return split_parquet(stream, file, limit=MAX_TABLE_BYTES)
    data = place.read(limit=MAX_TABLE_BYTES)
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gunzip(data, MAX_TABLE_BYTES)
        except ValueError as error:
            raise SampleError(f"{file} can't be unzipped: {error}. Copy it again.") from None
    if data.startswith(b"PAR1"):
        return split_parquet(io.BytesIO(data), file, limit=MAX_TABLE_BYTES)
    for mark, kind in _NOT_TABLES.items():
        if data.startswith(mark):
            raise SampleError(f"{file} is {kind}. Save the table as plain CSV.")
    text = decode_text(data, file, place.encoding, warnings.warn)
    del data  # At most two copies of a large table at a time.
    if _JSON.match(text):
        return split_json(text, file)
    data = text.encode(errors="replace")
    del text
    if columns.header is not None:
        return split_list(data, file, columns.header)
    known = set(map(name_key, [*columns.names, *columns.aliases]))
    return split_delimited(
        data,
        file,
        is_known=lambda cell: name_key(cell) in known,
        required=columns.required,
        order=columns.names if columns.headerless else (),
        bare_quotes=columns.bare_quotes,
    )


def name_key(title: str) -> str:
    """What is left of a column's name when case, spaces and punctuation make no difference."""
    return re.sub(r"[\W_]", "", title[:200].lower())


def _names(header: list[str], columns: Columns, file: str) -> list[str]:
    """Our name for each column that we know, lower_snake_case for the rest, "" for the unnamed."""
    keys = set(map(name_key, header))
    ours = {name_key(name): name for name in columns.names}
    for alias, name in columns.aliases.items():
        if name_key(alias) in keys and name_key(name) not in keys:
            ours[name_key(alias)] = name
            keys.add(name_key(name))
    names = [
        ours.get(name_key(title)) or re.sub(r"\W+", "_", title.lower()).strip("_")
        for title in header
    ]
    names = ["" if re.fullmatch(r"unnamed_\d+", name) else name for name in names]  # From pandas.
    for position, name in enumerate(names):
        if name and name in names[:position]:
            raise SampleError(
                f"{file} has two columns called {shorten(name)}. Rename or remove one."
            )
    if missing := [name for name in columns.required if name not in names]:
        raise SampleError(
            f"{file} has no column {', '.join(missing)}; its header has {listed(header)}. Add or "
            "rename the column."
        )
    return names


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.string()).fill_null("")


def _clean(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type != pa.string():
        return column
    if not pc.all(pc.string_is_ascii(column), min_count=0).as_py():
        column = pc.replace_substring_regex(column, _NO_BREAK_SPACES, " ")
    return pc.utf8_trim(column, _PADDING)


def clean_cell(cell: str) -> str:
    return re.sub(_NO_BREAK_SPACES, " ", cell.encode(errors="replace").decode()).strip(_PADDING)


def _first_filled(column: pa.ChunkedArray) -> int:
    return pc.index(pc.not_equal(_as_text(column), ""), True).as_py()
