"""The iterable dataset."""

import contextlib
import functools
import json
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import IterableDataset, get_worker_info

from streamdata.batch.records import CHUNK
from streamdata.batch.stopwatch import Report
from streamdata.config import Config
from streamdata.errors import ConfigError
from streamdata.format.text import parse_size
from streamdata.integrations.dataloader import followers_in
from streamdata.integrations.samplers import EpochSampler
from streamdata.loading import runner
from streamdata.loading.dataset_base import DatasetBase
from streamdata.loading.joining_packs import Sources
from streamdata.loading.position import Position
from streamdata.loading.ranks import RankInfo, default_threads
from streamdata.loading.resumable import Resumable
from streamdata.loading.runner import Tensors
from streamdata.loading.stalls import Watch
from streamdata.planning import state
from streamdata.planning.arguments import arguments_in
from streamdata.planning.batches import BATCH
from streamdata.planning.plan import Schedule
from streamdata.planning.state import Place
from streamdata.planning.steps import batch_at
from streamdata.reading.read_ahead import READ_AHEAD

_STEPS_HELD = 1 << 18  # A reader copies so much of the shared schedule at a time.


class Assignment(NamedTuple):
    """What one rank serves of an epoch: the steps from `start` on, shared among its workers."""

    start: Place
    rank_info: RankInfo
    workers: int  # 1 where their number makes no difference to the order
    steps_left: int

    def after(self, steps: int) -> Place:
        return self.start.after(self.rank_info.world_size, self.workers, steps)

    def position(self, steps: int) -> Position:
        place = self.after(steps)
        return Position(place, place.epoch, place.steps_taken, steps == self.steps_left)


