"""Mapping a function over items in threads, and working ahead in one."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from threading import Thread
from typing import Generic, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], *, threads: int = 8, bar: str = ""
) -> Iterable[Result]:
    """`work(item)` for each item, in order. `bar` is the unit of a progress bar, if one is wanted.

    Unlike an executor's `map`, this works only a few items ahead of the caller, and its threads
    are daemons, so Ctrl-C does not wait for a large file.
    """
    results = _results(work, items, min(threads, len(items)))
    return tqdm(results, total=len(items), unit=bar, leave=False, disable=None) if bar else results


def _results(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Iterator[Result]:
    tasks: SimpleQueue[tuple[Item, Future[Result]] | None] = SimpleQueue()

    def serve() -> None:
        for item, future in iter(tasks.get, None):
            try:
                if future.set_running_or_notify_cancel():
                    future.set_result(work(item))
            except BaseException as error:
                future.set_exception(error)

    def submit(item: Item) -> Future[Result]:
        future: Future[Result] = Future()
        tasks.put((item, future))
        return future

    waiting = map(submit, items)
    submitted = deque(itertools.islice(waiting, 2 * threads))
    try:
        for _ in range(threads):
            Thread(target=serve, name="streamdata-map", daemon=True).start()
        while submitted:
            yield submitted.popleft().result()
            submitted.extend(itertools.islice(waiting, 1))
    finally:
        for future in submitted:
            future.cancel()
        for _ in range(threads):
            tasks.put(None)


class Ahead(Generic[Result]):
    """The results of some calls, in order. From the second on, a thread makes each beforehand."""

    def __init__(self, calls: Iterable[Callable[[], Result]], name: str) -> None:
        self._calls, self._thread = iter(calls), ThreadPoolExecutor(1, name)
        self._first = next(self._calls, None)
        self._next: Future[Result] | None = None

    @property
    def has_more(self) -> bool:
        return bool(self._first or self._next)

    @property
    def is_ready(self) -> bool:
        """Whether `take` would return at once."""
        return bool(self._next and self._next.done() and not self._next.exception())

    def take(self) -> Result:
        result = self._next.result() if self._next else self._first()  # type: ignore[misc]
        call = next(self._calls, None)
        self._first, self._next = None, self._thread.submit(call) if call else None
        return result

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
