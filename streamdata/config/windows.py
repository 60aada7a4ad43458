"""The keys that say how samples are cut: their values, and which of them go together."""

import os
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from streamdata.config.sections import Section
from streamdata.errors import ConfigError

_Config = TypeVar("_Config", bound=Section)


class Way(NamedTuple):
    """A way to cut, which setting its `key` chooses."""

    key: str
    cut: str  # its module and class in `planning.cuts`
    clashes: str = ""  # the keys that it can't go with
    effect: str = ""  # why not
    needs_window: bool = False


# The first whose key is set makes the cut. With none, samples are served whole.
WAYS = (
    Way(
        "positions",
        "positions:PositionCut",
        "fps window stride clips spans pad_to length_by",
        "makes single stored frames items",
    ),
    Way(
        "offsets",
        "frames:FrameCut",
        "window stride clips spans pad_to length_by",
        "makes each frame an item",
    ),
    Way(
        "spans",
        "spans:SpanCut",
        "window stride clips jitter length_by",
        "makes each row of its table one chunk",
    ),
    Way(
        "clips",
        "clips:ClipCut",
        "stride context jitter",
        "places whole windows, which are all scored",
        needs_window=True,
    ),
    Way(
        "stride",
        "stride:StrideCut",
        "context jitter",
        "fixes where windows start and how far they overlap",
        needs_window=True,
    ),
    Way("window", "window:WindowCut"),
)
_OFF = {"context": "0", "jitter": "false"}


def way_to_cut(config: Section) -> Way | None:
    return next((way for way in WAYS if _is_set(config, way.key)), None)


def check_ways_to_cut(config: Section) -> None:
    """Raise ValueError for keys that contradict each other."""
    keys = dict(config)
    if isinstance(keys["window"], int) and isinstance(keys["context"], int):
        check_window(keys["window"], keys["context"])
    for key in ("window", "stride", "pad_to"):
        if keys[key] == 0:
            raise ValueError(f"{key} must be positive")
    if way := way_to_cut(config):
        if clashes := [other for other in way.clashes.split() if _is_set(config, other)]:
            fixes = " and ".join(f"{other} to {_OFF.get(other, 'None')}" for other in clashes)
            raise ValueError(
                f"{way.key} {way.effect}, so it can't go with {' or '.join(clashes)}. Set {fixes}, "
                f"or {way.key} to None"
            )
        if way.needs_window and keys["window"] is None:
            raise ValueError(f"{way.key} needs window, which says how long each chunk is")
    if isinstance(keys["stride"], int) and isinstance(keys["window"], int):
        check_stride(keys["stride"], keys["window"])
    if keys["pad_to"] and keys["collate"] == "crop":
        raise ValueError(
            "pad_to lengthens a batch, and collate 'crop' shortens it. Set collate to 'pad', or "
            "pad_to to None"
        )
    if keys["pad_values"].get("scored"):
        raise ValueError("pad_values would make padding count as scored. Remove 'scored' from it")


def _is_set(config: Section, key: str) -> bool:
    value = getattr(config, key)
    return value is not None if key == "spans" else bool(value)  # An empty table is false.


def check_window(window: int, context: int) -> None:
    if window <= context:
        raise ConfigError(
            f"window {window} leaves nothing to score after context {context}. The window "
            "includes the context, so raise it or lower context."
        )


def check_stride(stride: int, window: int) -> None:
    if stride > window:
        raise ConfigError(
            f"stride {stride} is above window {window}, so the frames between windows would never "
            "be served. Lower stride, or choose excerpts with clips."
        )


def parse_offsets(value: Any) -> tuple[int | str, ...]:
    """One field's offsets: whole frames, or seconds as text."""
    if isinstance(value, str | Mapping | set) or not isinstance(value, Iterable):
        raise ValueError(f"give a list of offsets, such as [-1, 0], not {value!r}")
    if not (offsets := tuple(map(_offset, value))):
        raise ValueError("give at least one offset")
    return offsets


def with_offsets_by_name(config: _Config, fields: Sequence[str]) -> _Config:
    """The config with each pattern in `offsets` replaced by those of `fields` that it matches."""
    offsets = dict(config)["offsets"]
    patterns = [key for key in offsets if any(fnmatchcase(n, key) for n in fields)]
    if not any("*" in key for key in patterns):
        return config
    matched = {n: offsets[key] for key in patterns for n in fields if fnmatchcase(n, key)}
    named = {key: v for key, v in offsets.items() if key in fields or key not in patterns}
    return config.model_copy(update={"offsets": matched | named})


def _offset(value: Any) -> int | str:
    # Floats are refused, since -1.0 may be meant as a frame or as a second.
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return min(max(int(value), -(2**31)), 2**31)  # No sample is longer.
    if isinstance(value, str) and value.strip().endswith("s"):
        try:
            if abs(seconds := float(value.strip()[:-1])) < 1e6:
                return f"{seconds + 0.0}s"
        except ValueError:
            pass
    raise ValueError(f"{value!r} is neither a whole number of frames, nor seconds such as '-0.1s'")


def parse_spans(value: Any) -> str | pa.Table:
    """A file's path, or anything that Arrow makes a table of."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, pa.Table):
        return value
    try:
        return pa.Table.from_pylist(value) if isinstance(value, list) else pa.table(value)
    except (TypeError, ValueError, AttributeError, pa.ArrowException):
        raise ValueError(
            "give a file, or an Arrow table with the columns sample_id, start and end"
        ) from None
