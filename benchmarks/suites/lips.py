"""Lip reading."""

from dataclasses import replace
from typing import Any

from benchmarks.bench import Bench, size_of
from benchmarks.corpora import clips
from benchmarks.corpora.rooms import rooms
from benchmarks.headline import DISK, S3, Place, compare
from benchmarks.lineup import REMOTE_WORKERS, bare_decoding, ours, peer
from benchmarks.results import Result, speed_rows


def lips_keys(bench: Bench) -> dict[str, Any]:
    noise = rooms(bench) / "noise"
    return {"stages.add_noise.noise": noise, "stages.tokenize.tokenizer": "letters"}


def lip_reading(bench: Bench) -> Result:
    corpus, recipe = clips.mouths(bench), ("lips_train", lips_keys(bench))
    noise, urls = rooms(bench) / "noise-wav/0.wav", clips.tar_urls(bench, corpus)
    files = peer("torchcodec", "lips:from_folder", folder=corpus.files, noise=noise)
    tars = peer("webdataset, torchcodec", "lips:from_tars", REMOTE_WORKERS, urls=urls, noise=noise)
    index = clips.in_place(bench, corpus.files, "--grey")
    url = clips.in_place_on_s3(bench, corpus.tars, "--grey")
    limit = bare_decoding(sorted(corpus.distinct.glob("*.mp4")))
    places = {
        DISK: Place(ours(index, *recipe), [files], size_of(corpus.files), limit),
        S3: Place(ours(url, *recipe), [tars], size_of(corpus.files)),
    }
    raw = "--grey", "--codec=video=none", "--codec=audio=none"
    packs = {
        "`h264` and `flac`": clips.coded_mouths(bench),
        "raw": clips.encoded(bench, corpus.distinct, "raw", *raw),
    }
    encodings = [
        (ours(pack, *recipe, name=name, copies=bench.scaled(24)), growth)
        for name, (pack, growth) in packs.items()
    ]
    return compare(bench, "Lip reading", "frame", places, encodings, stretch=1.5)[0]


def from_h264(bench: Bench) -> Result:
    pack, result = clips.coded_mouths(bench).pack, Result()
    own = ours(pack, "lips_train", lips_keys(bench), copies=bench.scaled(96))
    limit = replace(bare_decoding(sorted(pack.glob("*.tar"))), round="slice")
    race = bench.race([limit, own], stretch=1.5)
    result.add("Lip reading from `h264` and `flac`", race, speed_rows(race))
    share = race.rate(own.name) / race.rate(limit.name)
    result.at_least("lip reading from h264, of bare decoding on all cores", share, 0.8, "%")
    return result
