"""A LeRobot dataset with two cameras of 640 x 480, encoded as LeRobot encodes them."""

import json
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench
from benchmarks.corpora import footage
from tools.lerobot_corpus import AV1, CAMERAS, write_dataset, write_video

_SHAPE, _SHOWN = (480, 640, 3), (footage.FILM, footage.STREET)
EPISODE_FRAMES, _PER_FILE = 150, 2


def dataset(bench: Bench, root: Path, episodes: int) -> None:
    """Encoding is slow, so all of a camera's files are links to one."""
    lengths, blank = [EPISODE_FRAMES] * episodes, np.zeros((16, 16, 3), np.uint8)
    write_dataset(root, lengths, lambda *_: blank, per_file=_PER_FILE, encoder=("mpeg4", {}))
    info, frames = json.loads((root / "meta/info.json").read_text()), sum(lengths[:_PER_FILE])
    for key, name in zip(CAMERAS, _SHOWN, strict=True):
        info["features"][key]["shape"] = _SHAPE
        first, *others = sorted((root / "videos" / key).rglob("*.mp4"))
        write_video(first, footage.pictures(footage.video(bench, name), 0, frames, _SHAPE), *AV1)
        for path in others:
            path.unlink()
            path.hardlink_to(first)
    (root / "meta/info.json").write_text(json.dumps(info))
