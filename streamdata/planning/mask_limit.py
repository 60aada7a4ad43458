"""Refusing batches whose masks would dwarf their data.

`scored` has a value for every model frame, and a sample without frames has one for each tick of
its duration. So a hundred `Timed` rows over a month would get a mask of 259 million.
"""

import numpy as np

from streamdata.errors import ConfigError
from streamdata.planning.catalog import Catalog
from streamdata.planning.lengths import TICKS

MAX_MASK_VALUES = 1 << 26


def check_masks(
    catalog: Catalog, chunks: np.ndarray, order: np.ndarray, batches: np.ndarray
) -> None:
    """Raises if a batch's mask has over `MAX_MASK_VALUES`, and more bytes than its samples."""
    if catalog.all_framed:
        return
    values = batches["size"].astype(np.int64) * batches["length"]
    for at in np.flatnonzero(values > MAX_MASK_VALUES):
        samples = chunks["sample"][order[batches["first"][at] :][: batches["size"][at]]]
        if values[at] <= catalog.payload(samples).sum() or catalog.framed[samples].all():
            continue
        longest = samples[catalog.frames[samples].argmax()]
        fps = catalog.config.fps or TICKS
        raise ConfigError(
            f"Sample {catalog.sample_id(longest)!r} lasts {catalog.frames[longest] / fps:,.0f} s, "
            f"which is counted in {fps:g} ticks a second. Its batch would need a mask of "
            f"{values[at]:,} ticks, and the limit is {MAX_MASK_VALUES:,}. Set a lower fps, such as "
            f"{fps * 1e6 / values[at]:.1g}, which changes no row or time; or set a shorter window."
        )
