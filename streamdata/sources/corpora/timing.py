"""From the timestamps of annotated rows to a regular timeline of stored frames.

rows      0.00  0.03  0.07              0.17  0.20
frames    0     1     2     3     4     5     6        at 30 fps; 3 and 4 fill the gap
"""

from collections.abc import Sequence

import numpy as np

from streamdata.media.rates import USUAL_RATES

MAX_GAP_SECONDS = 60
LONG_GAP = f"this follows a gap of over {MAX_GAP_SECONDS} s. Correct its time, or split the track."
_ROUNDING = 0.0101  # How far the difference of two timestamps with two decimals can be off.


def frame_rates(tracks: Sequence[np.ndarray]) -> list[float]:
    """The rate of each track of one video, from its sorted timestamps.

    Rounding blurs the rate of a short track, so the tracks vote: each takes the usual rate that
    suits the whole video best among those that fit it, or else the rate of its own span.
    """
    counts = [_count_frames(times) for times in tracks]
    lengths = np.array([len(times) for times in tracks])
    starts = np.cumsum(lengths) - lengths
    elapsed = np.concatenate([times - times[0] for times in tracks])
    error = np.concatenate(counts) / USUAL_RATES[:, None] - elapsed  # [rate, row]

    def by_track(function: np.ufunc, values: np.ndarray) -> np.ndarray:
        return function.reduceat(values, starts, axis=1)

    fits = by_track(np.maximum, error) - by_track(np.minimum, error) <= _ROUNDING
    scatter = by_track(np.add, error**2) - by_track(np.add, error) ** 2 / lengths
    misfit = np.minimum(scatter, _ROUNDING**2 * lengths).sum(axis=1)
    ranking = np.argsort(misfit.round(12), kind="stable")
    usual = USUAL_RATES[ranking[fits[ranking].argmax(axis=0)]]
    return [
        float(rate if fit else count[-1] / (times[-1] - times[0]))
        for rate, fit, count, times in zip(usual, fits.any(axis=0), counts, tracks, strict=True)
    ]


def _count_frames(times: np.ndarray, step: float | None = None) -> np.ndarray:
    """Each row's frame number, counting whole steps from one row to the next."""
    steps, frames = times[1:] - times[:-1], np.zeros(len(times), np.int64)
    moves = steps > 1e-3
    if len(real := np.sort(steps[moves])):
        short = real[len(real) // 4]  # Shorter than any gap, and longer than a stray step.
        single = real[real <= max(1.45 * short, short + _ROUNDING)]
        frames[1:] = np.maximum(
            np.rint(steps / (step or single.sum() / len(single))), moves
        ).cumsum()
    return frames


def frame_numbers(times: np.ndarray, fps: float) -> np.ndarray:
    """The stored frame of each row. Rows closer together than a frame may share one."""
    exact, counted = (times - times[0]) * fps, _count_frames(times, 1 / fps)
    # Counting is immune to rounding, but drifts where the video's rate varies.
    steady = abs(counted - exact).max() <= max(0.5, _ROUNDING * fps)
    return counted if steady else np.rint(exact).astype(np.int64)


def nearest_times(times: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each wanted time, the position of the nearest of the sorted `times`."""
    return np.searchsorted((times[1:] + times[:-1]) / 2, wanted)


def nearest_rows(frames: np.ndarray) -> np.ndarray:
    """For every stored frame, the row that annotates it or, in a gap, the nearest that does."""
    numbers, rows = np.unique(frames, return_index=True)
    return rows[nearest_times(numbers, np.arange(frames[-1] + 1))]
