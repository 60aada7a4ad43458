"""Rewriting a pack, or some of its samples, in another layout, codec or place."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from streamdata import rng
from streamdata.errors import ConfigError, PackError, suggest
from streamdata.format import Schema, index
from streamdata.format.ledger import Ledger
from streamdata.format.text import parse_size
from streamdata.format.values import check_rates
from streamdata.format.where import Where, matching
from streamdata.layouts import npy_column, tar
from streamdata.packs.jobs import muvap_writing
from streamdata.packs.jobs.items import ItemGroups
from streamdata.packs.jobs.job_runner import JobRunner, Summary
from streamdata.packs.jobs.local_copies import local_copies
from streamdata.packs.jobs.recoding import Recoder, Reshaping, recoded_schema
from streamdata.packs.jobs.scratch import scratch_folder
from streamdata.packs.jobs.units import Job
from streamdata.packs.reading.pack import Pack, Url, open
from streamdata.packs.reading.picture_columns import with_picture_sizes
from streamdata.packs.reading.scanning import Scanner
from streamdata.packs.writing.shard_writer import MAX_SAMPLES
from streamdata.packs.writing.transaction import Transaction, mode_of
from streamdata.storage import Store
from streamdata.storage.stamps import stamps_in

_FORMS = ("memmap", "tar", "both", "muvap")
_BLOCK_BYTES = 64 << 20  # read at a time
_WANTED_UNITS = 16


def convert(
    source: Url | Pack,
    out: Url,
    *,
    to: str | None = None,
    codec: Mapping[str, str | None] | None = None,
    size: int | str | None = None,
    fps: float | None = None,
    sample_rate: int | None = None,
    where: Where | None = None,
    shuffle: bool = False,
    seed: int = 0,
    shard_size: int | str = "1GB",
    workers: int = 1,
    ray: str | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Summary:
    """Write the samples of `source`, or those that pass `where`, as a new pack at `out`.

    Arrays and index rows stay as they are, but for `codec`, `size` and the rates. Media that lie in
    place are copied in. A sample that does not match its checksums is an error. The job runs and
    resumes as `build` does, and returns the same.

        sd.convert("pack", "s3://bucket/ava", to="tar", where="dataset == 'ava'")
        sd.convert("pack", "small", codec={"faces": "h264", "audio": "flac"})

    Args:
        source: A pack's URL. To read with other options than you write with, an open pack.
        out: Where the new pack goes, apart from the source.
        to: "memmap", "tar", "both" or "muvap". By default, the source's layouts.
        codec: Another codec, or "none", for some fields by name.
        size: Resize pictures to this shorter side, or to "WIDTHxHEIGHT". Copied video becomes h264.
        fps: Keep the frames that a config's `fps` would serve. Copied video becomes h264.
        sample_rate: Resample sound to this. Copied sound becomes flac.
        where: A filter on the index, as text or a pyarrow expression, or a list of sample ids.
        shuffle: Store the samples in a random order, which a `shuffle_window` needs.
        seed: Decides that order.
        shard_size: As in `build`.
        workers: As in `build`.
        ray: As in `build`.
        skip_bad: As in `build`.
        overwrite: As in `build`.
        storage_options: As in `build`.
        progress: As in `build`.
    """
    if to is not None and to not in _FORMS:
        raise ConfigError(f"Can't convert to {to!r}. {suggest(str(to), _FORMS)}")
    if not isinstance(seed, int) or (seed and not shuffle):
        raise ConfigError(f"seed is {seed!r}. Give a whole number, and shuffle=True (--shuffle).")
    limit, store = parse_size(shard_size, "shard_size"), Store(out, storage_options)
    runner = JobRunner(store, workers, ray, "Converting", progress, storage_options)
    pack = opened_apart(source, store, storage_options)
    table = with_picture_sizes(pack.index, [pack], where)
    chosen = np.arange(len(pack)) if where is None else np.flatnonzero(matching(table, where))
    if where is not None and not len(chosen):
        raise ConfigError(f"No sample of {pack.url} passes the filter. Nothing was written.")
    if shuffle:
        chosen = chosen[rng.permutation(rng.root("convert", seed), len(chosen))]
    form = _form(size, fps, sample_rate)
    schema = recoded_schema(pack.schema, {} if codec is None else codec, form)
    to = to or ("both" if len(pack.layouts) > 1 else pack.layouts[0])
    if to == "muvap":
        if any(schema[name].codec for name in codec or ()):
            raise ConfigError("The muvap format has no codecs. Choose memmap, tar or both.")
        if any(form):
            raise ConfigError(
                "Sizes and rates can't change on the way to muvap. Go through memmap."
            )
        if skip_bad:
            raise ConfigError(
                "Bad samples can't be skipped on the way to muvap. Go through memmap."
            )
        schema = muvap_writing.fitted_schema(pack, chosen)
        limit = min(limit, muvap_writing.MAX_SHARD_BYTES)

    with contextlib.ExitStack() as stack:
        mode = mode_of(overwrite=overwrite, append=False)
        transaction = stack.enter_context(Transaction(store, mode))
        if to == "muvap":
            target = muvap_writing.begin(transaction, schema)
        else:
            target = transaction.target(schema, to, limit)
            transaction.carry_reports(pack)
        identity, copies = [_identity(pack), form], {}
        if shuffle and not ray:  # Other machines would not see the copies.
            work = stack.enter_context(scratch_folder("copied files", store.url))
            copies = local_copies(pack, schema.columns, chosen, work, progress=progress)
        recoder = Recoder(pack, schema, form, Scanner(pack, schema, chosen, copies))
        job = Job(target, recoder.records, Ledger(), skip_bad, files=lambda block: ())
        units = _units(pack, chosen, schema, limit, is_slow=any(form))
        groups = ItemGroups(units, sum(map(len, units)), len(units))
        written, summary = runner.run(transaction, job, groups, identity)
        if to == "muvap":
            muvap_writing.commit(transaction, schema, written)
        else:
            transaction.commit_samples(written, pack.attrs)
    return summary


def _form(size: int | str | None, fps: float | None, sample_rate: int | None) -> Reshaping:
    check_rates(fps, sample_rate)
    if size is None:
        return Reshaping(None, fps, sample_rate)
    from streamdata.media.picture_size import PictureSize  # It loads FFmpeg and OpenCV.

    return Reshaping(PictureSize.parse(str(size)), fps, sample_rate)


def opened_apart(source: Url | Pack, out: Store, options: Mapping[str, Any] | None) -> Pack:
    """The source of a copy, which must neither be, hold nor lie in the folder `out`."""
    pack = source if isinstance(source, Pack) else open(source, storage_options=options)
    if pack.rename:
        raise ConfigError(f"A copy keeps the stored names, so open {pack.url} without rename.")
    a, b = _place(pack.store), _place(out)
    if a.startswith(b) or b.startswith(a):
        relation = "is" if a == b else "holds" if a.startswith(b) else "lies inside"
        raise PackError(f"{out.url} {relation} the source, {pack.url}. Write somewhere else.")
    return pack


def _place(store: Store) -> str:
    """A folder's name, the same however it was reached."""
    if not store.is_local:
        return store.url.replace("s3a://", "s3://", 1) + "/"
    folders = [path := Path(store.url).resolve(), *path.parents]
    # By inode, since a disk may ignore letter case.
    return "".join(f"{f.stat().st_ino if f.exists() else f.name}/" for f in reversed(folders))


