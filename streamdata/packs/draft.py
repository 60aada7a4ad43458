"""The next version of a pack: its lock, its names, and its commit."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa

from streamdata.errors import ConfigError, MissingFileError, PackError, StreamDataError
from streamdata.format import Schema, index, manifest
from streamdata.format.manifest import FileEntry, Layout, Manifest, Shard
from streamdata.layouts import muvap
from streamdata.layouts.shards import WrittenShard, write_file
from streamdata.packs.pack import read_index
from streamdata.storage import Store

Mode = Literal["create", "overwrite", "append"]

# Only files with these names are ever deleted.
_OURS = re.compile(
    r"(?:(?:shard|side)-(\d{5,})-\d{6,}-\d{4,}|(?:index|report|job)-(\d{5,}))[-./].*"
)
_VERSION_4 = re.compile(r"shard-\d{6}/(?:faces\.npy|audio\.npy|labels\.npy|index\.json)")


def mode_of(*, overwrite: bool, append: bool) -> Mode:
    if overwrite and append:
        raise ConfigError("Choose either overwrite or append.")
    return "overwrite" if overwrite else "append" if append else "create"


def shard_name(generation: int, unit: int, number: int, *, side: bool = False) -> str:
    return f"{'side' if side else 'shard'}-{generation:05d}-{unit:06d}-{number:04d}"


def json_attrs(attrs: Mapping[str, Any] | None) -> dict[str, Any]:
    try:
        return json.loads(json.dumps(dict(attrs or {})))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"attrs must be a dict of JSON values: {error}.") from None


def numbered(written: WrittenShard, number: int, layout: Layout) -> pa.Table:
    """A shard's rows, pointing at it as shard `number` for each field that they have."""
    table = written.table
    for field in written.shard.fields:
        absent = table[index.offset_column(layout, field)].is_null().to_numpy()
        numbers = pa.array(np.full(len(table), number, np.int32), mask=absent)
        table = table.append_column(index.shard_column(field), numbers)
    return table


class Draft:
    """Holds a pack's lock while its next generation is written.

    Readers see none of it until `commit` replaces the manifest. `base` is the version being
    added to, if there is one.
    """

    def __init__(self, store: Store, mode: Mode) -> None:
        self.store = store
        with contextlib.ExitStack() as held:
            held.enter_context(store.lock())
            self._inspect(mode)
            store.clear_debris()
            self._held = held.pop_all()

    def _inspect(self, mode: Mode) -> None:
        url, names = self.store.url, self.store.list()
        self.base: Manifest | None = None
        self.generation, self._replaces_version_4 = 1, False
        try:
            self._previous: bytes | None = self.store.read_bytes(
                manifest.NAME, limit=manifest.MAX_JSON_BYTES
            )
        except MissingFileError:
            self._previous = None
            others = [n for n in names if not (_OURS.fullmatch(n) or n.endswith(".DS_Store"))]
            if others:
                raise PackError(
                    f"{url} holds something that is not a pack, such as {others[0]!r}. "
                    "Choose a new or empty folder."
                ) from None
            return
        if mode == "create":
            raise PackError(
                f"There is already a pack at {url}. Choose another place, or ask to overwrite "
                "(overwrite=True, --overwrite) or to append."
            )
        document = manifest.parse_json(self._previous, self.store.path(manifest.NAME))
        if isinstance(document, dict) and document.get("format") == muvap.FORMAT:
            if mode == "append":
                raise PackError(f"{url} is a {muvap.FORMAT} pack. Convert it before adding to it.")
            self._replaces_version_4 = True
            return
        previous = manifest.parse_manifest(document, self.store.path(manifest.NAME))
        self.generation = previous.generation + 1
        self.base = previous if mode == "append" else None

    def base_table(self) -> pa.Table | None:
        """The index being added to, with its private columns."""
        return read_index(self.store, self.base).table(private=True) if self.base else None

    def commit_samples(
        self,
        schema: Schema,
        layouts: Sequence[Layout],
        written: Sequence[WrittenShard],
        attrs: Mapping[str, Any],
    ) -> Manifest:
        """Commit new shards of samples, after those of `base`."""
        first, base = len(self.base.shards) if self.base else 0, self.base_table()
        tables = [numbered(shard, first + n, layouts[0]) for n, shard in enumerate(written)]
        table = index.concatenate(tables if base is None else [base, *tables], schema)
        files = {name: entry for shard in written for name, entry in shard.files.items()}
        shards = [shard.shard for shard in written]
        return self.commit(schema, layouts, table, shards, files, attrs)

    def commit(
        self,
        schema: Schema,
        layouts: Sequence[Layout],
        table: pa.Table,
        shards: Sequence[Shard],
        files: Mapping[str, FileEntry],
        attrs: Mapping[str, Any],
    ) -> Manifest:
        """Write the whole index `table`, then a manifest that adds these shards to `base`."""
        name, base = f"index-{self.generation:05d}.parquet", self.base
        kept = {n: entry for n, entry in base.files.items() if n != base.index} if base else {}
        parquet = index.to_parquet(_with_locations(table, schema, layouts), schema)
        described = Manifest(
            generation=self.generation,
            samples=len(table),
            layouts=list(layouts),
            schema=schema.to_json(),
            attrs={**(base.attrs if base else {}), **attrs},
            index=name,
            reports=base.reports if base else [],
            external_root=base.external_root if base else None,
            shards=[*(base.shards if base else []), *shards],
            files={**kept, **files, **write_file(self.store, name, parquet)},
            external_files=base.external_files if base else {},
        )
        if not self.store.replace(manifest.NAME, described.to_bytes(), expected=self._previous):
            raise PackError(f"Another writer changed {self.store.url} meanwhile. Run this again.")
        self.store.remove(
            name
            for name in self.store.list()
            if name not in described.files
            and (_OURS.fullmatch(name) or (self._replaces_version_4 and _VERSION_4.fullmatch(name)))
        )
        return described

    def discard(self) -> None:
        """Remove this generation's files, unless a commit has made them part of the pack."""
        with contextlib.suppress(StreamDataError):  # The first error matters more.
            now = None
            with contextlib.suppress(MissingFileError):
                now = self.store.read_bytes(manifest.NAME, limit=manifest.MAX_JSON_BYTES)
            if now == self._previous:
                matches = filter(None, map(_OURS.fullmatch, self.store.list()))
                self.store.remove(m[0] for m in matches if int(m[1] or m[2]) == self.generation)

    def release(self) -> None:
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def _with_locations(table: pa.Table, schema: Schema, layouts: Sequence[Layout]) -> pa.Table:
    """An empty pack has its location columns too."""
    wanted = {index.shard_column(field): pa.int32() for field in schema}
    wanted |= {index.offset_column(la, c): pa.int64() for la in layouts for c in schema.columns}
    for name, kind in wanted.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.nulls(len(table), kind))
    return table
