"""A Dataset's batch sampler, and the indices that it hands out."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import torch.utils.data

from streamdata.loading.frameworks import accelerate
from streamdata.loading.frameworks.samplers import FirstLength
from streamdata.loading.ranks import RankInfo
from streamdata.stages.items import Layouts


class Ticket(NamedTuple):
    epoch: int
    chunk: tuple[int, ...]
    frames: int = 0  # of its planned batch, if it has one
    filler: int = 0
    layouts: Layouts = {}  # of the item's arrays, once it has been made


class TicketIndex(int):
    """A chunk's number that also describes the chunk, so that workers need no plan."""

    ticket: Ticket

    @classmethod
    def of(cls, number: int, ticket: Ticket) -> Self:
        index = cls(number)
        index.ticket = ticket
        return index


class BatchSampler(torch.utils.data.Sampler[list[int]]):
    """One rank's batches of a Dataset's epoch, as lists of indices. It shards them itself."""

    def __init__(self, dataset: Any, rank: int | None, world_size: int | None) -> None:
        self._dataset, self._given_rank = dataset, (rank, world_size)
        self._first_length = FirstLength()

    @property
    def sampler(self) -> Self:
        """Where Lightning and Accelerate look for `set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Choose the dataset's epoch, a whole number from 0."""
        with self._first_length.watching(self, epoch):
            self._dataset.set_epoch(epoch)

    def _rank_info(self, guess: bool) -> RankInfo:
        if self._given_rank == (None, None):
            return self._dataset._rank_info(guess=guess)
        return self._dataset._worker_state.launch().with_arguments(*self._given_rank, guess)

    def __len__(self) -> int:
        """The steps of the current epoch, which are the same on every rank."""
        rank_info = self._rank_info(guess=True)
        batches = self._dataset._pipeline.planner.share(self._dataset._plan()[1], *rank_info)
        return len(batches) * accelerate.copies_needed(rank_info.world_size)

    def __iter__(self) -> Iterator[list[int]]:
        rank_info, (epoch, plan) = self._rank_info(guess=False), self._dataset._plan()
        copies = accelerate.copies_needed(rank_info.world_size)
        for batch in self._dataset._pipeline.planner.share(plan, *rank_info).repeat(copies):
            first, size, frames, _, filler = batch.tolist()
            numbers = plan.order[first : first + size]
            described = zip(numbers.tolist(), plan.chunks[numbers].tolist(), strict=True)
            yield [
                TicketIndex.of(n, Ticket(epoch, chunk, frames, filler)) for n, chunk in described
            ]
