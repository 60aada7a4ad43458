"""Lhotse's manifests: recordings with their supervisions, cuts, and the Shar format."""

import json
import math
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from streamdata.errors import ConfigError, SampleError
from streamdata.format.intervals import Interval
from streamdata.sources.corpora.clips.clip import ClipFile
from streamdata.sources.corpora.clips.clip_tables import TableRow, TableRows
from streamdata.sources.corpora.clips.column_options import TableOptions
from streamdata.sources.corpora.clips.table_headers import COLUMNS
from streamdata.sources.corpora.clips.table_paths import normal_path
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.readers.tables import Columns, Table, read_table, shorten

_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, IndexError)
_SHAR_CUTS = re.compile(r"cuts(\.\d+)\.jsonl(\.gz)?")
_PLACING = ("id", "recording_id", "start", "duration", "channel", "text", "custom")
_SAME_TIME = 0.01


class _Source(NamedTuple):
    """A file that holds these of a recording's channels."""

    file: ClipFile
    channels: list[int]
    has_video: bool


def is_lhotse(table: Table) -> bool:
    has_paths = "path" in table or "audio_filepath" in table or table.media
    kinds = [("sources", "sampling_rate"), ("recording_id", "duration"), ("supervisions",)]
    kinds += [("tracks", "type"), ("recording", "type")]
    return "id" in table and not has_paths and any(set(k) <= table.columns.keys() for k in kinds)


def lhotse_rows(
    table: Table, place: SourcePath, options: TableOptions, taken: Collection[str]
) -> TableRows:
    """A cut or a supervision is a clip. Recordings without supervisions are taken whole."""
    if options.columns:
        raise ConfigError(f"{place} is Lhotse's, whose columns are known. Leave out --column.")
    taken = [*taken, "folder"]
    if table.columns.keys() & {"supervisions", "tracks", "recording"}:
        return _cuts(table, place, taken)
    kinds = ("recordings", "supervisions") if "sources" in table else ("supervisions", "recordings")
    other = _partner(place, *kinds)
    partner = read_table(other, COLUMNS) if other else None
    recordings, supervisions = (table, partner) if "sources" in table else (partner, table)
    if recordings is None or "sources" not in recordings:
        raise SampleError(
            f"{place} holds Lhotse's supervisions, which name no files. Put the recordings beside "
            "it, under the same name with `recordings` in place of `supervisions`."
        )
    sources, listed, rows = _sources_by_id(recordings), supervisions or recordings, []
    uses = {"id": "the id", "text": "the text", "start": "the start, in seconds"}
    uses |= dict.fromkeys(("sources", "transforms"), "the file")
    columns = zip(
        listed.ids("id"),
        listed.ids("recording_id" if supervisions else "id"),
        listed.text("channel"),
        listed.text("text"),
        listed.numbers("start", optional=True).tolist(),
        listed.numbers("duration", optional=True).tolist(),
        listed.others(uses, taken=taken),
        strict=True,
    )
    for at, (name, recording, channel, text, start, duration, meta) in enumerate(columns):
        rows.append(row := _row(listed.where(at), name, meta | {"text": text or None}))
        row.group, row.start, row.end = recording, start, start + duration
        row.shown = ("start", "end") if supervisions else ()
        found = sources.get(recording) or (
            f"{recordings.file} has no recording {shorten(recording)}. Add it."
        )
        if supervisions and math.isnan(start):
            found = "it has no start. Give one."
        if isinstance(found, str):
            row.problem = found
        else:
            _choose_files(row, found, channel)
    if supervisions:
        uses |= {"recording_id": "the file, and meta", "channel": "the channel, and meta"}
        uses["duration"] = "the duration, in seconds"
    return TableRows(rows, listed.account(**uses), [other] if other else [])


def _row(where: str, name: str, meta: dict[str, Any]) -> TableRow:
    return TableRow(where=where, id=name, media=ClipFile(""), meta=meta, is_complete=True)


def _cuts(table: Table, place: SourcePath, taken: Collection[str]) -> TableRows:
    uses = {"id": "the id", "start": "the start, in seconds", "channel": "the channel"}
    uses |= {"duration": "the duration, in seconds", "recording": "the file", "tracks": "the file"}
    uses |= {"supervisions": "the text, and meta", "custom": "meta, a column for each key"}
    uses |= dict.fromkeys(("features", "type"), "not used")
    shard = match[1] if (match := _SHAR_CUTS.fullmatch(place.name)) else ""
    tar = (place.parent / f"recording{shard}.tar").url
    beside, read = _shar_fields(place, shard)
    parts = {name: table.text(name) for name in uses}
    rows = []
    for at, (name, meta) in enumerate(
        zip(table.ids("id"), table.others(uses, taken=taken), strict=True)
    ):
        rows.append(row := _row(table.where(at), name, meta | {"text": None}))
        try:
            keys = (key for key in parts if parts[key][at] and key not in ("id", "type"))
            cut = _unpadded({key: json.loads(parts[key][at]) for key in keys})
            member = ClipFile(tar, f"{name}.flac") if shard else None
            if recording := cut.get("recording"):
                row.group, row.start = str(recording["id"]), float(cut["start"])
                row.end, row.shown = row.start + cut["duration"], ("start", "end")
                _choose_files(row, _sources(recording, member), str(cut.get("channel", "")))
            elif member and "features" not in cut:  # In Shar, the id is enough to find the sound.
                row.media = member
            else:
                raise SampleError("it has no recording. Give cuts that keep theirs")
            _supervise(row, cut, beside.get(name, {}), taken)
        except SampleError as error:
            row.problem = f"{error}."
        except _MALFORMED:
            row.problem = "it is not a cut as Lhotse writes them. Write it again."
    if all(map(_is_one_utterance, rows)):
        for row in rows:
            row.intervals = ()
    else:
        uses["supervisions"] = "the text, meta, and the field supervisions"
    return TableRows(rows, table.account(**uses), read)


