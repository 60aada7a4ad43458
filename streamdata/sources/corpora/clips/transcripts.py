"""The small files that say what is in a clip: transcripts, and a tar's JSON and class members."""

import json
import re
from collections.abc import Collection
from typing import Any

from streamdata.errors import SampleError, StreamDataError
from streamdata.format.members import decode_member
from streamdata.format.text import decode_text
from streamdata.sources.corpora.clips.clip import ClipFile
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.readers.tables import clean_cell

MAX_TEXT_BYTES = 16 << 20
TEXT_SUFFIXES = (".txt", ".text", ".transcript", ".lab", ".align")  # in order of preference
META_SUFFIXES = (".json", ".cls")
LIST_ENDING = ".trans.txt"
TEXT_COLUMNS = ("text", "sentence", "transcript", "transcription", "caption", "utterance")
_GRID_SILENCES = ("sil", "sp")


class TextFile:
    """A file's lines that aren't blank, cleaned as a table's cells are."""

    def __init__(self, file: ClipFile, root: SourcePath) -> None:
        self.name, data = file.name(root), file.read(root, limit=MAX_TEXT_BYTES)
        doubts: list[str] = []
        try:
            text = decode_text(data, self.name, root.encoding, doubts.append)
        except StreamDataError as error:
            raise SampleError(str(error)) from None
        self.is_guessed = bool(doubts)
        self.lines = [line for line in map(clean_cell, re.split("[\r\n]", text)) if line]
        self._is_alignment = file.suffix == ".align"

    def words(self) -> str:
        """What is said in one clip."""
        if self._is_alignment:  # GRID: a start, an end and a word on each line.
            words = (line.split()[-1] for line in self.lines)
            return " ".join(word for word in words if word not in _GRID_SILENCES)
        if self.lines and (labelled := re.match(r"(?i)text\s*:\s*(.*)", self.lines[0])):
            return labelled[1]  # LRS2 and LRS3. The other lines are scores and timings.
        return " ".join(self.lines)

    def words_by_clip(self) -> dict[str, str]:
        """From LibriSpeech's lines of `<id> THE WORDS`, by the id in lower case."""
        found: dict[str, str] = {}
        for line in self.lines:
            name, *rest = line.split(maxsplit=1)
            words = "".join(rest)
            if found.setdefault(name.casefold(), words) != words:
                raise SampleError(f"{self.name} has two texts for {name!r}. Remove one.")
        return found


def member_meta(file: ClipFile, root: SourcePath, taken: Collection[str]) -> dict[str, Any]:
    """A JSON object's keys, or a class, as columns. A name that is taken gets a suffix."""
    extension, data = file.suffix[1:], file.read(root, limit=MAX_TEXT_BYTES)
    try:
        value = decode_member(data, extension)
    except SampleError as error:
        raise SampleError(f"{file.name(root)}: {error} Correct or remove it.") from None
    meta = {}
    for key, cell in (value if isinstance(value, dict) else {extension: value}).items():
        name = re.sub(r"\W+", "_", key.lower()).strip("_")
        if name and not key.startswith("@"):  # Such keys place the members of our own tars.
            is_nested = isinstance(cell, dict | list)
            cell = json.dumps(cell, ensure_ascii=False) if is_nested else cell
            meta[name + "_table" * (name in taken)] = cell
    for name in TEXT_COLUMNS:
        if isinstance(meta.get(name), str):
            meta["text"] = meta.pop(name)
            break
    return meta
