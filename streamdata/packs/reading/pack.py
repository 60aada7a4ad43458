"""Opening a pack, and random access to its samples."""

import bisect
import html
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdata.errors import ConfigError, StreamDataError, UnknownSampleError, suggest
from streamdata.format.text import parse_size
from streamdata.layouts import layouts_of
from streamdata.layouts.base import Layout, PackFolder
from streamdata.packs.reading.renaming import Contents, renamed
from streamdata.packs.reading.stretches import Stretch, read_stretch
from streamdata.reading.reader import RowReader
from streamdata.storage import Cache, Store

Url = str | os.PathLike[str]


class Pack:
    """One version of a pack, from `sd.open`. `pack[3]` and `pack["id"]` give a sample's fields.

    Arrays are at their native rates and read-only. From a local pack, those without a codec are
    views of the files, and stay valid after the pack is gone.

    Attributes:
        url: Where it lies.
        schema: Its fields by name.
        index: A pyarrow table with a row for each sample.
        attrs: What its writer recorded.
        layout, layouts: The layout that is being read, and all that it has.
    """

    def __init__(self, layout: Layout, rename: Mapping[str, str] | None = None) -> None:
        self.store, self.manifest, self.rename = layout.store, layout.manifest, rename  # not public
        self.url, self.layout, self.layouts = self.store.url, layout.name, self.manifest.layouts
        contents = Contents(self.manifest.pack_schema, *layout.locate(), self.manifest.attrs)
        if rename:
            contents = renamed(contents, rename, self.url)
        self.schema, self.index, locations, self.attrs = contents
        kept = layout.kept.under(dict(rename)) if rename else layout.kept
        self.reader = RowReader(self.schema.columns, locations, self.index, kept=kept)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, key: int | str) -> dict[str, Any]:
        return self.read(key)

    def read(
        self,
        key: int | str,
        fields: str | Sequence[str] | None = None,
        start: float | None = None,
        end: float | None = None,
        *,
        verify: bool = True,
    ) -> dict[str, Any]:
        """A sample's fields, or a stretch of them. Only those rows are fetched and decoded.

            clip = pack.read("talk:7", ["video", "audio"], start=600, end=602)

        Frames and sound run from the edge that is nearest to `start` to that nearest to `end`. A
        `Timed` field gives the rows that lie in the stretch or overlap it, and their times still
        count from the sample's start. A field with no clock comes whole.

        Args:
            key: The sample's id or position.
            fields: Their names. By default, all that the sample has.
            start: In seconds. By default, the sample's start.
            end: In seconds. By default, or if it is later, the sample's end.
            verify: Whether to check the bytes against their checksums.
        """
        position = self.position(key)
        names = (
            list(self.schema) if fields is None else [fields] if isinstance(fields, str) else fields
        )
        for name in set(names) - self.schema.keys():
            raise ConfigError(
                f"{self.url} has no field {name!r}. {suggest(str(name), self.schema)}"
            )
        present = {n: self.schema[n] for n in names if self.reader.extents[n].file[position] >= 0}
        row = {} if start is None and end is None else self.meta(position)
        stored = read_stretch(self.reader, present, position, Stretch.of(start, end, row), verify)
        self.reader.files.look_again()  # Only the process's allowance of maps keeps them from here.
        try:
            return {name: present[name].decode(arrays) for name, arrays in stored.items()}
        except StreamDataError as error:
            sample_id = self.reader.ids[position].as_py()
            raise type(error)(f"Sample {sample_id!r} in {self.url}: {error}") from None

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, sample_id: object) -> bool:
        return isinstance(sample_id, str) and self._find(sample_id) is not None

    def decoder(self, key: int | str, field: str, **options: Any) -> Any:
        """torchcodec's `VideoDecoder` or `AudioDecoder` on a sample's stored file, read by range.

        `key` is the sample's id or position. `field` has a codec other than zstd, or is a video or
        sound member of an indexed tar. `options` go to torchcodec, as `device="cuda"` does.

            clip = pack.decoder("talk:7", "video").get_frames_played_in_range(600, 602).data
        """
        from streamdata.packs.reading.member_decoder import open_decoder

        sample = self.position(key)
        return open_decoder(self.reader, self.schema, sample, self.meta(sample), field, options)

    def meta(self, key: int | str) -> dict[str, Any]:
        """The row of the index, as a dict, for the sample whose id or position is `key`."""
        return self.index.slice(self.position(key), 1).to_pylist()[0]

    def position(self, key: int | str) -> int:
        """The number of the sample whose id or position is `key`, or an `UnknownSampleError`."""
        if isinstance(key, str):
            if (found := self._find(key)) is None:
                raise UnknownSampleError(f"{self.url} has no sample {key!r}.")
            return found
        if not -len(self) <= operator.index(key) < len(self):
            raise UnknownSampleError(f"{self.url} has {len(self)} samples, so none at {key}.")
        return operator.index(key) % len(self)

    @cached_property
    def _by_id(self) -> np.ndarray:
        return self.reader.kept.whole("by id", lambda: pc.sort_indices(self.reader.ids).to_numpy())

    def _find(self, sample_id: str) -> int | None:
        ids, order = self.reader.ids, self._by_id
        at = bisect.bisect_left(order, sample_id, key=lambda number: ids[number].as_py())
        return int(order[at]) if at < len(order) and ids[order[at]].as_py() == sample_id else None

    def __repr__(self) -> str:
        hours = (pc.sum(self.index["source_duration"]).as_py() or 0) / 3600
        return (
            f"<Pack {self.url}: {len(self):,} samples, {hours:.3g} hours, "
            f"{' and '.join(self.layouts)}; {', '.join(self.schema)}>"
        )

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><th>{html.escape(name)}</th><td>{html.escape(str(value))}</td></tr>"
            for name, value in [*self.schema.items(), ("index", ", ".join(self.index.column_names))]
        )
        return f"<table><caption>{html.escape(repr(self)[1:-1])}</caption>{rows}</table>"


