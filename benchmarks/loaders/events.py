"""Plain loaders of event streams: shards in memory, and a Python loop over a lifetime's events."""

import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.loaders import Work

Arrays = dict[str, np.ndarray]
_SLOTS, _EVENT_TOKENS, _WINDOW_TOKENS = 32, 48, 256
_TARGETS = ("mode_gold", "enum_gold", "ptr_gold_slot", "op_gold")
_EVENT_COLUMNS = ("etype", "family", "enum_legal", "op_arg_slots", *_TARGETS)
_EXTRA_COLUMNS = ("delay", "corrected", "reverted", "gold_val_hash")


def _shards(files: str) -> list[Arrays]:
    return [dict(np.load(path)) for path in sorted(Path(files).glob("train/*.npz"))]


def _records(shard: Arrays, lifetime: int) -> Arrays:
    rows = slice(*shard["rec_lt_off"][lifetime : lifetime + 2])
    names = (name for name in shard if name.startswith("rec_") and name != "rec_lt_off")
    table = {name: shard[name][rows] for name in names}
    table["rec_birth"] = table.pop("rec_birth_ev") - shard["lt_off"][lifetime]
    return table


def _live(shard: Arrays, events: range, slots: np.ndarray) -> np.ndarray:
    now, live = np.full(_SLOTS, -1, np.int16), np.empty((len(events), _SLOTS), np.int16)
    evicts, adds = shard["evict_off"], shard["add_off"]
    for row, event in enumerate(events):
        for record in shard["evict_rid"][evicts[event] : evicts[event + 1]]:
            now[slots[record]] = -1
        for record in shard["add_rid"][adds[event] : adds[event + 1]]:
            now[slots[record]] = record
        live[row] = now
    return live


def _lifetime(shard: Arrays, lifetime: int) -> Arrays:
    events, table = range(*shard["lt_off"][lifetime : lifetime + 2]), _records(shard, lifetime)
    tokens, edges = np.zeros((len(events), _EVENT_TOKENS), np.int32), shard["ev_tok_off"]
    for row, event in enumerate(events):
        own = shard["tokens"][edges[event] : edges[event + 1]][:_EVENT_TOKENS]
        tokens[row, : len(own)] = own
    columns = {name: shard[name][events.start : events.stop] for name in (*_EVENT_COLUMNS, "dt")}
    return table | columns | {"tok": tokens, "live": _live(shard, events, table["rec_slot"])}


def _window(shard: Arrays, lifetime: int, event: int) -> Arrays:
    first, table = shard["lt_off"][lifetime], _records(shard, lifetime)
    before = shard["tokens"][shard["ev_tok_off"][first] : shard["ev_tok_off"][event + 1]]
    tokens = np.zeros(_WINDOW_TOKENS, np.int32)
    tokens[-len(before) :] = before[-_WINDOW_TOKENS:]
    columns = {name: shard[name][event] for name in (*_EVENT_COLUMNS, *_EXTRA_COLUMNS)}
    live = _live(shard, range(first, event + 1), table["rec_slot"])[-1]
    return table | columns | {"tok": tokens, "live": live}


def _delivered(items: Iterator[Arrays], size: int) -> Work:
    for batch in zip(*[items] * size, strict=False):
        stacked = {name: np.stack([item[name] for item in batch]) for name in batch[0]}
        yield len(stacked["tok"])
    yield {}


def lifetimes(files: str) -> Work:
    places = [(shard, n) for shard in _shards(files) for n in range(len(shard["lt_seed"]))]
    while True:
        random.shuffle(places)
        yield from _delivered((_lifetime(*place) for place in places), 32)


def windows(files: str) -> Work:
    shards, generator = _shards(files), np.random.default_rng()

    def items() -> Iterator[Arrays]:
        for shard in random.sample(shards, len(shards)):
            kept = (shard["mode_gold"] > 0) | (generator.random(len(shard["mode_gold"])) < 0.15)
            events = generator.permutation(np.flatnonzero(kept))
            owners = np.searchsorted(shard["lt_off"], events, "right") - 1
            for lifetime, event in zip(owners.tolist(), events.tolist(), strict=True):
                yield _window(shard, lifetime, event)

    while True:
        yield from _delivered(items(), 256)
