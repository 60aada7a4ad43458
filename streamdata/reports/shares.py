"""Each pack's part in an epoch."""

from typing import Any

import numpy as np

from streamdata.loading.corpus import Corpus


def pack_shares(corpus: Corpus) -> list[dict[str, Any]]:
    """Of an average epoch, since a small pack's draws are rounded differently in each."""
    catalog, cut = corpus.catalog, corpus.catalog.cut
    rows = np.arange(len(cut.frames))
    packs = np.cumsum(catalog.pack_sizes).searchsorted(cut.sample_of(rows), "right")
    sizes, odds = cut.units()
    draws = catalog.weighted_sampler.expected() if catalog.weighted_sampler else sizes @ odds
    frames = draws if cut.single_frames else draws * np.prod(cut.estimates(), axis=0)
    if not (cut.single_frames or cut.overlaps or cut.leaves_out or catalog.spacing):
        frames = draws * cut.frames  # Chunks tile their rows, and the last may be short.
    units, draws, frames = (
        np.bincount(packs, values, len(corpus.labels))
        for values in (sizes.sum(axis=1), draws, frames)
    )
    return [
        {
            "name": name,
            "samples": catalog.pack_sizes[at] // catalog.speeds.count,
            "share": float(draws[at] / draws.sum()),
            "share_of_frames": float(frames[at] / frames.sum()),
            "times_seen": float(draws[at] / max(units[at], 1)),
        }
        for at, name in enumerate(corpus.labels)
    ]


def shares_text(packs: list[dict[str, Any]]) -> dict[str, str]:
    """A row for each pack."""
    return {
        pack["name"]: (
            f"{pack['share']:.1%} of the draws and {pack['share_of_frames']:.1%} of the frames; "
            f"its {pack['samples']:,} samples are seen {pack['times_seen']:.3g} times"
        )
        for pack in packs
    }
