"""Draws a corpus in AVA's extracted layout: two people to a clip, who take turns to speak.

A mouth moves with the voice while its owner speaks, so the labels can be learnt from the picture,
and not from the sound alone.
"""

import csv
import sys
from pathlib import Path

import cv2
import numpy as np
import soundfile

CLIPS, SIDE, RATE = 30, 112, 16_000
HEADER = ["video_id", "frame_timestamp"]
HEADER += [f"entity_box_{corner}" for corner in ("x1", "y1", "x2", "y2")] + ["label", "entity_id"]


def draw_face(skin: list[int], centre: tuple[int, int], mouth: float, blink: bool) -> np.ndarray:
    picture, (x, y), dark = np.full((SIDE, SIDE, 3), 70, np.uint8), centre, (35, 30, 40)
    cv2.ellipse(picture, centre, (38, 48), 0, 0, 360, skin, -1, cv2.LINE_AA)
    for side in (-15, 15):
        cv2.ellipse(picture, (x + side, y - 12), (5, 1 if blink else 4), 0, 0, 360, dark, -1)
    cv2.ellipse(picture, (x, y + 22), (15, 1 + round(13 * mouth)), 0, 0, 360, dark, -1, cv2.LINE_AA)
    return picture


def write_clip(root: Path, video: str, rng: np.random.Generator) -> list[list[object]]:
    fps, frames = rng.choice([25.0, 30.0]), int(rng.integers(60, 200))
    times = np.arange(frames) / fps
    speaker = np.repeat(rng.integers(0, 3, frames), rng.integers(20, 50, frames))[
        :frames
    ]  # 0: none
    loudness = np.abs(np.sin(np.cumsum(rng.uniform(0.3, 0.9, frames)))) * (speaker > 0)
    ticks = np.arange(round(frames / fps * RATE)) / RATE
    phase = 2 * np.pi * np.cumsum(np.interp(ticks, times, 70 + 60 * speaker)) / RATE
    voice = sum(np.sin(n * phase) / n for n in range(1, 6)) * np.interp(ticks, times, loudness)
    sound = 0.15 * voice + rng.normal(0, 0.003, len(ticks))

    rows: list[list[object]] = []
    for person in (1, 2):
        entity, skin = f"{video}_0000_0060:{person}", rng.integers(140, 240, 3).tolist()
        pictures = root / "clips_videos/train" / video / entity
        wav = root / "clips_audios/train" / video / f"{entity}.wav"
        pictures.mkdir(parents=True)
        wav.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(wav, sound, RATE)
        sway = SIDE // 2 + np.rint(3 * np.sin(times[:, None] * rng.uniform(0.5, 2, 2))).astype(int)
        for frame, time in enumerate(times):
            speaking, (x, y) = speaker[frame] == person, sway[frame].tolist()
            face = draw_face(skin, (x, y), loudness[frame] * speaking, rng.random() < 0.03)
            cv2.imwrite(str(pictures / f"{time:.2f}.jpg"), face)
            box = [person / 2 - 0.4, 0.2, person / 2 - 0.1, 0.8]
            label = "SPEAKING_AUDIBLE" if speaking else "NOT_SPEAKING"
            rows.append([video, f"{time:.2f}", *(f"{edge:.3f}" for edge in box), label, entity])
    return rows


def main(root: Path) -> None:
    rng = np.random.default_rng(0)
    rows = [row for clip in range(CLIPS) for row in write_clip(root, f"clip{clip:02d}", rng)]
    (root / "csv").mkdir()
    with open(root / "csv/train_orig.csv", "w", newline="") as file:
        csv.writer(file).writerows([HEADER, *rows])
    print(f"{2 * CLIPS} tracks, {len(rows):,} faces")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
