"""Shuffle buffers: sets of blocks of neighbouring samples, which a few large requests fetch.

The config key `shuffle_window` sets their size. In the code, a window is always a chunk's.
"""

import math

import numpy as np

from streamdata import rng
from streamdata.array_tools import computed, stable_order
from streamdata.batch.records import fed_lengths
from streamdata.planning import released
from streamdata.planning.catalog import Catalog

BLOCK_BYTES = 8 << 20
_FEWEST_DRAWS = 1024  # in a buffer, where an epoch draws only a small part of the corpus
_BLOCKS_OF_STRATA = 32  # in a buffer, of all strata together


class ShuffleBuffers:
    """`size` is None for an exact shuffle. It all goes by payload bytes, never by shards."""

    def __init__(self, catalog: Catalog, version: int) -> None:
        self._catalog, size = catalog, catalog.config.shuffle_window
        if isinstance(size, str):
            size = released.auto_window(version, catalog.payload)
        self.size: int | None = size
        self.count = max(math.ceil(self._buffers_filled(size)), 1) if size else 1
        self._block_bytes = max(min(BLOCK_BYTES, (size or 0) // 8), 1)

    def _buffers_filled(self, size: int) -> float:
        catalog, sampler = self._catalog, self._catalog.weighted_sampler
        stored = int(catalog.payload().sum()) / size
        if sampler is None:
            return stored
        cut = catalog.cut
        frame_bytes = catalog.payload(cut.samples) / np.maximum(catalog.frames[cut.samples], 1)
        drawn = sampler.expected() @ (frame_bytes * (1 if cut.single_frames else cut.extents))
        # Sparse draws are fetched with the gaps between them, so they fill a buffer sooner.
        return max(drawn / size, min(stored, sampler.size / _FEWEST_DRAWS))

    def of_samples(self, epoch: int) -> np.ndarray:
        """Each sample's shuffle buffer, when each is served once."""
        config = self._catalog.config
        if self.count == 1:
            return np.zeros(len(self._catalog), np.int32)
        payload = self._catalog.payload()
        block = (np.cumsum(payload) - payload) // self._block_bytes
        firsts = np.flatnonzero(np.diff(block, prepend=-1))
        sizes, order = np.add.reduceat(payload, firsts), np.arange(len(firsts))
        if config.shuffle:
            order = rng.permutation(rng.root(config.seed, epoch, "blocks"), len(firsts))
        middles = np.cumsum(sizes[order]) - sizes[order] / 2
        shuffle_buffers = np.empty(len(firsts), np.int32)
        shuffle_buffers[order] = np.minimum(middles * (self.count / sizes.sum()), self.count - 1)
        return np.repeat(shuffle_buffers, np.diff(firsts, append=len(payload)))

    def times(self, chunks: np.ndarray, copies: np.ndarray, epoch: int) -> np.ndarray:
        """When each chunk of a weighted epoch comes, from 0 to 1. Its buffer follows from that.

        A chunk's `copies` come at equal distances, and every stratum is spread evenly.
        """
        catalog, sampler = self._catalog, self._catalog.weighted_sampler
        assert sampler is not None
        rows = catalog.cut.row_of(chunks)
        if catalog.config.shuffle:
            times = self._block_phases(chunks, copies, sampler.strata[rows], epoch)
        else:
            times = sampler.places_in_strata[rows]
        times += chunks["draw"]
        return np.divide(times, copies, out=times)

    def _payload(self, chunks: np.ndarray) -> np.ndarray:
        catalog, samples = self._catalog, chunks["sample"]
        return catalog.payload(samples) * fed_lengths(chunks) / catalog.frames[samples]

    def _block_phases(
        self, chunks: np.ndarray, copies: np.ndarray, strata: np.ndarray, epoch: int
    ) -> np.ndarray:
        """A random number from 0 to 1 for each chunk, which a block of neighbours shares."""
        assert self.size is not None
        sizes = computed(lambda at: self._payload(chunks[at]), len(chunks), np.float32)
        total, of_stratum = max(sizes.sum(dtype=float), 1), np.bincount(strata)
        in_buffer, of_each = (
            self.size / self._block_bytes,
            _BLOCKS_OF_STRATA / np.count_nonzero(of_stratum),
        )

        def blocks_filled(at: slice) -> np.ndarray:
            """A block holds little of a buffer's bytes, of its chunks, and of any one stratum."""
            blocks = np.maximum(sizes[at] / total, 1 / len(chunks)) * in_buffer
            blocks = np.maximum(blocks, of_each / of_stratum[strata[at]])
            return np.minimum(blocks * self.count / copies[at], 1)

        filled, block = computed(blocks_filled, len(chunks), np.float32), np.empty_like(copies)
        stored_order = stable_order(chunks["sample"])  # Spans come in their table's order.
        block[stored_order] = np.cumsum(filled[stored_order], dtype=float)

        # Each `count` blocks in a row go to different buffers, which spreads any part of a pack.
        shape = block.max() // self.count + 1, self.count
        keys = rng.fold(
            rng.root(self._catalog.config.seed, epoch, "blocks"), range(math.prod(shape))
        )
        buffers = np.argsort(keys.reshape(shape), axis=1).ravel()
        return ((buffers + rng.unit(rng.fold(keys, 0))) / self.count)[block]
