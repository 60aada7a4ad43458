"""Files that say who speaks when, and what: RTTM, SRT, VTT, TextGrid, and TIMIT's alignments."""

import html
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterator

from streamdata.errors import SampleError
from streamdata.format.intervals import Interval
from streamdata.sources.corpora.clips.clip import shortenings
from streamdata.sources.corpora.clips.transcripts import TextFile, folded
from streamdata.sources.readers.tables import shorten

# The field that each becomes. Of two files for one field, the first is read.
FIELDS = {
    ".rttm": "speakers",
    ".vtt": "captions",
    ".srt": "captions",
    ".textgrid": "tiers",
    ".wrd": "words",
    ".phn": "phones",
}
_TIMIT_RATE = 16_000
_OTHER_RTTM_TYPES = re.compile(
    r"(?i)SPKR-INFO|SEGMENT|NOSCORE|NO_RT_METADATA|LEXEME|NON-LEX|NON-SPEECH|FILLER|EDIT|IP|SU|CB"
    r"|A/P|[;#].*"
)
_CLOCK = r"(?:(\d{1,4}):)?(\d\d?):(\d\d?(?:[.,]\d{1,9})?)"
_TIMING = re.compile(rf"{_CLOCK}\s*-+>\s*{_CLOCK}(?:\s.*)?")
_USUAL_TIMING = "00:00:01,000 --> 00:00:02,500"
_MARKUP = re.compile(r"</?[a-zA-Z\d][^<>]*>|\{\\[^{}]*\}")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]*)>")
# Praat reads only the texts and numbers, and so its long and short forms are the same.
_PRAAT = re.compile(r'"((?:[^"]|"")*+)"|(?<![^\s=])([-+.]*\d\S*)|\[[^\]\n]*\]|!.*')


def read_intervals(file: TextFile, media: str) -> list[Interval]:
    """`media` is the base name of the clip's file, since an RTTM file may speak of others too."""
    if file.suffix != ".rttm":
        return list(_READERS[file.suffix](file))
    turns = {folded(name): own for name, own in turns_by_recording(file).items()}
    if len(turns) < 2:
        return next(iter(turns.values()), [])
    for name in filter(turns.__contains__, shortenings(folded(media))):
        return turns[name]
    raise SampleError(
        f"{file.name} has turns of {len(turns):,} recordings, and none of {media!r}. Correct its "
        "second column."
    )


def turns_by_recording(file: TextFile) -> dict[str, list[Interval]]:
    turns: dict[str, list[Interval]] = {}
    for where, line in file.numbered():
        cells = line.split()
        if _OTHER_RTTM_TYPES.fullmatch(cells[0]):
            continue
        is_shifted = len(cells) > 10 and cells[5].upper() != "<NA>"
        if cells[0].upper() != "SPEAKER" or len(cells) < 8 or is_shifted:
            raise SampleError(
                f"{where}: {shorten(line)} is no turn. Write it as SPEAKER recording 1 start "
                "duration <NA> <NA> name <NA> <NA>."
            )
        start, duration = (seconds(cell, where) for cell in cells[3:5])
        speaker = " ".join(cells[7 : max(8, len(cells) - 2)])
        turn = _interval(where, start, round(start + duration, 9), speaker)
        turns.setdefault(cells[1], []).extend([turn] if duration else [])
    return turns


def seconds(cell: str, where: str) -> float:
    try:
        if math.isfinite(number := float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))):
            return number
    except ValueError:
        pass
    raise SampleError(f"{where}: {shorten(cell)} is no time. Correct it.")


def _interval(where: str, start: float, end: float, speaker: str, text: str = "") -> Interval:
    if end < start:
        raise SampleError(f"{where}: it ends at {end:g} s, before {start:g} s. Correct it.")
    words = (" ".join(unicodedata.normalize("NFC", cell).split()) for cell in (speaker, text))
    return Interval(start, end, *words)


