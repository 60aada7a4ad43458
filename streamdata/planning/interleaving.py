"""Spreading the batches of each pack, or each value of `balance`, evenly over the epoch.

Under `batch_by` or bucketing, a batch holds mostly one pack. In a random order, a hundred steps
would then often miss a share by a tenth; and without `shuffle`, packs would come one after another.
"""

import numpy as np

from streamdata import rng
from streamdata.array_tools import ranks_within, stable_order
from streamdata.planning.batches import Plan, fixed_size
from streamdata.planning.catalog import Catalog

_TURNS = 16  # So many neighbours are shuffled, or a rank could always meet the same pack.


def interleaved(catalog: Catalog, plan: Plan, epoch: int) -> Plan:
    """The batches of one stratum keep their order, and all stay in their shuffle buffers."""
    config, sampler, batches = catalog.config, catalog.weighted_sampler, plan.batches
    has_shares = isinstance(config.weights, tuple | dict) or config.temperature is not None
    is_in_order = not (config.shuffle or config.bucket or catalog.has_classes)
    if not (sampler and has_shares and len(batches)) or (is_in_order and fixed_size(catalog)):
        return plan
    middles = plan.chunks[plan.order[batches["first"] + batches["size"] // 2]]
    strata, buffers = sampler.strata[catalog.cut.row_of(middles)], batches["shuffle_buffer"]
    _, kinds, counts = np.unique(
        buffers.astype(np.int64) << 32 | strata, return_inverse=True, return_counts=True
    )
    by_kind, places = stable_order(kinds), np.arange(len(batches))
    phases, luck = (
        rng.unit(rng.fold(rng.root(config.seed, epoch, name), places))
        for name in ("interleaving", "turns")
    )
    times = (ranks_within(counts) + phases) / counts.repeat(counts)
    turns = kinds[by_kind][np.lexsort((times, buffers))]  # the kind that each step is to have
    turns = turns[np.lexsort((luck, places // _TURNS, buffers))]
    order = np.empty_like(by_kind)
    order[stable_order(turns)] = by_kind
    return plan._replace(batches=batches[order])
