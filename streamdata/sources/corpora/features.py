"""MOSI, MOSEI and their like: a table of clips, each with text, audio and vision features."""

import contextlib
import math
import string
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streamdata.errors import ConfigError, SampleError, suggest
from streamdata.format import Sample, Schema, Timed
from streamdata.sources.readers.arrays import Npz, open_npz
from streamdata.sources.readers.paths import SourcePath, file_name
from streamdata.sources.readers.tables import (
    Columns,
    Table,
    account_lines,
    listed,
    read_table,
    shorten,
)
from streamdata.sources.source import Foreseen, Source, items_of_rows, naming, split_name
from streamdata.sources.unused import unused_beside

FILE_PATTERN = "{video_id}__{clip_id}.npz"
POLARITIES = ("negative", "neutral", "positive")
COLUMNS = Columns(
    ("video_id", "clip_id", "label"),
    ("annotation", "duration_s", "split", "mode", "group_id"),
    {"sentiment": "label", "duration": "duration_s"},
)
_USES = {"label": "meta, as sentiment", "annotation": "meta, and polarity", "group_id": "the group"}
_USES |= dict.fromkeys(("video_id", "clip_id"), "the id, and meta")
_USES |= dict.fromkeys(("duration_s", "split"), "meta")
_CLOCKS = {"text": "word_intervals_s", "audio": "audio_times_s", "vision": "vision_times_s"}
KEYS = (*(f"{name}_features" for name in _CLOCKS), *_CLOCKS.values(), "audio_valid", "vision_valid")
_FILES_FOR_WIDTHS = 9


@dataclass(frozen=True)
class _Clip:
    id: str
    file: str
    group: str
    meta: dict[str, Any]


def features_source(
    table_file: SourcePath,
    *,
    folder: SourcePath | None = None,
    pattern: str = FILE_PATTERN,
    keys: Mapping[str, str] | None = None,
    mask: bool = False,
) -> Source:
    """`pattern` names a clip's file, `keys` renames arrays, `mask` invalidates non-finite rows."""
    for key in keys or {}:
        if key not in KEYS:
            raise ConfigError(f"{key!r} is not the name of an array. {suggest(key, KEYS)}")
    table = read_table(table_file, COLUMNS)
    items = _clips(table, pattern)
    names = {key: key for key in KEYS} | dict(keys or {})
    reader = _FeaturesReader(folder or table_file.parent, names, mask)
    clips = [item for item in items if isinstance(item, _Clip)]
    if not clips:
        raise SampleError(items[0].reason)
    widths, item_bytes = reader.usual_form(clips)
    reader = replace(reader, widths=widths)
    return Source(
        schema=_schema(widths),
        items=items,
        make=reader.make,
        check=reader.check,
        item_bytes=item_bytes,
        attrs={"kind": "features", "pattern": pattern, "keys": dict(keys or {})}
        | {"nonfinite": "mask" if mask else "error"},
        account=[*account_lines([table.account(**_USES)]), *reader.account(clips)],
        unused=lambda: unused_beside([table_file, *(reader.folder / clip.file for clip in clips)]),
    )


def _schema(widths: tuple[int, ...]) -> dict[str, Timed]:
    return {
        name: Timed("float32", (width,), intervals=name == "text")
        for name, width in zip(_CLOCKS, widths, strict=True)
    }


def _clips(table: Table, pattern: str) -> list[Any]:
    videos, clips = table.ids("video_id"), table.ids("clip_id")
    parts = {name: table.text(name) for name in _placeholders(pattern, table)}
    parts |= {"video_id": videos, "clip_id": clips}
    ours = ["sentiment", "polarity", *Schema(_schema((1, 1, 1))).index_columns]
    extras = table.others(set(COLUMNS.names) - {"mode", "group_id"}, taken=ours)
    sentiments, durations = table.numbers("label"), table.numbers("duration_s", optional=True)
    annotations, groups = table.text("annotation"), table.text("group_id")
    splits = table.text("split" if "split" in table else "mode")

    def clip(row: int, sample_id: str) -> _Clip:
        sentiment, duration = float(sentiments[row]), float(durations[row])
        annotation = annotations[row].lower() or POLARITIES[int(np.sign(sentiment)) + 1]
        if annotation not in POLARITIES:
            raise SampleError(
                f"{shorten(annotation)} is not a polarity. {suggest(annotation, POLARITIES)}"
            )
        if duration < 0:
            raise SampleError(f"duration_s is {duration:g}. Correct it, or leave it empty.")
        meta = {
            "video_id": videos[row],
            "clip_id": clips[row],
            "sentiment": sentiment,
            "polarity": POLARITIES.index(annotation),
            "annotation": annotation,
            "duration_s": None if math.isnan(duration) else duration,
        }
        if "split" in table or "mode" in table:
            meta["split"] = split_name(splits[row]) or splits[row].lower() or None
        cells = {name: file_name(column[row], name) for name, column in parts.items()}
        return _Clip(
            sample_id, pattern.format_map(cells), groups[row] or videos[row], meta | extras[row]
        )

    ids = [f"{video}/{clip}" for video, clip in zip(videos, clips, strict=True)]
    return items_of_rows(
        (sample_id, table.where(row), partial(clip, row, sample_id))
        for row, sample_id in enumerate(ids)
    )


