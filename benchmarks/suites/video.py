"""Clips for video models."""

import contextlib
import json
import math
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import Any

import av
import numpy as np

import streamdata as sd
from benchmarks.bench import Bench, size_of
from benchmarks.contender import CannotRun, Contender, Process
from benchmarks.corpora import clips, footage
from benchmarks.headline import DISK, S3, Place, compare
from benchmarks.lineup import REMOTE_WORKERS, bare_decoding, ours, peer
from benchmarks.loaders.video import BATCH_SIZE, FRAMES, SIZE, STEP
from benchmarks.remote import traffic
from benchmarks.results import MB, Result
from tools.services.minio import BUCKET, KEY, SECRET

_CROP = {"random_resized_crop": {"field": "video", "size": SIZE}}
_CLIPS = {"window": FRAMES, "clips": 1, "shuffle": True}
_SPREAD = 8  # frames, over a long video


def video_clips(bench: Bench) -> Result:
    corpus = clips.streets(bench)
    stages = [_CROP, {"flip": "video"}, {"channels_first": "video"}]
    config = _CLIPS | {"frame_step": STEP, "batch_size": BATCH_SIZE, "stages": stages}
    files = peer("torchcodec", "video:from_folder", folder=corpus.files)
    urls = clips.tar_urls(bench, corpus)
    tars = peer("webdataset, torchcodec", "video:from_tars", REMOTE_WORKERS, urls=urls)
    index, url = clips.in_place(bench, corpus.files), clips.in_place_on_s3(bench, corpus.tars)
    limit = bare_decoding(sorted(corpus.distinct.iterdir()), clip=FRAMES, step=STEP)
    (on_disk, on_s3), stored = _energon(bench, corpus), size_of(corpus.files)
    places = {
        DISK: Place(ours(index, None, config), [files, on_disk], stored, limit),
        S3: Place(ours(url, None, config), [tars, on_s3], stored),
    }
    pack, growth = clips.encoded(bench, corpus.distinct, "h264", "--codec=video=h264")
    encodings = [(ours(pack, None, config, name="`h264`", copies=bench.scaled(128, 8)), growth)]
    return compare(bench, "Video clips", "frame", places, encodings, stretch=2)[0]


def _energon(bench: Bench, corpus: clips.Corpus) -> list[Contender]:
    """From disk and from S3. It writes its index beside the tars, so it gets links of its own."""

    def prepare(out: Path) -> None:
        for tar in corpus.tars.iterdir():
            (out / tar.name).hardlink_to(tar)
        job = Contender("", "energon:prepare", {"folder": out}, python=bench.peer_python)
        with contextlib.closing(Process(job, {})) as process:
            process.receive()
            process.run(0)

    name = "streets-energon"
    with contextlib.suppress(CannotRun):  # The race will say why.
        bench.mirrored(bench.kept(name, prepare))
    store = {"base_path": BUCKET, "endpoint_url": bench.minio_tls.endpoint}
    profile = {
        "storage_provider": {"type": "s3", "options": store},
        "credentials_provider": {
            "type": "S3Credentials",
            "options": {"access_key": KEY, "secret_key": SECRET},
        },
    }
    (settings := bench.scratch / "msc.json").write_text(json.dumps({"profiles": {"s3": profile}}))
    readers = (
        peer("Megatron-Energon", "energon:read", folder=folder)
        for folder in (bench.folder / name, f"msc://s3/{name}")
    )
    environment = {"MSC_CONFIG": str(settings)}
    return [replace(one, python=bench.peer_python, environment=environment) for one in readers]


def _looped(bench: Bench, times: int) -> Path:
    """A folder with one video, which repeats a group of 5 s of 720p."""

    def make(out: Path) -> None:
        loop = ["-stream_loop", str(times - 1), "-i", str(footage.video(bench, footage.FILM))]
        command = ["ffmpeg", "-nostdin", "-v", "error", *loop, "-an", "-c", "copy", "0.mp4"]
        subprocess.run(command, cwd=out, check=True)

    return bench.kept(f"film-{times}", make)


def large_pictures(bench: Bench) -> Result:
    """A batch has one clip, since clips of one batch would share the decoding of their group."""
    folder, result = _looped(bench, 4), Result()
    pack, video = clips.encoded(bench, folder, "copy", "--codec=video=copy").pack, folder / "0.mp4"
    config: dict[str, Any] = _CLIPS | {"clips": bench.scaled(12, 2), "stages": [_CROP]}
    starts = [int(batch["start"]) for batch in sd.Stream(pack, sd.Config(batch_size=1, **config))]
    config |= {"batch_size": 1}
    keyed = config | {"clips_at": "keyframes"}
    given = {"video": video, "starts": starts}
    own, at_keys, bare, theirs = contenders = [
        ours(pack, None, config, same=True),
        ours(pack, None, keyed, same=True, name="streamdata, clips_at: keyframes"),
        Contender(
            "bare decoding of the same packets", "decoding:clips", given | {"frames": FRAMES}
        ),
        Contender("torchcodec", "video:clips", given),
    ]
    race, rows = bench.race(replace(one, round="epochs") for one in contenders), []
    for name, score in race.scores.items():
        each = [1e3 * one.cpu / one.amount for one in score.timed]
        rows.append(
            {"contender": name, "CPU, ms/frame": 1e3 * score.cpu, "range": [min(each), max(each)]}
        )
    result.add("Clips of 16 frames, cropped and resized to 224, from 720p H.264", race, rows)
    share, gain = (race.cpu(b.name) / race.cpu(a.name) for a, b in [(own, bare), (at_keys, theirs)])
    result.at_least("by CPU time, of bare decoding", share, 0.88, "%")
    result.at_least("at key frames, by CPU time, over torchcodec's random clips", gain, 4)
    _spread_frames(bench, result)
    return result


def _spread_frames(bench: Bench, result: Result) -> None:
    folder = _looped(bench, times := bench.scaled(114, 12))
    url = clips.in_place_on_s3(bench, folder)
    with av.open(folder / "0.mp4") as container:
        sizes = np.array([packet.size for packet in container.demux(video=0) if packet.size])
    needed = _SPREAD * int(sizes.sum()) / times  # Each frame is in a group of its own.
    own = ours(url, None, {"frames": _SPREAD, "stages": [_CROP]})
    race, requests, fetched = traffic(bench, own)
    row = {"contender": own.name, "requests": requests, "fetched, MB": fetched / MB}
    row |= {"their groups, MB": needed / MB, "the video, MB": int(sizes.sum()) / MB}
    result.add("8 frames of a 10-minute video, MinIO", race, [row] if race.scores else [])
    share = fetched / needed if race.scores else math.nan
    result.at_most("bytes for 8 frames of a long video, over those of their groups", share, 1.5)
