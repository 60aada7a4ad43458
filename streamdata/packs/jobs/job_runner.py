"""Running a job's units, in parallel and from where an earlier run stopped.

The result is that of one process going through the items in order. A unit can't know the ids of
the units before it, so it is checked against them when its turn comes, and redone if they clash.
"""

import contextlib
import heapq
import itertools
import json
import sys
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tqdm import tqdm

from streamdata.errors import Concern, ConfigError, DamageError, SampleError, StreamDataError
from streamdata.format.ledger import Ledger
from streamdata.packs.jobs import source_files
from streamdata.packs.jobs.cluster import Cluster
from streamdata.packs.jobs.fingerprint import fingerprint
from streamdata.packs.jobs.pools import UNPICKLING, InProcess, Processes, UnitPool, WorkerDied
from streamdata.packs.jobs.units import Job, Unit, recover
from streamdata.packs.writing.shard_writer import WrittenShard
from streamdata.packs.writing.transaction import Transaction
from streamdata.storage import Store
from streamdata.threads import in_parallel

TRIES = 3  # for a unit whose worker dies


class Summary(NamedTuple):
    """What a job wrote to the pack at `url`. `report` is the file that lists what it skipped."""

    url: str
    samples: int
    skipped: int = 0
    report: str | None = None

    def __str__(self) -> str:
        wrote = f"Wrote {self.samples:,} sample{'s' * (self.samples != 1)} to {self.url}"
        return (
            f"{wrote}; skipped {self.skipped:,}, listed in {self.report}" if self.skipped else wrote
        )


def progress_bar(label: str, total: int, shown: bool, initial: int = 0) -> "tqdm[Any]":
    return tqdm(
        desc=label,
        total=total,
        initial=initial,
        disable=not (shown and total),
        mininterval=0.1 if sys.stderr and sys.stderr.isatty() else 10,
        smoothing=0.05,
        bar_format="{desc}: {percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left",
    )


@dataclass(frozen=True)
class JobRunner:
    """The choices that change nothing in the pack."""

    store: Store
    workers: int
    ray: str | None
    label: str
    progress: bool
    storage_options: Mapping[str, Any] | None  # for looking at source files

    def __post_init__(self) -> None:
        if not (isinstance(self.workers, int) and self.workers >= 0):
            raise ConfigError(f"workers is {self.workers!r}. Give a number of processes.")
        if (self.workers > 1 or self.ray) and self.store.url.startswith("memory://"):
            raise ConfigError("Other processes can't write to memory://. Use workers=1.")
        if UNPICKLING.get():
            raise ConfigError(
                "A worker imported the module that holds `make`, and that started the job again. "
                'Put the call under `if __name__ == "__main__":`, or in a function.'
            )

    def run(
        self, transaction: Transaction, job: Job, groups: Sequence[Sequence[Any]], origin: Any
    ) -> tuple[list[WrittenShard], Summary]:
        """Write a unit for each group of items. `origin` is all else that decides the samples."""
        units = _resumed(transaction, job, groups, origin, self.storage_options)
        total, done = sum(map(len, groups)), sum(unit.done for unit in units)
        try:
            with (
                contextlib.closing(self._pool(transaction, job, len(units))) as pool,
                progress_bar(self.label, total, self.progress, done) as bar,
            ):
                _UnitQueue(job, units, pool, bar).finish()
        except (SampleError, DamageError):  # After other errors, the store may be out of reach.
            transaction.flusher.wait()
            self.store.clear_debris()
            raise
        self.store.clear_debris()  # of workers that died

        written = [shard for unit in units for shard in unit.written]
        skipped = [skip for unit in units for skip in unit.skipped]
        if skipped and not written:
            transaction.discard()
            raise SampleError(
                f"Nothing was written, since all {len(skipped):,} samples were skipped. "
                f"The first: {skipped[0].reason}"
            )
        lines = [{k: v for k, v in skip._asdict().items() if v is not None} for skip in skipped]
        text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
        report = transaction.add_report(text.encode()) if skipped else None
        samples = sum(shard.shard.samples for shard in written)
        _warn_of([concern for unit in units for concern in unit.concerns], samples)
        return written, Summary(self.store.url, samples, len(skipped), report)

    def _pool(self, transaction: Transaction, job: Job, units: int) -> UnitPool:
        if self.ray:
            return Cluster(job, self.ray, self.workers)
        if self.workers > 1:
            return Processes(job, max(1, min(self.workers, units)))
        return InProcess(job, transaction.flusher)


