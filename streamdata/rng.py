"""Keyed randomness: each draw is a hash of the seed, the epoch and what the draw is about.

NumPy's generators may change between releases; a plan must not, or saved states would break.
"""

import math
from typing import Any

import numpy as np
import xxhash

from streamdata.array_tools import sorted_places

_ONE, _HALF, _GOLDEN = np.uint64(1), np.uint64(32), np.uint64(0x9E3779B97F4A7C15)
_PIECE = 1 << 16


def root(*parts: int | str) -> np.uint64:
    return np.uint64(xxhash.xxh3_64_intdigest(repr(parts).encode()))


def fold(keys: Any, values: Any) -> np.ndarray:
    """New keys, from keys and whole numbers; one step of SplitMix64."""
    mixed = np.atleast_1d(values).astype(np.uint64)
    mixed *= _GOLDEN
    mixed = np.add(mixed, keys, out=mixed if np.ndim(keys) == 0 else None)
    flat = mixed.reshape(-1)
    for at in range(0, flat.size, _PIECE):  # Pieces stay in the CPU's cache.
        piece = flat[at : at + _PIECE]
        piece ^= piece >> np.uint64(30)
        piece *= np.uint64(0xBF58476D1CE4E5B9)
        piece ^= piece >> np.uint64(27)
        piece *= np.uint64(0x94D049BB133111EB)
        piece ^= piece >> np.uint64(31)
    return mixed


def unit(keys: np.ndarray) -> np.ndarray:
    """Keys as numbers uniform in [0, 1)."""
    return (keys >> np.uint64(11)) * 2.0**-53


def uniform(keys: np.ndarray, purpose: str, count: int) -> np.ndarray:
    """`count` independent numbers in [0, 1) for each key, as `[count, len(keys)]`."""
    return unit(fold(keys ^ root(purpose), np.arange(count)[:, None]))


def below(keys: np.ndarray, limits: Any) -> np.ndarray:
    """Keys as whole numbers uniform in [0, limit)."""
    return (unit(keys) * limits).astype(np.int64)


def generator(key: np.uint64, purpose: str) -> np.random.Generator:
    return np.random.Generator(np.random.Philox(key=np.array([key, root(purpose)], np.uint64)))


def has_drawn(made: np.random.Generator) -> bool:
    """Whether a generator from `generator` has been used."""
    return bool(made.bit_generator.state["state"]["counter"].any())


def permutation(key: np.uint64, count: int) -> np.ndarray:
    bits = np.uint64(count.bit_length())
    return sorted_places(lambda at: fold(key, np.arange(at.start, at.stop)) >> bits, count)


def shuffled(key: np.uint64, places: np.ndarray, count: int) -> np.ndarray:
    """What stands at these places of one permutation of `count` numbers, however many those are.

    It is a Feistel network on two digits, repeated until the number is below the count.
    """
    base = np.uint64(math.isqrt(count - 1) + 1)
    values, left = places.astype(np.uint64), np.arange(len(places))
    while len(left):
        high, low = np.divmod(values[left], base)
        for turn in fold(key, np.arange(4)):
            high += (fold(turn, low) >> _HALF) * base >> _HALF
            high, low = low, np.minimum(high, high - base)  # What is below the base wraps around.
        values[left] = mixed = high * base + low
        left = left[mixed >= count]
    return values.astype(np.int64)


def permuted(keys: np.ndarray, places: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """What stands at each place of its key's permutation of `count` numbers, repeated for ever.

    It scrambles numbers below the next power of two, one to one, until they are below the count.
    """
    values = ((places + below(keys, counts)) % counts).astype(np.uint64)
    bits, limits = np.frexp(counts - 1)[1].astype(np.uint64), counts.astype(np.uint64)
    left = np.flatnonzero(counts > 1)
    while len(left):
        mixed, key, own_bits = values[left], keys[left], bits[left]
        mask, half = (_ONE << own_bits) - _ONE, (own_bits + _ONE) >> _ONE
        for shift in np.array([0, 11, 22, 33], np.uint64):
            mixed += key >> shift
            mixed *= _GOLDEN
            mixed &= mask
            mixed ^= mixed >> half
        values[left] = mixed
        left = left[mixed >= limits[left]]
    return values.astype(np.int64)
