"""Arrays as strips of pixels, all of one width, so that stacked strips share a timeline."""

import math
from collections.abc import Iterable

import cv2
import numpy as np
from PIL import Image

from streamdata.batch.axes import HEIGHT, usual_axes
from streamdata.dtypes import kind_of
from streamdata.reports.preview.pieces import Rows, pieces, take

WIDTH = 1120
BLANK, SOUND, FLAG, NUMBER = (243, 245, 248), (47, 111, 214), (22, 158, 112), (122, 86, 200)
_THUMBNAIL, _HEAT_HEIGHT = 80, 72


def regular(rows: int, width: float) -> np.ndarray:
    """The row under each column of pixels, or -1, when `rows` take up `width` pixels."""
    under = ((np.arange(WIDTH) + 0.5) * rows / max(width, 1e-9)).astype(np.int64)
    return np.where(under < rows, under, -1)


def irregular(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The same for rows between these pixels. Even the shortest gets one."""
    under = np.full(WIDTH, -1)
    edges = np.stack([starts, stops], axis=1).clip(-1, WIDTH).round().astype(np.int64)
    covered = np.append((edges[:-1] == edges[1:]).all(axis=1), False)[: len(edges)]  # by the next
    for row, (start, stop) in zip(np.flatnonzero(~covered), edges[~covered].tolist(), strict=True):
        under[max(start, 0) : max(stop, start + 1)] = row
    return under


def extremes(parts: Iterable[np.ndarray]) -> tuple[float, float]:
    """The least and the greatest finite value in all of `parts`."""
    finite = (part[np.isfinite(part)] if kind_of(part.dtype) == "f" else part for part in parts)
    ends = [float(end) for part in finite if part.size for end in (part.min(), part.max())]
    return min(ends, default=0.0), max(ends, default=0.0)


def envelope(rows: Rows, under: np.ndarray) -> np.ndarray:
    """`[channels, 2, WIDTH]`: the extremes of all rows in each column, so that no peak is lost."""
    channels, drawn = math.prod(rows.shape[1:]), np.flatnonzero(under >= 0)
    firsts = np.unique(np.append(0, under[drawn][1:]))  # Short rows share a stretch.
    ends = np.zeros((2, len(firsts), channels))
    for start, piece in pieces(rows):
        low, high = np.searchsorted(firsts, [start, start + len(piece) - 1], side="right") - 1
        cuts, flat = np.maximum(firsts[low : high + 1] - start, 0), piece.reshape(len(piece), -1)
        for end, pick in zip(ends[:, low : high + 1], (np.fmin, np.fmax), strict=True):
            end[:] = pick(end, pick.reduceat(flat, cuts))
    columns = np.zeros((2, WIDTH, channels))
    columns[:, drawn] = ends[:, np.searchsorted(firsts, under[drawn], side="right") - 1]
    return np.nan_to_num(columns, posinf=0, neginf=0).transpose(2, 0, 1)


def curve(
    ends: np.ndarray, under: np.ndarray, height: int, colour: tuple[int, int, int]
) -> Image.Image:
    """One channel of an `envelope`, filled from zero."""
    bottom, top = ends.min(), ends.max()
    lows, highs = np.rint((ends - bottom) / (top - bottom or 1) * (height - 1))
    level = np.arange(height)[::-1, None]
    inside = (level >= lows) & (level <= highs) & (under >= 0)
    return Image.fromarray(np.where(inside[..., None], colour, BLANK).astype(np.uint8))


def heat_map(columns: np.ndarray, *, own_scales: bool) -> Image.Image:
    """`[WIDTH, D]`, with the first of D on top. What is not finite is left blank."""
    known, axis = np.isfinite(columns), 0 if own_scales else None
    low = columns.min(axis, initial=np.inf, where=known)
    high = columns.max(axis, initial=-np.inf, where=known)
    with np.errstate(all="ignore"):
        shades = np.where(known & (high > low), (columns - low) / (high - low), 0.5)
    shades = np.ascontiguousarray(shades.T * 255, np.uint8)
    colours = cv2.applyColorMap(shades, cv2.COLORMAP_VIRIDIS)[..., ::-1]
    return _strip(np.where(known.T[..., None], colours, BLANK))


def flag_map(columns: np.ndarray) -> Image.Image:
    """The same for zeros and ones."""
    return _strip(np.where(columns.T[..., None] == 1, FLAG, BLANK))


def _strip(pixels: np.ndarray) -> Image.Image:
    height = min(max(8 * len(pixels), 24), _HEAT_HEIGHT)
    return Image.fromarray(pixels.astype(np.uint8)).resize((WIDTH, height), Image.Resampling.BOX)


def are_pictures(shape: tuple[int, ...]) -> bool:
    """Whether one row is a single picture that is large enough to look at."""
    return usual_axes(shape)[:1] == (HEIGHT,) and min(shape[:2]) >= 16 and shape[2:] != (2,)


def pictures(frames: Rows, side: int, count: int | None = None) -> list[Image.Image]:
    """The first `count` frames, each within a square of at most `side`.

    Other types than uint8 are stretched over 0..255.
    """
    low, high = 0.0, 255.0
    if frames.dtype != np.uint8:
        low, high = extremes(piece for _, piece in pieces(frames, count))
    found = []
    for frame in (frame for _, piece in pieces(frames, count) for frame in piece):
        if frames.dtype != np.uint8:
            shades = np.nan_to_num((frame.astype(np.float64) - low) / (high - low or 1))
            frame = np.rint(shades.clip(0, 1) * 255).astype(np.uint8)
        image = Image.fromarray(frame[..., 0] if frame.shape[2:] == (1,) else frame).convert("RGB")
        image.thumbnail((side, side))
        found.append(image)
    return found


def film(frames: Rows, under: np.ndarray) -> Image.Image:
    """Thumbnails side by side, each of the frame at its middle."""
    strip = Image.new("RGB", (WIDTH, _THUMBNAIL), BLANK)
    middles = under[_THUMBNAIL // 2 :: _THUMBNAIL]
    for at, image in enumerate(pictures(take(frames, middles[middles >= 0]), 4 * _THUMBNAIL)):
        scale = (_THUMBNAIL - 2) / max(image.size)
        image = image.resize(
            (max(round(image.width * scale), 1), max(round(image.height * scale), 1))
        )
        strip.paste(image, (at * _THUMBNAIL + (_THUMBNAIL - image.width) // 2, 1))
    return strip