def _captions(file: TextFile) -> Iterator[Interval]:
    lines = file.all_lines
    # Times are also due after a number that begins a block.
    cues = [
        at
        for at, line in enumerate(lines)
        if re.search(r"-->|^\d+:\d+:\d+[.,]\d+\s", line)
        or (line and at and lines[at - 1].isdigit() and (at == 1 or not lines[at - 2]))
    ]
    head = [line for line in lines[: cues[0] if cues else None] if line]
    if head and not cues and not head[0].upper().startswith("WEBVTT"):
        raise SampleError(f"{file.name} has no line like {_USUAL_TIMING}. Replace it.")
    is_numbered = bool(head) and head[-1].isdigit()
    # YouTube's own captions time each word, and show each line again above the next.
    rolls, shown = any(re.search(r"\d><c>", line) for line in lines), ""
    for at, following in itertools.pairwise([*cues, len(lines)]):
        where = f"{file.name}, line {at + 1}"
        if not (timing := _TIMING.fullmatch(lines[at])):
            raise SampleError(
                f"{where}: {shorten(lines[at])} is not like {_USUAL_TIMING}. Correct it."
            )
        parts = [seconds(part, where) for part in timing.groups("0")]
        start, end = (round(3600 * h + 60 * m + s, 9) for h, m, s in (parts[:3], parts[3:]))
        body = "\n".join(lines[at + 1 : following])
        if following < len(lines):  # The next cue's name or number comes before its times.
            body = re.sub(r"(?:^|\n)\d+\n*\Z|\n\n.+\Z" if is_numbered else r"\n\n.+\Z", "", body)
        said = re.split(r"(?:^|\n)\n(?:NOTE|STYLE|REGION)\b", body)[0].strip().split("\n")
        if rolls:
            said = said[_plain(said[0]) == shown :]
            shown = _plain(said[-1]) if said else shown
        voices = ["", *_VOICE.split(" ".join(said))]
        for speaker, text in zip(voices[::2], map(_plain, voices[1::2]), strict=True):
            if text:
                yield _interval(where, start, end, html.unescape(speaker), text)


def _plain(caption: str) -> str:
    return html.unescape(_MARKUP.sub("", caption)).strip()


def _tiers(file: TextFile) -> Iterator[Interval]:
    """A tier's name is the speaker. A point is an interval of no length."""
    tokens = (found for found in _PRAAT.finditer("\n".join(file.all_lines)) if found.lastindex)

    def take(group: int) -> str:
        if (token := next(tokens, None)) is None or token[group] is None:
            line = token.string.count("\n", 0, token.start()) + 1 if token else len(file.all_lines)
            raise SampleError(
                f"{file.name}, line {line}: this is not a whole TextGrid. Save it from Praat as a "
                "text file."
            )
        return token[group]

    def text() -> str:
        return take(1).replace('""', '"')

    def number() -> float:
        return seconds(take(2), file.name)

    *_, tier_count = text(), text(), number(), number(), number()
    for _tier in range(int(tier_count)):
        kind, name, _start, _end, count = text(), text(), number(), number(), number()
        for _row in range(int(count)):
            start = number()
            end = number() if kind.casefold() == "intervaltier" else start
            found = _interval(f"{file.name}, tier {shorten(name)}", start, end, name, text())
            if found.text:
                yield found
    if next(tokens, None):
        raise SampleError(f"{file.name} holds more than its sizes say. Correct them.")


def _timit(file: TextFile) -> Iterator[Interval]:
    for where, line in file.numbered():
        if not (cells := re.fullmatch(r"(\d{1,12})\s+(\d{1,12})\s+(.+)", line)):
            raise SampleError(
                f"{where}: {shorten(line)} is not two sample numbers and a label, as in TIMIT. "
                f"Correct it, or give --ignore '*{file.suffix}'."
            )
        start, end = int(cells[1]) / _TIMIT_RATE, int(cells[2]) / _TIMIT_RATE
        yield _interval(where, start, end, "", cells[3])


_READERS: dict[str, Callable[[TextFile], Iterator[Interval]]] = {
    ".vtt": _captions,
    ".srt": _captions,
    ".textgrid": _tiers,
    ".wrd": _timit,
    ".phn": _timit,
}
