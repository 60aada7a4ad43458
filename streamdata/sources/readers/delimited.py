"""CSV and its relatives: find the separator and the header, then split the text into columns."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamdata.errors import SampleError
from streamdata.sources.readers.media_cells import MediaColumn
from streamdata.sources.readers.media_files import ALL_SUFFIXES

MAX_CELL = 16 << 20
MAX_COLUMNS = 4096
_SEPARATORS = "\t;|,"  # Commas come last, because cells hold them too.
_HEAD_LINES = 50
_BATCH_CELLS = 100_000
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n|$)")
_QUOTED_TAB_CELL = re.compile(rb'(?<![^\t\r\n]) *"((?:[^"\t]|"")*+)" *(?![^\t\r\n])')
_SUFFIX = f"(?i:{'|'.join(map(re.escape, ALL_SUFFIXES))})"
_AFTER_A_FILE = re.compile(rf'{_SUFFIX}"?(?: *([{_SEPARATORS}])|( ) *\S)')
_FILE, _WORD = re.compile(rf'[^"]*?{_SUFFIX}(?!\S)'), re.compile(r'"[^"]*"(?!\S)|\S+')
_FILE_TITLE = re.compile(r"(?i)path|file|video|audio|wav|clip|image")
_COMMENTS = re.compile(rb'(?:[ \t,;|]*(?:(?:# |"?sep=)[^\r\n]*)?[\r\n])*+')


class NoHeaderError(SampleError):
    """No line of the file begins the table that is expected."""


class Grid(NamedTuple):
    """A table's cells, before any is cleaned."""

    header: list[str]
    columns: list[pa.ChunkedArray]
    rows: np.ndarray  # the number that an editor shows for each row
    separator: str = ""  # JSON and Parquet have none, and their cells have types.
    in_quotes: bool = False  # cells keep theirs until the file's bytes are freed
    nested: Mapping[int, np.ndarray] = {}  # by column: the cells that are lists or objects as JSON
    nans: Mapping[int, np.ndarray] = {}  # by column: the cells that are empty for having been NaN
    media: Mapping[int, MediaColumn] = {}  # columns of files, whose cells here are only their names


class _Line(NamedTuple):
    number: int
    start: int
    stop: int
    separator: str
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def names_a_file(self) -> bool:
        """Then it is no header, whatever else it says."""
        return any(cell.strip().lower().endswith(ALL_SUFFIXES) for cell in self.cells)


def split_delimited(
    data: bytes,
    file: str,
    *,
    is_known: Callable[[str], bool],
    required: Sequence[str],
    order: Sequence[str],
    bare_quotes: bool = False,
) -> Grid:
    """Split UTF-8 text. `order`, unless empty, names the columns of a file without a header."""
    with _long_cells():
        head = list(_head(data))
        titles = [line for line in head if not line.names_a_file]
        known = [sum(map(is_known, set(line.cells[:MAX_COLUMNS]))) for line in titles]
        if max(known, default=0) >= (2 if order else 1):
            line = titles[known.index(max(known))]
            header, start, first = line.cells, line.stop, line.number + 1
        elif head and not required:
            line = max(head[: len(_SEPARATORS)], key=lambda line: line.filled)
            header, start, first = line.cells, line.stop, line.number + 1
        else:
            line = _first_row(head, file, required, headerless=bool(order))
            header, start, first = list(order), line.start, line.number
        if len(header) > MAX_COLUMNS:
            raise SampleError(f"{file} has more than {MAX_COLUMNS} columns. Remove some.")
        has_quoting = not (bare_quotes and _quotes_are_text(data, line))
        body = _Body(data, start, first, line.separator, len(header), file, has_quoting)
        plain = body.plain(len(line.cells))
        columns, rows = plain or body.general()
    in_quotes = plain is not None and has_quoting and data.find(b'"', start) >= 0
    return Grid(header[: len(columns)], columns, rows, line.separator, in_quotes)


