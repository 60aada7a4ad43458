"""What every layout offers, and the folder from which it starts."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from streamdata.errors import MissingFileError, PackError
from streamdata.format import checksums, manifest
from streamdata.format.manifest import Manifest, Shard
from streamdata.layouts.blueprint import Blueprint, Damage
from streamdata.layouts.locations import Locations
from streamdata.storage import Store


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
        self._options, self._allow_external, self._settings = options, allow_external, settings
        self.store = store = Store(url, options, **settings)
        try:
            data = store.read_anchor(manifest.NAME, limit=manifest.MAX_JSON_BYTES)
        except MissingFileError:
            raise PackError(
                f"There is no pack at {store.url}: it has no {manifest.NAME}. Check the path; if a "
                "write was interrupted, run it again."
            ) from None
        document = manifest.parse_json(data, store.path(manifest.NAME))
        self.document: dict[str, Any] = document if isinstance(document, dict) else {}
        self.digest = checksums.digest(data)

    def store_at(self, root: str) -> Store:
        """The folder that the manifest names, if the user lets the pack read it."""
        store = self.store
        if root == ".":
            return store
        if not self._allow_external:
            raise PackError(
                f"{store.url} reads files outside its own folder, from {root!r}. If you trust it, "
                "pass allow_external=True (on the command line, --allow-external)."
            )
        # Options meant for the pack's own store are not shown to another kind of store.
        fitting = store.is_local or store.url.partition("://")[0] == root.partition("://")[0]
        return Store(root, self._options if fitting else None, **self._settings)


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
