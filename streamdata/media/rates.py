"""One frame rate for a video, from the times of its pictures."""

from collections.abc import Sequence

import numpy as np

_NTSC = (24000 / 1001, 30000 / 1001, 60000 / 1001)
USUAL_RATES = np.array([25, 30, 24, *_NTSC, 10, 12, 12.5, 15, 20, 23.25, 149 / 6, 48, 50, 60])
ROUNDING = 0.002  # Some containers keep times in milliseconds.
LONGEST_STILL_SECONDS = 24 * 3600  # A longer pause is a broken timestamp.

_PAUSE_SECONDS, _BURST_SECONDS, _QUICK_SECONDS = 0.2, 0.5, 1 / 65


def constant_rate(times: np.ndarray, declared: Sequence[float]) -> float | None:
    """The rate at which frame `n` is the nearest to `n / rate`, or None if there is none.

    `times` rise from 0, and `declared` are the rates that the file's header suggests.
    """
    numbers = np.arange(len(times))
    if len(times) == 1:
        return declared[0]
    measured = float(numbers[-1] / times[-1])
    for rate in (declared[0], _nearest_usual(measured), *declared[1:]):
        if abs(times - numbers / rate).max() <= ROUNDING:
            return rate
    return measured if abs(times * measured - numbers).max() < 0.5 else None


def usual_rate(times: np.ndarray) -> float:
    """For frames at a varying rate, that of their faster stretches, so that few are lost."""
    steps = np.sort(np.diff(times))
    # A burst is much quicker than any half second is as a whole.
    busiest = (times.searchsorted(times + _BURST_SECONDS) - np.arange(len(times))).max()
    paced = steps[steps >= min(0.6 * _BURST_SECONDS / busiest, _QUICK_SECONDS)]
    steps = paced if len(paced) else steps
    elapsed = np.minimum(steps, _PAUSE_SECONDS).cumsum()
    short = steps[elapsed.searchsorted(elapsed[-1] / 20)]  # Stray steps are shorter still.
    rate = 1 / steps[abs(steps - short) <= 0.25 * short].mean()
    nearest = _nearest_usual(rate)
    return float(nearest if abs(nearest - rate) < 0.02 * rate else rate)


def _nearest_usual(rate: float) -> float:
    return float(USUAL_RATES[abs(USUAL_RATES - rate).argmin()])
