"""A task of the headline: us beside the fastest peer on the same files, from disk and from S3."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from benchmarks.bench import Bench
from benchmarks.contender import Contender
from benchmarks.race import Race
from benchmarks.remote import over_tls
from benchmarks.results import MB, Result, speed_rows
from streamdata.format.text import parse_size
from streamdata.reading.read_ahead import READ_AHEAD

SAME_FILES, ENCODED = "Beside the fastest peer", "With our own encoding"
DISK, S3 = "disk", "S3"
_TARGET = 1.5


class Place(NamedTuple):
    ours: Contender
    peers: Sequence[Contender]  # On S3 it may be empty. Those on disk then stand in.
    stored: int  # bytes
    limit: Contender | None = None  # On S3, one that may be lower than that on disk.


def named(contender: Contender, place: str) -> str:
    return f"{contender.name}, {place}"


def compare(
    bench: Bench,
    task: str,
    unit: str,
    places: Mapping[str, Place],
    encodings: Sequence[tuple[Contender, float]] = (),
    others: Sequence[Contender] = (),
    stretch: float = 1,
) -> tuple[Result, Race]:
    """`encodings` are ours on packs, each with its size over that of the files."""
    result, lineup = Result(), [*(one for one, _ in encodings), *others]
    for where, place in places.items():
        own = place.ours
        if where == S3:
            ahead = min(place.stored // 10, parse_size(READ_AHEAD, "read_ahead"))
            own = replace(own, options={**own.options, "read_ahead": ahead})
            result.notes.append(
                f"On S3 the corpus has {place.stored / MB:,.0f} MB, "
                f"and `read_ahead` is {ahead / MB:,.0f} MB."
            )
        here = [own, *place.peers, *filter(None, [place.limit])]
        here = [replace(one, name=named(one, where)) for one in here]
        lineup += over_tls(bench, here) if where == S3 else here
    race = bench.race(lineup, stretch=stretch)

    label, limits = f"{task}, {unit}s/s", dict[str, float]()
    for where, place in places.items():
        if place.limit:
            limits[place.limit.name] = race.rate(named(place.limit, where))
        limit = min(limits, key=limits.__getitem__)
        peers = {one.name: race.rate(named(one, where)) for one in place.peers} or {
            f"{one.name}, from disk": race.rate(named(one, DISK)) for one in places[DISK].peers
        }
        fastest = max(peers, key=lambda name: 0 if math.isnan(peers[name]) else peers[name])
        rate = race.rate(named(place.ours, where))
        row = {"task": label, "from": where, "streamdata": _shown(rate), "fastest peer": fastest}
        row |= {"its rate": _shown(peers[fastest])}
        row |= {"ratio": _shown(rate / peers[fastest], "**{:.1f} x**")}
        row |= {"share of the limit": _shown(rate / limits[limit], f"{{:.0%}} of {limit}")}
        result.add(SAME_FILES, race, [row])
        case = f"from {where}, over the fastest peer"
        result.at_least(case, rate / peers[fastest], _TARGET, in_table=True)
    for one, growth in encodings:
        rate = race.rate(one.name)
        gain = rate / race.rate(named(places[DISK].ours, DISK))
        row = {"task": label, "pack": one.name, "rate": _shown(rate)}
        row |= {"speed": _shown(gain, "{:.1f} x"), "size": f"{growth:.2g} x"}
        result.add(ENCODED, race, [row])
    result.add("All contenders", race, speed_rows(race, unit))
    return result, race


def _shown(number: float, form: str | None = None) -> str:
    """By default to two digits, since runs differ by more than the third."""
    if math.isnan(number):
        return "not run"
    return form.format(number) if form else f"{float(f'{number:.2g}'):,.10g}"
