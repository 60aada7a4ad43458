"""The iterable dataset."""

import contextlib
import functools
import itertools
import json
import warnings
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from torch.utils.data import IterableDataset, get_worker_info

from streamdata.config import Config
from streamdata.errors import ConfigError
from streamdata.format.text import parse_size
from streamdata.loading import runner
from streamdata.loading.corpus import Sources
from streamdata.loading.dataset_base import DatasetBase, whole_number
from streamdata.loading.frameworks import accelerate
from streamdata.loading.frameworks.samplers import EpochSampler, FirstLength
from streamdata.loading.passes import OpenPasses, Pass
from streamdata.loading.ranks import RankInfo, default_threads
from streamdata.loading.runner import Tensors
from streamdata.loading.workers.bookmark import Mark
from streamdata.planning import state
from streamdata.planning.arguments import arguments_in
from streamdata.planning.batches import BATCH
from streamdata.planning.chunks import CHUNK
from streamdata.planning.plan import Schedule
from streamdata.planning.read_ahead import READ_AHEAD
from streamdata.planning.state import Place
from streamdata.stages.stopwatch import Report

_STEPS_HELD = 1 << 18  # A reader copies so much of the shared schedule at a time.


class Assignment(NamedTuple):
    """What one rank serves of an epoch: the steps from `start` on, shared among its workers."""

    start: Place
    rank_info: RankInfo
    workers: int  # 1 where their number makes no difference to the order
    steps_left: int

    def after(self, steps: int) -> Place:
        return self.start.after(self.rank_info.world_size, self.workers, steps)


