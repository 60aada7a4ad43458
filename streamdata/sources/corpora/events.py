"""Event streams in `.npz` shards. Each lifetime becomes a sample, with a frame for each event.

A shard holds its lifetimes end to end, and offset tables cut its columns:

    lt_off      lifetime -> events         ev_tok_off           event -> tokens
    rec_lt_off  lifetime -> records        add_off, evict_off   event -> records that come and go
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamdata.errors import ConfigError, SampleError
from streamdata.format import Array, Field, Frames, Ragged, Sample
from streamdata.sources.readers.arrays import Npz, open_npz
from streamdata.sources.readers.paths import SourcePath, suffix
from streamdata.sources.readers.tables import account_lines
from streamdata.sources.source import Foreseen, Source, about, same_split
from streamdata.sources.unused import unused_below

# fmt: off
_EVENT_COLUMNS = (
    "etype", "dt", "mode_gold", "family", "enum_gold", "enum_legal", "ptr_gold_slot", "op_gold",
    "op_arg_slots", "delay", "kappa", "corrected", "reverted", "gold_val_hash",
)
_RECORD_COLUMNS = (
    "rec_val_toks", "rec_key_toks", "rec_store", "rec_kind", "rec_key", "rec_ent", "rec_slot",
    "rec_val_hash",
)
# fmt: on
_BIND_EVENT_COLUMNS = ("bind_write", "bind_read")
_BIND_TABLES = ("bind_slot_ent", "bind_slot_attr")
_BINDINGS = (*_BIND_EVENT_COLUMNS, *_BIND_TABLES)
_USES = {"lt_seed": "meta, as seed", "rec_birth_ev": "the field rec_birth"}
_USES |= dict.fromkeys(("tokens", "ev_tok_off"), "the field tok")
_USES |= dict.fromkeys(("add_rid", "add_off", "evict_rid", "evict_off"), "the field live")
_USES |= dict.fromkeys(("lt_off", "rec_lt_off"), "where each lifetime begins")
_MAX_RECORDS = 2**15  # `live` holds record numbers as int16.


class _EventShard(NamedTuple):
    split: str | None
    name: str

    def place(self, root: SourcePath) -> SourcePath:
        return root / f"{self.split or '.'}/{self.name}"

    def id_of(self, lifetime: int) -> str:
        return "/".join(filter(None, [self.split, self.name.rpartition(".")[0], str(lifetime)]))


def events_source(root: SourcePath, *, split: str | None = None, slots: int = 32) -> Source:
    """The shards in `root/<split>`, or in `root` itself. `live` gets `slots` columns."""
    if not 1 <= slots <= _MAX_RECORDS:
        raise ConfigError(f"The number of slots is {slots}. Give 1 to {_MAX_RECORDS}.")
    shards = _find_shards(root, split)
    schema, shard_bytes, arrays = _schema(root, shards, slots)
    reader = _EventsReader(root, schema, slots)
    return Source(
        schema=schema,
        items=shards,
        make=reader.make,
        check=reader.check,
        item_bytes=shard_bytes,
        attrs={"kind": "events", "split": shards[0].split, "slots": slots},
        account=account_lines([{name: _use_of(name, schema) for name in arrays}], "Arrays"),
        unused=lambda: unused_below(root, (shard.place(root) for shard in shards)),
    )


def _use_of(array: str, schema: Mapping[str, Field]) -> str:
    return "a field of that name" if array in schema else _USES.get(array, "not used")


def _find_shards(root: SourcePath, split: str | None) -> list[_EventShard]:
    found: dict[str | None, list[_EventShard]] = {}
    for folder in [None, *(name for name in root.names() if suffix(name) != ".npz")]:
        for name in (root / (folder or ".")).names():
            if suffix(name) == ".npz":
                found.setdefault(folder, []).append(_EventShard(folder, name))
    if not found:
        raise SampleError(f"{root} is missing, or has no <split>/*.npz. Give the shards' folder.")
    if split in found or (split is None and len(found) == 1):
        return found.get(split) or next(iter(found.values()))
    for folder, shards in found.items():
        if folder and split and same_split(folder, split):
            return shards
    names = ", ".join(name for name in found if name) or "none"
    raise ConfigError(f"Choose a split of {root} with --split. It has: {names}.")


def _schema(
    root: SourcePath, shards: list[_EventShard], slots: int
) -> tuple[dict[str, Field], int, list[str]]:
    """The first readable shard sets the types; the first with bindings sets theirs.

    Also the first one's size, and the names of the arrays in those that were opened.
    """
    schema: dict[str, Field] = {}
    arrays: dict[str, int] = {}
    faults, size = [], 0
    for shard in shards:
        try:
            with open_npz(shard.place(root)) as file:
                schema = _fields(file, slots) | schema
                arrays |= file.sizes
                size = size or sum(file.sizes.values())
        except SampleError as error:
            faults.append(error)
        if "bind_write" in schema:
            break
    if not schema:
        raise faults[0]
    unused: dict[str, Field] = {
        name: Frames("int16", optional=True) for name in _BIND_EVENT_COLUMNS
    }
    unused |= {name: Array("int16", (None,), optional=True) for name in _BIND_TABLES}
    return (
        {name: field for name, field in schema.items() if name not in unused}
        | {name: schema.get(name, field) for name, field in unused.items()},
        size,
        list(arrays),
    )


def _fields(file: Npz, slots: int) -> dict[str, Field]:
    def form(key: str, axes: int = 1) -> tuple[str, tuple[int, ...]]:
        dtype, shape, *_ = file.header(key)
        if not shape or not all(shape[axes:]):
            raise SampleError(f"{file.file} has {key} of shape {shape}. Write the shard again.")
        return dtype.name, shape[axes:]

    fields: dict[str, Field] = {"tok": Ragged(form("tokens")[0]), "live": Frames("int16", (slots,))}
    fields |= {name: Frames(*form(name)) for name in _EVENT_COLUMNS}
    for name in _RECORD_COLUMNS:
        dtype, shape = form(name)
        fields[name] = Array(dtype, (None, *shape))
    fields["rec_birth"] = Array("int32", (None,))
    if "bind_write" in file:
        fields |= {name: Frames(*form(name), optional=True) for name in _BIND_EVENT_COLUMNS}
        for name in _BIND_TABLES:
            dtype, shape = form(name, axes=2)
            fields[name] = Array(dtype, (None, *shape), optional=True)
    return fields


@dataclass(frozen=True)
class _EventsReader:
    root: SourcePath
    schema: Mapping[str, Field]
    slots: int

    def check(self, shard: _EventShard) -> Iterator[Foreseen]:
        with open_npz(shard.place(self.root)) as file:
            _fields(file, self.slots)
            lifetimes, events = (math.prod(file.header(key).shape) for key in ("lt_seed", "etype"))
            size = sum(file.sizes.values()) + 2 * self.slots * events
        yield from (Foreseen(shard.id_of(number), size // lifetimes) for number in range(lifetimes))

    def make(self, shard: _EventShard) -> Iterator[Sample | SampleError]:
        with open_npz(shard.place(self.root)) as file:
            arrays = _load(file)
        for lifetime, seed in enumerate(arrays["lt_seed"].astype(np.int64).tolist()):
            sample_id = shard.id_of(lifetime)
            try:
                fields = self._lifetime(arrays, lifetime)
            except SampleError as error:
                yield about(sample_id, f"{file.file}: {error}")
            else:
                supervised = int((fields["mode_gold"] > 0).sum())
                yield Sample(sample_id, fields, meta={"seed": seed, "supervised": supervised})

    def _lifetime(self, arrays: Mapping[str, np.ndarray], lifetime: int) -> dict[str, Any]:
        events = slice(*arrays["lt_off"][lifetime : lifetime + 2])
        records = slice(*arrays["rec_lt_off"][lifetime : lifetime + 2])
        fields: dict[str, Any] = {}
        cuts: dict[tuple[str, ...], slice | int] = {
            (*_EVENT_COLUMNS, *_BIND_EVENT_COLUMNS): events,
            _RECORD_COLUMNS: records,
            _BIND_TABLES: lifetime,
        }
        for names, rows in cuts.items():
            fields |= {name: np.atleast_1d(arrays[name][rows]) for name in names if name in arrays}

        def lists(values: str, offsets: str) -> tuple[np.ndarray, np.ndarray]:
            edges = arrays[offsets][events.start : events.stop + 1]
            return arrays[values][edges[0] : edges[-1]], edges - edges[0]

        tokens, offsets = lists("tokens", "ev_tok_off")
        evicted, added = lists("evict_rid", "evict_off"), lists("add_rid", "add_off")
        births = arrays["rec_birth_ev"][records].astype(np.int64) - events.start
        return fields | {
            "tok": {"values": tokens, "offsets": offsets},
            "live": live_slots(evicted, added, fields["rec_slot"], self.slots),
            "rec_birth": births.astype(np.int32),
        }


def _load(file: Npz) -> dict[str, np.ndarray]:
    """A shard's arrays, with every offset table checked against the columns that it cuts."""
    bindings = _BINDINGS if "bind_write" in file else ()
    cuts = {
        "lt_off": (*_EVENT_COLUMNS, *bindings[:2]),
        "rec_lt_off": (*_RECORD_COLUMNS, "rec_birth_ev"),
        "ev_tok_off": ("tokens",),
        "add_off": ("add_rid",),
        "evict_off": ("evict_rid",),
    }
    arrays = {name: np.atleast_1d(file[name]) for name in ("lt_seed", *bindings[2:])}
    lifetimes = arrays["lt_seed"].size
    for name in arrays:
        if len(arrays[name]) != lifetimes:
            raise _misfit(file, name, f"does not have a row for each of {lifetimes} lifetimes")
    for name, columns in cuts.items():
        count = lifetimes if name.endswith("lt_off") else int(arrays["lt_off"][-1])
        offsets = arrays[name] = file[name].astype(np.int64)
        if offsets.shape != (count + 1,) or offsets[0] < 0 or (np.diff(offsets) < 0).any():
            raise _misfit(file, name, f"is not {count + 1} rising offsets")
        for column in columns:
            arrays[column] = np.atleast_1d(file[column])
            if len(arrays[column]) < offsets[-1]:
                raise _misfit(file, column, f"has fewer rows than {name} says ({offsets[-1]})")
    for name in ("lt_seed", "add_rid", "evict_rid", "rec_slot", "rec_birth_ev"):
        if arrays[name].ndim != 1:
            raise _misfit(file, name, "is not a plain list")
    return arrays