def split_list(data: bytes, file: str, names: Sequence[str]) -> Grid:
    """Split UTF-8 text that has no header. Without `names`, columns are numbered from 1."""
    start = match.end() if (match := _COMMENTS.match(data)) else 0
    first = len(data[:start].splitlines()) + 1
    with _long_cells():
        if not (head := list(_head(data[start : start + MAX_CELL]))):
            raise SampleError(f"{file} is empty. Give a table with at least one row.")
        texts = [
            data[start + line.start : start + line.stop].decode(errors="ignore") for line in head
        ]
        if (separator := _list_separator(texts, max(len(names), 2))) == " ":
            width, is_file = len(names) or 2, not names or bool(_FILE_TITLE.search(names[0]))
            lines = data[start:].splitlines()
            cells = zip(*(_spaced(line.decode(), width, is_file) for line in lines), strict=True)
            columns = [pa.chunked_array([column], pa.string()) for column in cells]
            rows = np.arange(len(lines)) + first
        else:
            has_quoting = not _list_quotes_are_text(data, separator)
            bare = (text.count(separator) + 1 for text in texts)
            widths = (len(line.cells) for line in head if line.separator == separator)
            width = min(len(names) or max(widths if has_quoting else bare), MAX_COLUMNS)
            columns, rows = _Body(data, start, first, separator, width, file, has_quoting).general()
    return Grid(list(names) or [str(n + 1) for n in range(width)], columns, rows, separator)


def _list_separator(lines: Sequence[str], width: int) -> str:
    """What follows a file's name; else what parts most lines into enough cells."""
    if marks := [found[1] or " " for found in map(_AFTER_A_FILE.search, lines) if found]:
        return max(f"{_SEPARATORS} ", key=marks.count)
    counts = {mark: sum(line.count(mark) >= width - 1 for line in lines) for mark in "\t|;,"}
    return next((mark for mark, count in counts.items() if 2 * count > len(lines)), " ")


def _spaced(line: str, width: int, begins_with_file: bool) -> list[str]:
    """A file's name in the first cell may hold spaces, and the last cell takes the rest."""
    line = line.strip()
    match = (_FILE.match(line) if begins_with_file else None) or _WORD.match(line)
    first = match[0] if match and width > 1 else line
    cells = [first, *line[len(first) :].split(None, width - 2), *[""] * width]
    return [re.sub(r'^"([^"]*)"$', r"\1", cell) for cell in cells[:width]]


def _list_quotes_are_text(data: bytes, separator: str) -> bool:
    """Lists with bars, such as LJSpeech's, have no quoting, unless a spreadsheet saved them."""
    if separator == "|":
        return not re.search(rb'(?m)^"|\| *"[^"|]*""[^|]*" *(\||\r?$)', data)
    return _quotes_are_text(data, _Line(0, 0, 0, separator, []))


def _quotes_are_text(data: bytes, header: _Line) -> bool:
    """Whether a TSV was written with no quoting, as Common Voice's are."""
    quotes = data.count(b'"', header.stop)
    if header.separator != "\t" or not quotes or b'"' in data[header.start : header.stop]:
        return False
    cells = _QUOTED_TAB_CELL.findall(data, header.stop)
    if sum(cell.count(b'"') + 2 for cell in cells) < quotes:
        return True  # No writer that quotes would have left these.
    # Whole cells in quotes could be either. Common Voice has such sentences.
    has_sentences = "sentence" in (title.strip().lower() for title in header.cells)
    is_escaped = any(re.search(rb'["\r\n]', cell) for cell in cells)
    rows = sum(1 for line in _LINE.finditer(data, header.stop) if line[0].strip())
    return has_sentences and not is_escaped and len(cells) <= rows


@contextlib.contextmanager
def _long_cells() -> Iterator[None]:
    previous = csv.field_size_limit(MAX_CELL)
    try:
        yield
    finally:
        csv.field_size_limit(previous)


