"""The files around listed clips: those that hold their intervals, and those that no clip uses."""

from collections.abc import Iterable, Sequence
from functools import cache

from streamdata.errors import SampleError
from streamdata.format.intervals import Interval
from streamdata.sources.corpora.clips.clip import Clip, ClipFile, ClipList
from streamdata.sources.corpora.clips.folders import Folders
from streamdata.sources.corpora.clips.interval_files import FIELDS, read_intervals
from streamdata.sources.corpora.clips.side_files import role
from streamdata.sources.corpora.clips.transcripts import TextFile
from streamdata.sources.readers.paths import SourcePath, without_query
from streamdata.sources.source import BadItem, about
from streamdata.threads import in_parallel


def with_interval_files(
    items: Sequence[Clip | BadItem], root: SourcePath
) -> tuple[list[Clip | BadItem], list[ClipFile]]:
    """A table's clips with the files of intervals beside them; and all files in their folders."""
    folders = Folders.below(root)

    @cache
    def read(file: ClipFile, media: ClipFile) -> tuple[str, list[Interval]]:
        return role(file, media), read_intervals(TextFile(file, root, is_list=True), media.base)

    def with_files(clip: Clip | BadItem) -> Clip | BadItem:
        if isinstance(clip, BadItem) or (media := clip.recording.media).member:
            return clip
        try:
            own = folders.side_files(media, FIELDS)
            if clip.start is None:
                return folders.with_listed_turns(clip._replace(notes=(*clip.notes, *own)))
            # A recording may have thousands of excerpts, so its files are read here, once.
            intervals = (*(read(file, media) for file in own), *clip.intervals)
            clip = clip._replace(intervals=intervals, lists=(*clip.lists, *own))
            return folders.with_listed_turns(clip)
        except SampleError as error:
            return BadItem(str(about(clip.id, error)))

    media = (clip.recording.media for clip in items if isinstance(clip, Clip))
    names = list({file.folder: None for file in media if not file.member})
    listings = in_parallel(folders.entries, names, threads=32)
    seen = [file for entries in listings for file in entries.files]
    return list(map(with_files, items)), seen


def unused_files(listed: ClipList, clips: Iterable[Clip]) -> list[ClipFile]:
    """However their paths are spelled. A tar whose members were seen is accounted for by them."""
    own = (file for c in clips for file in (*c.recording[:2], *c.notes, *c.lists) if file)
    gone = {(_url(file, listed.root), file.member) for file in (*listed.read, *own)}
    left = {(_url(file, listed.root), file.member): file for file in listed.seen}
    gone |= {(url, "") for url, member in (*gone, *left) if member}
    return [file for key, file in left.items() if key not in gone]


def urls_of(files: Iterable[ClipFile], root: SourcePath) -> list[str]:
    return [_url(file, root) + (f"/{file.member}" if file.member else "") for file in files]


def _url(file: ClipFile, root: SourcePath) -> str:
    if file.path.startswith(root.url + "/") and "/." not in file.path:
        return without_query(file.path)
    is_plain = not file.path.startswith(("/", ".")) and ":" not in file.path
    return f"{root.url.rstrip('/')}/{file.path}" if is_plain else (root / file.path).url
