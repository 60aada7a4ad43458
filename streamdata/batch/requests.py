"""The two ways to ask for rows."""

from typing import Any, NamedTuple

import numpy as np


class RowRequest(NamedTuple):
    """Some stored rows of a column, for each chunk of a batch. Arrays have a value for each chunk.

    Rows that a sample lacks are left out. So to skip a chunk, make its range empty.

    Attributes:
        column: A field's name; or one of its parts, such as `words.valid`.
        samples: Whose rows, by their numbers among the selected samples.
        starts: The first row.
        stops: One past the last. By default, that is the sample's end.
        picks: `[B, n]`: rows that may skip and repeat, in place of a range. `starts` and `stops`
            are then not used.
        pack: Another pack, from `Selection.open`, whose samples are meant.
    """

    column: str
    samples: np.ndarray
    starts: Any = 0
    stops: Any = None
    picks: np.ndarray | None = None
    pack: Any = None


class Margin(NamedTuple):
    """How far beyond a chunk a stage looks: seconds `before` and `after` it, and `rows` more."""

    before: float = 0
    after: float = 0
    rows: int = 0

    def plus(self, other: "Margin") -> "Margin":
        return Margin(self.before + other.before, self.after + other.after, self.rows + other.rows)

    def in_rows(self, rate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        before = np.ceil(self.before * rate).astype(np.int64) + self.rows
        after = np.ceil(self.after * rate).astype(np.int64) + self.rows
        return before, after
