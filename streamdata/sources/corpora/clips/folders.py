"""Finding a clip's labels: in its own folder, in those above, and in their folders of labels."""

import contextlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from typing import NamedTuple, Self, TypeVar

from streamdata.errors import StorageError
from streamdata.sources.corpora.clips.clip import Clip, ClipFile, shortenings, without_suffix
from streamdata.sources.corpora.clips.interval_files import FIELDS, turns_by_recording
from streamdata.sources.corpora.clips.pairing import MEDIA_SUFFIXES, NamedFiles
from streamdata.sources.corpora.clips.shared_lists import SharedLists, upwards
from streamdata.sources.corpora.clips.side_files import SIDE_SUFFIXES, best_of, role
from streamdata.sources.corpora.clips.transcripts import LIST_NAME, TextFile
from streamdata.sources.readers.paths import SourcePath

LABEL_FOLDER = re.compile(
    r"(?i)(txt|text|trans(cript(ion)?)?|lab(el)?|annotation|align(ment)?|sub(title)?|caption|rttm"
    r"|srt|vtt|textgrid|json)s?"
)
_MEDIA_FOLDER = re.compile(r"(?i)(wave?|flac|mp[34]|audio|sound|video|clip|recording)s?([\d_-].*)?")

T = TypeVar("T")


class Entries(NamedTuple):
    """What lies directly in a folder."""

    files: list[ClipFile]
    folders: list[str]  # their names


class Folders:
    """`entries` lists one folder, and is asked once for each that matters."""

    def __init__(
        self,
        root: SourcePath,
        entries: Callable[[str], Entries],
        name_of: Callable[[str], str] = without_suffix,
    ) -> None:
        self.root, self.name_of, self.entries = root, name_of, cache(entries)
        self.named = cache(self._named)
        self._label_folders = cache(self._find_label_folders)
        self._texts = SharedLists(root, self._lists(LIST_NAME), TextFile.pairs)
        rttm = self._lists(re.compile(r"(?i).*\.rttm"))
        self._turns = SharedLists(root, rttm, lambda file: turns_by_recording(file).items())

    @classmethod
    def holding(
        cls,
        files: Iterable[ClipFile],
        root: SourcePath,
        name_of: Callable[[str], str] = without_suffix,
    ) -> Self:
        """Of files that are already listed, or of one tar's members."""
        found: dict[str, Entries] = defaultdict(lambda: Entries([], []))
        for file in files:
            found[file.folder].files.append(file)
        for folder in {above for own in list(found) for above in upwards(own) if above}:
            found[posixpath.dirname(folder)].folders.append(posixpath.basename(folder))
        return cls(root, found.__getitem__, name_of)

    @classmethod
    def below(cls, root: SourcePath) -> Self:
        """For a table's paths. To read files takes no right to list them."""

        def entries(folder: str) -> Entries:
            names: list[str] = []
            with contextlib.suppress(StorageError):
                if not (place := root / (folder or ".")).url.startswith(("http://", "https://")):
                    names = place.names()
            files = [ClipFile(posixpath.join(folder, name)) for name in names if "." in name]
            return Entries(files, [name for name in names if "." not in name])

        return cls(root, entries)

    def side_files(
        self, media: ClipFile, suffixes: Collection[str] = SIDE_SUFFIXES
    ) -> tuple[ClipFile, ...]:
        files = self.named(media.folder).side_files(self.name_of(media.base))
        return best_of([file for file in files if file.suffix in suffixes], media, self.root)

    def with_listed_text(self, clip: Clip) -> Clip:
        """With its line in a list of transcripts, unless it has a transcript of its own."""
        if not (found := self._listed(self._texts, "text", clip)):
            return clip
        return clip._replace(meta=clip.meta | {"text": found[1]}, lists=(*clip.lists, found[0]))

    def with_listed_turns(self, clip: Clip) -> Clip:
        """With its turns in an RTTM file that speaks of many, unless it has turns of its own."""
        field = FIELDS[".rttm"]
        if field in dict(clip.intervals) or not (found := self._listed(self._turns, field, clip)):
            return clip
        intervals = (*clip.intervals, (field, found[1]))
        return clip._replace(intervals=intervals, lists=(*clip.lists, found[0]))

    def _listed(self, lists: SharedLists[T], kind: str, clip: Clip) -> tuple[ClipFile, T] | None:
        media = clip.recording.media
        if not (folders := lists.above(media.folder)):
            return None
        if any(role(file, media) == kind for file in clip.notes):
            return None
        # The microphones of AMI's ES2002a, such as ES2002a.Mix-Headset.wav, share their turns.
        shorter = () if kind == "text" else shortenings(media.base)
        return lists.find(media, [self.name_of(media.base), media.base, *shorter], folders)

    def _named(self, folder: str) -> NamedFiles:
        """A folder's files, and the side files of its twins."""
        files = list(self.entries(folder).files)
        for twin in self._twins(folder):
            others = self.entries(twin).files
            if not any(file.suffix in MEDIA_SUFFIXES for file in others):
                files += [file for file in others if file.suffix in SIDE_SUFFIXES]
        return NamedFiles(files, self.root, self.name_of)

    def _twins(self, folder: str) -> list[str]:
        """For `wav/ana`: `txt/ana`, `txt/wav/ana`, `wav/txt/ana`, `wav/ana/txt` and the like."""
        twins = [re.sub(r"_video_seg(\d+s)(?=/|$)", r"_text_seg\1", folder)]  # auto_avsr's
        for above in upwards(folder):
            rest = [part for part in folder[len(above) :].split("/") if part]
            for labels in self._label_folders(above):
                twins.append(posixpath.join(labels, *rest))
                if rest and _MEDIA_FOLDER.fullmatch(rest[0]):
                    twins.append(posixpath.join(labels, *rest[1:]))
        return [twin for twin in dict.fromkeys(twins) if twin != folder]

    def _find_label_folders(self, folder: str) -> list[str]:
        names = sorted(filter(LABEL_FOLDER.fullmatch, self.entries(folder).folders))
        return [posixpath.join(folder, name) for name in names]

    def _lists(self, name: re.Pattern[str]) -> Callable[[str], Sequence[ClipFile]]:
        def in_folder(folder: str) -> list[ClipFile]:
            places = [folder, *self._label_folders(folder)]
            files = [f for at in places for f in self.entries(at).files if name.fullmatch(f.base)]
            return [file for file in files if not self.named(folder).owner(self.name_of(file.base))]

        return in_folder