def _placeholders(pattern: str, table: Table) -> list[str]:
    try:
        fields = [part[1:] for part in string.Formatter().parse(pattern) if part[1] is not None]
    except ValueError:
        fields = []
    if not fields or any(str(name) not in table or any(extra) for name, *extra in fields):
        raise ConfigError(
            f"The file pattern {pattern!r} must name columns in braces, as in {FILE_PATTERN!r}. "
            f"The columns are: {listed(table.columns)}."
        )
    return [str(name) for name, *_ in fields]


@dataclass(frozen=True)
class _FeaturesReader:
    folder: SourcePath
    keys: Mapping[str, str]
    mask: bool  # non-finite rows, instead of refusing their clip
    widths: tuple[int, ...] = ()

    def usual_form(self, clips: list[_Clip]) -> tuple[tuple[int, ...], int]:
        """The widths that most of the first readable files have, and the order of their size."""
        found, faults = [], []
        for clip in clips:
            try:
                with self._open(clip) as file:
                    found.append((self._widths(file), self._size(file)))
            except SampleError as error:
                faults.append(error)
            if len(found) == _FILES_FOR_WIDTHS:
                break
        if not found:
            raise SampleError(f"{faults[0]} No clip is readable: see --features, --pattern, --key.")
        sizes = sorted(size for _, size in found)
        # Coarse, so that repairing one of these files does not change the job's units.
        size = 4 ** round(math.log(max(sizes[len(sizes) // 2], 1), 4))
        return Counter(widths for widths, _ in found).most_common(1)[0][0], size

    def account(self, clips: Sequence[_Clip]) -> list[str]:
        """Of the arrays in the first few files."""
        uses = {own: f"the field {key.split('_')[0]}" for key, own in self.keys.items()}
        uses[self.keys[_CLOCKS["text"]]] = "the field text"
        names: dict[str, int] = {}
        for clip in clips[:_FILES_FOR_WIDTHS]:
            with contextlib.suppress(SampleError), self._open(clip) as file:
                names |= file.sizes
        return account_lines([{name: uses.get(name, "not used") for name in names}], "Arrays")

    def check(self, clip: _Clip) -> Iterator[Foreseen]:
        with self._open(clip) as file:
            for key in self.keys.values():
                file.header(key)
            self._check_widths(self._widths(file), file)
            yield Foreseen(clip.id, self._size(file), clip.meta)

    def make(self, clip: _Clip) -> Iterator[Sample]:
        with self._open(clip) as file:
            fields = {name: self._sequence(file, name) for name in _CLOCKS}
            self._check_widths(tuple(one["values"].shape[1] for one in fields.values()), file)
        meta = clip.meta
        if meta["duration_s"] is None:
            ends = [one[_part(name)][one["valid"]] for name, one in fields.items()]
            meta = meta | {"duration_s": float(max(times.max() for times in ends))}
        yield Sample(clip.id, fields, group=clip.group, meta=meta)

    @contextlib.contextmanager
    def _open(self, clip: _Clip) -> Iterator[Npz]:
        with naming(clip.id), open_npz(self.folder / clip.file) as file:
            yield file

    def _size(self, file: Npz) -> int:
        return sum(4 * math.prod(file.header(key).shape) for key in self.keys.values())

    def _widths(self, file: Npz) -> tuple[int, ...]:
        keys = [self.keys[f"{name}_features"] for name in _CLOCKS]
        return tuple(_width(file.header(key).shape, key, file) for key in keys)

    def _check_widths(self, widths: tuple[int, ...], file: Npz) -> None:
        for name, width, usual in zip(_CLOCKS, widths, self.widths, strict=True):
            if width != usual:
                raise SampleError(
                    f"{file.file} has {width} {name} features a row, but other clips have {usual}. "
                    "Extract it again."
                )

    def _sequence(self, file: Npz, name: str) -> dict[str, Any]:
        values_key, times_key = self.keys[f"{name}_features"], self.keys[_CLOCKS[name]]
        with np.errstate(over="ignore"):
            values, times = (file[key].astype(np.float32) for key in (values_key, times_key))
        _width(values.shape, values_key, file)
        rows, is_text = len(values), name == "text"
        valid = np.ones(rows, bool) if is_text else file[self.keys[f"{name}_valid"]].astype(bool)
        if times.shape != ((rows, 2) if is_text else (rows,)) or valid.shape != (rows,):
            raise SampleError(
                f"{file.file} has {rows} rows of {name} features, times of shape {times.shape} and "
                f"a mask of shape {valid.shape}. Give a time and a flag for each row."
            )
        for part, array in (("values", values), ("timestamps", times)):
            bad = valid & ~np.isfinite(array).all(axis=tuple(range(1, array.ndim)))
            if bad.any() and not self.mask:
                raise SampleError(
                    f"{file.file} has non-finite {name} {part} in valid row {bad.argmax()}. "
                    "To mark such rows invalid, use --nonfinite mask."
                )
            valid &= ~bad
        if not valid.any():
            raise SampleError(f"{file.file} has no valid {name} rows. Extract it again.")
        return {"values": values, _part(name): times, "valid": valid}


def _part(name: str) -> str:
    return "intervals" if name == "text" else "times"


def _width(shape: tuple[int, ...], key: str, file: Npz) -> int:
    if len(shape) != 2 or not shape[1]:
        raise SampleError(f"{file.file} has {key} of shape {shape}. It must be [rows, features].")
    return shape[1]
