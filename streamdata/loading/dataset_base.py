"""What `Stream` and `Dataset` have in common."""

import copy
import inspect
import os
import warnings
from collections.abc import Mapping
from typing import Any

from torch.utils.data import get_worker_info

from streamdata.batch.buffer_pool import BufferPool
from streamdata.batch.rows import Allocate
from streamdata.config import Config
from streamdata.errors import ConfigError, suggest
from streamdata.integrations.callers import trainer_asks_for_length
from streamdata.integrations.dataloader import Follower
from streamdata.integrations.parallelism import share_in
from streamdata.loading.joining_packs import Sources, packs_in
from streamdata.loading.pipeline import Pipeline
from streamdata.loading.position import Course, Progress
from streamdata.loading.ranks import Launch, RankInfo, checked_rank, find_launch
from streamdata.loading.runner import Tensors
from streamdata.loading.statistics.stats import Stats
from streamdata.loading.workers.arena import Arena, SharedMemoryBatch
from streamdata.loading.workers.bookmark import Bookmark, Mark
from streamdata.loading.workers.shared_memory import (
    SharedArrays,
    SharedReadOnly,
    SharedValue,
    spawning,
)
from streamdata.packs import Pack
from streamdata.packs import open as open_pack
from streamdata.planning.idle_keys import idle_keys
from streamdata.planning.plan import Planner
from streamdata.planning.state import Place

_ROUNDS_SHARED = 4  # Workers may be so many apart before one plans a round again.


class WorkerState:
    """What one process shares with its own workers."""

    def __init__(self, mark: Mark, schedules: int) -> None:
        self.parent = os.getpid()
        self.bookmark, self.arena = Bookmark(mark), Arena()
        self.schedules = [SharedArrays() for _ in range(schedules)]  # of neighbouring rounds
        self._launch: SharedValue[Launch | None] = SharedValue(None)
        self._posted: Launch | None = None  # In a forked worker: what was posted before the fork.

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_posted": None}

    def launch(self) -> Launch:
        """The parent's place in the run. It is found anew each time, and never kept.

        A spawned worker can't ask torch.distributed, and a forked one knows only how things stood
        at the fork. So the parent posts what it finds, and workers go by any newer post.
        """
        if get_worker_info() is not None:
            posted = self._launch.get()
            return posted if posted and posted != self._posted else find_launch()
        if (found := find_launch()) != self._posted:
            self._launch.set(found)
            self._posted = found
        return found


