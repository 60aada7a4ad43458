"""Which columns of a table give a clip's start and end, and in what unit."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from streamdata.errors import SampleError
from streamdata.sources.readers.tables import Table, listed, name_key, shorten

SIDES = ("start", "end", "duration")
# In order of preference. A frame or a sample lasts as long as its file says.
_UNITS = {
    "seconds": ("s|secs?|seconds?", 1.0),
    "milliseconds": ("ms|msecs?|millis|milliseconds?", 1e-3),
    "microseconds": ("us|usecs?|microseconds?", 1e-6),
    "nanoseconds": ("ns|nanoseconds?", 1e-9),
    "minutes": ("mins?|minutes?", 60.0),
    "samples": ("samples?", None),
    "frames": ("frames?", None),
}
_UNIT = "|".join(spellings for spellings, _ in _UNITS.values())
_SPELLINGS = {"start": "start|begin|beg|onset", "end": "end|stop|finish", "duration": "dur(ation)?"}
_SIDE = "|".join(f"(?P<{side}>{spellings})" for side, spellings in _SPELLINGS.items())
_NAME = re.compile(
    rf"(?:t|ts|time|timestamp|seg|segment|(?P<before>frame|sample))?(?:{_SIDE}|(?P<offset>offset))"
    rf"(?:time|timestamp|timecode|ts)?(?:(?:in)?(?P<unit>{_UNIT})(?:idx|index|num|number)?)?"
)
_SIDE_WORD = re.compile(r"\b(start|begin(ning)?|onset|end|stop|offset)(ing|s|time)?\b")
_TIME_WORD = re.compile(
    rf"([se]?time(stamp|code)?s?|st|et|t[012se]|tm(in|ax)|from|to|in|out)({_UNIT})?"
)
_SPAN_WORD = re.compile(r"\b(segment|span|interval|window|range)s?\b")
_OTHER_WORD = re.compile(r"\b(of|is|has|date|year|char|token|word|byte|x|y|utc)\b")
_LIKE_TIMES = re.compile(r"[-\[( ]*\d{1,9}([-:;.,\[\]() hms]+\d+)*[\]) a-z]{0,4}")
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}")
_CLOCK = re.compile(r"(?:0 days )?(?:(\d{1,4}):)?(\d{1,4}):(\d\d?(?:[.,]\d+)?)")
_RATES = {"frames": ("fps", "frame_rate"), "samples": ("sample_rate", "sampling_rate")}


class TimeColumn(NamedTuple):
    name: str
    side: str  # or "offset", whose meaning depends on the other columns
    unit: str

    @property
    def counts(self) -> str:
        """Its unit if that is frames or samples; else empty."""
        return "" if _UNITS[self.unit][1] else self.unit


class Times(NamedTuple):
    """For each row. They are in seconds, unless `counts` names what they count."""

    starts: list[float]  # NaN where the table gives none, as are the others
    ends: list[float]
    rates: list[float]  # of what is counted
    counts: str
    problems: dict[int, str]


def time_column(name: str) -> TimeColumn | None:
    if not (match := _NAME.fullmatch(name_key(name))):
        return None
    side = next(side for side in (*SIDES, "offset") if match[side])
    return TimeColumn(name, side, _unit(match["unit"] or match["before"] or "s") or "seconds")


def _unit(word: str) -> str | None:
    return next((unit for unit, (names, _) in _UNITS.items() if re.fullmatch(names, word)), None)


def _words(title: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title[:200]).lower())


def choose_times(
    table: Table, given: Mapping[str, str], free: Collection[str]
) -> dict[str, TimeColumn]:
    """By side, from the `free` columns and those that the user has `given`, or turned off."""
    off = {name for name, value in given.items() if not value}
    named = [_with_own_unit(one, given[one.name]) for one in map(time_column, given) if one]
    named = [one for one in named if one.name not in off]
    found = [one for one in map(time_column, free) if one and one.name not in given]
    found.sort(key=lambda one: (list(_UNITS).index(one.unit), one.name not in SIDES))
    if "start" in off:
        found, off = [], off | {"end"}
    columns = [*named, *found]
    # DESED's offset follows its onset. NeMo's is where a clip begins.
    offset = "end" if any("onset" in name_key(table.titles[c.name]) for c in columns) else "start"
    columns = [c._replace(side=offset) for c in columns if c.side == "offset" and c in named] + [
        *(c for c in columns if c.side != "offset"),
        *(c._replace(side=offset) for c in found if c.side == "offset"),
    ]
    chosen: dict[str, TimeColumn] = {}
    for side in (side for side in SIDES if side not in off):
        for column in (column for column in columns if column.side == side):
            if all(column.counts == other.counts for other in chosen.values()):
                chosen.setdefault(side, column)
    # Elsewhere a duration describes the file, in whatever unit.
    is_length = (
        "start" in chosen or "audio_filepath" in table or any(c.side == "duration" for c in named)
    )
    if "end" in off or not is_length:
        chosen.pop("duration", None)
    if not ("end" in off or ("start" in chosen and len(chosen) > 1)):
        _refuse_others(table, {*free, *(c.name for c in named)}, chosen)
    return chosen


def _with_own_unit(column: TimeColumn, source: str) -> TimeColumn:
    """`start=cue_ms` is in milliseconds."""
    units = list(filter(None, map(_unit, _words(source)[::-1])))
    return column._replace(unit=units[0]) if units and column.name in SIDES else column


def _refuse_others(table: Table, free: Collection[str], chosen: Mapping[str, TimeColumn]) -> None:
    """A time that is passed over would put a label on the wrong part of a file."""
    used = {column.name for column in chosen.values()}
    names = [name for name in table.columns if name in free and name not in used]
    titles = [table.titles[n] for n in names if _looks_like_time(table, n, "start" in chosen)]
    if titles:
        side = "end" if "start" in chosen else "start"
        raise SampleError(
            f"{table.file} has {listed(titles)}, which may be times and are not understood. Say "
            f"what they are with --column {side}=NAME, or with {side}_ms, {side}_frame or "
            f"duration in place of {side}. If they are to cut nothing, give --column {side}= alone."
        )


def _looks_like_time(table: Table, name: str, has_start: bool) -> bool:
    words = " ".join(_words(table.titles[name]))
    is_length = bool(re.search(r"\b(len(gth)?|dur(ation)?)\b", words))
    if _OTHER_WORD.search(words) or (is_length and not has_start):
        return False
    cells = [cell[:40] for cell in table.text(name) if cell][:100]
    if (
        is_length
        or time_column(name)
        or _SIDE_WORD.search(words)
        or _TIME_WORD.fullmatch(name_key(name))
    ):
        alike = [cell for cell in cells if _LIKE_TIMES.fullmatch(cell) and not _DATE.match(cell)]
    elif _SPAN_WORD.search(words):  # One number would only count them.
        alike = [
            cell for cell in cells if re.match(r"[\[(]+[\d.]+, *[\d.]+[\])]|\d*\.\d+-\d", cell)
        ]
    else:  # With minutes and seconds alone, it may be a ratio or a verse.
        alike = [cell for cell in cells if _CLOCK.fullmatch(cell) and re.search(":.*[:.,]", cell)]
    return 2 * len(alike) > len(cells)


def read_times(table: Table, chosen: Mapping[str, TimeColumn]) -> Times:
    problems: dict[int, str] = {}
    absent = np.full(len(table), np.nan)
    starts, ends, lengths = (
        _values(table, chosen[side]) if side in chosen else absent for side in SIDES
    )
    for side, values in zip(SIDES, (starts, ends, lengths), strict=True):
        if side in chosen:
            name = chosen[side].name
            cells, nans = table.text(name), table.nans.get(name)
            for row in np.flatnonzero(np.isnan(values)).tolist():
                is_needed = side == "start" or (np.isnan(ends[row]) and np.isnan(lengths[row]))
                if is_needed and (cells[row] or (nans is not None and nans[row])):
                    problems.setdefault(
                        row,
                        f"{table.titles[name]} is {shorten(cells[row] or 'NaN')}. Give a time, or "
                        "leave it empty for the file's own.",
                    )
    ends = np.where(np.isnan(ends) & (lengths != 0), np.nan_to_num(starts) + lengths, ends)
    counts = next((column.counts for column in chosen.values()), "")
    rate = next((name for name in _RATES.get(counts, ()) if name in table), None)
    rates = table.numbers(rate, optional=True) if rate else absent
    return Times(starts.tolist(), ends.tolist(), rates.tolist(), counts, problems)


def _values(table: Table, column: TimeColumn) -> np.ndarray:
    """From numbers, or from times such as 1:02:03.5. What is absent is NaN."""
    cells, unit = table.text(column.name), _UNITS[column.unit][1]
    way_out = f"If it is to cut nothing, give --column {column.side}= alone."
    if column.counts or not any(":" in cell for cell in cells):
        try:
            numbers = table.numbers(column.name, optional=True)
        except SampleError as error:
            raise SampleError(f"{error} {way_out}") from None
        return numbers if unit in (None, 1) else np.round(numbers * (unit or 1), 9)
    seconds = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        if clock := _CLOCK.fullmatch(cell):
            hours, minutes, rest = clock.groups("0")
            seconds[row] = 3600 * int(hours) + 60 * int(minutes) + float(rest.replace(",", "."))
        elif re.search(r"\d", cell):
            raise SampleError(
                f"{table.where(row)}: {table.titles[column.name]} {shorten(cell)} is no time like "
                f"1:02:03.5. Write its whole column so, or as seconds. {way_out}"
            )
    return seconds
