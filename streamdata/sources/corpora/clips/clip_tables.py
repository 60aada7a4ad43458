"""Clips listed in a table of paths: your own, or that of Common Voice, NeMo or auto_avsr."""

import math
import posixpath
import re
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamdata.errors import SampleError
from streamdata.sources.corpora.clips.clip import Clip, ClipFile, ClipList, Recording
from streamdata.sources.corpora.clips.pairing import MEDIA_SUFFIXES
from streamdata.sources.corpora.clips.table_paths import (
    TablePaths,
    count_found,
    find_root,
    normal_path,
)
from streamdata.sources.corpora.clips.transcripts import TEXT_COLUMNS
from streamdata.sources.readers.delimited import NoHeaderError
from streamdata.sources.readers.paths import SourcePath, suffix
from streamdata.sources.readers.tables import Columns, Table, read_table, shorten

_IMAGE_COLUMNS = ("image_path", "image")
# In order of preference. The last ones often hold a name and not a path.
_PATH_COLUMNS = (
    *("path", "video_path", "video_filepath", "audio_filepath", "audio_path", "file_path"),
    *("file_name", "file", "wav", "video", "audio", "clip", *_IMAGE_COLUMNS),
)
_SOUND_COLUMNS = ("audio_path", "audio_filepath", "audio", "wav")
_ALIASES = {
    "text": TEXT_COLUMNS[1:],
    "start": ("start_sec", "start_s", "start_seconds", "start_time", "time_start", "offset"),
    "end": ("end_sec", "end_s", "end_seconds", "end_time", "time_end", "stop"),
}
COLUMNS = Columns(
    (),
    (*_PATH_COLUMNS, *_ALIASES, "duration", "sample_id", "id", "group", "recording_id", "sources"),
    {alias: name for name, aliases in _ALIASES.items() for alias in aliases},
    bare_quotes=True,
)
_AUTO_AVSR = Columns(("dataset", "path", "frames"), ("token_ids",), headerless=True)
_CLOCK = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):(\d\d?(?:[.,]\d+)?)")


class _Row(NamedTuple):
    id: str
    path: str
    sound: str
    start: float  # NaN where the table gives none, as is `end`
    end: float
    group: str
    meta: dict[str, Any]


def read_clip_table(place: SourcePath) -> Table:
    try:
        return read_table(place, COLUMNS)
    except NoHeaderError:
        pass
    try:
        table = read_table(place, _AUTO_AVSR)
        has_count = re.fullmatch(r"\d[\d.,eE+]*", table.text("frames")[0])  # pandas writes 75.0
        if has_count and suffix(table.text("path")[0]) in MEDIA_SUFFIXES:
            return table
    except NoHeaderError:
        pass
    raise SampleError(
        f"{place} has no header with the column path. Add a first row such as path,start,end,text."
    )


def table_clips(
    table: Table, place: SourcePath, root: SourcePath | None, taken: Collection[str]
) -> ClipList:
    """`root` is where relative paths start, if the user has said. `taken` names no meta."""
    column, sound_column = _path_columns(table)
    cells, root = _paths_and_root(table, column, place, root)
    paths = TablePaths(root, cells)
    starts, ends = _seconds(table, "start"), _seconds(table, "end")
    # Elsewhere a duration describes the file, in whatever unit.
    if "start" in table or "audio_filepath" in table:
        lengths = _seconds(table, "duration")
        ends = np.where(np.isnan(ends) & (lengths != 0), np.nan_to_num(starts) + lengths, ends)

    table.typed = {*table.typed, "token_ids"}  # "12 345" is two ids, and no number.
    used = [column, sound_column, "text", "start", "end", "sample_id", "group"]
    metas = table.others(used, taken=[*taken, "folder"])
    for meta, text in zip(metas, table.text("text"), strict=True):
        meta["text"] = text or None
    for name, times in {"start": starts, "end": ends}.items():
        if name in table:
            for meta, time in zip(metas, times.tolist(), strict=True):
                meta[name] = None if math.isnan(time) else time

    sounds = list(map(normal_path, table.text(sound_column)))
    files = [path or sound for path, sound in zip(cells, sounds, strict=True)]
    ids = _own_ids(table) or list(map(partial(_made_up_id, paths), files, starts, ends))
    rows = map(_Row, ids, files, sounds, starts.tolist(), ends.tolist(), table.text("group"), metas)
    return ClipList(
        root, [(row.id, table.where(n), partial(_clip, paths, row)) for n, row in enumerate(rows)]
    )


