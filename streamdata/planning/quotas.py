"""Rounding expected numbers of draws, epoch after epoch, so that the errors never add up.

Groups are paired, and pairs are paired, up to one root. A pair is rounded first, and then shares
its draws between its halves, in proportion to their fractions. This is Deville and Tillé's pivotal
method, except that a pair takes turns instead of tossing a coin. So the draws that a group has had
before any epoch follow from the epoch's number alone, and stay within a few of those expected.
"""

import numpy as np

from streamdata import rng

_GRID = 2.0**-28  # Fractions are multiples of this, so that their sums are exact.
_EPOCHS = 16_777_213  # Then it all begins again, so that no count overflows.


def quotas(
    expected: np.ndarray, strata: np.ndarray, epoch: int, key: np.uint64
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's draws before this epoch, and in it.

    `expected` sums to a whole number, which the draws of every epoch keep. `strata` are the sizes
    of runs of groups, whose sums are also only rounded up or down.
    """
    epoch, whole = epoch % _EPOCHS, expected.astype(np.int64)
    reach = np.rint(np.cumsum(expected - whole) / _GRID) * _GRID
    total = np.rint(reach[-1])
    fractions = np.diff(np.minimum(reach[:-1], total), prepend=0, append=total)
    del reach
    whole += fractions.astype(np.int64)  # The grid may have made one whole.
    epochs = np.array([[epoch], [epoch + 1]], np.int32)
    before, after = _times_rounded_up(fractions % 1, strata, epochs, key)
    return whole * epoch + before, whole + (after - before)


def _times_rounded_up(
    fractions: np.ndarray, strata: np.ndarray, epochs: np.ndarray, key: np.uint64
) -> np.ndarray:
    """`[len(epochs), groups]`: how often each is rounded up in that many epochs."""
    if not fractions.any():
        return np.zeros((len(epochs), len(fractions)), np.int32)
    if len(strata) == len(fractions):  # Each stratum has become one group, so now they are paired.
        strata = np.array([len(strata)])
    lone = np.cumsum(strata)[strata % 2 == 1]  # The last of an odd stratum is paired with a zero.
    left, right = np.insert(fractions, lone, 0).reshape(-1, 2).T
    both, over = left + right, left + right >= 1
    ups = _times_rounded_up(both - over, (strata + 1) // 2, epochs, rng.fold(key, -1)[0])

    # A pair under one shares out the epochs in which it is rounded up. A pair over one rounds up
    # both halves in those, and shares out the others.
    share = np.where(over, 1 - right, left) / np.where(over, 2 - both, np.maximum(both, _GRID))
    phase = rng.unit(rng.fold(key, np.arange(len(share))))
    halves = np.empty((len(epochs), len(share), 2), np.int32)
    for own, count, pair_ups in zip(halves, epochs, ups, strict=True):
        shared = np.where(over, count - pair_ups, pair_ups)
        to_left = (shared * share + phase).astype(np.int32)
        own[:, 0], own[:, 1] = pair_ups * over + to_left, pair_ups * over + shared - to_left
    return np.delete(halves.reshape(len(epochs), -1), lone + np.arange(len(lone)), axis=1)
