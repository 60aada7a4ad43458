"""Clips in a folder and in all below it, or among the members of a tar."""

import posixpath
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from streamdata.sources.corpora.clips.clip import Clip, ClipFile, ClipList, ClipRow, Recording
from streamdata.sources.corpora.clips.clip_format import ClipFormat
from streamdata.sources.corpora.clips.folders import Folders
from streamdata.sources.corpora.clips.pairing import MEDIA_SUFFIXES
from streamdata.sources.corpora.clips.side_files import only
from streamdata.sources.corpora.clips.stills import stands_alone
from streamdata.sources.corpora.clips.transcripts import folded
from streamdata.sources.readers.media_files import IMAGE_SUFFIXES, SOUND_SUFFIXES, VIDEO_SUFFIXES
from streamdata.sources.readers.paths import SourcePath


def folder_clips(root: SourcePath, paths: list[str], form: ClipFormat) -> ClipList:
    files = list(map(ClipFile, paths))
    rows = rows_among(files, Folders.holding(files, root), form, files)
    return ClipList(root, list(rows), paired=True)


def rows_among(
    files: Iterable[ClipFile], folders: Folders, form: ClipFormat, known: Sequence[ClipFile]
) -> Iterator[ClipRow]:
    """A clip for each video, and for each sound file or image that belongs to none.

    `known` are all the files, or enough of them to show what the corpus's pictures are for.
    """
    is_still = _still_rule(known, folders, form)
    for file in files:
        if file.suffix in VIDEO_SUFFIXES:
            kinds: Sequence[str] = VIDEO_SUFFIXES
        elif form.audio and _is_sound_alone(file, folders):
            kinds = SOUND_SUFFIXES
        elif file.is_still and is_still(file):
            kinds = IMAGE_SUFFIXES
        else:
            continue
        media = folders.named(file.folder).exactly(folders.name_of(file.base), kinds)
        if file is media[0]:
            key = _key(file, folders)
            yield key, file.name(folders.root), partial(_clip, key, media, folders, form.audio)


def _key(file: ClipFile, folders: Folders) -> str:
    return posixpath.join(file.folder, folders.name_of(file.base))


def _is_sound_alone(file: ClipFile, folders: Folders) -> bool:
    if file.suffix not in SOUND_SUFFIXES:
        return False
    return not folders.named(file.folder).of(folders.name_of(file.base), VIDEO_SUFFIXES)


def _still_rule(
    known: Sequence[ClipFile], folders: Folders, form: ClipFormat
) -> Callable[[ClipFile], bool]:
    """Thumbnails and the like are no clips. Nor is any picture in a corpus of sound."""
    media = [file for file in known if file.suffix in MEDIA_SUFFIXES]
    is_clip = stands_alone(folded(_key(file, folders)) for file in media)

    def is_still(file: ClipFile) -> bool:
        is_claimed = folders.named(file.folder).owner(folders.name_of(file.base))
        return form.video and not is_claimed and is_clip(folded(_key(file, folders)))

    sounds = sum(_is_sound_alone(file, folders) for file in media) if form.audio else 0
    if 0 < sounds < sum(file.is_still and is_still(file) for file in known):
        warnings.warn(
            f"{folders.root} has clips of sound alone, so its images are left out. To pack them, "
            "give --no-audio, or a table that lists them.",
            stacklevel=2,
        )
    return lambda file: not sounds and is_still(file)


def _clip(key: str, media: list[ClipFile], folders: Folders, with_sound: bool) -> Clip:
    only(media, folders.root)
    file, sound = media[0], None
    if with_sound and file.suffix in VIDEO_SUFFIXES:
        sound = folders.named(file.folder).sound(posixpath.basename(key))
    meta = {"text": None, "folder": file.folder}
    clip = Clip(key, Recording(file, sound), meta, folders.side_files(file))
    return folders.with_listed_turns(folders.with_listed_text(clip))
