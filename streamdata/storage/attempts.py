"""One try at a request, as a generator that never blocks for much longer than a tick.

It yields whether it made progress, returns the result, and is abandoned by closing it. So the
calling thread alone can watch the clock, race two tries, and be sure that the loser has stopped.
"""

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeVar

T = TypeVar("T")
Attempt = Generator[bool, None, T]

TICK = 0.05


class Transient(Exception):
    """A failure that may pass. The message says what happened."""


class Suspect(Transient):
    """A failure that is permanent if it comes several times in a row."""


class Unreachable(Transient):
    """An outage if the store has answered before, and otherwise most likely a wrong setting."""


class Refused(Exception):
    """A failure that another try would only repeat. The message says what to check."""


def _await(future: "concurrent.futures.Future[T]") -> Attempt[T]:
    try:
        while not concurrent.futures.wait([future], TICK).done:
            yield False
        return future.result()
    finally:
        future.cancel()


def on_loop(work: Coroutine[Any, Any, T]) -> Attempt[T]:
    """Runs a coroutine on fsspec's event loop. Closing the attempt cancels it."""
    from fsspec.asyn import get_loop

    return _await(asyncio.run_coroutine_threadsafe(work, get_loop()))


def in_thread(work: Callable[[], T]) -> Attempt[T]:
    """Runs a blocking call in a thread that ends with it. An abandoned result is dropped."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="streamdata-request", daemon=True).start()
    return _await(future)
