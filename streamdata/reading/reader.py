"""Where rows lie: from a request to the byte ranges that hold its rows."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamdata.array_tools import ranks_within
from streamdata.batch.requests import RowRequest
from streamdata.format import Column, index
from streamdata.format.checksums import BLOCK
from streamdata.layouts.locations import Locations, source_of
from streamdata.reading.checksums import Checksums
from streamdata.reading.files import DataFiles, Ranges
from streamdata.reading.range_merging import GAP_BYTES
from streamdata.storage import File
from streamdata.storage.kept import Kept
from streamdata.storage.sources import SourceFiles


class Runs(NamedTuple):
    """Stretches of consecutive rows that exist. A range is one run, and picks may be many."""

    chunks: np.ndarray  # the chunk that each is for
    samples: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    of_picks: np.ndarray | None = None  # `[B, n]`: the run that holds each picked row

    def only(self, chosen: np.ndarray) -> "Runs":
        """With the others made empty."""
        return self._replace(stops=np.where(chosen, self.stops, self.starts))


class Groups(NamedTuple):
    """The groups that hold some runs of coded rows, run by run."""

    runs: np.ndarray  # the run that each is for
    numbers: np.ndarray  # in the column's `GroupTable`
    ranges: Ranges
    spans: Ranges | None  # in source files, if any sample lies in place. The others have file -1.


def row_shapes(kept: Kept, table: pa.Table, column: Column) -> np.ndarray:
    """As `index.row_shapes`."""
    return kept.array(("shapes", column.name), lambda at: index.row_shapes(table[at], column))


class RowReader:
    """Finds the rows of one pack, or of several joined. `table` is their index.

    Given `files`, it adds its own to those, so that one buffer can fetch from several readers.
    """

    def __init__(
        self,
        columns: Mapping[str, Column],
        locations: Locations,
        table: pa.Table,
        files: DataFiles | None = None,
        kept: Kept | None = None,
    ) -> None:
        self.kept = kept = kept if kept and kept.key else Kept(None, len(table))
        self.columns, self.ids = columns, index.whole(table["sample_id"])
        self.files = DataFiles() if files is None else files
        self.extents, self.groups = dict(locations.extents), locations.groups
        if before := len(self.files):
            for name, (file, *rest) in self.extents.items():
                moved = np.where(file < 0, file, file + before)
                self.extents[name] = type(self.extents[name])(moved, *rest)
        self.files.extend(locations.files)
        self.shapes = {name: row_shapes(kept, table, c) for name, c in columns.items() if c.varies}
        self._row_bytes = {name: c.row_bytes for name, c in columns.items() if not c.varies}

    @cached_property
    def checksums(self) -> Checksums:
        return self._new_checksums(shared=False)

    def share_checksums(self) -> None:
        """With the other ranks and workers on this machine, so that a block is checked once."""
        self.checksums = self._new_checksums(shared=True)

    def _new_checksums(self, shared: bool) -> Checksums:
        sizes = {name: partial(self._raw_bytes, name) for name in self.columns}
        return Checksums(self.files, self.ids, self.extents, sizes, self.kept, shared)

    def checksum_files(self) -> set[File]:
        """The shards' own indexes, of which checks read each once for a machine."""
        used = [self.extents[name].file[self._raw_bytes(name) > 0] for name in self.columns]
        files = (self.files[number].checksums for number in np.unique(np.concatenate(used)))
        return {file for file in files if file}

    def _raw_bytes(self, name: str, samples: slice = slice(None)) -> np.ndarray:
        sizes = self.extents[name].rows[samples] * self.row_bytes(name, samples)
        return sizes * (self.groups[name].codec[samples] < 0) if name in self.groups else sizes

    def mean_row_bytes(self, name: str) -> float:
        if name in self._row_bytes:
            return self._row_bytes[name]
        sums = self.kept.array(("row bytes", name), lambda at: self.row_bytes(name, at).sum())
        return sums.sum() / len(self.ids)

    def row_shape(self, name: str, sample: int) -> tuple[int, ...]:
        if name in self.shapes:
            return tuple(self.shapes[name][sample].tolist())
        return self.columns[name].shape

    def row_bytes(self, name: str, samples: np.ndarray | slice = slice(None)) -> Any:
        """The decoded size of a row: one number, or one for each sample if the column varies."""
        if name in self._row_bytes:
            return self._row_bytes[name]
        values = self.shapes[name][samples].prod(axis=1, dtype=np.int64)
        return values * self.columns[name].dtype.itemsize

    def runs(self, request: RowRequest) -> Runs:
        """Picked rows are one run while the gaps between them are not worth a request."""
        name, samples, starts, stops, picks, _ = request
        chunks, rows = np.arange(len(samples)), self.extents[name].rows[samples]
        if picks is None:
            stops = rows if stops is None else np.maximum(np.minimum(stops, rows), 0)
            starts = np.minimum(np.maximum(starts, 0), stops, dtype=np.int64)
            return Runs(chunks, samples, starts, stops)
        # Coded rows come in groups, and one that holds no picked row must not be fetched.
        gap = GAP_BYTES // np.maximum(self.row_bytes(name, samples), 1) * (name not in self.groups)
        begins = np.ones(picks.shape, bool)
        begins[:, 1:] = np.abs(picks[:, 1:] - picks[:, :-1]) > np.reshape(gap, (-1, 1)) + 1
        firsts, flat = np.flatnonzero(begins), picks.ravel()
        chunks = firsts // picks.shape[1]
        stops = np.minimum(np.maximum.reduceat(flat, firsts) + 1, rows[chunks])
        starts = np.minimum(np.minimum.reduceat(flat, firsts), stops)
        of_picks = begins.cumsum().reshape(picks.shape) - 1
        return Runs(chunks, samples[chunks], starts, stops, of_picks)

    def raw_ranges(self, name: str, runs: Runs, blocks: bool) -> tuple[Ranges, Any]:
        """Where raw runs lie, and the bytes that come before each in its range.

        With `blocks`, the ranges are widened to the blocks that have checksums.
        """
        (files, offsets, rows), samples = self.extents[name], runs.samples
        width, offset = self.row_bytes(name, samples), offsets[samples]
        start, stop, before = runs.starts * width, runs.stops * width, 0
        if blocks:
            widened = stop > start
            before = start % BLOCK * widened
            start = start - before
            stop = np.minimum(stop + -stop % BLOCK * widened, rows[samples] * width)
        return Ranges(files[samples], offset + start, offset + stop), before

    def groups_of(self, name: str, runs: Runs) -> Groups:
        (files, offsets, _), table = self.extents[name], self.groups[name]
        low, high = table.covering(runs.samples, runs.starts, runs.stops)
        counts = (high - low) * (table.codec[runs.samples] >= 0)
        places = np.arange(len(counts)).repeat(counts)
        numbers, samples = low[places] + ranks_within(counts), runs.samples[places]
        start = offsets[samples] + table.byte_in_file(samples, numbers)
        stop = start + (table.byte_edges[numbers + 1] - table.byte_edges[numbers])
        spans = None
        if table.spans:
            source = self.extents[source_of(name)]
            first = source.offset[samples] + table.spans[0][numbers]
            spans = Ranges(source.file[samples], first, first + table.spans[1][numbers])
        return Groups(places, numbers, Ranges(files[samples], start, stop), spans)

    def source_url(self, name: str, sample: int) -> str | None:
        """The file in which a sample's packets lie, if they lie in place."""
        source = self.extents.get(source_of(name))
        if source is None or source.file[sample] < 0:
            return None
        store, volume = self.files[source.file[sample]][:2]
        assert isinstance(store, SourceFiles)
        return store.urls[store.number_at(volume, source.offset.item(sample))].as_py()

    def locate(
        self, request: RowRequest, blocks: bool = False, *, only_sources: bool = False
    ) -> list[tuple[Ranges, np.ndarray]]:
        """All bytes that a request needs, and the chunk that needs each range."""
        name = request.column
        if only_sources and source_of(name) not in self.extents:
            return []
        runs = self.runs(request)
        if name not in self.groups:
            return [(self.raw_ranges(name, runs, blocks)[0], runs.chunks)]
        groups = self.groups_of(name, runs)
        in_place = [(groups.spans, runs.chunks[groups.runs])] if groups.spans else []
        if only_sources:
            return in_place
        raw = runs.only(self.groups[name].codec[runs.samples] < 0)
        return [
            (groups.ranges, runs.chunks[groups.runs]),
            (self.raw_ranges(name, raw, blocks)[0], runs.chunks),
            *in_place,
        ]

    def source_bytes(self, name: str) -> np.ndarray:
        """For each sample, how much of its source file its groups span."""
        table, samples = self.groups.get(name), np.arange(len(self.ids))
        if not (table and table.spans and len(table.checksums)):
            return 0 * samples
        low, high = table.covering(samples, 0, self.extents[name].rows)
        before = np.append(0, table.spans[1].cumsum(dtype=np.int64))
        return before[high] - before[low]

    def stored_bytes(self) -> int:
        """Of all samples and columns, in the pack and in source files."""
        samples = np.arange(len(self.ids))
        ranges = (self.locate_whole(name, samples) for name in self.columns)
        in_place = sum(int(self.source_bytes(name).sum()) for name in self.columns)
        return sum(int((stop - start).sum()) for _, start, stop in ranges) + in_place

    def locate_whole(self, name: str, samples: np.ndarray) -> Ranges:
        """All that the pack stores of these samples. For a coded column, that is a file."""
        file, offset, rows = (array[samples] for array in self.extents[name])
        sizes = rows * self.row_bytes(name, samples)
        if table := self.groups.get(name):
            coded = table.byte_in_file(samples, table.covering(samples, 0, rows)[1])
            sizes = np.where(table.codec[samples] >= 0, coded, sizes)
        return Ranges(file, offset, offset + sizes)
