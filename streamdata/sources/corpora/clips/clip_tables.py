"""The rows of one table of clips: your own, or that of Common Voice, NeMo, LJSpeech and others."""

import json
import math
import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from streamdata.errors import SampleError
from streamdata.format.intervals import Interval
from streamdata.sources.corpora.clips.clip import NAMELESS, ClipFile
from streamdata.sources.corpora.clips.column_options import TableOptions, path_titles, with_columns
from streamdata.sources.corpora.clips.row_times import TimeColumn, choose_times, read_times
from streamdata.sources.corpora.clips.table_headers import IMAGE_COLUMNS, PATH_COLUMNS, have_files
from streamdata.sources.corpora.clips.table_paths import (
    locate_root,
    normal_path,
)
from streamdata.sources.corpora.clips.transcripts import TEXT_COLUMNS
from streamdata.sources.readers.media_files import (
    IMAGE_SUFFIXES,
    SOUND_SUFFIXES,
    VIDEO_SUFFIXES,
)
from streamdata.sources.readers.paths import SourcePath, suffix
from streamdata.sources.readers.tables import Table, listed, shorten

_SOUND_COLUMNS = ("audio_path", "audio_filepath", "audio", "wav")
_OTHER_TEXTS = ("narration", "normalized_text", "text_normalized", "raw_text")  # also kept as meta
_SIDES_OF_A_CALL = {"a": "0", "b": "1", "l": "0", "r": "1", "left": "0", "right": "1"}
_MEDIA_LEAF = re.compile(r"(?i)bytes|content|data|blob|audio|video|speech|sound|flac|mp[34]")
_LONGEST_PATH = 4096


@dataclass(slots=True, kw_only=True)
class TableRow:
    """What a table says of a clip, before its file is looked for."""

    where: str
    media: ClipFile
    meta: dict[str, Any]
    sound: ClipFile | None = None
    id: str = ""  # empty: it is made up
    name: str = ""  # what a file in a cell is called, unless rows share it
    group: str = ""
    start: float = math.nan
    end: float = math.nan
    counts: str = ""  # "frames" or "samples", if the times are not in seconds
    rate: float = math.nan  # of those, if the table gives it
    shown: Sequence[str] = ()  # which of `start` and `end` go to meta
    channels: tuple[int, ...] | None = None
    intervals: tuple[tuple[str, Sequence[Interval]], ...] = ()
    is_complete: bool = False  # Then its files and channels are taken as they stand.
    problem: str = ""


@dataclass
class TableRows:
    rows: list[TableRow]
    account: dict[str, str]
    read: list[SourcePath] = field(default_factory=list)  # besides the table itself


def table_rows(
    table: Table, place: SourcePath, options: TableOptions, taken: Collection[str]
) -> TableRows:
    """`taken` are the names that meta can't have."""
    given = options.columns
    in_paths = path_titles(table, given)
    table = with_columns(table, given)

    def first_of(role: str, names: Sequence[str]) -> str:
        names = [role] if role in given else names
        return next((name for name in names if name in table and given.get(name) != ""), "")

    column, sound_column = _file_columns(table, options)
    text, group = first_of("text", [*TEXT_COLUMNS, *_OTHER_TEXTS]), first_of("group", ["group"])
    channel = first_of("channel", ["channel", "channel_selector"])
    channels = _channels(table, channel, is_given="channel" in given)
    uses = {sound_column: "the sound", column: "the file", text: "the text", group: "the group"}
    times = choose_times(table, given, [name for name in table.columns if name not in uses])
    notes = {channel: "the channel, and meta"} if any(channels) else {}
    if "start" in times and table.titles[times["start"].name] in in_paths:
        notes |= {
            one.name: "meta, since the files are named by their times" for one in times.values()
        }
        times = {}
    shown = [side for side in ("start", "end") if side in times]
    # A path can't tell the excerpts of one file apart, so there `id` is taken too.
    own_ids = first_of("sample_id", ["sample_id", "id"] if shown else ["sample_id"])
    uses[own_ids] = "the id"
    uses |= {one.name: _use_of(table, one) for one in times.values()}

    kept = {"id", *_OTHER_TEXTS} | {
        one.name for one in times.values() if one.side == "duration" or one.unit != "seconds"
    }
    table.typed = {*table.typed, "token_ids"}  # "12 345" is two ids, and no number.
    used = uses.keys() - (kept - set(shown))
    metas = table.others(used, taken=[*taken, "folder", "text", *shown])
    spans = read_times(table, times)
    ids = table.ids(own_ids) if own_ids else table.text("")
    files = _files(table, column, place)
    if column not in table.media:
        files = list(map(ClipFile, _whole_paths(table, column, place, options.root)))
    sounds = _files(table, sound_column, place)
    rows = []
    cells = zip(
        files, sounds, ids, table.text(text), table.text(group), table.text("id"), strict=True
    )
    for at, (media, sound, sample_id, words, its_group, name) in enumerate(cells):
        media = media if media.path else sound
        row = TableRow(
            where=table.where(at),
            media=media,
            sound=sound if sound.path else None,
            meta=metas[at] | {"text": words or None},
            id=sample_id,
            name=name,
            group=its_group,
            start=spans.starts[at],
            end=spans.ends[at],
            counts=spans.counts,
            rate=spans.rates[at],
            shown=shown,
            channels=channels[at],
            problem=spans.problems.get(at, ""),
        )
        for path in (media.path, sound.path):
            if len(path) > _LONGEST_PATH or re.search(r"[\0\r\n]|^data:", path):
                row.media, row.sound = ClipFile(""), None
                row.problem = f"{shorten(path)} is not a path. Correct it."
        row.problem = row.problem or ("" if media.path else "it has no path. Fill it in.")
        rows.append(row)
    return TableRows(rows, table.account(**(uses | notes)))


