"""Writing a pack, one sample at a time."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, Self

from streamdata.errors import PackError
from streamdata.format import Field, Sample, Schema
from streamdata.format.samples import encode_sample
from streamdata.format.text import parse_size
from streamdata.packs.reading.pack import Url
from streamdata.packs.writing.index_assembly import WrittenShards
from streamdata.packs.writing.shard_series import ShardSeries
from streamdata.packs.writing.transaction import Transaction, json_attrs, mode_of
from streamdata.storage import Store


class Writer:
    """Writes a pack to a path or fsspec URL. The pack appears, whole, when the writer closes.

    A sample that `add` refuses leaves the writer as it was. An exception that leaves the
    `with` block discards what was written, and any earlier pack stays.

        with sd.Writer("pack", {"audio": sd.Audio(16_000)}) as writer:
            writer.add("clip:1", {"audio": pcm}, meta={"speaker": "a"})

    Args:
        url: A new or empty folder, or a pack to replace or add to.
        schema: The fields by name, such as `{"labels": sd.Frames("uint8")}`.
        layout: "memmap" (the default), "tar" or "both". With `append`, the pack's own.
        shard_size: The most bytes in a shard, unless one sample is larger.
        overwrite: Replace the pack that is there, once the new one is whole.
        append: Add to the pack that is there.
        attrs: JSON values, which come back as `pack.attrs`.
        storage_options: Keywords for the fsspec filesystem.
    """

    def __init__(
        self,
        url: Url,
        schema: Mapping[str, Field],
        *,
        layout: str | None = None,
        shard_size: int | str = "1GB",
        overwrite: bool = False,
        append: bool = False,
        attrs: Mapping[str, Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        fields, limit = Schema(schema), parse_size(shard_size, "shard_size")
        self._attrs, mode = json_attrs(attrs), mode_of(overwrite=overwrite, append=append)
        self._transaction = Transaction(Store(url, storage_options), mode, resumable=False)
        try:
            self._target = self._transaction.target(fields, layout, limit)
            self._ledger = self._transaction.ledger()
        except BaseException as error:
            self._transaction.release(type(error))
            raise
        self._shards = ShardSeries(self._target, self._transaction.flusher)
        self._transaction.on_release(self._shards.discard)
        self._written = WrittenShards(self._target.schema, self._target.layouts)
        self._state = "open"

    def add(
        self,
        sample_id: str,
        fields: Mapping[str, Any],
        *,
        fps: float | None = None,
        group: str | None = None,
        meta: Mapping[str, Any] | None = None,
        sample_rate: int | None = None,
    ) -> None:
        """Add one sample, or raise a `SampleError` that names it and add nothing.

        Args:
            sample_id: Any text that no other sample of the pack has.
            fields: A value for each field of the schema. Optional ones may be left out.
            fps: The rate of its frames. By default, that of its video file, if it has one.
            group: The recording that it comes from. By default, its id.
            meta: Numbers, booleans and strings, which become columns of the index.
            sample_rate: The rate of an `Audio(None)` field, in hertz.
        """
        self._require_open()
        sample = Sample(sample_id, fields, fps, group, meta, sample_rate)
        record = encode_sample(sample, self._target.schema)
        self._ledger.admit(record.row, self._target.max_columns)
        with self._stopping_on_error():  # Half a sample may be in the shard.
            self._shards.add(record, self._written.add)
            self._ledger.shrink()

    def close(self) -> None:
        """Commit the pack. The end of a `with` block does this, and a second call does nothing."""
        if self._state == "closed":
            return
        self._require_open()
        with self._stopping_on_error():
            self._shards.finish(self._written.add)
            self._transaction.commit_samples(self._written, self._attrs)
        self._state = "closed"
        self._transaction.release()

    def _require_open(self) -> None:
        if self._state != "open":
            raise PackError(
                f"The writer of {self._transaction.store.url} is {self._state}. Make another."
            )

    @contextlib.contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._stop(type(error))
            raise

    def _stop(self, error: type[BaseException]) -> None:
        if self._state == "open":
            self._state = "stopped by an error"
            self._transaction.release(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:
            self.close()
        else:
            self._stop(error)
