"""Noise and impulse responses, as packs and as WAV files."""

from pathlib import Path

import numpy as np
import soundfile

import streamdata as sd
from benchmarks.bench import Bench

RATE = 16_000


def rooms(bench: Bench) -> Path:
    """A folder with the raw packs `noise` and `responses`, and `<name>-wav` for each."""

    def make(out: Path) -> None:
        rng = np.random.default_rng(7)
        noise = [rng.normal(0, 2000, 20 * RATE) for _ in range(8)]
        # OpenSLR's simulated responses of small, medium and large rooms last 0.5, 1 and 2 s.
        sizes = [RATE // 2, RATE, 2 * RATE] * 8
        responses = [rng.normal(0, 6000, n) * np.exp(np.linspace(0, -7, n)) for n in sizes]
        for name, sounds in [("noise", noise), ("responses", responses)]:
            (out / f"{name}-wav").mkdir()
            with sd.Writer(out / name, {"audio": sd.Audio(RATE)}) as writer:
                for number, sound in enumerate(one.astype(np.int16) for one in sounds):
                    writer.add(str(number), {"audio": sound})
                    soundfile.write(out / f"{name}-wav/{number}.wav", sound, RATE)

    return bench.kept("rooms", make)
