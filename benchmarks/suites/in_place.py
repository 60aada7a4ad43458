"""MP4s with sound that stay in their bucket, 30 ms away."""

import math
import subprocess
from functools import partial
from pathlib import Path
from typing import Any

import s3fs

import streamdata as sd
from benchmarks.bench import CORES, Bench, page_in, s3_url
from benchmarks.contender import Contender
from benchmarks.corpora import footage
from benchmarks.remote import DELAY, through, traffic
from benchmarks.results import Result, rate_row, speed_rows

_SHAPE, _DISTINCT, _PART_SECONDS, _PARTS, _CLIP_SECONDS = (360, 640, 3), 2, 4, 5, 2
_CONFIG = {"window": f"{_CLIP_SECONDS}s", "fps": 25, "clips": 1, "batch_size": 4, "shuffle": True}
IN_PLACE, COPIED, PEER = "ours, in place", "ours, copied", "torchcodec through s3fs"


def _write_videos(out: Path, bench: Bench) -> None:
    """20 s at 1 Mbit/s with a key frame every 2 s, and stereo AAC. Half have their index first."""
    for seed in range(_DISTINCT):
        frames = footage.pictures(
            footage.video(bench, footage.STREET), seed, _PART_SECONDS * footage.FPS, _SHAPE
        )
        sound = out / "sound"
        sound.write_bytes(
            footage.speech(bench, seed, _PARTS * _PART_SECONDS * footage.RATE).tobytes()
        )
        pictures = f"-f rawvideo -pix_fmt rgb24 -s {_SHAPE[1]}x{_SHAPE[0]} -r {footage.FPS} -i -"
        encode = f"{pictures} -pix_fmt yuv420p -b:v 1M -g 50 -sc_threshold 0 -y part.mp4"
        join = f"-stream_loop {_PARTS - 1} -i part.mp4 -f s16le -ar 16000 -i sound -c:v copy -ac 2"
        join += f" -ar 48000 -b:a 128k {'-movflags +faststart' * (seed % 2)} {seed}.mp4"
        for words, data in [(encode, frames.tobytes()), (join, b"")]:
            subprocess.run(
                ["ffmpeg", "-v", "error", *words.split()], input=data, cwd=out, check=True
            )


def in_place(bench: Bench) -> Result:
    count, result, options = bench.scaled(320, 8), Result(), bench.minio.options()
    videos = bench.kept("mp4s", partial(_write_videos, bench=bench))
    files = s3fs.S3FileSystem(**options)

    def upload(url: str) -> None:
        for number in range(count):
            files.put_file(str(videos / f"{number % _DISTINCT}.mp4"), f"{url}/{number}.mp4")

    source = bench.uploaded(f"mp4s-{count}", upload)
    page_in(bench.served_from(source))
    size, lying = files.du(source), s3_url(f"mp4s-{count}-in-place")
    job = {"source": source, "out": lying}
    indexing = Contender("pack clips --in-place", "in_place:index", job, round="fresh")
    with bench.proxy(DELAY) as proxy:
        race = bench.race(through(proxy.endpoint, bench, [indexing]), rounds=0)
        reads = [one for one in proxy.log if one.path.endswith(".mp4")]
        fetched = proxy.body_bytes
    result.add(
        "Indexing, in one process",
        race,
        [
            rate_row(n, s, "files/s") | {"CPU, ms/file": 1000 * s.cpu}
            for n, s in race.scores.items()
        ],
    )
    rate = race.rate(indexing.name)
    result.at_least("indexing, in one process", rate, 100, "files/s", in_table=True)
    result.at_most("indexing, requests for each file", len(reads) / count, 4, "")
    result.at_most("indexing, fetched of each file", fetched / count / 1000, 256, "kB")
    result.at_most(
        "an in-place pack's size, of its source", 100 * files.du(lying) / size, 1, "per cent"
    )

    pack = sd.open(lying, storage_options=options, allow_external=True)
    copy = partial(sd.convert, pack, storage_options=options, overwrite=True, progress=False)
    copied = bench.uploaded(f"mp4s-{count}-copied", copy)
    page_in(bench.served_from(copied))
    task: dict[str, Any] = {"preset": None, "config": _CONFIG, "unit": "item"}
    ours = [
        Contender(name, "ours:read", task | {"pack": url}, round="slice")
        for name, url in [(IN_PLACE, lying), (COPIED, copied)]
    ]
    # A copied pack fetches exactly the groups, so its bytes are the measure.
    (_, requests, lying_bytes), (_, _, group_bytes) = (traffic(bench, one) for one in ours)
    result.at_most("a random clip in place, requests", requests / count, 2, "")
    result.at_most(
        "a random clip in place, of the bytes of its groups",
        lying_bytes / (group_bytes or math.nan),
        1.5,
    )

    task = {"folder": source, "seconds": _CLIP_SECONDS, "batch_size": _CONFIG["batch_size"]}
    tried = [{"block": block, "workers": 4 * CORES} for block in (0, 1 << 20)]
    peer = Contender(PEER, "in_place:torchcodec", task, tried, "slice")
    with bench.proxy(DELAY) as proxy:
        race = bench.race(through(proxy.endpoint, bench, [*ours, peer]), stretch=2)
    result.add("Random clips of 2 s and 640 x 360, with sound", race, speed_rows(race, "clip"))
    result.at_least("in place, of a copied pack", race.rate(IN_PLACE) / race.rate(COPIED), 0.9, "%")
    result.at_least(f"in place, over {PEER}", race.rate(IN_PLACE) / race.rate(PEER), 3)
    return result
