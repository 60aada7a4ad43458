"""Which of a folder's files, or of a tar's members, belong together: those of one name."""

import posixpath
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, partial

from streamdata.errors import SampleError
from streamdata.sources.corpora.clips.clip import Clip, ClipFile, ClipRow, Recording
from streamdata.sources.corpora.clips.clip_format import ClipFormat
from streamdata.sources.corpora.clips.stills import stands_alone
from streamdata.sources.corpora.clips.transcripts import (
    LIST_ENDING,
    META_SUFFIXES,
    TEXT_SUFFIXES,
    TextFile,
)
from streamdata.sources.readers.media_files import IMAGE_SUFFIXES, SOUND_SUFFIXES, VIDEO_SUFFIXES
from streamdata.sources.readers.paths import SourcePath

MEDIA_SUFFIXES = frozenset([*VIDEO_SUFFIXES, *SOUND_SUFFIXES])


class NamedFiles:
    """Files by their key, which is a path without its suffix. `key_of` says where that begins."""

    def __init__(
        self, files: Iterable[ClipFile], root: SourcePath, key_of: Callable[[str], str]
    ) -> None:
        self._root = root
        self._by_key: dict[str, list[ClipFile]] = defaultdict(list)
        self._lists: dict[str, list[ClipFile]] = defaultdict(list)  # by folder
        self._listed: dict[str, dict[str, str]] = {}
        for file in files:
            path = file.member or file.path
            if path.lower().endswith(LIST_ENDING):
                self._lists[posixpath.dirname(path)].append(file)
            else:
                self._by_key[key_of(path)].append(file)

    def rows(self, form: ClipFormat) -> Iterator[ClipRow]:
        """A clip for each video, and for each sound file or image that belongs to none."""
        with_sound, stills = form.audio, self._stills(form.audio) if form.video else ()
        for key in self._by_key:
            media = self._exactly(key, IMAGE_SUFFIXES if key in stills else VIDEO_SUFFIXES)
            if with_sound and self._is_sound_alone(key):
                media = self._exactly(key, SOUND_SUFFIXES)
            if media:
                yield key, media[0].name(self._root), partial(self._clip, key, media, with_sound)

    def _is_sound_alone(self, key: str) -> bool:
        return bool(self._exactly(key, SOUND_SUFFIXES)) and not self.of(key, VIDEO_SUFFIXES)

    def _stills(self, with_sound: bool) -> set[str]:
        """Thumbnails and the like are none. Nor is any picture in a corpus of sound."""
        if not (images := [key for key in self._by_key if self._exactly(key, IMAGE_SUFFIXES)]):
            return set()
        is_clip = stands_alone(
            _folded(key) for key in self._by_key if self._exactly(key, MEDIA_SUFFIXES)
        )
        stills = {key for key in images if is_clip(_folded(key))}
        sounds = sum(map(self._is_sound_alone, self._by_key)) if with_sound else 0
        if 0 < sounds < len(stills):
            warnings.warn(
                f"{self._root} has clips of sound alone, so its images are left out. To pack "
                "them, give --no-audio, or a table that lists them.",
                stacklevel=2,
            )
        return set() if sounds else stills

    def of(self, key: str, suffixes: Collection[str]) -> list[ClipFile]:
        """Letter case makes no difference, unless it tells two clips apart."""
        alike = self._spellings.get(_folded(key), [])
        if found := self._exactly(key, suffixes):
            return found
        clips = [other for other in alike if self._exactly(other, VIDEO_SUFFIXES)] or [
            other for other in alike if self._exactly(other, SOUND_SUFFIXES)
        ]
        if len(clips) > 1:
            return []
        return [file for other in alike for file in self._exactly(other, suffixes)]

    def sound(self, key: str) -> ClipFile | None:
        return self._only(self.of(key, SOUND_SUFFIXES))

    def transcript(self, key: str) -> tuple[ClipFile, ...]:
        files = self.of(key, TEXT_SUFFIXES)
        best = min((file.suffix for file in files), key=TEXT_SUFFIXES.index, default=None)
        only = self._only([file for file in files if file.suffix == best])
        return (only,) if only else ()

    def listed_text(self, key: str) -> str | None:
        """The clip's line in the `.trans.txt` files of its folder."""
        folder, name = posixpath.split(key)
        if folder not in self._lists:
            return None
        if folder not in self._listed:
            lists = [TextFile(file, self._root).words_by_clip() for file in self._lists[folder]]
            self._listed[folder] = {clip: words for one in lists for clip, words in one.items()}
        return self._listed[folder].get(name.casefold())

    def _clip(self, key: str, media: list[ClipFile], with_sound: bool) -> Clip:
        self._only(media)
        sound = self.sound(key) if with_sound and media[0].suffix in VIDEO_SUFFIXES else None
        members = self._exactly(key, META_SUFFIXES) if media[0].member else []
        meta = {"text": self.listed_text(key), "folder": posixpath.dirname(key)}
        return Clip(key, Recording(media[0], sound), meta, (*members, *self.transcript(key)))

    def _exactly(self, key: str, suffixes: Collection[str]) -> list[ClipFile]:
        return [file for file in self._by_key.get(key, ()) if file.suffix in suffixes]

    def _only(self, files: list[ClipFile]) -> ClipFile | None:
        if len(files) > 1:
            one, other = (file.name(self._root) for file in files[:2])
            raise SampleError(f"both {one} and {other} have the clip's name. Remove or rename one.")
        return files[0] if files else None

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings = defaultdict(list)
        for key in self._by_key:
            spellings[_folded(key)].append(key)
        return spellings


def _folded(key: str) -> str:
    """macOS spells an accent as a second letter."""
    return unicodedata.normalize("NFC", key).casefold()
