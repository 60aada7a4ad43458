"""A LeRobot dataset's metadata, held against its files."""

import contextlib
import math
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa

from streamdata.errors import ConfigError, SampleError, StorageError, suggest
from streamdata.format import Frames
from streamdata.media import MediaFile, VideoReader
from streamdata.sources.corpora.lerobot_depth import VIDEO_BITS, bits_of
from streamdata.sources.corpora.lerobot_files import RowFiles, images_of, numbers_of
from streamdata.sources.corpora.lerobot_meta import Episode, Feature, Info
from streamdata.sources.corpora.lerobot_stats import plain_name
from streamdata.sources.readers.paths import SourcePath

_TRIED_EPISODES = 8
_READ_META = re.compile(
    r"meta/((info|stats)\.json|(tasks|episodes|episodes_stats)\.jsonl|(tasks|episodes/.*)\.parquet)"
)


def without(features: Mapping[str, Feature], patterns: Collection[str]) -> dict[str, Feature]:
    """A pattern names features by their keys or by their fields, and may hold `*`."""
    kept = dict(features)
    for pattern in patterns:
        named = [
            key for key in features if any(fnmatchcase(n, pattern) for n in (key, plain_name(key)))
        ]
        if not named:
            raise ConfigError(f"--exclude {pattern} names no feature. {suggest(pattern, features)}")
        kept = {key: feature for key, feature in kept.items() if key not in named}
    return kept


def as_in_files(
    root: SourcePath,
    features: Mapping[str, Feature],
    episodes: Sequence[Episode],
) -> tuple[dict[str, Feature], list[str]]:
    """The features as the files have them, and the columns of the data files.

    A camera of which there is no video is left out, unless no other has one either.
    """
    tried = episodes[:: math.ceil(len(episodes) / _TRIED_EPISODES)]
    rows, found = _some_rows(root, tried), {}
    videos = {
        key: [root / one.videos[key].file for one in tried if key in one.videos]
        for key, feature in features.items()
        if feature.dtype == "video"
    }
    absent = [key for key, places in videos.items() if not any(map(SourcePath.exists, places))]
    with contextlib.suppress(StorageError):  # A web server can't list its files.
        files = set(root.walk() if absent else ())
        filmed = {key for one in episodes for key, part in one.videos.items() if part.file in files}
        absent = [key for key in absent if key not in filmed]
    if absent and len(absent) == len(videos):
        raise SampleError(
            f"{root} lists the camera {absent[0]}, but has no video. Download the rest, or leave "
            f"it out with --exclude {absent[0]}."
        )
    for key, feature in features.items():
        if key in absent:
            warnings.warn(f"{key} is left out, since {root} has no video of it.", stacklevel=3)
            continue
        found[key] = feature
        if key in videos:
            found[key] = _as_in_videos(key, feature, videos[key])
        elif rows is not None and key in rows.column_names and feature.dtype != "string":
            with contextlib.suppress(SampleError, ValueError):  # Packing will say what is wrong.
                found[key] = _as_in_rows(key, feature, rows)
        if (own := _described(found[key])) != (said := _described(feature)):
            warnings.warn(f"{key} is stored as {own}, though meta/ says {said}.", stacklevel=3)
    return found, [] if rows is None else rows.column_names


def _described(feature: Feature) -> str:
    if not feature.is_camera:
        return f"{feature.dtype} {list(feature.shape)}"
    height, width = feature.picture_size
    return f"{'depth' if feature.is_depth else 'pictures'} of {width} x {height}"


def _some_rows(root: SourcePath, episodes: Sequence[Episode]) -> pa.Table | None:
    for episode in episodes:
        with contextlib.suppress(SampleError):
            if len(rows := RowFiles(root, None).rows(episode)):
                return rows
    return None


