"""One unit of a job: its items become shards, and each shard gets a checkpoint for a later run."""

import contextlib
import json
import os
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import pydantic

from streamdata.errors import Concern, DamageError, PackError, SampleError
from streamdata.format import Record
from streamdata.format.ledger import Ledger
from streamdata.format.manifest import MAX_JSON_BYTES, FileEntry, Shard, parse_json
from streamdata.packs.jobs.source_files import Note, Notebook
from streamdata.packs.writing.file_names import checkpoint_name
from streamdata.packs.writing.shard_series import Flusher, PackTarget, ShardSeries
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

    target: PackTarget
    records: Callable[[Any], Iterable[Outcome]]
    base: Ledger
    skip_bad: bool | None  # None where the job has no such option
    # The files that an item is made from. With None, those that it names or that get opened.
    files: Callable[[Any], Iterable[Any]] | None = None


class ShardCheckpoint(pydantic.BaseModel):
    """Written after a shard. It says what the shard was made from, and how far the unit had got."""

    key: str
    shard: Shard | None  # None where the unit ends without a further shard
    files: dict[str, FileEntry]
    items: int  # that are done
    stored: int  # samples of the next item that are in shards already
    skipped: list[Skip]  # in the items that are done
    concerns: list[Concern] = []  # likewise
    # The notes on files since the last checkpoint. Python's JSON takes names that aren't Unicode.
    sources: str
    taken_ids: list[str]
    taken_types: dict[str, str]

    @property
    def notes(self) -> list[Note]:
        return [(url, stamp) for url, stamp in json.loads(self.sources)]


@dataclass(frozen=True)
class Unit:
    """Items `first` and on of a job. `taken` is what it is known to share with earlier units."""

    number: int
    first: int
    items: Sequence[Any]
    key: str
    notes: Sequence[Sequence[Note]]  # for each item, of the files that are known beforehand
    taken: Ledger = field(default_factory=Ledger)
    written: Sequence[WrittenShard] = ()
    checkpoints: Sequence[ShardCheckpoint] = ()

    @property
    def done(self) -> int:
        return self.checkpoints[-1].items if self.checkpoints else 0

    @property
    def is_done(self) -> bool:
        return self.done == len(self.items)

    @property
    def skipped(self) -> list[Skip]:
        return self.checkpoints[-1].skipped if self.checkpoints else []

    @property
    def concerns(self) -> list[Concern]:
        return self.checkpoints[-1].concerns if self.checkpoints else []

    def before(self, changed: Container[Note]) -> "Unit":
        """The unit as it was before it first read one of these files. It has no shards yet."""
        for count, checkpoint in enumerate(self.checkpoints):
            if any(note in changed for note in checkpoint.notes):
                return replace(self, checkpoints=self.checkpoints[:count])
        return self

    def ledger(self) -> Ledger:
        return Ledger.of(*(shard.table for shard in self.written))

    def files(self, target: PackTarget) -> list[str]:
        names = [
            checkpoint_name(target.generation, self.number, n) for n in range(len(self.checkpoints))
        ]
        return names + [name for shard in self.written for name in shard.files]


class UnitResult(NamedTuple):
    """All that a unit has finished. It goes back to the caller without the unit's items."""

    written: list[WrittenShard]
    checkpoints: list[ShardCheckpoint]


def with_checkpoints(job: Job, unit: Unit, sizes: Mapping[str, int]) -> Unit:
    """The unit with the checkpoints of earlier tries that still hold. `sizes` lists the store."""
    target, checkpoints = job.target, list[ShardCheckpoint]()
    while (name := checkpoint_name(target.generation, unit.number, len(checkpoints))) in sizes:
        try:
            data = target.store.read_bytes(name, limit=MAX_JSON_BYTES)
            checkpoint = ShardCheckpoint.model_validate(parse_json(data, name))
        except (PackError, pydantic.ValidationError):
            break
        whole = all(sizes.get(file) == entry.size for file, entry in checkpoint.files.items())
        if checkpoint.key != unit.key or not whole or (checkpoint.skipped and not job.skip_bad):
            break
        checkpoints.append(checkpoint)
    return replace(unit, checkpoints=checkpoints)


def with_shards(job: Job, unit: Unit) -> Unit:
    """The unit with the shards of its checkpoints, as far as those can be read."""
    (written, checkpoints), taken = UnitResult([], []), unit.taken
    with contextlib.suppress(PackError):
        for checkpoint in unit.checkpoints:
            if checkpoint.shard:
                written.append(job.target.read(checkpoint.shard, checkpoint.files))
            checkpoints.append(checkpoint)
            taken = Ledger(checkpoint.taken_ids, checkpoint.taken_types)
    return replace(unit, taken=taken, written=written, checkpoints=checkpoints)


class _Mark(NamedTuple):
    """How far a unit had got when a shard was full, as counts."""

    items: int
    stored: int
    skipped: int
    concerns: int
    notes: int


def run_unit(job: Job, unit: Unit, flusher: Flusher, tick: Callable[[int], None]) -> UnitResult:
    """Finish the unit. `tick` is told how many of its items are done."""
    target, progress = job.target, UnitResult(list(unit.written), list(unit.checkpoints))
    ledger, skipped, concerns = job.base.copy(), list(unit.skipped), list(unit.concerns)
    ledger.update(unit.ledger())
    ledger.update(unit.taken)
    notebook, signed_notes = Notebook(opens=job.files is None), 0

    def sign(mark: _Mark, shard: WrittenShard | None) -> None:
        nonlocal signed_notes
        checkpoint = ShardCheckpoint(
            key=unit.key,
            shard=shard.shard if shard else None,
            files=shard.files if shard else {},
            items=mark.items,
            stored=mark.stored,
            skipped=skipped[: mark.skipped],
            concerns=concerns[: mark.concerns],
            sources=json.dumps(notebook.between(signed_notes, mark.notes)),
            taken_ids=sorted(unit.taken.ids),
            taken_types=unit.taken.types,
        )
        name = checkpoint_name(target.generation, unit.number, len(progress.checkpoints))
        target.store.write_bytes(name, checkpoint.model_dump_json().encode())
        progress.written.extend([shard] if shard else [])
        progress.checkpoints.append(checkpoint)
        signed_notes = mark.notes

    def mark_before(at: int, stored: int = 0) -> _Mark:
        return _Mark(at, stored, len(skipped), len(concerns), len(notebook.notes))

    series = ShardSeries(target, flusher, unit=unit.number, first=len(unit.written))
    stored_ids = _last_ids(unit)
    with notebook, contextlib.ExitStack() as stack:
        stack.callback(series.discard)
        for at in range(unit.done, len(unit.items)):
            item, mark = unit.items[at], mark_before(at, len(stored_ids))
            notebook.notes += unit.notes[at]
            for outcome in _admitted(job, item, ledger, stored_ids):
                if isinstance(outcome, Record):
                    series.add(outcome, partial(sign, mark))
                    mark = mark._replace(stored=mark.stored + 1, notes=len(notebook.notes))
                elif isinstance(outcome, Concern):
                    concerns.append(Concern(outcome.kind, _printable(outcome.example)))
                else:
                    skip = Skip(unit.first + at, _name(item), _printable(str(outcome)))
                    if not job.skip_bad:
                        raise _stop(outcome, skip, job) from outcome.__cause__
                    skipped.append(skip)
            stored_ids = set()
            tick(at + 1)
        end = partial(sign, mark_before(len(unit.items)))
        series.finish(end)
        if not progress.checkpoints or progress.checkpoints[-1].items < len(unit.items):
            end(None)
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
