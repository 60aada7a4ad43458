"""Every setting that decides the bytes of a batch."""

import os
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic
from pydantic import PlainValidator

from streamdata.config.documents import read_config
from streamdata.config.partners import Partner, check_partners
from streamdata.config.sections import (
    Augment,
    Concatenate,
    Lists,
    Positions,
    RateLimit,
    Section,
    Speed,
    Split,
    Spread,
    Targets,
)
from streamdata.config.span_rows import parse_spans
from streamdata.config.stage_entries import for_fields, keys_made, parse_stages, with_override
from streamdata.config.windows import check_ways_to_cut, parse_lengths, parse_offsets
from streamdata.errors import ConfigError
from streamdata.format.text import parse_size
from streamdata.stages.arguments import AnyCase, Count, Dtype, Positive, Span

FIELD_STAGES = ("normalize", "augment", "sample_rate", "pool", "ragged", "dtypes")


def _where(value: Any) -> Any:
    if isinstance(value, str | pc.Expression):
        return value
    if isinstance(value, pa.Array | pa.ChunkedArray):
        value = value.to_pylist()
    ids = list(value) if isinstance(value, Iterable) else [value]
    if all(isinstance(item, str) for item in ids):
        return tuple(sorted(map(str, ids)))
    raise ValueError("give a filter as text, a pyarrow expression, or a list of ids as strings")


def _weights(value: Any) -> str | tuple[float, ...] | dict[str, float]:
    if isinstance(value, str):
        return value
    try:
        is_named = isinstance(value, Mapping)
        weights = tuple(map(float, value.values() if is_named else value))
        if np.isfinite(weights).all() and min(weights) >= 0 and max(weights) > 0:
            return dict(zip(map(str, value), weights, strict=True)) if is_named else weights
    except (TypeError, ValueError):
        pass
    raise ValueError("give a column's name, or one weight for each pack, not all zero")


def _shuffle_window(value: Any) -> int | str:
    return "auto" if str(value).strip().lower() == "auto" else parse_size(value, "it")


def _frame_step(value: Any) -> int | RateLimit:
    if isinstance(value, Mapping | RateLimit):
        return RateLimit.model_validate(value)
    return pydantic.TypeAdapter(Count).validate_python(value)


def _pad_value(value: Any) -> float | str:
    if (word := str(value).strip().lower()) in ("edge", "wrap"):
        return word
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"give a number, 'edge' or 'wrap', not {value!r}") from None


def _columns(value: Any) -> Any:
    return {str(name): name for name in value} if isinstance(value, list | tuple) else value


def _keys(value: Any) -> Any:
    keys = _columns([value] if isinstance(value, str) else value)
    if isinstance(keys, Mapping):
        keys = {name: key for name, key in keys.items() if key is not None}
    if not keys:
        raise ValueError("name at least one key, or give None for all")
    return keys


def _names(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)  # Each process would go through it in another order.
    return (value,) if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], pydantic.BeforeValidator(_names)]


