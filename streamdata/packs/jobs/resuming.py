"""A job's units as their items come, each with what is valid of earlier runs."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from streamdata.packs.jobs import source_files
from streamdata.packs.jobs.fingerprint import fingerprint
from streamdata.packs.jobs.items import ItemGroups
from streamdata.packs.jobs.units import Job, Unit, with_checkpoints, with_shards
from streamdata.packs.writing.file_names import generation_of, unit_of
from streamdata.packs.writing.transaction import Transaction
from streamdata.threads import in_parallel

# The source files of so many items are looked at together, unless they are still being listed.
BATCH_ITEMS = 100_000
_MOST_REMOTE_ITEMS = 2_000_000


class Resumption:
    """`origin` is all that decides the samples, but for the items."""

    def __init__(
        self, transaction: Transaction, job: Job, origin: Any, options: Mapping[str, Any] | None
    ) -> None:
        self._transaction, self._job, self._options, target = transaction, job, options, job.target
        kind, base = type(target).__name__, transaction.base
        form = kind, target.schema.to_json(), list(target.layouts), target.shard_size
        self._common = fingerprint([form, origin, base and base.to_bytes()])
        self._sizes, self._left = transaction.store.list(), defaultdict[int | None, list[str]](list)
        for name in self._sizes:
            if generation_of(name) == transaction.generation:
                self._left[unit_of(name)].append(name)
        self._has_warned, self._wanted = False, 0

    def units(self, groups: ItemGroups) -> Iterator[Unit]:
        """What earlier runs left of a unit, and is not valid, is removed before it comes."""
        # It takes two items to tell that a folder is shared.
        self._wanted, first, batch = 2 if groups.items is None else BATCH_ITEMS, 0, list[Unit]()
        for number, items in enumerate(groups.each):
            batch.append(Unit(number, first, items, fingerprint([self._common, first, items]), ()))
            first += len(items)
            wanted = max(self._wanted, BATCH_ITEMS if number + 1 in self._left else 0)
            if first - batch[0].first >= wanted:
                yield from self._recovered(batch)
                batch = []
        yield from self._recovered(batch)

    def _recovered(self, units: Sequence[Unit]) -> Iterator[Unit]:
        job, items = self._job, [item for unit in units for item in unit.items]
        notes = source_files.of_items(items, job.files, job.target.store.url, self._options)
        each = iter(notes)
        units = [replace(u, notes=list(itertools.islice(each, len(u.items)))) for u in units]
        known = dict(itertools.chain(*notes))
        if any("://" in url for url in known):  # A bucket is listed anew for each batch.
            self._wanted = max(self._wanted, min(2 * len(items), _MOST_REMOTE_ITEMS))
        if not any(unit.number in self._left for unit in units):
            yield from units
            return

        units = list(in_parallel(partial(with_checkpoints, job, sizes=self._sizes), units))
        earlier = {note for unit in units for one in unit.checkpoints for note in one.notes}
        if changed := source_files.changed(earlier, known, self._options):
            units = [unit.before(changed) for unit in units]
            self._warn(min(changed)[0])
        for unit in in_parallel(partial(with_shards, job), units):
            self._transaction.clear(self._left.pop(unit.number, []), set(unit.files(job.target)))
            yield unit

    def _warn(self, changed: str) -> None:
        if not self._has_warned:
            warnings.warn(
                f"Some source files may have changed since the last run, such as {changed}. "
                "The shards that were made from them are made again.",
                stacklevel=1,
            )
        self._has_warned = True
