"""The next version of a pack: its lock, its names, and its commit."""

import contextlib
import json
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, Self

from pydantic_core import from_json

from streamdata.errors import ConfigError, MissingFileError, PackError, StreamDataError
from streamdata.format import Schema, manifest
from streamdata.format.ledger import Ledger
from streamdata.format.manifest import FileEntry, LayoutName, Manifest, Shard
from streamdata.layouts import muvap
from streamdata.layouts.shards import index_parts
from streamdata.packs.reading.pack import Pack
from streamdata.packs.writing.file_names import (
    MUVAP_CLAIM,
    generation_of,
    is_muvaps,
    is_ours,
    report_name,
    shard_of,
)
from streamdata.packs.writing.index_assembly import WrittenShards, grown_index
from streamdata.packs.writing.index_files import Piece, would_not_open, write_index
from streamdata.packs.writing.shard_series import Flusher, PackTarget
from streamdata.packs.writing.shard_writer import parse_layouts, write_file
from streamdata.storage import Store

Mode = Literal["create", "overwrite", "append"]

_CLEAN_UP_SECONDS = 0.5  # after Ctrl-C; the next run clears what is left


def mode_of(*, overwrite: bool, append: bool) -> Mode:
    if overwrite and append:
        raise ConfigError("Choose either overwrite or append.")
    return "overwrite" if overwrite else "append" if append else "create"


def json_attrs(attrs: Mapping[str, Any] | None) -> dict[str, Any]:
    """`attrs` as they will be read back. What a manifest could not hold is refused now."""
    try:
        data = json.dumps({"attrs": dict(attrs or {})}, indent=1).encode()
        if len(data) > manifest.MAX_JSON_BYTES // 2:
            raise ValueError(f"they take over {manifest.MAX_JSON_BYTES >> 21} MiB")
        return from_json(data)["attrs"]
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"attrs must be a dict of JSON values: {error}.") from None


def require_schema(given: Schema, wanted: Schema, subject: str, url: str) -> None:
    for name in {**wanted, **given}:
        if given.get(name) != wanted.get(name):
            raise ConfigError(
                f"Field {name!r} is {given.get(name, 'missing')} in {subject}, but "
                f"{wanted.get(name, 'missing')} in {url}. The schemas must be equal; "
                "sd.extend adds a field to a pack."
            )


