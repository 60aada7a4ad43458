"""The energy in each filter of each hop of a sound, by the conventions of three libraries."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from streamdata.batch.arrays import Array, beside, on_device

_HOP_SECONDS, _WINDOW_SECONDS = 0.01, 0.025
_BLOCK_ROWS = 256  # Their spectra stay in the CPU's cache.
# Products this small never start BLAS's own threads, which would compete with ours. And as all
# have one shape, a row's result doesn't depend on how many there are.
_TILE_ROWS = 32
_BAND_FILTERS = 16


@dataclass(frozen=True, eq=False)
class FilterBank:
    """Row i is made from `len(window)` samples, which begin at sample `i * hop - lead`."""

    hop: int
    window: np.ndarray
    fft_size: int
    filters: np.ndarray  # [frequencies, filters]
    lead: int = 0
    preemphasis: float = 0
    removes_dc: bool = False
    mirrors: bool = True  # The sound is extended by its mirror image, rather than by silence.

    @functools.cached_property
    def _bands(self) -> list[tuple[slice, slice, np.ndarray]]:
        """The filters in groups, each without the frequencies that it ignores.

        OpenCV packs a spectrum as re(0), re(1), im(1), ..., so a filter's weights stand twice.
        """
        packed = self.filters[(np.arange(self.fft_size) + 1) // 2].astype(np.float32)
        bands = []
        for first in range(0, packed.shape[1], _BAND_FILTERS):
            columns = slice(first, first + _BAND_FILTERS)
            used = np.flatnonzero(packed[:, columns].any(axis=1))
            rows = slice(used[0], used[-1] + 1) if len(used) else slice(0, 1)
            bands.append((rows, columns, np.ascontiguousarray(packed[rows, columns])))
        return bands

    def energies(self, signal: Array, raw: Array, count: int) -> Array:
        """`[count, filters]`. `signal` begins with row 0's samples, and `raw` is the same stretch
        without its preemphasis."""
        size, leak = len(self.window), (1 - self.preemphasis) / len(self.window)
        if on_device(signal):
            import torch

            frames = signal.unfold(0, size, self.hop)[:count]
            if self.removes_dc:
                frames = frames - leak * raw.unfold(0, size, self.hop)[:count].sum(1, keepdim=True)
            spectra = torch.fft.rfft(frames * beside(signal, self.window), self.fft_size)
            return spectra.abs().square() @ beside(signal, self.filters.astype(np.float32))
        import cv2

        frames, raw_frames = (_frames(part, count, size, self.hop) for part in (signal, raw))
        tiles, block_tiles = -(-count // _TILE_ROWS), _BLOCK_ROWS // _TILE_ROWS
        out = np.empty((tiles, _TILE_ROWS, self.filters.shape[1]), np.float32)
        work = np.empty((min(tiles, block_tiles) * _TILE_ROWS, self.fft_size), np.float32)
        for tile in range(0, tiles, block_tiles):
            block = slice(tile * _TILE_ROWS, tile * _TILE_ROWS + _BLOCK_ROWS)
            results, rows = out[tile : tile + block_tiles], len(source := frames[block])
            spectra, windowed = work[: len(results) * _TILE_ROWS], work[:rows, :size]
            spectra[rows:], spectra[:, size:] = 0, 0
            if self.removes_dc:
                offsets = np.einsum("ij->i", raw_frames[block]) * np.float32(leak)
                source = np.subtract(source, offsets[:, None], out=windowed)
            np.multiply(source, self.window, out=windowed)
            cv2.dft(spectra[:rows], spectra[:rows], cv2.DFT_ROWS)  # Thrice as fast as NumPy's.
            powers = np.square(spectra, out=spectra).reshape(-1, _TILE_ROWS, self.fft_size)
            for frequencies, columns, weights in self._bands:
                np.matmul(powers[..., frequencies], weights, out=results[..., columns])
        return out.reshape(-1, out.shape[2])[:count]


def _frames(signal: np.ndarray, count: int, size: int, hop: int) -> np.ndarray:
    step = signal.itemsize
    return np.ndarray((count, size), signal.dtype, signal, strides=(hop * step, step))


def _triangles(edges: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`[places, len(edges) - 2]`: each rises from one edge to the next, and falls to the third."""
    low, middle, high, at = edges[:-2], edges[1:-1], edges[2:], places[:, None]
    with np.errstate(all="ignore"):
        slopes = np.where(at < middle, (at - low) / (middle - low), (high - at) / (high - middle))
    return np.where((at >= low) & (at < high), slopes, 0)


def _htk_mel(hertz: np.ndarray | float) -> np.ndarray:
    return 1127 * np.log1p(np.asarray(hertz) / 700)


@functools.cache
def whisper(bins: int) -> FilterBank:
    """For 16 kHz. Slaney's mel scale is linear up to 1 kHz, which is mel 15, and then geometric."""
    growth = math.log(6.4) / 27
    mels = np.linspace(0, 15 + math.log(8) / growth, bins + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * growth))
    filters = _triangles(edges, np.linspace(0, 8000, 201)) * 2 / (edges[2:] - edges[:-2])
    return FilterBank(160, np.hanning(401)[:-1].astype(np.float32), 400, filters, lead=200)


@functools.cache
def kaldi(rate: int, bins: int) -> FilterBank:
    """The defaults of `compute-fbank-feats`, without dither, for samples in int16 units."""
    hop, size = (int(rate * seconds + 1e-9) for seconds in (_HOP_SECONDS, _WINDOW_SECONDS))
    fft_size = 1 << (size - 1).bit_length()
    edges = np.linspace(_htk_mel(20), _htk_mel(rate / 2), bins + 2)
    filters = _triangles(edges, _htk_mel(np.fft.rfftfreq(fft_size, 1 / rate)))
    povey = (np.hanning(size) ** 0.85 * 32768).astype(np.float32)
    return FilterBank(hop, povey, fft_size, filters, preemphasis=0.97, removes_dc=True)


@functools.cache
def speech_features(rate: int) -> FilterBank:
    """The defaults of `python_speech_features`: 26 filters, and a last one for the whole energy."""
    hop, size = (int(rate * seconds + 0.5) for seconds in (_HOP_SECONDS, _WINDOW_SECONDS))
    hertz = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + rate / 1400), 28) / 2595) - 1)
    filters = _triangles(np.floor(513 * hertz / rate), np.arange(257))
    filters = np.column_stack([filters, np.ones(257)]) / 512
    window = np.full(min(size, 512), 32768, np.float32)  # Above 20 kHz it cuts its frames short.
    return FilterBank(hop, window, 512, filters, preemphasis=0.97, mirrors=False)
