"""Which packet each row of a copied video shows, and the groups that hold a stretch of rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamdata.codecs.video.group_header import TICKS, first_row
from streamdata.media import rates
from streamdata.media.packets import NO_TIME, Packets

_MOST_TICKS = 2**31 - 1


class TimelineError(Exception):
    """Its text continues "the video can't be copied:"."""


class ExcerptGroup(NamedTuple):
    """One group of an excerpt."""

    rows: int
    packets: range
    times: np.ndarray  # of those, in ticks from the first of the rows
    borrowed: int


def shown_packets(packets: Packets, starts: np.ndarray) -> np.ndarray:
    """The packets that a player shows, in its order. It can't decode what precedes `starts`."""
    if not len(starts):
        raise TimelineError("it has no key frame")
    times, first = packets.table["time"], int(starts[0])
    if (times[first:] == NO_TIME).any():
        raise TimelineError("its frames have no timestamps of their own")
    is_shown = ~packets.table["is_hidden"] & (times >= times[first])
    shown = first + np.flatnonzero(is_shown[first:])
    shown = shown[times[shown].argsort(kind="stable")]
    if not len(shown):
        raise TimelineError("it shows no frame")
    return shown[np.append(True, np.diff(times[shown]) > 0)]  # FFmpeg drops a repeated time too.


class PacketTimeline:
    """`frames` rows at `fps`, of which the first is at `start` on the file's clock.

    A group serves the rows from its key frame's to the next one's. Where groups are open, the last
    of those are stored after that next key frame. The group then borrows the packets up to them,
    and so decodes by itself. `starts` are the packets at which decoding can begin.
    """

    def __init__(self, packets: Packets, starts: np.ndarray, declared: Sequence[float]) -> None:
        self._shown = shown = shown_packets(packets, starts)
        stamps = packets.table["time"]
        self.start = stamps.item(shown[0]) * packets.tick
        times = (stamps - float(stamps[shown[0]])) * packets.tick
        end = times[shown[-1]] + packets.table["duration"][shown[-1]] * packets.tick
        if np.diff(times[shown], append=end).max() > rates.LONGEST_STILL_SECONDS:
            raise TimelineError("its timestamps jump by over a day")
        constant = rates.constant_rate(times[shown], declared)
        self.fps = constant or rates.usual_rate(times[shown])
        if end == times[shown[-1]]:
            end += 1 / self.fps
        self.frames = max(int(end * self.fps + 0.5 + 1e-6), len(shown) if constant else 1)
        if constant and self.frames == len(shown) + 1:  # Its duration is merely rounded.
            self.frames -= 1
        self.steady_frames = len(shown) if constant else 0
        self._ticks = _ticks(times, shown, self.fps, is_constant=bool(constant))
        self._first_rows = np.asarray(first_row(self._ticks[shown]))
        is_open = self._find_groups(starts)
        among = (times >= 0) & (times <= times[shown[-1]])
        self.is_plain = not is_open and bool(constant) and self.frames == len(shown) == among.sum()

    def _find_groups(self, starts: np.ndarray) -> bool:
        shown, ticks = self._shown, self._ticks
        owners = starts.searchsorted(shown, "right") - 1  # by the order of decoding
        # A frame that is shown before its own key frame is served by the group before.
        is_key_shown = np.isin(starts, shown)
        leads = is_key_shown[owners] & (ticks[shown] < ticks[starts[owners]])
        owners -= leads
        if (np.diff(owners) < 0).any():
            raise TimelineError("its frames are shown in another order than their groups")
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        self._starts = starts[owners[firsts]]
        self._ends = np.append(starts[1:], len(ticks))[owners[firsts]]
        self._row_edges = np.minimum(np.append(self._first_rows[firsts], self.frames), self.frames)
        # A hidden frame among shown ones must not take their rows.
        is_hidden = np.ones(len(ticks), bool)
        is_hidden[shown] = False
        hidden = np.flatnonzero(is_hidden & (ticks >= 0) & (ticks < self.frames * TICKS))
        own_group = np.maximum(self._starts.searchsorted(hidden, "right") - 1, 0)
        ticks[hidden] = ticks[shown[firsts[own_group]]] - 1
        if np.diff(self._row_edges).max() * TICKS > _MOST_TICKS // 2:
            raise TimelineError("it has a group of over 4 million frames")
        return bool(leads.any())

    def groups(self, first: int, stop: int) -> Iterator[ExcerptGroup]:
        """Those that serve rows `first..stop`. This takes no longer in a long video."""
        edges = self._row_edges
        for group in range(edges.searchsorted(first, "right") - 1, edges.searchsorted(stop)):
            low, high = max(edges.item(group), first), min(edges.item(group + 1), stop)
            if low == high:
                continue
            places = self._first_rows.searchsorted([low, high - 1], "right")
            end = int(self._shown[places[0] - 1 : places[1]].max()) + 1
            borrowed = max(end - self._ends.item(group), 0) if high < stop else 0
            end = max(end, self._ends.item(group)) if high < stop else end
            own = range(self._starts.item(group), end)
            times = (self._ticks[own.start : end] - low * TICKS).clip(-_MOST_TICKS, _MOST_TICKS)
            yield ExcerptGroup(high - low, own, times, borrowed)


def _ticks(times: np.ndarray, shown: np.ndarray, fps: float, *, is_constant: bool) -> np.ndarray:
    """Each packet's time in `TICKS`. Those of the shown ones rise."""
    ticks = np.floor((times * (fps * TICKS) + 1e-4).clip(-(2**60), 2**60)).astype(np.int64)
    numbers = np.arange(len(shown))
    if is_constant:
        ranks = times.argsort(kind="stable").argsort()
        before, after = times < 0, times > times[shown[-1]]
        ticks[before] = (ranks[before] - before.sum()) * TICKS
        ticks[after] = (ranks[after] - (~after).sum() + len(shown)) * TICKS
        ticks[shown] = numbers * TICKS
    else:
        ticks[shown] = np.maximum.accumulate(ticks[shown] - numbers) + numbers
    return ticks
