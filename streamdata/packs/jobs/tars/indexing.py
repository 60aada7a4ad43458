"""A pack over other people's WebDataset tars, which stay where they are."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamdata.errors import ConfigError, PackError
from streamdata.format import Encoded, Frames, Row, Schema
from streamdata.format.id_hashes import IdHashes
from streamdata.format.manifest import FileEntry, Manifest, Shard
from streamdata.layouts import Tar
from streamdata.layouts.shards import shard_index_bytes, shard_table
from streamdata.packs.jobs.tars import tar_schema
from streamdata.packs.jobs.tars.tar_listing import Listing, Listings, list_tar, locate
from streamdata.packs.reading.pack import Url
from streamdata.packs.writing.file_names import generation_of, shard_name
from streamdata.packs.writing.index_assembly import WrittenShards
from streamdata.packs.writing.shard_writer import MAX_SAMPLES, WrittenShard, write_file
from streamdata.packs.writing.transaction import Transaction, mode_of
from streamdata.storage import Store
from streamdata.threads import in_parallel

_WRITTEN_HERE = re.compile(r"shard-[-\d]+\.index\.json|index-[-\d]+\.parquet")


class Indexed(NamedTuple):
    manifest: Manifest
    suffixes: dict[str, str]  # of each field's members
    skipped: int  # members that belong to no sample


def index_tars(
    urls: Sequence[Url],
    out: Url,
    *,
    fps: float | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Indexed:
    """Write a pack at `out` that reads these tars in place. URLs may hold brace patterns."""
    if fps is not None and not 1e-6 <= fps < np.inf:
        raise ConfigError(f"fps is {fps!r}, but must be a positive number.")
    source, names = locate(urls, storage_options)
    store = Store(out, storage_options)
    paths, inside = [source.path(name) for name in names], f"{store.url}/"
    if all(path.startswith(inside) for path in paths):
        source, names = store, [path.removeprefix(inside) for path in paths]
    if shared := any(path.startswith(inside) for path in paths):
        _refuse_lookalikes(store)

    mode = mode_of(overwrite=overwrite, append=False)
    with Transaction(store, mode, resumable=False, shared=shared) as transaction:
        scans = in_parallel(
            lambda name: list_tar(source, name), names, bar="tar" if progress else ""
        )
        listings = Listings(scans)
        if not listings.samples:
            raise PackError("These tars hold no samples. Members are named like 0001.jpg.")
        schema, suffixes = tar_schema.infer(listings, framed=fps is not None)
        written, tars = WrittenShards(schema, ["tar"]), listings.heads
        for shard, rows in _shards(listings, schema, suffixes, fps, transaction.generation):
            files = write_file(store, Tar.index_file(shard), shard_index_bytes(rows))
            written.add(WrittenShard(shard, files, shard_table(shard, {Tar: rows}, schema)))
        described = transaction.commit_samples(
            written,
            {},
            external_root="." if source is store else source.url,
            external_files={t.name: FileEntry(size=t.size, digest=t.digest) for t in tars},
        )
    return Indexed(described, suffixes, sum(tar.skipped for tar in tars))


def _refuse_lookalikes(store: Store) -> None:
    """A commit removes the unlisted files that are named like a pack's own."""
    for name in store.list():
        if generation_of(name) is not None and not _WRITTEN_HERE.fullmatch(name):
            raise PackError(
                f"{store.path(name)} is named like a pack's own files, so a pack in this folder "
                "would delete it. Choose another folder for the pack."
            )


def _with_ids(listings: Listings) -> Iterator[tuple[Listing, list[str]]]:
    """A sample's id is its key. Where tars share a key, the tar's name goes before it."""
    seen, shared, given = IdHashes(), IdHashes(), IdHashes()
    for listing in listings:
        keys = listing.keys.to_pylist()
        seen, shared = seen.plus(keys), shared.plus(seen.among(keys))
    for listing in listings:
        ids = listing.keys.to_pylist()
        if shared:
            again = set(shared.among(ids))
            ids = [f"{listing.name}/{key}" if key in again else key for key in ids]
            if given.among(ids) or len(set(ids)) < len(ids):
                raise PackError(
                    "Some keys begin with the name of a tar, and would clash. Rename the tars."
                )
            given = given.plus(ids)
        yield listing, ids


def _shards(
    listings: Listings,
    schema: Schema,
    suffixes: Mapping[str, str],
    fps: float | None,
    generation: int,
) -> Iterator[tuple[Shard, list[Row]]]:
    """A long tar is several shards, so that no shard's own index grows without bound."""
    for unit, (listing, ids) in enumerate(_with_ids(listings)):
        rows = _rows(listing, ids, schema, suffixes, fps)
        for number, start in enumerate(range(0, len(rows), MAX_SAMPLES)):
            part, name = rows[start : start + MAX_SAMPLES], shard_name(generation, unit, number)
            fields = list(schema)
            yield Shard(name=name, samples=len(part), fields=fields, external=listing.name), part


def _rows(
    listing: Listing, ids: list[str], schema: Schema, suffixes: Mapping[str, str], fps: float | None
) -> list[Row]:
    blank = dict.fromkeys(schema.index_columns) | {"tar": listing.name}
    rows: list[Row] = [
        blank | {"sample_id": name, "group": name, "@checksums": {}, "@offsets": {}} for name in ids
    ]
    for name, suffix in suffixes.items():
        if (found := listing.members.get(suffix)) is None:
            continue
        field, column = schema[name], schema.columns[name]
        counts = found.size if isinstance(field, Encoded) else found.rows
        for sample, at, size, count in zip(
            found.sample, found.offset, found.size, counts, strict=True
        ):
            row = rows[sample]
            row[column.count] = count
            row["@offsets"][name] = at + size - count * column.row_bytes  # past any npy header
            if fps and isinstance(field, Frames):
                row |= {"source_frames": count, "source_fps": fps, "source_duration": count / fps}
        for sample, value in zip(found.sample, found.classes, strict=False):
            rows[sample][name] = value
    return rows
