"""The energy in each filter of each hop of a sound, by the conventions of several libraries."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from streamdata.batch.arrays import Array, constant, on_device

_HOP_SECONDS, _WINDOW_SECONDS = 0.01, 0.025
_BLOCK_ROWS = 256  # Their spectra stay in the CPU's cache.
# Products this small never start BLAS's own threads, which would compete with ours. And as all
# have one shape, a row's result doesn't depend on how many there are.
_TILE_ROWS = 32
_BAND_FILTERS = 16
_SLANEY_GROWTH = math.log(6.4) / 27
_EPSILON = float(np.finfo(np.float32).eps)

Extension = Literal["constant", "reflect", "symmetric"]  # of a sound's ends, as in `numpy.pad`
Taper = Literal["hann", "hamming", "povey", "blackman", "rectangular"]
Scale = Literal["slaney", "htk", "kaldi"]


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
    extension: Extension = "reflect"
    power: float = 2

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
        without its preemphasis. On a device, all three have a first axis of chunks."""
        size, leak = len(self.window), (1 - self.preemphasis) / len(self.window)
        if on_device(signal):
            import torch

            frames = signal.unfold(1, size, self.hop)
            if self.removes_dc:
                raw_frames = raw.unfold(1, size, self.hop)
                offsets = leak * raw_frames.sum(2)
                frames = frames - offsets[..., None]
                frames[..., 0] = (1 - self.preemphasis) * raw_frames[..., 0] - offsets
            spectra = torch.fft.rfft(frames * constant(signal, self.window), self.fft_size)
            return spectra.abs().pow(self.power) @ constant(signal, self.filters, self)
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
                # In Kaldi, a frame's first sample is its own predecessor.
                source[:, 0] = np.float32(1 - self.preemphasis) * raw_frames[block, 0] - offsets
            np.multiply(source, self.window, out=windowed)
            cv2.dft(spectra[:rows], spectra[:rows], cv2.DFT_ROWS)  # Thrice as fast as NumPy's.
            powers = np.square(spectra, out=spectra).reshape(-1, _TILE_ROWS, self.fft_size)
            if self.power != 2:
                real, imaginary = spectra[:, 1:-1:2], spectra[:, 2::2]
                real += imaginary
                imaginary[...] = 0
                spectra **= self.power / 2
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


def _mel_filters(scale: Scale, bins: int, low: float, high: float, hertz: np.ndarray) -> np.ndarray:
    if scale == "slaney":  # It is linear up to 1 kHz, which is mel 15, and then geometric.
        first, last = (
            end * 3 / 200 if end < 1000 else 15 + math.log(end / 1000) / _SLANEY_GROWTH
            for end in (low, high)
        )
        mels = np.linspace(first, last, bins + 2)
        edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * _SLANEY_GROWTH))
        return _triangles(edges, hertz) * 2 / (edges[2:] - edges[:-2])
    mels = np.linspace(_htk_mel(low), _htk_mel(high), bins + 2)
    if scale == "kaldi":
        return _triangles(mels, _htk_mel(hertz))
    return _triangles(700 * np.expm1(mels / 1127), hertz)


def _tapered(taper: Taper, size: int) -> np.ndarray:
    if taper == "povey":
        return np.hanning(size) ** 0.85
    shapes = {"hann": np.hanning, "hamming": np.hamming, "blackman": np.blackman}
    return shapes[taper](size) if taper in shapes else np.ones(size)


class Style(NamedTuple):
    """`LogMel`'s arguments, and what else a library does in its own way."""

    window: int | str
    hop: int | str
    taper: Taper
    band: tuple[float, float]
    scale: Scale
    floor: float
    fft_size: int | None = None
    power: float = 2
    dither: float = 0
    # `stft`: windows are periodic, and centred on a hop's start. The others are Kaldi's, with
    # preemphasis and no DC: `snipped` ones begin with their hop, `unsnipped` ones lie around it.
    frames: Literal["stft", "snipped", "unsnipped"] = "stft"
    full_scale: int = 1


_KALDI = Style("0.025s", "0.01s", "povey", (20, 0), "kaldi", _EPSILON, frames="snipped")
STYLES = {
    "whisper": Style("0.025s", "0.01s", "hann", (0, 0), "slaney", 1e-10),
    "kaldi": _KALDI._replace(full_scale=32768),
    "lhotse": _KALDI._replace(band=(20, -400), frames="unsnipped"),
    "vocos": Style(1024, 256, "hann", (0, 0), "htk", 1e-5, power=1),
}


@functools.cache
def mel(style: Style, rate: int, bins: int) -> FilterBank:
    """Raises a `ValueError` that says why, if the style doesn't fit the rate."""
    size, hop = (
        one if isinstance(one, int) else int(rate * float(one[:-1]) + 1e-9) for one in style[:2]
    )
    is_stft = style.frames == "stft"
    fft_size = style.fft_size or (size if is_stft else 1 << (size - 1).bit_length())
    low, high = style.band[0], style.band[1] if style.band[1] > 0 else rate / 2 + style.band[1]
    if not (1 <= hop <= size and 2 <= size <= fft_size):
        raise ValueError(
            f"it needs 1 <= hop <= window <= fft_size, and those are {hop}, {size} and {fft_size}"
        )
    if not 0 <= low < high <= rate / 2:
        raise ValueError(f"its band, {low:g} to {high:g} Hz, must lie within 0 to {rate / 2:g} Hz")
    filters = _mel_filters(style.scale, bins, low, high, np.fft.rfftfreq(fft_size, 1 / rate))
    window = (_tapered(style.taper, size + is_stft)[:size] * style.full_scale).astype(np.float32)
    bank = FilterBank(hop, window, fft_size, filters, power=style.power)
    if is_stft:
        return replace(bank, lead=fft_size // 2 - (fft_size - size) // 2)
    bank = replace(bank, preemphasis=0.97, removes_dc=True)
    if style.frames == "snipped":
        return bank
    return replace(bank, lead=(size - hop) // 2, extension="symmetric")


@functools.cache
def speech_features(rate: int) -> FilterBank:
    """The defaults of `python_speech_features`: 26 filters, and a last one for the whole energy."""
    hop, size = (int(rate * seconds + 0.5) for seconds in (_HOP_SECONDS, _WINDOW_SECONDS))
    hertz = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + rate / 1400), 28) / 2595) - 1)
    filters = _triangles(np.floor(513 * hertz / rate), np.arange(257))
    filters = np.column_stack([filters, np.ones(257)]) / 512
    window = np.full(min(size, 512), 32768, np.float32)  # Above 20 kHz it cuts its frames short.
    return FilterBank(hop, window, 512, filters, preemphasis=0.97, extension="constant")
