"""The files that a job's samples are made from, so that a later run can tell which have changed.

A file's stamp is taken before the file is read. So a change at any later time is noticed.
"""

import contextlib
import dataclasses
import functools
import os
import re
import sys
import sysconfig
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from streamdata.errors import StorageError
from streamdata.storage.files import redact
from streamdata.storage.stamps import ABSENT, local_stamp, stamps

Note = tuple[str, str]  # a path or URL, and its stamp

UNKNOWN = "?"  # the stamp of a file that can't be checked, and so counts as changed

_SYSTEM_FOLDERS = ("/dev/", "/proc/", "/sys/", sysconfig.get_path("stdlib") + "/")
_CODE = re.compile(r"/(site|dist)-packages/|\.pyc?$")
_FILE_NAME = re.compile(r"\w\.[A-Za-z]\w{0,7}$")
_OBJECT_STORE = re.compile(r"(s3a?|gs|gcs|az|abfss?)://[^/]+/(?=.)")
_PATIENCE = 10  # seconds, for a store that the user has not asked us to read


class Notebook:
    """While it is entered, `note` writes in it. With `opens`, so does Python's own `open`."""

    active: list["Notebook"] = []

    def __init__(self, *, opens: bool) -> None:
        self.notes: list[Note] = []
        self.opens, self._opened = opens, set[str]()

    def __enter__(self) -> None:
        if self.opens:
            _watch_opens()
        self.active.append(self)

    def __exit__(self, *_: object) -> None:
        self.active.remove(self)

    def opened(self, path: str) -> None:
        self._opened.add(path)
        self.notes.append((path, local_stamp(path)))

    def between(self, start: int, stop: int) -> list[Note]:
        """These notes, each once. A file that was opened and is gone already was a scratch file."""
        return [
            (url, stamp)
            for url, stamp in dict.fromkeys(self.notes[start:stop])
            if url not in self._opened or stamp == ABSENT or os.path.exists(url)
        ]


def note(url: str, stamp: str) -> None:
    """Say that the item in hand is made from this file or folder, or from its absence."""
    for notebook in Notebook.active:
        notebook.notes.append(_storable(url, stamp))


def _storable(url: str, stamp: str) -> Note:
    """A checkpoint must not hold a login or a signature, and without one we can't ask again."""
    return (url, stamp) if "://" not in url or redact(url) == url else (redact(url), UNKNOWN)


@functools.cache
def _watch_opens() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not Notebook.active:
            return
        file, _, flags = arguments
        if isinstance(file, int) or flags & os.O_ACCMODE != os.O_RDONLY:
            return
        path = os.path.abspath(os.fsdecode(file))
        if not (path.startswith(_SYSTEM_FOLDERS) or _CODE.search(path) or os.path.isdir(path)):
            for notebook in Notebook.active:
                if notebook.opens:
                    notebook.opened(path)

    sys.addaudithook(hook)


def of_items(
    items: Sequence[Any],
    files: Callable[[Any], Iterable[Any]] | None,
    out: str,
    options: Mapping[str, Any] | None,
) -> list[list[Note]]:
    """Notes for each item: on its `files`, or without those on the paths that it holds."""
    if files is None:
        return _named_in(items, out, options)
    urls = [[_absolute(os.fspath(file)) for file in files(item)] for item in items]
    now = stamps((url for one in urls for url in one if redact(url) == url), options)
    return [[_storable(url, now.get(url, UNKNOWN)) for url in one] for one in urls]


def _named_in(
    items: Sequence[Any], out: str, options: Mapping[str, Any] | None
) -> list[list[Note]]:
    """A folder that several items name, or that holds the pack at `out`, is no item's own."""
    named = [dict.fromkeys(map(_absolute, _paths_in(item, whole=True))) for item in items]
    counts = Counter(url for one in named for url in one)
    shared = {
        url
        for url, count in counts.items()
        if count > 1 and (not _FILE_NAME.search(url) if "://" in url else os.path.isdir(url))
    }
    urls = [url for url in counts if url not in shared and not f"{out}/".startswith(f"{url}/")]
    now = stamps((url for url in urls if "://" not in url), options)
    with contextlib.suppress(StorageError):  # `make` may have keys of its own.
        now |= stamps((url for url in urls if "://" in url), options, timeout=_PATIENCE)
    return [[(url, now[url]) for url in one if url in now] for one in named]


def _paths_in(value: Any, *, whole: bool = False) -> Iterator[str]:
    """Text must be named like a file; or exist, and be the `whole` item or have a slash."""
    if isinstance(value, os.PathLike):  # Asked for its path, a cloud's may download the file.
        yield from _paths_in(str(value)) if "://" in str(value) else [os.fsdecode(value)]
    elif isinstance(value, str):
        if "://" in value.removeprefix("file://"):
            is_path = bool(_OBJECT_STORE.match(value)) and redact(value) == value
        else:
            may_be_folder = (whole or "/" in value) and re.search(r"\w", value)
            is_path = bool(_FILE_NAME.search(value) or (may_be_folder and os.path.exists(value)))
        if is_path:
            yield value
    elif isinstance(value, list | tuple | Mapping):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _paths_in(part)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from _paths_in([getattr(value, one.name) for one in dataclasses.fields(value)])


def _absolute(url: str) -> str:
    url = url.removeprefix("file://")
    return url.rstrip("/") if "://" in url else os.path.abspath(url)


def changed(
    notes: set[Note], known: Mapping[str, str], options: Mapping[str, Any] | None
) -> set[Note]:
    """The notes whose files have other stamps now. Those in `known` have just been taken."""
    asked = (url for url, stamp in notes if stamp != UNKNOWN and url not in known)
    now = {**known, **stamps(asked, options)}
    return {(url, stamp) for url, stamp in notes if stamp == UNKNOWN or stamp != now[url]}
