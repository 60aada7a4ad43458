"""Refusing a job whose unused files plainly hold labels that its clips lack."""

import posixpath
import re
import zlib
from collections.abc import Iterator, Sequence

from streamdata.errors import ConfigError, StreamDataError
from streamdata.format.text import decode_text
from streamdata.sources.corpora.clips.clip import Clip, ClipFile, shortenings, without_suffix
from streamdata.sources.corpora.clips.folders import LABEL_FOLDER
from streamdata.sources.corpora.clips.interval_files import FIELDS
from streamdata.sources.corpora.clips.pairing import MEDIA_SUFFIXES
from streamdata.sources.corpora.clips.side_files import SIDE_SUFFIXES
from streamdata.sources.corpora.clips.timed_labels import interval_fields
from streamdata.sources.corpora.clips.transcripts import LIST_NAME, TEXT_SUFFIXES, folded
from streamdata.sources.readers.paths import SourcePath
from streamdata.threads import in_parallel

_UNREAD_FORMS = (".ctm", ".stm", ".ass", ".ssa", ".sbv", ".ttml", ".eaf", ".trs", ".cha")
_ANY_LIST = re.compile(
    r"(?i)(?!readme|licen[cs]e|changelog)([^.]+|.*\.(csv|tsv|txt|jsonl?|lst|list|scp|ctm|stm)(\.gz)?)"
)
_MOST_LISTS, _HEAD_BYTES, _HEAD_LINES = 32, 1 << 16, 200


def refuse_lost_labels(unused: Sequence[ClipFile], clips: Sequence[Clip], root: SourcePath) -> None:
    for file, problem in _lost(unused, clips, root):
        raise ConfigError(
            f"{file.name(root)} holds labels, but {problem}, or leave it out with --ignore "
            f"'{'*' + file.suffix if file.suffix in (*FIELDS, *_UNREAD_FORMS) else file.base}'."
        )


def _lost(
    unused: Sequence[ClipFile], clips: Sequence[Clip], root: SourcePath
) -> Iterator[tuple[ClipFile, str]]:
    if not unused or not clips:
        return
    media = [clip.recording.media for clip in clips]
    media += [file for file in unused if file.suffix in MEDIA_SUFFIXES]
    recordings = {(file.folder, _stem(file)) for file in media}
    read = {_stem(file) for clip in clips for file in clip.notes}
    bare = {_stem(clip.recording.media) for clip in clips if _is_bare(clip)}
    # An orphan, or a second form, is no loss where every clip has the field.
    whole = set.intersection(*({f.partition("_")[0] for f in interval_fields(c)} for c in clips))
    folders, has_text = {folder for folder, _ in recordings}, any(map(has_transcript, clips))
    for file in unused:
        names = set(shortenings(_stem(file)))
        if file.suffix in _UNREAD_FORMS and names & bare:
            yield file, "its form is not read. Convert it to RTTM, SRT, VTT or TextGrid"
        if any((file.folder, name) in recordings for name in names) or _stem(file) in read:
            continue
        is_text = file.suffix in TEXT_SUFFIXES and not has_text and bool(bare)
        if (file.suffix in FIELDS and FIELDS[file.suffix] not in whole) or (
            is_text and any(map(LABEL_FOLDER.fullmatch, file.folder.split("/")))
        ):
            yield file, "no recording goes with it. Put it beside one, under that one's name"
        elif names & bare and file.suffix in SIDE_SUFFIXES and file.folder not in folders:
            yield file, "it lies apart from the clip of its name. Move it there"
        elif is_text and LIST_NAME.fullmatch(file.base):
            yield (
                file,
                "it names no clip at or below it. Begin each line with a clip's name",
            )
    lists = [file for file in unused if bare and _ANY_LIST.fullmatch(file.base)]
    lists = [file for file in lists if not (file.member or _stem(file) in bare)]
    lists = sorted(lists, key=lambda file: file.path.count("/"))[:_MOST_LISTS]
    for file, lines in zip(lists, in_parallel(lambda f: _head(root / f.path), lists), strict=True):
        if any(_labels_a_clip(line, bare) for line in lines):
            yield file, "the clips would be packed without them. Give it as the source"


def has_transcript(clip: Clip) -> bool:
    return clip.meta["text"] is not None or any(f.suffix in TEXT_SUFFIXES for f in clip.notes)


def _stem(file: ClipFile) -> str:
    return folded(without_suffix(file.base))


def _is_bare(clip: Clip) -> bool:
    has_meta = any(cell is not None for key, cell in clip.meta.items() if key != "folder")
    return not (has_meta or clip.notes or clip.intervals)


def _head(place: SourcePath) -> list[str]:
    try:
        with place.open() as file:
            data = file.read(_HEAD_BYTES)
        if data.startswith(b"\x1f\x8b"):
            data = zlib.decompressobj(31).decompress(data, _HEAD_BYTES)
        return decode_text(data, str(place)).splitlines()[:_HEAD_LINES]
    except (StreamDataError, zlib.error):
        return []


def _labels_a_clip(line: str, names: set[str]) -> bool:
    """Whether it names one clip, and says more of it than a checksum.

    A name counts as the first word, or anywhere with a suffix. A small number may be anything.
    """
    words = re.findall(r"""[^\s,;|"'{}\[\]:]+""", folded(line[:2000]).replace("\\", "/"))
    bases = [posixpath.basename(word) for word in words]
    named = {without_suffix(base) for base in bases if re.search(r"\.[a-z]\w+$", base)} & names
    if words and bases[0] in names and not re.fullmatch(r"\d{1,3}|[a-z]", words[0]):
        named.add(bases[0])
    is_checksum = len(words) == 2 and re.fullmatch(r"[0-9a-f]{32,}", words[0])
    return len(named) == 1 and len(words) > 1 and not is_checksum
