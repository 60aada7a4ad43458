"""A text column whose value changes within a sample, as a robot's task may.

The column holds the first value. Where there are more, a second column lists all of them as JSON,
each with the stored frame at which it begins.
"""

import itertools
import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

SUFFIX = "_by_frame"


def changes_in(cells: Sequence[Any]) -> str | None:
    """The second column's cell, given a value for each frame. None if they are all the same."""
    runs = itertools.groupby(enumerate(cells), key=lambda pair: pair[1])
    changes = [next(run) for _, run in runs]
    return json.dumps(changes, ensure_ascii=False) if len(changes) > 1 else None


@lru_cache(4096)
def parse_changes(cell: str) -> tuple[list[int], list[Any]] | None:
    """The frames and the values in such a cell; None if it is somebody's own text."""
    try:
        frames, values = zip(*json.loads(cell), strict=True)
        return list(map(int, frames)), list(values)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None