def _identity(pack: Pack) -> Any:
    """What decides a pack's samples: its manifest, and any files of which that has no digest."""
    unsigned = defaultdict(list)
    for data in pack.reader.files:
        if data.file.digest is None and not data.is_source:
            unsigned[data.store].append(data.file.name)
    return pack.manifest.to_bytes(), list(itertools.starmap(stamps_in, unsigned.items()))


def _stored_sizes(pack: Pack, schema: Schema) -> np.ndarray:
    """About `tar.stored_size` for each sample, and seldom less.

    A column that changes its codec counts as decoded, since that is how it is worked on.
    """
    text = np.zeros(len(pack), np.int64)
    for name, column in zip(pack.index.column_names, pack.index.columns, strict=True):
        width = index.numbers(pc.binary_length(column)) if index.is_text(column) else 22
        text += len(name) + 8 + width
    sizes = tar.member_size(text)
    for name, stored in schema.columns.items():
        extents = pack.reader.extents[name]
        if stored.codec and stored.codec == pack.schema.columns[name].codec:
            _, start, stop = pack.reader.locate_whole(name, np.arange(len(pack)))
            size = stop - start + pack.reader.source_bytes(name)
            sizes += tar.BLOCK + size // 100  # for the list of its groups in KEY.json
        else:
            size = extents.rows * pack.reader.row_bytes(name)
        sizes += tar.member_size(npy_column.HEADER_BYTES + size) * (extents.file >= 0)
    return sizes


def _units(
    pack: Pack, samples: np.ndarray, schema: Schema, limit: int, *, is_slow: bool
) -> list[list[np.ndarray]]:
    """A unit fills one shard of about `limit` bytes. Its items are blocks of samples."""
    sizes = _stored_sizes(pack, schema)[samples]
    if is_slow or any(
        field.codec not in (None, pack.schema[name].codec) for name, field in schema.items()
    ):
        # Encoding is slow, so even a modest pack is shared out among the workers.
        limit = min(limit, max(int(sizes.sum()) // _WANTED_UNITS, _BLOCK_BYTES))
    return [
        [samples[unit][block] for block in _cuts(sizes[unit], _BLOCK_BYTES)]
        for unit in _cuts(sizes, limit - len(tar.END))
    ]


def _cuts(sizes: np.ndarray, limit: int) -> list[slice]:
    before, edges = np.concatenate([[0], np.cumsum(sizes)]), [0]
    while (first := edges[-1]) < len(sizes):
        last = int(np.searchsorted(before, before[first] + min(limit, 2**62), "right")) - 1
        edges.append(min(max(last, first + 1), first + MAX_SAMPLES))
    return list(itertools.starmap(slice, itertools.pairwise(edges)))
