"""Giving the samples of a pack other codecs, sizes and rates, on their way into another pack."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamdata.array_tools import ranks_within
from streamdata.batch import timeline
from streamdata.batch.axes import HEIGHT, usual_axes
from streamdata.codecs import PictureCodec
from streamdata.errors import ConfigError, DamageError, SampleError
from streamdata.format import Audio, Column, Field, Frames, Ragged, Record, Row, Schema, values
from streamdata.format.columns import sizes_text
from streamdata.format.fields import LEVELS, STILL_FPS
from streamdata.format.samples import add_column, fitted
from streamdata.levels import as_float, as_pcm
from streamdata.packs.reading.pack import Pack
from streamdata.packs.reading.scanning import Scanner
from streamdata.packs.reading.stored_sample import StoredSample

if TYPE_CHECKING:
    from streamdata.media.picture_size import PictureSize


class Reshaping(NamedTuple):
    """What all samples are brought to. None keeps each one's own."""

    size: "PictureSize | None" = None
    fps: float | None = None
    sample_rate: int | None = None

    def resizes(self, field: Field) -> bool:
        if not (self.size and isinstance(field, Frames) and field.dtype == "uint8"):
            return False
        return usual_axes(field.shape)[:1] == (HEIGHT,)

    def changes(self, field: Field) -> bool:
        if isinstance(field, Audio):
            return self.sample_rate not in (None, field.rate)
        return self.resizes(field) or bool(self.fps and isinstance(field, Frames | Ragged))


def recoded_schema(schema: Schema, codecs: Mapping[str, str | None], form: Reshaping) -> Schema:
    """A copied field that must be decoded gets h264 or flac, unless `codecs` names another."""
    if form.size and not any(map(form.resizes, schema.values())):
        raise ConfigError("A size is given, but no field holds uint8 pictures. Leave it out.")
    if form.sample_rate and not schema.of_kind(Audio):
        raise ConfigError("A sample rate is given, but no field holds sound. Leave it out.")
    if form.fps and not schema.of_kind(Frames, Ragged):
        raise ConfigError("A frame rate is given, but no field has frames. Leave it out.")
    fields = dict(schema)
    for name, field in schema.items():
        changed: dict[str, Any] = {}
        if field.codec == "copy" and form.changes(field):
            changed["codec"] = "flac" if isinstance(field, Audio) else "h264"
        if isinstance(field, Audio) and form.sample_rate:
            changed["rate"] = form.sample_rate
        if form.size and isinstance(field, Frames) and form.resizes(field):
            is_fixed = form.size.height or None not in field.shape[:2]
            size = form.size.of(*field.shape[:2]) if is_fixed else (None, None)
            changed["shape"] = (*size, *field.shape[2:])
        fields[name] = dataclasses.replace(field, **changed)
    recoded = Schema(fields).with_codecs(codecs)
    for name, field in recoded.items():
        if field.codec == "copy" != fields[name].codec:
            other = "flac" if isinstance(field, Audio) else "h264"
            raise ConfigError(
                f"Field {name!r} can't be converted to the codec copy, which takes the packets of "
                f"a media file. Use {other}, or pack the files again."
            )
    return recoded


