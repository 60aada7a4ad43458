"""What every way of cutting offers."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from streamdata.array_tools import in_pieces, ranks_within
from streamdata.batch.records import CHUNK
from streamdata.config.settings import Config
from streamdata.planning.lengths import Lengths

_PIECE = 1 << 16


class Cut:
    """Turns rows into chunks. A row is what is selected and drawn: a sample, or else a span.

    `counts` says how many chunks a row gives, and `chunks` gives any of them by its number,
    whatever else is asked for with it. A subclass overrides `counts` and `place`.
    """

    longest: int  # No chunk has more frames.
    whole_samples = False
    single_frames = False  # Then items have no time axis.
    overlaps = False  # Two chunks of one draw may score the same frame.
    buckets = True  # whether chunks may be sorted by length

    # Where rows are not samples: the sample of each, and the columns that they add to its own.
    samples: np.ndarray | slice = slice(None)
    columns = pa.table({})
    inputs: tuple[np.ndarray, ...] = ()  # what else decides the chunks, for a saved state

    # Advice, for errors and warnings.
    leaves_out = ""  # why some frames are in no chunk, if so
    to_shorten = "Lower window"
    for_less_context = "Raise window, or lower context"

    def __init__(self, lengths: Lengths) -> None:
        self._config, self._table = lengths.config, lengths.table
        self.frames = lengths.frames  # of each row
        self.reads = self.field_to_read(lengths.config)

    # Cutting

    def counts(self, rows: np.ndarray, draws: np.ndarray, epoch: int) -> np.ndarray:
        """How many chunks each of these draws gives. By default one, unless it has no frames."""
        return np.minimum(self.frames[rows], 1)

    def place(self, chunks: np.ndarray, numbers: np.ndarray, epoch: int) -> None:
        """Narrow each chunk, which so far covers its row, to the one of that number."""

    def chunks(
        self, rows: np.ndarray, draws: np.ndarray, numbers: np.ndarray, epoch: int
    ) -> np.ndarray:
        """For each of these draws, the chunk of that number."""
        chunks = np.zeros(len(rows), CHUNK)
        chunks["sample"], chunks["draw"] = rows, draws
        chunks["end"] = self.frames[rows]
        self.place(chunks, numbers, epoch)
        if self._config.score == "all":
            chunks["begin"] = chunks["start"]
        return chunks

    def all_chunks(self, rows: np.ndarray, draws: np.ndarray, epoch: int) -> np.ndarray:
        """Every chunk of each of these draws, in their order."""
        counts = self.counts(rows, draws, epoch)
        chunks = np.empty(counts.sum(dtype=np.int64), CHUNK)
        size = max(_PIECE * len(rows) // max(len(chunks), 1), 1)
        ends = np.cumsum(np.add.reduceat(counts, np.arange(0, len(rows), size), dtype=np.int64))
        pieces = np.split(chunks, ends[:-1])

        def fill(at: slice) -> None:
            each = np.repeat(rows[at], counts[at]), np.repeat(draws[at], counts[at])
            made = self.chunks(*each, ranks_within(counts[at]), epoch)
            pieces[at.start // size].view(np.int32)[:] = made.view(np.int32)  # quicker than records

        in_pieces(fill, len(rows), size)
        return chunks

    def estimates(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row, its chunks in an average epoch, and about how long they are."""
        rows = np.arange(len(self.frames))
        return self.counts(rows, 0 * rows, 0), np.clip(self.frames, 1, self.longest)

    # Rows

    def units(self) -> tuple[np.ndarray, np.ndarray]:
        """What weighted sampling draws: `[rows, kinds]` counts of units, and the odds of each kind.

        A unit is a whole row. With `single_frames` it is a chunk, and they are numbered by kind.
        """
        return np.minimum(self.frames, 1)[:, None], np.ones(1)

    def row_of(self, chunks: np.ndarray) -> np.ndarray:
        """The row that each chunk was cut from."""
        return chunks["sample"]

    def rows(self, names: Iterable[object]) -> pa.Table:
        """The rows as a table, which has at least those of these columns that exist."""
        return self._table

    # Cuts whose frames depend on the data

    @staticmethod
    def field_to_read(config: Config) -> str | None:
        """`reads`: the field that `settle` needs. With one, a chunk reads its whole sample."""
        return None

    def settle(
        self, chunks: np.ndarray, values: np.ndarray, damaged: np.ndarray, epoch: int
    ) -> np.ndarray:
        """The planned chunks with their real frames. It is called only if the cut `reads`.

        `values` is `[B, frames]`: that field of each chunk's whole sample, padded with zeros. It is
        all zeros for a sample that lacks the field, and for a chunk that is `damaged`.
        """
        return chunks
