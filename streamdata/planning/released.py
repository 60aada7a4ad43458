"""All that saved states need of earlier versions of the plan.

Version 1 could miss its count under `steady_steps`. Up to version 2, that count always had its full
margin, `shuffle_window: auto` could mean a window, and weighted sampling drew independently. Those
draws are gone: such an epoch resumes at its step, among today's. Statistics were fitted on whole
samples even under `spans`, and an epoch of any size was planned whole.
"""

from collections.abc import Callable

import numpy as np

from streamdata.array_tools import stable_order
from streamdata.config.settings import Config
from streamdata.planning.cuts import Cut
from streamdata.planning.sampling import PackShares, strata_and_weights

HOLDS_STEADY_COUNT_FROM = 2
TRIES_EPOCHS_FROM = 3
FITS_SPANS_FROM = 3
HAS_ROUNDS_FROM = 3


def auto_window(version: int, payload: Callable[[], np.ndarray]) -> int | None:
    """What `shuffle_window: auto` stands for, given the bytes of each sample."""
    if version >= 3:
        return None
    sizes = payload()
    return 256 << 20 if sizes.sum() < len(sizes) * (512 << 10) else None


def weights_in_digest(cut: Cut, config: Config, packs: PackShares) -> list[np.ndarray]:
    """The strata and weights, in the form that the digest in every saved state has them."""
    strata, weights = strata_and_weights(cut, config, packs, np.ones(len(cut.frames)))
    members = np.flatnonzero(weights * (cut.frames > 0))
    members = members[stable_order(strata[members])]
    edges = np.flatnonzero(np.diff(strata[members], prepend=-1, append=-1))
    reach = np.concatenate([[0], np.cumsum(weights[members])])
    shares = np.arange(len(edges)) if config.balance is not None else reach[edges]
    return [members, reach, edges, shares / shares[-1]]