class Recoder:
    """Reads the fields of `schema` from a pack. A column that need not change is not decoded.

    Packets that lie in place are brought into the new pack.
    """

    def __init__(self, pack: Pack, schema: Schema, form: Reshaping, scanner: Scanner) -> None:
        self._scanner, self._reader, self._schema = scanner, pack.reader, schema
        self._form, self._dropped = form, pack.schema.index_columns.keys() - schema.index_columns
        self._rates = {n: f.rate for n, f in pack.schema.items() if isinstance(f, Audio)}
        self._changed = [
            name
            for name, column in schema.columns.items()
            if column.codec != pack.schema.columns[name].codec
            or form.changes(pack.schema[column.field])
        ]
        self._copies_all = not (self._changed or any(one.is_source for one in pack.reader.files))

    def records(self, samples: np.ndarray) -> Iterator[Record | DamageError | SampleError]:
        for sample, record in zip(samples.tolist(), self._scanner.records(samples), strict=True):
            if isinstance(record, DamageError) or self._copies_all:
                yield record
                continue
            try:
                yield self._recoded(sample, record)
            except DamageError as error:
                yield error
            except SampleError as error:
                yield SampleError(f"Sample {record.row['sample_id']!r}: {error}.")

    def _recoded(self, sample: int, old: Record) -> Record:
        row = {n: cell for n, cell in old.row.items() if n[:1] != "@" and n not in self._dropped}
        new, picks, stored = (
            Record(row, {}),
            self._picks(row),
            StoredSample(self._reader, sample, old),
        )
        for name, data in old.arrays.items():
            column = self._schema.columns[name]
            field = self._schema[column.field]
            rows: Any = None
            if name not in self._changed:
                if stored.is_in_place(name):
                    rows = file = stored.copied(name)
                    row.update(_level_cells(name, file.levels or ()))
                else:
                    new.arrays[name] = data
                    cells = [*column.coded_columns(), *column.later_columns()]
                    row.update({cell: old.row[cell] for cell in cells if cell in old.row})
            elif isinstance(field, Audio):
                rows = self._sound(stored, column, row)
            elif isinstance(field, Frames):
                rows = self._frames(stored, column, row, picks)
            elif isinstance(field, Ragged) and picks is not None:
                rows = _picked_lists(stored, column, row, picks)
            else:
                rows = stored.array(name)
            if rows is not None:
                add_column(new, column, rows, self._schema)
        return new

    def _picks(self, row: Row) -> np.ndarray | None:
        """The stored frames that a config's `fps` would show. The row is changed to fit."""
        fps, frames, own = self._form.fps, row["source_frames"], row["source_fps"]
        if not (fps and frames) or fps == own or (frames, own) == (1, STILL_FPS):
            return None
        if not own:
            raise SampleError("its frames have no rate, so they can't be given another")
        count = max(round(frames * fps / own), 1)
        row.update(source_fps=float(fps), source_frames=count, source_duration=count / fps)
        return timeline.source_frames(np.arange(count), np.array(frames), np.array(own), fps)

    def _frames(
        self, stored: StoredSample, column: Column, row: Row, picks: np.ndarray | None
    ) -> Any:
        shape, size = stored.row_shape(column.name), self._form.size
        if picks is not None:
            row[column.count] = len(picks)
        elif not (isinstance(column.codec, PictureCodec) or size):
            return stored.array(column.name)
        frames = stored.rows(column.name, picks)
        if size and self._form.resizes(self._schema[column.field]):
            shape = (*size.of(*shape[:2]), *shape[2:])
            frames = (size.resize(frame).reshape(shape) for frame in frames)
        if column.varies:
            row[column.sizes_column] = sizes_text(shape)
        if isinstance(
            column.codec, PictureCodec
        ):  # It takes them one by one, so a long video fits.
            return frames
        rows = np.empty((row[column.count], *shape), column.dtype)
        for at, frame in enumerate(frames):
            rows[at] = frame
        return rows

    def _sound(self, stored: StoredSample, column: Column, row: Row) -> np.ndarray:
        sound, name = stored.array(column.name), column.name
        own = self._rates[name] or stored.record.row[f"{name}_rate"]
        if (rate := self._form.sample_rate or own) != own and len(sound):
            import soxr

            sound = as_pcm(soxr.resample(as_float(sound), own, rate))
            if row["source_frames"] and row["source_fps"]:
                length = round(row["source_frames"] / row["source_fps"] * rate)
                sound = fitted(name, sound, length, rate)
        row.update({column.count: len(sound)} | _level_cells(name, values.levels(sound)))
        return sound


def _level_cells(name: str, levels: Sequence[float]) -> Row:
    return {f"{name}_{kind}": level for kind, level in zip(LEVELS, levels, strict=False)}


def _picked_lists(stored: StoredSample, column: Column, row: Row, picks: np.ndarray) -> np.ndarray:
    """The values or the offsets of a `Ragged` field."""
    offsets = stored.array(f"{column.field}.offsets")
    counts = np.diff(offsets)[picks]
    if column.name != column.field:
        return np.append(0, counts.cumsum())
    row[column.count] = int(counts.sum())
    return stored.array(column.name)[offsets[picks].repeat(counts) + ranks_within(counts)]
