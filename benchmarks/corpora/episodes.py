"""A LeRobot dataset with two cameras of 640 x 480, encoded as LeRobot encodes them."""

import json
from pathlib import Path

import cv2
import numpy as np

from tools.lerobot_corpus import AV1, CAMERAS, write_dataset, write_video

_HEIGHT, _WIDTH, _SWAY = 480, 640, 60
EPISODE_FRAMES, _PER_FILE = 150, 2


def dataset(root: Path, episodes: int) -> None:
    """One camera stands still and sees a block move. The other, on the wrist, sways.

    Encoding is slow, so all of a camera's files are links to one.
    """
    random = np.random.default_rng(5)
    size = (_WIDTH + 2 * _SWAY, _HEIGHT + 2 * _SWAY)
    layers = (
        cv2.resize(random.uniform(0, depth, (cells, cells, 3)), size, interpolation=cv2.INTER_CUBIC)
        for cells, depth in [(6, 170), (40, 50), (250, 20)]
    )
    scene = np.clip(sum(layers), 0, 245).astype(np.uint8)
    grain = random.integers(0, 6, (7, _HEIGHT, _WIDTH, 3), np.uint8)  # a sensor's noise

    def draw(camera: int, episode: int, frame: int) -> np.ndarray:
        top, left = (round(_SWAY * (1 + np.sin(episode + frame / pace))) for pace in (17, 29))
        picture = scene[camera * top :, camera * left :][:_HEIGHT, :_WIDTH] + grain[frame % 7]
        picture[2 * top : 2 * top + 160, 3 * left : 3 * left + 160] = scene[-160:, -160:, ::-1]
        return picture

    lengths, blank = [EPISODE_FRAMES] * episodes, np.zeros((16, 16, 3), np.uint8)
    write_dataset(root, lengths, lambda *_: blank, per_file=_PER_FILE, encoder=("mpeg4", {}))
    info = json.loads((root / "meta/info.json").read_text())
    for camera, key in enumerate(CAMERAS):
        info["features"][key]["shape"] = [_HEIGHT, _WIDTH, 3]
        first, *others = sorted((root / "videos" / key).rglob("*.mp4"))
        frames = (divmod(at, EPISODE_FRAMES) for at in range(sum(lengths[:_PER_FILE])))
        write_video(first, (draw(camera, *at) for at in frames), *AV1)
        for path in others:
            path.unlink()
            path.hardlink_to(first)
    (root / "meta/info.json").write_text(json.dumps(info))
