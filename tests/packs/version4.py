"""Writes `muvap-asd-mmap` version 4 packs, with no help from the code under test."""

import io
import json

import fsspec
import numpy as np


def make_tracks(count, *, seed=0, side=8):
    """Random face tracks, two to a recording, in the form that `write_version4` takes."""
    rng = np.random.default_rng(seed)
    tracks = []
    for number in range(count):
        frames, fps = int(rng.integers(3, 40)), (25.0, 30000 / 1001, 24.0)[number % 3]
        tracks.append(
            {
                "sample_id": f"video{number // 2}:{number % 2}",
                "faces": rng.integers(0, 256, (frames, side, side), np.uint8),
                "labels": rng.integers(0, 2, frames, np.uint8),
                "audio": rng.integers(-3000, 3000, round(frames / fps * 16_000), np.int16),
                "fps": fps,
            }
        )
    return tracks


def write_version4(path, tracks, *, per_shard=4):
    """Write to a path or URL.

    A track is a dict of `sample_id`, `faces`, `labels`, `audio` (int16, as long as the frames),
    `fps` and, if any, `meta`.
    """
    tracks = list(tracks)
    shards = [tracks[first : first + per_shard] for first in range(0, len(tracks), per_shard)]
    for number, shard in enumerate(shards):
        folder, entries, frames, samples = f"{path}/shard-{number:06d}", [], 0, 0
        for track in shard:
            offsets = {"face_offset": frames, "label_offset": frames, "audio_offset": samples}
            entries.append(_entry(track) | offsets)
            frames, samples = frames + len(track["faces"]), samples + len(track["audio"])
        for field in ("faces", "labels", "audio"):
            np.save(file := io.BytesIO(), np.concatenate([track[field] for track in shard]))
            _write(f"{folder}/{field}.npy", file.getvalue())
        _write(f"{folder}/index.json", json.dumps(entries).encode())
    described = {
        "format": "muvap-asd-mmap",
        "version": 4,
        "timeline": "native",
        "audio_sample_rate": 16_000,
        "audio_normalization": None,
        "face_shape": list(tracks[0]["faces"].shape[1:]),
        "shards": len(shards),
        "samples": len(tracks),
    }
    _write(f"{path}/dataset.json", json.dumps(described).encode())


def _entry(track):
    sound, frames = track["audio"] / 32768, len(track["faces"])
    return {
        "dataset": "ava",
        "sample_id": track["sample_id"],
        "source_fps": track["fps"],
        "source_frames": frames,
        "start_sec": 0.0,
        "model_frames": int(frames / track["fps"] * 25 + 1e-9),
        "audio_samples": len(sound),
        "audio_mean": sound.mean(),
        "audio_rms": sound.std(),
        "audio_peak": np.abs(sound - sound.mean()).max(),
        "speaking_ratio": track["labels"].mean(),
    } | track.get("meta", {})


def _write(url, data):
    with fsspec.open(url, "wb") as file:
        file.write(data)
