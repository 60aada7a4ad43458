"""What every layout offers, and the folder from which it starts."""

import contextlib
import itertools
import os
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from streamdata.errors import MissingFileError, PackError, StorageError
from streamdata.format import checksums, manifest
from streamdata.format.manifest import Manifest, Shard
from streamdata.layouts.blueprint import Blueprint, Damage
from streamdata.layouts.locations import Locations
from streamdata.storage import Store
from streamdata.storage.kept import Kept
from streamdata.storage.sources import SourceFiles, fitting_options

_LISTED_FILES = 1000
_LEROBOT = re.compile(r"(data|videos)/(.+/)?chunk-\d+/")
_MEDIA = re.compile(
    r"\.(mp4|mov|m4[av]|mkv|webm|avi|mpg|wav|flac|mp3|ogg|opus|tar)$", re.IGNORECASE
)


class Outside(NamedTuple):
    """The way to files outside a pack's folder, if the user lets the pack read them."""

    pack: Store
    is_allowed: bool
    options: Mapping[str, Any] | None
    settings: Mapping[str, Any]

    def store_at(self, root: str) -> Store:
        """The folder that the manifest names."""
        if root == ".":
            return self.pack
        self._require_leave(f"from {root!r}")
        return Store(root, fitting_options(self.pack, root, self.options), **self.settings)

    def sources(self, urls: pa.Array, **columns: Any) -> SourceFiles:
        self._require_leave(f"such as {urls[0].as_py()!r}")
        return SourceFiles(
            urls, **columns, pack=self.pack, options=self.options, settings=self.settings
        )

    def _require_leave(self, where: str) -> None:
        if not self.is_allowed:
            raise PackError(
                f"{self.pack.url} reads files outside its own folder, {where}. If you trust it, "
                "pass allow_external=True (on the command line, --allow-external)."
            )


class PackFolder:
    """A pack's `store`, with the JSON `document` of its manifest and the `digest` of that file.

    `options` and `settings` are those of a `Store`.
    """

    def __init__(
        self,
        url: str | os.PathLike[str],
        options: Mapping[str, Any] | None,
        allow_external: bool = False,
        **settings: Any,
    ) -> None:
        self.store = store = Store(url, options, **settings)
        self.outside = Outside(store, allow_external, options, settings)
        try:
            data = store.read_anchor(manifest.NAME, limit=manifest.MAX_JSON_BYTES)
        except MissingFileError:
            raise PackError(
                f"There is no pack at {store.url}: it has no {manifest.NAME}. {_advice(store)}"
            ) from None
        document = manifest.parse_json(data, store.path(manifest.NAME))
        self.document: dict[str, Any] = document if isinstance(document, dict) else {}
        self.digest = checksums.digest(data)


def _advice(store: Store) -> str:
    """For a folder that is no pack, but may be a corpus."""
    names: list[str] = []
    with contextlib.suppress(StorageError):
        names = [name for name, _ in itertools.islice(store.versions(), _LISTED_FILES)]
    if not any(map(_MEDIA.search, names)) or any(name.startswith("shard-0") for name in names):
        return "Check the path; if a write was interrupted, run it again."
    kind = "lerobot" if any(map(_LEROBOT.match, names)) else "clips"
    return (
        f"It holds media files. To read them where they lie, run `streamdata pack {kind} "
        f"{shlex.quote(store.url)} PACK --in-place`, and open PACK with allow_external=True."
    )


class Inspection(NamedTuple):
    """How a layout is to be verified."""

    blueprint: Callable[[Shard], Blueprint | None]  # None if no layout has the shard's own index
    intact: Container[str]  # files that need not be read again
    progress: bool


class Layout(ABC):
    """One pack's samples, in one kind of place. A subclass is listed in `LAYOUTS`."""

    name: ClassVar[str]  # as `sd.open(layout=...)` takes it
    unchecked: ClassVar[str] = ""  # says what has no checksums, if anything
    store: Store
    manifest: Manifest
    kept = Kept()  # of what follows from its index

    @classmethod
    @abstractmethod
    def holds(cls, document: Mapping[str, Any]) -> bool:
        """Whether a pack has this layout, by its manifest's JSON, which is not checked yet."""

    @abstractmethod
    def __init__(self, folder: PackFolder) -> None:
        """Check the manifest, and have the store notice when the pack is replaced."""

    @abstractmethod
    def locate(self) -> tuple[pa.Table, Locations]:
        """The pack's index, and where the rows of each of its samples lie."""

    @abstractmethod
    def verify(self, inspection: Inspection) -> Iterator[Damage]:
        """Check this layout's own files, as far as they can be checked."""


def replaced_error(store: Store) -> PackError:
    return PackError(f"The pack at {store.url} was replaced while it was open. Open it again.")
