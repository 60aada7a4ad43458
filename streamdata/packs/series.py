"""Cutting a run of records into shards."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from streamdata.format import Record, Schema
from streamdata.format.manifest import Layout, Shard
from streamdata.layouts import tar
from streamdata.layouts.shards import MAX_SAMPLES, ShardWriter, WrittenShard
from streamdata.packs.draft import shard_name
from streamdata.storage import Store

_SHARDS_IN_UNIT = 10_000  # Four digits in a name, so that names sort in sample order.


class ShardSeries:
    """Writes records into shards of bounded size. A full one is flushed while the next fills."""

    def __init__(
        self,
        store: Store,
        schema: Schema,
        layouts: Sequence[Layout],
        *,
        shard_size: int,
        generation: int,
        unit: int = 0,
    ) -> None:
        self._store, self._schema, self._layouts = store, schema, layouts
        self._limit, self._generation, self._unit = shard_size, generation, unit
        self._open: ShardWriter | None = None
        self._size = 0
        self._flusher = ThreadPoolExecutor(1, "streamdata-flush")
        self._flushed: list[Future[WrittenShard]] = []

    def add(self, record: Record) -> None:
        size = tar.stored_size(record)
        if self._open and (self._size + size > self._limit or self._open.samples == MAX_SAMPLES):
            self._flush()
        if self._open is None:
            extra, number = divmod(len(self._flushed), _SHARDS_IN_UNIT)
            name = shard_name(self._generation, self._unit + extra, number)
            shard = Shard(name=name, samples=0, fields=list(self._schema))
            self._open = ShardWriter(self._store, shard, self._schema, self._layouts)
            self._size = len(tar.END)
        self._open.add(record)
        self._size += size

    def _flush(self) -> None:
        if self._flushed:
            self._flushed[-1].result()  # One at a time bounds the spool, and errors come early.
        if self._open:
            self._flushed.append(self._flusher.submit(self._open.finish))
            self._open = None

    def finish(self) -> list[WrittenShard]:
        self._flush()
        self._flusher.shutdown()
        return [future.result() for future in self._flushed]

    def discard(self) -> None:
        if self._open:
            self._open.discard()
        self._flusher.shutdown()
