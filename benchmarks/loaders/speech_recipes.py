"""icefall's recipe on Lhotse, and wespeaker's steps on the libraries that are at hand."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
import torch
from lhotse import CutSet, Fbank, Recording
from lhotse.dataset import (
    CutMix,
    DynamicBucketingSampler,
    K2SpeechRecognitionDataset,
    OnTheFlyFeatures,
    SpecAugment,
)
from lhotse.features.kaldi.layers import Wav2LogFilterBank
from scipy import signal
from scipy.io import wavfile
from torch.utils.data import DataLoader, IterableDataset

from benchmarks.loaders import Work, epochs, letters

_RATE, _SPEEDS = 16_000, (1.0, 0.9, 1.1)
_CHUNK = 199 * 160 + 400  # 200 rows


def icefall(cuts: str, noise: str, copies: int) -> Work:
    """With features on the fly."""
    torch.set_num_threads(1)
    plain = CutSet.from_file(cuts).to_eager()
    speech = (plain + plain.perturb_speed(0.9) + plain.perturb_speed(1.1)).to_eager()
    noises = CutSet([Recording.from_file(path).to_cut() for path in sorted(Path(noise).iterdir())])
    dataset = K2SpeechRecognitionDataset(
        cut_transforms=[CutMix(noises.cut_into_windows(10).to_eager(), (10, 20), 0.5)],
        input_strategy=OnTheFlyFeatures(Fbank()),
        input_transforms=[SpecAugment(80, 2, 27, 10, 100)],
    )
    sampler = DynamicBucketingSampler(
        speech.repeat(copies), max_duration=200, shuffle=True, num_buckets=10, buffer_size=2000
    )

    def seconds(batch: dict[str, Any]) -> float:
        for text in batch["supervisions"]["text"]:
            letters(text)
        return float(batch["supervisions"]["num_frames"].sum()) / 100

    yield from epochs(DataLoader(dataset, None, sampler=sampler), seconds)


class _Speakers(IterableDataset[tuple[torch.Tensor, int]]):
    """wespeaker's order of steps. soxr stands for sox, and Lhotse's layers for torchaudio's."""

    def __init__(self, speech: str, rooms: str, copies: int) -> None:
        self.files = sorted(Path(speech).glob("*.wav")) * copies
        self.noise, self.responses = (
            sorted(Path(rooms, f"{name}-wav").iterdir()) for name in ("noise", "responses")
        )
        self.fbank = Wav2LogFilterBank(
            window_type="hamming", snip_edges=True, high_freq=0, dither=1.0
        )

    def __iter__(self) -> Iterator[tuple[torch.Tensor, int]]:
        for path in random.sample(self.files, len(self.files)):
            sound, speed = soundfile.read(path, dtype="float32")[0], random.randrange(3)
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


def wespeaker(speech: str, rooms: str, copies: int) -> Work:
    torch.set_num_threads(1)
    yield from epochs(DataLoader(_Speakers(speech, rooms, copies), 128), lambda b: len(b[0]))
