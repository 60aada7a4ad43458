"""Reading a table of clips, whether it has a header, is given one, or is one of the usual lists."""

import re
from collections.abc import Sequence
from dataclasses import replace

from streamdata.errors import ConfigError, SampleError
from streamdata.sources.corpora.clips.column_options import TableOptions
from streamdata.sources.corpora.clips.table_paths import (
    locate_root,
    normal_path,
)
from streamdata.sources.corpora.clips.transcripts import TEXT_COLUMNS
from streamdata.sources.readers.media_files import (
    ALL_SUFFIXES,
)
from streamdata.sources.readers.paths import SourcePath, suffix
from streamdata.sources.readers.tables import Columns, Table, name_key, read_table

IMAGE_COLUMNS = ("image_path", "image")
# In order of preference. The last ones often hold a name and not a path.
PATH_COLUMNS = (
    *("path", "video_path", "video_filepath", "audio_filepath", "audio_path", "file_path"),
    *("file_name", "file", "wav", "video", "audio", "clip", *IMAGE_COLUMNS),
)
_KNOWN = (
    *(*PATH_COLUMNS, *TEXT_COLUMNS, "start", "end", "start_time", "end_time", "onset", "offset"),
    *("duration", "channel", "sample_id", "id", "group", "recording_id", "sources"),
)
COLUMNS = Columns((), _KNOWN, bare_quotes=True)


def read_clip_table(place: SourcePath, options: TableOptions) -> Table:
    if options.header:
        table = read_table(place, replace(COLUMNS, header=options.header))
        if not table.separator:
            raise ConfigError(f"{place} names its own columns. Leave out --header.")
        return table
    known = [re.sub(r"\W+", "_", title.lower()).strip("_") for title in options.titles()]
    try:
        table = read_table(place, replace(COLUMNS, optional=[*known, *_KNOWN]))
    except SampleError:
        if as_list := _as_list(place, options):
            return as_list
        raise
    has_paths = any(name in table for name in (*PATH_COLUMNS, *known))
    if len(table.columns) == 1 and table.separator and not has_paths:
        words = next(iter(table.titles.values())).split()  # Spaces may part a header too.
        if set(map(name_key, words)) & set(map(name_key, PATH_COLUMNS)):
            return read_table(place, replace(COLUMNS, header=words))
    if not table.separator or (has_paths and not have_files(list(table.titles.values()))):
        return table
    return _as_list(place, options) or table


def _as_list(place: SourcePath, options: TableOptions) -> Table | None:
    """The file as one of the usual lists that have no header, if its first row names a clip."""
    try:
        table = read_table(place, replace(COLUMNS, header=()))
    except SampleError:
        return None
    if not table.separator:
        return None
    cells = [table.text(name) for name in table.columns]
    while len(cells) > 1 and not any(cells[-1]):
        cells.pop()
    first, has_bars = cells[0][0], table.separator == "|"
    if (
        len(cells) in (3, 4)
        and have_files(cells[1][:1])
        and re.fullmatch(r"\d[\d.,eE+]*", cells[2][0])
    ):
        names = ["dataset", "path", "frames", "token_ids"]  # auto_avsr's. pandas writes 75.0.
    elif not (
        have_files([first])
        or (has_bars and re.search(r"\d", first))
        or locate_root(place, options.root, [normal_path(first)])
    ):
        return None
    elif len(cells) <= 2 and not all(map(_may_be_times, cells[-1])):
        has_words = 2 * sum(bool(re.search(r"\D \D", cell)) for cell in cells[-1]) > len(table)
        is_text = has_bars or (has_words and 2 * len(set(cells[-1])) > len(table))
        names = ["path", "text" if is_text else "label"]
    elif len(cells) == 3 and 2 * sum(map(_are_alike, *cells[1:])) >= len(table):
        names = ["path", "text", "normalized_text"]  # LJSpeech's
    else:
        raise SampleError(
            f"{place} has no header, and its columns are unclear. Name them, as in --header "
            "path,speaker,text or --header path,start,end."
        )
    table.columns = dict(zip(names[: len(cells)], table.columns.values(), strict=False))
    table.titles = {name: name for name in table.columns}
    return table


def _may_be_times(cell: str) -> bool:
    """Whether it begins with two rising numbers, as a start and an end would."""
    match = re.match(r"(\d[\d:.]*)\s+(\d[\d:.]*)(\s+\D|$)", cell)
    return bool(
        match and (not (match[1] + match[2]).isdigit() or float(match[1]) < float(match[2]))
    )


def _are_alike(text: str, normalized: str) -> bool:
    words, others = (set(re.findall(r"[^\W\d]+", cell.lower())) for cell in (text, normalized))
    return bool(words & others)


def have_files(cells: Sequence[str]) -> bool:
    return any(suffix(cell) in ALL_SUFFIXES for cell in cells)
