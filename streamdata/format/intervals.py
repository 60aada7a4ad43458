"""Intervals with speakers and texts, as a `Timed` field and two columns of the index.

A row holds the number of its speaker in `<field>_labels`, and its own in `<field>_texts`. Those
are JSON lists.
"""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamdata.format.fields import Field, Timed

LABELLED = Timed("int32", (2,), intervals=True, optional=True)


class Interval(NamedTuple):
    start: float
    end: float
    speaker: str = ""
    text: str = ""


def stored(name: str, intervals: Iterable[Interval]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The value of the field `name`, and the sample's meta."""
    rows = sorted(intervals)
    numbers = {speaker: at for at, speaker in enumerate(sorted({row.speaker for row in rows}))}
    values = [(numbers[row.speaker], at) for at, row in enumerate(rows)]
    value = {
        "values": np.array(values, np.int32).reshape(-1, 2),
        "intervals": np.array([row[:2] for row in rows], np.float64).reshape(-1, 2),
    }
    texts = [row.text for row in rows]
    return value, {
        f"{name}_labels": json.dumps(list(numbers), ensure_ascii=False),
        f"{name}_texts": json.dumps(texts, ensure_ascii=False) if any(texts) else None,
    }


def is_labelled(name: str, field: Field, index: pa.Table) -> bool:
    is_alike = isinstance(field, Timed) and field.intervals and field.shape == LABELLED.shape
    return is_alike and {f"{name}_labels", f"{name}_texts"} <= set(index.column_names)


def lists_in(column: pa.ChunkedArray) -> list[list[str] | None]:
    """Each sample's labels or texts, or None where it has none."""
    return [json.loads(cell) if cell else None for cell in column.to_pylist()]