def _use_of(table: Table, column: TimeColumn) -> str:
    is_clock = any(":" in cell for cell in table.text(column.name)[:100])
    return f"the {column.side}, " + ("in clock form" if is_clock else f"in {column.unit}")


def _file_columns(table: Table, options: TableOptions) -> tuple[str, str]:
    """The column of the clips' files, and that of separate sound files or ""."""
    given = options.columns
    if given.get("path"):
        others = [name for name in _SOUND_COLUMNS if name in table and given.get(name) != ""]
        others = [name for name in others if table.titles[name] != table.titles["path"]]
        sounds = [n for n in others if n in given or n in table.media or have_files(table.text(n))]
        is_sound = any(suffix(cell) in SOUND_SUFFIXES for cell in table.text("path")[:100])
        return "path", next((name for name in sounds if name in given or not is_sound), "")
    present = [name for name in PATH_COLUMNS if name in table and given.get(name) != ""]
    # Beside files in cells, a path is the uploader's own.
    held = [name for name in table.media if any(filled for _, filled in table.media[name].groups)]
    with_media = [name for name in present if name in held]
    if not with_media:
        suffixes = (*VIDEO_SUFFIXES, *SOUND_SUFFIXES)
        with_media = [n for n in present if any(suffix(c) in suffixes for c in _paths(table, n))]
        others = [name for name in held if name not in present]
        if not (present or others or have_files(list(table.titles.values()))):
            others = [name for name in table.columns if have_files(table.text(name)[:100])]
        if len(others) == 1 and (not present or _MEDIA_LEAF.search(table.media[others[0]].leaf)):
            return others[0], ""
    if not present:
        raise SampleError(
            f"{table.file} has no column path; its header has {listed(table.titles.values())}. Say "
            "where the files' names are, as in --column path=video_id or --column "
            "'path={folder}/{id}.wav'. If that row is no header, name the columns with --header."
        )
    pictures = [name for name in with_media if name not in _SOUND_COLUMNS]
    sounds = [name for name in with_media if name in _SOUND_COLUMNS]
    if pictures:
        return pictures[0], sounds[0] if sounds else ""
    return (sounds or present)[0], ""


def _paths(table: Table, column: str) -> list[str]:
    """A cell may also be an object with the key `path`."""
    cells = table.text(column)
    for row in table.nested[column].nonzero()[0].tolist() if column in table.nested else ():
        cell = json.loads(cells[row])
        if not (isinstance(cell, dict) and isinstance(cell.get("path"), str)) or cell.get("array"):
            raise SampleError(
                f"{table.where(row)}: {table.titles[column]} holds {shorten(cells[row])}, which is "
                "neither a path nor a file's bytes. Save the media as files, and list those."
            )
        cells[row] = cell["path"]
    return list(map(normal_path, cells))


def _files(table: Table, column: str, place: SourcePath) -> list[ClipFile]:
    paths = _paths(table, column)
    if column not in table.media:
        return list(map(ClipFile, paths))
    files, is_image = [], table.media[column].leaf.lower().startswith(("im", "jpg", "png"))
    for row, (path, cell) in enumerate(zip(paths, table.media[column].cells(), strict=True)):
        name = path[-200:] or f"{NAMELESS}{table.titles[column]}>"
        name += ".jpg" * (is_image and suffix(name) not in IMAGE_SUFFIXES)
        files.append(
            ClipFile(place.url + place.query, name, row + 1, 0, cell) if cell else ClipFile(path)
        )
    return files


def _whole_paths(
    table: Table, column: str, place: SourcePath, root: SourcePath | None
) -> list[str]:
    paths = _paths(table, column)
    if not any(name in table for name in _SOUND_COLUMNS):  # Images may have their own column.
        for name in IMAGE_COLUMNS:
            if name not in table.media and not all(paths):
                paths = [
                    path or image for path, image in zip(paths, _paths(table, name), strict=True)
                ]
    if "dataset" in table and not locate_root(
        place, root, paths
    ):  # auto_avsr has a folder for each.
        longer = list(map(posixpath.join, table.text("dataset"), paths))
        if locate_root(place, root, longer):
            return longer
    return paths


def _channels(table: Table, column: str, *, is_given: bool) -> list[tuple[int, ...] | None]:
    """A column of other things, such as the names of YouTube channels, chooses none."""
    cells = [_SIDES_OF_A_CALL.get(cell.lower(), cell) for cell in table.text(column)]
    cells = ["" if cell.lower() in ("average", "nan", "n/a", "na") else cell for cell in cells]
    cells = [re.sub(r"^(\d+)[.,]0$", r"\1", cell) for cell in cells]
    fit = [bool(re.fullmatch(r"\[?(\d\d?([ ,]+\d\d?)*)?\]?", cell)) for cell in cells]
    if all(fit):
        return [tuple(map(int, re.findall(r"\d+", cell))) or None for cell in cells]
    if is_given or 2 * sum(ok for ok, cell in zip(fit, cells, strict=True) if cell) >= sum(
        map(bool, cells)
    ):
        raise SampleError(
            f"{table.where(row := fit.index(False))}: {shorten(cells[row])} is no channel. Write "
            "0, 1 and so on, or A and B. To mix all channels, give --column channel= alone."
        )
    return [None] * len(table)


def check_span(start: float | None, end: float | None) -> None:
    if start is not None and start < 0:
        raise SampleError(f"it starts at {start:g} s. Count seconds from the file's beginning.")
    if end is not None and end <= (start or 0):
        raise SampleError(
            f"it ends at {end:g} s, which is not after its start at {start or 0:g} s. Correct it."
        )
