"""Packing a large folder, or many tars, while they are still being listed.

Each stretch of the listing is read as a corpus of its own. That gives the clips of the whole only
if no stretch bears on another. Where one may, `NotInStretches` asks for the whole to be listed.
"""

import contextlib
import dataclasses
import itertools
import math
import pickle
import posixpath
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO

from streamdata.errors import ConfigError, SampleError
from streamdata.format.id_hashes import IdHashes
from streamdata.packs.jobs.tars.unzipping import names_tars
from streamdata.sources.corpora.clips.clip import Clip, ClipFile, ClipList
from streamdata.sources.corpora.clips.folders import LABEL_FOLDER
from streamdata.sources.corpora.clips.lost_labels import has_transcript, may_hold_labels
from streamdata.sources.corpora.clips.transcripts import folded
from streamdata.sources.source import Source
from streamdata.storage.files import disk_errors

STRETCH_FILES = 20_000  # at least
_HEAD_START = 1.0  # seconds of packing, before any are spent on listing ahead
_ENDINGS = re.compile(r"(\.(?!\d+(\.|$))[^./]*|_mic\d)+$")  # But `a.1` is another clip than `a`.

Check = Callable[[Sequence[Clip], Sequence[ClipFile]], None]  # of the clips and the unused files


class NotInStretches(Exception):
    """Says what keeps a corpus from being packed in stretches."""


def cut(paths: Iterable[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Each stretch of a sorted listing, and the paths just before and after it.

    A short listing is one stretch, with no such paths.
    """
    coming, held, before = iter(paths), list[str](), list[str]()
    while True:
        held += itertools.islice(coming, 3 * STRETCH_FILES - len(held))
        is_last = len(held) < 3 * STRETCH_FILES
        if (before or not is_last) and held != sorted(held):
            raise NotInStretches("its store does not list files in order")
        if is_last:  # So the last stretch is no shorter than the others.
            yield sorted(held), before
            return
        places = range(STRETCH_FILES, 2 * STRETCH_FILES + 1)
        at = min(places, key=lambda at: _kinship(held[at - 1], held[at]))
        yield held[:at], [*before, held[at]]
        held, before = held[at:], [held[at - 1]]


def _kinship(one: str, other: str) -> tuple[bool, int]:
    """The less of it, the better a place to cut."""
    return _family(one) == _family(other), posixpath.commonprefix([one, other]).count("/")


def _family(path: str) -> str:
    """What a clip's path shares with those of its side files."""
    return folded(_ENDINGS.sub("", path))


class Stretches:
    """The items of all stretches, as one `source`. `plan` makes a stretch's own."""

    def __init__(
        self, first: ClipList, plan: Callable[[ClipList, Check], Source], file: BinaryIO
    ) -> None:
        self._coming, self._plan, self._file = first.later or iter(()), plan, file
        self._starts: list[int] = []  # of each stretch's items and unused files, in `file`
        self._names, self._kinds, self._has_text = IdHashes(), set[bool](), False
        own = self._planned(first)
        self._schema, self._first_items = own.schema, self._keep(own)
        self.source = dataclasses.replace(own, items=self, unused=self._unused)

    def __length_hint__(self) -> int:
        return 4 * self._first_items

    def __iter__(self) -> Iterator[Any]:
        """The listing runs ahead for half of the time, so that what stops it is found early."""
        credit = -_HEAD_START
        for number in itertools.count():
            if number == len(self._starts) and not self._list_next():
                return
            for item in self._read(number)[0]:
                left = time.monotonic()
                yield item
                back = time.monotonic()
                credit += back - left
                self.list_until(back + credit)
                credit -= time.monotonic() - back

    def list_until(self, moment: float) -> None:
        while time.monotonic() < moment and self._list_next():
            pass

    def _list_next(self) -> bool:
        if (listed := next(self._coming, None)) is None:
            return False
        later = self._planned(listed)
        for name in {**self._schema, **later.schema}:
            ours, own = self._schema.get(name), later.schema.get(name)
            if own != ours and not (
                ours and ours.optional and own in (None, dataclasses.replace(ours, optional=False))
            ):
                raise NotInStretches(f"later clips differ from the first in their {name}")
        self._keep(later)
        return True

    def _planned(self, listed: ClipList) -> Source:
        try:
            return self._plan(listed, lambda clips, unused: self._check(listed, clips, unused))
        except (ConfigError, SampleError):  # Only the whole listing can tell if that is so.
            raise NotInStretches("a part of it can't be read alone") from None

    def _check(self, listed: ClipList, clips: Sequence[Clip], unused: Sequence[ClipFile]) -> None:
        families = {_family(key) for key, _, _ in listed.rows}
        media = (clip.recording.media for clip in clips)
        families |= {
            _family(file.member) for file in media if file.member
        }  # without the tar's name
        for file in unused:
            path = file.member or file.path.removeprefix(f"{listed.root.url}/")
            if names_tars(path) or (may_hold_labels(file) and _family(path) not in families):
                raise NotInStretches(f"{file.name(listed.root)} may bear on any clip")
        for file, top in {pair for clip in clips for pair in _reaches(clip)}:
            if any(path.startswith(posixpath.join(top, "")) for path in listed.edges):
                raise NotInStretches(f"{file.name(listed.root)} may bear on other clips")
        if shared := self._names.among(families):
            raise NotInStretches(f"files that lie far apart have the name {min(shared)!r}")
        self._names = self._names.plus(families)
        self._kinds |= {clip.recording.media.is_still for clip in clips}
        if len(self._kinds) > 1:
            raise NotInStretches("it has images among its other clips")
        if not self._has_text and any(map(has_transcript, clips)):
            if self._starts:
                raise NotInStretches("only its later clips have text")
            self._has_text = True

    def _keep(self, own: Source) -> int:
        with disk_errors("write", "a temporary file (TMPDIR moves it)"):
            self._starts.append(self._file.seek(0, 2))
            pickle.dump((items := list(own.items), list(own.unused())), self._file)
            self._file.flush()
        return len(items)

    def _read(self, number: int) -> tuple[list[Any], list[str]]:
        self._file.seek(self._starts[number])
        return pickle.load(self._file)  # The file has no name, and only `_keep` writes to it.

    def _unused(self) -> Iterator[str]:
        return (url for number in range(len(self._starts)) for url in self._read(number)[1])


def _reaches(clip: Clip) -> Iterator[tuple[ClipFile, str]]:
    """Each file of the clip that others may share, and the folder in which they would lie."""
    own = clip.recording.media.folder
    for file in (*clip.lists, *(note for note in clip.notes if note.folder != own)):
        above, name = posixpath.split(file.folder)
        folder = above if LABEL_FOLDER.fullmatch(name) else file.folder
        yield file, posixpath.commonpath([own, folder])


@contextlib.contextmanager
def in_stretches(
    first: ClipList, plan: Callable[[ClipList, Check], Source], *, resumes: bool
) -> Iterator[Source]:
    """A job that `resumes` may have listed the whole, and must not lose its shards to a guess."""
    with tempfile.TemporaryFile() as file:
        stretches = Stretches(first, plan, file)
        if resumes:
            stretches.list_until(math.inf)
        yield stretches.source
