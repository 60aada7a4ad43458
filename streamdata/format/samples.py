"""From what a user hands in (a sample) to what a shard stores (a record)."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamdata.codecs import CodedFile
from streamdata.errors import SampleError, suggest
from streamdata.format import values
from streamdata.format.columns import Column, sizes_text
from streamdata.format.excerpts import Excerpt
from streamdata.format.fields import Audio, Field, Frames, Ragged, Timed
from streamdata.format.frame_values import as_excerpt, frames_of, video_rate
from streamdata.format.schema import Schema

Row = dict[str, Any]

MAX_ROW_JSON_BYTES = 240 << 20  # A shard's own index must be readable with this one row in it.
MAX_META_NAME_LENGTH = 4096
_MOST_CUT_SECONDS = 2  # Sound that outlasts its frames by more is not theirs, or has another rate.


@dataclass(frozen=True)
class Sample:
    """One sample for `sd.build` or `sd.extend`. It is checked when it is written.

    Args:
        id: Any text that no other sample of the pack has.
        fields: A value for each field of the schema. Optional ones may be left out.
        fps: The rate of its frames. By default, that of its video file, if it has one.
        group: The recording that it comes from. By default, its id.
        meta: Numbers, booleans and strings, which become columns of the index.
        sample_rate: The rate of an `Audio(None)` field, in hertz.
    """

    id: str
    fields: Mapping[str, Any]
    fps: float | None = None
    group: str | None = None
    meta: Mapping[str, Any] | None = None
    sample_rate: int | None = None


class Record(NamedTuple):
    """A checked sample: its row of the index, and what is stored of each column.

    That is the column's rows or, if it has a codec, the bytes of a file.
    """

    row: Row
    arrays: dict[str, np.ndarray]
    checksums: dict[str, str] | None = None  # of the arrays' blocks, if they are known already


def encode_sample(sample: Sample, schema: Schema) -> Record:
    """Check a sample against the schema, or raise a SampleError that names it."""
    return encode_addition(sample, schema, schema, {})


def encode_addition(
    sample: Sample, schema: Schema, added: Mapping[str, Field], earlier: Row
) -> Record:
    """The same for the fields `added` to a sample whose row of the index is `earlier`."""
    try:
        return _encode(sample, schema, added, earlier)
    except SampleError as error:
        text = str(error)
        raise SampleError(f"Sample {sample.id!r}: {text}{'.' * (text[-1] not in '.?')}") from None


def _encode(sample: Sample, schema: Schema, added: Mapping[str, Field], earlier: Row) -> Record:
    row: Row = dict.fromkeys(schema.index_columns)
    row["sample_id"] = _text(sample.id, "its id")
    group = _agreed("group", sample.group, earlier.get("group"))
    row["group"] = _text(sample.id if group is None else group, "its group")
    if not isinstance(sample.fields, Mapping):
        raise SampleError("its fields must be a dict from names to arrays")
    fps = _agreed("fps", _fps(sample.fps), earlier.get("source_fps"))
    fps = fps or video_rate(sample.fields, added)
    fields = _encode_fields(sample.fields, added, fps)
    frames = _agreed("frame count", _frame_count(fields, schema), earlier.get("source_frames"))
    row["source_frames"], row["source_fps"] = frames, fps
    has_rows = (isinstance(rows, Excerpt) or len(rows) for rows, *_ in fields.values())
    if frames == 0 or not (earlier or frames or any(has_rows)):
        raise SampleError("it is empty. Leave it out")

    durations = [] if earlier.get("source_duration") is None else [earlier["source_duration"]]
    if frames and durations and not (fps and abs(frames - durations[0] * fps) <= 2):
        raise SampleError(
            f"it lasts {durations[0]:.6g} s, which {frames} frames at fps={fps} do not. Give "
            "their true fps, or use a Timed or Array field"
        )
    for name, arrays in fields.items():
        field = schema[name]
        if frames and not fps and isinstance(field, Audio | Timed):
            raise SampleError(f"its frames can't be aligned with {name!r} without fps=. Give it")
        if isinstance(field, Audio):
            given_rate, seconds = sample.sample_rate, frames / fps if frames and fps else None
            if isinstance(arrays[0], Excerpt):
                from streamdata.format import sound_values  # It loads FFmpeg.

                arrays[0], given_rate = sound_values.copied(name, field, arrays[0], seconds)
            rate = _sample_rate(given_rate, field, name, schema)
            if field.rate is None:
                row[f"{name}_rate"] = rate
            if isinstance(arrays[0], CodedFile):
                levels = arrays[0].levels or (None, None, None)
            else:
                if seconds:
                    arrays[0] = fitted(name, arrays[0], round(seconds * rate), rate)
                levels = values.levels(arrays[0])
            row[f"{name}_mean"], row[f"{name}_rms"], row[f"{name}_peak"] = levels
            durations.append(len(arrays[0]) / rate)
        elif isinstance(field, Timed):
            row[f"{name}_duration"] = float(arrays[1][arrays[2]].max(initial=0))
            durations.append(row[f"{name}_duration"])
        column = schema.columns[name]
        row[column.count] = len(arrays[0])
        if column.varies:
            row[column.sizes_column] = sizes_text(arrays[0].shape[1:])
    row["source_duration"] = frames / fps if frames and fps else max(durations, default=None)

    record = Record(row | encode_meta(sample.meta or {}, schema), {})
    _check_text_size(record.row)
    for name, arrays in fields.items():
        for column, rows in zip(schema[name].columns(name), arrays, strict=True):
            add_column(record, column, rows, schema)
    return record


def add_column(record: Record, column: Column, rows: Any, schema: Schema) -> None:
    """Put a column's rows into a record, encoding them if it has a codec and they are not yet."""
    if column.codec is None:
        record.arrays[column.name] = rows
        return
    field, rate = schema[column.field], record.row["source_fps"]
    if isinstance(field, Audio):
        rate = field.rate or record.row[f"{column.field}_rate"]
    try:
        file = rows if isinstance(rows, CodedFile) else column.codec.encode(rows, rate)
    except SampleError as error:
        raise SampleError(f"field {column.field!r} {error}") from None
    record.arrays[column.name] = file.data
    record.row.update(column.coded_cells(file))


