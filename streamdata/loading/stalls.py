"""A warning that says what the loader is waiting for, once no batch has come for a minute."""

import os
import sys
import sysconfig
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from typing import Self

from streamdata.reading import downloads, finding

PATIENCE = 60.0  # seconds
_LOOKS = 12  # in that time


class Watch:
    """Warns from a thread of its own while its block waits, and again whenever that time doubles.

    `awaited` says what for. The time between `pause` and `resume` is the user's, and doesn't count.
    """

    def __init__(self, awaited: Callable[[], str]) -> None:
        self._awaited, self._done, self._process = awaited, threading.Event(), os.getpid()
        self._since: float | None = time.monotonic()
        self._thread = threading.Thread(target=self._look, name="streamdata-watch", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        # An abandoned pass may be collected anywhere: in a fork, at exit, or on that very thread.
        if os.getpid() == self._process and not sys.is_finalizing():
            self._done.set()
            if threading.current_thread() is not self._thread:
                self._thread.join()

    def pause(self) -> None:
        self._since = None

    def resume(self) -> None:
        self._since = time.monotonic()

    def _look(self) -> None:
        watched, limit = None, PATIENCE
        while not self._done.wait(PATIENCE / _LOOKS):
            if (since := self._since) != watched:
                watched, limit = since, PATIENCE
            if since is not None and (seconds := time.monotonic() - since) >= limit:
                limit = 2 * seconds
                warnings.warn(
                    f"No batch has come for {seconds:.0f} s. The loader is waiting for "
                    f"{self._awaited()}.",
                    stacklevel=1,
                )


def activity(thread: int | None) -> str:
    """What a thread is held up by: a store, or else the code that it runs."""
    frame = sys._current_frames().get(thread or 0)
    if frame is None:
        return "a free thread"
    library = sysconfig.get_path("stdlib")
    calls = [
        (call.f_code, line)
        for call, line in traceback.walk_stack(frame)
        if "-packages" in call.f_code.co_filename or not call.f_code.co_filename.startswith(library)
    ]
    code, line = calls[0]
    if code.co_filename == finding.__file__ and (asked := downloads.unanswered()):
        path, seconds = asked[0]
        more = f", and {len(asked) - 1:,} more requests" * (len(asked) > 1)
        return f"{path}, which was asked for {seconds:.0f} s ago{more}"
    return f"{code.co_qualname}, at line {line} of {code.co_filename}"