class DatasetBase(Follower):
    def __init__(
        self,
        packs: Sources,
        config: Config,
        rank: int | None,
        world_size: int | None,
        group: Any,
        options: Mapping[str, Any],
    ) -> None:
        if group is not None:
            if (rank, world_size) != (None, None):
                raise ConfigError("group decides the rank and world_size. Give it or them.")
            rank, world_size = share_in(group)
        if rank is not None and world_size is not None:
            checked_rank(rank, world_size)
        self._given_rank = rank, world_size
        listed = _in_order(packs, config)
        _check_options(type(self), options, packs_in(listed))
        self._shared_pipeline = SharedReadOnly(Pipeline(listed, config, options))
        for text in idle_keys(self._pipeline.catalog):
            warnings.warn(text, stacklevel=3)
        schedules = _ROUNDS_SHARED if self._pipeline.planner.rounds else 1
        self._shared, self._progress = WorkerState(Mark(Place(0)), schedules), Progress()
        self._steady = False  # A trainer needs `steady_steps`, though the config doesn't ask.
        self._steady_planner: Planner | None = None
        self._batch_buffers, self._fetch_buffers = BufferPool(), BufferPool()

    def __getstate__(self) -> dict[str, Any]:
        if spawning():
            self._worker_state.launch()
        return self.__dict__ | {"_steady_planner": None}

    @property
    def _pipeline(self) -> Pipeline:
        return self._shared_pipeline.value

    @property
    def _worker_state(self) -> WorkerState:
        if self._shared.parent != os.getpid() and get_worker_info() is None:
            # We are a new rank, not a worker.
            self._shared = WorkerState(self._shared.bookmark.read(), len(self._shared.schedules))
        return self._shared

    def _rank_info(self, *, guess: bool = False) -> RankInfo:
        """The rank to serve now. With `guess`, rank 0 stands in for one that isn't known yet."""
        return self._worker_state.launch().with_arguments(*self._given_rank, guess)

    @property
    def _world_size(self) -> int:
        return self._rank_info(guess=True).world_size

    @property
    def _course(self) -> Course:
        return Course(self._epoch_length, self._steady)

    def _epoch_length(self, place: Place) -> int:
        """This rank's steps in the epoch that `place` lies in, before it and after it."""
        raise NotImplementedError

    def _length(self, course: Course) -> int:
        """What `len` says. A trainer that keeps the answer gets one that fits every epoch."""
        if not trainer_asks_for_length():
            return self._progress.length(course)
        self._steady = not self.config.steady_steps
        course = course._replace(steady=self._steady)
        return course.length(course.start(self._progress.current(course).number))

    def _planner(self, place: Place) -> Planner:
        if place.steady and self._steady_planner is None:
            catalog = copy.copy(self._pipeline.catalog)
            catalog.config = catalog.config.model_copy(update={"steady_steps": True})
            self._steady_planner = Planner(catalog)
        planner = (place.steady and self._steady_planner) or self._pipeline.planner
        return planner.of_version(place.plan_version)

    @property
    def _place(self) -> Place:
        """Where the running or latest pass is, or the one that was set or loaded since."""
        if get_worker_info() is not None:
            return self._worker_state.bookmark.read().place
        return self._progress.current(self._course).place

    def _post(self, place: Place | None = None) -> None:
        """Tell the workers of stock loaders where to begin, and on which rank."""
        self._worker_state.launch()
        self._worker_state.bookmark.post(place or self._place, self._progress.is_set)

    def _check_order(self, loader: Any) -> None:
        if self.config.lanes and loader.num_workers > 1 and not loader.in_order:
            raise ConfigError("lanes needs its batches in order. Remove in_order=False.")

    def _allocator(self) -> Allocate:
        return self._worker_state.arena.enter() if get_worker_info() else self._batch_buffers

    def _for_sending(self, batch: Tensors) -> Tensors:
        if get_worker_info() is None:
            return batch
        batch_to_send = SharedMemoryBatch(batch)
        batch_to_send.arena = self._worker_state.arena.enter()
        return batch_to_send

    @property
    def config(self) -> Config:
        """The config that this was made with."""
        return self._pipeline.config

    @property
    def stats(self) -> Stats | None:
        """The statistics behind `Normalize` and `normalize: zscore`, if there are any."""
        return self._pipeline.stats

    @property
    def classes(self) -> Mapping[str, list[Any]]:
        """For each key that `ClassIds` makes, what its ids stand for."""
        return self._pipeline.classes

    @property
    def epoch(self) -> int:
        """The epoch of the running or latest pass, or the one that was set or loaded since."""
        return self._place.epoch

    def summary(self) -> dict[str, int]:
        """What this epoch serves on all ranks together, and what it leaves out. Reads no shard.

        Returns:
            Counts of samples, chunks, steps, fillers and frames, as `streamdata plan` prints them.
        """
        place = self._place
        return self._planner(place).summary(place.epoch, self._world_size)


def _in_order(packs: Sources, config: Config) -> Sources:
    """A copy to keep. A set is sorted, since each process would go through it differently."""
    if isinstance(packs, Mapping):
        return dict(packs)
    if not isinstance(packs, set | frozenset):
        return packs_in(packs)
    if len(packs) > 1 and isinstance(getattr(config, "weights", None), tuple):
        raise ConfigError("weights has a value for each pack, but a set has no order. Give a list.")
    return sorted(packs, key=lambda pack: str(pack.url if isinstance(pack, Pack) else pack))


def _check_options(owner: type, options: Mapping[str, Any], packs: list[Any]) -> None:
    """Keywords that `owner` doesn't take itself must be those of `sd.open`."""
    known = [
        name
        for function in (owner, open_pack)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    ]
    for name in options:
        if name in inspect.signature(open_pack).parameters and name in known:
            continue
        if name in Config.model_fields:
            hint = f"It is a key of the config: use config.replace({name}=...)."
        elif name in ("num_workers", "pin_memory", "device", "persistent_workers"):
            hint = "It is an option of the loader."
        else:
            hint = suggest(name, known)
        raise ConfigError(f"{owner.__name__} has no option {name!r}. {hint}")
    given = [name for name, value in options.items() if value is not None]
    if given and packs and all(isinstance(pack, Pack) for pack in packs):
        warnings.warn(
            f"{given[0]} has no effect on a pack that is open already. Pass it to sd.open.",
            stacklevel=4,
        )