class Config(Section):
    """What to serve and how. It is immutable, and `None` turns a stage off.

    Samples, config and epoch decide every byte of every batch. Its keywords are the `keys` that
    docs/config.md lists, and an unknown or contradictory one is a `ConfigError`.

        config = sd.Config.load("asd_train", window=100, augment=None)
    """

    # Samples
    where: Annotated[Any, PlainValidator(_where)] | None = None
    split: Split | None = None
    max_samples: Count | None = None
    balance: str | None = None
    weights: (
        Annotated[str | tuple[float, ...] | dict[str, float], PlainValidator(_weights)] | None
    ) = None
    temperature: Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)] | None = None
    epoch_size: Count | None = None
    # Chunks
    fps: Positive | None = None
    speed: Speed | None = None
    skip_last: Span = 0
    window: Span | None = None
    context: Span = 0
    jitter: bool = False
    stride: Span | None = None
    score: Annotated[Literal["first", "all"], AnyCase] = "first"
    clips: Count | None = None
    clips_at: Annotated[Literal["anywhere", "keyframes"], AnyCase] = "anywhere"
    frames: Spread | None = None
    frame_step: Annotated[int | RateLimit, PlainValidator(_frame_step)] | None = None
    lengths: Annotated[tuple[int, ...] | str, PlainValidator(parse_lengths)] | None = None
    spans: Annotated[Any, PlainValidator(parse_spans)] | None = None
    positions: Positions | None = None
    offsets: dict[str, Annotated[tuple[int | str, ...], PlainValidator(parse_offsets)]] = {}
    length_by: Names | None = None
    partners: dict[str, Partner] = {}
    # Fields and stages
    fields: Names | None = None
    exclude: Names = ()
    sample_rate: dict[str, Count] = {}
    normalize: dict[str, Annotated[Literal["loudness", "zscore"], AnyCase]] = {}
    stats: Any = None
    targets: Targets | None = None
    augment: dict[str, Augment] = {}
    pool: dict[str, str] = {}
    ragged: dict[str, Lists] = {}
    dtypes: dict[str, Dtype] = {}
    columns: Annotated[dict[str, str], pydantic.BeforeValidator(_columns)] = {}
    aliases: dict[str, str] = {}
    keys: Annotated[dict[str, str], pydantic.BeforeValidator(_keys)] | None = None
    stages: Annotated[tuple[Any, ...], PlainValidator(parse_stages)] = ()
    transforms: tuple[Callable[..., Any], ...] = ()
    time_axes: dict[str, int | None] = {}
    # Batches
    batch_size: Count | None = None
    frame_budget: Span | None = None
    pixel_budget: Annotated[int, pydantic.Field(ge=1, lt=2**63)] | None = None
    min_batch: Count = 1
    max_batch: Count | None = None
    bucket: bool | None = None
    collate: Annotated[Literal["crop", "pad"], AnyCase] = "pad"
    pad_to: Span | None = None
    pad_values: dict[str, Annotated[float | str, PlainValidator(_pad_value)]] = {}
    batch_by: Names | None = None
    concatenate: Concatenate | None = None
    lanes: bool = False
    drop_last: bool = False
    steady_steps: bool = False
    # Order
    shuffle: bool = False
    shuffle_window: Annotated[int | str, PlainValidator(_shuffle_window)] | None = "auto"
    seed: int = 0
    # Integrity
    verify: bool = True
    on_damage: Annotated[Literal["raise", "mask"], AnyCase] = "raise"

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except pydantic.ValidationError as error:
            first = error.errors(include_url=False)[0]
            place, cause = ".".join(map(str, first["loc"])), first["msg"]
            if first["type"] not in ("value_error", "missing"):
                cause += f", not {first['input']!r}"
            cause = cause.removeprefix("Value error, ")
            end = "" if cause.endswith((".", "?")) else "."
            raise ConfigError(f"Config{f' key {place}' if place else ''}: {cause}{end}") from None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _none_is_off(cls, given: dict[str, Any]) -> dict[str, Any]:
        kept = {}
        for key, value in given.items():
            if key in (*FIELD_STAGES, "offsets", "pad_values", "partners") and isinstance(
                value, Mapping
            ):
                value = {name: stage for name, stage in value.items() if stage is not None}
            if value is not None or key == "shuffle_window" or key not in cls.model_fields:
                kept[key] = value
        return kept

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.batch_size is None and self.min_batch > (self.max_batch or self.min_batch):
            raise ValueError(f"min_batch {self.min_batch} is above max_batch {self.max_batch}")
        check_ways_to_cut(self)
        has_shares = isinstance(self.weights, tuple | dict) and self.balance is None
        if has_shares and self.temperature is not None:
            raise ValueError("weights and temperature both give the packs' shares. Set one to None")
        check_partners(self)
        if self.frame_budget == 0:
            raise ValueError("frame_budget must be positive")
        return self

    @classmethod
    def load(cls, source: str | os.PathLike[str], /, **overrides: Any) -> Self:
        """Read `source`, a preset's name or a YAML, JSON or TOML file, then apply `overrides`."""
        keys = read_config(source)
        try:
            return cls(**_overridden(keys, overrides))
        except ConfigError as error:
            raise ConfigError(f"{os.path.basename(source)}: {error}") from None

    def replace(self, **overrides: Any) -> Self:
        """A copy with the values in `overrides`.

        A key replaces its whole section; a dotted one, as in `**{"augment.faces": None}`, only
        that part. `dtypes` adds to those there are. New `fields` drop the others' stages.
        `stages.<name>.<argument>` changes one stage, and `stages.<name>=None` removes it.
        """
        return type(self)(**_overridden(_plain(self), overrides))