def _warn_of(concerns: list[Concern], samples: int) -> None:
    for kind, count in Counter(concern.kind for concern in concerns).items():
        first = next(concern.example for concern in concerns if concern.kind == kind)
        message = f"In {count:,} of {samples:,} samples, {kind}. The first is {first}."
        warnings.warn(message, stacklevel=4)


def _resumed(
    transaction: Transaction,
    job: Job,
    groups: Sequence[Sequence[Any]],
    origin: Any,
    options: Mapping[str, Any] | None,
) -> list[Unit]:
    """The units, with what is valid of earlier runs. The rest of those is removed."""
    target, units, first = job.target, list[Unit](), 0
    form = type(target).__name__, target.schema.to_json(), list(target.layouts), target.shard_size
    common = fingerprint([form, origin, transaction.base and transaction.base.to_bytes()])
    all_items = [item for items in groups for item in items]
    notes = source_files.of_items(all_items, job.files, target.store.url, options)
    for number, items in enumerate(groups):
        key, stop = fingerprint([common, first, items]), first + len(items)
        units.append(Unit(number, first, items, key, notes[first:stop]))
        first = stop
    sizes = transaction.store.list()
    units = list(in_parallel(lambda unit: recover(job, unit, sizes), units))

    earlier = {note for unit in units for one in unit.checkpoints for note in one.notes}
    if changed := source_files.changed(earlier, dict(itertools.chain(*notes)), options):
        units = [unit.before(changed) for unit in units]
        warnings.warn(
            f"Some source files may have changed since the last run, such as {min(changed)[0]}. "
            "The shards that were made from them are made again.",
            stacklevel=4,
        )
    transaction.clear(kept={name for unit in units for name in unit.files(target)})
    return units


class _UnitQueue:
    """Keeps a pool busy with the earliest units, and accepts them in order, in `units`."""

    def __init__(self, job: Job, units: list[Unit], pool: UnitPool, bar: "tqdm[Any]") -> None:
        self._job, self._units, self._pool, self._bar = job, units, pool, bar
        self._waiting = [unit.number for unit in units if unit.done < len(unit.items)]
        self._running = 0
        self._shown = [unit.done for unit in units]
        self._deaths = Counter[int]()
        self._errors: dict[int, Exception] = {}

    def finish(self) -> None:
        earlier = Ledger()
        for number in range(len(self._units)):
            while not self._accept(self._await(number), earlier):
                heapq.heappush(self._waiting, number)

    def _await(self, number: int) -> Unit:
        while (unit := self._units[number]).done < len(unit.items):
            if number in self._errors:
                raise self._errors[number]
            last = min(self._errors, default=len(self._units))  # Nothing starts past an error.
            while self._waiting and self._waiting[0] < last and self._running < self._pool.size:
                self._pool.submit(self._units[heapq.heappop(self._waiting)])
                self._running += 1
            self._collect()
        return unit

    def _collect(self) -> None:
        number, result = self._pool.next_result(self._tick)
        unit = self._units[number]
        self._running -= 1
        if isinstance(result, WorkerDied):
            self._retry(unit, result)
        elif isinstance(result, Exception):
            self._errors[number] = result
        else:
            self._units[number] = replace(
                unit, written=result.written, checkpoints=result.checkpoints
            )
            self._tick(number, len(unit.items))

    def _retry(self, unit: Unit, death: WorkerDied) -> None:
        unit = self._units[unit.number] = recover(self._job, unit, self._job.target.store.list())
        self._deaths[unit.number] += 1
        if unit.done == len(unit.items):
            self._tick(unit.number, unit.done)
        elif self._deaths[unit.number] < TRIES:
            heapq.heappush(self._waiting, unit.number)
        else:
            self._errors[unit.number] = StreamDataError(
                f"A worker died {TRIES} times ({death}) on items {unit.first + unit.done} to "
                f"{unit.first + len(unit.items) - 1}. If memory ran out, use fewer workers; if a "
                "file crashes its decoder, leave it out. Finished shards are kept."
            )

    def _accept(self, unit: Unit, earlier: Ledger) -> bool:
        """Add the unit's samples to `earlier`, or else set it up to be redone."""
        own = unit.ledger()
        taken = earlier.clashes(own)
        if earlier.covers(unit.taken):  # It may not, if earlier items changed between runs.
            if not taken:
                earlier.update(own)
                return True
            taken.update(unit.taken)
        self._job.target.store.remove(unit.files(self._job.target))
        self._units[unit.number] = replace(unit, taken=taken, written=(), checkpoints=())
        return False

    def _tick(self, number: int, done: int) -> None:
        if done > self._shown[number]:
            self._bar.update(done - self._shown[number])
            self._shown[number] = done