def open(
    url: Url,
    *,
    layout: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache: Url | None = None,
    cache_size: int | str = "100GB",
    timeout: float | None = None,
    allow_external: bool = False,
    rename: Mapping[str, str] | None = None,
) -> Pack:
    """Open the pack at a path or fsspec URL. This reads its manifest and index, and no shard.

    Args:
        url: The pack's folder.
        layout: "memmap" or "tar", where a pack has both. By default, memmap on disk, else tar.
        storage_options: Keywords for the fsspec filesystem.
        cache: A local folder that keeps remote bytes.
        cache_size: The most bytes in that folder.
        timeout: For how many seconds a failing store is tried again. By default, 900.
        allow_external: Let a pack read files outside its own folder, as one made with `--in-place`
            or by `streamdata index` does.
        rename: A new name for some fields and meta columns, as in `{"wav": "audio"}`.

    Raises:
        PackError: There is no pack at `url`, or it is malformed.
    """
    settings: dict[str, Any] = {} if timeout is None else {"timeout": timeout}
    if cache is not None:
        settings["cache"] = Cache(cache, parse_size(cache_size, "cache_size"))
    folder = PackFolder(url, storage_options, allow_external, **settings)
    chosen = _choose(layouts_of(folder), layout, folder.store)(folder)
    del folder  # With many shards, its JSON is large.
    pack = Pack(chosen, rename)
    pa.default_memory_pool().release_unused()
    return pack


def _choose(layouts: Mapping[str, type[Layout]], wanted: str | None, store: Store) -> type[Layout]:
    # A tar keeps a sample's fields together, which saves requests; memmaps are denser.
    for name in sorted(layouts, reverse=not store.is_local):
        if wanted in (None, name):
            return layouts[name]
    raise ConfigError(
        f"{store.url} has the layout {' and '.join(layouts)}, not {wanted!r}. "
        "Leave layout= out, or make the other with `streamdata convert`."
    )
