"""Checkpoints for the jobs that have no units: a shard is kept if it would come out the same."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import pydantic

from streamdata.format import checksums
from streamdata.format.manifest import MAX_JSON_BYTES, FileEntry, Shard
from streamdata.packs.writing.file_names import checkpoint_name
from streamdata.packs.writing.shard_series import PackTarget
from streamdata.packs.writing.shard_writer import ShardWriter, WrittenShard
from streamdata.storage import Store


class _Checkpoint(pydantic.BaseModel):
    content: str
    files: dict[str, FileEntry]


class KeptShards:
    """The shards that earlier runs finished. `content` is a digest of what a shard holds."""

    def __init__(self, store: Store, generation: int) -> None:
        self._store, self._generation, self._sizes = store, generation, store.list()

    def find(self, unit: int, number: int, content: str) -> dict[str, FileEntry] | None:
        """The shard's files, if they are all there. If not, it may now be written over."""
        name = checkpoint_name(self._generation, unit, number)
        if name not in self._sizes:
            return None
        data = self._store.read_bytes(name, limit=MAX_JSON_BYTES)
        try:
            found = _Checkpoint.model_validate_json(data)
        except pydantic.ValidationError:  # Another kind of job left it.
            found = _Checkpoint(content="", files={})
        whole = all(self._sizes.get(file) == entry.size for file, entry in found.files.items())
        if found.content == content and whole:
            return found.files
        self._store.remove([name])
        return None

    def note(self, unit: int, number: int, content: str, files: Mapping[str, FileEntry]) -> None:
        data = _Checkpoint(content=content, files=dict(files)).model_dump_json().encode()
        self._store.write_bytes(checkpoint_name(self._generation, unit, number), data)


@dataclass(frozen=True)
class KeepingTarget(PackTarget):
    """For records that can't be skipped. A shard that is in the store is not stored again."""

    @cached_property
    def kept(self) -> KeptShards:
        return KeptShards(self.store, self.generation)

    def create(self, unit: int, number: int) -> ShardWriter:
        return _KeepingWriter(self, self.shard(unit, number), unit, number)


class _KeepingWriter(ShardWriter):
    def __init__(self, target: KeepingTarget, shard: Shard, unit: int, number: int) -> None:
        super().__init__(target.store, shard, target.schema, target.layouts)
        self._target, self._kept, self._place = target, target.kept, (unit, number)

    def finish(self) -> WrittenShard:
        # The rows hold the checksums of every array.
        described = [self._schema.to_json(), self._shard.fields, list(self._rows.values())]
        content = checksums.digest(json.dumps(described).encode())
        if files := self._kept.find(*self._place, content):
            for sink in self._sinks.values():
                for upload in sink.uploads.values():
                    upload.discard()
            shard = self._shard.model_copy(update={"samples": self.samples})
            return self._target.read(shard, files)
        written = super().finish()
        self._kept.note(*self._place, content, written.files)
        return written
