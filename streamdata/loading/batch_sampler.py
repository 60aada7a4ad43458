"""A Dataset's batch sampler, and the indices that it hands out."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch.utils.data

from streamdata.integrations import accelerate
from streamdata.integrations.dataloader import Follower
from streamdata.integrations.samplers import EpochSampler
from streamdata.loading.ranks import RankInfo
from streamdata.planning.batches import Plan
from streamdata.planning.state import Place
from streamdata.threads import Ahead


class Ticket(NamedTuple):
    epoch: int
    chunk: tuple[int, ...]
    frames: int = 0  # of its planned batch, if it has one
    filler: int = 0


class TicketIndex(int):
    """A chunk's number that also describes the chunk, so that workers need no plan."""

    ticket: Ticket

    @classmethod
    def of(cls, number: int, ticket: Ticket) -> Self:
        index = cls(number)
        index.ticket = ticket
        return index


class BatchSampler(Follower, torch.utils.data.Sampler[list[int]]):
    """One rank's batches of a Dataset's epoch, as lists of indices. It shards them itself."""

    def __init__(self, dataset: Any, rank: int | None, world_size: int | None) -> None:
        self._dataset, self._given_rank = dataset, (rank, world_size)
        self._progress = dataset._progress

    @property
    def sampler(self) -> EpochSampler:
        """Where Lightning and Accelerate look for `set_epoch`."""
        return EpochSampler(self)

    def set_epoch(self, epoch: int) -> None:
        """Choose the dataset's epoch, a whole number from 0."""
        self._dataset.set_epoch(epoch)

    def __len__(self) -> int:
        """The steps of the running pass, or else of the next. They are the same on every rank."""
        course = self._dataset._course._replace(epoch_length=self._epoch_length)
        return self._dataset._length(course) * accelerate.copies_needed()

    def __iter__(self) -> Iterator[list[int]]:
        if start := self._dataset._starting:  # Its DataLoader keeps count, and may read ahead.
            return self._batches(start.place)
        return self._counted()

    def _counted(self) -> Iterator[list[int]]:
        start = self._progress.upcoming(self._dataset._course)
        yield from self._progress.follow(start, self._batches(start.place), lambda _: start)

    def _follow(self, loader: Any, begin: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        return self._dataset._follow(loader, begin)

    def _rejoin(self, trained: int, failed: bool) -> int:
        self._progress.ask(self._dataset.epoch, trained)  # It has no state but Lightning's count.
        return trained

    def _rank_info(self, guess: bool) -> RankInfo:
        if self._given_rank == (None, None):
            return self._dataset._rank_info(guess=guess)
        return self._dataset._worker_state.launch().with_arguments(*self._given_rank, guess)

    def _share(self, place: Place, guess: bool) -> Plan:
        """The plan, with this rank's batches alone."""
        planner, (rank, ranks) = self._dataset._planner(place), self._rank_info(guess)
        plan = planner.for_ranks(self._dataset._plan(place)[1], ranks)
        return plan._replace(batches=planner.share(plan, rank, ranks))

    def _epoch_length(self, place: Place) -> int:
        if rounds := self._dataset._planner(place).rounds:
            return int(rounds.step_edges(place.epoch, *self._rank_info(guess=True))[-1])
        return len(self._share(place, guess=True).batches)

    def _shares(self, place: Place) -> Iterator[tuple[np.ndarray | None, Plan]]:
        """This rank's batches from `place` on, round by round, with the numbers of their chunks."""
        if not (rounds := self._dataset._planner(place).rounds):
            plan = self._share(place, guess=False)
            yield None, plan._replace(batches=plan.batches[place.step :])
            return
        rank_info, numbered = self._rank_info(guess=False), self._dataset._plan(place)[1]
        edges = np.maximum(rounds.step_edges(place.epoch, *rank_info), place.step)

        def share(number: int) -> tuple[np.ndarray, Plan]:
            slots, plan = rounds.share(place.epoch, number, *rank_info)
            batches = plan.batches[edges[number] - edges[number + 1] :]
            return np.append(numbered.numbers(slots), 0), plan._replace(batches=batches)

        calls = (partial(share, number) for number in np.flatnonzero(np.diff(edges)).tolist())
        with contextlib.closing(Ahead(calls, "streamdata-plan")) as shares:
            while shares.has_more:
                yield shares.take()

    def _batches(self, place: Place) -> Iterator[list[int]]:
        for numbering, plan in self._shares(place):
            for batch in plan.batches.repeat(accelerate.copies_needed()):
                first, size, frames, _, filler = batch.tolist()
                places = plan.order[first : first + size]
                numbers = places if numbering is None else numbering[places]
                tickets = (
                    Ticket(place.epoch, c, frames, filler) for c in plan.chunks[places].tolist()
                )
                yield list(map(TicketIndex.of, numbers.tolist(), tickets))
