"""A chunk's record, and the keys of its random draws."""

import numpy as np

from streamdata import rng

# The model is fed frames `start` to `end`, and is scored from `begin` on. `draw` tells apart the
# copies of a sample that was drawn more than once, and `excerpt` those chunks of one draw that may
# have the same `begin`: it is the row of `spans`, a clip's or a window's number, or else 0. `donor`
# is the sample whose audio may be mixed in, or -1.
CHUNK = np.dtype(
    [(name, np.int32) for name in ("sample", "draw", "start", "begin", "end", "donor", "excerpt")]
)


def draw_keys(seed: int, epoch: int, samples: np.ndarray, draws: np.ndarray) -> np.ndarray:
    return rng.fold(rng.root(seed, epoch), draws.astype(np.int64) << 32 | samples)


def chunk_keys(seed: int, epoch: int, chunks: np.ndarray) -> np.ndarray:
    places = chunks["excerpt"].astype(np.int64) << 32 | chunks["begin"]
    return rng.fold(draw_keys(seed, epoch, chunks["sample"], chunks["draw"]), places)


def fed_lengths(chunks: np.ndarray) -> np.ndarray:
    """Each chunk's frames: its scored ones, and the context before them."""
    return chunks["end"] - chunks["start"]


def frames_covered(frames: np.ndarray, chunks: np.ndarray) -> int:
    """How many frames are scored by at least one chunk. `frames` are the samples' lengths."""
    firsts = (np.cumsum(frames, dtype=np.int64) - frames)[chunks["sample"]]
    begins, ends = firsts + chunks["begin"], firsts + chunks["end"]
    order = np.argsort(begins, kind="stable")
    begins, reach = begins[order], np.maximum.accumulate(ends[order])
    begins[1:] = np.maximum(begins[1:], reach[:-1])
    return int((reach - begins).sum())
