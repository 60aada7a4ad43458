"""A Loader's passes: out of the workers, onto the device, and through the chain."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from streamdata.batch.stopwatch import Report
from streamdata.errors import StreamDataError
from streamdata.integrations.webloader import ENDLESS, Chain, Tally
from streamdata.loading.device_transfer import DeviceTransfer
from streamdata.loading.position import Course, Position
from streamdata.loading.ranks import own_cores
from streamdata.loading.runner import Tensors
from streamdata.loading.stream import Assignment, Stream
from streamdata.loading.workers import automatic
from streamdata.loading.workers.pool import WorkerPool
from streamdata.planning.state import Place
from streamdata.storage.process import PerProcess


@dataclasses.dataclass
class _Cursor:
    """How far a feed has come."""

    place: Place  # It stays behind while batches wait in the chain, and so never counts those.
    waiting_in: str | None = None
    at_epoch_end: bool = False
    peeked: list[Any] = dataclasses.field(default_factory=list)  # a result that is still to come


class Feeder:
    """Runs passes, and totals what they cost. The copies that `map` makes of a Loader share it."""

    def __init__(
        self,
        stream: Stream,
        workers: int | str,
        transfer: DeviceTransfer,
        options: Mapping[str, Any],
    ) -> None:
        self._stream, self._transfer = stream, transfer
        self._is_automatic = workers == automatic.AUTO
        # Those that decide the order, where any do.
        self._workers = workers if isinstance(workers, int) else 1
        if self._is_automatic:
            options = {**automatic.worker_options(stream._pipeline), **options}
        serve = functools.partial(
            stream._serve, for_device=transfer.has_device, shares_read_ahead=self._is_automatic
        )
        self._pool = WorkerPool(serve, options, self._is_automatic)
        self.report: Report = defaultdict(float)
        # An endless feed runs on into the next pass, with all that it has read ahead.
        self._paused: PerProcess[list[Any]] = PerProcess(list)

    def course(self, chain: Chain) -> Course:
        length = functools.partial(self._stream._epoch_length, workers=self._workers)
        return Course(length, self._stream._steady, chain, stays=False)

    def close(self) -> None:
        self._paused.value.clear()
        self._pool.close()

    def run(self, chain: Chain) -> Iterator[Any]:
        """One pass. It begins at its first `next`, since trainers set the epoch after `iter`."""
        course, progress = self.course(chain), self._stream._progress
        start, setup = progress.upcoming(course), (chain, self._stream._rank_info())
        last_epoch = course.last_epoch(start)
        cursor, feed = self._unpause(setup, start) or self._feed(course, start, last_epoch)

        def after(taken: int) -> Position:
            steps, at_end = start.steps + taken, cursor.place.epoch >= last_epoch
            finished = steps >= chain.limit if chain.limit else at_end and cursor.at_epoch_end
            return Position(cursor.place, start.number, steps, finished, cursor.waiting_in)

        if start.waiting_in and not cursor.peeked:  # It couldn't be read again after a peek.
            cursor.peeked += itertools.islice(feed, 1)
        left = max(chain.limit - start.steps, 0) if chain.limit else None
        with contextlib.suppress(GeneratorExit):  # a break
            results = itertools.islice(itertools.chain(cursor.peeked, feed), left)
            yield from progress.follow(start, results, after)
        if cursor.peeked and progress.upcoming(course) != start:
            cursor.peeked.clear()
        if chain.limit or chain.epochs == ENDLESS:
            self._paused.value[:] = [(setup, cursor, feed)]

    def _unpause(self, setup: Any, start: Position) -> tuple[_Cursor, Iterator[Any]] | None:
        """The feed of an earlier pass, if it stands where this one begins."""
        if not self._paused.value:
            return None
        then, cursor, feed = self._paused.value.pop()
        fits = (then, cursor.place, cursor.waiting_in) == (setup, start.place, start.waiting_in)
        return (cursor, feed) if fits else None

    def _feed(
        self, course: Course, start: Position, last_epoch: int
    ) -> tuple[_Cursor, Iterator[Any]]:
        """The chain's results from `start` to the end of `last_epoch`, and their cursor."""
        # What waited in the chain is gone with its feed, and nothing says which batches those were.
        cursor = _Cursor(course.place(start.place.epoch + 1) if start.waiting_in else start.place)

        def results() -> Iterator[Any]:
            while True:
                from_the_start = not cursor.place.steps_taken
                count = yield from self._epoch(course.chain, cursor)
                if cursor.place.epoch >= last_epoch or (from_the_start and not count):
                    return
                cursor.place, cursor.at_epoch_end = course.place(cursor.place.epoch + 1), False

        return cursor, results()

    def _epoch(self, chain: Chain, cursor: _Cursor) -> Generator[Any, None, int]:
        """The results for the rest of the cursor's epoch. Returns how many they were."""
        began = time.perf_counter()
        assignment = self._stream._assign(cursor.place, self._workers)
        self.report["seconds_plan"] += time.perf_counter() - began
        start, served, results = assignment.start, Tally("the stream", False), 0
        tallies: list[Tally] = []

        # A chain may give its last result before the epoch's last batch, as `slice` does.
        earlier = start.steps_taken
        last = chain.length(earlier + assignment.steps_left) - chain.length(earlier)
        last = -1 if chain.uncountable else last

        def move_cursor(ended: bool) -> None:
            waiting = (tally.name for tally in tallies if tally.holds and not ended)
            cursor.waiting_in = next(waiting, None)
            if cursor.waiting_in is None:
                batches = assignment.steps_left if ended or results == last else served.given
                cursor.place = assignment.after(batches)
                cursor.at_epoch_end = batches == assignment.steps_left

        batches, seed = self._batches(assignment, served, began), self._stream.config.seed
        for result in chain.run(batches, seed, start.epoch, earlier, tallies):
            results += 1
            move_cursor(ended=False)
            yield result
            del result  # Its memory can serve the next.
        move_cursor(ended=True)  # Whatever a step still holds, it has chosen to drop.
        return results

    def _processes(self, assignment: Assignment) -> int:
        stream = self._stream
        if not self._is_automatic:
            return self._workers
        cores = own_cores(stream._worker_state.launch())
        in_runs = stream._planner(assignment.start).sharder.in_runs
        return automatic.worker_count(stream._pipeline, cores, stream._threads, in_runs)

    def _batches(self, assignment: Assignment, served: Tally, began: float) -> Iterator[Tensors]:
        assembler = self._stream._pipeline.assembler
        batches = self._pool.serve(assignment, self._processes(assignment))
        for batch, report in self._transfer(batches, assembler):
            served.given += 1
            for name, amount in report.items():
                self.report[name] += amount
            self.report["seconds_waited"] += time.perf_counter() - began
            yield batch
            del batch
            began = time.perf_counter()
        if missing := assignment.steps_left - served.given:
            raise StreamDataError(f"The epoch ended {missing} steps early: a worker has stopped.")