def _shar_fields(place: SourcePath, shard: str) -> tuple[dict[str, dict], list[SourcePath]]:
    """By cut, the values in the shard's other lists, such as `label.000000.jsonl.gz`."""
    names = [n for n in place.parent.names() if f"{shard}.jsonl" in n] if shard else []
    places = [place.parent / name for name in names if name != place.name]
    found: dict[str, dict] = {}
    for table in (read_table(one, Columns(("cut_id",))) for one in places):
        for name, cells in zip(
            table.ids("cut_id"), table.others(["cut_id"], taken=()), strict=True
        ):
            found.setdefault(name, {}).update(cells)
    return found, places


def _unpadded(cut: Any) -> Any:
    if "tracks" not in cut:
        return cut
    real = [track["cut"] for track in cut["tracks"] if track["type"] != "PaddingCut"]
    if len(real) != 1:
        raise SampleError("it is a mix of cuts. Give them as they were before mixing")
    return _unpadded(real[0])


def _supervise(row: TableRow, cut: Any, more: Mapping[str, Any], taken: Collection[str]) -> None:
    """Texts are joined. Another value in which the supervisions differ becomes a list."""
    supervisions = sorted(cut.get("supervisions", ()), key=lambda one: one.get("start", 0))
    intervals, texts = [], [str(one.get("text") or "") for one in supervisions]
    for one, text in zip(supervisions, texts, strict=True):
        if "duration" in one:
            start, speaker = one["start"] + cut.get("start", 0), str(one.get("speaker") or "")
            intervals.append(Interval(start, start + one["duration"], speaker, text))
    row.intervals = (("supervisions", intervals),)
    row.meta["text"] = " ".join(filter(None, texts)) or None
    each = [
        {key: cell for key, cell in one.items() if key not in _PLACING} | (one.get("custom") or {})
        for one in supervisions
    ]
    values = {key: [one.get(key) for one in each] for one in each for key in one}
    cells = {key: v[0] if v.count(v[0]) == len(v) else v for key, v in values.items()}
    for key, cell in [*cells.items(), *{**cut.get("custom", {}), **more}.items()]:
        name = re.sub(r"\W+", "_", key.lower()).strip("_") or "custom"
        while name in (*taken, *row.meta, *row.shown):
            name += "_table"
        is_nested = isinstance(cell, dict | list)
        row.meta[name] = json.dumps(cell, ensure_ascii=False) if is_nested else cell


def _is_one_utterance(row: TableRow) -> bool:
    """Then its text says all that its intervals would."""
    intervals = [one for _, found in row.intervals for one in found]
    return len(intervals) < 2 and all(
        max(one.start - row.start, row.end - one.end) < _SAME_TIME for one in intervals
    )


def _partner(place: SourcePath, kind: str, other_kind: str) -> SourcePath | None:
    """The other manifest, whether or not it is zipped alike."""
    name = re.sub(kind, other_kind, place.name, flags=re.IGNORECASE)
    stem = re.sub(r"(?i)\.jsonl?(\.gz)?$", "", name)
    for choice in [name, *(stem + end for end in (".jsonl.gz", ".jsonl", ".json.gz", ".json"))]:
        if name != place.name and (place.parent / choice).is_file():
            return place.parent / choice
    return None


def _sources_by_id(recordings: Table) -> dict[str, list[_Source] | str]:
    """Each recording's files, or why it can't be read."""
    found: dict[str, list[_Source] | str] = {}
    cells = recordings.ids("id"), recordings.text("sources"), recordings.text("transforms")
    for row, (name, sources, transforms) in enumerate(zip(*cells, strict=True)):
        try:
            if name in found:
                raise SampleError("another recording has its id. Remove one")
            parts = {"sources": json.loads(sources), "transforms": json.loads(transforms or "[]")}
            found[name] = _sources(parts)
        except SampleError as error:
            found[name] = f"{recordings.where(row)}: {error}."
        except _MALFORMED:
            found[name] = f"{recordings.where(row)}: its sources are not as Lhotse writes them."
    return found


def _sources(recording: Any, member: ClipFile | None = None) -> list[_Source]:
    """`member` is where Shar keeps the sound."""
    transforms, sources = recording.get("transforms") or (), recording["sources"]
    if changes := [step["name"] for step in transforms if step["name"] != "Resample"]:
        raise SampleError(f"it has the transform {changes[0]:.60}. Give the original recordings")
    readable = ("file", "url", *["shar"] * bool(member))
    if kinds := [one["type"] for one in sources if one["type"] not in readable]:
        raise SampleError(
            f"its source is of type {shorten(kinds[0])}, and only files and URLs are read. Save "
            "the sound as files"
        )
    return [
        _Source(
            member if member and one["type"] == "shar" else ClipFile(normal_path(one["source"])),
            list(map(int, one["channels"])),
            bool(one.get("video")),
        )
        for one in sources
    ]


def _choose_files(row: TableRow, sources: list[_Source], channel: str) -> None:
    wanted = [int(number) for number in re.findall(r"\d{1,9}", channel)]
    wanted = wanted or [number for source in sources for number in source.channels]
    sound = next((source for source in sources if set(wanted) <= set(source.channels)), None)
    if sound is None:
        row.problem = (
            f"no one file of {shorten(row.group)} holds the channels {wanted[:16]}. Choose one."
        )
        return
    media = next((source for source in sources if source.has_video), sound)
    row.media, row.sound = media.file, None if media is sound else sound.file
    row.channels = tuple(map(sound.channels.index, wanted)) or None
