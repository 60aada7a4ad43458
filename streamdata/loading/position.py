"""How far a stream has come, and where its next pass begins.

A pass counts once it hands over a second batch or meets its end. Until then it may be a peek, and
leaves no trace. Only the process that iterates keeps count: workers are told where to begin.
"""

import itertools
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from streamdata.errors import ConfigError
from streamdata.integrations import accelerate, lightning, samplers
from streamdata.integrations.webloader import ENDLESS, Chain
from streamdata.planning.state import Place
from streamdata.storage.process import PerProcess

T = TypeVar("T")


class Position(NamedTuple):
    """How far a pass has come."""

    place: Place  # after the batches that it has handed over
    number: int  # the epoch that it began in; under `with_epoch`, the passes before it
    steps: int = 0  # handed over, with those before a resume
    finished: bool = False  # It has handed over its last batch.
    waiting_in: str | None = None  # a later step that holds batches; `place` then lags behind


class Course(NamedTuple):
    """How the passes of a Stream, a Loader or a batch sampler lie in the epochs."""

    epoch_length: Callable[[Place], int]  # the steps of an epoch, before a place and after it
    steady: bool  # New epochs are planned with `steady_steps`.
    chain: Chain = Chain((), 1, None)
    stays: bool = True  # After `set_epoch`, even a whole pass is followed by the same one.

    def place(self, epoch: int, step: int = 0) -> Place:
        return Place(epoch, step=step, steady=self.steady)

    def epoch(self, position: Position) -> int:
        """What `epoch` and `set_epoch` call its pass."""
        return position.number if self.chain.limit else position.place.epoch

    def last_epoch(self, position: Position) -> int:
        first = min(position.number, position.place.epoch)
        return ENDLESS if self.chain.limit else first + self.chain.epochs - 1

    def start(self, number: int, step: int = 0) -> Position:
        """Where `set_epoch` makes a pass begin."""
        chain = self.chain
        if not chain.limit:
            return Position(self.place(number, step), number, chain.length(step))
        if not chain.is_one_for_one:  # Where that pass would begin can't be known without reading.
            return Position(self.place(number), number, step)
        left = number * chain.limit + step
        for epoch in itertools.count():
            steps = self.epoch_length(self.place(epoch))
            if left <= steps or not steps:
                break
            left -= steps
        return Position(self.place(epoch, min(left, steps)), number, step)

    def after(self, position: Position) -> Position:
        """Where the next pass begins, however far this one came."""
        if self.chain.limit:
            return position._replace(number=position.number + 1, steps=0, finished=False)
        return position if self.chain.epochs == ENDLESS else self.start(position.place.epoch + 1)

    def is_complete(self, position: Position) -> bool:
        if self.chain.limit:
            return position.steps >= self.chain.limit
        place = position.place
        in_last_epoch = position.steps > 0 and place.epoch >= self.last_epoch(position)
        return in_last_epoch and place.steps_taken >= self.epoch_length(place)

    def length(self, position: Position) -> int:
        """The steps of its pass, before it and after it."""
        chain, places = self.chain, [position.place]
        if chain.limit:
            return chain.limit
        if chain.epochs != ENDLESS:
            end = self.last_epoch(position) + 1
            others = set(range(end - chain.epochs, end)) - {position.place.epoch}
            places += map(self.place, others)
        return sum(chain.length(self.epoch_length(place)) for place in places)


