"""Between the stored frames and the model's. Each takes the frame that covers its middle."""

from typing import Any

import numpy as np

# A middle may lie exactly on the edge between two frames, and then the later one covers it. Rates
# and their arithmetic round five times, each by up to 2**-53, so this lifts it back over that edge.
_UP = 1 + 2.0**-50


def source_frames(model: np.ndarray, count: Any, source_fps: Any, model_fps: float) -> np.ndarray:
    """The stored frame, of `count`, that each model frame shows."""
    middles = (model + 0.5) * (source_fps * (_UP / model_fps))
    return np.minimum(middles.astype(np.int64), count - 1)


def first_showing(source: np.ndarray, source_fps: Any, model_fps: float) -> np.ndarray:
    """The first model frame that shows each stored frame, or a later one."""
    model = np.floor(source * (model_fps / source_fps)).astype(np.int64)
    return model + (source_frames(model, source + 1, source_fps, model_fps) < source)


def model_frames(source: np.ndarray, count: Any, source_fps: Any, model_fps: float) -> np.ndarray:
    """The model frame, of `count`, that stands for each stored frame."""
    return source_frames(source, count, model_fps, source_fps)
