"""The files that a job leaves unused, and its account of them."""

import contextlib
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from streamdata.errors import SampleError, StorageError
from streamdata.sources.readers.paths import SourcePath, suffix
from streamdata.sources.readers.tables import shorten
from streamdata.threads import in_parallel

_MOST_SUFFIXES = 12

T = TypeVar("T")


def those_found(find: Callable[[T], SourcePath], items: Sequence[T]) -> list[SourcePath]:
    """The place of each item that has one. The job has already named the others."""

    def found(item: T) -> SourcePath | None:
        with contextlib.suppress(SampleError):
            return find(item)
        return None

    return list(filter(None, in_parallel(found, items)))


def unused_below(root: SourcePath, used: Iterable[SourcePath]) -> list[str]:
    """The URLs of a corpus's other files. A folder that is used stands for the files in it."""
    gone = {place.url for place in used}
    urls = (posixpath.join(root.url, path) for path in root.walk())
    return [url for url in urls if url not in gone and posixpath.dirname(url) not in gone]


def unused_beside(used: Iterable[SourcePath]) -> list[str]:
    """The URLs of the other files in the folders of these. A table's corpus has no one top."""
    places = {
        place.url: place for place in used if not place.url.startswith(("http://", "https://"))
    }
    folders = list({place.parent.url: place.parent for place in places.values()}.values())
    listings = zip(folders, in_parallel(SourcePath.names, folders, threads=32), strict=True)
    others = (folder / name for folder, names in listings for name in names if "." in name)
    return [place.url for place in others if place.url not in places]


def account_of(unused: Callable[[], Iterable[str]], out: str) -> list[str]:
    """A line for each suffix. The pack `out` may lie among the files."""
    by_suffix, pack = defaultdict(list), f"{SourcePath.at(out).url}/"
    try:
        for url in unused():
            if not f"{url}/".startswith(pack):
                by_suffix[suffix(url)].append(posixpath.basename(url))
    except StorageError as error:  # To read files takes no right to list them.
        return [f"The files that were not used are unknown: {error}"]
    kinds = sorted(by_suffix.items(), key=lambda pair: (-len(pair[1]), pair[0]))
    lines = [
        f"  {len(names):,} {ending or 'with no suffix'}{', such as' if names[1:] else ':'} "
        f"{shorten(min(names))}"
        for ending, names in kinds[:_MOST_SUFFIXES]
    ]
    if rest := kinds[_MOST_SUFFIXES:]:
        lines.append(f"  {sum(len(names) for _, names in rest):,} with {len(rest)} other suffixes")
    return ["Files not used:", *lines] if lines else []
