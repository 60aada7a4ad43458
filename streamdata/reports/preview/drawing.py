"""Arrays as strips of pixels, all of one width, so that stacked strips share a timeline."""

import cv2
import numpy as np
from PIL import Image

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
    for row, (start, stop) in enumerate(edges.tolist()):
        under[max(start, 0) : max(stop, start + 1)] = row
    return under


def extremes(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def curve(
    values: np.ndarray, under: np.ndarray, height: int, colour: tuple[int, int, int]
) -> Image.Image:
    """Filled from zero. A column shows the extremes of all its rows, so no peak is lost."""
    pixels, drawn = np.full((height, WIDTH, 3), BLANK, np.uint8), under >= 0
    if drawn.any():
        firsts = np.append(0, under[drawn][1:])
        lows, highs = (
            np.nan_to_num(pick.reduceat(values, firsts).astype(np.float64), posinf=0, neginf=0)
            for pick in (np.fmin, np.fmax)
        )
        lows, highs = np.minimum(lows, 0), np.maximum(highs, 0)
        bottom, top = lows.min(), highs.max()
        lows, highs = (
            np.rint((ends - bottom) / (top - bottom or 1) * (height - 1)) for ends in (lows, highs)
        )
        level = np.arange(height)[::-1, None]
        inside = (level >= lows) & (level <= highs)
        pixels[:, drawn] = np.where(inside[..., None], colour, BLANK)
    return Image.fromarray(pixels)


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
    """Whether one row looks like a picture, rather than a small matrix."""
    return len(shape) >= 2 and min(shape[:2]) >= 16 and shape[2:] in [(), (1,), (3,), (4,)]


def pictures(frames: np.ndarray, side: int) -> list[Image.Image]:
    """Each frame within a square of at most `side`. Other types are stretched over 0..255."""
    low, high = (0, 255) if frames.dtype == np.uint8 else extremes(frames)
    found = []
    for frame in frames:
        if frames.dtype != np.uint8:
            shades = np.nan_to_num((frame.astype(np.float64) - low) / (high - low or 1))
            frame = np.rint(shades.clip(0, 1) * 255).astype(np.uint8)
        image = Image.fromarray(frame[..., 0] if frame.shape[2:] == (1,) else frame).convert("RGB")
        image.thumbnail((side, side))
        found.append(image)
    return found


def film(frames: np.ndarray, under: np.ndarray) -> Image.Image:
    """Thumbnails side by side, each of the frame at its middle."""
    strip = Image.new("RGB", (WIDTH, _THUMBNAIL), BLANK)
    middles = under[_THUMBNAIL // 2 :: _THUMBNAIL]
    for at, image in enumerate(pictures(frames[middles[middles >= 0]], 4 * _THUMBNAIL)):
        scale = (_THUMBNAIL - 2) / max(image.size)
        image = image.resize(
            (max(round(image.width * scale), 1), max(round(image.height * scale), 1))
        )
        strip.paste(image, (at * _THUMBNAIL + (_THUMBNAIL - image.width) // 2, 1))
    return strip
