"""Where a batch's time goes."""

import time
from collections import defaultdict

Report = defaultdict[str, float]  # seconds and counts, by name


class Stopwatch:
    def __init__(self, report: Report) -> None:
        self._report, self._last = report, time.perf_counter()

    def lap(self, timer: str) -> None:
        """Count the time since the last lap under `timer`."""
        now = time.perf_counter()
        self._report[timer] += now - self._last
        self._last = now

    def aside(self, timer: str, seconds: float) -> None:
        """Count a part of the running lap under another timer."""
        self._report[timer] += seconds
        self._last += seconds
