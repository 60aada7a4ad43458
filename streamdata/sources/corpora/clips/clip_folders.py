"""Clips in a folder and in all below it."""

import re
from collections.abc import Callable
from functools import partial

from streamdata.sources.corpora.clips.clip import Clip, ClipFile, ClipList, without_suffix
from streamdata.sources.corpora.clips.clip_format import ClipFormat
from streamdata.sources.corpora.clips.pairing import NamedFiles
from streamdata.sources.readers.paths import SourcePath


def folder_clips(root: SourcePath, paths: list[str], form: ClipFormat) -> ClipList:
    files = NamedFiles(map(ClipFile, paths), root, without_suffix)
    rows = files.rows(form)
    return ClipList(root, [(key, at, partial(_with_text, make, files)) for key, at, make in rows])


def text_path(path: str) -> str:
    """Where a clip's transcript lies. auto_avsr keeps them in a tree beside that of the videos."""
    return re.sub(r"_video_seg(\d+s)(?=/|$)", r"_text_seg\1", path)


def _with_text(make: Callable[[], Clip], files: NamedFiles) -> Clip:
    clip = make()
    return clip if clip.notes else clip._replace(notes=files.transcript(text_path(clip.id)))
