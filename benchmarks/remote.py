"""How contenders reach MinIO."""

from collections.abc import Iterable
from dataclasses import replace

from benchmarks.bench import Bench
from benchmarks.contender import Contender
from benchmarks.race import Race

DELAY = 0.03


def through(endpoint: str, bench: Bench, contenders: Iterable[Contender]) -> list[Contender]:
    reach = bench.minio.environment(endpoint)
    return [replace(one, environment={**one.environment, **reach}) for one in contenders]


def direct(bench: Bench, contenders: Iterable[Contender]) -> list[Contender]:
    return through(bench.minio.endpoint, bench, contenders)


def over_tls(bench: Bench, contenders: Iterable[Contender]) -> list[Contender]:
    reach = bench.minio_tls.environment()
    reach |= {"SSL_CERT_FILE": reach["AWS_CA_BUNDLE"]}
    return [replace(one, environment={**one.environment, **reach}) for one in contenders]


def traffic(bench: Bench, contender: Contender) -> tuple[Race, int, int]:
    """The requests and the bytes of a first epoch, counted at a proxy."""
    with bench.proxy() as proxy:
        race = bench.race(
            through(proxy.endpoint, bench, [replace(contender, round="fresh")]), rounds=0
        )
        return race, proxy.requests, proxy.body_bytes
