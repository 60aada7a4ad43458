"""Drawn faces whose mouths move with their sound.

`python -m tests.reports.talking` draws docs/images/preview.png from them.
"""

import tempfile

import cv2
import numpy as np

import streamdata as sd
from streamdata.cli import main

RATE = 16_000


def face(person, time, opening, size):
    """Drawn large, then shrunk for soft edges."""
    looks = np.random.default_rng(person)
    wall, skin, hair, shirt = map(int, looks.integers((70, 165, 15, 30), (140, 225, 70, 110)))
    wide, fringe = map(int, looks.integers((60, 18), (72, 36)))
    x, y = round(112 + 7 * np.sin(1.3 * time + person)), round(108 + 4 * np.sin(2.1 * time))
    image = np.repeat(np.linspace(wall + 30, wall - 20, 224).astype(np.uint8)[:, None], 224, 1)

    def oval(dx, dy, width, height, shade, arc=(0, 360), line=-1):
        cv2.ellipse(image, (x + dx, y + dy), (width, height), 0, *arc, shade, line, cv2.LINE_AA)

    oval(0, person % 2 * 30 - 14, wide + 12, 76 + person % 2 * 34, hair)
    oval(0, 135, 104, 44, shirt)
    oval(0, 80, 27, 28, skin - 30)
    oval(0, 4, wide, 82, skin)
    oval(6, -62, wide - 6, fringe, hair)
    blinks = (time + person) % 2.9 < 0.14
    for side in (-27, 27):
        oval(side, -6, 13, 1 if blinks else 8, 60 if blinks else 250)
        oval(side + round(3 * np.sin(time)), -6, 5, 0 if blinks else 6, 25)
        oval(side, -16, 15, 7, hair, (205, 335), 3)
    oval(0, 18, 9, 7, skin - 55, (20, 160), 2)
    oval(0, 48, round(23 - 5 * opening), round(2 + 17 * opening), 35)
    return cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA)


def track(person, seconds, fps, size):
    rng, frames = np.random.default_rng(person), round(seconds * fps)
    times = np.arange(round(frames / fps * RATE)) / RATE
    speaking = np.searchsorted(np.cumsum(rng.uniform(0.5, 1.7, 999)) - 0.4, times) % 2 == 1
    stress = np.interp(times, np.arange(3000) / 4, rng.uniform(0.3, 1, 3000))
    loudness = speaking * stress * np.sin(np.pi * rng.uniform(3, 4) * times) ** 2
    phase = 2 * np.pi * np.cumsum(110 + 25 * (person % 5) + 12 * np.sin(3 * times)) / RATE
    voice = sum(np.sin(n * phase + n * n) / n for n in range(1, 7))
    middles = ((np.arange(frames) + 0.5) / fps * RATE).astype(int)
    return {
        "faces": np.stack([face(person, times[at], loudness[at], size) for at in middles]),
        "labels": speaking[middles].astype(np.uint8),
        "audio": 0.25 * loudness * voice + rng.normal(0, 0.003, len(times)),
    }


def write_pack(url, seconds, *, size=112, **options):
    schema = {
        "faces": sd.Frames("uint8", (size, size)),
        "labels": sd.Frames("uint8"),
        "audio": sd.Audio(RATE),
    }
    with sd.Writer(url, schema, **options) as writer:
        for person, length in enumerate(seconds):
            clip, fps = f"clip{person // 2}", (25, 29.97, 15)[person % 3]
            fields = track(person, length, fps, size)
            writer.add(f"{clip}:{person % 2 + 1}", fields, fps=fps, group=clip)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_pack(f"{folder}/talking", (12, 7.5, 6.2, 13))
        settings = ["--config", "asd_train", "--set", "collate=pad", "--set", "seed=1"]
        out = ["--count", "3", "--out", "docs/images/preview.png"]
        main(["preview", f"{folder}/talking", *settings, *out], standalone_mode=False)
