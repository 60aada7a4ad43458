"""MELD: utterances with an emotion, from `meta.jsonl` or the official tables and their clips."""

import contextlib
import itertools
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from streamdata.errors import Concern, ConfigError, SampleError, suggest
from streamdata.format import Audio, Sample, Schema
from streamdata.format.values import check_rates
from streamdata.sources.readers import tables
from streamdata.sources.readers.media_files import SOUND_SUFFIXES, VIDEO_SUFFIXES, sure_seconds
from streamdata.sources.readers.paths import SourcePath, first_existing, suffix
from streamdata.sources.readers.sound_files import open_sound
from streamdata.sources.readers.tables import Columns, account_lines, read_table, shorten
from streamdata.sources.source import (
    Foreseen,
    Source,
    items_of_rows,
    naming,
    same_split,
    split_name,
)
from streamdata.sources.unused import those_found, unused_below

EMOTIONS = ("anger", "disgust", "fear", "joy", "neutral", "sadness", "surprise")
# Older copies of the tables hold control codes in place of Windows' punctuation.
_PUNCTUATION = {code: bytes([code]).decode("cp1252", "ignore") for code in range(0x80, 0xA0)}
_NUMBERS = ("dialogue_id", "utterance_id")
_OLD_NUMBERS = ("old_dialogue_id", "old_utterance_id")
_LISTED = Columns(("audio", "utterance", "emotion"), (*_NUMBERS, "speaker", "id"))
_OFFICIAL = Columns(("utterance", "emotion", *_NUMBERS), (*_OLD_NUMBERS, "speaker"))
_USES = {"utterance": "the text", "emotion": "meta, and label_id", "speaker": "meta", "id": "meta"}
_USES |= dict.fromkeys(_NUMBERS, "the id, and meta")
_USES |= dict.fromkeys(("audio", *_OLD_NUMBERS), "the file")
_TABLE_NAME = re.compile(r"([a-z0-9]+)_sent_emo(_dya)?\.\w+")
_CLIP_FOLDERS = {
    "train": "train_splits",
    "valid": "dev_splits_complete",
    "test": "output_repeated_splits_test",
}
_CLIP_SUFFIXES = (".mp4", ".wav", ".flac", ".mkv", ".webm", *SOUND_SUFFIXES, *VIDEO_SUFFIXES)
_USUAL_SECONDS, _USUAL_RATE = 3.2, 48_000


class _MeldSplit(NamedTuple):
    name: str
    table: SourcePath
    is_listed: bool  # a meta.jsonl, which names its audio files


@dataclass(frozen=True)
class _Utterance:
    id: str
    group: str
    folder: str  # the table's, from the root
    clip: str  # a path from that folder if listed, else a name without a suffix
    is_listed: bool
    meta: dict[str, Any]


def meld_source(
    root: SourcePath, *, split: str | None = None, sample_rate: int | None = None
) -> Source:
    """Every split that is there, or the one named. Clips keep their rate unless one is given."""
    check_rates(None, sample_rate)
    schema = {"audio": Audio(sample_rate)}
    splits = _find_splits(root)
    chosen = [found for found in splits if same_split(found.name, split or found.name)]
    if not chosen:
        names = ", ".join(found.name for found in splits)
        raise ConfigError(f"{root} has no split {split!r}, only {names}.")
    taken = list(Schema(schema).index_columns)
    reader = _MeldReader(root, sample_rate)
    read = [read_table(one.table, _LISTED if one.is_listed else _OFFICIAL) for one in chosen]
    pairs = zip(chosen, read, strict=True)
    items = items_of_rows(row for pair in pairs for row in _rows(*pair, root, taken))

    def unused() -> list[str]:
        clips = those_found(reader.clip, [item for item in items if isinstance(item, _Utterance)])
        return unused_below(root, [*(found.table for found in chosen), *clips])

    return Source(
        schema=schema,
        items=items,
        make=reader.make,
        check=reader.check,
        item_bytes=reader.usual_bytes,
        attrs={"kind": "meld", "split": split, "sample_rate": sample_rate, "emotions": EMOTIONS},
        account=account_lines(table.account(**_USES) for table in read),
        unused=unused,
    )


