"""Reading whole samples back as records, a block at a time, in few large reads."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamdata.errors import DamageError
from streamdata.format import Record, Row, Schema, checksums
from streamdata.format.columns import groups_text
from streamdata.layouts.locations import DataFile
from streamdata.layouts.shards import read_shard_index
from streamdata.packs.reading import range_merging
from streamdata.packs.reading.pack import Pack
from streamdata.storage import File, Store, map_descriptor
from streamdata.threads import in_parallel

_READ_BYTES = 8 << 20  # Neighbouring ranges are read together, about this much at a time.
_KEPT_INDEXES = 16


class _Range(NamedTuple):
    file: int
    start: int
    stop: int
    sample: int
    column: str


class _Piece(NamedTuple):
    data: DataFile
    payload: np.ndarray
    sums: str


class Scanner:
    """Reads the fields of `schema` from a pack, and checks them where it has checksums.

    They come as they are stored, whatever codecs `schema` names.
    """

    def __init__(self, pack: Pack, schema: Schema) -> None:
        dropped = pack.schema.index_columns.keys() - schema.index_columns.keys()
        self._table = pack.index.drop_columns(list(dropped))
        self._reader, self._schema = pack.reader, schema
        self._sums: dict[File, dict[str, Any]] = {}

    def records(self, samples: np.ndarray) -> Iterator[Record | DamageError]:
        """Later samples are read and checked while the caller writes the earlier ones."""
        ranges, files = self._ranges(samples), self._reader.files
        runs = sorted(_runs(sorted(ranges)), key=lambda run: min(r.sample for r in run))
        wanted, pieces = {(r.sample, r.column) for r in ranges}, dict[tuple[int, str], _Piece]()

        def read(run: Sequence[_Range]) -> dict[tuple[int, str], _Piece]:
            return _read(files[run[0].file], run)

        local = all(files[run[0].file].store.is_local for run in runs)
        coming = iter(in_parallel(read, runs, threads=1 if local else 8))  # One is best for a disk.
        for at, row in enumerate(self._table.take(samples).to_pylist()):
            names = [name for name in self._schema.columns if (at, name) in wanted]
            while not all((at, name) in pieces for name in names):
                pieces |= next(coming)
            row |= self._coded_cells(int(samples[at]), names)
            yield self._record(row, {name: pieces.pop((at, name)) for name in names})

    def _coded_cells(self, sample: int, names: Sequence[str]) -> Row:
        cells: Row = {}
        for name in names:
            if table := self._reader.groups.get(name):
                column = self._reader.columns[name]
                groups = table.groups_of(sample, self._reader.extents[name].rows[sample])
                cells[column.bytes_column] = int(table.header[sample]) + int(groups["bytes"].sum())
                cells[column.groups_column] = groups_text(groups)
        return cells

    def _ranges(self, samples: np.ndarray) -> list[_Range]:
        located = {name: self._reader.locate_whole(name, samples) for name in self._schema.columns}
        return [
            _Range(file, start, stop, at, name)
            for name, ranges in located.items()
            for at, (file, start, stop) in enumerate(np.transpose(ranges).tolist())
            if file >= 0
        ]

    def _record(self, row: Row, pieces: Mapping[str, _Piece]) -> Record | DamageError:
        for name, (data, _, sums) in pieces.items():
            if data.checksums and sums != self._stored(data.store, data.checksums, row, name):
                return DamageError(
                    f"{name!r} of sample {row['sample_id']!r} in {data.path} does not match its "
                    "checksum. Run `streamdata verify --repair`."
                )
        arrays = {}
        for name, piece in pieces.items():
            column, arrays[name] = self._reader.columns[name], piece.payload
            if not column.codec:
                arrays[name] = piece.payload.view(column.dtype).reshape(column.shape_in(row))
        return Record(row, arrays, {name: piece.sums for name, piece in pieces.items()})

    def _stored(self, store: Store, file: File, row: Row, column: str) -> str | None:
        if file not in self._sums:
            if len(self._sums) == _KEPT_INDEXES:
                del self._sums[next(iter(self._sums))]
            entries = read_shard_index(store, file)
            self._sums[file] = {str(e.get("sample_id")): e.get("@checksums") for e in entries}
        sums = self._sums[file].get(row["sample_id"])
        return sums.get(column) if isinstance(sums, dict) else None


def _runs(ranges: Sequence[_Range]) -> list[Sequence[_Range]]:
    """Sorted ranges, in the groups that are read at once."""
    files, starts, stops = np.array([one[:3] for one in ranges], np.int64).reshape(-1, 3).T
    starts, stops = range_merging.places(files, starts), range_merging.places(files, stops)
    new_piece = np.flatnonzero(np.diff(starts // _READ_BYTES)) + 1
    firsts = np.union1d(range_merging.run_starts(starts, stops), new_piece).tolist()
    return [ranges[first:stop] for first, stop in itertools.pairwise([*firsts, len(ranges)])]


def _read(data: DataFile, run: Sequence[_Range]) -> dict[tuple[int, str], _Piece]:
    start, stop = run[0].start, max(wanted.stop for wanted in run)
    span, pieces = read_once(data.store, data.file, start, stop), {}
    sparse = 2 * sum(wanted.stop - wanted.start for wanted in run) < len(span)
    for wanted in run:
        payload = span[wanted.start - start : wanted.stop - start]
        payload = payload.copy() if sparse else payload  # A view would keep the gaps in memory.
        sums = checksums.block_checksums(payload)
        pieces[wanted.sample, wanted.column] = _Piece(data, payload, sums)
    return pieces


def read_once(store: Store, file: File, start: int, stop: int) -> np.ndarray:
    """Bytes that are not wanted again. The store's own map would keep each page resident."""
    data = store.read(file, start, stop)
    if not store.is_local:
        return data
    with store.open(file.name) as stream:
        return map_descriptor(stream.fileno(), stop - start, offset=start)
