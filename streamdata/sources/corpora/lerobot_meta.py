"""What the `meta/` folder of a LeRobot dataset says: its features, tasks and episodes."""

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pydantic

from streamdata.errors import SampleError
from streamdata.format.manifest import MAX_JSON_BYTES, describe_invalid, stays_inside
from streamdata.format.text import decode_text
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.readers.tables import MAX_TABLE_BYTES

VERSIONS = ("v3.0", "v2.1", "v2.0")  # v2.0 differs from v2.1 only in its statistics.
_USUAL_COLUMN = re.compile(
    r"episode_index|length|tasks|dataset_(from|to)_index|(data|videos|meta)/.*|__index_level_0__"
)
_PLACEHOLDER = re.compile(r"\{(\w+)(?::0(\d)d)?\}")


class Feature(pydantic.BaseModel):
    dtype: str
    shape: tuple[pydantic.PositiveInt, ...] = ()
    names: Any = None
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None  # Earlier releases wrote this.

    @property
    def is_camera(self) -> bool:
        return self.dtype in ("video", "image")

    @property
    def is_depth(self) -> bool:
        info = (self.video_info or {}) | (self.info or {})
        return bool(info.get("is_depth_map") or info.get("video.is_depth_map"))

    def as_camera(self, height: int, width: int, *, is_depth: bool) -> "Feature":
        marks = dict.fromkeys(("is_depth_map", "video.is_depth_map"), is_depth)
        info = (self.info or {}) | marks
        return self.model_copy(update={"shape": (height, width, 3), "info": info})

    @property
    def picture_size(self) -> tuple[int, ...]:
        """A camera's height and width. Some datasets list the channels first."""
        channels_first = self.shape[0] in (1, 3) and self.shape[-1] not in (1, 3, 4)
        return self.shape[1:] if channels_first else self.shape[:2]


class Info(pydantic.BaseModel):
    """`meta/info.json`."""

    codebase_version: str
    fps: float = pydantic.Field(gt=0, allow_inf_nan=False)
    features: dict[str, Feature]
    data_path: str
    video_path: str | None = None
    chunks_size: pydantic.PositiveInt = 1000
    total_episodes: int = 0
    robot_type: str | None = None
    splits: dict[str, Any] = {}

    def split_of(self, episode: int) -> str | None:
        for name, span in self.splits.items():
            match = re.fullmatch(r"(\d{1,18}):(\d{1,18})", str(span))
            if match and int(match[1]) <= episode < int(match[2]):
                return name
        return None


class VideoPart(NamedTuple):
    file: str
    start: float  # seconds into the file
    end: float = math.inf


class Episode(NamedTuple):
    """Paths are relative to the dataset's folder."""

    number: int
    length: int
    data_file: str
    videos: dict[str, VideoPart]  # by feature


def read_info(root: SourcePath) -> Info:
    place = root / "meta/info.json"
    if not place.exists():
        raise SampleError(
            f"{root} is missing, or has no meta/info.json. Give the folder of a LeRobot dataset, "
            "which holds meta/ and data/."
        )
    document = _parse_json(_read_text(place), str(place))
    version = document.get("codebase_version") if isinstance(document, dict) else None
    if version not in VERSIONS:
        raise SampleError(
            f"{place} has the codebase_version {version!r}, and only {', '.join(VERSIONS)} are "
            "read. Convert the dataset with lerobot's own scripts."
        )
    try:
        return Info.model_validate(document)
    except pydantic.ValidationError as error:
        raise SampleError(
            f"{place} is malformed at {describe_invalid(error)}. Correct it."
        ) from None


def read_tasks(root: SourcePath, info: Info) -> dict[int, str]:
    """The text of each `task_index`."""
    if info.codebase_version == "v3.0":
        rows = _parquet_rows(root / "meta/tasks.parquet")
    else:
        rows = _json_rows(root / "meta/tasks.jsonl")
    # The texts are the index of a pandas table, which earlier releases left unnamed.
    return {
        row.cell("task_index", int): row.cell(
            "__index_level_0__" if "task" not in row.cells else "task", str
        )
        for row in rows
    }


def read_episodes(
    root: SourcePath, info: Info, video_keys: list[str]
) -> tuple[list[Episode], list[str]]:
    """Each episode, in the order of their numbers, and the columns that say more about them."""
    if info.codebase_version == "v3.0":
        files = parquet_files(root, "meta/episodes")
        rows: Iterator[_MetaRow] = (row for file in files for row in _parquet_rows(root / file))
        parse = _episode_v3
    else:
        rows, parse = _json_rows(root / "meta/episodes.jsonl"), _episode_v2
    episodes, columns = [], set[str]()
    for row in rows:
        episodes.append(parse(row, info, video_keys))
        columns.update(row.cells)
    if not episodes:
        raise SampleError(f"{root / 'meta'} lists no episodes. Download the dataset again.")
    others = sorted(name for name in columns if not _USUAL_COLUMN.fullmatch(name))
    return sorted(episodes, key=lambda episode: episode.number), others