def _check_text_size(row: Row) -> None:
    characters = sum(len(cell) for cell in row.values() if isinstance(cell, str))
    # JSON spells a character in at most 12 bytes.
    if 12 * characters > MAX_ROW_JSON_BYTES and len(json.dumps(row)) > MAX_ROW_JSON_BYTES:
        raise SampleError(
            f"its id and meta take over {MAX_ROW_JSON_BYTES >> 20} MiB as JSON. Put the text's "
            "bytes in an Array field"
        )


def _agreed(what: str, given: Any, stored: Any) -> Any:
    if given is not None and stored is not None and given != stored:
        raise SampleError(f"its {what} in the pack is {stored!r}, not {given!r}. Give the same")
    return stored if given is None else given


def _encode_fields(
    given: Mapping[str, Any], schema: Mapping[str, Field], fps: float | None
) -> dict[str, list[Any]]:
    """The rows of each field's columns: an array, or a `CodedFile` that was made on the way."""
    for name in given:
        if name not in schema:
            hint = suggest(str(name), schema) if schema else "Declare it"
            raise SampleError(f"the schema has no field {name!r}. {hint}")
    fields: dict[str, list[Any]] = {}
    for name, field in schema.items():
        if given.get(name) is None:
            if not field.optional:
                raise SampleError(f"field {name!r} is missing. Give it, or declare it optional")
            continue
        try:
            if isinstance(field, Frames):
                fields[name] = [frames_of(field, given[name], fps)]
            elif isinstance(given[name], CodedFile):  # A source has cut it already.
                fields[name] = [given[name]]
            elif field.codec == "copy" and (excerpt := as_excerpt(given[name])):
                fields[name] = [excerpt]  # It is cut once the frames are counted.
            else:
                fields[name] = field.encode(given[name])
        except SampleError as error:
            raise SampleError(f"field {name!r} {error}") from None
    return fields


def _frame_count(fields: Mapping[str, list[np.ndarray]], schema: Schema) -> int | None:
    counts = {
        name: len(arrays[-1]) - isinstance(schema[name], Ragged)
        for name, arrays in fields.items()
        if isinstance(schema[name], Frames | Ragged)
    }
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise SampleError(f"its frame counts differ: {listed}. Give one row for each frame")
    return next(iter(counts.values()), None)


def _fps(fps: Any) -> float | None:
    if fps is None:
        return None
    try:
        if not isinstance(fps, str | bool) and 1e-6 <= float(fps) < math.inf:
            return float(fps)
    except (TypeError, ValueError):
        pass
    raise SampleError(f"fps is {fps!r}, but must be a positive number")


def _sample_rate(given: Any, field: Audio, name: str, schema: Schema) -> int:
    if field.rate is not None:
        for_another = any(isinstance(f, Audio) and f.rate is None for f in schema.values())
        if given not in (None, field.rate) and not for_another:
            raise SampleError(f"{name!r} is at {given} Hz, not {field.rate}. Resample it first")
        return field.rate
    if not values.is_count(given):
        raise SampleError(f"{name!r} has no rate in the schema, so give sample_rate= in hertz")
    return int(given)


def fitted(name: str, sound: np.ndarray, length: int, rate: int) -> np.ndarray:
    if len(sound) > length + _MOST_CUT_SECONDS * rate:
        raise SampleError(
            f"{name!r} lasts {len(sound) / rate:.2f} s at {rate} Hz, but its frames last "
            f"{length / rate:.2f} s. Correct fps or the sound's rate, or cut the sound to them"
        )
    if len(sound) >= length:
        return sound[:length]
    return np.pad(sound, [(0, length - len(sound))] + [(0, 0)] * (sound.ndim - 1))


def _text(value: Any, what: str, *, empty: bool = False) -> str:
    if not isinstance(value, str) or not (value or empty):
        raise SampleError(f"{what} is {value!r}, but must be a non-empty string")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise SampleError(f"{what} is not valid Unicode. Decode it properly first") from None
    return str(value)


def encode_meta(meta: Mapping[str, Any], schema: Schema) -> Row:
    """`meta` as plain Python scalars, under names that are free."""
    if not isinstance(meta, Mapping):
        raise SampleError("its meta must be a dict")
    row = {}
    for name, value in meta.items():
        if _text(name, "a meta name") in schema.index_columns or name.startswith("@"):
            raise SampleError(f"meta name {name!r} is kept for the index itself. Choose another")
        if len(name) > MAX_META_NAME_LENGTH:
            raise SampleError(f"a meta name has over {MAX_META_NAME_LENGTH:,} characters")
        value = value.item() if getattr(value, "ndim", None) == 0 else value
        if isinstance(value, str):
            value = _text(value, f"meta {name!r}", empty=True)
        elif not (value is None or isinstance(value, int | float)):
            raise SampleError(
                f"meta {name!r} is a {type(value).__name__}. Meta holds numbers, booleans and "
                "strings; arrays go in a field"
            )
        elif isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise SampleError(f"meta {name!r} does not fit 64 signed bits. Store it as a string")
        row[name] = value
    return row
