"""Reading whole samples back as records, a block at a time, in few large reads."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamdata.errors import DamageError
from streamdata.format import Record, Schema, checksums
from streamdata.layouts.locations import DataFile
from streamdata.layouts.shards import read_shard_index
from streamdata.packs.pack import Pack
from streamdata.packs.threads import in_parallel
from streamdata.storage import File, Store, map_descriptor

_READ_BYTES = 8 << 20  # Neighbouring ranges are joined up to this size,
_GAP_BYTES = 256 << 10  # across gaps that cost less than a request.
_KEPT_INDEXES = 16


class _Range(NamedTuple):
    file: int
    start: int
    stop: int
    sample: int
    column: str


class Scanner:
    """Reads the fields of `schema` from a pack, and checks them where it has checksums."""

    def __init__(self, pack: Pack, schema: Schema) -> None:
        dropped = pack.schema.index_columns.keys() - schema.index_columns.keys()
        self._table = pack.index.drop_columns(list(dropped))
        self._reader, self._schema = pack.reader, schema
        self._sums: dict[File, dict[str, Any]] = {}

    def records(self, samples: np.ndarray) -> Iterator[Record | DamageError]:
        pieces = self._fetch(samples)
        for at, row in enumerate(self._table.take(samples).to_pylist()):
            arrays, sums, damage = {}, {}, None
            for name, column in self._schema.columns.items():
                if (at, name) in pieces:
                    data, piece = pieces.pop((at, name))
                    arrays[name], sums[name] = column.array(piece), checksums.block_checksums(piece)
                    if data.checksums and sums[name] != self._stored(data, row["sample_id"], name):
                        damage = DamageError(
                            f"{name!r} of sample {row['sample_id']!r} in {data.path} does not "
                            "match its checksum. Run `streamdata verify --repair`."
                        )
            yield damage or Record(row, arrays, sums)

    def _stored(self, data: DataFile, sample_id: str, column: str) -> str | None:
        if (file := data.checksums) is None:
            return None
        if file not in self._sums:
            if len(self._sums) == _KEPT_INDEXES:
                del self._sums[next(iter(self._sums))]
            rows = read_shard_index(data.store, file)
            self._sums[file] = {str(row.get("sample_id")): row.get("@checksums") for row in rows}
        sums = self._sums[file].get(sample_id)
        return sums.get(column) if isinstance(sums, dict) else None

    def _fetch(self, samples: np.ndarray) -> dict[tuple[int, str], tuple[DataFile, np.ndarray]]:
        """The bytes of each column of each sample that has it."""
        ranges = [
            _Range(file, start, stop, at, name)
            for name in self._schema.columns
            for at, (file, start, stop) in enumerate(
                np.transpose(self._reader.locate(name, samples)).tolist()
            )
            if file >= 0
        ]
        runs, files = list(_runs(sorted(ranges))), self._reader.files

        def read(run: Sequence[_Range]) -> list[np.ndarray]:
            return _read(files[run[0].file], run)

        local = all(files[run[0].file].store.is_local for run in runs)
        found = map(read, runs) if local else in_parallel(read, runs, "read", progress=False)
        return {
            (wanted.sample, wanted.column): (files[wanted.file], piece)
            for run, pieces in zip(runs, found, strict=True)
            for wanted, piece in zip(run, pieces, strict=True)
        }


def _runs(ranges: Sequence[_Range]) -> Iterator[list[_Range]]:
    run: list[_Range] = []
    for wanted in ranges:
        if run and (
            wanted.file != run[0].file
            or wanted.start - run[-1].stop > _GAP_BYTES
            or wanted.stop - run[0].start > _READ_BYTES
        ):
            yield run
            run = []
        run.append(wanted)
    if run:
        yield run


def _read(data: DataFile, run: Sequence[_Range]) -> list[np.ndarray]:
    start, stop = run[0].start, max(wanted.stop for wanted in run)
    span = read_once(data.store, data.file, start, stop)
    pieces = [span[wanted.start - start : wanted.stop - start] for wanted in run]
    sparse = 2 * sum(map(len, pieces)) < len(span)  # Views would keep the gaps in memory.
    return [piece.copy() for piece in pieces] if sparse else pieces


def read_once(store: Store, file: File, start: int, stop: int) -> np.ndarray:
    """Bytes that are not wanted again. The store's own map would keep each page resident."""
    data = store.read(file, start, stop)
    if not store.is_local:
        return data
    with store.open(file.name) as stream:
        return map_descriptor(stream.fileno(), stop - start, offset=start)
