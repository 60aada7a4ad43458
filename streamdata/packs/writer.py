"""Writing a pack, one sample at a time."""

from collections.abc import Mapping
from typing import Any, Self

from streamdata.errors import PackError
from streamdata.format import Field, Sample, Schema
from streamdata.format.samples import Ledger, encode_sample
from streamdata.format.text import parse_size
from streamdata.layouts.shards import parse_layouts
from streamdata.packs.draft import Draft, json_attrs, mode_of
from streamdata.packs.pack import Url
from streamdata.packs.series import ShardSeries
from streamdata.storage import Store


class Writer:
    """Writes a pack to a path or fsspec URL. The pack appears, whole, when the writer closes.

    A sample that `add` refuses leaves the writer as it was. An exception that leaves the
    `with` block discards what was written, and any earlier pack stays.

        with sd.Writer("pack", {"audio": sd.Audio(16_000)}) as writer:
            writer.add("clip:1", {"audio": pcm}, meta={"speaker": "a"})
    """

    def __init__(
        self,
        url: Url,
        schema: Mapping[str, Field],
        *,
        layout: str = "memmap",
        shard_size: int | str = "1GB",
        overwrite: bool = False,
        append: bool = False,
        attrs: Mapping[str, Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._schema, self._layouts = Schema(schema), parse_layouts(layout)
        self._attrs, self._ledger = json_attrs(attrs), Ledger()
        limit = parse_size(shard_size, "shard_size")
        store = Store(url, storage_options)
        self._draft = Draft(store, mode_of(overwrite=overwrite, append=append))
        self._shards = ShardSeries(
            store, self._schema, self._layouts, shard_size=limit, generation=self._draft.generation
        )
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
        """Add one sample.

        `fps` is the rate of its frames, and `sample_rate` that of an `Audio(None)` field.
        `group` names its recording; by default each sample is a group of its own.
        """
        self._require_open()
        sample = Sample(sample_id, fields, fps, group, meta, sample_rate)
        record = encode_sample(sample, self._schema)
        self._ledger.admit(record.row)
        try:
            self._shards.add(record)
        except BaseException:  # Half a sample may be in the shard, so nothing can be committed.
            self._discard()
            raise

    def close(self) -> None:
        """Commit the pack."""
        if self._state == "closed":
            return
        self._require_open()
        try:
            written = self._shards.finish()
            self._draft.commit_samples(self._schema, self._layouts, written, self._attrs)
        except BaseException:
            self._discard()
            raise
        self._state = "closed"
        self._draft.release()

    def _require_open(self) -> None:
        if self._state != "open":
            raise PackError(
                f"The writer of {self._draft.store.url} is {self._state}. Make another."
            )

    def _discard(self) -> None:
        if self._state == "open":
            self._state = "stopped by an error"
            with self._draft:
                self._shards.discard()
                self._draft.discard()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:
            self.close()
        else:
            self._discard()