class Stream(DatasetBase, IterableDataset[Tensors]):
    """This rank's batches of one or more packs, as dicts of tensors.

    Iterate it directly, or hand it to `sd.Loader`, or to any DataLoader with `batch_size=None`,
    whose workers then share its batches. It stays on its epoch until `set_epoch`.

        stream = sd.Stream("s3://bucket/ava", sd.Config.load("asd_train"))
        for batch in wds.WebLoader(stream, batch_size=None, num_workers=2): ...

    Args:
        packs: A URL or path, an open pack, or several of them, which are read as one.
        config: What to serve and how.
        rank: This process's number. By default it is found anew for each pass, from
            torch.distributed or the launcher's environment.
        world_size: The number of processes that share each epoch, found likewise.
        threads: How many assemble batches in each reading process. By default they share out
            the cores. Small batches get none: they are made when they are asked for.
        read_ahead: The most fetched bytes that each reading process holds, unless a shuffle
            window decides that.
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
        threads: int | None = None,
        read_ahead: int | str = READ_AHEAD,
        **options: Any,
    ) -> None:
        if threads is not None and threads < 1:
            raise ConfigError(f"threads is {threads}. Give 1 or more, or leave it out.")
        self._threads, self._read_ahead = threads, parse_size(read_ahead, "read_ahead")
        super().__init__(packs, config, rank, world_size, options)
        self._arguments = arguments_in(config)
        self._lengths: dict[str, int] = {}
        self._passes, self._serial = OpenPasses(), 0  # in this process, since that bookmark
        self._first_length, self._worker_passes = FirstLength(), 0
        self._worker_resumes: Pass | None = None

    def __len__(self) -> int:
        """The steps of the current epoch, which are the same on every rank.

        After a resume, the earlier steps count too.
        """
        run = self._current_pass()
        running = run is not None and self._passes.is_open(run)
        place = run.place if run and running else self._worker_state.bookmark.read().next_place
        steps = self._length(place, place.segments[-1].workers if place.segments else 1)
        return steps * accelerate.copies_needed(self._rank_info(guess=True).world_size)

    def __iter__(self) -> Iterator[Tensors]:
        """One pass over this rank's batches; in a DataLoader's worker, over that worker's."""
        copies = accelerate.copies_needed(self._rank_info(guess=True).world_size)
        bookmark = self._worker_state.bookmark
        run = self._begin_in_worker() if get_worker_info() else self._begin(bookmark.read())
        batches = self._iterate(run, self._passes, self._serial)
        weakref.finalize(batches, self._passes.close, run).atexit = False
        return accelerate.with_copies(batches, copies)

    def set_epoch(self, epoch: int, *, step: int = 0) -> None:
        """Choose where the next pass starts. It reaches workers that are already running.

        Args:
            epoch: A whole number from 0. Naming that of a loaded state keeps its place.
            step: How many of this rank's batches the next pass leaves out, without reading
                them. Later passes are whole again.
        """
        accelerate.refuse_dispatcher(self._rank_info(guess=True).world_size)
        self._start_at(Place(whole_number(epoch, "epoch"), step=whole_number(step, "step")))

    @property
    def sampler(self) -> EpochSampler:
        """Where Lightning looks for `set_epoch`."""
        return EpochSampler(self)

    def state_dict(self) -> dict[str, Any]:
        """A little JSON that counts the batches which this process has taken from the stream.

        torchdata's `StatefulDataLoader` calls it in each worker. The parent of other workers
        can't know what it has received: use `sd.Loader`, or count steps for `set_epoch`.
        """
        run, info = self._current_pass(), get_worker_info()
        if run is not None and info is not None:
            ranks = self._rank_info(guess=True).world_size
            return self._save(run.place, worker=(info.id, info.num_workers, ranks, run.steps))
        if run is not None:
            return self._save(run.place)
        mark = self._worker_state.bookmark.read()
        if info is None and (mark.used or mark.readers):
            warnings.warn(
                "A loader serves this stream, so its own state stays at the start of the pass. "
                "Save that of an sd.Loader or a StatefulDataLoader, or resume with "
                "set_epoch(epoch, step=n).",
                stacklevel=2,
            )
        return self._save(mark.place)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a saved state, in its epoch.

        Args:
            state: From the `state_dict` of a Stream or a Loader, on any number of ranks. A
                worker's state fits only the same worker, among as many workers and ranks.

        Raises:
            ConfigError: It was saved for other samples or another config.
        """
        saved, info, bookmark = self._load(state), get_worker_info(), self._worker_state.bookmark
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        turns = saved.worker[3] if saved.worker else 0
        # StatefulDataLoader loads only as a pass begins, when the next epoch may be set already.
        mark = bookmark.read()
        moved_on = not mark.used and mark.place.epoch > saved.epoch
        if moved_on:
            left = self._assign(saved.place, workers, guess=True).steps_left
            moved_on = left <= worker + turns * workers
        if info is not None:
            self._worker_resumes = Pass(saved.epoch, saved.place, steps=turns)
        if not moved_on:
            self._worker_state.launch()
            bookmark.set(saved.place, loaded=True, used=info is not None)

    # Passes of its own

    def _current_pass(self) -> Pass | None:
        if get_worker_info() is None and self._serial != self._worker_state.bookmark.read().serial:
            return None
        return self._passes.current

    def _begin(self, mark: Mark) -> Pass:
        if mark.serial != self._serial:
            self._passes, self._serial = OpenPasses(), mark.serial
        run = Pass(mark.place.epoch, mark.next_place, steps=mark.next_place.steps_taken)
        self._passes.begin(run)
        return run

    def _begin_in_worker(self) -> Pass:
        """A worker's pass keeps the place where all began, and counts its own turns as steps."""
        info: Any = get_worker_info()
        self._worker_passes += 1
        run, self._worker_resumes = self._worker_resumes, None
        if run is None:
            pass_id = info.seed - info.id, self._worker_passes  # the same in all its workers
            place = self._worker_state.bookmark.take(pass_id, info.id, info.num_workers).next_place
            run = Pass(place.epoch, place)
        self._passes = OpenPasses()
        self._passes.begin(run)
        return run

    def _iterate(self, run: Pass, passes: OpenPasses, serial: int) -> Iterator[Tensors]:
        info = get_worker_info()
        # The bookmark is used up only now, since Lightning sets the epoch after `iter`.
        if info is None and (mark := self._worker_state.bookmark.take()).serial != serial:
            run, passes = self._begin(mark), self._passes
        # A wrapper may keep a batch that it hands on, so the parent must get a copy of its own.
        wrapped = info is not None and not (
            info.dataset is self and type(self).__iter__ is Stream.__iter__
        )
        try:
            assignment = self._assign(run.place, info.num_workers if info else 1)
            for batch, _ in self._serve(assignment, run.steps if info else 0, wrapped):
                run.steps, run.handed = run.steps + 1, run.handed + 1
                if info is None:
                    run.place = assignment.after(run.handed)
                    run.finished = run.handed == assignment.steps_left
                passes.moved(run)
                yield batch
                del batch  # Its memory can serve the next.
        finally:
            passes.close(run)

    # For itself and for a Loader

    @functools.cached_property
    def _valid_for(self) -> dict[str, Any]:
        pipeline = self._pipeline
        stats = pipeline.stats.digest() if pipeline.stats else None
        return state.fingerprint(pipeline.catalog, stats, pipeline.stage_inputs)

    def _save(self, place: Place, **more: Any) -> dict[str, Any]:
        # What has changed since the stream was made is a counter or a cache, not an argument.
        arguments = dict(sorted(arguments_in(self.config).items() & self._arguments.items()))
        return state.save(place, self._valid_for, arguments=arguments, **more)

    def _load(self, given: Any) -> state.SavedState:
        saved, info = state.load(given, self._valid_for, self._arguments), get_worker_info()
        if saved.worker is not None:
            worker, workers, ranks, _ = saved.worker
            here = info and (info.id, info.num_workers, self._rank_info().world_size)
            if here != (worker, workers, ranks):
                raise ConfigError(
                    f"This state is that of worker {worker} of {workers}, on {ranks} ranks. Resume "
                    "with as many workers and ranks, or use sd.Loader, which can change both."
                )
        return saved

    def _assign(self, place: Place, workers: int, *, guess: bool = False) -> Assignment:
        """What this rank has left to serve after `place`."""
        rank_info = self._rank_info(guess=guess)
        sharder = self._pipeline.planner.of_version(place.plan_version).sharder
        workers = max(workers, 1) if sharder.in_runs else 1
        start = place.opened(rank_info.world_size, workers)
        key = _schedule_key(start, rank_info)
        if key not in self._lengths:
            with self._schedule(start, rank_info) as schedule:
                self._lengths[key] = len(schedule.batches)
        steps = self._lengths[key]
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

    def _length(self, place: Place, workers: int) -> int:
        """The steps of the epoch that `place` lies in, before it and after it."""
        assignment = self._assign(place, workers, guess=True)
        return assignment.start.steps_taken + assignment.steps_left

    @contextlib.contextmanager
    def _schedule(self, start: Place, rank_info: RankInfo) -> Iterator[Schedule]:
        """This rank's schedule. Whoever needs it first plans it, for parent and workers alike."""
        shared, wanted = self._worker_state.schedule, _schedule_key(start, rank_info)
        with shared.locked():
            if shared.read()[0] != wanted:
                epoch, segments, _, version = start
                planner = self._pipeline.planner.of_version(version)
                planned = planner.schedule(epoch, *rank_info, segments)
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
    ) -> Iterator[tuple[Tensors, Report]]:
        """This worker's turns in an assignment, after the first `turns_taken` of them."""
        info, start = get_worker_info(), assignment.start
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        sharder = self._pipeline.planner.of_version(start.plan_version).sharder
        for first in itertools.count(turns_taken, _STEPS_HELD):
            with self._schedule(start, assignment.rank_info) as schedule:
                by_step = sharder.by_step(len(schedule.batches), workers)
                turns = by_step[start.step + worker :: workers][first:]
                schedule = schedule.take(turns[:_STEPS_HELD])
            resources = self._resources(schedule, workers, wrapped, for_device)
            yield from runner.run(self._pipeline, start.epoch, schedule, resources)
            if len(turns) <= _STEPS_HELD:
                return

    def _resources(
        self, schedule: Schedule, workers: int, wrapped: bool, for_device: bool
    ) -> runner.Resources:
        threads = self._threads or 0
        if not (threads or self._pipeline.is_light(schedule)):
            threads = default_threads(workers, self._worker_state.launch())
        return runner.Resources(
            threads,
            self._read_ahead,
            self._batch_buffers if wrapped else self._allocator(),
            self._fetch_buffers,
            self._for_sending,
            for_device,
        )


def _schedule_key(start: Place, rank_info: RankInfo) -> str:
    return json.dumps([start.epoch, start.segments, start.plan_version, rank_info])
