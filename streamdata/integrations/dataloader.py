"""Following the passes of a stock DataLoader from the process that iterates it.

Workers read ahead, so they can't tell a look at one batch from a pass that was broken off, nor
which batches have arrived. Only the DataLoader's caller can, and torch has no hook there. So
`DataLoader.__iter__` is wrapped. Over anybody else's dataset, it returns what it always did.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from streamdata.integrations.callers import asked_by

_DEPTH, _WIDTH = 6, 1024  # how far to look for a stream inside other datasets


class Follower:
    """A dataset or a batch sampler that wants to know what its DataLoader hands over."""

    def _follow(self, loader: DataLoader[Any], begin: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """The batches of a pass, which `begin` starts."""
        raise NotImplementedError


def followers_in(dataset: Any) -> list[Follower]:
    """The dataset itself, or those that it wraps, as a `wds.DataPipeline` does."""
    if not isinstance(dataset, Follower | IterableDataset):
        return []
    return list(dict.fromkeys(_search(dataset, _DEPTH)))


def _search(value: Any, depth: int) -> Iterator[Follower]:
    if isinstance(value, Follower):
        yield value
    elif depth and isinstance(value, IterableDataset | dict | list | tuple):
        parts = vars(value) if isinstance(value, IterableDataset) else value
        for part in itertools.islice(parts.values() if isinstance(parts, dict) else parts, _WIDTH):
            yield from _search(part, depth - 1)


def _wrap(kind: type[DataLoader[Any]]) -> None:
    original = kind.__iter__

    @functools.wraps(original)
    def iterate(loader: DataLoader[Any]) -> Iterator[Any]:
        begin: Callable[[], Iterator[Any]] = functools.partial(original, loader)
        for follower in followers_in(loader.batch_sampler) or followers_in(loader.dataset):
            begin = functools.partial(follower._follow, loader, begin)
        return begin()

    setattr(kind, "__iter__", iterate)  # noqa: B010


_wrap(DataLoader)
with contextlib.suppress(ImportError):
    from torchdata.stateful_dataloader import StatefulDataLoader

    _wrap(StatefulDataLoader)


def torchdata_asks() -> bool:
    return asked_by().startswith("torchdata.")


def workers_are_alive(batches: Any) -> bool:
    return all(worker.is_alive() for worker in batches._workers)


def stop_workers(batches: Any) -> None:
    """Ends a DataLoader's workers now, though a traceback may keep its iterator alive."""
    with contextlib.suppress(RuntimeError):  # Torch reports a killed worker from a signal handler.
        batches._shutdown_workers()
