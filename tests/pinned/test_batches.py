"""Batches are those of release 41fd0fd: the same keys, dtypes, shapes and values.

Keys that hold random draws, or that a later release has put right, are left out. Other tests hold
those to their definitions.
"""

from collections import Counter

import numpy as np
import pytest

import streamdata as sd
from streamdata.batch import timeline
from tests.pinned import batches, snapshots

TIMED_KEYS = ("", "_valid", "_times", "_intervals", "_scored")
HALVED = ("asd_train", "asd_eval", "heavy_batches")  # They have long tracks of 50 fps.


@pytest.fixture(autouse=True)
def released_rounding(name, monkeypatch):
    """That release showed some frames one too early. Other tests hold them to the exact formula."""

    def source_frames(model, count, source_fps, model_fps):
        return np.minimum(((model + 0.5) / model_fps * source_fps).astype(np.int64), count - 1)

    if name in HALVED:
        monkeypatch.setattr(timeline, "source_frames", source_frames)


def unpinned(name, packs):
    case = batches.CASES[name]
    config, urls = case.config(), packs.urls(case.packs)
    schema = sd.open(urls[0] if isinstance(urls, list) else urls).schema
    keys = {field for field, given in config.augment.items() if given.effects != ("mirror",)}
    for given in config.augment.values():
        if given.substitute_audio_prob:
            keys |= {
                *given.silences,
                "targets",
                "one_hot",
                "count",
            }  # A transform adds the last two.
    keys |= {"draw"} if config.positions else set()
    # An interval now comes with every chunk that it overlaps, and marks every frame that it covers.
    spans = {field for field, kind in schema.items() if getattr(kind, "intervals", False)}
    timed = spans & config.pool.keys()
    if config.window or config.positions:
        timed |= spans | {field for field, onto in config.pool.items() if onto in spans}
    keys |= {field + end for field in timed for end in TIMED_KEYS}
    return keys | {alias for alias, key in config.aliases.items() if key in keys}


@pytest.mark.slow
@pytest.mark.parametrize("name", batches.CASES)
def test_stream(name, packs):
    pinned, but = snapshots.load(f"batches/{name}")["batches"], unpinned(name, packs)
    snapshots.assert_same(batches.streamed(batches.CASES[name], packs), pinned, name, but=but)


@pytest.mark.slow
@pytest.mark.parametrize("name", batches.CASES)
def test_dataset(name, packs):
    case, pinned, but = (
        batches.CASES[name],
        snapshots.load(f"batches/{name}"),
        unpinned(name, packs),
    )
    snapshots.assert_same(batches.items(case, packs), pinned["items"], name, but=but)
    snapshots.assert_same(batches.collated(case, packs), pinned["batches"], name, but=but)


@pytest.mark.slow
@pytest.mark.parametrize("name", batches.WEIGHTED)
def test_weighted_sampling_draws_each_as_often_as_expected(name, packs):
    case = batches.WEIGHTED[name]
    snapshots.assert_same(batches.collated(case, packs), batches.streamed(case, packs), name)

    def drawn(config):
        """The meta of each sample or position, and how often it comes."""
        dataset = sd.Dataset(packs.urls(case.packs), config)
        items = [dataset[number] for number in range(len(dataset))]
        firsts = [item for item in items if config.positions or item["scored"][0]]
        keys = [(item["sample_id"], int(item["start"])) for item in firsts]
        return {key: item["meta"] for key, item in zip(keys, firsts, strict=True)}, Counter(keys)

    config = case.config()
    metas, _ = drawn(config.replace(balance=None, weights=None, epoch_size=None))
    odds = np.array([meta.get(config.weights, 1.0) for meta in metas.values()])
    if isinstance(config.weights, tuple):
        in_second = np.array([key[0].startswith("other") for key in metas], int)
        odds = (config.weights / np.bincount(in_second))[in_second]
    if config.balance:
        _, values = np.unique([m[config.balance] for m in metas.values()], return_inverse=True)
        odds = odds / np.bincount(values, odds)[values]
    counts, size = drawn(config)[1], config.epoch_size or len(metas)
    assert counts.total() == size
    assert (abs([counts[key] for key in metas] - odds / odds.sum() * size) < 1).all()
