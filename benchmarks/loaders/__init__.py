"""What contenders run, each in a process of its own.

A contender is a generator. It yields the amount of work in each batch that it delivers, and a
dict of facts at the end of each epoch.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Work = Iterator[int | dict[str, float]]


def frames(batch: dict[str, Any]) -> int:
    if not (batch["faces"].is_contiguous() and batch["audio"].is_contiguous()):
        raise ValueError("A batch holds a lazy view, which does not count as delivered.")
    return batch["scored"].numel()


def epochs(loader: Iterable[Any], amount: Callable[[Any], int] = frames) -> Work:
    for _ in itertools.count():
        yield from map(amount, loader)
        yield {}