def _plain(value: Any) -> Any:
    """Sections as dicts of the keys that were given."""
    if isinstance(value, Section):
        fields = type(value).model_fields
        value = {
            fields[name].alias or name: getattr(value, name) for name in value.model_fields_set
        }
    return {key: _plain(item) for key, item in value.items()} if type(value) is dict else value


def _overridden(keys: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    keys = _plain(keys)
    made = keys_made(keys.get("stages"))
    if isinstance(fields := overrides.get("fields"), list | tuple | str):
        keys = _for_fields(keys, [fields] if isinstance(fields, str) else list(fields))
    if any(overrides.get(key) is not None for key in ("frame_budget", "pixel_budget")):
        keys.pop("batch_size", None)
    for path, value in overrides.items():
        if path.startswith("stages."):
            keys["stages"] = with_override(keys.get("stages"), path.removeprefix("stages."), value)
            continue
        if path == "dtypes" and isinstance(value, dict) and isinstance(keys.get(path), dict):
            value = keys[path] | value  # Asking for float faces should not turn labels to uint8.
        *parents, last = path.split(".")
        section = keys
        for parent in parents:
            section[parent] = _plain(section.get(parent))
            if not isinstance(section[parent], dict):
                section[parent] = {}
            section = section[parent]
        section[last] = value
    _follow_keys(keys, made)
    return keys


def _follow_keys(keys: dict[str, Any], made_before: set[str]) -> None:
    """What was said about a stage's key goes with that stage, or moves to its new `into`."""
    made = keys_made(keys.get("stages"))
    gone, new = made_before - made, made - made_before
    for name in ("dtypes", "pad_values"):
        if isinstance(said := keys.get(name), dict):
            keys[name] = {key: value for key, value in said.items() if key not in gone}
            if len(gone) == len(new) == 1 and (old := min(gone)) in said:
                keys[name].setdefault(min(new), said[old])


def _for_fields(keys: dict[str, Any], fields: list[str]) -> dict[str, Any]:
    """`keys` without the stages that name other fields."""
    named = [name for key in FIELD_STAGES if isinstance(keys.get(key), dict) for name in keys[key]]
    named += [
        name
        for stage in parse_stages(keys.get("stages") or ())
        for name in stage.sources().values()
    ]
    named += [targets.get("from")] if isinstance(targets := keys.get("targets"), dict) else []
    fields = [*fields, *(name for name in named if any(fnmatchcase(str(name), f) for f in fields))]
    if isinstance(targets, dict) and targets.get("from") not in fields:
        keys["targets"] = None
    kept = [*fields, *(["targets"] if keys.get("targets") else [])]
    kept += [f"{name}_{clock}" for name in fields for clock in ("times", "intervals")]
    for name, partner in (keys.get("partners") or {}).items():
        own = _names(partner.get("fields")) if isinstance(partner, dict) else None
        kept += [f"{name}_{field}" for field in own or fields]
    if keys.get("stages"):
        keys["stages"] = for_fields(keys["stages"], kept)
        kept += keys_made(keys["stages"])
    for stage in FIELD_STAGES:
        if isinstance(keys.get(stage), dict):
            keys[stage] = {name: value for name, value in keys[stage].items() if name in kept}
    return keys
