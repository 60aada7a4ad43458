"""Small packs, and ways to compare what comes out of them."""

import hashlib
from collections import Counter

import numpy as np
import torch
import webdataset as wds
from torch.utils.data import DataLoader

import streamdata as sd

RATES = (24000 / 1001, 25.0, 30000 / 1001, 30.0, 15.0)
SIDE = 24


def face_tracks(count=24, *, seed=0, side=SIDE, longest=130):
    rng = np.random.default_rng(seed)
    for number in range(count):
        frames, fps = int(rng.integers(6, longest)), RATES[number % len(RATES)]
        level = 10 ** rng.uniform(1.5, 3.8)
        yield {
            "sample_id": f"clip{number // 2}:{number % 2}",
            "faces": rng.integers(0, 256, (frames, side, side), np.uint8),
            "labels": (np.cumsum(rng.random(frames) < 0.1) % 2).astype(np.uint8),
            "audio": rng.normal(40, level, round(frames / fps * 16_000)).astype(np.int16),
            "fps": fps,
        }


def write_faces(url, tracks=None, **options):
    tracks = list(face_tracks() if tracks is None else tracks)
    faces = sd.Frames("uint8", tracks[0]["faces"].shape[1:])
    schema = {"faces": faces, "labels": sd.Frames("uint8"), "audio": sd.Audio(16_000)}
    with sd.Writer(url, schema, **{"layout": "both", "shard_size": "600kB"} | options) as writer:
        for number, track in enumerate(tracks):
            writer.add(
                track["sample_id"],
                {name: track[name] for name in schema},
                fps=track["fps"],
                group=track["sample_id"].rpartition(":")[0] or None,
                meta={"dataset": "wasd" if number % 4 == 0 else "ava", "number": number},
            )
    return str(url)


MIXED_SCHEMA = {
    "faces": sd.Frames("uint8", (SIDE, SIDE)),
    "labels": sd.Frames("uint8"),
    "audio": sd.Audio(16_000),
    "room": sd.Audio(None, 2, optional=True),
    "pose": sd.Timed("float32", (3,)),
    "words": sd.Timed("float32", (2,), intervals=True, optional=True),
    "gaze": sd.Timed("float32", (2,)),
    "tokens": sd.Ragged("uint16"),
    "table": sd.Array("int16", (None, 2)),
    "voice": sd.Array("float32", (4,), optional=True),
    "depth": sd.Frames("float32", (2,), optional=True),
}


def write_mixed(url, **options):
    """Face tracks that also have every other kind of field."""
    rng = np.random.default_rng(1)

    def timed(seconds, rate, width):
        times = np.sort(rng.uniform(0, seconds, int(seconds * rate) + 1))
        valid = np.arange(len(times)) % 5 != 3
        values = np.where(valid[:, None], rng.normal(size=(len(times), width)), np.nan)
        return {"values": values.astype(np.float32), "times": times, "valid": valid}

    with sd.Writer(url, MIXED_SCHEMA, **{"layout": "both", "shard_size": "700kB"} | options) as out:
        for number, track in enumerate(face_tracks(16)):
            frames, rate = len(track["labels"]), (8000, 11_025)[number % 2]
            seconds = frames / track["fps"]
            fields = {name: track[name] for name in ("faces", "labels", "audio")}
            fields |= {"pose": timed(seconds, 40, 3), "gaze": timed(seconds, 60, 2)}
            fields["tokens"] = [
                rng.integers(1, 60_000, n, np.uint16) for n in rng.poisson(3, frames)
            ]
            fields["table"] = rng.integers(-9, 9, (number % 4, 2), np.int16)
            if number % 3:
                words = timed(seconds, 3, 2)
                words["intervals"] = words.pop("times")[:, None] + [0, 0.2]
                fields |= {"words": words, "voice": rng.normal(size=4).astype(np.float32)}
                fields["room"] = rng.integers(-5000, 5000, (int(seconds * rate), 2), np.int16)
                fields["depth"] = rng.normal(size=(frames, 2)).astype(np.float32)
            mood = {"mood": "calm" if number % 4 else "glad", "number": number}
            about = {"fps": track["fps"], "group": f"clip{number // 2}", "meta": mood}
            out.add(track["sample_id"], fields, sample_rate=rate, **about)
    return str(url)


def small(preset="asd_train", **overrides):
    """A preset, scaled down to these packs."""
    sizes = {"window": 40, "context": 10, "frame_budget": 160, "min_batch": 2, "max_batch": 6}
    return sd.Config.load(preset, **sizes | overrides)


def mixed(**overrides):
    stages = {
        "fields": None,
        "normalize": {"audio": "loudness", "room": "loudness", "pose": "zscore"},
        "stats": "fit",
        "augment": {"faces": {}, "audio": {"substitute_audio_prob": 0.2}, "room": {}},
        "pool": {"gaze": "frames"},
        "columns": ["mood", "number"],
    }
    return small(**stages | overrides)


def digest(batch):
    """Stands for every byte, dtype, shape and key of a batch."""
    state = hashlib.sha256()
    for key, value in sorted(batch.items()):
        if isinstance(value, torch.Tensor):
            value = value.dtype, value.shape, value.numpy().tobytes()
        state.update(repr((key, value)).encode())
    return state.hexdigest()


def digests(batches):
    return [digest(batch) for batch in batches]


def scored_frames(batches):
    """How often each (sample, model frame) is scored."""
    return Counter(
        (sample_id, int(start) + frame)
        for batch in batches
        for sample_id, start, scored in zip(
            batch["sample_id"], batch["start"], batch["scored"], strict=True
        )
        for frame in scored.nonzero().flatten().tolist()
    )


def every_frame(url, fps=25):
    rows = sd.open(url).index.to_pylist()
    return Counter(
        (row["sample_id"], frame)
        for row in rows
        for frame in range(int(row["source_frames"] / row["source_fps"] * fps + 1e-9))
    )


def through(front, packs, config, workers=0, epoch=0, **options):
    """The batches of one epoch, from "stream", "loader" or "dataset"."""
    source = (sd.Dataset if front == "dataset" else sd.Stream)(packs, config, **options)
    source.set_epoch(epoch)
    if front == "dataset":
        sampler = source.batch_sampler()
        return DataLoader(
            source, batch_sampler=sampler, collate_fn=source.collate, num_workers=workers
        )
    if front == "loader":
        return sd.Loader(source, num_workers=workers)
    return wds.WebLoader(source, batch_size=None, num_workers=workers)
