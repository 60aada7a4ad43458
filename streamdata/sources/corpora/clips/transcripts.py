"""The small files that say what is in a clip: transcripts, lists of them, JSON and classes."""

import json
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from streamdata.errors import SampleError, StreamDataError
from streamdata.format.members import decode_member
from streamdata.format.text import decode_text
from streamdata.sources.corpora.clips.clip import ClipFile
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.readers.tables import MAX_TABLE_BYTES, clean_cell

MAX_TEXT_BYTES = 16 << 20
TEXT_SUFFIXES = (".txt", ".text", ".transcript", ".lab", ".align")  # in order of preference
META_SUFFIXES = (".json", ".cls", ".spk")
LIST_NAME = re.compile(r"(?i).*\.trans\.txt|.*transcript.*\.txt|text")
TEXT_COLUMNS = ("text", "sentence", "transcript", "transcription", "caption", "utterance")
_GRID_SILENCES = ("sil", "sp")


class TextFile:
    """A file's `lines` that aren't blank, cleaned as a table's cells are.

    One that `is_list` speaks of many clips, so it may be large, and warns of its encoding itself.
    """

    def __init__(self, file: ClipFile, root: SourcePath, *, is_list: bool = False) -> None:
        self.name, self.suffix = file.name(root), file.suffix
        data = file.read(root, limit=MAX_TABLE_BYTES if is_list else MAX_TEXT_BYTES)
        doubts: list[str] = []
        try:
            warn = warnings.warn if is_list else doubts.append
            text = decode_text(data, self.name, root.encoding, warn)
        except StreamDataError as error:
            raise SampleError(str(error)) from None
        self._text, self.is_guessed = text, bool(doubts)
        self.all_lines = list(map(clean_cell, re.split("\r*\n|\r", text)))
        self.lines = [line for line in self.all_lines if line]

    def numbered(self) -> Iterator[tuple[str, str]]:
        """Each of `lines`, after its place for an error."""
        lines = enumerate(self.all_lines, 1)
        return ((f"{self.name}, line {number}", line) for number, line in lines if line)

    def words(self) -> str | None:
        """What is said in one clip."""
        if self.suffix == ".align":  # GRID: a start, an end and a word on each line.
            words = (line.split()[-1] for line in self.lines)
            return " ".join(word for word in words if word not in _GRID_SILENCES)
        if self.lines and (labelled := re.match(r"(?i)text\s*:\s*(.*)", self.lines[0])):
            return labelled[1]  # LRS2 and LRS3. The other lines are scores and timings.
        if self.lines and re.match(r"Identity\s*:\s*id\d+$", self.lines[0]):
            return None  # VoxCeleb's boxes
        # TIMIT begins with the first and the last sample's number.
        return re.sub(r"^0\s+\d{4,6}\s+(?=[^\d\s])", "", " ".join(self.lines))

    def pairs(self) -> Iterator[tuple[str, str]]:
        """From lines of `<id> THE WORDS`. An id may hold spaces if a tab follows it."""
        has_tabs = all("\t" in line for line in self.lines if " " in line)
        if self.lines and all(re.search(r"\t.*\S.*\t", line) for line in self.lines):
            raise SampleError(
                f"{self.name} has more columns than a name and a text. Give it as the source, or "
                "leave it out with --ignore."
            )
        for line in self.lines:
            name, *words = line.split("\t" if has_tabs else None, 1)
            yield name.strip(), "".join(words).strip()

    def record(self) -> dict[str, Any]:
        """A JSON object, or any other value under the name of the suffix."""
        try:
            value = decode_member(self._text.encode(), self.suffix[1:])
        except SampleError as error:
            raise SampleError(f"{self.name}: {error} Correct it, or give --ignore.") from None
        return value if isinstance(value, dict) else {self.suffix[1:]: value}


def as_meta(record: Mapping[str, Any], taken: Collection[str]) -> dict[str, Any]:
    """Its keys as columns. A name that is taken gets a suffix."""
    meta = {}
    for key, cell in record.items():
        name = re.sub(r"\W+", "_", key.lower()).strip("_")
        if name and not key.startswith("@"):  # Such keys place the members of our own tars.
            is_huge = isinstance(cell, int) and not -(2**63) <= cell < 2**63  # an id, no doubt
            as_text = is_huge or isinstance(cell, dict | list)
            cell = json.dumps(cell, ensure_ascii=False) if as_text else cell
            meta[name + "_table" * (name in taken)] = cell
    if isinstance(meta.get("text"), int | float):
        meta["text"] = str(meta["text"])
    for name in TEXT_COLUMNS:
        if isinstance(meta.get(name), str):
            meta["text"] = clean_cell(meta.pop(name))
            break
    return meta


def folded(name: str) -> str:
    """macOS spells an accent as a second letter."""
    return unicodedata.normalize("NFC", name).casefold()
