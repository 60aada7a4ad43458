"""Where the groups of a coded column lie, for every sample."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdata.codecs import GROUP, Codec
from streamdata.format import Column, index
from streamdata.format.columns import parse_groups


@dataclass(frozen=True)
class GroupTable:
    """Groups are numbered through all samples, so that one search finds those of many chunks."""

    codecs: tuple[Codec, ...]  # Packs that are read as one may differ in codec.
    # For each sample:
    codec: np.ndarray  # its place in `codecs`; -1 if the sample is stored raw, or lacks the column
    first: np.ndarray  # the number of its first group
    header: np.ndarray  # the bytes of its file before that group
    # For each group, and for the end of the last: the rows and bytes of all groups before it.
    row_edges: np.ndarray
    byte_edges: np.ndarray
    checksums: np.ndarray  # for each group
    # If any sample lies in place: each group's start in its source file, and its bytes there.
    spans: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def read(cls, stored: index.IndexFile, column: Column, rows: np.ndarray) -> Self:
        """From the index, checked against `rows`, each sample's count."""
        assert column.codec
        cells, sizes = stored.column(column.groups_column), stored.integers(column.bytes_column)
        try:
            counts, groups = parse_cells(cells, GROUP)
        except ValueError:
            raise stored.malformed(f"{column.groups_column!r} does not list groups") from None
        ends = _edges(counts)
        row_edges, byte_edges = _edges(groups["rows"]), _edges(groups["bytes"])
        present = cells.is_valid().to_numpy(zero_copy_only=False)
        header = np.maximum(sizes, 0) - np.diff(byte_edges[ends])
        if (
            not (groups["rows"].all() and groups["bytes"].all())
            or (np.diff(row_edges[ends]) != rows).any()
            or (header < 0).any()
            or (present != (sizes >= 0)).any()
        ):
            raise stored.malformed(f"the groups of {column.name!r} do not add up to its samples")
        codec, checksums = np.where(present, 0, -1).astype(np.int16), groups["checksum"].copy()
        return cls((column.codec,), codec, ends[:-1], header, row_edges, byte_edges, checksums)

    @classmethod
    def of_raw(cls, samples: int) -> Self:
        """For samples that have no groups."""
        zeros, edges = np.broadcast_to(np.int64(0), samples), np.zeros(1, np.int64)
        no_codec = np.broadcast_to(np.int16(-1), samples)
        return cls((), no_codec, zeros, zeros, edges, edges, np.zeros(0, np.uint32))

    @classmethod
    def of_arrays(cls, codecs: tuple[Codec, ...], arrays: Mapping[str, np.ndarray]) -> Self:
        """From all that a `GroupJoiner` gave, end to end."""
        own = {name: array for name, array in arrays.items() if not name.startswith("span_")}
        spans = (arrays["span_starts"], arrays["span_sizes"]) if "span_starts" in arrays else None
        return cls(codecs, **own, spans=spans)

    def covering(self, samples: Any, starts: Any, stops: Any) -> tuple[np.ndarray, np.ndarray]:
        """The range of groups that holds rows `starts..stops`, which must exist, of each sample."""
        rows_before = self.row_edges[self.first[samples]]
        low = np.searchsorted(self.row_edges, rows_before + starts, side="right") - 1
        high = np.searchsorted(self.row_edges, rows_before + stops, side="left")
        high = np.minimum(high, len(self.checksums))  # A raw sample's rows reach beyond them.
        return np.where(starts < stops, np.minimum(low, high), high), high

    def byte_in_file(self, samples: Any, groups: Any) -> np.ndarray:
        """Where these groups begin in the files of their samples."""
        return self.header[samples] + self.byte_edges[groups] - self.byte_edges[self.first[samples]]

    def groups_of(self, sample: int, rows: int) -> np.ndarray:
        """The groups of a sample that has this many rows, as the index lists them."""
        low, high = map(int, self.covering(sample, 0, rows))
        groups = np.empty(high - low, GROUP)
        groups["rows"] = np.diff(self.row_edges[low : high + 1])
        groups["bytes"] = np.diff(self.byte_edges[low : high + 1])
        groups["checksum"] = self.checksums[low:high]
        return groups


class GroupJoiner:
    """Turns tables, one after another, into the parts of one that has all their samples."""

    def __init__(self, codecs: tuple[Codec, ...], has_spans: bool) -> None:
        self._codecs, self._has_spans = codecs, has_spans
        self._groups = self._rows = self._bytes = self._tables = 0

    def arrays(self, table: GroupTable) -> dict[str, np.ndarray]:
        places = np.array([*map(self._codecs.index, table.codecs), -1], np.int16)
        skip = min(self._tables, 1)  # Its first edge is the last of the table before.
        arrays = {
            "codec": places[table.codec],
            "first": table.first + self._groups,
            "header": table.header,
            "row_edges": table.row_edges[skip:] + self._rows,
            "byte_edges": table.byte_edges[skip:] + self._bytes,
            "checksums": table.checksums,
        }
        if self._has_spans:
            none = (np.zeros(len(table.checksums), dtype) for dtype in (np.int64, np.uint32))
            arrays["span_starts"], arrays["span_sizes"] = table.spans or none
        self._groups, self._tables = self._groups + len(table.checksums), self._tables + 1
        self._rows += int(table.row_edges[-1])
        self._bytes += int(table.byte_edges[-1])
        return arrays


def parse_cells(cells: pa.Array, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """How many groups each sample has, and all groups end to end."""
    if cells.type != pa.large_string():
        raise ValueError("it is not text")
    counts, rest = np.divmod(index.numbers(pc.binary_length(cells)), dtype.itemsize * 4 // 3)
    if rest.any():
        raise ValueError("a group is cut short")
    given = cells.drop_null()
    as_one_list = pa.LargeListArray.from_arrays([0, len(given)], given)
    text = pc.binary_join(as_one_list, pa.scalar("", pa.large_string()))[0].as_buffer()
    return counts, parse_groups(memoryview(text), dtype)


def _edges(sizes: Any) -> np.ndarray:
    """0, and then the running sums."""
    edges = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, dtype=np.int64, out=edges[1:])
    return edges
