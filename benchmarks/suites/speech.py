"""Whole speech recipes."""

from typing import Any

from benchmarks.bench import CORES, Bench, page_in, size_of
from benchmarks.contender import Contender
from benchmarks.corpora import clips
from benchmarks.corpora.rooms import rooms
from benchmarks.headline import DISK, S3, Place, compare, named
from benchmarks.lineup import REMOTE_WORKERS, ours, peer
from benchmarks.results import Result

_UNIT_SECONDS = {"second": 1, "item": 2}
_PASSES = 8  # over the corpus in one of our epochs, which would else last under a second


def _compare(
    bench: Bench,
    task: str,
    corpus: clips.Corpus,
    recipe: tuple[str, dict[str, Any]],
    unit: str,
    peers: tuple[Contender, Contender],
    by_cpu: float,
) -> Result:
    """`peers` are the one on disk and the one on S3. `by_cpu` is the target for CPU time."""
    index, url = clips.in_place(bench, corpus.files), clips.in_place_on_s3(bench, corpus.tars)
    limit = Contender("a bare STFT", "limits:stft", {"threads": CORES, "per": _UNIT_SECONDS[unit]})
    own, stored = ours(index, *recipe, unit=unit, copies=_PASSES), size_of(corpus.files)
    places = {
        DISK: Place(own, peers[:1], stored, limit),
        S3: Place(ours(url, *recipe, unit=unit, copies=_PASSES), peers[1:], stored),
    }
    result, race = compare(bench, task, unit, places, stretch=1.5)
    gain = race.cpu(named(peers[0], DISK)) / race.cpu(named(own, DISK))
    result.at_least(f"from disk, by CPU time, over {peers[0].name}", gain, by_cpu)
    return result


def icefall(bench: Bench) -> Result:
    corpus, others = clips.speech(bench, "flac"), rooms(bench)
    keys = {"stages.add_noise.noise": others / "noise", "stages.tokenize.tokenizer": "letters"}
    (cuts, shar), noise = clips.for_lhotse(bench, corpus), others / "noise-wav"
    streamed: dict[str, Any] = {"folder": bench.mirrored(shar), "shards": clips.TARS}
    peers = (
        peer("Lhotse", "icefall:from_files", cuts=cuts, noise=noise),
        peer("Lhotse Shar", "icefall:from_shar", REMOTE_WORKERS, noise=noise, **streamed),
    )
    return _compare(bench, "Speech recognition", corpus, ("asr_train", keys), "second", peers, 2.5)


def wespeaker(bench: Bench) -> Result:
    corpus, others, name = clips.speech(bench, "wav"), rooms(bench), "wespeaker's steps"
    keys = {
        "stages.add_noise*.noise": others / "noise",
        "stages.reverb.responses": others / "responses",
        "stages.class_ids.column": "sample_id",
    }
    page_in(corpus.tars)
    peers = (
        peer(name, "wespeaker:read", urls=sorted(corpus.tars.iterdir()), rooms=others),
        peer(
            name, "wespeaker:read", REMOTE_WORKERS, urls=clips.tar_urls(bench, corpus), rooms=others
        ),
    )
    return _compare(bench, "Speaker embeddings", corpus, ("speaker_train", keys), "item", peers, 2)
