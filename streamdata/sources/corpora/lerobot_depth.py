"""From the depth that LeRobot stores, in video or in image files, to millimetres."""

import functools
from typing import Any

import numpy as np

from streamdata.errors import SampleError
from streamdata.media import Picture
from streamdata.sources.corpora.lerobot_meta import Feature

VIDEO_BITS = 12
_LEVELS = 1 << VIDEO_BITS
_USUAL_SCALE = {"depth_min": 0.01, "depth_max": 10.0, "shift": 3.5, "use_log": True}  # in metres
_UNKNOWN_SCALE = "is depth of {bits} bits, whose scale is unknown. Leave it out with --exclude"


def bits_of(picture: Picture) -> int:
    return picture.frame.format.components[0].bits


def depth_in_video(picture: Picture, feature: Feature) -> np.ndarray:
    """Millimetres, from 12 bits on the scale that the feature's `info` gives."""
    frame, info = picture.frame, feature.info or {}
    if bits_of(picture) != VIDEO_BITS:
        raise SampleError(_UNKNOWN_SCALE.format(bits=bits_of(picture)))
    plane: Any = frame.planes[0]
    levels = np.ndarray((frame.height, frame.width), "<u2", plane, strides=(plane.line_size, 2))
    scale = (info.get(f"video.{name}", usual) for name, usual in _USUAL_SCALE.items())
    return _millimetres_by_level(*scale).take(levels, mode="clip")


@functools.cache
def _millimetres_by_level(
    low: float, high: float, shift: float, is_logarithmic: bool
) -> np.ndarray:
    if is_logarithmic:
        return _millimetres(np.geomspace(low + shift, high + shift, _LEVELS) - shift)
    return _millimetres(np.linspace(low, high, _LEVELS))


def depth_in_image(image: np.ndarray, feature: Feature) -> np.ndarray:
    """Millimetres. Unless the feature's `info` says otherwise, floats are metres."""
    if image.ndim != 2:
        raise SampleError(_UNKNOWN_SCALE.format(bits=8))
    unit = (feature.info or {}).get("depth_unit") or ("m" if image.dtype.kind == "f" else "mm")
    return _millimetres(image if unit == "m" else image / 1000)


def _millimetres(metres: np.ndarray) -> np.ndarray:
    """What is not finite is 0, as sensors say that they saw nothing."""
    known = np.nan_to_num(1000 * metres.astype(np.float64), posinf=0, neginf=0)
    return np.rint(known.clip(0, 65_535)).astype(np.uint16)
