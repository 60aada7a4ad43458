"""Clips in WebDataset tars, whose members are read by range."""

import posixpath
from collections import Counter
from collections.abc import Callable
from functools import partial

from streamdata.layouts import tar_scan
from streamdata.sources.corpora.clips.clip import Clip, ClipFile, ClipList, ClipRow
from streamdata.sources.corpora.clips.clip_format import ClipFormat
from streamdata.sources.corpora.clips.pairing import NamedFiles
from streamdata.sources.readers.paths import SourcePath, is_litter
from streamdata.threads import in_parallel


def tar_clips(root: SourcePath, tars: list[str], form: ClipFormat) -> ClipList:
    """An id is the member's key. Where tars share a key, the tar's name goes before it."""
    by_tar = list(in_parallel(partial(_rows, root, form), tars, bar="tar"))
    counts = Counter(key for rows in by_tar for key, _, _ in rows)
    found: list[ClipRow] = []
    for tar, rows in zip(tars, by_tar, strict=True):
        for key, where, make in rows:
            sample_id = f"{tar}/{key}" if counts[key] > 1 else key
            found.append((sample_id, where, partial(_named, make, sample_id)))
    return ClipList(root, found)


def _rows(root: SourcePath, form: ClipFormat, tar: str) -> list[ClipRow]:
    place = root / tar
    with place.open() as file:
        members = [
            ClipFile(tar, member.name, member.offset, member.size)
            for member in tar_scan.members(file, place.size(), str(place))
            if member.offset is not None and not is_litter(member.name)
        ]
    return list(NamedFiles(members, root, _key).rows(form))


def _key(member: str) -> str:
    """It ends at the first dot of the base name."""
    folder, name = posixpath.split(member)
    return posixpath.join(folder, name.partition(".")[0])


def _named(make: Callable[[], Clip], sample_id: str) -> Clip:
    return make()._replace(id=sample_id)