def _find_splits(root: SourcePath) -> list[_MeldSplit]:
    """For each split the best table: meta.jsonl, else the official one, else the dyadic one."""
    ranked = []
    for top in ("data", ".", "MELD.Raw", "data/MELD"):
        for name in (root / top).names():
            place = root / top / name
            if suffix(name) in tables.SUFFIXES:
                if match := _TABLE_NAME.fullmatch(name.lower()):
                    ranked.append(
                        (2 if match[2] else 1, _MeldSplit(match[1], place, is_listed=False))
                    )
            elif not suffix(name) and (place / "meta.jsonl").exists():
                ranked.append((0, _MeldSplit(name, place / "meta.jsonl", is_listed=True)))
    best: dict[str, _MeldSplit] = {}
    for _, found in sorted(ranked, key=lambda pair: pair[0]):
        best.setdefault(split_name(found.name) or found.name, found)
    if not best:
        raise SampleError(
            f"{root} is missing, or has no <split>_sent_emo.csv or [data/]<split>/meta.jsonl. "
            "Give the folder that holds them."
        )
    return [best[name] for name in dict.fromkeys([*_CLIP_FOLDERS, *best]) if name in best]


def _rows(
    split: _MeldSplit, table: tables.Table, root: SourcePath, taken: list[str]
) -> Iterator[tuple[str, str, Callable]]:
    columns = _LISTED if split.is_listed else _OFFICIAL
    numbers = [table.integers(name, optional=split.is_listed) for name in _NUMBERS]
    known: dict[str, Sequence[Any]] = {
        "text": [cell.translate(_PUNCTUATION) for cell in table.text("utterance")],
        "emotion": [cell.lower() for cell in table.text("emotion")],
        **dict(zip(_NUMBERS, numbers, strict=True)),
        "speaker": [cell or None for cell in table.text("speaker")],
        "id": table.values("id"),
    }
    extras = table.others([*columns.names, *known], taken=[*taken, "label_id", "split"])
    if all(name in table for name in _OLD_NUMBERS):
        numbers = [table.integers(name) for name in _OLD_NUMBERS]

    folder = split.table.parent.url.removeprefix(root.url).strip("/") or "."
    for row, (audio, *clip) in enumerate(zip(table.text("audio"), *numbers, strict=True)):
        meta = {name: cells[row] for name, cells in known.items()}
        meta |= {"split": split.name} | extras[row]
        group = f"{split.name}/dia{meta['dialogue_id']}"
        sample_id = f"{group}_utt{meta['utterance_id']}"
        if None in clip:
            sample_id = f"{split.name}/{posixpath.splitext(audio)[0]}"
            group = sample_id if clip[0] is None else group
        name = audio if split.is_listed else "dia{}_utt{}".format(*clip)
        item = _Utterance(sample_id, group, folder, name, split.is_listed, meta)
        yield sample_id, table.where(row), partial(_labelled, item)


def _labelled(item: _Utterance) -> _Utterance:
    if (emotion := item.meta["emotion"]) not in EMOTIONS:
        raise SampleError(f"{shorten(emotion)} is not an emotion. {suggest(emotion, EMOTIONS)}")
    item.meta["label_id"] = EMOTIONS.index(emotion)
    return item


@dataclass(frozen=True)
class _MeldReader:
    root: SourcePath
    sample_rate: int | None

    @property
    def usual_bytes(self) -> int:
        return round(2 * _USUAL_SECONDS * (self.sample_rate or _USUAL_RATE))

    def make(self, item: _Utterance) -> Iterator[Sample | Concern]:
        with naming(item.id), open_sound(file := self.clip(item)) as sound:
            rate = self.sample_rate or sound.rate
            audio = sound.whole(rate)
            if not len(audio.samples):
                raise SampleError(f"{file} holds no sound. Replace it.")
        yield from audio.concerns(item.id)
        fields = {"audio": audio.samples}
        yield Sample(item.id, fields, group=item.group, meta=item.meta, sample_rate=rate)

    def check(self, item: _Utterance) -> Iterator[Foreseen]:
        with naming(item.id):
            seconds = sure_seconds(file := self.clip(item), "audio")
        if not seconds:
            list(self.make(item))  # It says what is wrong, if anything is.
        with open_sound(file) if file.suffix == ".wav" else contextlib.nullcontext() as sound:
            rate = self.sample_rate or (sound.rate if sound else _USUAL_RATE)
        yield Foreseen(item.id, round(2 * (seconds or _USUAL_SECONDS) * rate), item.meta)

    def clip(self, item: _Utterance) -> SourcePath:
        if item.is_listed:
            return first_existing([self.root / item.folder / item.clip])
        split = item.meta["split"]
        official = _CLIP_FOLDERS.get(split_name(split) or "", split)
        tops = dict.fromkeys([item.folder, ".", "MELD.Raw"])
        return first_existing(
            self.root / f"{top}/{level}/{item.clip}{ending}"
            for ending, top, level in itertools.product(_CLIP_SUFFIXES, tops, [official, split])
        )