class Transaction:
    """Holds a pack's lock while its next generation is written.

    Readers see none of it until `commit` replaces the manifest. `base` is the version being
    added to, if there is one. Leaving the `with` block on an error keeps what a later run could
    use; with `resumable=False`, the generation's files are removed, before and after. A `shared`
    folder may hold other files. A `dry_run` only looks, and must not be committed.
    """

    def __init__(
        self,
        store: Store,
        mode: Mode,
        *,
        resumable: bool = True,
        shared: bool = False,
        dry_run: bool = False,
    ) -> None:
        self.store, self.flusher = store, Flusher()
        self._reports: list[bytes] = []
        self._commit_may_land = False
        with contextlib.ExitStack() as held:
            if not dry_run:
                held.enter_context(store.lock())
            self._inspect(mode, shared, tidy=not dry_run)
            if not resumable:
                self.clear()
                held.callback(self.discard)
            held.callback(self.flusher.wait)
            self._held = held.pop_all()

    def _inspect(self, mode: Mode, shared: bool, *, tidy: bool) -> None:
        url, names = self.store.url, self.store.list()
        self.base: Manifest | None = None
        self.generation, self._previous = 1, self._manifest()
        self._in_use: set[str] = set()  # by the pack that is there
        self._neighbours: set[str] = set()  # files that it reads, but that are not its own
        self.replaces_muvap, converting = False, MUVAP_CLAIM in names
        if self._previous is None:
            others = [
                name
                for name in names
                if not (is_ours(name) or (converting and is_muvaps(name)))
                and not name.endswith(".DS_Store")
            ]
            if others and not shared:
                raise PackError(
                    f"{url} holds something that is not a pack, such as {others[0]!r}. "
                    "Choose a new or empty folder."
                )
        else:
            self._read_previous(self._previous, names, mode)
        if tidy:
            self.store.clear_debris()
        if self._previous is not None:
            # A run that was killed just after its commit has left these.
            ended = None if converting and self.replaces_muvap else range(self.generation)
            self._remove(names if tidy else (), ended, self._in_use)
            if mode == "create":
                raise PackError(
                    f"There is already a pack at {url}. Choose another place, or ask to overwrite "
                    "(overwrite=True, --overwrite) or to append."
                )

    def _read_previous(self, data: bytes, names: Iterable[str], mode: Mode) -> None:
        path = self.store.path(manifest.NAME)
        document = manifest.parse_json(data, path)
        if isinstance(document, dict) and muvap.Muvap.holds(document):
            if mode == "append":
                raise PackError(
                    f"{self.store.url} is a {muvap.FORMAT} pack. Convert it before adding to it."
                )
            self.replaces_muvap, self._in_use = True, set(filter(is_muvaps, names)) - {MUVAP_CLAIM}
        else:
            previous = manifest.parse_manifest(document, path)
            shards = {shard.name for shard in previous.shards}  # in case `files` is damaged
            self._in_use = {*previous.files, *(n for n in names if shard_of(n) in shards)}
            self.generation = previous.generation + 1
            self._neighbours = previous.neighbours
            self.base = previous if mode == "append" else None

    def _manifest(self) -> bytes | None:
        try:
            return self.store.read_bytes(manifest.NAME, limit=manifest.MAX_JSON_BYTES)
        except MissingFileError:
            return None

    def _remove(
        self, names: Iterable[str], generations: Collection[int] | None, kept: Collection[str]
    ) -> None:
        """Remove our files of these generations, or of all, in an order that is safe to cut."""
        doomed = [
            name
            for name in names
            if (number := generation_of(name)) is not None
            and (generations is None or number in generations)
            and not (name in kept or name in self._neighbours)
        ]
        claims = {MUVAP_CLAIM}.intersection(doomed)
        checkpoints = {name for name in doomed if name.startswith("job-")} - claims
        self.store.remove(sorted(checkpoints))
        self.store.remove(name for name in doomed if name not in checkpoints and name not in claims)
        self.store.remove(claims)

    def clear(self, names: Iterable[str] | None = None, kept: Collection[str] = ()) -> None:
        """Remove what earlier tries at this generation have left, among `names` or all files."""
        self._remove(self.store.list() if names is None else names, [self.generation], kept)

    def target(self, schema: Schema, layout: str | None, shard_size: int) -> PackTarget:
        """Where new samples go. Those added to a pack take its layouts, and need its schema."""
        layouts = parse_layouts("memmap" if layout is None else layout)
        if self.base:
            require_schema(schema, self.base.pack_schema, "the new samples", self.store.url)
            if layout is not None and layouts != self.base.layouts:
                raise ConfigError(
                    f"{self.store.url} has the layout {' and '.join(self.base.layouts)}, not "
                    f"{layout!r}. Leave the layout out when appending."
                )
            schema, layouts = self.base.pack_schema, self.base.layouts
        return PackTarget(self.store, schema, layouts, self.generation, shard_size)

    def ledger(self) -> Ledger:
        """The ids and column types that new samples must respect."""
        ledger = Ledger()
        for part in index_parts(self.store, self.base) if self.base else ():
            for some in Ledger.in_slices(part.table()):
                ledger.update(some)
                ledger.shrink()
        return ledger

    def add_report(self, data: bytes) -> str:
        """Have the commit store this list of skipped samples. Returns its path."""
        self._reports.append(data)
        return self.store.path(report_name(self.generation, len(self._reports) - 1))

    def carry_reports(self, pack: Pack) -> None:
        for name in pack.manifest.reports:
            self.add_report(pack.store.read_bytes(name, limit=manifest.MAX_JSON_BYTES))

    def commit_samples(
        self, written: WrittenShards, attrs: Mapping[str, Any], **more: Any
    ) -> Manifest:
        """Commit new shards, after those of `base`."""
        schema, layouts = written.tables.schema, written.tables.layouts
        pieces = grown_index(self.store, self.base, written)
        return self.commit(schema, layouts, pieces, written.shards, written.files, attrs, **more)

    def commit(
        self,
        schema: Schema,
        layouts: Sequence[LayoutName],
        pieces: Iterable[Piece],
        shards: Sequence[Shard],
        files: Mapping[str, FileEntry],
        attrs: Mapping[str, Any],
        **more: Any,
    ) -> Manifest:
        """Write the index from all its `pieces`, then a manifest that adds these shards to `base`.

        `more` are further keys of the manifest. Those of `base` carry over.
        """
        base, written = self.base, write_index(self.store, self.generation, schema, pieces)
        reports = {report_name(self.generation, n): data for n, data in enumerate(self._reports)}
        new = dict(files)
        for file, data in reports.items():
            new |= write_file(self.store, file, data)
        new |= written.files
        replaced = {part.name for part in base.index_files} if base else set()
        replaced -= {part.name for part in written.parts}
        kept = {n: entry for n, entry in base.files.items() if n not in replaced} if base else {}
        keys = (base.model_dump(by_alias=True) if base else {}) | more
        keys.update(
            version=written.version,
            generation=self.generation,
            samples=written.samples,
            layouts=list(layouts),
            schema=schema.to_json(),
            attrs={**keys.get("attrs", {}), **attrs},
            index=written.index,
            reports=[*keys.get("reports", ()), *reports],
            shards=[*keys.get("shards", ()), *shards],
            files=kept | new,
        )
        described = Manifest(**keys)
        self.publish(described.to_bytes(), new, kept)
        return described

    def publish(self, data: bytes, new: Mapping[str, FileEntry], kept: Collection[str]) -> None:
        """Replace the manifest by one that lists `new` and `kept`, then remove our other files."""
        if len(data) > manifest.MAX_JSON_BYTES:
            raise would_not_open(self.store.url, "It has too many files to list. Use larger shards")
        sizes = self.store.list()
        if lost := [name for name, entry in new.items() if sizes.get(name) != entry.size]:
            raise PackError(
                f"{self.store.path(lost[0])} was written but is not there. Every worker must see "
                "the same folder, so on a cluster use a URL or a shared disk. Run this again."
            )
        self._commit_may_land = not self.store.is_local  # even after an error here
        if not self.store.replace(manifest.NAME, data, expected=self._previous):
            raise PackError(f"Another writer changed {self.store.url} meanwhile. Run this again.")
        self._remove(sizes, None, {*new, *kept})

    def remove_previous(self) -> None:
        """Remove the pack that is there ahead of the commit, because its file names are needed."""
        self.store.remove([manifest.NAME])
        self._previous = None
        self.store.remove(self._in_use)

    def discard(self) -> None:
        """Remove this generation's files, unless a commit has made them part of the pack."""
        with contextlib.suppress(StreamDataError):  # The first error matters more.
            if not self._commit_may_land and self._manifest() == self._previous:
                self.clear()

    def on_release(self, stop: Callable[[], None]) -> None:
        self._held.callback(stop)

    def release(self, error: type[BaseException] | None = None) -> None:
        """Give up the lock, once nothing is being written. Ctrl-C does not wait long for that."""
        if error is None or issubclass(error, Exception):
            self._held.close()
        else:
            closing = threading.Thread(
                target=self._held.close, name="streamdata-release", daemon=True
            )
            closing.start()
            closing.join(_CLEAN_UP_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self.release(error)
