"""Checking raw rows against the checksums of their blocks, which each shard's own index lists.

The processes on a machine share one table, with each block's checksum and the stamp of the copy
that last matched it. So a shard's index is parsed once, and a local block is hashed once for a run.
Every download has a new stamp, and so is always checked.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import xxhash

from streamdata.array_tools import greatest, ranks_within
from streamdata.batch import memory
from streamdata.errors import DamageError
from streamdata.format.checksums import BLOCK, DIGITS
from streamdata.layouts.locations import DataFile, Extents
from streamdata.layouts.shards import read_shard_index
from streamdata.reading.files import DataFiles, Ranges
from streamdata.reading.finding import Located
from streamdata.storage.kept import Kept
from streamdata.storage.machine_memory import MachineMemory
from streamdata.storage.process import PerProcess

_ENTRY = np.dtype([("checksum", np.uint64), ("stamp", np.uint32)])
_INDEXES_AT_ONCE = 16


class Checksums:
    """`sizes` gives, for each column, the raw bytes of some samples.

    Unless it is `shared` on the machine, the table holds no descriptor, and leaves no file.
    """

    def __init__(
        self,
        files: DataFiles,
        ids: pa.Array,
        extents: Mapping[str, Extents],
        sizes: Mapping[str, Callable[[slice], np.ndarray]],
        kept: Kept,
        shared: bool,
    ) -> None:
        self._files, self._ids, self._extents, self._kept = files, ids, extents, kept
        listed = np.array([*(data.checksums is not None for data in files), False])

        def counts(column: str, at: slice) -> np.ndarray:
            return -(-sizes[column](at) // BLOCK) * listed[extents[column].file[at]]

        # For each column that has checksums: its first block, and each sample's first from there.
        self._firsts: dict[str, int] = {}
        self._edges: dict[str, np.ndarray] = {}
        blocks = 0
        name = xxhash.xxh3_128(repr([(data.path, data.file.digest) for data in files]).encode())
        for column in sizes:
            if kept.first(("has blocks", column), partial(counts, column)) is not None:
                self._edges[column] = kept.edges(("blocks", column), partial(counts, column))
                self._firsts[column], blocks = blocks, blocks + int(self._edges[column][-1])
                name.update(f"{kept.key} {column}".encode())
                for numbers in () if kept.key else (*extents[column], self._edges[column]):
                    name.update(np.ascontiguousarray(numbers).data)
        room = blocks * _ENTRY.itemsize
        self._memory = MachineMemory(name.hexdigest() if shared else None, room) if room else None
        self._loading = PerProcess(threading.Lock)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_table"}

    def covers(self, column: str) -> bool:
        return column in self._edges

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        assert self._memory
        edge = len(self._memory.bytes) // _ENTRY.itemsize * 8
        return self._memory.bytes[:edge].view(np.uint64), self._memory.bytes[edge:].view(np.uint32)

    def check(
        self, column: str, samples: np.ndarray, ranges: Ranges, located: Located
    ) -> dict[int, DamageError]:
        """An error for each of these ranges of whole blocks that has a wrong one, by its place."""
        (expected, stamps), edges = self._table, self._edges[column]
        first = edges[samples] + (ranges.start - self._extents[column].offset[samples]) // BLOCK
        counts = np.minimum(-((ranges.start - ranges.stop) // BLOCK), edges[samples + 1] - first)
        if greatest(counts) > 1:
            counts = np.maximum(counts, 0)
            places, within = np.arange(len(counts)).repeat(counts), ranks_within(counts)
        else:
            places, within = np.flatnonzero(counts > 0), np.zeros((), np.int64)
        blocks = first[places] + (within + self._firsts[column])
        unchecked = np.flatnonzero(stamps[blocks] != located.stamps[places])
        if not len(unchecked):
            return {}

        skipped = np.broadcast_to(within * BLOCK, blocks.shape)[unchecked]
        places, blocks = places[unchecked], blocks[unchecked]
        if (unknown := expected[blocks] == 0).any():
            self._load(column, ranges.file[places[unknown]], blocks[unknown])
        sizes = np.minimum((ranges.stop - ranges.start)[places] - skipped, BLOCK)
        is_intact = _hashes(located.addresses[places] + skipped, sizes) == expected[blocks]
        stamps[blocks[is_intact]] = located.stamps[places[is_intact]]
        return {at: self._mismatch(column, samples[at]) for at in places[~is_intact].tolist()}

    def _mismatch(self, column: str, sample: int) -> DamageError:
        data = self._files[self._extents[column].file[sample]]
        return DamageError(
            f"{column!r} of sample {self._ids[sample].as_py()!r} in {data.path} does not match its "
            "checksum. Run `streamdata verify --repair`, or restore the shard."
        )

    def _load(self, column: str, files: np.ndarray, blocks: np.ndarray) -> None:
        """Read the indexes of the shards that these blocks lie in."""
        with self._loading.value, ThreadPoolExecutor(_INDEXES_AT_ONCE, "streamdata-sums") as pool:
            still_unknown = np.unique(files[self._table[0][blocks] == 0]).tolist()
            list(pool.map(self._load_shard, (self._files[number] for number in still_unknown)))

    def _load_shard(self, data: DataFile) -> None:
        assert data.checksums
        rows = read_shard_index(data.store, data.checksums)
        try:
            sums = {row["sample_id"]: row["@checksums"] for row in rows}
            for column, first, stop in self._runs_by_shard[data.store.url, data.checksums.name]:
                edges, ids = (
                    self._edges[column][first : stop + 1],
                    self._ids[first:stop].to_pylist(),
                )
                stored = dict(data.stored_as).get(column, column)
                texts = [sums[sample_id][stored] for sample_id in ids]
                if (np.diff(edges) * DIGITS != list(map(len, texts))).any():
                    raise ValueError
                found = np.frombuffer(bytes.fromhex("".join(texts)), ">u8")
                self._table[0][self._firsts[column] :][edges[0] : edges[-1]] = found
        except (KeyError, TypeError, ValueError):
            raise DamageError(
                f"The index of {data.path} lacks its checksums. Run `streamdata verify --repair`."
            ) from None

    @cached_property
    def _runs_by_shard(self) -> dict[tuple[str, str], list[tuple[str, int, int]]]:
        """Each shard's columns, and the stretches of samples that it holds of them."""
        runs = defaultdict(list)
        for column, edges in self._edges.items():
            firsts = self._kept.array(("runs", column), partial(self._run_firsts, column)).tolist()
            for first, stop in zip(firsts, [*firsts[1:], len(self._ids)], strict=True):
                data = self._files[self._extents[column].file[first]]
                if edges[stop] > edges[first] and data.checksums:
                    runs[data.store.url, data.checksums.name].append((column, first, stop))
        return runs

    def _run_firsts(self, column: str, at: slice) -> np.ndarray:
        has_blocks = np.diff(self._edges[column][at.start : at.stop + 1]) > 0
        file = np.where(has_blocks, self._extents[column].file[at], -1)
        return at.start + np.flatnonzero(np.diff(file, prepend=-2))


def _hashes(addresses: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Of blocks in memory. One that several chunks share is hashed once."""
    addresses, firsts, repeats = np.unique(addresses, return_index=True, return_inverse=True)
    ranges = map(slice, addresses.tolist(), (addresses + sizes[firsts]).tolist())
    blocks = map(memory.pieces(1).data.__getitem__, ranges)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, blocks), np.uint64, len(firsts))[repeats]