def _as_in_videos(key: str, feature: Feature, places: Sequence[SourcePath]) -> Feature:
    """One odd video must not make all others bad, so it takes several to overrule the metadata."""
    seen = Counter[tuple[int, int, int]]()
    for place in {place.url: place for place in places}.values():
        with contextlib.suppress(SampleError), place.open() as file, MediaFile(file) as media:
            video = VideoReader(media)
            form = video.height, video.width, bits_of(video.nearest(0))
            if form[:2] == feature.picture_size:
                seen = Counter([form])
                break
            seen[form] += 1
    if not seen:
        return feature
    height, width, bits = max(seen, key=seen.__getitem__)
    if feature.is_depth and bits not in (8, VIDEO_BITS):
        raise SampleError(
            f"{key} is depth of {bits} bits, whose scale is unknown. Leave it out with "
            f"--exclude {key}."
        )
    # In 8 bits it is only a picture of depth.
    return feature.as_camera(height, width, is_depth=feature.is_depth and bits == VIDEO_BITS)


def _as_in_rows(key: str, feature: Feature, rows: pa.Table) -> Feature:
    if feature.is_camera:
        image = next(images_of(rows, key))  # Only one of over 8 bits has no axis for colours.
        return feature.as_camera(image.shape[0], image.shape[1], is_depth=image.ndim == 2)
    with contextlib.suppress(SampleError):
        numbers_of(rows, key, Frames(feature.dtype, feature.shape))
        return feature
    values = np.array(rows[key].to_pylist())
    if values.dtype.kind not in "biuf" or not values.size:
        return feature
    with np.errstate(invalid="ignore"):
        fits = feature.dtype[0] == "f" or (values.astype(feature.dtype) == values).all()
    dtype = feature.dtype if fits else values.dtype.name
    return feature.model_copy(update={"shape": values.shape[1:] or (1,), "dtype": dtype})


def bad_episodes(episodes: Sequence[Episode], info: Info) -> dict[int, str]:
    """Why an episode is bad, for each of which the metadata alone show it."""
    reasons = _sharing_frames(episodes, info.fps)
    counts = Counter(episode.number for episode in episodes)
    cameras = [key for key, feature in info.features.items() if feature.dtype == "video"]
    for number, length, _, videos in episodes:
        if counts[number] > 1:
            reasons[number] = "meta/ lists it more than once. Correct that."
        elif not length:
            reasons[number] = "it has no frames."
        for key in (key for key in cameras if key not in videos):
            reasons[number] = f"it has no video of {key}. Leave that out with --exclude {key}."
    return reasons


def _sharing_frames(episodes: Sequence[Episode], fps: float) -> dict[int, str]:
    by_file, reasons = defaultdict[tuple[str, str], list[tuple[float, float, int]]](list), {}
    for episode in episodes:
        for key, part in episode.videos.items():
            by_file[key, part.file].append((part.start, part.end, episode.number))
    for (_, file), parts in by_file.items():
        reached, holder = -math.inf, -1  # the furthest end so far, and its episode
        for start, end, number in sorted(parts):
            if start < reached - 0.5 / fps:
                for one, other in [(holder, number), (number, holder)]:
                    reasons[one] = (
                        f"meta/ gives it frames of {file} that episode {other} has too, as a "
                        "faulty merge does. Correct meta/episodes."
                    )
            reached, holder = max((reached, holder), (end, number))
    return reasons


def unused_files(root: SourcePath, episodes: Sequence[Episode]) -> Iterator[str]:
    """Their URLs. A data file that meta/ does not name may yet hold an episode's rows."""
    named = {part.file for episode in episodes for part in episode.videos.values()}
    named |= {episode.data_file for episode in episodes}
    numbers = {episode.number for episode in episodes}
    for path in set(root.walk()) - named:
        is_data = path.startswith("data/") and path.endswith(".parquet")
        has_rows = is_data and not numbers.isdisjoint(RowFiles(root, []).episodes_in(path))
        if not (has_rows or _READ_META.fullmatch(path)):
            yield f"{root.url}/{path}"
