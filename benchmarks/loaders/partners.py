"""The preset `asd_partners`, counted in the faces that are really there."""

import itertools
from collections.abc import Mapping
from typing import Any

import streamdata as sd
from benchmarks.loaders import Work


def _faces(batch: dict[str, Any]) -> int:
    if not all(batch[key].is_contiguous() for key in batch if key.endswith("faces")):
        raise ValueError("A batch holds a lazy view, which does not count as delivered.")
    masks = (batch[key] for key in ("scored", "others_valid") if key in batch)
    return sum(int(mask.numpy().sum()) for mask in masks)


def read(pack: str, keys: Mapping[str, Any], workers: int = 0) -> Work:
    loader = sd.Loader(sd.Stream(pack, sd.Config.load("asd_partners", **keys)), num_workers=workers)
    for epoch in itertools.count():
        loader.set_epoch(epoch)
        yield from map(_faces, loader)
        yield {}
