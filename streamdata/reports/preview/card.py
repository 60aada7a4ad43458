"""One sample or chunk as it is shown: a lane for each field, whatever its kind."""

import json
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from streamdata.format.text import format_size
from streamdata.reports.preview import drawing
from streamdata.reports.preview.drawing import WIDTH

_MOST_FEATURES, _MOST_CHARACTERS = 1024, 2000
_ROWS_FOR_A_SCALE = 8  # Features differ in units, but fewer rows don't show a feature's range.


class Lane(NamedTuple):
    name: str
    caption: str
    image: Image.Image


class Shade(NamedTuple):
    """A part of the timeline that is not scored, in shares of its width."""

    kind: str
    start: float
    stop: float


class Media(NamedTuple):
    rows: np.ndarray
    rate: float


@dataclass
class Card:
    """The timeline covers `span` seconds from `start`; without `fps`, it counts frames."""

    title: str
    start: float
    span: float
    fps: float | None
    in_seconds: bool
    notes: list[str]
    meta: dict[str, Any]
    augmentations: list[str] = field(default_factory=list)
    shades: list[Shade] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)
    lanes: list[Lane] = field(default_factory=list)  # on the timeline
    unclocked: list[Lane] = field(default_factory=list)
    video: Media | None = None  # the first pictures, and the first sound, are played
    sound: Media | None = None

    def ticks(self) -> list[tuple[float, str]]:
        """Round times along the timeline: their share of its width, and their text."""
        power = 10 ** math.floor(math.log10(self.span / 10))
        step = next(n * power for n in (1, 2, 5, 10) if self.span / (n * power) <= 10)
        step = step if self.in_seconds else max(step, 1)
        first, last = (math.ceil((self.start + x * self.span) / step - 1e-9) for x in (0, 0.96))
        return [
            ((n * step - self.start) / self.span, f"{n * step:g}{' s' * self.in_seconds}")
            for n in range(first, last)
        ]

    def _under(self, rows: int, rate: float) -> np.ndarray:
        return drawing.regular(rows, rows / rate / self.span * WIDTH)

    def add_frames(self, name: str, rows: np.ndarray) -> None:
        rate = self.fps or 1
        if drawing.are_pictures(rows.shape[1:]):
            self.video = self.video or Media(rows, rate)
        self.lanes.append(_lane(name, rows, self._under(len(rows), rate)))

    def add_sound(self, name: str, sound: np.ndarray, rate: int) -> None:
        """`[N]` or `[N, channels]`, as int16 or in -1..1."""
        scale = 32768 if sound.dtype == np.int16 else 1
        channels = sound.astype(np.float32).reshape(len(sound), math.prod(sound.shape[1:])) / scale
        if len(sound):
            self.sound = self.sound or Media(channels.mean(axis=1), rate)
        for at, channel in enumerate(channels.T[:8]):
            caption = f"{rate / 1000:g} kHz, peak {np.abs(channel).max(initial=0):.2f}"
            image = drawing.curve(channel, self._under(len(sound), rate), 56, drawing.SOUND)
            self.lanes.append(Lane(f"{name} {at}" if sound.ndim > 1 else name, caption, image))

    def add_timed(self, name: str, rows: np.ndarray, clock: np.ndarray, valid: np.ndarray) -> None:
        """`clock` has a time or an interval for each row. Invalid rows leave gaps."""
        if clock.ndim == 1:
            steps = np.diff(np.unique(clock[valid]))
            half = (np.median(steps) if len(steps) else self.span / 50) / 2
            clock = clock[:, None] + [-half, half]
        under = drawing.irregular(*((clock[valid] - self.start) / self.span * WIDTH).T)
        self.lanes.append(Lane(name, _caption(rows[valid]), _heat_map(rows[valid], under)))

    def add_lists(self, name: str, values: np.ndarray, lengths: np.ndarray) -> None:
        """The lists of all frames, end to end. Each hangs from the top of its frame."""
        under = self._under(len(lengths), self.fps or 1)
        place = np.arange(min(max(lengths.max(initial=0), 1), _MOST_FEATURES))
        held = (place < lengths[under, None]) & (under >= 0)[:, None]
        picked = values[((np.cumsum(lengths) - lengths)[under, None] + place)[held]]
        columns = np.full(held.shape, np.nan)
        columns[held] = picked.mean(axis=tuple(range(1, values.ndim)))
        caption = f"{values.dtype}, lists of {lengths.min()} to {lengths.max()}"
        self.lanes.append(Lane(name, caption, drawing.heat_map(columns, own_scales=False)))

    def add_array(self, name: str, rows: np.ndarray) -> None:
        self.unclocked.append(_lane(name, rows, drawing.regular(len(rows), WIDTH)))

    def add_decoded(self, name: str, value: Any) -> None:
        """What a file from someone else's tar held."""
        if isinstance(value, dict) and isinstance(value.get("samples"), np.ndarray):
            seconds = max(len(value["samples"]), 1) / value["rate"]
            if not self.lanes:  # The index doesn't know how long an encoded sound is.
                self.start, self.span, self.in_seconds, self.shades = 0, seconds, True, []
            self.add_sound(name, value["samples"], value["rate"])
        elif isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "biuf":
            if drawing.are_pictures(value.shape):
                (image,) = drawing.pictures(value[None], 224)
                self.unclocked.append(Lane(name, _caption(value), image))
            else:
                self.add_array(name, value)
        elif isinstance(value, bytes):
            self.add_text(name, f"{format_size(len(value))}, not decoded")
        else:
            plain = not isinstance(value, dict | list)
            self.add_text(name, str(value) if plain else json.dumps(value, ensure_ascii=False))

    def add_text(self, name: str, text: str) -> None:
        self.texts[name] = text[:_MOST_CHARACTERS] + "..." * (len(text) > _MOST_CHARACTERS)


def _caption(rows: np.ndarray) -> str:
    shape = f"{rows.dtype} {list(rows.shape)}"
    if drawing.are_pictures(rows.shape[1:]) or not rows.size:
        return shape
    (low, high), digits = drawing.extremes(rows), 3 if rows.dtype.kind == "f" else 6
    return f"{shape}, {low:.{digits}g} to {high:.{digits}g}"


def _are_flags(rows: np.ndarray) -> bool:
    return bool(((rows == 0) | (rows == 1)).all())


def _heat_map(rows: np.ndarray, under: np.ndarray) -> Image.Image:
    flat = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    flat = flat[:, :: max(-(-flat.shape[1] // _MOST_FEATURES), 1)]
    columns = np.full((WIDTH, max(flat.shape[1], 1)), np.nan)
    columns[under >= 0, : flat.shape[1]] = flat[under[under >= 0]]
    if _are_flags(flat):
        return drawing.flag_map(columns)
    return drawing.heat_map(columns, own_scales=len(rows) >= _ROWS_FOR_A_SCALE)


def _lane(name: str, rows: np.ndarray, under: np.ndarray) -> Lane:
    if drawing.are_pictures(rows.shape[1:]):
        image = drawing.film(rows, under)
    elif rows.ndim > 1:
        image = _heat_map(rows, under)
    else:
        image = drawing.curve(rows, under, 24, drawing.FLAG if _are_flags(rows) else drawing.NUMBER)
    return Lane(name, _caption(rows), image)
