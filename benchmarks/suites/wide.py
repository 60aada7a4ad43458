"""Clips of 720p video for a model of 224 pixels, by CPU time; and a few frames of a long video."""

import math
from pathlib import Path
from typing import Any

import av
import numpy as np

import streamdata as sd
from benchmarks.bench import Bench, page_in
from benchmarks.contender import Contender
from benchmarks.corpora import faces, wide
from benchmarks.results import MB, Result
from benchmarks.suites.remote import traffic

_FRAMES, _SIZE, _SPREAD = 16, 224, 8
_RANDOM, _KEYED, _TORCHCODEC = "ours", "ours, clips_at: keyframes", "torchcodec"
_BARE, _ALL = "limit: bare decoding of the same packets", "bare decoding, skipping no packet"
_CROP = [{"random_resized_crop": {"field": "video", "size": _SIZE}}]


def video_models(bench: Bench) -> Result:
    folder, result = wide.videos(bench), Result()
    _clips(bench, folder, result)
    _spread_frames(bench, folder, result)
    return result


def _clips(bench: Bench, folder: Path, result: Result) -> None:
    """A batch has one clip, since clips of one batch would share the decoding of their group."""
    pack, video = folder / "short", folder / "short.mp4"
    config: dict[str, Any] = {"window": _FRAMES, "clips": bench.scaled(16, 2), "shuffle": True}
    config |= {"batch_size": 1, "stages": _CROP}
    starts = [int(batch["start"]) for batch in sd.Stream(pack, sd.Config(**config))]
    page_in(pack, video)
    clips = {"video": video, "starts": starts, "frames": _FRAMES}
    race = bench.race(
        [
            Contender(_RANDOM, "wide:ours", {"pack": pack, "config": config}),
            Contender(
                _KEYED, "wide:ours", {"pack": pack, "config": config | {"clips_at": "keyframes"}}
            ),
            Contender(_BARE, "wide:bare", clips | {"skip": True}),
            Contender(_ALL, "wide:bare", clips | {"skip": False}),
            Contender(_TORCHCODEC, "wide:torchcodec", clips | {"size": _SIZE}),
        ]
    )
    rows = []
    for name, score in race.scores.items():
        each = [1e3 * one.cpu / one.amount for one in score.timed]
        rows.append(
            {"contender": name, "CPU, ms/frame": 1e3 * score.cpu, "range": [min(each), max(each)]}
        )
    result.add("Clips of 16 frames, cropped and resized to 224, from 720p H.264", race, rows)

    def gain(name: str, other: str) -> float:
        ran = {name, other} <= race.scores.keys()
        return race.scores[other].cpu / race.scores[name].cpu if ran else math.nan

    result.at_least("720p clips, by CPU time, of bare decoding", gain(_RANDOM, _BARE), 0.88, "%")
    case = "720p clips at key frames, by CPU time, over torchcodec's random clips"
    result.at_least(case, gain(_KEYED, _TORCHCODEC), 4)


def _spread_frames(bench: Bench, folder: Path, result: Result) -> None:
    url = faces.on_s3(bench, folder.name, folder / "long")
    with av.open(folder / "long.mp4") as container:
        sizes = np.array([packet.size for packet in container.demux(video=0) if packet.size])
    groups = np.linspace(0, len(sizes) - 1, _SPREAD).round().astype(int) // wide.GROUP
    needed = int(sizes.reshape(-1, wide.GROUP).sum(axis=1)[np.unique(groups)].sum())
    options = {"pack": url, "config": {"frames": _SPREAD, "stages": _CROP}}
    race, requests, fetched = traffic(bench, Contender(_RANDOM, "wide:ours", options))
    row = {"contender": _RANDOM, "requests": requests, "fetched, MB": fetched / MB}
    row |= {"their groups, MB": needed / MB, "the video, MB": int(sizes.sum()) / MB}
    result.add("8 frames of a 10-minute video, MinIO", race, [row] if race.scores else [])
    share = fetched / needed if race.scores else math.nan
    result.at_most("bytes for 8 frames of a long video, over those of their groups", share, 1.5)
