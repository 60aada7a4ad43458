"""Face tracks with the lengths and rates of AVA and WASD."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import streamdata as sd
from benchmarks.bench import Bench, page_in

FRAMES = 240_000
SCHEMA = {
    "faces": sd.Frames("uint8", (112, 112)),
    "labels": sd.Frames("uint8"),
    "audio": sd.Audio(16_000),
}
_RATES = (24_000 / 1001, 24, 25, 30_000 / 1001, 30)
# The median length, its spread on a log scale, and the longest.
_LENGTHS = {"ava": (64, 0.8, 300), "wasd": (746, 0.2, 900)}
_WASD_SHARE = 0.12


def tracks(frames: int) -> Iterator[sd.Sample]:
    """At least `frames` frames, in recordings of one to three tracks with the same sound."""
    random = np.random.default_rng(5)
    pictures = np.frombuffer(random.bytes(2048 * 112 * 112), np.uint8).reshape(-1, 112, 112)
    recording = 0
    while frames > 0:
        dataset = "wasd" if random.random() < _WASD_SHARE else "ava"
        median, spread, longest = _LENGTHS[dataset]
        length = min(max(int(median * np.exp(spread * random.normal())), 12), longest)
        fps, level = float(random.choice(_RATES)), 10 ** random.uniform(-2.6, -0.9)
        sound = 0.002 + level * random.standard_normal(round(length / fps * 16_000), np.float32)
        for person in range(random.integers(1, 4)):
            fields = {
                "faces": pictures[random.integers(len(pictures) - length) :][:length],
                "labels": np.logical_xor.accumulate(random.random(length) < 0.03).astype("uint8"),
                "audio": sound,
            }
            group = f"recording{recording:05d}"
            yield sd.Sample(f"{group}:{person}", fields, fps, group, {"dataset": dataset})
            frames -= length
        recording += 1


def scenes(frames: int) -> Iterator[sd.Sample]:
    """As `tracks`, but three people are in each scene, and each misses up to a fifth of it."""
    random, seen = np.random.default_rng(6), set()
    for one in tracks(frames):
        if one.group in seen or one.fps is None:
            continue
        seen.add(one.group)
        length, hop = len(one.fields["labels"]), 16_000 / one.fps
        for person in range(3):
            first, last = random.integers(length // 10 + 1, size=2).tolist()
            fields = {name: one.fields[name][first : length - last] for name in ("faces", "labels")}
            fields["audio"] = one.fields["audio"][round(first * hop) : round((length - last) * hop)]
            meta = {"video_id": f"video{len(seen) // 50}"}
            start = {"start_sec": 40 * (len(seen) % 50) + first / one.fps}
            yield sd.Sample(f"{one.group}:{person}", fields, one.fps, one.group, meta | start)


def write(
    out: Path | str, samples: Iterator[sd.Sample], layout: str, size: int, **options: Any
) -> None:
    with sd.Writer(
        out, SCHEMA, layout=layout, shard_size=size, overwrite=True, **options
    ) as writer:
        for one in samples:
            writer.add(one.id, one.fields, fps=one.fps, group=one.group, meta=one.meta)


def shard_size(bench: Bench, share: float = 1) -> int:
    return bench.scaled(int(256e6 * share), 4_000_000)


Samples = Callable[[int], Iterator[sd.Sample]]


def pack(bench: Bench, share: float, kind: Samples = tracks) -> Path:
    """The corpus as memory maps, or one that is `share` of its size."""
    samples, size = kind(bench.scaled(int(FRAMES * share), 500)), shard_size(bench, share)
    out = bench.kept(_name(kind, share), lambda out: write(out, samples, "memmap", size))
    page_in(out)
    return out


def on_s3(bench: Bench, share: float, kind: Samples = tracks) -> str:
    """The corpus as tar shards in MinIO, or one that is `share` of its size."""
    samples = kind(bench.scaled(int(FRAMES * share), 500))
    size, options = shard_size(bench, share), bench.minio.options()
    url = bench.uploaded(
        _name(kind, share), lambda url: write(url, samples, "tar", size, storage_options=options)
    )
    page_in(bench.served_from(url))
    return url


def _name(kind: Samples, share: float) -> str:
    return f"{'faces' if kind is tracks else kind.__name__}-{share:g}"
