"""LeRobot datasets: a sample for each episode, and a field for each feature."""

import itertools
import math
import re
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, cast

from streamdata.errors import ConfigError, SampleError
from streamdata.format import Frames, Schema
from streamdata.media.picture_size import PictureSize
from streamdata.sources.corpora.lerobot_episodes import EpisodeReader
from streamdata.sources.corpora.lerobot_files import RowFiles
from streamdata.sources.corpora.lerobot_meta import (
    Episode,
    Feature,
    read_episodes,
    read_info,
    read_tasks,
)
from streamdata.sources.corpora.lerobot_stats import plain_name, read_stats
from streamdata.sources.corpora.lerobot_survey import (
    as_in_files,
    bad_episodes,
    unused_files,
    without,
)
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.source import BadItem, Codecs, Source, about

_NUMBERS = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")
_TAKEN = "the pack has this id already. Give each dataset its own --dataset NAME."
_ITEM_BYTES, _WANTED_ITEMS = 512 << 20, 16


def lerobot_source(
    root: SourcePath,
    *,
    size: PictureSize | None = None,
    codec: Codecs | None = None,
    dataset: str | None = None,
    in_place: bool = False,
    scan: bool = False,
    exclude: Collection[str] = (),
    earlier: Mapping[str, Any] | None = None,
    taken: Collection[str] = (),
) -> Source:
    """Every episode. `codec` is by field, and under "" for every camera that it does not name.

    `earlier` is what a pack that is added to says of its source, and `taken` are its ids.
    """
    info = read_info(root)
    listed = _readable(without(info.features, exclude))
    videos = [key for key, feature in listed.items() if feature.dtype == "video"]
    episodes, episode_columns = read_episodes(root, info, videos)
    found, columns = as_in_files(root, listed, episodes)
    episodes = [
        one._replace(videos={key: part for key, part in one.videos.items() if key in found})
        for one in episodes
    ]
    features = {key: feature for key, feature in found.items() if feature.dtype != "string"}
    fields = {key: _field(feature, size) for key, feature in features.items()}
    names = _field_names(fields)
    cameras = [names[key] for key, feature in features.items() if _is_colour(feature)]
    codecs = {names.get(name, name): spec for name, spec in (codec or {}).items()}
    if "" in codecs:
        codecs = dict.fromkeys(cameras, codecs.pop("")) | codecs
    schema = Schema({names[key]: field for key, field in fields.items()}).with_codecs(codecs)
    for key, name in names.items():
        if schema[name].codec == "copy" and (size or features[key].dtype != "video"):
            why = "--size changes its pictures" if size else "it is not a video"
            raise ConfigError(f"{name} can't be copied, since {why}. Use jpeg or h264.")

    filmed = [names[key] for key, f in features.items() if f.dtype == "video" and _is_colour(f)]
    if scan and not in_place:
        raise ConfigError("--scan is for --in-place. A copy always has checksums.")
    if in_place and any(schema[name].codec != "copy" for name in filmed):
        raise ConfigError(
            "--in-place keeps the videos as they are. Leave out --size and --codec, or make a "
            "small copy of the pack afterwards with `streamdata convert`."
        )
    if len(episodes) < info.total_episodes:
        warnings.warn(
            f"{root / 'meta'} lists {len(episodes):,} episodes, but its info.json counts "
            f"{info.total_episodes:,}. If the download is not whole, finish it and pack again.",
            stacklevel=2,
        )
    tasks, earlier = read_tasks(root, info), earlier or {}
    all_tasks, renumbered = _joined_tasks(earlier.get("tasks", {}), tasks)
    reader = EpisodeReader(
        root=root,
        info=info.model_copy(update={"features": found}),
        schema=schema,
        names=names,
        tasks=tasks,
        renumbered=renumbered,
        resizes=bool(size),
        must_copy=[key for key, name in names.items() if codecs.get(name) == "copy"],
        dataset=dataset,
        in_place=in_place,
        scan=scan,
    )
    frame_bytes, bad = sum(map(reader.frame_bytes, schema)), bad_episodes(episodes, reader.info)
    bad |= {one.number: _TAKEN for one in episodes if reader.sample_id(one) in taken}
    encodes = any(schema[names[k]].codec != "copy" for k, f in features.items() if f.is_camera)
    good = [episode for episode in episodes if episode.number not in bad]
    refused = [about(reader.sample_id(e), bad[e.number]) for e in episodes if e.number in bad]
    items = [*_runs(good, frame_bytes, share_out=encodes), *(BadItem(str(e)) for e in refused)]
    stats = dict(earlier.get("stats", {}))
    if own := read_stats(root, info.codebase_version, names):
        stats[dataset or ""] = own
    frames_in = Counter[str]()
    for episode in episodes:
        frames_in.update({part.file: episode.length for part in episode.videos.values()})
    unused = {
        "Features": [key for key in info.features if key not in (*found, *RowFiles.NEEDED)],
        "Columns of data/": [c for c in columns if c not in (*info.features, *RowFiles.NEEDED)],
        "Columns of meta/episodes": episode_columns,
    }
    return Source(
        schema=schema,
        items=items,
        make=reader.make,
        check=partial(reader.check, frames_in),
        item_bytes=frame_bytes * sum(episode.length for episode in episodes) / len(items),
        attrs={
            "kind": "lerobot",
            "version": info.codebase_version,
            "robot_type": info.robot_type,
            "features": {names[k]: {"key": k, "names": f.names} for k, f in features.items()},
            "tasks": all_tasks,
            **({"stats": stats} if stats else {}),
        },
        account=_account(reader, unused),
        unused=partial(unused_files, root, episodes),
    )


