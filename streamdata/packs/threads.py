"""Going through many files at once."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS = 8


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], unit: str, *, progress: bool
) -> Iterator[Result]:
    """Results in order. The threads are daemons, so Ctrl-C does not wait for a large file."""

    def run(item: Item, future: Future[Result]) -> None:
        try:
            future.set_result(work(item))
        except BaseException as error:
            future.set_exception(error)

    def start(item: Item) -> Future[Result]:
        future: Future[Result] = Future()
        Thread(target=run, args=(item, future), name="streamdata-files", daemon=True).start()
        return future

    waiting = map(start, items)
    running = deque(itertools.islice(waiting, THREADS))
    with tqdm(total=len(items), unit=unit, leave=False, disable=None if progress else True) as bar:
        while running:
            yield running.popleft().result()
            running.extend(itertools.islice(waiting, 1))
            bar.update()
