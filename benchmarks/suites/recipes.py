"""Whole recipes from disk and from S3, each beside the loader that its users would take instead."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import s3fs

from benchmarks import lineup
from benchmarks.bench import Bench, files_in, page_in
from benchmarks.contender import Contender
from benchmarks.corpora import coded, faces, recipes
from benchmarks.lineup import LOCAL_WORKERS, REMOTE_WORKERS, on_recipe
from benchmarks.results import MB, Result, speed_rows
from benchmarks.suites import episodes, remote

HEADLINE, OURS, PLACES = "Whole recipes", "streamdata", ("disk", "S3")
_FACES_SHARE = 0.25
# Their packs are encoded otherwise than the other loader's files, so a ratio would flatter us.
RECODED = ("Lip reading", "Random video clips")


class _Entry(NamedTuple):
    """One loader of one task."""

    name: str
    files: list[Path]  # that it reads from disk
    disk: Contender
    s3: Contender | None


def _uploaded(bench: Bench, folder: Path) -> str:
    files = s3fs.S3FileSystem(**bench.minio.options())
    name = f"recipe-{folder.parent.name}-{folder.name}"
    url = bench.uploaded(name, partial(files.put, f"{folder}/", recursive=True))
    page_in(bench.served_from(url))
    return url


def _ours(bench: Bench, stored_as: str, pack: Path, *recipe: Any) -> _Entry:
    """`recipe` is what `on_recipe` takes after the pack."""
    places = pack, _uploaded(bench, pack)
    disk, s3 = (on_recipe("", place, *recipe) for place in places)
    return _Entry(f"{OURS}, {stored_as}", [pack], disk, s3)


def _theirs(function: str, **options: Any) -> Contender:
    return Contender("", function, options, REMOTE_WORKERS, "slice")


def _tar_urls(bench: Bench, folder: Path, copies: int) -> list[str]:
    url = _uploaded(bench, folder)
    return [f"{url}/{shard}.tar" for shard in range(recipes.TARS)] * copies


def _active_speakers(bench: Bench) -> list[_Entry]:
    pack, url = faces.pack(bench, _FACES_SHARE), remote.warm_pack(bench, _FACES_SHARE)
    arrays = sorted(pack.glob("shard-*/"))
    ours = (lineup.ours("", place, augment=True) for place in (pack, url))
    plain = lineup.plain("", pack, dtype="uint8", augment=True)
    # Its batches come in bursts, as its shuffle buffer fills, so a slice could miss them.
    tars = replace(_theirs("tars:read", pack=url, augment=True), round="epochs")
    return [
        _Entry(f"{OURS}, raw", arrays, *(replace(one, variants=LOCAL_WORKERS) for one in ours)),
        _Entry("a Dataset on memory maps; webdataset", arrays, plain, tars),
    ]


def _lip_reading(bench: Bench) -> list[_Entry]:
    folder = recipes.mouths(bench)
    recipe, noise = ("lips_train", lineup.lips_keys(folder)), folder / "noise.wav"
    files = _theirs("lips:from_folder", folder=folder / "files", copies=32, noise=noise)
    tars = _theirs("lips:from_tars", urls=_tar_urls(bench, folder / "tars", 32), noise=noise)
    return [
        _ours(bench, "raw", folder / "raw", bench.scaled(24), *recipe),
        _ours(bench, "h264 and flac", folder / "coded", bench.scaled(8), *recipe),
        _Entry("torchcodec on MP4 and WAV; webdataset", [folder / "files"], files, tars),
    ]


def _speech(bench: Bench) -> list[_Entry]:
    folder, keys = recipes.speech(bench), {"stages.log_mel.style": "kaldi"}
    files = _theirs("speech:from_files", cuts=folder / "flac/cuts.jsonl", copies=64, masks=True)
    shar = _theirs(
        "speech:from_shar", folder=_uploaded(bench, folder / "shar"), shards=recipes.TARS
    )
    return [
        _ours(bench, "flac", folder / "coded", bench.scaled(6), "speech_train", keys, "second"),
        _Entry("Lhotse on FLAC; its Shar", [folder / "flac"], files, shar),
    ]


def _video_clips(bench: Bench) -> list[_Entry]:
    folder = coded.tracks(bench, coded.RGB)
    tars = bench.kept(f"{folder.name}-tars", partial(recipes.write_tars, folder / "mp4"))
    pack = bench.kept(f"{folder.name}-video", partial(coded.video_alone, folder / "raw"))
    crop = {"crop": {"field": "video", "size": 192, "random": True}}
    keys: Mapping[str, Any] = {
        "stages": [crop, {"flip": "video"}, {"channels_first": "video"}],
        "window": 16,
        "clips": 1,
        "batch_size": 8,
        "shuffle": True,
    }
    work = {"clip": 16, "batch_size": 8, "crop": 192}
    files = _theirs("mp4_files:from_folder", folder=folder / "mp4", copies=64, grey=False, **work)
    streamed = _theirs("mp4_files:from_tars", urls=_tar_urls(bench, tars, 64), **work)
    return [
        _ours(bench, "h264", pack, bench.scaled(32), None, keys),
        _Entry("torchcodec on MP4; webdataset", [folder / "mp4"], files, streamed),
    ]


def _robot_episodes(bench: Bench) -> list[_Entry]:
    files, recipe = episodes.files(bench), ("episodes_train", episodes.KEYS, "item")
    own = _ours(bench, "copied video", episodes.pack(bench, episodes.COPIED), 1, *recipe)
    assert own.s3
    # An epoch takes many seconds here.
    own = own._replace(disk=replace(own.disk, round="slice"), s3=replace(own.s3, round="slice"))
    return [own, _Entry("lerobot", [files], episodes.peer(bench), None)]


_TASKS = {
    "Active speakers": (_active_speakers, "frame"),
    "Lip reading": (_lip_reading, "frame"),
    "Speech to log-mel": (_speech, "second"),
    "Random video clips": (_video_clips, "frame"),
    "Robot episodes": (_robot_episodes, "item"),
}


def whole_recipes(bench: Bench) -> Result:
    result = Result(tables={HEADLINE: []})
    for task, (make, unit) in _TASKS.items():
        if not bench.wants(task):
            continue
        entries, contenders = make(bench), []
        for entry in entries:
            page_in(*entry.files)
            contenders.append(replace(entry.disk, name=f"{task}: {entry.name}, disk"))
            if entry.s3:
                named = replace(entry.s3, name=f"{task}: {entry.name}, S3")
                contenders += remote.over_tls(bench, [named])
        race = bench.race(contenders, twins=False)
        result.add(task, race, speed_rows(race, unit))
        for entry in entries:
            row = {"task": task, "unit": f"{unit}s/s", "loader": entry.name}
            stored = sum(file.stat().st_size for file in files_in(entry.files)) / MB
            rates = {place: race.rate(f"{task}: {entry.name}, {place}") for place in PLACES}
            result.add(HEADLINE, race, [{**row, "stored, MB": stored, **rates}])
    return result


def _with_verify(contender: Contender, on: bool) -> Contender:
    key = "keys" if "keys" in contender.options else "config"
    options = {**contender.options, key: {**contender.options[key], "verify": on}}
    return replace(contender, name=f"{contender.name}, verify={on}", options=options)


def checksums(bench: Bench) -> Result:
    """What they cost each of our rows of the headline."""
    result = Result()
    for task, (make, unit) in _TASKS.items():
        for entry in make(bench) if bench.wants(task) else ():
            if not (entry.name.startswith(OURS) and entry.s3):
                continue
            page_in(*entry.files)
            places = entry.disk, *remote.over_tls(bench, [entry.s3])
            for place, one in zip(PLACES, places, strict=True):
                later = replace(one, name=f"{task}: {entry.name}, {place}, later epochs")
                first = replace(one, name=f"{task}: {entry.name}, {place}, first", round="fresh")
                for case, most in [(later, 0.1), (first, 0.25)]:
                    off, on = pair = [_with_verify(case, on) for on in (False, True)]
                    race = bench.race(pair, twins=False)
                    result.add(f"Checksums, {unit}s", race, speed_rows(race, unit))
                    cost = 1 - race.rate(on.name) / race.rate(off.name)
                    result.at_most(f"checksums, {case.name}", cost, most, "%")
    return result
