"""Running a job's units, in parallel and from where an earlier run stopped.

The result is that of one process going through the items in order. A unit can't know the ids of
the units before it, so it is checked against them when its turn comes, and redone if they clash.
Items are asked for only when a worker is free, and a unit that is accepted leaves memory.
"""

import contextlib
import heapq
import itertools
import json
import math
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tqdm import tqdm

from streamdata.errors import ConfigError, DamageError, SampleError, StreamDataError
from streamdata.format.ledger import Ledger
from streamdata.packs.jobs.cluster import Cluster
from streamdata.packs.jobs.items import ItemGroups
from streamdata.packs.jobs.pools import UNPICKLING, InProcess, Processes, UnitPool, WorkerDied
from streamdata.packs.jobs.resuming import Resumption
from streamdata.packs.jobs.units import Job, Skip, Unit, with_checkpoints, with_shards
from streamdata.packs.writing.index_assembly import WrittenShards
from streamdata.packs.writing.transaction import Transaction
from streamdata.storage import Store

TRIES = 3  # for a unit whose worker dies
MAX_BACKLOG = 1_000_000  # samples or items, in finished units that wait for an earlier one
MAX_SENT_IDS = 1_000_000  # of a pack that is added to. More count as those of earlier units.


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


def progress_bar(label: str, total: int | None, shown: bool) -> "tqdm[Any]":
    of_total = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left"
    return tqdm(
        desc=label,
        total=total,
        disable=not shown or total == 0,
        mininterval=0.1 if sys.stderr and sys.stderr.isatty() else 10,
        smoothing=0.05,
        bar_format=of_total if total else "{desc}: {n:,} items, {elapsed} spent",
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
        self, transaction: Transaction, job: Job, groups: ItemGroups, origin: Any
    ) -> tuple[WrittenShards, Summary]:
        """Write a unit for each group of items. `origin` is all else that decides the samples."""
        units = Resumption(transaction, job, origin, self.storage_options).units(groups)
        written, skipped = WrittenShards(job.target.schema, job.target.layouts), list[Skip]()
        concerns, examples = Counter[str](), dict[str, str]()
        try:
            with (
                contextlib.closing(self._pool(transaction, job, groups.units)) as pool,
                progress_bar(self.label, groups.items, self.progress) as bar,
            ):
                for unit in _UnitQueue(job, units, pool, bar).accepted():
                    for shard in unit.written:
                        written.add(shard)
                    skipped += unit.skipped
                    for concern in unit.concerns:
                        concerns[concern.kind] += 1
                        examples.setdefault(concern.kind, concern.example)
        except (SampleError, DamageError):  # After other errors, the store may be out of reach.
            transaction.flusher.wait()
            self.store.clear_debris()
            raise
        self.store.clear_debris()  # of workers that died

        if skipped and not written.shards:
            transaction.discard()
            raise SampleError(
                f"Nothing was written, since all {len(skipped):,} samples were skipped. "
                f"The first: {skipped[0].reason}"
            )
        lines = [{k: v for k, v in skip._asdict().items() if v is not None} for skip in skipped]
        text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
        report = transaction.add_report(text.encode()) if skipped else None
        for kind, count in concerns.items():
            share = f"In {count:,} of {written.samples:,} samples"
            warnings.warn(f"{share}, {kind}. The first is {examples[kind]}.", stacklevel=3)
        return written, Summary(self.store.url, written.samples, len(skipped), report)

    def _pool(self, transaction: Transaction, job: Job, units: int | None) -> UnitPool:
        if not self.ray and self.workers <= 1:
            return InProcess(job, transaction.flusher)
        if len(job.base.hashed) > MAX_SENT_IDS:
            job = job._replace(base=Ledger((), job.base.types, job.base.columns))
        if self.ray:
            return Cluster(job, self.ray, self.workers)
        return Processes(job, min(self.workers, units or self.workers))


class _UnitQueue:
    """Keeps a pool busy with the earliest units, and accepts them in order."""

    def __init__(self, job: Job, coming: Iterator[Unit], pool: UnitPool, bar: "tqdm[Any]") -> None:
        self._job, self._coming, self._pool, self._bar = job, coming, pool, bar
        self._units: dict[int, Unit] = {}  # that have come, and are not accepted yet
        self._shown: dict[int, int] = {}
        self._waiting: list[int] = []
        self._running = self._backlog = 0
        self._deaths = Counter[int]()
        self._errors: dict[int, Exception] = {}

    def accepted(self) -> Iterator[Unit]:
        earlier = self._job.base.copy()
        for number in itertools.count():
            if number not in self._units and not self._take_next():
                return
            while not self._accept(self._await(number), earlier):
                heapq.heappush(self._waiting, number)
            del self._shown[number]
            yield self._units.pop(number)

    def _take_next(self) -> bool:
        if (unit := next(self._coming, None)) is None:
            return False
        self._shown[unit.number] = unit.done
        if not self._bar.disable:  # What an earlier run did says nothing about the time left.
            self._bar.n += unit.done
            self._bar.last_print_n += unit.done
            self._bar.initial += unit.done
        self._place(unit)
        return True

    def _place(self, unit: Unit) -> None:
        """Note the state of a unit that is not running."""
        self._units[unit.number] = unit
        if unit.is_done:
            self._backlog += _weight(unit)
            self._tick(unit.number, unit.done)
        else:
            heapq.heappush(self._waiting, unit.number)

    def _await(self, number: int) -> Unit:
        while not (unit := self._units[number]).is_done:
            if number in self._errors:
                raise self._errors[number]
            while self._running < self._pool.size and self._has_work():
                self._pool.submit(self._units[heapq.heappop(self._waiting)])
                self._running += 1
            self._collect()
        self._backlog -= _weight(unit)
        return unit

    def _has_work(self) -> bool:
        while not self._waiting:
            if self._errors or self._backlog >= MAX_BACKLOG or not self._take_next():
                return False
        return self._waiting[0] < min(self._errors, default=math.inf)  # None starts past an error.

    def _collect(self) -> None:
        number, result = self._pool.next_result(self._tick)
        unit = self._units[number]
        self._running -= 1
        if isinstance(result, WorkerDied):
            self._retry(unit, result)
        elif isinstance(result, Exception):
            self._errors[number] = result
        else:
            self._place(replace(unit, written=result.written, checkpoints=result.checkpoints))

    def _retry(self, unit: Unit, death: WorkerDied) -> None:
        job = self._job
        unit = with_shards(job, with_checkpoints(job, unit, job.target.store.list()))
        self._deaths[unit.number] += 1
        if unit.is_done or self._deaths[unit.number] < TRIES:
            self._place(unit)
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
                earlier.shrink()
                return True
            taken.update(unit.taken)
        self._job.target.store.remove(unit.files(self._job.target))
        self._units[unit.number] = replace(unit, taken=taken, written=(), checkpoints=())
        return False

    def _tick(self, number: int, done: int) -> None:
        if done > self._shown[number]:
            self._bar.update(done - self._shown[number])
            self._shown[number] = done


def _weight(unit: Unit) -> int:
    return max(len(unit.items), sum(shard.shard.samples for shard in unit.written))
