"""Which files of one folder, on disk or in a tar, belong together: those of one name."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property

from streamdata.sources.corpora.clips.clip import ClipFile, shortenings
from streamdata.sources.corpora.clips.side_files import SIDE_SUFFIXES, only
from streamdata.sources.corpora.clips.transcripts import folded
from streamdata.sources.readers.media_files import SOUND_SUFFIXES, VIDEO_SUFFIXES
from streamdata.sources.readers.paths import SourcePath

MEDIA_SUFFIXES = frozenset([*VIDEO_SUFFIXES, *SOUND_SUFFIXES])


class NamedFiles:
    """Files by their name, which `name_of` gives from the base name."""

    def __init__(
        self, files: Iterable[ClipFile], root: SourcePath, name_of: Callable[[str], str]
    ) -> None:
        self._root = root
        self._by_name: dict[str, list[tuple[str, ClipFile]]] = defaultdict(list)  # with suffixes
        self._spellings: dict[str, list[str]] = defaultdict(list)
        for file in files:
            self._by_name[name_of(file.base)].append((file.suffix, file))
        for name in self._by_name:
            self._spellings[folded(name)].append(name)

    def exactly(self, name: str, suffixes: Collection[str]) -> list[ClipFile]:
        return [file for suffix, file in self._by_name.get(name, ()) if suffix in suffixes]

    def of(self, name: str, suffixes: Collection[str]) -> list[ClipFile]:
        """Letter case makes no difference, unless it tells two clips apart."""
        if found := self.exactly(name, suffixes):
            return found
        alike = self._spellings.get(folded(name), [])
        if alike == [name]:
            return []
        clips = [other for other in alike if self.exactly(other, VIDEO_SUFFIXES)] or [
            other for other in alike if self.exactly(other, SOUND_SUFFIXES)
        ]
        if len(clips) > 1:
            return []
        return [file for other in alike for file in self.exactly(other, suffixes)]

    def sound(self, name: str) -> ClipFile | None:
        return only(self.of(name, SOUND_SUFFIXES), self._root)

    def side_files(self, name: str) -> list[ClipFile]:
        """For the clip `a`: `a.txt` and `a.en.srt`. VCTK's `a_mic1` takes those of `a`."""
        files = [*self.of(name, SIDE_SUFFIXES), *self._longer.get(folded(name), ())]
        if not files and (shorter := re.fullmatch(r"(.+)_mic\d", name)):
            files = self.of(shorter[1], SIDE_SUFFIXES)
        return files

    @cached_property
    def clip_names(self) -> set[str]:
        """Those of videos and sound files, folded."""
        return {folded(name) for name in self._by_name if self.exactly(name, MEDIA_SUFFIXES)}

    def owner(self, name: str) -> str | None:
        """The one of `clip_names` that a file is named after."""
        return next((one for one in shortenings(folded(name)) if one in self.clip_names), None)

    @cached_property
    def _longer(self) -> dict[str, list[ClipFile]]:
        found: dict[str, list[ClipFile]] = defaultdict(list)
        for name in self._by_name:
            # The .info.json of yt-dlp lists every form of a download, in up to a megabyte.
            owner = self.owner(name) if "." in name and not name.endswith(".info") else None
            if owner and owner != folded(name):
                found[owner] += self.exactly(name, SIDE_SUFFIXES)
        return found
