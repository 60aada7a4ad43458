"""Reading whole samples back as records, a block at a time, in few large reads."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from streamdata.codecs import Copy, SoundCopy
from streamdata.errors import DamageError
from streamdata.format import Record, Row, Schema, checksums
from streamdata.format.columns import groups_text
from streamdata.layouts.locations import DataFile
from streamdata.layouts.shards import read_shard_index
from streamdata.packs.reading.pack import Pack
from streamdata.reading import range_merging
from streamdata.storage import File, Store, map_descriptor
from streamdata.threads import in_parallel

_READ_BYTES = 8 << 20  # Neighbouring ranges are read together, about this much at a time.
_CONNECTIONS = 32


class _Range(NamedTuple):
    file: int
    start: int
    stop: int
    sample: int
    column: str


class _Piece(NamedTuple):
    file: int
    payload: np.ndarray
    sums: str


class Scanner:
    """Reads the fields of `schema` from a pack, and checks them where it has checksums.

    They come as they are stored, whatever codecs `schema` names. `samples` are all that will be
    asked for, in any order. `copies` are read in place of the pack's files of those numbers.
    """

    def __init__(
        self, pack: Pack, schema: Schema, samples: np.ndarray, copies: Mapping[int, DataFile]
    ) -> None:
        kept = Schema({name: pack.schema[name] for name in schema})
        dropped = pack.schema.index_columns.keys() - kept.index_columns.keys()
        self._table = pack.index.drop_columns(list(dropped))
        self._reader, self._schema = pack.reader, schema
        self._files = [copies.get(n, data) for n, data in enumerate(pack.reader.files)]
        self._expected = _expected_sums(pack, list(schema.columns), samples)

    def records(self, samples: np.ndarray) -> Iterator[Record | DamageError]:
        """Later samples are read and checked while the caller writes the earlier ones."""
        ranges, files = self._ranges(samples), self._files
        local = np.array([data.store.is_local for data in files], bool)
        runs = sorted(_runs(sorted(ranges), local), key=lambda run: min(r.sample for r in run))
        wanted, pieces = {(r.sample, r.column) for r in ranges}, dict[tuple[int, str], _Piece]()

        threads = 1 if local.all() else _CONNECTIONS  # On a disk, more only get in the way.
        coming = iter(
            in_parallel(lambda run: _read(files[run[0].file], run), runs, threads=threads)
        )
        for at, row in enumerate(self._table.take(samples).to_pylist()):
            names = [name for name in self._schema.columns if (at, name) in wanted]
            while not all((at, name) in pieces for name in names):
                pieces |= next(coming)
            row |= self._coded_cells(sample := int(samples[at]), names)
            yield self._record(sample, row, {name: pieces.pop((at, name)) for name in names})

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

    def _record(self, sample: int, row: Row, pieces: Mapping[str, _Piece]) -> Record | DamageError:
        for name, (number, _, sums) in pieces.items():
            data = self._reader.files[number]
            if data.checksums and _brief(sums) != self._expected[name][sample]:
                return DamageError(
                    f"{name!r} of sample {row['sample_id']!r} in {data.path} does not match its "
                    "checksum. Run `streamdata verify --repair`."
                )
        arrays = {}
        for name, piece in pieces.items():
            column, arrays[name] = self._reader.columns[name], piece.payload
            if isinstance(column.codec, Copy | SoundCopy):
                first = self._reader.groups[name].header[sample]
                if piece.payload[first : first + 1].tobytes() == b"\3":  # as such groups begin
                    row[column.private("version")] = 3
            elif not column.codec:
                arrays[name] = piece.payload.view(column.dtype).reshape(column.shape_in(row))
        return Record(row, arrays, {name: piece.sums for name, piece in pieces.items()})


def _brief(sums: object) -> int:
    return xxhash.xxh32_intdigest(ascii(sums).encode())


def _expected_sums(pack: Pack, names: Sequence[str], samples: np.ndarray) -> dict[str, np.ndarray]:
    """For each column, each sample's checksums in brief. Any order reads a shard's index once."""
    reader, expected = pack.reader, {name: np.zeros(len(pack), np.uint32) for name in names}
    owners = [(data.store, data.checksums) for data in reader.files]
    numbers = {owner: number for number, owner in enumerate(owners)}
    shard_of = np.array([*(numbers[owner] if owner[1] else -1 for owner in owners), -1])
    # Only one shard's ids are held at a time. They lie between its first and its last sample.
    firsts, lasts = np.full(len(shard_of), len(pack)), np.full(len(shard_of), -1)
    for name in names:
        shards = shard_of[reader.extents[name].file[samples]]
        np.minimum.at(firsts, shards, samples)
        np.maximum.at(lasts, shards, samples)

    def read(shard: int) -> tuple[np.ndarray, list[Row]]:
        (store, file), among = owners[shard], slice(firsts[shard], lasts[shard] + 1)
        assert file
        is_own = [shard_of[reader.extents[name].file[among]] == shard for name in names]
        return among.start + np.flatnonzero(np.any(is_own, axis=0)), read_shard_index(store, file)

    for own, rows in in_parallel(read, np.flatnonzero(lasts[:-1] >= 0).tolist()):
        positions = dict(zip(reader.ids.take(own).to_pylist(), own.tolist(), strict=True))
        for row in rows:
            sample, sums = positions.get(str(row.get("sample_id"))), row.get("@checksums")
            if sample is not None and isinstance(sums, dict):
                for name in sums.keys() & expected.keys():
                    expected[name][sample] = _brief(sums[name])
    return expected


def _runs(ranges: Sequence[_Range], local: np.ndarray) -> list[Sequence[_Range]]:
    """Sorted ranges, in the groups that are read at once. In a `local` file, gaps cost nothing."""
    files, starts, stops = np.array([one[:3] for one in ranges], np.int64).reshape(-1, 3).T
    on_disk, sizes = local[files], stops - starts
    starts = range_merging.places(files, np.where(on_disk, np.cumsum(sizes) - sizes, starts))
    new_piece = np.flatnonzero(np.diff(starts // _READ_BYTES)) + 1
    firsts = np.union1d(range_merging.run_starts(starts, starts + sizes), new_piece).tolist()
    return [ranges[first:stop] for first, stop in itertools.pairwise([*firsts, len(ranges)])]


def _read(data: DataFile, run: Sequence[_Range]) -> dict[tuple[int, str], _Piece]:
    start, stop = run[0].start, max(wanted.stop for wanted in run)
    span = read_once(data.store, data.file, start, stop)
    payloads = [span[wanted.start - start : wanted.stop - start] for wanted in run]
    if 2 * sum(map(len, payloads)) < len(span):  # Views would keep the gaps in memory.
        if data.store.is_local:  # So would a look at the map.
            with data.store.open(data.file.name) as stream:
                for at, wanted in enumerate(run):
                    stream.seek(wanted.start)
                    payloads[at] = np.frombuffer(stream.read(len(payloads[at])), np.uint8)
        else:
            payloads = [payload.copy() for payload in payloads]
    return {
        (wanted.sample, wanted.column): _Piece(wanted.file, one, checksums.block_checksums(one))
        for wanted, one in zip(run, payloads, strict=True)
    }


def read_once(store: Store, file: File, start: int, stop: int) -> np.ndarray:
    """Bytes that are not wanted again. The store's own map would keep each page resident."""
    data = store.read(file, start, stop)
    if not store.is_local:
        return data
    with store.open(file.name) as stream:
        return map_descriptor(stream.fileno(), stop - start, offset=start)