def _misfit(file: Npz, name: str, problem: str) -> SampleError:
    return SampleError(f"{file.file}: {name} {problem}. Write the shard again.")


def live_slots(
    evicted: tuple[np.ndarray, np.ndarray],
    added: tuple[np.ndarray, np.ndarray],
    record_slots: np.ndarray,
    slots: int,
) -> np.ndarray:
    """After each event, the record in each slot, or -1. Deltas are (records, offsets by event).

    Within an event evictions come first, then additions in order, and the last change wins.
    """
    count = len(added[1]) - 1
    records = np.concatenate([evicted[0], added[0]]).astype(np.int64)
    if ((records < 0) | (records >= min(len(record_slots), _MAX_RECORDS))).any():
        raise SampleError(
            f"a delta names a record outside the lifetime's {len(record_slots)}, or past the limit "
            f"of {_MAX_RECORDS:,}. Write the shard again."
        )
    places = record_slots[records].astype(np.int64)
    for slot in places[(places < 0) | (places >= slots)][:1]:
        raise SampleError(f"a record has slot {slot}, but there are {slots}. Set --slots.")
    events = np.concatenate(
        [np.repeat(np.arange(count), np.diff(at)) for _, at in (evicted, added)]
    )
    records[: len(evicted[0])] = -1

    # Number the changes in time, and carry the highest number in each slot forward.
    order = np.argsort(events, kind="stable")
    latest = np.zeros((count, slots), np.int32)
    np.maximum.at(latest, (events[order], places[order]), np.arange(1, len(order) + 1, dtype="i4"))
    held = np.concatenate([[-1], records[order]]).astype(np.int16)
    return held[np.maximum.accumulate(latest)]
