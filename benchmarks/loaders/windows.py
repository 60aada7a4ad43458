"""Clips and items with offsets: ours from a config, and a plain Dataset of such items."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import s3fs  # noqa: F401  Imports are not timed.
from torch.utils.data import DataLoader, Dataset

import streamdata as sd
from benchmarks.loaders import Work, epochs
from benchmarks.loaders.chunking import Item, worker_options
from streamdata import stages as st


def read(pack: str, config: Mapping[str, Any]) -> Work:
    loader = sd.Loader(sd.Stream(pack, sd.Config(**config)))
    for epoch in itertools.count():
        loader.set_epoch(epoch)
        yield from (len(batch["start"]) for batch in loader)
        yield {}


def policy(pack: str, batch_size: int, staged: bool) -> Work:
    """Both arms' joints are relative, and their grippers are not, as openpi has it for ALOHA."""
    stages = [
        st.Subtract("action", "state", mask=((True,) * 6 + (False,)) * 2),
        st.Normalize(("state", "action")),
        st.Pad(("state", "action"), 32),
    ]
    config = {"offsets": {"action": range(50)}, "batch_size": batch_size, "shuffle": True}
    return read(pack, config | ({"stages": stages, "stats": "fit"} if staged else {}))


class PlainItems(Dataset[Item]):
    """All episodes are in memory, so an item costs only its slicing."""

    def __init__(self, pack: str, offsets: Mapping[str, Sequence[int]]) -> None:
        opened = sd.open(pack)
        self.offsets = {name: np.array(some) for name, some in offsets.items()}
        self.ids = opened.index["sample_id"].to_pylist()
        self.episodes = [{name: np.array(episode[name]) for name in offsets} for episode in opened]
        lengths = opened.index["source_frames"].to_pylist()
        self.items = [(at, frame) for at, length in enumerate(lengths) for frame in range(length)]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Item:
        episode, frame = self.items[index]
        item = {"sample_id": self.ids[episode], "start": frame}
        for name, rows in self.episodes[episode].items():
            wanted = frame + self.offsets[name]
            shown = np.minimum(np.maximum(wanted, 0), len(rows) - 1)
            item[name], item[f"{name}_valid"] = rows[shown], shown == wanted
        return item


def plain(pack: str, config: Mapping[str, Any], workers: int) -> Work:
    items = PlainItems(pack, config["offsets"])
    loader = DataLoader(items, config["batch_size"], shuffle=True, **worker_options(workers))
    yield from epochs(loader, lambda batch: len(batch["start"]))
