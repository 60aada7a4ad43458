"""`steady_steps`: one number of batches that every epoch can be brought to."""

import math
from collections.abc import Callable

import numpy as np

from streamdata.array_tools import run_lengths
from streamdata.planning import released
from streamdata.planning.batches import Plan, fixed_size
from streamdata.planning.catalog import Catalog

_SURPRISE = math.log(10_000)  # At most one epoch in this many is beyond the bound.
_FEW_CHUNKS, _TRIALS = 1 << 16, 8  # So small an epoch is quickly planned several times.


def steady_count(catalog: Catalog, natural_plan: Callable[[int], Plan], version: int) -> int:
    """More batches than any epoch forms; or with `drop_last`, which can draw more, a few less."""
    first, config, sampler = natural_plan(0), catalog.config, catalog.weighted_sampler
    counts, is_released = [len(first.batches)], version < released.TRIES_EPOCHS_FROM
    if not is_released and _cannot_vary(catalog):
        return max(counts[0], 1)
    if not is_released and len(first.chunks) <= _FEW_CHUNKS and (sampler or config.drop_last):
        counts += [len(natural_plan(epoch).batches) for epoch in range(1, _TRIALS)]
    margin = math.isqrt(2 * counts[0]) + 1  # Chance alone moves the count by a fraction of this.
    if config.drop_last:
        fewest = min(counts) if len(counts) > 1 else 0  # The margin is much of a small epoch.
        return max(sum(counts) // len(counts) - margin, fewest, 1)
    if sampler is None or catalog.cut.single_frames:
        return max(counts) + margin
    return max(max(counts) + margin, _most_drawn(catalog, sampler.expected(), first))


def _most_drawn(catalog: Catalog, expected: np.ndarray, first: Plan) -> int:
    """The batches of an epoch in which it is the long samples whose draws are rounded up."""
    costs, rows, draws = (
        _batches_filled(catalog),
        catalog.cut.row_of(first.chunks),
        first.chunks["draw"],
    )
    drawn_first = rows[np.cumsum(run_lengths(rows, draws)) - 1]
    costs *= len(first.batches) / costs[drawn_first].sum()  # Real batches are not full to the brim.
    most, chances = costs @ np.floor(expected), expected % 1
    if rounded_up := round(chances.sum()):
        costs, chances = costs[chances > 0], chances[chances > 0] / chances.sum()
        most += min(_most(costs, chances, rounded_up), np.sort(costs)[-rounded_up:].sum())
    return math.floor(most)


def _cannot_vary(catalog: Catalog) -> bool:
    """Does every epoch form the same number of batches anyway?"""
    config, cut, (chunks, _) = catalog.config, catalog.cut, catalog.cut.estimates()
    if config.concatenate:
        is_drawn = catalog.weighted_sampler or catalog.speeds.choices > 1
        return not (is_drawn or config.shuffle or config.jitter)
    if catalog.speeds.choices > 1:
        same_chunks = not np.ptp(chunks.reshape(-1, catalog.speeds.choices), axis=1).any()
        if catalog.has_classes or not (same_chunks and fixed_size(catalog)):
            return False
    if catalog.weighted_sampler:
        same_chunks = cut.single_frames or np.ptp(chunks[chunks > 0]) == 0
        return bool(same_chunks and not catalog.has_classes and fixed_size(catalog))
    if config.jitter and catalog.pictures.agreed:  # Sizes may go by a chunk's length.
        return False
    same_batches = fixed_size(catalog) or not (config.shuffle or config.jitter)
    return bool(same_batches and not (chunks % 1).any())


def _batches_filled(catalog: Catalog) -> np.ndarray:
    """About how many batches the chunks of each sample, or each span, fill."""
    config, (chunks, length) = catalog.config, catalog.cut.estimates()
    if catalog.row_frames:
        chunks = chunks * (length + catalog.gap) / (catalog.row_frames + catalog.gap)
        length = np.full(len(chunks), catalog.row_frames)
    if size := fixed_size(catalog):
        return chunks / size
    samples = catalog.cut.sample_of(np.arange(len(chunks)))
    pixels = catalog.pictures.pixels(samples, length) if config.pixel_budget else None
    return chunks / catalog.fitting(catalog.padded(length), pixels)


def _most(values: np.ndarray, chances: np.ndarray, draws: int) -> float:
    """What a sum of `draws` of these values hardly ever exceeds.

    This is Chernoff's bound, which unlike a count of standard deviations holds for long tails.
    """
    values, which = np.unique(values, return_inverse=True)
    chances, top = np.bincount(which, chances), values[-1]
    bounds = [draws * top]
    for tilt in np.geomspace(1e-4, 100, 40) / max(top - values[0], 1e-9):
        moment = max(float((chances * np.exp(tilt * (values - top))).sum()), 1e-300)
        bounds.append(draws * top + (draws * math.log(moment) + _SURPRISE) / tilt)
    return min(bounds)
