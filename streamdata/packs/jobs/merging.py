"""Joining packs by copying their shards."""

import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import xxhash

from streamdata.errors import ConfigError, DamageError, PackError
from streamdata.format.ledger import Ledger, advice_on_types
from streamdata.format.manifest import Shard
from streamdata.packs.jobs.converting import opened_apart
from streamdata.packs.jobs.fingerprint import fingerprint
from streamdata.packs.jobs.job_runner import Summary, progress_bar
from streamdata.packs.jobs.kept_shards import KeptShards
from streamdata.packs.reading.pack import Pack, Url
from streamdata.packs.reading.scanning import read_once
from streamdata.packs.writing.file_names import shard_name
from streamdata.packs.writing.index_assembly import WrittenShards
from streamdata.packs.writing.shard_writer import WRITABLE, WrittenShard, read_shard
from streamdata.packs.writing.transaction import Transaction, mode_of, require_schema
from streamdata.storage import File, Store
from streamdata.threads import in_parallel

_PIECE_BYTES = 8 << 20


def merge(
    packs: Sequence[Url | Pack],
    out: Url,
    *,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Summary:
    """Write one pack that holds the samples of `packs`, in order, by copying their shards.

    They need equal schemas, distinct ids and a layout in common. The result has the layouts that
    all have, and the attrs on which none disagree. A run that stopped keeps the shards that it
    had copied.

        sd.merge(["ava", "wasd"], "both")

    Args:
        packs: URLs or open packs.
        out: Where the new pack goes, apart from those.
        overwrite: As in `build`.
        storage_options: As in `build`.
        progress: As in `build`.
    """
    if isinstance(packs, str) or not isinstance(packs, Sequence) or not packs:
        raise ConfigError("Give a list of the packs to merge.")
    store = Store(out, storage_options)
    sources = [opened_apart(pack, store, storage_options) for pack in packs]
    shards = [
        _Move(pack, shard, unit, number)
        for unit, pack in enumerate(sources)
        for number, shard in enumerate(pack.manifest.shards)
    ]
    _check_fit(sources)
    schema = sources[0].schema
    layouts = [layout for layout in WRITABLE if all(layout in pack.layouts for pack in sources)]
    if not layouts:
        raise PackError("These packs have no layout in common. Convert some of them first.")

    with Transaction(store, mode_of(overwrite=overwrite, append=False)) as transaction:
        copier, kept = _Copier(store), KeptShards(store, transaction.generation)
        transaction.on_release(copier.stop)

        def copy(move: _Move) -> WrittenShard:
            source, old = move.pack.store, move.shard.name
            found = read_shard(source, move.shard, move.pack.manifest.files, schema, layouts)
            new = shard_name(transaction.generation, move.unit, move.number, side=move.shard.side)
            files = {new + name.removeprefix(old): entry for name, entry in found.files.items()}
            content = fingerprint([(name, entry.digest) for name, entry in files.items()])
            with copier.working():
                if not kept.find(move.unit, move.number, content):
                    for (name, entry), renamed in zip(found.files.items(), files, strict=True):
                        copier.copy(source, File(name, entry.size, entry.digest), renamed)
                    kept.note(move.unit, move.number, content, files)
            return WrittenShard(move.shard.model_copy(update={"name": new}), files, found.table)

        written = WrittenShards(schema, layouts)
        with progress_bar("Merging", len(shards), progress) as bar:
            for shard in in_parallel(copy, shards):
                written.add(shard)
                bar.update()
        for pack in sources:
            transaction.carry_reports(pack)
        transaction.commit_samples(written, _agreed([pack.attrs for pack in sources]))
    return Summary(store.url, sum(map(len, sources)))


class _Move(NamedTuple):
    pack: Pack
    shard: Shard
    unit: int
    number: int


class _Copier:
    """Copies files from several threads."""

    def __init__(self, store: Store) -> None:
        self._store, self._ended = store, False
        self._busy, self._changed = 0, threading.Condition()

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """A block that writes to the store, and that `stop` waits for."""
        with self._changed:
            self._busy += 1
        try:
            self._check()
            yield
        finally:
            with self._changed:
                self._busy -= 1
                self._changed.notify_all()

    def copy(self, source: Store, file: File, name: str) -> None:
        state = xxhash.xxh3_128()
        with self._store.create(name) as upload:
            for start in range(0, file.size, _PIECE_BYTES):
                piece = read_once(source, file, start, min(start + _PIECE_BYTES, file.size))
                state.update(piece.data)
                upload.file.write(piece.data)
                self._check()
            if state.hexdigest() != file.digest:
                raise DamageError(
                    f"{source.path(file.name)} does not match its digest. "
                    "Run `streamdata verify --repair`, then this again: finished shards are kept."
                )

    def _check(self) -> None:
        if self._ended:
            raise PackError("The merge has stopped.")

    def stop(self) -> None:
        """Drop the copies that are under way, and wait until nothing is being written."""
        with self._changed:
            self._ended = True
            self._changed.wait_for(lambda: not self._busy)


def _check_fit(packs: Sequence[Pack]) -> None:
    earlier = Ledger()
    for pack in packs:
        if not all(data.checksums or data.is_source for data in pack.reader.files):
            raise PackError(f"The shards of {pack.url} are in another format. Convert it first.")
        require_schema(pack.schema, packs[0].schema, pack.url, packs[0].url)
        shared, example = 0, ""
        for own in Ledger.in_slices(pack.index):
            clash = earlier.clashes(own)
            shared, example = shared + len(clash.ids), example or min(clash.ids, default="")
            for name, kind in () if shared else clash.types.items():
                raise PackError(
                    f"Meta {name!r} is a {own.types[name]} in {pack.url}, but a {kind} in an "
                    f"earlier pack. {advice_on_types(kind, own.types[name])}"
                )
            earlier.update(own)
            earlier.shrink()
        if shared:
            raise PackError(
                f"Sample {example!r} of {pack.url} is in an earlier pack too "
                f"({shared:,} ids are). Leave them out with `streamdata convert --where`."
            )


def _agreed(all_attrs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    joined = {name: value for attrs in all_attrs for name, value in attrs.items()}
    return {n: v for n, v in joined.items() if all(attrs.get(n, v) == v for attrs in all_attrs)}
