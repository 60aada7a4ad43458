"""What the files beside a clip say of it: text, meta or intervals."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from streamdata.errors import SampleError
from streamdata.format.intervals import Interval
from streamdata.sources.corpora.clips.clip import Clip, ClipFile
from streamdata.sources.corpora.clips.interval_files import FIELDS, read_intervals
from streamdata.sources.corpora.clips.transcripts import (
    META_SUFFIXES,
    TEXT_SUFFIXES,
    TextFile,
    as_meta,
    folded,
)
from streamdata.sources.readers.paths import SourcePath

SIDE_SUFFIXES = (*TEXT_SUFFIXES, *META_SUFFIXES, *FIELDS)  # in order of preference


class SideLabels(NamedTuple):
    meta: dict[str, Any]
    intervals: dict[str, Sequence[Interval]]  # by field
    guessed: list[str]  # the files that are not Unicode


def role(file: ClipFile, media: ClipFile) -> str:
    """The column or field that a file is for. Beside `a.wav`, `a.en.srt` is captions_en."""
    own = folded(media.base).split(".")
    more = [part for part in folded(file.base).split(".")[1:-1] if part not in own]
    kind = "text" if file.suffix in TEXT_SUFFIXES else FIELDS.get(file.suffix, file.suffix)
    return re.sub(r"[^a-z0-9]+", "_", "_".join([kind, *more]))[:40].strip("_")


def best_of(files: list[ClipFile], media: ClipFile, root: SourcePath) -> tuple[ClipFile, ...]:
    """One file for each role. Those in the clip's own folder come first."""

    def rank(file: ClipFile) -> tuple[bool, int]:
        return file.folder != media.folder, SIDE_SUFFIXES.index(file.suffix)

    if len(files) < 2:
        return tuple(files)
    by_role: dict[str, list[ClipFile]] = {}
    for file in sorted(files, key=rank):
        by_role.setdefault(role(file, media), []).append(file)
    for alike in by_role.values():
        only([file for file in alike if rank(file) == rank(alike[0])], root)
    return tuple(alike[0] for alike in by_role.values())


def only(files: list[ClipFile], root: SourcePath) -> ClipFile | None:
    if len(files) > 1:
        one, other = (file.name(root) for file in files[:2])
        raise SampleError(f"both {one} and {other} have the clip's name. Remove or rename one.")
    return files[0] if files else None


def read_labels(clip: Clip, root: SourcePath, taken: Collection[str]) -> SideLabels:
    """`taken` names no meta."""
    found, media = SideLabels(dict(clip.meta), dict(clip.intervals), []), clip.recording.media
    texts = {}
    for note in clip.notes:
        file = TextFile(note, root)
        found.guessed.extend([file.name] * file.is_guessed)
        if note.suffix in FIELDS:
            found.intervals[role(note, media)] = read_intervals(file, media.base)
        elif note.suffix == ".spk":
            found.meta["speaker"] = " ".join(file.lines)
        elif note.suffix in META_SUFFIXES:
            cells = as_meta(file.record(), taken).items()
            found.meta.update({k: v for k, v in cells if found.meta.get(k) is None})
        elif (words := file.words()) is not None:
            texts[role(note, media)] = words
    if "text" not in texts and "text_normalized" in texts:  # LibriTTS also has it as printed.
        texts["text"] = texts.pop("text_normalized")
    elif len(texts) == 1 and found.meta["text"] is None:
        texts = {"text": texts.popitem()[1]}
    found.meta.update(texts)
    return found
