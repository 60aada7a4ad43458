"""One sample or chunk as it is shown: a lane for each field, whatever its kind."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from streamdata.dtypes import kind_of
from streamdata.errors import DamageError
from streamdata.format.text import format_size
from streamdata.reports.preview import drawing
from streamdata.reports.preview.drawing import WIDTH
from streamdata.reports.preview.pieces import Rows, pieces, take

PLAYED_SECONDS = 20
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
    rows: Rows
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

    def add_frames(self, name: str, rows: Rows) -> None:
        rate = self.fps or 1
        if drawing.are_pictures(rows.shape[1:]):
            self.video = self.video or Media(rows, rate)
        self.lanes.append(_lane(name, rows, self._under(len(rows), rate)))

    def add_sound(self, name: str, sound: Rows, rate: int) -> None:
        """`[N]` or `[N, channels]`, as int16 or in -1..1."""
        scale, under = 32768 if sound.dtype == np.int16 else 1, self._under(len(sound), rate)
        if len(sound) and not self.sound:
            played = sound[: PLAYED_SECONDS * rate].astype(np.float32) / scale
            self.sound = Media(played.reshape(len(played), -1).mean(axis=1), rate)
        for at, ends in enumerate(drawing.envelope(sound, under)[:8]):
            caption = f"{rate / 1000:g} kHz, peak {np.abs(ends).max() / scale:.2f}"
            image = drawing.curve(ends, under, 56, drawing.SOUND)
            self.lanes.append(Lane(f"{name} {at}" if sound.shape[1:] else name, caption, image))

    def add_spectra(self, name: str, rows: np.ndarray, rate: float) -> None:
        """All bins share one scale, and the lowest is at the bottom."""
        under, values = self._under(len(rows), rate), _survey(rows)
        image = _heat_map(rows[..., ::-1], under, values, own_scales=False)
        self.lanes.append(Lane(name, values.caption, image))

    def add_timed(self, name: str, rows: Rows, clock: Rows, valid: Rows) -> None:
        """`clock` has a time or an interval for each row. Invalid rows leave gaps."""
        under = np.full(WIDTH, -1)
        for start, times in pieces(clock):
            kept = np.flatnonzero(valid[start : start + len(times)])
            times = times[kept]
            if times.ndim == 1:
                steps = np.diff(np.unique(times))
                half = (np.median(steps) if len(steps) else self.span / 50) / 2
                times = times[:, None] + [-half, half]
            found = drawing.irregular(*((times - self.start) / self.span * WIDTH).T)
            under[found >= 0] = start + kept[found[found >= 0]]
        values = _survey(rows, valid)
        self.lanes.append(Lane(name, values.caption, _heat_map(rows, under, values)))

    def add_lists(self, name: str, values: Rows, offsets: Rows) -> None:
        """The lists of all frames, end to end. Each hangs from the top of its frame."""
        lengths = (np.diff(offsets[at : at + len(piece) + 1]) for at, piece in pieces(offsets))
        shortest, longest = map(int, drawing.extremes(lengths))
        if shortest < 0 or offsets[:1][0] or offsets[-1:][0] != len(values):
            raise DamageError(
                f"The offsets of {name!r} in sample {self.title!r} do not fit its values. "
                "Run `streamdata verify`."
            )
        under = self._under(len(offsets) - 1, self.fps or 1)
        # Where no frame is drawn, `under` is -1, and that gives an empty list.
        starts, stops = take(offsets, np.append(np.maximum(under, 0), under + 1)).reshape(2, -1, 1)
        places = starts + np.arange(min(max(longest, 1), _MOST_FEATURES))
        columns, axes = np.full(places.shape, np.nan), tuple(range(1, len(values.shape)))
        held = places < stops
        columns[held] = take(values, places[held], lambda entries: entries.mean(axis=axes))
        caption = f"{values.dtype}, lists of {shortest} to {longest}"
        self.lanes.append(Lane(name, caption, drawing.heat_map(columns, own_scales=False)))

    def add_array(self, name: str, rows: Rows) -> None:
        self.unclocked.append(_lane(name, rows, drawing.regular(len(rows), WIDTH)))

    def add_decoded(self, name: str, value: Any) -> None:
        """What a file from someone else's tar held."""
        if isinstance(value, dict) and isinstance(value.get("samples"), np.ndarray):
            seconds = max(len(value["samples"]), 1) / value["rate"]
            if not self.lanes:  # The index doesn't know how long an encoded sound is.
                self.start, self.span, self.in_seconds, self.shades = 0, seconds, True, []
            self.add_sound(name, value["samples"], value["rate"])
        elif isinstance(value, np.ndarray) and value.ndim and kind_of(value.dtype) in "biuf":
            if drawing.are_pictures(value.shape):
                (image,) = drawing.pictures(value[None], 224)
                self.unclocked.append(Lane(name, _survey(value).caption, image))
            else:
                self.add_array(name, value)
        elif isinstance(value, bytes):
            self.add_text(name, f"{format_size(len(value))}, not decoded")
        else:
            plain = not isinstance(value, dict | list)
            self.add_text(name, str(value) if plain else json.dumps(value, ensure_ascii=False))

    def add_text(self, name: str, text: str) -> None:
        self.texts[name] = text[:_MOST_CHARACTERS] + "..." * (len(text) > _MOST_CHARACTERS)


class _Survey(NamedTuple):
    caption: str
    rows: int
    are_flags: bool


def _survey(rows: Rows, valid: Rows | None = None) -> _Survey:
    """What one pass finds in the rows, or in those that are `valid`."""
    count, are_flags = 0, True

    def parts() -> Iterator[np.ndarray]:
        nonlocal count, are_flags
        for start, piece in pieces(rows):
            piece = piece if valid is None else piece[valid[start : start + len(piece)]]
            count += len(piece)
            are_flags = are_flags and bool(((piece == 0) | (piece == 1)).all())
            yield piece

    (low, high), digits = drawing.extremes(parts()), 3 if kind_of(rows.dtype) == "f" else 6
    shape = [count, *rows.shape[1:]]
    span = f", {low:.{digits}g} to {high:.{digits}g}" if math.prod(shape) else ""
    return _Survey(f"{rows.dtype} {shape}{span}", count, are_flags)


def _heat_map(
    rows: Rows, under: np.ndarray, values: _Survey, own_scales: bool = True
) -> Image.Image:
    features = math.prod(rows.shape[1:])
    every = max(-(-features // _MOST_FEATURES), 1)
    shown = take(
        rows, under[under >= 0], lambda some: some.reshape(len(some), features)[:, ::every]
    )
    columns = np.full((WIDTH, max(shown.shape[1], 1)), np.nan)
    columns[under >= 0, : shown.shape[1]] = shown
    if values.are_flags:
        return drawing.flag_map(columns)
    return drawing.heat_map(columns, own_scales=own_scales and values.rows >= _ROWS_FOR_A_SCALE)


def _lane(name: str, rows: Rows, under: np.ndarray) -> Lane:
    if drawing.are_pictures(rows.shape[1:]):
        return Lane(name, f"{rows.dtype} {list(rows.shape)}", drawing.film(rows, under))
    values = _survey(rows)
    if rows.shape[1:]:
        return Lane(name, values.caption, _heat_map(rows, under, values))
    (ends,) = drawing.envelope(rows, under)
    image = drawing.curve(ends, under, 24, drawing.FLAG if values.are_flags else drawing.NUMBER)
    return Lane(name, values.caption, image)
