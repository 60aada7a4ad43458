"""Face tracks from MinIO."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from benchmarks import lineup
from benchmarks.bench import CORES, Bench, page_in
from benchmarks.contender import Contender
from benchmarks.corpora import faces
from benchmarks.lineup import PEERS, REMOTE_WORKERS, ours
from benchmarks.loaders import FRAME_BYTES
from benchmarks.race import Race
from benchmarks.results import Result, Row, speed_row

GLOBAL, WINDOWED, LINK = "ours, global shuffle", "ours, windowed", "limit: the raw link"
STOCK = "ours, global shuffle, stock WebLoader, 2 workers"
DELAY = 0.03


def through(endpoint: str, bench: Bench, contenders: Iterable[Contender]) -> list[Contender]:
    reach = bench.minio.environment(endpoint) | {"S3_ENDPOINT_URL": endpoint}  # for MosaicML
    return [replace(one, environment={**one.environment, **reach}) for one in contenders]


def direct(bench: Bench, contenders: Iterable[Contender]) -> list[Contender]:
    return through(bench.minio.endpoint, bench, contenders)


def over_tls(bench: Bench, contenders: Iterable[Contender]) -> list[Contender]:
    reach = bench.minio_tls.environment()
    reach |= {"S3_ENDPOINT_URL": bench.minio_tls.endpoint, "SSL_CERT_FILE": reach["AWS_CA_BUNDLE"]}
    return [replace(one, environment={**one.environment, **reach}) for one in contenders]


def warm_pack(bench: Bench, share: float = 1) -> str:
    url = faces.remote_pack(bench, share)
    page_in(bench.served_from(url))
    return url


def _own(bench: Bench, url: str, suffix: str = "") -> list[Contender]:
    return [
        ours(GLOBAL + suffix, url, {"shuffle_window": None}),
        ours(WINDOWED + suffix, url, {"shuffle_window": bench.scaled(256 << 20, 8 << 20)}),
    ]


def _peers(bench: Bench, url: str, tls: bool = False) -> list[Contender]:
    mosaic, lit = lineup.streaming_peers(bench, faces.pack(bench), REMOTE_WORKERS, remote=True)
    return [lineup.webdataset(url, REMOTE_WORKERS), mosaic, *[lit] * tls]


def _link(url: str, *threads: int) -> Contender:
    return Contender(LINK, "limits:link", {"pack": url}, [{"threads": n} for n in threads])


def traffic(bench: Bench, contender: Contender) -> tuple[Race, int, int]:
    """The requests and the bytes of a first epoch, counted at a proxy."""
    with bench.proxy() as proxy:
        race = bench.race(
            through(proxy.endpoint, bench, [replace(contender, round="fresh")]),
            rounds=0,
            twins=False,
        )
        return race, proxy.requests, proxy.body_bytes


def _rows(bench: Bench, race: Race, contenders: Sequence[Contender]) -> list[Row]:
    """A delay changes no request, so a contender's traffic is counted once in a run."""
    rows = []
    for one in contenders:
        if score := race.scores.get(one.name):
            name = re.sub(r" \(.*", "", one.name)
            if name not in bench.counts and name != LINK:
                counted, requests, size = traffic(bench, replace(one, variants=[score.variant]))
                for epoch in counted.scores.values():
                    used = 100 * epoch.warm_up.amount * FRAME_BYTES / size
                    bench.counts[name] = {"requests": requests, "bytes used, %": used}
            rows.append(speed_row(one.name, score) | bench.counts.get(name, {}))
    return rows


def s3(bench: Bench) -> Result:
    url = warm_pack(bench)
    contenders = [
        _link(url, 2 * CORES, 8 * CORES),
        *_own(bench, url),
        ours(STOCK, url, {"shuffle_window": None}, stock=True, workers=2),
        *_peers(bench, url),
    ]
    race = bench.race(direct(bench, contenders), stretch=1.5)
    result, rate, peer = Result(), race.rate, race.rate(*PEERS)
    result.add("MinIO on loopback", race, _rows(bench, race, contenders))
    result.at_least("MinIO, global shuffle, over the fastest peer", rate(GLOBAL) / peer, 2)
    result.at_least("MinIO, windowed, over the fastest peer", rate(WINDOWED) / peer, 4)
    result.at_least("MinIO, windowed, of the raw link", rate(WINDOWED) / rate(LINK), 0.6, "%")
    stock = rate(STOCK) / rate("webdataset")
    result.at_least("MinIO, stock WebLoader, over webdataset", stock, 1.5)
    return result


def tls(bench: Bench) -> Result:
    url = warm_pack(bench)
    link = _link(url, CORES, 2 * CORES, 8 * CORES)
    contenders = [link, *_own(bench, url), *_peers(bench, url, tls=True)]
    race = bench.race(over_tls(bench, contenders), stretch=1.5)
    result, share = Result(), race.rate(WINDOWED) / race.rate(LINK)
    result.add("MinIO over TLS", race, [speed_row(*entry) for entry in race.scores.items()])
    result.at_least("MinIO over TLS, windowed, of the raw link", share, 0.8, "%")
    return result


def latency(bench: Bench) -> Result:
    url, suffix = warm_pack(bench), " (no delay, no proxy)"
    slowed = [_link(url, 16 * CORES), *_own(bench, url), *_peers(bench, url)]
    unslowed = direct(bench, _own(bench, url, suffix))
    with bench.proxy(DELAY) as proxy:
        race = bench.race(through(proxy.endpoint, bench, slowed) + unslowed)
    result = Result()
    result.add(
        "MinIO with 30 ms added to each request", race, _rows(bench, race, slowed + unslowed)
    )
    for name in (GLOBAL, WINDOWED):
        share = race.rate(name) / race.rate(name + suffix)
        case = f"30 ms added, {name.removeprefix('ours, ')}, of our rate without it"
        result.at_least(case, share, 0.7, "%")
    return result
