"""A pack's fields by name, with what follows from them: stored columns and index columns."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any

from streamdata.codecs import SoundCopy
from streamdata.dtypes import BFLOAT16
from streamdata.errors import ConfigError, suggest
from streamdata.format.columns import Column
from streamdata.format.fields import Array, Audio, Encoded, Field, Frames, Ragged, Timed

KINDS = {kind.__name__.lower(): kind for kind in (Frames, Audio, Timed, Ragged, Array, Encoded)}
FIELD_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")  # Short enough for a plain tar header.
MAX_FIELDS = 256
BATCH_KEYS = ("sample_id", "meta", "scored", "start", "length", "targets", "sr", "damaged")
SAMPLE_COLUMNS = {
    "sample_id": "string",
    "group": "string",
    "source_fps": "float64",
    "source_frames": "int64",
    "source_duration": "float64",
}
_SUFFIXES: dict[type, tuple[str, ...]] = {
    Audio: ("lengths", "sr"),
    Timed: ("times", "intervals", "valid", "scored"),
    Ragged: ("lengths",),
    Array: ("lengths",),
}


class Schema(Mapping[str, Field]):
    """A checked, read-only mapping from names to fields."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        if not isinstance(fields, Mapping) or not fields:
            raise ConfigError("A schema is a dict of fields, such as {'audio': sd.Audio(16000)}.")
        if len(fields) > MAX_FIELDS:
            raise ConfigError(f"A schema may have {MAX_FIELDS} fields, not {len(fields):,}.")
        self._fields = dict(fields)
        taken = set(BATCH_KEYS)
        for name, field in fields.items():
            if not isinstance(field, Field):
                raise ConfigError(
                    f"Field {name!r} is {field!r}. Use sd.Frames, Audio, Timed, Ragged or Array."
                )
            suffixes = _SUFFIXES.get(type(field), ()) + ("present",) * field.optional
            suffixes += ("sizes",) * field.columns("")[0].varies
            taken |= {f"{name}_{suffix}" for suffix in suffixes}
        self.columns: dict[str, Column] = {}
        self.index_columns = dict(SAMPLE_COLUMNS)
        for name, field in fields.items():
            if not (isinstance(name, str) and FIELD_NAME.fullmatch(name)):
                raise ConfigError(f"Field name {name!r} must match {FIELD_NAME.pattern}.")
            if name in taken:
                raise ConfigError(f"Field name {name!r} is already a batch key. Choose another.")
            if clash := field.index_columns(name).keys() & self.index_columns.keys():
                raise ConfigError(f"Field {name!r} clashes with index column {clash.pop()!r}.")
            self.columns |= {column.name: column for column in field.columns(name)}
            self.index_columns |= field.index_columns(name)

    def __getitem__(self, name: str) -> Field:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return repr(self._fields)

    def of_kind(self, *kinds: type[Field]) -> list[str]:
        return [name for name, field in self.items() if isinstance(field, kinds)]

    @property
    def format_version(self) -> int:
        """The earliest version of the format that holds these fields. Samples may need a later."""
        columns = self.columns.values()
        if any(isinstance(c.codec, SoundCopy) or c.dtype.name == BFLOAT16 for c in columns):
            return 3
        return 2 if any(column.codec or column.varies for column in columns) else 1

    def with_codecs(self, codecs: Mapping[str, str | None]) -> "Schema":
        """These fields, with other codecs for those named. None or "none" takes one away."""
        if not isinstance(codecs, Mapping):
            raise ConfigError(f"codec is {codecs!r}. Give a dict, such as {{'audio': 'flac'}}.")
        fields = dict(self)
        for name, codec in codecs.items():
            if name not in fields:
                hint = suggest(str(name), fields)
                raise ConfigError(f"There is no field {name!r} to give a codec. {hint}")
            try:
                fields[name] = dataclasses.replace(fields[name], codec=codec)
            except ConfigError as error:
                raise ConfigError(f"Field {name!r}: {error}") from None
        return Schema(fields)

    def to_json(self) -> dict[str, dict[str, Any]]:
        described = {}
        for name, field in self.items():
            described[name] = {"kind": type(field).__name__.lower()} | dataclasses.asdict(field)
            if field.codec is None:
                del described[name]["codec"]  # Readers of version 1 refuse the key.
        return described

    @classmethod
    def from_json(cls, described: Mapping[str, Mapping[str, Any]]) -> "Schema":
        fields = {}
        for name, description in described.items():
            options = dict(description)
            try:
                fields[name] = KINDS[options.pop("kind")](**options)
            except (KeyError, TypeError):
                raise ConfigError(f"Field {name!r} has an unknown kind or option.") from None
            if not all(isinstance(options.get(flag, False), bool) for flag in _FLAGS):
                raise ConfigError(f"Field {name!r} has a flag that is not true or false.")
        return cls(fields)


_FLAGS = ("optional", "intervals")
