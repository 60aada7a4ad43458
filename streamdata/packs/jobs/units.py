"""One unit of a job: its items become shards, and each shard gets a checkpoint for a later run."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import pydantic

from streamdata.errors import Concern, DamageError, PackError, SampleError
from streamdata.format import Record
from streamdata.format.ledger import Ledger
from streamdata.format.manifest import MAX_JSON_BYTES, FileEntry, Shard, parse_json
from streamdata.packs.writing.file_names import checkpoint_name
from streamdata.packs.writing.shard_series import Flusher, ShardSeries, Target
from streamdata.packs.writing.shard_writer import WrittenShard
from streamdata.storage.files import redact

Outcome = Record | Concern | SampleError | DamageError


class Skip(NamedTuple):
    """A bad sample. `item` is the place of its item in the job, and `name` that item as text."""

    item: int
    name: str | None
    reason: str


class Job(NamedTuple):
    """What every worker needs. `records(item)` yields a record or an error for each sample."""

    target: Target
    records: Callable[[Any], Iterable[Outcome]]
    base: Ledger
    skip_bad: bool | None  # None where the job has no such option


class ShardCheckpoint(pydantic.BaseModel):
    """Written after a shard. It says what the shard was made from, and how far the unit had got."""

    key: str
    shard: Shard | None  # None where the unit ends without a further shard
    files: dict[str, FileEntry]
    items: int  # that are done
    stored: int  # samples of the next item that are in shards already
    skipped: list[Skip]  # in the items that are done
    concerns: list[Concern] = []  # likewise
    taken_ids: list[str]
    taken_types: dict[str, str]


@dataclass(frozen=True)
class Unit:
    """Items `first` and on of a job. `taken` is what it is known to share with earlier units."""

    number: int
    first: int
    items: Sequence[Any]
    key: str
    taken: Ledger = field(default_factory=Ledger)
    written: Sequence[WrittenShard] = ()
    checkpoints: Sequence[ShardCheckpoint] = ()

    @property
    def done(self) -> int:
        return self.checkpoints[-1].items if self.checkpoints else 0

    @property
    def skipped(self) -> list[Skip]:
        return self.checkpoints[-1].skipped if self.checkpoints else []

    @property
    def concerns(self) -> list[Concern]:
        return self.checkpoints[-1].concerns if self.checkpoints else []

    def ledger(self) -> Ledger:
        return Ledger.of(*(shard.table for shard in self.written))

    def files(self, target: Target) -> list[str]:
        names = [
            checkpoint_name(target.generation, self.number, n) for n in range(len(self.checkpoints))
        ]
        return names + [name for shard in self.written for name in shard.files]


class UnitResult(NamedTuple):
    """All that a unit has finished. It goes back to the caller without the unit's items."""

    written: list[WrittenShard]
    checkpoints: list[ShardCheckpoint]


def recover(job: Job, unit: Unit, sizes: Mapping[str, int]) -> Unit:
    """The unit with the shards that earlier tries finished. `sizes` lists the store."""
    target, (written, checkpoints), taken = job.target, UnitResult([], []), unit.taken
    while (name := checkpoint_name(target.generation, unit.number, len(checkpoints))) in sizes:
        try:
            data = target.store.read_bytes(name, limit=MAX_JSON_BYTES)
            checkpoint = ShardCheckpoint.model_validate(parse_json(data, name))
            whole = all(sizes.get(file) == entry.size for file, entry in checkpoint.files.items())
            if checkpoint.key != unit.key or not whole or (checkpoint.skipped and not job.skip_bad):
                break
            written += [target.read(checkpoint.shard, checkpoint.files)] if checkpoint.shard else []
        except (PackError, pydantic.ValidationError):
            break
        checkpoints.append(checkpoint)
        taken = Ledger(checkpoint.taken_ids, checkpoint.taken_types)
    return replace(unit, taken=taken, written=written, checkpoints=checkpoints)


def run_unit(job: Job, unit: Unit, flusher: Flusher, tick: Callable[[int], None]) -> UnitResult:
    """Finish the unit. `tick` is told how many of its items are done."""
    target, progress = job.target, UnitResult(list(unit.written), list(unit.checkpoints))
    ledger, skipped = unit.ledger(), list(unit.skipped)
    concerns = list(unit.concerns)
    ledger.update(job.base)
    ledger.update(unit.taken)

    def sign(items: int, stored: int, skips: int, noted: int, shard: WrittenShard | None) -> None:
        checkpoint = ShardCheckpoint(
            key=unit.key,
            shard=shard.shard if shard else None,
            files=shard.files if shard else {},
            items=items,
            stored=stored,
            skipped=skipped[:skips],
            concerns=concerns[:noted],
            taken_ids=sorted(unit.taken.ids),
            taken_types=unit.taken.types,
        )
        name = checkpoint_name(target.generation, unit.number, len(progress.checkpoints))
        target.store.write_bytes(name, checkpoint.model_dump_json().encode())
        progress.written.extend([shard] if shard else [])
        progress.checkpoints.append(checkpoint)

    series = ShardSeries(target, flusher, unit=unit.number, first=len(unit.written))
    stored_ids = _last_ids(unit)
    try:
        for at in range(unit.done, len(unit.items)):
            item, stored, skips = unit.items[at], len(stored_ids), len(skipped)
            noted = len(concerns)
            for outcome in _admitted(job, item, ledger, stored_ids):
                if isinstance(outcome, Record):
                    series.add(outcome, partial(sign, at, stored, skips, noted))
                    stored += 1
                    continue
                if isinstance(outcome, Concern):
                    concerns.append(Concern(outcome.kind, _printable(outcome.example)))
                    continue
                skip = Skip(unit.first + at, _name(item), _printable(str(outcome)))
                if not job.skip_bad:
                    raise _stop(outcome, skip, job) from outcome.__cause__
                skipped.append(skip)
            stored_ids = set()
            tick(at + 1)
        end = partial(sign, len(unit.items), 0, len(skipped), len(concerns))
        series.finish(end)
        if not progress.checkpoints or progress.checkpoints[-1].items < len(unit.items):
            end(None)
    finally:
        series.discard()
    return progress


def _last_ids(unit: Unit) -> set[str]:
    """The samples of the unfinished item that are in shards already."""
    ids = [name for shard in unit.written for name in shard.table["sample_id"].to_pylist()]
    return set(ids[len(ids) - unit.checkpoints[-1].stored :]) if ids else set()


def _admitted(job: Job, item: Any, ledger: Ledger, stored: set[str]) -> Iterator[Outcome]:
    for outcome in job.records(item):
        if isinstance(outcome, Record):
            if outcome.row["sample_id"] in stored:
                stored.remove(outcome.row["sample_id"])
                continue
            try:
                ledger.admit(outcome.row, job.target.max_columns)
            except SampleError as error:
                outcome = error
        yield outcome


def _printable(text: str) -> str:
    return redact(text).encode(errors="backslashreplace").decode()


def _name(item: Any) -> str | None:
    return _printable(str(item)) if isinstance(item, str | os.PathLike) else None


def _stop(error: SampleError | DamageError, skip: Skip, job: Job) -> Exception:
    skipping = ", or leave bad samples out with --skip-bad (skip_bad=True)"
    advice = "Finished shards are kept: mend it and run this again"
    advice += "." if job.skip_bad is None else f"{skipping}."
    if isinstance(error, DamageError):
        return DamageError(f"{skip.reason}\n{advice}")
    where = f"item {skip.item}" + (f", {skip.name!r}" if skip.name else "")
    return SampleError(f"{skip.reason}\nThis was in {where}. {advice}")