class Stream(Resumable, DatasetBase, IterableDataset[Tensors]):
    """This rank's batches of one or more packs, as dicts of tensors.

    Iterate it directly, or hand it to `sd.Loader`, or to any DataLoader with `batch_size=None`,
    whose workers then share its batches. Each pass is a new epoch, unless you call `set_epoch`.
    Taking one batch to look at it is no pass.

        stream = sd.Stream("s3://bucket/ava", sd.Config.load("asd_train"))
        for batch in wds.WebLoader(stream, batch_size=None, num_workers=2): ...

    Args:
        packs: A URL or path, an open pack, or several of them, which are read as one. A dict
            gives each a name.
        config: What to serve and how.
        rank: This process's number. By default it is found anew for each pass, from
            torch.distributed or the launcher's environment.
        world_size: The number of processes that share each epoch, found likewise.
        group: Instead of those, the data-parallel process group or device mesh.
        threads: How many assemble batches in each reading process. By default they share out
            the cores. Batches that are quick to make are made when they are asked for.
        read_ahead: The most fetched bytes that each reading process holds, unless a shuffle
            window decides that. The workers that `sd.Loader` starts by default share it.
        strict_resume: The default of `load_state_dict`'s `strict`, for trainers that call it.
        **options: Keywords of `sd.open`, for the packs that aren't open yet.

    Raises:
        ConfigError: A keyword is unknown, or the config doesn't fit the packs.
    """

    def __init__(
        self,
        packs: Sources,
        config: Config,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        group: Any = None,
        threads: int | None = None,
        read_ahead: int | str = READ_AHEAD,
        strict_resume: bool = True,
        **options: Any,
    ) -> None:
        if threads is not None and threads < 1:
            raise ConfigError(f"threads is {threads}. Give 1 or more, or leave it out.")
        self._threads, self._read_ahead = threads, parse_size(read_ahead, "read_ahead")
        super().__init__(packs, config, rank, world_size, group, options)
        self._arguments, self._strict_resume = arguments_in(config), strict_resume
        self._edges: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        """The steps of the running pass, or else of the next. They are the same on every rank.

        After a resume, the earlier steps count too.
        """
        if get_worker_info() is not None:
            return self._epoch_length(self._place)
        return self._length(self._course)

    def __iter__(self) -> Iterator[Tensors]:
        """One pass over this rank's batches; in a DataLoader's worker, over that worker's."""
        if (info := get_worker_info()) is None:
            return self._iterate()
        self._worker_state.bookmark.begin()
        return self._iterate_in_worker(info)

    @property
    def _stream(self) -> "Stream":
        return self

    @property
    def sampler(self) -> EpochSampler:
        """Where Lightning looks for `set_epoch`."""
        return EpochSampler(self)

    def batch_at(self, epoch: int, step: int, *, num_workers: int | None = None) -> Tensors:
        """This rank's batch at one step, with every random draw. The stream's place doesn't move.

        If the epoch was resumed on other ranks, or with changes, load that state first.

        Args:
            epoch: A whole number from 0.
            step: Counts this rank's batches within the epoch, from 0.
            num_workers: The loader's. It matters only with a shuffle window, and by default is
                that of the latest pass or the loaded state.

        Raises:
            ConfigError: The epoch has no such step.
        """
        if operator.index(epoch) < 0:
            raise ConfigError(f"The epoch is {epoch}, but epochs count from 0.")
        place = self._place
        if num_workers is None:
            num_workers = place.segments[-1].workers if place.segments else 1
        elif len(place.segments) == 1 and place.segments[0].ranks == self._world_size:
            place = place._replace(segments=())
        if place.epoch != epoch:
            place = self._course.place(operator.index(epoch))
        schedule = batch_at(self._planner(place), place, step, *self._rank_info(), num_workers)
        resources = self._resources(1, wrapped=True, for_device=False)
        ((batch, _),) = runner.run(self._pipeline, place.epoch, [lambda: schedule], resources)
        return batch

    # Passes

    def _iterate(self) -> Iterator[Tensors]:
        """It begins at its first `next`, since trainers set the epoch after `iter`."""
        assignment = self._assign(self._progress.upcoming(self._course).place, 1)
        batches = map(operator.itemgetter(0), self._serve(assignment))
        yield from self._progress.follow(assignment.position(0), batches, assignment.position)

    def _follow(self, loader: Any, begin: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        return self._follow_workers(loader, begin) if loader.num_workers else begin()

    def _follow_workers(self, loader: Any, begin: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        self._check_order(loader)
        place = self._progress.upcoming(self._course).place
        self._post(place)
        batches, mark = begin(), self._worker_state.bookmark.read()
        assignment = self._assign(mark.resumed or mark.place, loader.num_workers)
        start = assignment.position(0)
        one_for_one = self._is_bare(loader.dataset) and loader.batch_size is None
        if one_for_one and loader.in_order and not mark.resumed:
            yield from self._progress.follow(start, batches, assignment.position)
        else:  # What has arrived doesn't say which of our batches have.
            end = assignment.position(assignment.steps_left)
            unknown = start._replace(finished=False, waiting_in="a DataLoader's workers")
            yield from self._progress.follow(start, batches, lambda _: unknown, end)

    def _is_bare(self, dataset: Any) -> bool:
        """Does a DataLoader over `dataset` get our batches just as we make them?"""
        return dataset is self and type(self).__iter__ is Stream.__iter__

    def _iterate_in_worker(self, info: Any) -> Iterator[Tensors]:
        if not (self._progress.is_set or self in followers_in(info.dataset)):
            warnings.warn(
                "This stream is hidden from its DataLoader, so new workers serve the same epoch "
                "again. Call set_epoch, or make the stream an attribute of the dataset around it.",
                stacklevel=2,
            )
        # A wrapper may keep a batch that it hands on, so the parent must get a copy of its own.
        wrapped = not self._is_bare(info.dataset)
        bookmark = self._worker_state.bookmark
        assignment = self._assign(bookmark.start, info.num_workers)
        for batch, _ in self._serve(assignment, bookmark.turns, wrapped):
            bookmark.turns += 1
            yield batch
            del batch  # Its memory can serve the next.

    # For itself and for a Loader

    @functools.cached_property
    def _valid_for(self) -> dict[str, Any]:
        pipeline = self._pipeline
        stats = pipeline.stats.digest() if pipeline.stats else None
        return state.fingerprint(pipeline.catalog, stats, pipeline.stage_inputs)

    def _assign(self, place: Place, workers: int, *, guess: bool = False) -> Assignment:
        """What this rank has left to serve after `place`."""
        rank_info = self._rank_info(guess=guess)
        workers = max(workers, 1) if self._planner(place).sharder.in_runs else 1
        start = place.opened(rank_info.world_size, workers)
        steps = int(self._step_edges(start, rank_info)[-1])
        if place.step and start.step > steps and not guess:
            raise ConfigError(
                f"The pass is to start at step {start.step}, but epoch {place.epoch} has only "
                f"{steps} on each of {rank_info.world_size} ranks. Count steps within the epoch."
            )
        return Assignment(
            start._replace(step=min(start.step, steps)),
            rank_info,
            workers,
            max(steps - start.step, 0),
        )

    def _epoch_length(self, place: Place, workers: int | None = None) -> int:
        if workers is None:  # A stock loader's, which we don't know yet.
            workers = place.segments[-1].workers if place.segments else 1
        assignment = self._assign(place, workers, guess=True)
        return assignment.start.steps_taken + assignment.steps_left

    def _step_edges(self, start: Place, rank_info: RankInfo) -> np.ndarray:
        """This rank's first step in each round, and then the count of its steps."""
        if (key := _schedule_key(start, rank_info, 0)) not in self._edges:
            if rounds := self._planner(start).rounds:
                self._edges[key] = rounds.step_edges(start.epoch, *rank_info, start.segments)
            else:
                with self._schedule(start, rank_info, 0) as schedule:
                    self._edges[key] = np.array([0, len(schedule.batches)])
        return self._edges[key]

    @contextlib.contextmanager
    def _schedule(self, start: Place, rank_info: RankInfo, number: int) -> Iterator[Schedule]:
        """This rank's, in one round. Whoever needs it first plans it, for parent and workers."""
        schedules, wanted = self._worker_state.schedules, _schedule_key(start, rank_info, number)
        with (shared := schedules[number % len(schedules)]).locked():
            if shared.read()[0] != wanted:
                epoch, segments = start.epoch, start.segments
                with Watch(lambda: f"the plan of epoch {epoch}"):
                    planned = self._planner(start).schedule(epoch, *rank_info, segments, number)
                if not (len(planned.batches) or segments):
                    warnings.warn(
                        f"Epoch {epoch} has no steps: drop_last leaves fewer full batches than "
                        "there are ranks. Turn it off, or make the batches smaller.",
                        stacklevel=2,
                    )
                shared.write(wanted, planned)
                del planned
            batches, chunks = shared.read()[1]
            yield Schedule(batches.view(BATCH), chunks.view(CHUNK))

    def _serve(
        self,
        assignment: Assignment,
        turns_taken: int = 0,
        wrapped: bool = False,
        for_device: bool = False,
        shares_read_ahead: bool = False,
    ) -> Iterator[tuple[Tensors, Report]]:
        """This worker's turns in an assignment, after the first `turns_taken` of them."""
        info, start = get_worker_info(), assignment.start
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        sharder, edges = self._planner(start).sharder, self._step_edges(start, assignment.rank_info)

        def taken(number: int, turns: slice) -> Schedule:
            with self._schedule(start, assignment.rank_info, number) as schedule:
                return schedule.take(sharder.by_step(len(schedule.batches), workers)[turns])

        def stretches() -> Iterator[Callable[[], Schedule]]:
            step = start.step + worker + turns_taken * workers
            while step < edges[-1]:
                number = int(edges.searchsorted(step, "right")) - 1
                steps = range(step, edges[number + 1], workers)[:_STEPS_HELD]
                step, first = steps[-1] + workers, int(edges[number])
                yield functools.partial(
                    taken, number, slice(steps[0] - first, step - first, workers)
                )

        resources = self._resources(workers, wrapped, for_device)
        if shares_read_ahead:
            resources = resources._replace(read_ahead=self._read_ahead // workers)
        yield from runner.run(self._pipeline, start.epoch, stretches(), resources)

    def _resources(self, workers: int, wrapped: bool, for_device: bool) -> runner.Resources:
        threads = self._threads or default_threads(workers, self._worker_state.launch())
        return runner.Resources(
            threads,
            self._read_ahead,
            self._batch_buffers if wrapped else self._allocator(),
            self._fetch_buffers,
            self._for_sending,
            for_device,
        )


def _schedule_key(start: Place, rank_info: RankInfo, number: int) -> str:
    return json.dumps([start._replace(step=0), rank_info, number])
