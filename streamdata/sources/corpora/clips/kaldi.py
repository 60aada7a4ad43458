"""Kaldi's data folders: `wav.scp`, and lists of `<id> <value>` beside it."""

import posixpath
import re
import warnings
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from streamdata.errors import SampleError
from streamdata.sources.corpora.clips.clip import Clip, ClipFile, ClipList, ClipRow, Recording
from streamdata.sources.corpora.clips.clip_tables import check_span
from streamdata.sources.corpora.clips.interval_files import FIELDS, seconds, turns_by_recording
from streamdata.sources.corpora.clips.table_paths import (
    TablePaths,
    count_found,
    find_root,
    normal_path,
)
from streamdata.sources.corpora.clips.transcripts import TextFile, as_meta
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.readers.tables import shorten

RECORDINGS = "wav.scp"
_LISTS = re.compile(r"text|segments|rttm|utt2\w+|spk2(?!utt$)\w+")
_COLUMNS = {"spk": "speaker", "lang": "language", "dur": "duration"}
# These commands only decode a file, so that file is read in their place.
_FILE = r"(?P<file>[^\s|;&$`<>'\"*-][^\s|;&$`<>'\"*]*)"
_DECODING = [
    re.compile(rf"(?:\S*/)?{command} ?\|")
    for command in (
        rf"(?:cat|flac(?: -[cds]+| --silent)+) {_FILE}",
        rf"sph2pipe(?: -f (?:wav|rif)| -p| -c (?P<channel>[12]))+ {_FILE}",
        rf"sox {_FILE} -t wav -",
        rf"ffmpeg(?: -v \w+)? -i {_FILE}(?: -f wav| -acodec pcm_s16le)+ -",
    )
]


def kaldi_lists(paths: Sequence[str]) -> list[str]:
    """The topmost `wav.scp` among a folder's files. Deeper ones are parts, made for jobs."""
    found = [path for path in paths if posixpath.basename(path).lower() == RECORDINGS]
    return [path for path in found if path.count("/") == min(one.count("/") for one in found)]


def kaldi_clips(place: SourcePath, root: SourcePath | None, taken: Collection[str]) -> ClipList:
    """`place` is the `wav.scp`. A line of `segments` is a clip, or without those a recording."""
    names = {name.lower(): name for name in place.parent.names() if _LISTS.fullmatch(name.lower())}
    files = {kind: ClipFile((place.parent / name).url) for kind, name in names.items()}
    files[RECORDINGS] = ClipFile(place.url)
    texts = {kind: TextFile(file, place, is_list=True) for kind, file in files.items()}
    turns = turns_by_recording(texts.pop("rttm")) if "rttm" in texts else {}
    lists = {kind: _by_id(file) for kind, file in texts.items()}
    entries, segments = lists.pop(RECORDINGS), lists.pop("segments", None)
    sources = {name: _source(entry) for name, entry in entries.items()}
    paths = [source[0] for source in sources.values() if source]
    # A recipe runs two folders above data/train.
    roots = [root] if root else [find_root(place, None, paths), place.parent.parent.parent]
    root = max(roots, key=lambda folder: count_found(folder, paths))
    key_of = TablePaths(root, paths).key

    def clip(name: str, segment: str | None) -> Clip:
        recording, start, end, channel = name, None, None, None
        if segment is not None:
            recording, start, end, channel = _segment(segment)
        if recording not in sources:
            raise SampleError(f"{place} has no recording {shorten(recording)}. Add it.")
        if not (source := sources[recording]):
            raise SampleError(
                f"{place} gives {shorten(entries[recording])}, which is no file. Commands are "
                "never run, and archives not read. Save the sound as files, and list those."
            )
        path, channel = source[0], source[1] if channel is None else channel
        meta = as_meta(_columns(lists, name), taken)
        meta |= {"text": meta.get("text"), "folder": posixpath.dirname(key_of(path))}
        meta |= {} if segment is None else {"start": start, "end": end}
        sound = Recording(ClipFile(path), None, None if channel is None else (channel,))
        intervals = ((FIELDS[".rttm"], turns[recording]),) if recording in turns else ()
        return Clip(name, sound, meta, (), start, end, recording, intervals)

    listed = dict.fromkeys(entries) if segments is None else segments
    where = str(place if segments is None else place.parent / names["segments"])
    rows: list[ClipRow] = [(n, where, partial(clip, n, one)) for n, one in listed.items()]
    for kind, values in lists.items():
        strangers = [] if kind.startswith("spk2") else [n for n in values if n not in listed]
        if strangers:
            problem = (
                f"{files[kind].name(place)} has {len(strangers):,} ids that {where} lacks, such "
                f"as {shorten(strangers[0])}."
            )
            if len(strangers) == len(values):
                raise SampleError(f"{problem} Correct the ids, or add the file segments.")
            warnings.warn(f"{problem} Their lines are left out.", stacklevel=2)
    seen = [ClipFile((place.parent / name).url) for name in place.parent.names()]
    seen = [file for file in seen if (root / file.path).is_file()]
    return ClipList(root, rows, seen=seen, read=list(files.values()))


def _by_id(file: TextFile) -> dict[str, str]:
    found: dict[str, str] = {}
    for where, line in file.numbered():
        name, *rest = line.split(maxsplit=1)
        if found.setdefault(name, value := "".join(rest)) != value:
            raise SampleError(f"{where}: {shorten(name)} has another line too. Remove one.")
    return found


def _source(entry: str) -> tuple[str, int | None] | None:
    """The file and its channel, or None for a command or a place in an archive."""
    for command in _DECODING if entry.endswith("|") else ():
        if decoded := command.fullmatch(" ".join(entry.split())):
            channel = decoded.groupdict().get("channel")
            return normal_path(decoded["file"]), int(channel) - 1 if channel else None
    is_file = entry and not re.search(r"\|$|\.ark:\d+$", entry)
    return (normal_path(entry), None) if is_file else None


def _segment(line: str) -> tuple[str, float, float | None, int | None]:
    if not (cells := re.fullmatch(r"(\S+)\s+(\S+)\s+(\S+)(?:\s+(\d\d?))?", line)):
        raise SampleError(f"{shorten(line)} is not a recording, a start and an end. Correct it.")
    start, stop = seconds(cells[2], "its start"), seconds(cells[3], "its end")
    end = None if stop == -1 else stop
    check_span(start, end)
    return cells[1], start, end, int(cells[4]) if cells[4] else None


def _columns(lists: dict[str, dict[str, str]], name: str) -> dict[str, Any]:
    speaker, columns = lists.get("utt2spk", {}).get(name, ""), dict[str, Any]()
    for kind, values in lists.items():
        column = kind.partition("2")[2] or kind
        value = values.get(speaker if kind.startswith("spk2") else name)
        is_number = value and column in ("dur", "num_frames")
        columns[_COLUMNS.get(column, column)] = seconds(value or "", kind) if is_number else value
    return columns
