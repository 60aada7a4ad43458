"""A stretch of one sample, in seconds: the stored rows of each kind of field."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from streamdata.batch.requests import RowRequest
from streamdata.errors import ConfigError
from streamdata.format import Audio, Field, Frames, Ragged, Timed
from streamdata.reading.reader import RowReader
from streamdata.reading.source import RowSource, source_for


class Stretch(NamedTuple):
    start: float
    end: float
    row: Mapping[str, Any]  # the sample's, in the index

    @classmethod
    def of(cls, start: float | None, end: float | None, row: Mapping[str, Any]) -> Self | None:
        """None for the whole sample."""
        if start is None and end is None:
            return None
        stretch = cls(start or 0, math.inf if end is None else end, row)
        if not 0 <= stretch.start <= stretch.end or stretch.start == math.inf:
            raise ConfigError(
                f"start is {start} and end is {end}. Give seconds, from 0 and in order."
            )
        return stretch

    def rows(self, rate: float | None) -> tuple[int, int]:
        """On a regular clock. Halves go up, as they do for `spans`."""
        if not rate:
            raise ConfigError(
                f"Sample {self.row['sample_id']!r} has no frame rate, so it can't be cut in "
                "seconds. Read it whole."
            )
        first, stop = (math.floor(min(time * rate + 0.5 + 1e-6, 2**62)) for time in self[:2])
        return first, stop


def read_stretch(
    reader: RowReader,
    fields: Mapping[str, Field],
    sample: int,
    stretch: Stretch | None,
    verify: bool,
) -> dict[str, list[np.ndarray]]:
    """Each field's arrays, as `Field.decode` takes them."""
    requests = {
        column.name: RowRequest(column.name, np.array([sample]))
        for name, field in fields.items()
        for column in field.columns(name)
    }
    later = set()  # The data says which of their rows are wanted.
    for name, field in fields.items() if stretch else ():
        assert stretch
        if isinstance(field, Frames | Audio | Ragged):
            is_sound = isinstance(field, Audio)
            rate = (
                getattr(field, "rate", None)
                or stretch.row[f"{name}_rate" if is_sound else "source_fps"]
            )
            column = field.columns(name)[-1]
            first, stop = stretch.rows(rate)
            first = min(first, reader.extents[column.name].rows.item(sample) - column.extra)
            requests[column.name] = requests[column.name]._replace(
                starts=first, stops=stop + column.extra
            )
        later |= {name} if isinstance(field, Timed | Ragged) else set()
    if not requests:
        return {}
    known = [request for name, request in requests.items() if name not in later]
    source = source_for(reader, known, "raise" if verify else "ignore")
    found = {}
    for name, field in fields.items():
        parts = [source.arrays(requests[column.name])[0] for column in field.columns(name)[1:]]
        if stretch and isinstance(field, Timed):
            found[name] = _timed(source, requests[name], stretch, *parts)
        elif stretch and isinstance(field, Ragged):
            (offsets,) = parts
            request = requests[name]._replace(starts=offsets[0], stops=offsets[-1])
            found[name] = [source.arrays(request)[0], offsets - offsets[0]]
        else:
            found[name] = [source.arrays(requests[name])[0], *parts]
    return found


def _timed(
    source: RowSource, request: RowRequest, stretch: Stretch, clock: np.ndarray, valid: np.ndarray
) -> list[np.ndarray]:
    starts, ends = clock.T if clock.ndim > 1 else (clock, clock)
    rows = np.flatnonzero(
        (starts < stretch.end) & ((ends > stretch.start) | (starts >= stretch.start))
    )
    request = request._replace(picks=rows[None]) if len(rows) else request._replace(stops=0)
    return [source.arrays(request)[0], clock[rows], valid[rows]]
