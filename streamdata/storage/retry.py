"""Sees a request through: backoff, stall detection, hedging, a deadline and cancellation."""

import random
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from time import monotonic, sleep
from typing import Generic, NamedTuple, TypeVar

from streamdata.errors import StorageError
from streamdata.lru import Lru
from streamdata.storage.attempts import TICK, Attempt, Refused, Suspect, Transient, Unreachable
from streamdata.storage.files import missing, redact
from streamdata.storage.process import PerProcess

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 5.0
_SUSPECT_TRIES = 11  # About two seconds of pauses.
_FIRST_CONTACT = 30.0  # The most time given to a store that has never answered.
_STALL = 10.0
_MAX_HEDGES = 6
_MAX_CREDIT = 8.0


class _Pace:
    """How long reads have been taking, and so which of them straggle.

    Hedging a read costs one credit, returned unless it proves needless; every read earns a
    twentieth. So when all reads slow down together, hedging soon stops.
    """

    def __init__(self) -> None:
        self._seconds: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=64))
        self._credit = _MAX_CREDIT

    def record(self, size: int, seconds: float) -> None:
        self._recent(size).append(seconds)
        self.earn(0.05)

    def earn(self, credit: float) -> None:
        self._credit = min(_MAX_CREDIT, self._credit + credit)

    def spend(self) -> bool:
        affordable = self._credit >= 1
        self._credit -= affordable
        return affordable

    def is_late(self, size: int, waited: float, silent: float) -> bool:
        if waited < 0.25:
            return False
        recent = sorted(self._recent(size))
        if len(recent) < 8:  # With little to compare with, only silence counts.
            return min(waited, silent) > 1.0
        return waited > 4 * recent[len(recent) * 9 // 10]

    def _recent(self, size: int) -> deque[float]:
        return self._seconds[(size >> 16).bit_length() // 2]  # Sizes within a factor of four.


_paces = PerProcess(lambda: Lru[str, _Pace](256))


class _Racer(NamedTuple, Generic[T]):
    attempt: Attempt[T]
    started: float


class Retrier:
    """Runs the requests of one store, and counts them.

    Stores that name the same `server` share one allowance of hedges.
    """

    def __init__(self, timeout: float, server: str) -> None:
        self.timeout = timeout
        self.counts: PerProcess[Counter[str]] = PerProcess(Counter)
        self._server = server
        self._random = PerProcess(random.Random)  # The global one belongs to the user's seed.
        self._answered = False

    def run(
        self,
        action: str,
        path: str,
        begin: Callable[[bool], Attempt[T]],
        *,
        size: int | None = None,
        cancel: threading.Event | None = None,
        timeout: float | None = None,
    ) -> T:
        """The result of the first attempt from `begin(is_hedge)` that succeeds.

        Only reads, which give their expected `size`, are hedged.
        """
        started = monotonic()
        limit = timeout or self.timeout
        stall = limit / 3 if size is None else min(_STALL, limit / 4)
        pause, suspects = _FIRST_PAUSE, 0
        try:
            while True:
                allowed = limit if self._answered else min(limit, _FIRST_CONTACT)
                left = started + allowed - monotonic()
                try:
                    result = self._race(begin, size, min(stall, max(left, TICK)), cancel)
                    self._answered = True
                    return result
                except TimeoutError:
                    failure = Transient("the store went silent")
                    stall *= 2  # It may only be slow.
                except Transient as error:
                    failure = type(error)(str(error))  # Without the frames, which hold buffers.
                doubtful = isinstance(failure, Suspect) or (
                    isinstance(failure, Unreachable) and not self._answered
                )
                suspects = suspects + 1 if doubtful else 0
                wait = pause * self._random.value.uniform(0.5, 1)
                if suspects >= _SUSPECT_TRIES or monotonic() + wait >= started + allowed:
                    raise Refused(self._last_words(failure, monotonic() - started))
                (cancel.wait if cancel else sleep)(wait)
                pause = min(1.5 * pause, _LONGEST_PAUSE, max(limit / 10, _FIRST_PAUSE))
                self.counts.value["retries"] += 1
        except FileNotFoundError:
            self._answered = True
            raise missing(path) from None
        except Refused as error:
            raise StorageError(f"Can't {action} {path}: {redact(str(error))}") from None

    def _last_words(self, failure: Transient, seconds: float) -> str:
        reason = str(failure).rstrip(".")
        if isinstance(failure, Suspect):
            return f"{reason}."
        advice = (
            "Check the store and the network; a larger timeout= waits out longer outages."
            if self._answered
            else "Check the URL, the endpoint, the credentials and the network."
        )
        return f"{reason}. Gave up after {seconds:.1f} s. {advice}"

    def _race(
        self,
        begin: Callable[[bool], Attempt[T]],
        size: int | None,
        stall: float,
        cancel: threading.Event | None,
    ) -> T:
        """Steps an attempt, and its hedges, in turn until one returns or all have failed."""
        counts, pace = self.counts.value, _paces.value.get(self._server, _Pace)
        counts["requests"] += 1
        first = _Racer(begin(False), monotonic())
        racers, hedges, heard = deque([first]), 0, first.started
        ticks = 0  # Since the last start. Unlike the clock, they stop while the process is held up.
        try:
            while cancel is None or not cancel.is_set():
                racer = racers[0]
                try:
                    if next(racer.attempt):
                        heard = monotonic()
                    elif monotonic() - heard > stall:
                        raise TimeoutError
                except StopIteration as finished:
                    if size is not None:
                        pace.record(size, monotonic() - racer.started)
                    if racer is first:
                        hedges = 0  # They were needless, and are not paid back.
                    return finished.value
                except Transient:
                    racers.popleft().attempt.close()
                    if not racers:
                        raise
                    continue
                racers.rotate()
                ticks += 1
                if size is None or hedges == _MAX_HEDGES:
                    continue
                silent = monotonic() - heard
                waited = min(ticks * TICK, silent) if hedges else ticks * TICK
                if pace.is_late(size, waited, silent) and (hedges or pace.spend()):
                    counts.update(("requests", "hedges"))
                    racers.appendleft(_Racer(begin(True), monotonic()))
                    hedges, ticks = hedges + 1, 0
            raise Refused("it was cancelled.")
        finally:
            pace.earn(min(hedges, 1))
            for racer in racers:
                racer.attempt.close()
