"""The keys that say how samples are cut: their values, and which of them go together."""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streamdata.config.sections import Section
from streamdata.errors import ConfigError

_Config = TypeVar("_Config", bound=Section)
_RULE = re.compile(r"([1-9]\d{0,8})\*?[kn](?:\+(\d{1,9}))?")


class Way(NamedTuple):
    """A key that says how to cut."""

    key: str
    cut: str = ""  # its module and class in `planning.cuts`, unless it only changes another's
    clashes: str = ""  # the keys that it can't go with
    effect: str = ""  # why not
    needs: str = ""  # another key, and why


_NEEDS_WINDOW = "window, which says how long each chunk is"

# The first with a cut whose key is set makes it. With none, samples are served whole.
WAYS = (
    Way(
        "lanes",
        "lanes:LaneCut",
        "context jitter stride clips frames lengths offsets positions pad_to batch_by pixel_budget "
        "concatenate",
        "continues each row in exact windows",
        _NEEDS_WINDOW,
    ),
    Way(
        "positions",
        "positions:PositionCut",
        "fps window stride clips spans frames frame_step lengths pad_to length_by",
        "makes single stored frames items",
    ),
    Way(
        "offsets",
        "frames:FrameCut",
        "window stride clips frames frame_step lengths pad_to length_by",
        "makes each frame an item",
    ),
    Way(
        "clips",
        "clips:ClipCut",
        "stride context jitter",
        "places whole windows, which are all scored",
        _NEEDS_WINDOW,
    ),
    Way(
        "stride",
        "stride:StrideCut",
        "context jitter",
        "fixes where windows start and how far they overlap",
        _NEEDS_WINDOW,
    ),
    Way(
        "lengths",
        "fitted:FittedCut",
        "context jitter frames pad_to",
        "fixes how long a chunk may be",
    ),
    Way("window", "window:WindowCut"),
    Way("spans", "", "length_by", "cuts samples by their clocks"),
    Way("frames", "", "frame_step context", "spreads scored frames over each chunk"),
    Way("frame_step", "", "fps", "counts stored frames, whatever their rate"),
    Way("speed", "", "offsets positions frame_step length_by", "changes the samples' clocks"),
    Way("skip_last", "", "positions length_by", "shortens samples by their clocks"),
    Way("concatenate", "", "offsets positions frames lengths", "lays chunks end to end in time"),
    Way("clips_at", needs="clips, which says how many each sample gives"),
)
_OFF = {"context": "0", "skip_last": "0", "jitter": "false", "lanes": "false"}


def way_to_cut(config: Section) -> Way | None:
    return next((way for way in WAYS if way.cut and _is_set(config, way.key)), None)


def check_ways_to_cut(config: Section) -> None:
    """Raise ValueError for keys that contradict each other."""
    keys = vars(config)
    if isinstance(keys["window"], int) and isinstance(keys["context"], int):
        check_window(keys["window"], keys["context"])
    for key in ("window", "stride", "pad_to"):
        if keys[key] == 0:
            raise ValueError(f"{key} must be positive")
    for way in (way for way in WAYS if _is_set(config, way.key)):
        if clashes := [other for other in way.clashes.split() if _is_set(config, other)]:
            fixes = " and ".join(f"{other} to {_OFF.get(other, 'None')}" for other in clashes)
            raise ValueError(
                f"{way.key} {way.effect}, so it can't go with {' or '.join(clashes)}. Set {fixes}, "
                f"or {way.key} to {_OFF.get(way.key, 'None')}"
            )
        if way.needs and keys[way.needs.partition(",")[0]] is None:
            raise ValueError(f"{way.key} needs {way.needs}")
    if isinstance(keys["stride"], int) and isinstance(keys["window"], int):
        check_stride(keys["stride"], keys["window"])
    if keys["lanes"] and not keys["batch_size"]:
        raise ValueError("lanes needs batch_size, which says how many lanes each rank has")
    for key in ("lanes", "concatenate"):
        if keys[key] and keys["collate"] == "crop":
            raise ValueError(f"{key} pads its rows to one length. Set collate to 'pad'")
    if keys["pad_to"] and keys["collate"] == "crop":
        raise ValueError(
            "pad_to lengthens a batch, and collate 'crop' shortens it. Set collate to 'pad', or "
            "pad_to to None"
        )
    if keys["pad_values"].get("scored"):
        raise ValueError("pad_values would make padding count as scored. Remove 'scored' from it")


def _is_set(config: Section, key: str) -> bool:
    value = getattr(config, key)
    if key == "spans":  # An empty table is false.
        return value is not None
    return bool(value) and value != "anywhere"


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
    offsets = vars(config)["offsets"]
    patterns = [key for key in offsets if any(fnmatchcase(n, key) for n in fields)]
    if not any("*" in key for key in patterns):
        return config
    matched = {n: offsets[key] for key in patterns for n in fields if fnmatchcase(n, key)}
    named = {key: v for key, v in offsets.items() if key in fields or key not in patterns}
    return config.model_copy(update={"offsets": matched | named})


def _offset(value: Any) -> int | str:
    # Floats are refused, since -1.0 may be meant as a frame or as a second.
    if _is_whole(value):
        return min(max(int(value), -(2**31)), 2**31)  # No sample is longer.
    if isinstance(value, str) and value.strip().endswith("s"):
        try:
            if abs(seconds := float(value.strip()[:-1])) < 1e6:
                return f"{seconds + 0.0}s"
        except ValueError:
            pass
    raise ValueError(f"{value!r} is neither a whole number of frames, nor seconds such as '-0.1s'")


def parse_lengths(value: Any) -> tuple[int, ...] | str:
    """Numbers of frames in rising order, or a rule such as `4k+1`."""
    if isinstance(value, str):
        if rule := _RULE.fullmatch("".join(value.lower().split())):
            return f"{int(rule[1])}k+{int(rule[2] or 0)}"
    elif not isinstance(value, Mapping):
        lengths = list(value) if isinstance(value, Iterable) else [value]
        if lengths and all(_is_whole(one) and 0 < one < 2**31 for one in lengths):
            return tuple(sorted(set(map(int, lengths))))
    raise ValueError(
        f"give numbers of frames such as [17, 33], or a rule such as '4k+1', not {value!r}"
    )


def longest_fitting(lengths: tuple[int, ...] | str, frames: Any) -> np.ndarray:
    """The longest of `lengths` within each of `frames`; 0 where none is."""
    if isinstance(lengths, str):
        step, first = map(int, lengths.split("k+"))
        return np.where(frames >= first, frames - (frames - first) % step, 0)
    return np.array([0, *lengths])[np.searchsorted(lengths, frames, side="right")]


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)
