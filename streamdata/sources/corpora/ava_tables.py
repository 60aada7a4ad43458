"""AVA's and WASD's three kinds of table: find them, and group their rows into tracks."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamdata.errors import ConfigError, SampleError
from streamdata.sources.corpora import timing
from streamdata.sources.corpora.tracks import LABELS, check_fps, parse_labels
from streamdata.sources.readers import tables
from streamdata.sources.readers.paths import SourcePath, file_name, suffix
from streamdata.sources.readers.tables import Columns, Table, read_table, shorten
from streamdata.sources.source import BadItem, items_of_rows, same_split, split_name

_CORNERS = [f"entity_box_{corner}" for corner in ("x1", "y1", "x2", "y2")]
FRAME_COLUMNS = Columns(
    ("video_id", "frame_timestamp", *_CORNERS, "label", "entity_id"),
    ("label_id", "instance_id"),
    {"label_id": "label", "timestamp": "frame_timestamp"} | {name[-2:]: name for name in _CORNERS},
    headerless=True,
)
LOADER_COLUMNS = Columns(
    ("entity_id", "frames", "fps", "labels"),
    ("index",),
    {"frame_count": "frames", "num_frames": "frames"},
    headerless=True,
)
_USES = {"entity_id": "the id", "video_id": "the file, and meta", "fps": "the frame rate"}
_USES |= dict.fromkeys(("label", "labels", "frames"), "the field labels")
_USES |= dict.fromkeys(("frame_timestamp", *_CORNERS), "the field boxes")
_LABELS = LABELS | {"2": 0, "2.0": 0}  # SPEAKING_NOT_AUDIBLE's label_id
_UNKNOWN = 255
_KINDS = ("_orig", "-activespeaker", "_loader")  # in order of preference
_MEDIA_FOLDERS = ("orig_videos", "orig_audios", "clips_videos", "clips_audios", "videos")


@dataclass(frozen=True)
class AvaTrack:
    """One face over time. A loader table gives no times and no boxes."""

    id: str
    video_id: str
    labels: np.ndarray
    fps: float
    times: np.ndarray
    boxes: np.ndarray

    @property
    def frames(self) -> int:
        """About how many frames will be stored."""
        if not len(self.times):
            return len(self.labels)
        return round((self.times[-1] - self.times[0]) * self.fps) + 1


@dataclass(frozen=True)
class Tables:
    """The tables of one split."""

    root: SourcePath
    split: str | None
    files: Sequence[SourcePath]
    has_boxes: bool

    @classmethod
    def find(cls, source: SourcePath, split: str | None) -> "Tables":
        """`source` is the corpus's folder, or one table in it."""
        root, files = source, list(_table_files(source, depth=2))
        if not files and source.suffix in tables.SUFFIXES:
            above = [source.parent, source.parent.parent, source.parent.parent.parent]
            roots = (place for place in above if set(place.names()) & set(_MEDIA_FOLDERS))
            root, files = next(roots, source.parent), [source]
        if not files:
            raise SampleError(
                f"{source} is missing, or has no csv/<split>_orig.csv, csv/<split>_loader.csv or "
                "<video>-activespeaker.csv. Give the folder that holds them."
            )
        splits = [_split_of(file, root) for file in files]
        named = sorted({name for name in splits if name})
        if split is None and len(named) > 1:
            raise ConfigError(f"{source} has the splits {', '.join(named)}. Choose with --split.")
        if named:
            split = next((name for name in named if same_split(name, split or name)), split)
            if split not in named:
                raise ConfigError(f"{source} has no split {split!r}, only {', '.join(named)}.")
            files = [file for file, name in zip(files, splits, strict=True) if name == split]
        best = min(map(_kind, files), key=_KINDS.index)
        files = [file for file in files if _kind(file) == best]
        return cls(root, split, files, has_boxes=best != "_loader")

    def tracks(self, *, check_boxes: bool) -> tuple[list[AvaTrack | BadItem], list[dict[str, str]]]:
        """Every track, by video and then by the time at which it ends; refused ones come last.

        Also what was made of each table's columns.
        """
        rows = partial(_frame_rows, check_boxes=check_boxes) if self.has_boxes else _loader_rows
        accounts = []

        def read(file: SourcePath) -> Table:
            table = read_table(file, FRAME_COLUMNS if self.has_boxes else LOADER_COLUMNS)
            accounts.append(table.account(**_USES))
            return table

        items = items_of_rows(row for file in self.files for row in rows(read(file)))
        tracks = sorted(
            (item for item in items if isinstance(item, AvaTrack)),
            key=lambda track: (track.video_id, track.times[-1:].tolist(), track.id),
        )
        if self.has_boxes:
            videos = [list(video) for _, video in itertools.groupby(tracks, lambda t: t.video_id)]
            rates = [
                fps for video in videos for fps in timing.frame_rates([t.times for t in video])
            ]
            tracks = [replace(track, fps=fps) for track, fps in zip(tracks, rates, strict=True)]
        return [*tracks, *(item for item in items if isinstance(item, BadItem))], accounts


