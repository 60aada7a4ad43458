"""Writes small datasets in LeRobot's layouts, for the tests and the benchmark."""

import io
import itertools
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

FPS = 30
CAMERAS = ("observation.images.top", "observation.images.wrist")
TASKS = ("Pick up the cube", "Put the cube in the box")
# What LeRobot encodes with, unless it is told otherwise.
AV1 = ("libsvtav1", {"g": "2", "crf": "30", "preset": "12"})
_PATHS = {
    "v3.0": (
        "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    ),
    "v2.1": (
        "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    ),
}
_CHUNK = 2  # files in a folder

Draw = Callable[[int, int, int], np.ndarray]  # from camera, episode and frame to a picture


def write_dataset(
    root: Path,
    lengths: Sequence[int],
    draw: Draw,
    *,
    version: str = "v3.0",
    per_file: int = 2,
    encoder: tuple[str, Mapping[str, str]] | None = AV1,
    cameras: Sequence[str] = CAMERAS,
    joints: int = 6,
) -> Path:
    """`action[0]` is 1000 x episode + frame. Without an `encoder`, cameras are PNG images."""
    data_path, video_path = _PATHS[version]
    step = per_file if version == "v3.0" else 1
    firsts, listed = [0, *itertools.accumulate(lengths)], []
    for file, first in enumerate(range(0, len(lengths), step)):
        episodes = range(first, min(first + step, len(lengths)))
        chunk, index = divmod(file, _CHUNK)
        place = {"chunk_index": chunk, "file_index": index}
        names = place | {"episode_chunk": chunk, "episode_index": first}
        frames = [(episode, frame) for episode in episodes for frame in range(lengths[episode])]
        columns = _columns(frames, firsts[first], joints)
        for camera, key in enumerate(cameras):
            pictures = (draw(camera, *at) for at in frames)
            if encoder:
                write_video(root / video_path.format(video_key=key, **names), pictures, *encoder)
            else:
                columns = {key: pa.array(list(map(_png, pictures))), **columns}
        _write_table(root / data_path.format(**names), pa.table(columns))
        for number in episodes:
            row = {"episode_index": number, "tasks": [TASKS[number % 2]], "length": lengths[number]}
            if version == "v3.0":
                row |= _locations(place, firsts[number], firsts[number + 1], firsts[first], cameras)
            listed.append(row)

    tasks = [{"task_index": number, "task": task} for number, task in enumerate(TASKS)]
    if version == "v3.0":
        _write_table(root / "meta/tasks.parquet", pa.Table.from_pylist(tasks))
        _write_table(
            root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(listed)
        )
    else:
        (root / "meta").mkdir()
        for name, rows in {"tasks": tasks, "episodes": listed}.items():
            (root / f"meta/{name}.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in rows))
    info = {
        "codebase_version": version,
        "fps": FPS,
        "features": _features(
            draw(0, 0, 0).shape, "video" if encoder else "image", cameras, joints
        ),
        "total_episodes": len(lengths),
        "total_frames": firsts[-1],
        "total_tasks": len(TASKS),
        "chunks_size": _CHUNK,
        "data_path": data_path,
        "video_path": video_path if encoder else None,
        "robot_type": "so101",
        "splits": {"train": f"0:{len(lengths)}"},
    }
    (root / "meta/info.json").write_text(json.dumps(info, indent=4))
    (root / "meta/stats.json").write_text(json.dumps(_stats(lengths, joints)))
    return root


def _stats(lengths: Sequence[int], joints: int) -> dict[str, Any]:
    frames = [(episode, frame) for episode, count in enumerate(lengths) for frame in range(count)]
    columns, stats = _columns(frames, 0, joints), {}
    for key in ("observation.state", "action"):
        rows = np.array(columns[key].to_pylist())
        stats[key] = {
            part: getattr(rows, part)(0).tolist() for part in ("mean", "std", "min", "max")
        }
    return stats


def _features(
    picture: tuple[int, ...], kind: str, cameras: Sequence[str], width: int
) -> dict[str, Any]:
    joints = {"dtype": "float32", "shape": [width], "names": [f"joint{n}" for n in range(width)]}
    camera = {"dtype": kind, "shape": picture, "names": ["height", "width", "channels"]}
    scalars = {"next.done": "bool", "timestamp": "float32"}
    scalars |= dict.fromkeys(("frame_index", "episode_index", "index", "task_index"), "int64")
    return {
        **dict.fromkeys(cameras, camera),
        **dict.fromkeys(("observation.state", "action"), joints),
        **{key: {"dtype": dtype, "shape": [1], "names": None} for key, dtype in scalars.items()},
    }


def _columns(frames: Sequence[tuple[int, int]], first: int, joints: int) -> dict[str, Any]:
    episode, frame = np.array(frames).T
    action = ((1000 * episode + frame)[:, None] + np.arange(joints)).astype("float32")
    return {
        "observation.state": pa.FixedSizeListArray.from_arrays(np.sin(action).ravel(), joints),
        "action": pa.FixedSizeListArray.from_arrays(action.ravel(), joints),
        "next.done": np.diff(episode, append=-1) != 0,
        "timestamp": (frame / FPS).astype("float32"),
        "frame_index": frame,
        "episode_index": episode,
        "index": first + np.arange(len(frames)),
        "task_index": episode % 2,
    }


def _locations(
    place: Mapping[str, int], first: int, stop: int, origin: int, cameras: Sequence[str]
) -> dict[str, Any]:
    span = {"from_timestamp": (first - origin) / FPS, "to_timestamp": (stop - origin) / FPS}
    return {
        "dataset_from_index": first,
        "dataset_to_index": stop,
        **{f"data/{name}": number for name, number in place.items()},
        **{f"videos/{key}/{n}": value for key in cameras for n, value in {**place, **span}.items()},
    }


def _png(picture: np.ndarray) -> dict[str, Any]:
    Image.fromarray(picture).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": "frame.png"}


def _write_table(path: Path, table: pa.Table) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def write_video(
    path: Path,
    pictures: Iterable[np.ndarray],
    codec: str,
    options: Mapping[str, str],
    fps: int = FPS,
) -> None:
    """Pictures of `[H, W]` are levels of depth, in 12 bits."""
    os.environ.setdefault("SVT_LOG", "1")  # errors only
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream: Any = container.add_stream(codec, fps, options=dict(options))
        for number, picture in enumerate(pictures):
            if not number:
                stream.codec_context.height, stream.codec_context.width = picture.shape[:2]
                stream.pix_fmt = "gray12le" if picture.ndim == 2 else "yuv420p"
            pixels = "gray12le" if picture.ndim == 2 else "rgb24"
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, pixels)))
        container.mux(stream.encode(None))
    end_real_time()


def end_real_time() -> None:
    """Run as root, SVT-AV1 gives its caller real-time priority, which starves all other work."""
    if hasattr(os, "sched_getscheduler") and os.sched_getscheduler(0) == os.SCHED_FIFO:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
