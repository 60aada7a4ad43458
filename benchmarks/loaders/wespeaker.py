"""wespeaker's steps, in its order. soxr stands for sox, and Lhotse's layers for torchaudio's."""

import io
import random
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
import webdataset as wds
from lhotse.features.kaldi.layers import Wav2LogFilterBank
from scipy import signal
from scipy.io import wavfile
from torch.utils.data import default_collate

from benchmarks.loaders import Work, epochs, tars
from benchmarks.loaders.chunking import Item, worker_options

_RATE, _SPEEDS = 16_000, (1.0, 0.9, 1.1)
_CHUNK = 199 * 160 + 400  # 200 rows


class _Steps:
    def __init__(self, rooms: str) -> None:
        self.noise, self.responses = (
            sorted(Path(rooms, f"{name}-wav").iterdir()) for name in ("noise", "responses")
        )
        self.fbank = Wav2LogFilterBank(
            window_type="hamming", snip_edges=True, high_freq=0, dither=1.0
        )

    def __call__(self, samples: Iterable[Item]) -> Iterator[tuple[torch.Tensor, int]]:
        for sample in samples:
            sound = soundfile.read(io.BytesIO(sample["wav"]), dtype="float32")[0]
            speed = random.randrange(3)
            if speed:
                sound = soxr.resample(sound, _RATE * _SPEEDS[speed], _RATE)
            sound = _stretch(sound)
            if random.random() < 0.6:
                sound = self._in_a_room(sound) if random.random() < 0.5 else self._in_noise(sound)
                sound = sound / (np.abs(sound).max() + 1e-4)
            rows = self.fbank(torch.from_numpy(sound)[None] * 32768)[0]
            yield rows - rows.mean(0), speed

    def _in_a_room(self, sound: np.ndarray) -> np.ndarray:
        response = wavfile.read(random.choice(self.responses))[1].astype(np.float32)
        return signal.convolve(sound, response / np.sqrt(np.square(response).sum()))[:_CHUNK]

    def _in_noise(self, sound: np.ndarray) -> np.ndarray:
        noise = _stretch(wavfile.read(random.choice(self.noise))[1].astype(np.float32) / 32768)
        own, other = (float(np.square(one).mean()) + 1e-4 for one in (sound, noise))
        return sound + noise * (own / other / 10 ** random.uniform(0, 1.5)) ** 0.5


def _stretch(sound: np.ndarray) -> np.ndarray:
    start = random.randint(0, max(len(sound) - _CHUNK, 0))
    return np.resize(sound[start : start + _CHUNK], _CHUNK)


def read(urls: list[str], rooms: str, workers: int) -> Work:
    """From tars, as it reads a large corpus."""
    batches = tars.samples(urls).compose(_Steps(rooms)).batched(128, default_collate)
    loader = wds.WebLoader(batches, batch_size=None, **worker_options(workers))
    yield from epochs(loader, lambda batch: len(batch[0]))