def _table_files(folder: SourcePath, *, depth: int) -> Iterator[SourcePath]:
    for name in folder.names():
        if suffix(name) in tables.SUFFIXES:
            if _stem(name).endswith(_KINDS):
                yield folder / name
        elif depth and name not in _MEDIA_FOLDERS and name != "__MACOSX":
            yield from _table_files(folder / name, depth=depth - 1)


def _stem(name: str) -> str:
    return name.rpartition(".")[0].lower()


def _kind(file: SourcePath) -> str:
    return next((kind for kind in _KINDS if _stem(file.name).endswith(kind)), "-activespeaker")


def _split_of(file: SourcePath, root: SourcePath) -> str | None:
    if (kind := _kind(file)) != "-activespeaker":
        return _stem(file.name).removesuffix(kind)
    folders = file.parent.url.removeprefix(root.url).lower()
    # The validation tarball unpacks to this name. The test set's labels were never released.
    words = re.findall("[a-z]+", folders.replace("ava_activespeaker_test_v1.0", "val"))
    return next(filter(split_name, words), None)


def _frame_rows(table: Table, *, check_boxes: bool) -> Iterator[tuple[str, str, Callable]]:
    ids, entities = table.coded_ids("entity_id")
    video_ids, videos = table.coded_ids("video_id")
    words, spellings = table.coded("label")
    times = table.numbers("frame_timestamp")
    order = np.lexsort((times, entities))
    boxes = np.empty((len(table), 4))
    for position, name in enumerate(_CORNERS):
        boxes[:, position] = table.numbers(name)[order]
    table.columns.clear()  # The text is most of the memory.
    entities, videos, spellings, times = (x[order] for x in (entities, videos, spellings, times))
    known = [_LABELS.get(re.sub("[ -]", "_", word.lower()), _UNKNOWN) for word in words]
    labels = np.array(known, np.uint8)[spellings]

    faults = _faults(entities, videos, times, labels, boxes if check_boxes else None)
    faulty = np.flatnonzero(np.logical_or.reduce(list(faults.values())))[::-1]
    first_faults = dict(zip(entities[faulty].tolist(), faulty.tolist(), strict=True))

    def track(track_id: str, rows: slice, bad: int | None) -> AvaTrack:
        if bad is not None:
            problem = next(problem for problem, marked in faults.items() if marked[bad])
            raise SampleError(problem.format(word=shorten(words[spellings[bad]])))
        video_id = file_name(video_ids[videos[rows.start]], "Video id")
        return AvaTrack(track_id, video_id, labels[rows], 0.0, times[rows], boxes[rows])

    edges = [0, *np.cumsum(np.bincount(entities)).tolist()]
    for entity, track_id in enumerate(ids):
        rows, bad = slice(*edges[entity : entity + 2]), first_faults.get(entity)
        where = table.where(order[rows.start if bad is None else bad])
        yield track_id, where, partial(track, track_id, rows, bad)


def _faults(
    entities: np.ndarray,
    videos: np.ndarray,
    times: np.ndarray,
    labels: np.ndarray,
    boxes: np.ndarray | None,
) -> dict[str, np.ndarray]:
    """For each thing that can be wrong, which of the sorted rows it is wrong with."""

    def change(column: np.ndarray) -> np.ndarray:
        return np.diff(column, prepend=column[:1])

    follows, steps = change(entities) == 0, change(times)
    faults = {
        "the label {word} is none of AVA's three. Correct it.": labels == _UNKNOWN,
        "the timestamp is negative. Count from the video's first frame.": times < 0,
        "its rows name several videos. Give each track its own id.": follows
        & (change(videos) != 0),
        "another row has this time and another label. Remove one.": (
            follows & (steps == 0) & (change(labels) != 0)
        ),
        timing.LONG_GAP: follows & (steps > timing.MAX_GAP_SECONDS),
    }
    if boxes is not None:
        x1, y1, x2, y2 = boxes.T
        outside = (np.minimum(x1, y1) < -0.5) | (np.maximum(x2, y2) > 1.5)
        faults["the box is not in 0..1. Divide pixels by the frame's size."] = outside
        faults["the box's corners are swapped. Give x1, y1, x2, y2."] = (x1 > x2) | (y1 > y2)
    return faults


def _loader_rows(table: Table) -> Iterator[tuple[str, str, Callable]]:
    columns = table.ids("entity_id"), table.integers("frames"), table.numbers("fps")
    for position, row in enumerate(zip(*columns, table.text("labels"), strict=True)):
        yield row[0], table.where(position), partial(_loader_track, *row)


def _loader_track(track_id: str, frames: int | None, fps: float, cell: str) -> AvaTrack:
    labels = parse_labels(cell, _LABELS)
    if len(labels) != frames:
        raise SampleError(f"it has {len(labels)} labels for {frames} frames. Correct the row.")
    video_id = file_name(re.sub(r"(_\d+_\d+)?:[^:]*$", "", track_id), "Entity id")
    return AvaTrack(track_id, video_id, labels, check_fps(fps), np.empty(0), np.empty((0, 4)))
