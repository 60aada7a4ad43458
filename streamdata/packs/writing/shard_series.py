"""Cutting a run of records into shards."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from streamdata.format import Record, Schema, checksums, index
from streamdata.format.manifest import MAX_JSON_BYTES, FileEntry, LayoutName, Shard
from streamdata.layouts import tar
from streamdata.packs.writing.file_names import shard_name
from streamdata.packs.writing.index_assembly import location_columns
from streamdata.packs.writing.shard_writer import MAX_SAMPLES, ShardWriter, WrittenShard, read_shard
from streamdata.storage import Store

Then = Callable[[WrittenShard], object]

# Bytes of meta, headers and checksums in a shard, so that its own index can be read back.
_MAX_DESCRIBED = MAX_JSON_BYTES // 4


@dataclass(frozen=True)
class PackTarget:
    """Where new shards go, and in what form. Side shards hold only `side_fields`."""

    store: Store
    schema: Schema
    layouts: Sequence[LayoutName]
    generation: int
    shard_size: int
    side_fields: Sequence[str] | None = None

    @cached_property
    def max_columns(self) -> int:
        """How many public columns the index has room for."""
        return index.MAX_COLUMNS - len(location_columns(self.schema, self.layouts))

    def shard(self, unit: int, number: int) -> Shard:
        side = self.side_fields is not None
        name = shard_name(self.generation, unit, number, side=side)
        fields = list(self.schema if self.side_fields is None else self.side_fields)
        return Shard(name=name, samples=0, fields=fields, side=side)

    def create(self, unit: int, number: int) -> ShardWriter:
        return ShardWriter(self.store, self.shard(unit, number), self.schema, self.layouts)

    def read(self, shard: Shard, files: Mapping[str, FileEntry]) -> WrittenShard:
        return read_shard(self.store, shard, files, self.schema, self.layouts)


class Flusher:
    """Runs one task at a time beside the caller. Unlike a pool's, its thread never delays exit."""

    def __init__(self) -> None:
        self._idle = threading.Event()
        self._idle.set()
        self._error: BaseException | None = None

    def start(self, task: Callable[[], object]) -> None:
        self._idle.clear()
        threading.Thread(
            target=self._run, args=[task], name="streamdata-flush", daemon=True
        ).start()

    def _run(self, task: Callable[[], object]) -> None:
        try:
            task()
        except BaseException as error:
            self._error = error
        finally:
            self._idle.set()

    def wait(self) -> None:
        self._idle.wait()

    def check(self) -> None:
        """Wait for the task, and raise what it raised."""
        self.wait()
        error, self._error = self._error, None
        if error:
            raise error


class ShardSeries:
    """Writes records into shards of bounded size. A full one is flushed while the next fills."""

    def __init__(
        self, target: PackTarget, flusher: Flusher, *, unit: int = 0, first: int = 0
    ) -> None:
        self._target, self._flusher, self._unit, self._number = target, flusher, unit, first
        self._open: ShardWriter | None = None
        self._size = self._described = 0

    def add(self, record: Record, then: Then) -> None:
        """If the open shard has no room, it is finished first and handed to `then`."""
        size = tar.stored_size(record)
        payload = sum(array.nbytes for array in record.arrays.values())
        described = size - payload + payload // checksums.BLOCK * checksums.DIGITS
        if self._open and (
            self._size + size > self._target.shard_size
            or self._described + described > _MAX_DESCRIBED
            or self._open.samples == MAX_SAMPLES
        ):
            self._flush(then)
        if self._open is None:
            self._open = self._target.create(self._unit, self._number)
            self._number += 1
            self._size, self._described = len(tar.END), 0
        self._open.add(record)
        self._size += size
        self._described += described

    def _flush(self, then: Then) -> None:
        self._flusher.check()  # One at a time bounds the spool, and errors come early.
        if full := self._open:
            self._open = None
            self._flusher.start(lambda: then(full.finish()))

    def finish(self, then: Then) -> None:
        self._flush(then)
        self._flusher.check()

    def discard(self) -> None:
        """Drop the open shard. One that is being flushed goes on."""
        if self._open:
            self._open.discard()
