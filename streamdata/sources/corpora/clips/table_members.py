"""Rows that name members of tars, with the tar's path before them or not."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from streamdata.errors import SampleError
from streamdata.packs.jobs.tars.unzipping import names_tars
from streamdata.sources.corpora.clips.clip import ClipFile, without_suffix
from streamdata.sources.corpora.clips.clip_tars import tar_members
from streamdata.sources.readers.media_files import ALL_SUFFIXES, IMAGE_SUFFIXES
from streamdata.sources.readers.paths import SourcePath, suffix
from streamdata.sources.readers.tables import shorten
from streamdata.threads import in_parallel

Unzip = Callable[[list[str]], list[str]]  # from the URLs of tars to those of the same, uncompressed

_TAR = r".+?\.(?:tar(?:\.\w+)?|tgz)"
_IN_TAR = re.compile(rf"(?i)(?P<tar>{_TAR})(?:/|::?|#)(?P<member>.+)")
_CHAINED = re.compile(rf"(?i)tar://(?P<member>.+?)::(?P<tar>{_TAR})")  # fsspec's way


def split_member(file: ClipFile) -> ClipFile:
    """`a.tar/b.wav` as that member of that tar, which is yet to be found."""
    match = None if file.member else _CHAINED.fullmatch(file.path) or _IN_TAR.fullmatch(file.path)
    return ClipFile(match["tar"], match["member"]) if match else file


def tars_near(table: SourcePath, root: SourcePath | None) -> list[str]:
    """Those that `root` names or holds; else those beside the table, or in the folder above."""
    if root and names_tars(root.url):
        return [root.url]
    for folder in [root] if root else [table.parent, table.parent.parent]:
        names = [] if folder.url.startswith(("http://", "https://")) else folder.names()
        if tars := [url for name in names if names_tars(url := (folder / name).url)]:
            return tars
    return []


class TarMembers:
    """The members of some tars, by their names."""

    def __init__(self, root: SourcePath, tars: Sequence[str], unzip: Unzip) -> None:
        """A tar may be a brace pattern."""
        plain = unzip(list(tars)) if tars else []
        self._plain = dict(zip(tars, plain, strict=False))
        listings = in_parallel(partial(tar_members, root), plain, bar="tar" if plain else "")
        self.all = [member for members in listings for member in members]
        self._by_stem: dict[str, list[ClipFile]] = defaultdict(list)
        for member in self.all:
            self._by_stem[_stem(member.member)].append(member)
        self._root, self._tars = root, tars

    def find(self, name: str, tar: str = "", shard: object = None) -> ClipFile:
        """Its folders and its suffix may be left out. `shard` is its tar's name or number."""
        if _stem(name) not in self._by_stem:  # So NeMo marks a file's further excerpts.
            name = re.sub(r"-sub\d+(?=\.\w+$|$)", "", name)
        found = [
            member
            for member in self._by_stem.get(_stem(name), ())
            if member.path == self._plain.get(tar, member.path) and _may_be(member, name)
        ]
        for is_better in (
            lambda one: shard is not None and _is_shard(one.path, str(shard)),
            lambda one: one.member.removeprefix("./") == name,
            lambda one: one.suffix not in IMAGE_SUFFIXES,
        ):
            found = list(filter(is_better, found)) or found
        if len(found) > 1:
            one, other = (member.name(self._root) for member in found[:2])
            raise SampleError(
                f"it may be {one} or {other}. Put the tar before the member, as in --column "
                "'path={tar}/{member}'."
            )
        if not found:
            place = self._root / (tar or self._tars[0])
            others = " or the other tars" if self._tars[1:] and not tar else ""
            raise SampleError(
                f"{shorten(name)} is not in {place}{others}. Add it, or correct the name."
            )
        return found[0]


def _stem(name: str) -> str:
    base = posixpath.basename(name)
    return without_suffix(base) if suffix(base) in ALL_SUFFIXES else base


def _may_be(member: ClipFile, name: str) -> bool:
    """The suffix may differ, since NeMo keeps the old one in the manifest when it encodes anew."""
    folder, wanted = (posixpath.dirname(path).lstrip("./") for path in (member.member, name))
    return not wanted or f"/{folder}".endswith(f"/{wanted}")


def _is_shard(tar: str, shard: str) -> bool:
    name = re.escape(posixpath.basename(shard))
    return bool(re.search(rf"(?<!\d)0*{name}(\.tar.*|\.tgz)?$", posixpath.basename(tar)))
