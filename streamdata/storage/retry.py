"""Sees a request through: backoff, stall detection, hedging, a deadline and cancellation."""

import random
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from time import monotonic, sleep
from typing import Generic, TypeVar

from streamdata.errors import StorageError
from streamdata.storage.attempts import TICK, Attempt, Refused, Suspect, Transient, Unreachable
from streamdata.storage.files import missing, redact
from streamdata.storage.process import PerProcess

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 5.0
_SUSPECT_TRIES = 8  # About two seconds of pauses.
_FIRST_CONTACT = 30.0  # The most time given to a store that has never answered.
_STALL = 10.0
_MAX_RACERS = 3
_MAX_CREDIT = 8.0


class _Pace:
    """How long reads have been taking, and so which of them straggle.

    A hedge costs one credit, returned if it wins; every read earns a twentieth. So when all reads
    slow down together, hedging stops after a few tries, and the usual time catches up.
    """

    def __init__(self) -> None:
        self._seconds: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=64))
        self._credit = _MAX_CREDIT

    def record(self, size: int, seconds: float) -> None:
        self._recent(size).append(seconds)
        self.earn(0.05)

    def earn(self, credit: float) -> None:
        self._credit = min(_MAX_CREDIT, self._credit + credit)

    def grants_hedge(self, size: int, waited: float, silent: float) -> bool:
        if waited < 0.25 or self._credit < 1:
            return False
        recent = sorted(self._recent(size))
        late = waited > 4 * recent[len(recent) * 9 // 10] if len(recent) >= 8 else silent > 1.0
        self._credit -= late
        return late

    def _recent(self, size: int) -> deque[float]:
        return self._seconds[(size >> 16).bit_length() // 2]  # Sizes within a factor of four.


class _Racer(Generic[T]):
    def __init__(self, attempt: Attempt[T], hedge: bool) -> None:
        self.attempt = attempt
        self.hedge = hedge
        self.started = self.heard = monotonic()
        self.ticks = 0  # Unlike the clock, these stand still while the process is held up.


class Retrier:
    """Runs the requests of one store, and counts them."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.counts: PerProcess[Counter[str]] = PerProcess(Counter)
        self._pace = PerProcess(_Pace)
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
                pause = min(2 * pause, _LONGEST_PAUSE, max(limit / 10, _FIRST_PAUSE))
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
        counts, pace = self.counts.value, self._pace.value
        counts["requests"] += 1
        racers, hedges = deque([_Racer(begin(False), hedge=False)]), 0
        newest = racers[0]
        try:
            while True:
                if cancel is not None and cancel.is_set():
                    raise Refused("it was cancelled.")
                racer = racers[0]
                try:
                    if next(racer.attempt):
                        racer.heard = monotonic()
                    elif monotonic() - racer.heard > stall:
                        raise TimeoutError
                except StopIteration as finished:
                    if size is not None:
                        pace.record(size, monotonic() - racer.started)
                    pace.earn(hedges * racer.hedge)
                    return finished.value
                except (Transient, TimeoutError):
                    racers.popleft().attempt.close()
                    if not racers:
                        raise
                    if racer.hedge:  # It failed rather than lost, so another may take its place.
                        hedges -= 1
                        pace.earn(0.9)
                        newest = max(racers, key=lambda other: other.started)
                    continue
                racer.ticks += 1
                racers.rotate()
                waited, silent = newest.ticks * TICK, monotonic() - newest.heard
                if (
                    size is not None
                    and hedges + 1 < _MAX_RACERS
                    and pace.grants_hedge(size, waited, silent)
                ):
                    hedges += 1
                    counts.update(("requests", "hedges"))
                    newest = _Racer(begin(True), hedge=True)
                    racers.appendleft(newest)
        finally:
            for racer in racers:
                racer.attempt.close()
