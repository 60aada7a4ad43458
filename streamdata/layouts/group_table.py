"""Where the groups of a coded column lie, for every sample."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdata.codecs import GROUP, Codec
from streamdata.format import Column, index
from streamdata.format.columns import parse_groups
from streamdata.storage.shared_copies import shared_array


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
        row_edges, byte_edges, checksums = map(shared_array, (row_edges, byte_edges, checksums))
        return cls((column.codec,), codec, ends[:-1], header, row_edges, byte_edges, checksums)

    @classmethod
    def of_raw(cls, samples: int) -> Self:
        """For samples that have no groups."""
        zeros, edges = np.zeros(samples, np.int64), np.zeros(1, np.int64)
        no_codec = np.full(samples, -1, np.int16)
        return cls((), no_codec, zeros, zeros, edges, edges, np.zeros(0, np.uint32))

    @classmethod
    def joined(cls, tables: Sequence[Self]) -> Self:
        """The samples of `tables`, end to end."""
        if len(tables) == 1:
            return tables[0]
        codecs = tuple(dict.fromkeys(codec for table in tables for codec in table.codecs))
        places = [np.array([*map(codecs.index, t.codecs), -1], np.int16)[t.codec] for t in tables]
        groups_before = _edges([len(table.checksums) for table in tables])[:-1]
        spans = None
        if any(table.spans for table in tables):
            own = [t.spans or (np.zeros(len(t.checksums), np.uint32),) * 2 for t in tables]
            spans = np.concatenate([one[0] for one in own]), np.concatenate([one[1] for one in own])
        return cls(
            codecs,
            np.concatenate(places),
            np.concatenate([t.first + n for t, n in zip(tables, groups_before, strict=True)]),
            np.concatenate([table.header for table in tables]),
            _edges(np.concatenate([np.diff(table.row_edges) for table in tables])),
            _edges(np.concatenate([np.diff(table.byte_edges) for table in tables])),
            np.concatenate([table.checksums for table in tables]),
            spans,
        )

    def take(self, samples: np.ndarray) -> Self:
        codec, first, header = self.codec[samples], self.first[samples], self.header[samples]
        return dataclasses.replace(self, codec=codec, first=first, header=header)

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
