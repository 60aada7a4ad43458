"""Targets: for each frame, which bins of its past and future are mostly active.

|--- 0.8 s ---|-- 0.6 --|- 0.4 -|0.2|0.2|- 0.4 -|
                                   ^ the frame itself ends the history
"""

from collections.abc import Sequence

import numpy as np


def widths(seconds: Sequence[float], fps: float) -> list[int]:
    return [max(round(length * fps), 1) for length in seconds]


def activity_bins(active: np.ndarray, bins: Sequence[int]) -> np.ndarray:
    """`[B, T, bins]` from `[B, T + sum(bins) - 1]`, which begins with the first frame's history."""
    totals = np.zeros((len(active), active.shape[1] + 1), np.int32)
    np.cumsum(active, axis=1, out=totals[:, 1:])
    frames, edge = totals.shape[1] - sum(bins), 0
    out = np.empty((len(active), frames, len(bins)), bool)
    for number, width in enumerate(bins):
        count = totals[:, edge + width : edge + width + frames] - totals[:, edge : edge + frames]
        out[:, :, number] = count >= (width + 1) // 2
        edge += width
    return out
