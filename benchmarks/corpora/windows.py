"""Robot episodes without cameras."""

from pathlib import Path

import numpy as np

import streamdata as sd

JOINTS = 14


def write_episodes(out: Path, count: int) -> None:
    """States and actions of two arms, for 4 to 16 seconds at 30 fps."""
    schema = dict.fromkeys(["state", "action"], sd.Frames("float32", (JOINTS,)))
    random = np.random.default_rng(4)
    with sd.Writer(out, schema, layout="memmap", overwrite=True) as writer:
        for number in range(count):
            state, action = random.standard_normal((2, random.integers(120, 480), JOINTS), "f4")
            fields, meta = {"state": state, "action": action}, {"task": f"task {number % 5}"}
            writer.add(f"episode{number:05d}", fields, fps=30, meta=meta)