def _readable(features: Mapping[str, Feature]) -> dict[str, Feature]:
    kept = {}
    for key, feature in features.items():
        if feature.is_camera and len(feature.shape) not in (2, 3):
            raise SampleError(f"meta/info.json gives {key} no height and width. Add them.")
        if _NUMBERS.fullmatch(feature.dtype) or feature.is_camera or feature.dtype == "string":
            kept[key] = feature
        else:
            message = f"{key} is left out, since {feature.dtype} features are not read."
            warnings.warn(message, stacklevel=3)
    return kept


def _account(reader: EpisodeReader, unused: Mapping[str, Sequence[str]]) -> list[str]:
    lines = ["Features:"]
    for key, name in reader.names.items():
        field = cast(Frames, reader.schema[name])
        form = [f"{field.dtype} {list(field.shape)}" if field.shape else field.dtype]
        form += ["millimetres"] if reader.info.features[key].is_depth else []
        form += [field.codec] if field.codec else []
        lines.append(f"  {key}: the field {name} ({', '.join(form)})")
    lines += [f"  {key}: the meta column {name}" for key, name in reader.text_columns().items()]
    return lines + [f"{kind} not used: {', '.join(keys)}" for kind, keys in unused.items() if keys]


def _joined_tasks(
    earlier: Mapping[str, str], tasks: Mapping[int, str]
) -> tuple[dict[str, str], dict[int, int]]:
    """One table for a pack's datasets, and the number that each of `tasks` has in it."""
    if not earlier:
        return {str(number): text for number, text in tasks.items()}, {n: n for n in tasks}
    numbers = {text: int(number) for number, text in earlier.items()}
    free = itertools.count(max(map(int, earlier)) + 1)
    new = {text: next(free) for text in dict.fromkeys(tasks.values()) if text not in numbers}
    table = {**earlier, **{str(number): text for text, number in new.items()}}
    numbers |= new
    return table, {number: numbers[text] for number, text in tasks.items()}


def _is_colour(feature: Feature) -> bool:
    return feature.is_camera and not feature.is_depth


def _field(feature: Feature, size: PictureSize | None) -> Frames:
    if not feature.is_camera:
        return Frames(feature.dtype, () if feature.shape == (1,) else feature.shape)
    own = feature.picture_size
    if feature.is_depth:
        return Frames("uint16", size.of(*own) if size else own, codec="zstd")
    if not size:
        return Frames("uint8", (*own, 3), codec="copy" if feature.dtype == "video" else "zstd")
    # Training takes frames one or two at a time, and each JPEG decodes alone.
    return Frames("uint8", (*size.of(*own), 3), codec="jpeg")


def _field_names(fields: Mapping[str, Frames]) -> dict[str, str]:
    """For each feature, its key with `_` for the dots, unless no field can be named so."""
    names: dict[str, str] = {}

    def is_free(name: str) -> bool:
        try:
            Schema({name: Frames("uint8")})
        except ConfigError:
            return False
        return name not in names.values()

    for key in fields:
        plain = plain_name(key)
        numbered = (f"{('feature_' + plain)[:36]}_{number}" for number in itertools.count(2))
        choices = [plain, plain.removeprefix("observation_"), f"feature_{plain}"]
        names[key] = next(filter(is_free, itertools.chain(choices, numbered)))
        if names[key] != plain:
            message = f"{key} is stored as {names[key]}, since no field can be named {plain}."
            warnings.warn(message, stacklevel=3)
    return names


def _runs(episodes: list[Episode], frame_bytes: float, *, share_out: bool) -> list[list[Episode]]:
    """The items. Each reads its files once, so they are few unless encoding must be shared out."""
    total = frame_bytes * sum(episode.length for episode in episodes)
    count = max(math.ceil(total / _ITEM_BYTES), _WANTED_ITEMS if share_out else 1)
    step = math.ceil(len(episodes) / count) or 1
    return [episodes[first : first + step] for first in range(0, len(episodes), step)]
