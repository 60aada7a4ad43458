"""Face tracks from a local disk."""

import statistics
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import lineup
from benchmarks.bench import CORES, Bench, evict, page_in
from benchmarks.contender import Contender
from benchmarks.corpora import faces
from benchmarks.lineup import LOCAL_WORKERS, PEERS, ours, plain
from benchmarks.results import MB, Result, speed_rows

_LAYOUTS = ("memmap", "tar")
_WARM_SHARE = 0.5  # Its four copies, in both layouts and for two peers, take 7 GB of page cache.
_COLD_SHARE = 0.25
_SHORT_SHARE = 0.25  # 60,000 frames


def _memcpy(pack: Path) -> Contender:
    copies = [{"frames_a_copy": frames} for frames in (16, 256, 2048)]
    return Contender("limit: memcpy", "limits:memcpy", {"pack": pack, "threads": CORES}, copies)


def warm(bench: Bench) -> Result:
    """Each ratio is between contenders that serve the same dtype and do the same work."""
    pack, floats = faces.pack(bench, _WARM_SHARE), {"dtypes.faces": "float32"}
    on_the_pack = [
        _memcpy(pack),
        *(ours(f"ours, {layout}", pack, layout=layout) for layout in _LAYOUTS),
        ours("ours, augmented", pack, augment=True),
        ours("ours, float32", pack, floats),
        ours("ours, float32, augmented", pack, floats, augment=True),
        ours("ours, stock WebLoader, 2 workers", pack, stock=True, workers=2),
        plain("plain Dataset", pack, dtype="uint8"),
        plain("plain Dataset, augmented", pack, dtype="uint8", augment=True),
        plain("plain Dataset, float32", pack, dtype="float32"),
        plain("plain Dataset, float32, augmented", pack, dtype="float32", augment=True),
        lineup.webdataset(pack, LOCAL_WORKERS),
    ]
    page_in(pack)
    race = bench.race([*on_the_pack, *lineup.streaming_peers(bench, pack, LOCAL_WORKERS)])
    result, rate, peer = Result(), race.rate, race.rate(*PEERS)
    result.add("Local, warm cache: half of the corpus", race, speed_rows(race))
    for name, score in race.scores.items():
        if (read := statistics.median(one.disk for one in score.timed) / MB) > 10:
            result.notes.append(
                f"The cache was not warm for {name}: it read {read:.0f} MB a round."
            )
    for layout in _LAYOUTS:
        own = rate(f"ours, {layout}")
        result.at_least(f"local, {layout}, of memcpy", own / rate("limit: memcpy"), 0.45, "%")
        result.at_least(f"local, {layout}, over the fastest peer", own / peer, 8)
    for case, bound in [("augmented", 8), ("float32", 7), ("float32, augmented", 4.5)]:
        ratio = rate(f"ours, {case}") / rate(f"plain Dataset, {case}")
        result.at_least(f"local, {case}, over the plain Dataset", ratio, bound)
    stock = rate("ours, stock WebLoader, 2 workers")
    result.at_least("local, stock WebLoader, over the fastest peer", stock / peer, 5)
    return result


def short(bench: Bench) -> Result:
    """Epochs so short that starting and ending one counts."""
    page_in(pack := faces.pack(bench, _SHORT_SHARE))
    own = {
        layout: ours(f"ours, {layout}, short epochs", pack, {"verify": False}, layout=layout)
        for layout in _LAYOUTS
    }
    race, result = bench.race([_memcpy(pack), *own.values()]), Result()
    result.add(
        "Local, warm cache: short epochs, of a quarter of the corpus", race, speed_rows(race)
    )
    for layout, contender in own.items():
        share = race.rate(contender.name) / race.rate("limit: memcpy")
        result.at_least(f"short epochs, {layout}, of memcpy", share, 0.45, "%")
    return result


def cold(bench: Bench) -> Result:
    pack = faces.pack(bench, _COLD_SHARE)
    workers = [*LOCAL_WORKERS, {"workers": 2 * CORES}]
    contenders = [
        Contender("limit: the disk", "limits:disk", {"pack": pack, "threads": 8}),
        *(ours(f"ours, {layout}", pack, layout=layout) for layout in _LAYOUTS),
        replace(plain("plain Dataset", pack, dtype="uint8"), variants=workers),
        lineup.webdataset(pack, workers),
        *lineup.streaming_peers(bench, pack, workers),
    ]
    race = bench.race(
        (
            replace(one, round="fresh", before=partial(evict, Path(one.options["pack"])))
            for one in contenders
        ),
        rounds=2,
    )
    result = Result()
    result.add(
        "Local, cold cache: a first epoch of a quarter of the corpus", race, speed_rows(race)
    )
    return result
