"""From the timestamps of annotated rows to a regular timeline of stored frames.

rows      0.00  0.03  0.07              0.17  0.20
frames    0     1     2     3     4     5     6        at 30 fps; 3 and 4 fill the gap
"""

from collections.abc import Sequence

import numpy as np

from streamdata.errors import SampleError

MAX_GAP_SECONDS = 60
_ROUNDING = 0.0101  # How far the difference of two timestamps with two decimals can be off.
_NTSC = (24000 / 1001, 30000 / 1001, 60000 / 1001)
_USUAL_RATES = np.array([25, 30, 24, *_NTSC, 10, 12, 12.5, 15, 20, 23.25, 149 / 6, 48, 50, 60])


def frame_rates(tracks: Sequence[np.ndarray]) -> list[float]:
    """The rate of each track of one video, from its sorted timestamps.

    Rounding blurs the rate of a short track, so the tracks vote: each takes the usual rate that
    suits the whole video best among those that fit it, or else the rate of its own span.
    """
    counts = [_count_frames(times) for times in tracks]
    misfit, fits = np.zeros(len(_USUAL_RATES)), []
    for times, count in zip(tracks, counts, strict=True):
        error = count / _USUAL_RATES[:, None] - (times - times[0])
        fits.append(np.ptp(error, axis=1) <= _ROUNDING)
        misfit += np.minimum(error.var(axis=1), _ROUNDING**2) * len(times)
    ranking = np.argsort(misfit.round(12), kind="stable")
    return [
        float(_USUAL_RATES[ranking[fit[ranking]][0]] if fit.any() else count[-1] / np.ptp(times))
        for times, count, fit in zip(tracks, counts, fits, strict=True)
    ]


def _count_frames(times: np.ndarray, step: float | None = None) -> np.ndarray:
    """Each row's frame number, counting whole steps from one row to the next."""
    steps = np.diff(times)
    if step is None:
        real = np.sort(steps[steps > 1e-3])
        if not len(real):
            return np.zeros(len(times), np.int64)
        short = real[len(real) // 4]  # Shorter than any gap, and longer than a stray step.
        step = real[real <= max(1.45 * short, short + _ROUNDING)].mean()
    whole = np.maximum(np.rint(steps / step), steps > 1e-3)
    return np.concatenate([[0], np.cumsum(whole)]).astype(np.int64)


def check_gaps(times: np.ndarray) -> None:
    for row in np.flatnonzero(np.diff(times) > MAX_GAP_SECONDS)[:1]:
        raise SampleError(
            f"it jumps from {times[row]:g} s to {times[row + 1]:g} s, and gaps over "
            f"{MAX_GAP_SECONDS} s are not filled. Correct the timestamp, or split the track."
        )


def frame_numbers(times: np.ndarray, fps: float) -> np.ndarray:
    """The stored frame of each row. Rows closer together than a frame may share one."""
    exact, counted = (times - times[0]) * fps, _count_frames(times, 1 / fps)
    # Counting is immune to rounding, but drifts where the video's rate varies.
    steady = abs(counted - exact).max() <= max(0.5, _ROUNDING * fps)
    return counted if steady else np.rint(exact).astype(np.int64)


def nearest_rows(frames: np.ndarray) -> np.ndarray:
    """For every stored frame, the row that annotates it or, in a gap, the nearest that does."""
    numbers, rows = np.unique(frames, return_index=True)
    return rows[np.searchsorted((numbers[1:] + numbers[:-1]) / 2, np.arange(frames[-1] + 1))]
