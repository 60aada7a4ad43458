"""Array operations that NumPy lacks, or does slowly."""

from collections.abc import Callable

import numpy as np

from streamdata.threads import in_parallel

_PIECE = 1 << 17
_THREADS = 4


def in_pieces(work: Callable[[slice], object], count: int, size: int | None = None) -> None:
    """Calls `work` on slices that tile `count` places, several at a time if there are many.

    Over millions of values, this keeps temporary arrays small, and in the CPU's cache.
    """
    size = size or _PIECE
    pieces = [slice(at, min(at + size, count)) for at in range(0, count, size)]
    if len(pieces) < 2 * _THREADS:
        list(map(work, pieces))
        return
    list(in_parallel(work, pieces, threads=_THREADS))


def computed(values_at: Callable[[slice], np.ndarray], count: int, dtype: type) -> np.ndarray:
    """An array of `count` values, made `in_pieces`."""
    values: np.ndarray = np.empty(count, dtype)
    in_pieces(lambda at: values.__setitem__(at, values_at(at)), count)
    return values


def gathered(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`values[places]`, but quicker for millions."""
    return computed(lambda at: values.take(places[at]), len(places), values.dtype.type)


def stable_order(values: np.ndarray) -> np.ndarray:
    """A stable argsort of whole numbers from 0."""
    bits = len(values).bit_length()
    if not len(values) or int(values.max()).bit_length() + bits > 64:
        return np.argsort(values, kind="stable")
    return sorted_places(lambda at: values[at].astype(np.uint64), len(values))


def sorted_places(keys_at: Callable[[slice], np.ndarray], count: int) -> np.ndarray:
    """The order of uint64 keys whose high bits are free for their places.

    Sorting them with their places is much faster than an argsort.
    """
    bits = np.uint64(count.bit_length())

    def with_places(at: slice) -> np.ndarray:
        return keys_at(at) << bits | np.arange(at.start, at.stop, dtype=np.uint64)

    packed, mask = computed(with_places, count, np.uint64), np.uint64((1 << int(bits)) - 1)
    packed.sort()
    return computed(lambda at: packed[at] & mask, count, np.int32)


def distinct(values: np.ndarray) -> list[int]:
    """In rising order. On the few values of a batch, `np.unique` is much slower."""
    return sorted(set(values.tolist()))


def ranks_within(counts: np.ndarray) -> np.ndarray:
    """0, 1, ... up to each count in turn: [2, 3] gives [0, 1, 0, 1, 2]."""
    ends = np.cumsum(counts, dtype=np.int64)
    ranks = np.arange(ends[-1] if len(ends) else 0)
    ranks -= np.repeat(ends - counts, counts)
    return ranks


def run_lengths(*columns: np.ndarray) -> np.ndarray:
    """The lengths of the runs in which none of these arrays changes its value."""
    is_edge = np.ones(len(columns[0]) + 1, bool)
    is_edge[1:-1] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.diff(np.flatnonzero(is_edge))


# On the few values of a batch, these are five times as fast as `max` and `min`.
def greatest(numbers: np.ndarray) -> int:
    return numbers.item(numbers.argmax())


def least(numbers: np.ndarray) -> int:
    return numbers.item(numbers.argmin())