class Progress:
    """The one owner of a stream's position. Its loaders, and its batch samplers, share it."""

    def __init__(self) -> None:
        self.is_set = False  # Somebody calls `set_epoch`, so a broken-off pass begins again.
        self._asked: tuple[int, int] | None = (0, 0)  # epoch and step, until a pass counts
        self._last = Position(Place(0), 0)  # of the latest pass that counted, or a loaded state
        self._loaded = False
        self._running: PerProcess[dict[object, Position]] = PerProcess(dict)  # the leader first

    def ask(self, epoch: int, step: int = 0) -> None:
        """What `set_epoch` does."""
        asked = _whole_number(epoch, "epoch"), _whole_number(step, "step")
        # A trainer may read a batch ahead before it names that batch's epoch.
        counted = None if self._loaded else self._last
        if any(at is counted or (at.number, 0) != asked for at in self._positions()):
            self._running.value = {}
        self._asked, self.is_set = asked, True

    def load(self, position: Position) -> None:
        self._last, self._loaded, self._asked, self._running.value = position, True, None, {}

    def asked_for(self) -> tuple[int, int] | None:
        """The epoch and step of a `set_epoch` that no pass has used yet."""
        return self._asked if self.is_set else None

    def upcoming(self, course: Course) -> Position:
        """Where a pass would begin now."""
        last, asked = self._last, self._asked
        if self._loaded and not (last.steps or last.place.steps_taken):  # Any plan will do.
            last = last._replace(place=course.place(last.place.epoch))
        if asked is None:
            if self._loaded:
                return course.after(last) if course.is_complete(last) else last
            if self.is_set and (course.stays or not last.finished):
                return course.start(course.epoch(last))
            return course.after(last)
        if not self.is_set and (epoch := lightning.epoch_being_fetched()):
            return course.start(epoch)  # It has resumed, and can't tell us through a stock loader.
        if self._loaded and asked in ((last.number, 0), (course.epoch(last), 0)):
            return last
        if course.chain.limit and course.is_complete(last) and asked == (last.number + 1, 0):
            return course.after(last)
        return course.start(*asked)

    def current(self, course: Course) -> Position:
        """That of the running or latest pass, or the one that was set or loaded since."""
        if running := self._positions():
            return running[0]
        return self._last if self._asked is None else self.upcoming(course)

    def length(self, course: Course) -> int:
        """The steps of the running pass, or else of the next."""
        running = self._positions()
        return course.length(running[0] if running else self.upcoming(course))

    def _positions(self) -> list[Position]:
        return list(self._running.value.values())  # A copy, as another thread may be iterating.

    def follow(
        self,
        start: Position,
        results: Iterator[T],
        after: Callable[[int], Position],
        end: Position | None = None,
    ) -> Iterator[T]:
        """Hand over a pass's results, and keep count.

        `after(n)` is its position after n results, and also at its end, unless `end` is given.
        """
        run, running, lags = object(), self._running.value, samplers.reads_ahead()

        def move(position: Position, counts: bool) -> None:
            running[run] = position
            if counts and running is self._running.value:  # Else the epoch has been set since.
                self._last, self._asked, self._loaded = position, None, False
                _forget(running, lambda other, _: other is not run)

        _forget(running, lambda _, position: position.finished)
        move(position := start, False)
        try:
            with accelerate.active_loader() as active:
                taken = 0
                for result in results:
                    before, position, taken = position, after(taken + 1), taken + 1
                    move(before if lags else position, taken - lags > 1)
                    active.end_of_dataloader = position.finished
                    yield result
                    del result  # Its memory can serve the next.
                move((end or after(taken))._replace(finished=True), True)
        finally:
            running.pop(run, None)

    def rejoin(self, course: Course, trained: int, failed: bool) -> int:
        """The step that a trainer must count from, to end its epoch with the loaded pass.

        It has `trained` so many steps, and the next may have `failed`, which is then served again.
        """
        at = self.upcoming(course)
        if trained and not at.steps:
            warnings.warn(
                f"The checkpoint was saved at step {trained}, but holds no place for this loader, "
                "so the epoch begins again.",
                stacklevel=2,
            )
        shift = course.length(course.start(at.number)) - course.length(at)
        failed = failed or (not shift and at.steps == trained + 1)
        if failed and at.place.segments and course.chain.is_one_for_one:
            ranks, workers, _ = at.place.segments[-1]
            self._last = at = Position(at.place.after(ranks, workers, -1), at.number, at.steps - 1)
        return at.steps + shift


def _forget(running: dict[object, Position], which: Callable[[object, Position], bool]) -> None:
    for run, position in list(running.items()):
        if which(run, position):
            running.pop(run, None)


def _whole_number(value: int, name: str) -> int:
    if operator.index(value) < 0:
        raise ConfigError(f"The {name} is {value}, but {name}s count from 0.")
    return operator.index(value)
