"""Whose audio is mixed into each chunk: a sample of another group, from its window if possible."""

import numpy as np

from streamdata.planning import keys
from streamdata.planning.chunks import chunk_keys

_TRIES = 4
_PIECE = 1 << 18


def assign(
    chunks: np.ndarray,
    able: np.ndarray,
    groups: np.ndarray,
    windows: np.ndarray,
    seed: int,
    epoch: int,
) -> None:
    """Fill in `chunks["donor"]`. The other arrays have one value for each sample."""
    pool = np.flatnonzero(able).astype(np.int32)
    if not len(pool) or (groups == groups[0]).all():
        return
    pool = pool[keys.stable_order(windows[pool])]
    edges = np.searchsorted(windows[pool], np.arange(windows.max() + 2))
    for at in range(0, len(chunks), _PIECE):
        _try_at_random(chunks[at : at + _PIECE], pool, edges, groups, windows, seed, epoch)

    # Chance fails only where one group fills most of a window, so few cases are left.
    left = np.flatnonzero(chunks["donor"] < 0)
    samples = chunks["sample"][left]
    cases = windows[samples].astype(np.int64) << 32 | groups[samples]
    order = np.argsort(cases, kind="stable")
    for members in np.split(left[order], np.flatnonzero(np.diff(cases[order])) + 1):
        if not len(members):
            continue
        sample = chunks["sample"][members[0]]
        for candidates in (pool[edges[windows[sample]] : edges[windows[sample] + 1]], pool):
            if len(others := candidates[groups[candidates] != groups[sample]]):
                chance = keys.fold(chunk_keys(seed, epoch, chunks.take(members)), _TRIES)
                chunks["donor"][members] = others[keys.below(chance, len(others))]
                break


def _try_at_random(
    chunks: np.ndarray,
    pool: np.ndarray,
    edges: np.ndarray,
    groups: np.ndarray,
    windows: np.ndarray,
    seed: int,
    epoch: int,
) -> None:
    chance, left = chunk_keys(seed, epoch, chunks), np.arange(len(chunks))
    for attempt in range(_TRIES):
        samples = chunks["sample"][left]
        first = edges[windows[samples]]
        count = edges[windows[samples] + 1] - first
        donors = pool.take(first + keys.below(keys.fold(chance[left], attempt), count), mode="clip")
        fits = (count > 0) & (groups[donors] != groups[samples])
        chunks["donor"][left[fits]] = donors[fits]
        left = left[~fits]
