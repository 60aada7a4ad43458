"""Making packs: from arrays, from other packs, and from media."""

from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.bench import CORES, Bench, empty, page_in
from benchmarks.contender import Contender
from benchmarks.corpora import faces, media
from benchmarks.race import Race
from benchmarks.results import MB, Result, Row, rate_row

_COPY, _FLUSHED_COPY = "file copy", "file copy with fsync"
_PEOPLE = 3


def _job(bench: Bench, name: str, function: str, **options: Any) -> Contender:
    out = bench.scratch / "out"
    options |= {"out": out}
    return Contender(name, function, options, round="fresh", before=partial(empty, out))


def _rows(race: Race, heading: str, per: float = 1) -> list[Row]:
    return [
        rate_row(name, score, heading, per) | {"memory, MB": score.memory / MB}
        for name, score in race.scores.items()
    ]


def write(bench: Bench) -> Result:
    page_in(pack := faces.pack(bench, 0.25))
    job = partial(_job, bench, pack=pack)
    own = [
        job("Writer, memmap", "writing:write", layout="memmap"),
        job("Writer, tar", "writing:write", layout="tar"),
        job("convert, memmap to tar", "writing:rewrite", source="memmap", to="tar"),
        job("convert, tar to memmap", "writing:rewrite", source="tar", to="memmap"),
    ]
    copies = [job(name, "writing:copy", fsync=name != _COPY) for name in (_COPY, _FLUSHED_COPY)]
    race, result = bench.race([*copies, *own], rounds=2), Result()
    result.add("Writing and converting, local", race, _rows(race, "MB/s", MB))
    for copy in (_FLUSHED_COPY, _COPY):
        for one in own:
            share = race.rate(one.name) / race.rate(copy)
            result.at_least(f"{one.name}, of a {copy}", share, 0.6, "%")
    return result


def _video(bench: Bench, name: str, seconds: int, **form: Any) -> Path:
    return bench.kept(name, partial(media.video, seconds=bench.scaled(seconds, 2), **form))


def pack(bench: Bench) -> Result:
    result, job, title = Result(), partial(_job, bench), "Packing"
    jpegs = bench.kept("jpegs", partial(media.jpeg_folders, rows=bench.scaled(30_000)))
    video = _video(bench, "video", 40, size="1280x720", fps=25, people=_PEOPLE)
    page_in(jpegs, video)
    on_cores, loop = f"JPEG folders, {CORES} workers", "JPEG folders, plain loop"
    tracked, decoding = f"720p video, {_PEOPLE} overlapping tracks", "720p video, decoding only"
    file, threads = {"video": media.video_path(video)}, [{"threads": 1}, {"threads": CORES}]
    race = bench.race(
        [
            job(on_cores, "packing:pack", root=jpegs, workers=CORES),
            job(loop, "packing:jpeg_loop", root=jpegs),
            job(tracked, "packing:pack", root=video, workers=1, people=_PEOPLE),
            Contender(decoding, "packing:decode", file, threads, "fresh"),
        ],
        rounds=1,
    )
    result.add(title, race, _rows(race, "frames/s"))
    result.at_least("JPEG folders, over a plain loop", race.rate(on_cores) / race.rate(loop), 1.8)
    result.at_least(
        "video, of only decoding it", race.rate(tracked) / race.rate(decoding), 0.7, "%"
    )

    small = partial(_video, bench, size="160x120", fps=10, people=1)
    short, hour = "small video, 6 minutes", "small video, an hour"
    rows = bench.scaled(3_650_000)
    table = f"table of {rows:,} rows, read and grouped"
    root = bench.kept("table", partial(media.table, rows=rows))
    page_in(root)
    race = bench.race(
        [
            job(short, "packing:pack", root=small("video-6", 360), workers=1),
            job(hour, "packing:pack", root=small("video-60", 3600), workers=1),
            Contender(table, "tables:group", {"root": root}, round="fresh"),
        ],
        rounds=0,
    )
    result.add(title, race, _rows(race, "frames/s"))
    growth = (race.memory(hour) - race.memory(short)) / MB
    result.at_most("an hour of video, memory above that for 6 minutes", growth, 50, "MB")
    result.at_most("the table, time", rows / race.rate(table), 15, "s")
    result.at_most("the table, memory", race.memory(table) / MB, 1500, "MB")
    return result


def growth(bench: Bench) -> Result:
    """Parts of the index are small here, so that a modest pack has many."""
    result, peaks, out = Result(), [], bench.scratch / "grown"
    steps = ("build", "append", "verify", "merge")
    for samples in (bench.scaled(100_000, 2000), bench.scaled(1_000_000, 4000)):
        name, options = f"{samples:,} samples", {"samples": samples, "part_rows": 25_000}
        probe = Contender(
            name, "growing:grow", options | {"out": out}, round="fresh", before=lambda: empty(out)
        )
        race = bench.race([probe], rounds=0)
        peaks.append({step: race.fact(name, f"{step} memory") / MB for step in steps})
        row = {"pack": name, "first shard, s": race.fact(name, "first shard")}
        row |= {f"{step}, s": race.fact(name, f"{step} seconds") for step in steps}
        row |= {f"{step}, MB": peak for step, peak in peaks[-1].items()}
        result.add("Writing many samples", race, [row])
    for step in steps:
        result.at_most(
            f"{step}, memory over that for a tenth", peaks[1][step] / peaks[0][step], 1.5
        )
    return result
