"""Clips in WebDataset tars, whose members are read by range."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from streamdata.layouts import tar_scan
from streamdata.sources.corpora.clips.clip import Clip, ClipFile, ClipList, ClipRow, without_suffix
from streamdata.sources.corpora.clips.clip_folders import rows_among
from streamdata.sources.corpora.clips.clip_format import ClipFormat
from streamdata.sources.corpora.clips.folders import Folders
from streamdata.sources.readers.paths import SourcePath, is_litter
from streamdata.threads import in_parallel


def tar_clips(root: SourcePath, tars: list[str], form: ClipFormat, most: float) -> ClipList:
    """A stretch ends with the tar that brings it to `most` members."""

    def stretches() -> Iterator[tuple[ClipList, bool]]:
        held, members = list[tuple[str, ClipList]](), 0
        listings = in_parallel(partial(_listed, root, form), tars, bar="tar" * (most == math.inf))
        for number, pair in enumerate(zip(tars, listings, strict=True), 1):
            held.append(pair)
            members += len(pair[1].seen)
            if members >= most or number == len(tars):
                yield _joined(root, held), number == len(tars)
                held, members = [], 0

    first, is_whole = next(coming := stretches())
    return first if is_whole else first._replace(later=(listed for listed, _ in coming))


def _joined(root: SourcePath, listings: Sequence[tuple[str, ClipList]]) -> ClipList:
    """An id is the member's key. Where tars share a key, the tar's name goes before it."""
    tars, by_tar = zip(*listings, strict=True)
    counts = Counter(key for listed in by_tar for key, _, _ in listed.rows)
    found: list[ClipRow] = []
    for tar, listed in zip(tars, by_tar, strict=True):
        for key, where, make in listed.rows:
            sample_id = f"{tar}/{key}" if counts[key] > 1 else key
            found.append((sample_id, where, partial(_named, make, sample_id)))
    seen = [member for listed in by_tar for member in listed.seen]
    return ClipList(root, found, seen=seen, paired=True)


def tar_members(root: SourcePath, tar: str) -> list[ClipFile]:
    place = root / tar
    with place.open() as file:
        return [
            ClipFile(tar, member.name, member.offset, member.size)
            for member in tar_scan.members(file, place.size(), str(place))
            if member.offset is not None
            and not (is_litter(member.name) or place.ignores(member.name))
        ]


def _listed(root: SourcePath, form: ClipFormat, tar: str) -> ClipList:
    members = tar_members(root, tar)
    # A key ends at the first dot of the base name, but wespeaker's at the last.
    is_wespeakers = any(member.suffix == ".spk" for member in members)
    name_of = without_suffix if is_wespeakers else lambda base: base.partition(".")[0]
    rows = rows_among(members, Folders.holding(members, root, name_of), form, members)
    return ClipList(root, list(rows), seen=members)


def _named(make: Callable[[], Clip], sample_id: str) -> Clip:
    return make()._replace(id=sample_id)
