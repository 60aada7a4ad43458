"""Draws talking faces: two people to a clip, who take turns to speak.

A mouth moves with the voice while its owner speaks, so the labels can be learnt from the picture,
and not from the sound alone.
"""

import argparse
import csv
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
import soundfile

SIDE, RATE = 112, 16_000
HEADER = ["video_id", "frame_timestamp"]
HEADER += [f"entity_box_{corner}" for corner in ("x1", "y1", "x2", "y2")] + ["label", "entity_id"]
PEOPLE = (1, 2)


class Talk(NamedTuple):
    fps: int
    times: np.ndarray
    speaker: np.ndarray  # for each frame, one of PEOPLE or 0
    loudness: np.ndarray
    sound: np.ndarray


def draw_talk(rng: np.random.Generator, frames: int) -> Talk:
    fps = int(rng.choice([25, 30]))
    times, turns = np.arange(frames) / fps, rng.integers(0, 3, frames)
    speaker = np.repeat(turns, rng.integers(20, 50, frames))[:frames]
    loudness = np.abs(np.sin(np.cumsum(rng.uniform(0.3, 0.9, frames)))) * (speaker > 0)
    ticks = np.arange(round(frames / fps * RATE)) / RATE
    phase = 2 * np.pi * np.cumsum(np.interp(ticks, times, 70 + 60 * speaker)) / RATE
    voice = sum(np.sin(n * phase) / n for n in range(1, 6)) * np.interp(ticks, times, loudness)
    return Talk(fps, times, speaker, loudness, 0.15 * voice + rng.normal(0, 0.003, len(ticks)))


def draw_face(skin: list[int], centre: tuple[int, int], mouth: float, blink: bool) -> np.ndarray:
    picture, (x, y), dark = np.full((SIDE, SIDE, 3), 70, np.uint8), centre, (35, 30, 40)
    cv2.ellipse(picture, centre, (38, 48), 0, 0, 360, skin, -1, cv2.LINE_AA)
    for side in (-15, 15):
        cv2.ellipse(picture, (x + side, y - 12), (5, 1 if blink else 4), 0, 0, 360, dark, -1)
    cv2.ellipse(picture, (x, y + 22), (15, 1 + round(13 * mouth)), 0, 0, 360, dark, -1, cv2.LINE_AA)
    return picture


def draw_faces(rng: np.random.Generator, talk: Talk, person: int) -> np.ndarray:
    skin, mouths = rng.integers(140, 240, 3).tolist(), talk.loudness * (talk.speaker == person)
    sway = np.rint(3 * np.sin(talk.times[:, None] * rng.uniform(0.5, 2, 2))).astype(int)
    centres = (SIDE // 2 + sway).tolist()
    faces = [
        draw_face(skin, (x, y), mouth, blink=rng.random() < 0.03)
        for (x, y), mouth in zip(centres, mouths, strict=True)
    ]
    return np.stack(faces)


def write_tracks(root: Path, video: str, rng: np.random.Generator) -> list[list[str]]:
    """One clip's JPEGs and WAVs. Returns its rows of the table."""
    talk, rows = draw_talk(rng, int(rng.integers(60, 200))), []
    for person in PEOPLE:
        entity = f"{video}_0000_0060:{person}"
        pictures = root / "clips_videos/train" / video / entity
        wav = root / "clips_audios/train" / video / f"{entity}.wav"
        pictures.mkdir(parents=True)
        wav.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(wav, talk.sound, RATE)
        box = [f"{edge:.3f}" for edge in (person / 2 - 0.4, 0.2, person / 2 - 0.1, 0.8)]
        faces = draw_faces(rng, talk, person)
        for time, face, speaker in zip(talk.times, faces, talk.speaker, strict=True):
            cv2.imwrite(str(pictures / f"{time:.2f}.jpg"), face)
            label = "SPEAKING_AUDIBLE" if speaker == person else "NOT_SPEAKING"
            rows.append([video, f"{time:.2f}", *box, label, entity])
    return rows


def write_ava(root: Path, clips: int) -> None:
    rng = np.random.default_rng(0)
    rows = [row for clip in range(clips) for row in write_tracks(root, f"clip{clip:02d}", rng)]
    (root / "csv").mkdir()
    with open(root / "csv/train_orig.csv", "w", newline="") as file:
        csv.writer(file).writerows([HEADER, *rows])
    print(f"{len(PEOPLE) * clips} tracks, {len(rows):,} faces")


def write_mp4(path: Path, pictures: np.ndarray, talk: Talk) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as file:
        video = file.add_stream("libx264", talk.fps, options={"preset": "ultrafast"})
        assert isinstance(video, av.VideoStream)
        video.codec_context.height, video.codec_context.width = pictures.shape[1:3]
        audio = file.add_stream("aac", RATE, layout="mono")
        for picture in pictures:
            file.mux(video.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        sound = av.AudioFrame.from_ndarray(talk.sound[None].astype(np.float32), "fltp", "mono")
        sound.sample_rate, sound.pts = RATE, 0
        file.mux([*audio.encode(sound), *video.encode(None), *audio.encode(None)])


def write_clips(root: Path, clips: int) -> None:
    rng = np.random.default_rng(0)
    for clip in range(clips):
        talk = draw_talk(rng, int(rng.integers(60, 120)))
        side_by_side = np.concatenate([draw_faces(rng, talk, person) for person in PEOPLE], axis=2)
        write_mp4(root / f"clip{clip:02d}.mp4", side_by_side, talk)
    print(f"{clips} clips")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mp4", action="store_true", help="write videos, not AVA's layout")
    parser.add_argument("--clips", type=int, default=30)
    options = parser.parse_args()
    (write_clips if options.mp4 else write_ava)(options.folder, options.clips)
