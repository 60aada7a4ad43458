"""One sample that a `Scanner` has read: its columns as rows, or as the files of a copied pack."""

import contextlib
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from streamdata.batch.requests import RowRequest
from streamdata.codecs import CodedFile, Copy
from streamdata.codecs.base import PacketGroup, Tally
from streamdata.errors import DamageError
from streamdata.format import Record
from streamdata.format.columns import parse_groups
from streamdata.levels import LevelMeter
from streamdata.reading.decoding import group_error
from streamdata.reading.reader import RowReader
from streamdata.reading.source import source_for
from streamdata.spool import Spool

_FETCHED_BYTES = 16 << 20  # of a source file at a time


def groups_in_place(reader: RowReader, name: str, sample: int) -> Iterator[tuple[int, memoryview]]:
    """The row count and the bytes of each group, joined with its packets, and checked."""
    table, samples = reader.groups[name], np.array([sample])
    groups = reader.groups_of(name, reader.runs(RowRequest(name, samples)))
    assert groups.spans
    turns = np.diff((groups.spans.stop - groups.spans.start).cumsum() // _FETCHED_BYTES)
    for numbers in np.split(groups.numbers, np.flatnonzero(turns) + 1):
        edges = table.row_edges[numbers[0] : numbers[-1] + 2] - table.row_edges[table.first[sample]]
        request = RowRequest(name, samples, edges[0], edges[-1])
        source = source_for(reader, [request], "raise")
        fetched = source.groups(reader, name, reader.runs(request), [])
        for number, rows in zip(numbers.tolist(), np.diff(edges).tolist(), strict=True):
            try:
                yield rows, fetched.whole(number)
            except DamageError as cause:
                raise group_error(reader, name, sample, number, cause) from None


class StoredSample:
    def __init__(self, reader: RowReader, sample: int, record: Record) -> None:
        self._reader, self._sample, self.record = reader, sample, record
        self._tally: Tally = defaultdict(float)

    def row_shape(self, name: str) -> tuple[int, ...]:
        return self._reader.row_shape(name, self._sample)

    def is_in_place(self, name: str) -> bool:
        return self._reader.source_url(name, self._sample) is not None

    def _groups(self, name: str) -> Iterator[tuple[int, memoryview]]:
        if self.is_in_place(name):
            yield from groups_in_place(self._reader, name, self._sample)
            return
        at, file = self._reader.groups[name].header[self._sample], self.record.arrays[name]
        listed = parse_groups(self.record.row[self._reader.columns[name].groups_column])
        for rows, size, _ in listed.tolist():
            yield rows, file[at : at + size].data
            at += size

    def array(self, name: str) -> np.ndarray:
        """All rows."""
        column, shape = self._reader.columns[name], self.row_shape(name)
        if not column.codec:
            return self.record.arrays[name]
        parts = [np.empty((0, *shape), column.dtype)]
        for number, (count, data) in enumerate(self._groups(name)):
            with self._naming(name, number):
                parts.append(column.codec.decode(data, column.dtype, (count, *shape), self._tally))
        return np.concatenate(parts)

    def rows(self, name: str, picks: np.ndarray | None) -> Iterator[np.ndarray]:
        """All rows, or these, which may repeat but not fall. Only those are decoded."""
        column, shape = self._reader.columns[name], self.row_shape(name)
        picks = np.arange(self._reader.extents[name].rows[self._sample]) if picks is None else picks
        if not column.codec:
            yield from map(self.record.arrays[name].__getitem__, picks)
            return
        first = 0
        for number, (count, data) in enumerate(self._groups(name)):
            own = picks[slice(*picks.searchsorted([first, first + count]))] - first
            wanted, repeats = (one.tolist() for one in np.unique(own, return_counts=True))
            with self._naming(name, number):
                form = column.dtype, (count, *shape)
                blocks = (
                    column.codec.decode_some(data, *form, wanted, self._tally) if wanted else ()
                )
                for row, times in zip(itertools.chain.from_iterable(blocks), repeats, strict=True):
                    yield from itertools.repeat(row, times)
            first += count

    def copied(self, name: str) -> CodedFile:
        """What the codec copy would have stored of a column that lies in place."""
        column, shape = self._reader.columns[name], self.row_shape(name)
        assert column.codec
        if isinstance(column.codec, Copy):
            return self._mp4(name)
        meter, codec = LevelMeter(), column.codec

        def measured() -> Iterator[tuple[int, bytes]]:
            for number, (count, data) in enumerate(self._groups(name)):
                with self._naming(name, number):
                    meter.add(codec.decode(data, column.dtype, (count, *shape), self._tally))
                yield count, bytes(data)

        file = CodedFile.of(b"", measured(), shape)
        return dataclasses.replace(file, version=3, levels=meter.levels())

    def _mp4(self, name: str) -> CodedFile:
        from streamdata.codecs.video import group_header, mp4

        spool, edges, groups = Spool(), [0], list[PacketGroup]()
        for number, (count, data) in enumerate(self._groups(name)):
            with self._naming(name, number):
                header, start = group_header.parse(data)
            spool.add(data[start:])
            edges.append(spool.size)
            groups.append(PacketGroup(count, header, range(number, number + 1)))

        def read(first: int, stop: int) -> bytes:
            return spool.read(edges[first], edges[stop] - edges[first])

        description = self.record.arrays[name][: self._reader.groups[name].header[self._sample]]
        fps = self.record.row["source_fps"]
        return mp4.write(description.tobytes(), groups, read, fps, self.row_shape(name))

    @contextlib.contextmanager
    def _naming(self, name: str, number: int) -> Iterator[None]:
        try:
            yield
        except DamageError as cause:
            group = self._reader.groups[name].first[self._sample] + number
            raise group_error(self._reader, name, self._sample, group, cause) from None