def _path_columns(table: Table) -> tuple[str, str]:
    """The column of the clips' files, and that of separate sound files or ""."""
    present = [name for name in _PATH_COLUMNS if name in table]
    if not present:
        raise SampleError(
            f"{table.file} has no column path; its header has "
            f"{', '.join(map(shorten, list(table.columns)[:20]))}. Add or rename the column."
        )
    with_media = [
        name for name in present if any(suffix(cell) in MEDIA_SUFFIXES for cell in table.text(name))
    ]
    pictures = [name for name in with_media if name not in _SOUND_COLUMNS]
    sounds = [name for name in with_media if name in _SOUND_COLUMNS]
    if pictures:
        return pictures[0], sounds[0] if sounds else ""
    return (sounds or present)[0], ""


def _paths_and_root(
    table: Table, column: str, place: SourcePath, given: SourcePath | None
) -> tuple[list[str], SourcePath]:
    cells = table.text(column)
    if not any(name in table for name in _SOUND_COLUMNS):  # Images may have their own column.
        for name in _IMAGE_COLUMNS:
            cells = [cell or image for cell, image in zip(cells, table.text(name), strict=True)]
    paths = list(map(normal_path, cells))
    root = find_root(place, given, paths)
    if "dataset" in table and not count_found(root, paths):  # auto_avsr has a folder for each.
        longer = list(map(posixpath.join, table.text("dataset"), paths))
        if count_found(other_root := find_root(place, given, longer), longer):
            return longer, other_root
    return paths, root


def _seconds(table: Table, name: str) -> np.ndarray:
    """Seconds, or times such as 1:02:03.5. What is absent is NaN."""
    cells = table.text(name)
    if not any(":" in cell for cell in cells):
        return table.numbers(name, optional=True)
    seconds = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        if clock := _CLOCK.fullmatch(cell):
            hours, minutes, rest = clock.groups("0")
            seconds[row] = 3600 * int(hours) + 60 * int(minutes) + float(rest.replace(",", "."))
        elif cell:
            raise SampleError(
                f"{table.where(row)}: {name} {shorten(cell)} is no time like 1:02:03.5, as others "
                "in its column are. Write them all so, or all as seconds."
            )
    return seconds


def _own_ids(table: Table) -> list[str]:
    """A path can't tell the excerpts of one file apart, so there `id` is taken too."""
    if "sample_id" in table:
        return table.ids("sample_id")
    return table.ids("id") if "id" in table and ("start" in table or "end" in table) else []


def _made_up_id(paths: TablePaths, path: str, start: float, end: float) -> str:
    if math.isnan(start):
        return paths.key(path)
    return f"{paths.key(path)}:{start:.3f}-" + ("" if math.isnan(end) else f"{end:.3f}")


def _clip(paths: TablePaths, row: _Row) -> Clip:
    if not row.path:
        raise SampleError("it has no path. Fill it in.")
    start, end = (None if math.isnan(time) else time for time in (row.start, row.end))
    check_span(start, end)
    media, key = paths.media(row.path), paths.key(row.path)
    sound = ClipFile(row.sound) if row.sound else paths.sound(media)
    meta = row.meta | {"folder": posixpath.dirname(key)}
    clip = Clip(row.id, Recording(media, sound), meta, (), start, end, row.group or key)
    is_whole = start is None and meta.get("end") is None  # A transcript is of no excerpt.
    return paths.with_text(clip) if is_whole and meta["text"] is None else clip


def check_span(start: float | None, end: float | None) -> None:
    if start is not None and start < 0:
        raise SampleError(f"it starts at {start:g} s. Count seconds from the file's beginning.")
    if end is not None and end <= (start or 0):
        raise SampleError(
            f"it ends at {end:g} s, which is not after its start at {start or 0:g} s. Correct it."
        )
