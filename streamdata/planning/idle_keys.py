"""Warnings about a `window`, `frame_budget` or `pad_to` that can have no effect."""

from collections.abc import Iterator

import numpy as np

from streamdata.format import Array
from streamdata.planning.catalog import Catalog


def idle_keys(catalog: Catalog) -> Iterator[str]:
    """A sentence or two for each, with the fix."""
    config, budget = catalog.config, catalog.frame_budget
    keys = [key for key in ("window", "frame_budget", "pad_to") if getattr(config, key)]
    if keys and catalog.unmeasured:
        kinds = catalog.schema.items()
        arrays = [name for name, kind in kinds if isinstance(kind, Array) and not kind.shape[0]]
        example = f", as in length_by={arrays[0]!r}" if arrays else ""
        fix = (
            f"Set length_by to the field or column that gives it{example}; or use batch_size."
            if catalog.unmeasured == len(catalog)
            else "Leave them out with where='source_duration is not None'."
        )
        yield (
            f"{' and '.join(keys)} can't take effect on {catalog.unmeasured:,} of the "
            f"{len(catalog):,} samples, which have no known length and count as one frame. {fix}"
        )
    elif config.length_by and not catalog.can_cut:
        for key in (key for key in keys if key != "frame_budget"):
            yield (
                f"{key} has no effect, since length_by {config.length_by[0]!r} only measures "
                f"samples. Name an Array field that is served, or set {key} to None."
            )
    if config.pixel_budget and config.batch_size:
        lengths = catalog.cut.estimates()[1]
        pixels = catalog.pictures.pixels(catalog.cut.sample_of(np.arange(len(lengths))), lengths)
        if (most := config.batch_size * int((pixels * lengths).max())) > config.pixel_budget:
            yield _beside_batch_size("pixel", most, config.pixel_budget)
    if budget and config.batch_size:
        most = config.batch_size * (catalog.row_frames or catalog.cut.totals.most_served)
        if most > budget:
            yield _beside_batch_size("frame", most, budget)


def _beside_batch_size(unit: str, most: int, budget: int) -> str:
    return (
        f"{unit}_budget has no effect beside batch_size, so a batch may have {most:,} {unit}s, "
        f"not {budget:,}. Set one of them to None; max_batch bounds the count under a budget."
    )
