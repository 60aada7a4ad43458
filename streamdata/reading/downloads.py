"""Requests for byte ranges, run side by side."""

import os
import threading
import time
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import numpy as np

from streamdata.layouts.locations import DataFile

CONNECTIONS = 64
IN_FLIGHT_BYTES = 64 << 20  # Beyond this, requests only slow down those that are needed first.


class Downloads:
    """Threads that run requests in the order given. Closing gives up those that are left."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(CONNECTIONS, "streamdata-fetch")
        self._closed = threading.Event()
        self._turn, self._room, self._in_flight = threading.Lock(), threading.Condition(), 0
        self.running: dict[int, tuple[float, DataFile, int]] = {}  # by thread: when, what, where
        _OPEN.add(self)

    def request(self, data: DataFile, start: int, out: np.ndarray) -> Future[None]:
        return self._threads.submit(self._download, data, start, out)

    def _download(self, data: DataFile, start: int, out: np.ndarray) -> None:
        with self._turn, self._room:
            self._room.wait_for(lambda: self._in_flight < IN_FLIGHT_BYTES)
            self._in_flight += len(out)
        self.running[threading.get_ident()] = time.monotonic(), data, start
        try:
            if not self._closed.is_set():
                data.store.read(data.file, start, start + len(out), out, self._closed)
        finally:
            del self.running[threading.get_ident()]
            with self._room:
                self._in_flight -= len(out)
                self._room.notify()

    def close(self) -> None:
        self._closed.set()
        self._threads.shutdown(cancel_futures=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def unanswered() -> list[tuple[str, float]]:
    """The file and the age in seconds of each running request of this process, oldest first."""
    running = [one for downloads in list(_OPEN) for one in downloads.running.copy().values()]
    running.sort(key=lambda one: one[0])
    return [(data.path_at(start), time.monotonic() - since) for since, data, start in running]


def _close_all() -> None:
    for downloads in list(_OPEN):
        downloads.close()


# Python joins a pool's threads before `atexit` runs, so an abandoned pass could delay the exit.
_OPEN: weakref.WeakSet[Downloads] = weakref.WeakSet()
threading._register_atexit(_close_all)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=_OPEN.clear)