def _head(data: bytes) -> Iterator[_Line]:
    """The first lines that aren't empty, each split at every separator in turn."""
    lines = ((row, match) for row, match in enumerate(_LINE.finditer(data), 1) if match[0].strip())
    for number, match in itertools.islice(lines, _HEAD_LINES):
        text = match[0][:MAX_CELL].decode(errors="ignore")
        for separator in _SEPARATORS:
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
            yield _Line(number, *match.span(), separator, cells)


def _first_row(head: list[_Line], file: str, required: Sequence[str], *, headerless: bool) -> _Line:
    if not head:
        raise SampleError(f"{file} is empty. Give a table with at least one row.")
    full = next((line for line in head if line.filled >= len(required)), None)
    if full is None or not headerless:
        wanted = "the columns" if headerless else "a header with the columns"
        raise NoHeaderError(
            f"{file}, row {head[0].number}: expected {wanted} {', '.join(required)}, separated by "
            "commas, semicolons, tabs or bars."
        )
    # A title fills a cell or two. Anything fuller is a damaged row, and must not be passed over.
    return next(line for line in head if line.separator == full.separator and line.filled > 2)


class _Body(NamedTuple):
    data: bytes
    start: int
    first_row: int
    separator: str
    width: int
    file: str
    has_quoting: bool

    def plain(self, cells: int) -> tuple[list[pa.ChunkedArray], np.ndarray] | None:
        """The quick way, for equally long rows where every separator and line end counts."""
        if cells > self.width:
            return None
        names = [str(position) for position in range(cells)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(self.data).slice(self.start)),
                pyarrow.csv.ReadOptions(column_names=names, block_size=4 << 20, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator, quote_char=False, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        if self.has_quoting and self.data.find(b'"', self.start) >= 0:
            for column in table.columns:
                if not pc.all(pc.match_substring_regex(column, r'^("[^"]*"|[^"]*)$')).as_py():
                    return None
        return table.columns, np.arange(len(table)) + self.first_row

    def general(self) -> tuple[list[pa.ChunkedArray], np.ndarray]:
        try:
            return self._columns(self.data[self.start :])
        except SampleError:  # People pad cells after the closing quote, which CSV forbids.
            padded = rb'" +(?=[%s\r\n]|$)' % self.separator.encode()
            return self._columns(re.sub(padded, b'"', self.data[self.start :]))

    def _columns(self, data: bytes) -> tuple[list[pa.ChunkedArray], np.ndarray]:
        chunks: list[list[pa.Array]] = [[] for _ in range(self.width)]
        rows = [np.empty(0, np.int64)]
        records = self._records(data)
        while batch := list(itertools.islice(records, _BATCH_CELLS // self.width)):
            numbers, *columns = zip(*batch, strict=True)
            rows.append(np.array(numbers))
            for chunk, cells in zip(chunks, columns, strict=True):
                chunk.append(pa.array(cells, pa.string()))
        return [pa.chunked_array(chunk, pa.string()) for chunk in chunks], np.concatenate(rows)

    def _records(self, data: bytes) -> Iterator[tuple]:
        """Each row's number, then exactly `width` cells."""
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
        reader = csv.reader(
            text,
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.has_quoting else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        row = self.first_row
        try:
            for cells in reader:
                if len(cells) != self.width:
                    if "".join(cells[self.width :]).strip():
                        raise SampleError(
                            f"{self.file}, row {row}: {len(cells)} cells for {self.width} columns. "
                            f"Put quotes around cells that hold {self.separator!r}."
                        )
                    cells = (cells + [""] * self.width)[: self.width]
                yield (row, *cells)
                row = self.first_row + reader.line_num
        except csv.Error as error:
            problem = (
                f"a cell is longer than the limit of {MAX_CELL:,} characters. Is a quote open?"
                if "limit" in str(error)
                else 'a quote is left open or out of place. Write "" for one inside a quoted cell.'
            )
            raise SampleError(f"{self.file}, row {row}: {problem}") from None
