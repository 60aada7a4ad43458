"""Where the workers of a stock DataLoader begin. Their parent posts it for each pass."""

from typing import NamedTuple

from streamdata.loading.workers.shared_memory import SharedValue
from streamdata.planning.state import Place


class Mark(NamedTuple):
    place: Place
    stays: bool = False  # A worker that goes round again, unasked, serves the same epoch.
    serial: int = 0
    resumed: Place | None = None  # where workers go on instead, from states of their own


class Bookmark:
    def __init__(self, mark: Mark) -> None:
        self._shared, self._posted = SharedValue(mark), mark
        # In a worker: where its pass began, and how many batches it has made since.
        self.start, self.turns = mark.place, 0
        self._serial: int | None = None  # of the mark that it took last
        self._resumes = False

    def read(self) -> Mark:
        return self._shared.get()

    def post(self, place: Place, stays: bool) -> None:
        self.start, mark = place, Mark(place, stays, self._posted.serial + 1)
        self._posted = self._shared.change(lambda old: mark._replace(resumed=old.resumed))

    def begin(self) -> None:
        """In a worker, as it begins a pass."""
        if self._resumes:
            self._resumes, self._serial = False, -1
            return
        mark = self._shared.change(lambda mark: mark._replace(resumed=None))
        if self._serial is None and mark.serial != self._posted.serial:
            mark = self._posted  # Another pass has begun while this worker was starting.
        again = mark.serial == self._serial
        self.start = _later(self.start, 0 if mark.stays else 1) if again else mark.place
        self._serial, self.turns = mark.serial, 0

    def resume(self, place: Place, turns: int) -> None:
        """In a worker that has loaded its state. If that pass is over, the next follows at once."""

        def resumed(mark: Mark) -> Mark:
            following = mark.place if mark.stays else _later(place, 1)
            return mark._replace(place=following, resumed=place)

        self._shared.change(resumed)
        self.start, self.turns, self._resumes = place, turns, True


def _later(place: Place, epochs: int) -> Place:
    return Place(place.epoch + epochs, steady=place.steady)
