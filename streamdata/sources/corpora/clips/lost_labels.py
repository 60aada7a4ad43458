"""Refusing a job whose unused files plainly hold labels that its clips lack."""

import posixpath
import re
import zlib
from collections.abc import Iterator, Sequence
from functools import partial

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

_UNREAD_FORMS = (".ctm", ".stm", ".ass", ".ssa", ".sbv", ".ttml", ".eaf", ".trs", ".cha", ".jams")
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
    """Each such file, with what is wrong and the fix."""
    if not unused or not clips:
        return
    bare = {_stem(clip.recording.media) for clip in clips if _is_bare(clip)}
    untimed = {_stem(clip.recording.media) for clip in clips if not interval_fields(clip)}
    for file in unused:
        if file.suffix in _UNREAD_FORMS and untimed.intersection(shortenings(_stem(file))):
            yield file, "its form is not read. Convert it to RTTM, SRT, VTT or TextGrid"
    yield from _strays(unused, clips, bare)
    lists = [file for file in unused if bare and _ANY_LIST.fullmatch(file.base)]
    lists = [file for file in lists if _stem(file) not in bare]
    lists = sorted(lists, key=lambda file: file.folder.count("/"))[:_MOST_LISTS]
    for file, lines in zip(lists, in_parallel(partial(_head, root), lists), strict=True):
        if any(_labels_a_clip(line, bare) for line in lines):
            fix = "Extract it, and give it" if file.member else "Give it"
            yield file, f"the clips would be packed without them. {fix} as the source"


def _strays(
    unused: Sequence[ClipFile], clips: Sequence[Clip], bare: set[str]
) -> Iterator[tuple[ClipFile, str]]:
    """Side files that found no clip. They are no loss where the clips have their like."""
    media = [clip.recording.media for clip in clips]
    media += [file for file in unused if file.suffix in MEDIA_SUFFIXES]
    recordings = {(file.folder, _stem(file)) for file in media}
    folders = {folder for folder, _ in recordings}
    read = {(_stem(file), FIELDS.get(file.suffix)) for c in clips for file in (*c.notes, *c.lists)}
    in_all = set.intersection(*({f.partition("_")[0] for f in interval_fields(c)} for c in clips))
    lacks_text = bare and not any(map(has_transcript, clips))
    for file in (file for file in unused if file.suffix in SIDE_SUFFIXES):
        names, field = set(shortenings(_stem(file))), FIELDS.get(file.suffix)
        if any((file.folder, name) in recordings or (name, field) in read for name in names):
            continue
        is_lost_text = lacks_text and file.suffix in TEXT_SUFFIXES
        is_among_labels = any(map(LABEL_FOLDER.fullmatch, file.folder.split("/")))
        if is_lost_text and LIST_NAME.fullmatch(file.base):
            yield file, "no line of it begins with the name of a clip at or below it. Correct that"
        elif (field and field not in in_all) or (is_lost_text and is_among_labels):
            yield file, "no recording goes with it. Put it beside one, under that one's name"
        elif names & bare and file.folder not in folders:
            yield file, "it lies apart from the clip of its name. Move it there"


def may_hold_labels(file: ClipFile) -> bool:
    is_side_file = file.suffix in (*SIDE_SUFFIXES, *_UNREAD_FORMS)
    return bool(_ANY_LIST.fullmatch(file.base)) or (is_side_file and file.suffix != ".txt")


def has_transcript(clip: Clip) -> bool:
    return clip.meta["text"] is not None or any(f.suffix in TEXT_SUFFIXES for f in clip.notes)


def _stem(file: ClipFile) -> str:
    return folded(without_suffix(file.base))


def _is_bare(clip: Clip) -> bool:
    has_meta = any(cell is not None for key, cell in clip.meta.items() if key != "folder")
    return not (has_meta or clip.notes or clip.intervals)


def _head(root: SourcePath, file: ClipFile) -> list[str]:
    try:
        with (place := root / file.path).open() as stream:
            stream.seek(file.offset)
            data = stream.read(min(file.size, _HEAD_BYTES) if file.member else _HEAD_BYTES)
        if data.startswith(b"\x1f\x8b"):
            data = zlib.decompressobj(31).decompress(data, _HEAD_BYTES)
        if len(data) == _HEAD_BYTES and b"\0" not in data:  # The last letter may be cut in two.
            data = data.rpartition(b"\n")[0] or data
        return decode_text(data, str(place)).splitlines()[:_HEAD_LINES]
    except (StreamDataError, zlib.error):
        return []


def _labels_a_clip(line: str, names: set[str]) -> bool:
    """Whether it names one clip, and says more of it than a checksum.

    Without a suffix, a word or a number may be anything. It counts only as a line's first cell.
    """
    line = folded(line[:2000]).replace("\\", "/")
    words = re.findall(r"""[^\s,;|"'{}\[\]:]+""", line)
    bases = list(map(posixpath.basename, words))
    named = {without_suffix(base) for base in bases if re.search(r"\.[a-z]\w+$", base)}
    named |= {base for base in bases if not (base.isalpha() or base.isdigit())}
    if words and (len(words[0]) > 3 or re.match(r"\S+?[,;|\t]", line)):
        named.add(bases[0])
    named &= names
    is_checksum = len(words) == 2 and re.fullmatch(r"[0-9a-f]{32,}", words[0])
    return len(named) == 1 and len(words) > 1 and not is_checksum
