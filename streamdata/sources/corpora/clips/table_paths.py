"""The paths in a table of clips: where they start, and what lies beside them."""

import contextlib
import os
import posixpath
from collections.abc import Sequence

from streamdata.errors import ConfigError, StorageError
from streamdata.sources.corpora.clips.clip import Clip, ClipFile, without_suffix
from streamdata.sources.corpora.clips.folders import Folders
from streamdata.sources.corpora.clips.pairing import MEDIA_SUFFIXES
from streamdata.sources.corpora.clips.transcripts import META_SUFFIXES, TEXT_SUFFIXES
from streamdata.sources.readers.media_files import ALL_SUFFIXES, SOUND_SUFFIXES, VIDEO_SUFFIXES
from streamdata.sources.readers.paths import SourcePath, suffix
from streamdata.sources.readers.tables import listed

_TRIED_PATHS, _TRIED_FOLDERS = 8, 32


def normal_path(cell: str) -> str:
    path = cell.removeprefix("file://")
    return path if "://" in path or not path else posixpath.normpath(path.replace("\\", "/"))


def find_root(table: SourcePath, given: SourcePath | None, paths: Sequence[str]) -> SourcePath:
    return given or locate_root(table, None, paths) or table.parent


def locate_root(
    table: SourcePath, given: SourcePath | None, paths: Sequence[str]
) -> SourcePath | None:
    """Where most of the relative paths lead to a file, if they do anywhere."""
    folder = table.parent
    # Common Voice's, auto_avsr's, and where Lhotse and NeMo look.
    roots = [folder, folder / "clips", folder.parent]
    roots = [given] if given else roots + ([folder / os.getcwd()] if table.is_local else [])
    counts = [count_found(root, paths) for root in roots]
    # The few that were tried may lack their suffixes, or be among those that a download lacks.
    heads = {path.partition("/")[0] for path in paths if path and not is_absolute(path)}
    if heads and not any(counts):
        counts = [_count_named(root, heads) for root in roots]
    if any(counts) or given or not heads:
        return roots[counts.index(max(counts))] if any(counts) else None
    inner = [name for name in _names(folder) if suffix(name) not in ALL_SUFFIXES][:_TRIED_FOLDERS]
    found = {
        name: (count_found(folder / name, paths), _count_named(folder / name, heads))
        for name in inner
    }
    best = [name for name in inner if found[name] == max(found.values()) and any(found[name])]
    if len(best) > 1:
        raise ConfigError(
            f"The files of {table} may be those in {listed(best)}. Choose with --root."
        )
    return folder / best[0] if best else None


def _count_named(folder: SourcePath, heads: set[str]) -> int:
    """Of the paths' first parts, those that are in the folder."""
    names = _names(folder)
    stems = (without_suffix(name) for name in names if suffix(name) in MEDIA_SUFFIXES)
    return len(heads & {*names, *stems})


def _names(folder: SourcePath) -> list[str]:
    with contextlib.suppress(StorageError):  # To read files takes no right to list them.
        if not folder.url.startswith(("http://", "https://")):
            return folder.names()
    return []


def count_found(root: SourcePath, paths: Sequence[str]) -> int:
    relative = [path for path in paths if path and not is_absolute(path) and "\0" not in path]
    tried = relative[:: len(relative) // _TRIED_PATHS + 1]
    return sum((root / path).is_file() for path in tried)


class TablePaths:
    """Names the files of one table, and finds their neighbours. A folder is listed once."""

    def __init__(self, root: SourcePath, paths: Sequence[str]) -> None:
        self._root = root
        self._folders = Folders.below(root)
        outside = [path for path in map(self._from_root, paths) if is_absolute(path)]
        # A common beginning that ends within a name is cut back to its folder.
        self._shared = posixpath.dirname(os.path.commonprefix(outside))  # noqa: RUF071

    def key(self, path: str) -> str:
        """The relative path without its suffix. Outside the root, it starts where all part ways."""
        path = self._from_root(path)
        if is_absolute(path):
            path = path.removeprefix(self._shared).lstrip("/")
        return _stem(path)

    def media(self, path: str) -> ClipFile:
        """A path may lack its suffix, but not an image's: that may be a lost video's thumbnail."""
        if suffix(path) in MEDIA_SUFFIXES or ClipFile(path).is_still:
            return ClipFile(path)
        files, name = self._folders.named(posixpath.dirname(path)), posixpath.basename(path)
        found = files.of(name, VIDEO_SUFFIXES) or files.of(name, SOUND_SUFFIXES)
        return found[0] if len(found) == 1 else ClipFile(path)

    def sound(self, file: ClipFile) -> ClipFile | None:
        if file.suffix in SOUND_SUFFIXES or file.is_still:
            return None
        return self._folders.named(file.folder).sound(without_suffix(file.base))

    def with_text(self, clip: Clip) -> Clip:
        """With its own transcript and JSON, or its line in a list of transcripts."""
        notes = self._folders.side_files(clip.recording.media, (*TEXT_SUFFIXES, *META_SUFFIXES))
        return self._folders.with_listed_text(clip._replace(notes=notes))

    def _from_root(self, path: str) -> str:
        if path.startswith(("http://", "https://")):
            path = str(self._root / path)  # An id must not hold a login or a signature.
        return path.removeprefix(f"{self._root.url}/")


def _stem(path: str) -> str:
    """`talk.1` is a name whose suffix was left out."""
    ending = suffix(path)
    return without_suffix(path) if ending in MEDIA_SUFFIXES or ending[1:].isalpha() else path


def is_absolute(path: str) -> bool:
    return path.startswith("/") or "://" in path
