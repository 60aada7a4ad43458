"""Files that hold the labels of many clips: lists of transcripts, and RTTM files."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Generic, TypeVar

from streamdata.errors import SampleError
from streamdata.sources.corpora.clips.clip import ClipFile
from streamdata.sources.corpora.clips.transcripts import TextFile, folded
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.readers.tables import shorten
from streamdata.threads import in_parallel

T = TypeVar("T")


class SharedLists(Generic[T]):
    """`files_in` names a folder's lists. They are read when a clip first needs them."""

    def __init__(
        self,
        root: SourcePath,
        files_in: Callable[[str], Sequence[ClipFile]],
        parse: Callable[[TextFile], Iterable[tuple[str, T]]],
    ) -> None:
        self._root, self._files_in, self._parse = root, cache(files_in), parse
        self._entries, self.above = cache(self._read), cache(self._above)
        self._takers: dict[tuple[str, str], ClipFile] = {}

    def _above(self, folder: str) -> list[str]:
        """This folder and those above it, as far as they have lists."""
        return list(filter(self._files_in, upwards(folder)))

    def find(
        self, media: ClipFile, names: Sequence[str], folders: Iterable[str]
    ) -> tuple[ClipFile, T] | None:
        """The first list with one of the names, alone or after the path; and what it says."""
        for folder in folders:
            if isinstance(entries := self._entries(folder), SampleError):
                raise SampleError(str(entries))
            way = media.folder[len(folder) :].lstrip("/")
            for name in [*(posixpath.join(way, name) for name in names), *names]:
                if found := entries.get(folded(name)):
                    self._check(media, folder, name, found)
                    return found[0]
        return None

    def _check(
        self, media: ClipFile, folder: str, name: str, found: list[tuple[ClipFile, T]]
    ) -> None:
        (file, value), root = found[0], self._root
        for other in (other for other, said in found if said != value):
            if other == file:
                raise SampleError(
                    f"{file.name(root)} has two texts for {shorten(name)}. Remove one."
                )
            raise SampleError(
                f"{file.name(root)} and {other.name(root)} differ on {shorten(name)}. Leave one "
                "out with --ignore."
            )
        if media.folder != folder:
            taker = self._takers.setdefault((folder, folded(name)), media)
            if taker.folder != media.folder:
                raise SampleError(
                    f"{shorten(name)} in {file.name(root)} may also mean {taker.name(root)}. Put "
                    "each clip's folders before its name there."
                )

    def _read(self, folder: str) -> dict[str, list[tuple[ClipFile, T]]] | SampleError:
        def pairs(file: ClipFile) -> list[tuple[str, T]]:
            return list(self._parse(TextFile(file, self._root, is_list=True)))

        files, entries = self._files_in(folder), defaultdict(list)
        try:
            for file, found in zip(files, in_parallel(pairs, files), strict=True):
                for name, value in found:
                    path = folded(name).replace("\\", "/").removeprefix("./")
                    entries[path].append((file, value))
        except SampleError as error:  # It is kept, so that not every clip reads the lists again.
            return error
        return entries


def upwards(folder: str) -> Iterator[str]:
    """A folder and those above it, up to the root. Outside the root, only itself."""
    yield folder
    if not (folder.startswith(("/", "../")) or folder == ".." or "://" in folder):
        while folder:
            yield (folder := posixpath.dirname(folder))
