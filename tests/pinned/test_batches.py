"""Batches are those of release 41fd0fd: the same keys, dtypes, shapes and values."""

import numpy as np
import pytest

from streamdata.planning import timeline
from tests.pinned import batches, snapshots

HALVED = ("asd_train", "asd_eval", "heavy_batches")  # They have long tracks of 50 fps.


@pytest.fixture(autouse=True)
def released_rounding(name, monkeypatch):
    """That release showed some frames one too early. Other tests hold them to the exact formula."""

    def source_frames(model, count, source_fps, model_fps):
        return np.minimum(((model + 0.5) / model_fps * source_fps).astype(np.int64), count - 1)

    if name in HALVED:
        monkeypatch.setattr(timeline, "source_frames", source_frames)


@pytest.mark.slow
@pytest.mark.parametrize("name", batches.CASES)
def test_stream(name, packs):
    pinned = snapshots.load(f"batches/{name}")["batches"]
    snapshots.assert_same(batches.streamed(batches.CASES[name], packs), pinned, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", batches.CASES)
def test_dataset(name, packs):
    case, pinned = batches.CASES[name], snapshots.load(f"batches/{name}")
    snapshots.assert_same(batches.items(case, packs), pinned["items"], name)
    snapshots.assert_same(batches.collated(case, packs), pinned["batches"], name)