def parquet_files(root: SourcePath, folder: str) -> list[str]:
    """The paths of the Parquet files in a folder's chunks."""
    chunks = [f"{folder}/{chunk}" for chunk in (root / folder).names()]
    paths = (f"{chunk}/{name}" for chunk in chunks for name in (root / chunk).names())
    return [path for path in paths if path.endswith(".parquet")]


def read_parquet(place: SourcePath, is_wanted: Callable[[str], bool]) -> pa.Table:
    data = place.read(limit=MAX_TABLE_BYTES)
    _refuse_pointer(data, place)
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if max(sum(g.total_byte_size for g in groups), file.metadata.num_rows) > MAX_TABLE_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {MAX_TABLE_BYTES:,} bytes")
        # By position, since a dot in a name would mean nesting.
        names = file.schema_arrow.names
        columns = {n: file.reader.read_column(at) for at, n in enumerate(names) if is_wanted(n)}
        return pa.table(columns)
    except (pa.ArrowException, OSError, ValueError) as error:
        cause = str(error).strip().rstrip(".")
        raise SampleError(f"{place} is damaged Parquet: {cause}. Download it again.") from None


class _MetaRow(NamedTuple):
    cells: dict[str, Any]
    where: str

    def cell(self, name: str, kind: type) -> Any:
        value = self.cells.get(name)
        if kind is str and isinstance(value, str):
            return value
        is_number = kind is not str and isinstance(value, int | float) and 0 <= value < 2**53
        if is_number and kind(value) == value:  # pandas may have made floats of whole numbers.
            return kind(value)
        raise SampleError(f"{self.where}: {name} is {value!r}. Correct it, or download it again.")


def _episode_v3(row: _MetaRow, info: Info, video_keys: list[str]) -> Episode:
    def file(pattern: str | None, prefix: str, **more: str) -> str:
        numbers = {n: row.cell(f"{prefix}/{n}", int) for n in ("chunk_index", "file_index")}
        return _path(pattern, numbers | more)

    number, length, videos = row.cell("episode_index", int), row.cell("length", int), {}
    for key in video_keys:
        prefix = f"videos/{key}"
        if row.cells.get(f"{prefix}/file_index") is None:
            continue  # The camera is listed, but was not recorded.
        start = row.cell(f"{prefix}/from_timestamp", float)
        has_end = f"{prefix}/to_timestamp" in row.cells
        end = row.cell(f"{prefix}/to_timestamp", float) if has_end else start + length / info.fps
        videos[key] = VideoPart(file(info.video_path, prefix, video_key=key), start, end)
    return Episode(number, length, file(info.data_path, "data"), videos)


def _episode_v2(row: _MetaRow, info: Info, video_keys: list[str]) -> Episode:
    number = row.cell("episode_index", int)
    numbers = {"episode_index": number, "episode_chunk": number // info.chunks_size}
    videos = {
        key: VideoPart(_path(info.video_path, numbers | {"video_key": key}), 0.0)
        for key in video_keys
    }
    return Episode(number, row.cell("length", int), _path(info.data_path, numbers), videos)


def _path(pattern: str | None, values: dict[str, Any]) -> str:
    """Fill in a pattern of info.json. `str.format` would let it reach into our objects."""

    def filled(match: re.Match[str]) -> str:
        return str(values.get(match[1], match[0])).zfill(int(match[2] or 0))

    path = _PLACEHOLDER.sub(filled, pattern or "")
    if "{" in path or not stays_inside(path):
        raise SampleError(
            f"meta/info.json has the path {pattern!r}, which names no file inside the dataset. "
            f"It may use {', '.join(values)}. Correct it."
        )
    return path


def _parquet_rows(place: SourcePath) -> Iterator[_MetaRow]:
    table = read_parquet(place, lambda name: not name.startswith("stats/"))
    for number, cells in enumerate(table.to_pylist(), 1):
        yield _MetaRow(cells, f"{place}, row {number}")


def read_json(place: SourcePath) -> Any:
    """The value in a JSON file, or the list of those in a JSON Lines file."""
    if not str(place).endswith(".jsonl"):
        return _parse_json(_read_text(place), str(place))
    return [row.cells for row in _json_rows(place)]


def _json_rows(place: SourcePath) -> Iterator[_MetaRow]:
    for number, line in enumerate(re.split("\r\n?|\n", _read_text(place)), 1):
        if line.strip():
            cells = _parse_json(line, where := f"{place}, row {number}")
            yield _MetaRow(cells if isinstance(cells, dict) else {}, where)


def _read_text(place: SourcePath) -> str:
    data = place.read(limit=MAX_JSON_BYTES)
    _refuse_pointer(data, place)
    return decode_text(data, str(place), place.encoding)


def _parse_json(text: str, where: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise SampleError(f"{where} is not valid JSON ({error}). Correct it.") from None


def _refuse_pointer(data: bytes, place: SourcePath) -> None:
    if data.startswith(b"version https://git-lfs"):
        raise SampleError(f"{place} is only a Git LFS pointer. Run `git lfs pull` in the dataset.")
