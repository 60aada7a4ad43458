"""A Dataset's batch sampler, and the indices that it hands out."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import torch.utils.data

from streamdata.integrations import accelerate
from streamdata.integrations.dataloader import Follower
from streamdata.integrations.samplers import EpochSampler
from streamdata.loading.ranks import RankInfo
from streamdata.planning.batches import Plan
from streamdata.planning.state import Place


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
        return len(self._share(place, guess=True).batches)

    def _batches(self, place: Place) -> Iterator[list[int]]:
        plan, epoch = self._share(place, guess=False), place.epoch
        for batch in plan.batches[place.step :].repeat(accelerate.copies_needed()):
            first, size, frames, _, filler = batch.tolist()
            numbers = plan.order[first : first + size]
            tickets = (Ticket(epoch, c, frames, filler) for c in plan.chunks[numbers].tolist())
            yield list(map(TicketIndex.of, numbers.tolist(), tickets))
