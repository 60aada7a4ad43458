"""The map-style dataset."""

import contextlib
import operator
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch.utils.data

from streamdata.batch.chunks import Chunks
from streamdata.batch.items import Item, Origins
from streamdata.batch.records import CHUNK
from streamdata.config import Config
from streamdata.errors import ConfigError, UnknownSampleError
from streamdata.loading.batch_sampler import BatchSampler, Ticket, TicketIndex
from streamdata.loading.dataset_base import DatasetBase
from streamdata.loading.joining_packs import Sources
from streamdata.loading.position import Position
from streamdata.loading.runner import Tensors, as_tensors, naming_samples
from streamdata.loading.stalls import Watch, activity
from streamdata.planning.plan import Plan
from streamdata.planning.slots import Numbered
from streamdata.planning.state import Place
from streamdata.reading.read_ahead import fetch_now

_TICKET = "_ticket"


class _Receipt(str):
    """What `collate` must know of an item. It is text, so PyTorch's own collate lets it pass."""

    ticket: Ticket
    origins: Origins


class Dataset(DatasetBase, torch.utils.data.Dataset[Item]):
    """The chunks of the current epoch, of all ranks, one an item.

    An item has a batch's keys without the first axis. With its own sampler and collate, it gives
    the batches that a `Stream` gives. Each pass of a DataLoader is a new epoch, unless you
    call `set_epoch`.

        DataLoader(dataset, batch_sampler=dataset.batch_sampler(), collate_fn=dataset.collate)

    Args:
        packs: A URL or path, an open pack, or several of them, which are read as one. A dict
            gives each a name.
        config: What to serve and how.
        rank: This process's number, for `batch_sampler`. By default it is found anew for each
            pass, from torch.distributed or the launcher's environment.
        world_size: The number of processes that share each epoch, found likewise.
        group: Instead of those, the data-parallel process group or device mesh.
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
        **options: Any,
    ) -> None:
        super().__init__(packs, config, rank, world_size, group, options)
        self._planned: tuple[Place, Any] | None = None
        self._starting: Position | None = None  # of the pass that a DataLoader is beginning

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_planned": None}

    def _plan(self, place: Place | None = None) -> tuple[int, Any]:
        """The epoch that `place` lies in, by default the current one, and its `Plan`.

        An epoch of several rounds has only its chunks' numbers, as `Numbered`.
        """
        place = (place or self._place)._replace(step=0)
        planned = self._planned  # Another thread may replace it.
        if planned is None or planned[0] != place:
            self._planned = planned = None  # Let go of the old one first.
            planner = self._planner(place)
            make = partial(Numbered, planner.rounds.slots) if planner.rounds else planner.plan
            self._planned = planned = place, make(place.epoch)
        return place.epoch, planned[1]

    def _all_chunks(self) -> tuple[int, Any]:
        epoch, plan = self._plan()
        return epoch, plan.chunks if isinstance(plan, Plan) else plan

    def _epoch_length(self, place: Place) -> int:
        return self.batch_sampler()._epoch_length(place)

    def _follow(self, loader: Any, begin: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        self._check_order(loader)
        start = self._progress.upcoming(self._course)
        self._post(start.place)

        def batches() -> Iterator[Any]:
            self._starting = start
            try:
                begun = begin()
            finally:
                self._starting = None
            yield from begun

        yield from self._progress.follow(start, batches(), lambda _: start)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the passes to come. It reaches workers that are already running.

        Args:
            epoch: A whole number from 0. With the config's seed, it decides order and draws.
        """
        self._progress.ask(epoch)
        self._post()

    def __len__(self) -> int:
        """The chunks of the current epoch, on all ranks together."""
        return len(self._all_chunks()[1])

    def __getitem__(self, index: int) -> Item:
        """The chunk at `index`, uncropped. Raises `UnknownSampleError` beyond the last."""
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Item]:
        """Several items, fetched at once; `DataLoader` calls this by itself."""
        tickets, pipeline = list(map(self._ticket, indices)), self._pipeline
        chunks, assembler, allocate = self._chunks(tickets), pipeline.assembler, self._batch_buffers
        if assembler.crops_items:
            chunks = self._chunks(tickets, np.array([one.frames for one in tickets]))
        # A thread for each call is worth its cost only beside requests.
        watch = Watch(partial(activity, threading.get_ident())) if pipeline.fetches else None
        with naming_samples(chunks), watch or contextlib.nullcontext():
            held = (
                fetch_now(pipeline.reader.files, pipeline.locate(chunks))
                if pipeline.fetches
                else []
            )
            source = pipeline.source(chunks, held, allocate)
            made = assembler.items(assembler.begin(chunks, source, allocate, defaultdict(float)))
        items = []
        for ticket, (item, origins) in zip(tickets, made, strict=True):
            receipt = _Receipt()
            receipt.ticket, receipt.origins = ticket, origins
            items.append(as_tensors(item) | {_TICKET: receipt})
        return items

    def _ticket(self, index: int) -> Ticket:
        if isinstance(index, TicketIndex):
            return index.ticket
        epoch, chunks = self._all_chunks()
        if not -len(chunks) <= operator.index(index) < len(chunks):
            raise UnknownSampleError(f"The dataset has {len(chunks)} chunks, so none at {index}.")
        return Ticket(epoch, chunks[operator.index(index)].tolist())

    def _chunks(self, tickets: Sequence[Ticket], frames: np.ndarray | None = None) -> Chunks:
        """Where `frames` has 0, a chunk has no batch yet."""
        records = np.array([ticket.chunk for ticket in tickets], CHUNK)
        fillers = np.array([ticket.filler for ticket in tickets], bool)
        if frames is not None:
            frames = np.where(frames, frames, self._pipeline.catalog.served(records))
        return Chunks(self._pipeline.catalog, tickets[0].epoch, records, frames, fillers)

    def collate(self, items: Sequence[Item]) -> Tensors:
        """Items as a batch, cropped or padded as the config says.

        Args:
            items: One or more items of this dataset, each with its private key.
        """
        if not items or not all(_TICKET in item for item in items):
            raise ConfigError(
                f"collate needs items of this dataset, with their {_TICKET!r} key. A Hugging Face "
                "Trainer keeps it with remove_unused_columns=False."
            )
        tickets = [item[_TICKET].ticket for item in items]
        if self.config.lanes and not all(ticket.frames for ticket in tickets):
            raise ConfigError(
                "Under lanes each row continues the last batch's, which another sampler can't "
                "see to. Give the DataLoader batch_sampler=dataset.batch_sampler()."
            )
        lengths = self._chunks(tickets).whole
        frames = int(lengths.min() if self.config.collate == "crop" else lengths.max())
        frames = self._pipeline.catalog.padded(frames)
        if len(planned := {ticket.frames for ticket in tickets}) == 1:
            frames = planned.pop() or frames  # The parts of a split batch keep its length.
        bare = [
            ({k: v for k, v in item.items() if k != _TICKET}, item[_TICKET].origins)
            for item in items
        ]
        chunks = self._chunks(tickets, np.full(len(tickets), frames))
        batch = self._pipeline.assembler.collate(bare, chunks, self._allocator())
        return self._for_sending(as_tensors(batch))

    def batch_sampler(
        self, *, rank: int | None = None, world_size: int | None = None
    ) -> BatchSampler:
        """This rank's batches of the plan. It follows the dataset's epoch, and can set it.

        Args:
            rank: This process's number, if not the dataset's.
            world_size: The number of processes, if not the dataset's.
        """
        return BatchSampler(self, rank, world_size)
