"""`steady_steps`: one number of batches that every epoch can be brought to."""

import math

import numpy as np

from streamdata.planning.catalog import Catalog

_SURPRISE = math.log(10_000)  # At most one epoch in this many is beyond the bound.


def near_first(catalog: Catalog, first: int) -> int:
    """A count that is enough unless weights draw samples of very different lengths.

    `first` is the number of batches that the first epoch forms. Others lie within a fraction of
    its square root.
    """
    margin = math.isqrt(2 * first) + 1
    return max(first - margin, 1) if catalog.config.drop_last else first + margin


def steady_count(catalog: Catalog, first: int, first_chunks: np.ndarray) -> int:
    """More batches than any epoch forms; or with `drop_last`, which can draw more, a few less.

    `first` and `first_chunks` are the batches and chunks of the first epoch.
    """
    count, sampler, config = near_first(catalog, first), catalog.weighted_sampler, catalog.config
    if sampler is None or config.drop_last:
        return count
    costs = _batches_filled(catalog)
    rows, draws = catalog.cut.row_of(first_chunks), first_chunks["draw"]
    drawn_first = rows[(np.diff(rows, prepend=-1) != 0) | (np.diff(draws, prepend=-1) != 0)]
    scale = first / costs[drawn_first].sum()  # Real batches are not filled to the brim.

    weights = np.diff(sampler.reach)
    of_stratum = np.diff(sampler.shares) / np.diff(sampler.reach[sampler.edges])
    chances = weights * np.repeat(of_stratum, np.diff(sampler.edges))
    most = _most(costs[sampler.members] * scale, chances, config.epoch_size or len(costs))
    return max(count, math.floor(most))


def _batches_filled(catalog: Catalog) -> np.ndarray:
    """About how many batches the chunks of each sample, or each span, fill."""
    config, (chunks, length) = catalog.config, catalog.cut.estimates()
    if config.batch_size or not catalog.frame_budget:
        return chunks / (config.batch_size or config.max_batch or 1)
    fitting = catalog.frame_budget // catalog.padded(length)
    return chunks / np.clip(fitting, config.min_batch, config.max_batch)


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
