"""A chunk costs what it holds, however long its sample is."""

import itertools

import numpy as np
import pytest

import streamdata as sd
from tests.loading.packs import through
from tools.services.minio import BUCKET
from tools.services.proxy import Proxy

FPS, RATE, SECONDS = 25, 50, 1200


def recording(seed=0, shuffled=False):
    rng = np.random.default_rng(seed)
    times = np.sort(rng.uniform(0, SECONDS, RATE * SECONDS)) ** 1.02 / SECONDS**0.02
    if shuffled:  # Some rows come late, and a few by minutes.
        late = rng.choice(len(times), 300, replace=False)
        times[late] = np.maximum(times[late] - rng.exponential(20, 300), 0)
    pose = {"values": rng.normal(size=(len(times), 8)).astype("f4"), "times": times}
    return {"labels": (rng.random(FPS * SECONDS) < 0.5).astype("f4"), "pose": pose}


def write(url, fields):
    schema = {"labels": sd.Frames("float32"), "pose": sd.Timed("float32", (8,))}
    with sd.Writer(url, schema) as writer:
        writer.add("long", fields, fps=FPS)
    return url


@pytest.fixture(scope="module")
def long_on_s3(minio):
    return write(f"s3://{BUCKET}/loading-long", recording())


def spoken(labels, generator):
    return np.cumsum(labels)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"fields": ["pose"]},
        {"fields": ["pose"], "pool": {"pose": "frames"}},
        {"fields": ["labels"], "targets": {"from": "labels"}},
        {"fields": ["labels"], "targets": {"from": "labels", "function": spoken}},
    ],
    ids=["timed", "pooled", "bins", "function"],
)
def test_an_item_fetches_little_more_than_its_own_rows(long_on_s3, minio, keys):
    with Proxy(minio.endpoint) as proxy:
        config = sd.Config(fps=FPS, window=50, verify=False, **keys)  # Checks take whole blocks.
        dataset = sd.Dataset(long_on_s3, config, storage_options=minio.options(proxy.endpoint))
        dataset[0]  # The first reads the sample's times, or runs the function.
        before = proxy.body_bytes
        for number in range(50, 550, 100):
            dataset[number]
        each = (proxy.body_bytes - before) / 5
    assert 0 < each < (20_000 if "pose" in keys["fields"] else 1000)


@pytest.mark.parametrize("pool", [{}, {"pose": "frames"}], ids=["timed", "pooled"])
def test_an_epoch_fetches_a_long_sample_a_few_times_at_most(long_on_s3, minio, pool):
    config = sd.Config(
        fps=FPS, window=500, batch_size=2, fields=["pose"], pool=pool, shuffle=True,
        verify=False,
    )  # fmt: skip
    stream = sd.Stream(long_on_s3, config, read_ahead="200kB")
    loader = sd.Loader(stream)
    assert sum(1 for _ in loader) == 30
    assert loader.report()["bytes_fetched"] < 5 * RATE * SECONDS * (32 + 8 + 1)


@pytest.mark.parametrize("shuffled", [False, True])
def test_chunks_of_a_long_sample_join_up_and_pool_every_row(tmp_path, shuffled):
    fields = recording(shuffled=shuffled)
    pack, (values, times) = write(tmp_path, fields), fields["pose"].values()
    config = sd.Config(fps=FPS, window=250, batch_size=8, bucket=False, fields=["pose"])
    rows = [batch["pose"][batch["pose_scored"]] for batch in sd.Stream(pack, config)]
    np.testing.assert_array_equal(np.concatenate(rows), values)

    pooled = sd.Stream(pack, config.replace(pool={"pose": "frames"}))
    means = np.concatenate([batch["pose"][batch["scored"]] for batch in pooled])
    frames, sums = (times * FPS).astype(int), np.zeros((FPS * SECONDS, 8))
    np.add.at(sums, frames, values)
    counts = np.bincount(frames, minlength=len(sums)).clip(1)
    np.testing.assert_allclose(means, sums / counts[:, None], atol=1e-5)


@pytest.mark.parametrize("front", ["stream", "dataset"])
def test_a_target_function_runs_once_for_all_chunks_of_a_sample(tmp_path, front):
    fields, calls = recording(), itertools.count()

    def counted(labels, generator):
        next(calls)
        return np.cumsum(labels)

    targets = {"from": "labels", "function": counted}
    config = sd.Config(fps=FPS, window=1000, batch_size=4, fields=["labels"], targets=targets)
    batches = through(front, write(tmp_path, fields), config.replace(bucket=False))
    found = np.concatenate([batch["targets"][batch["scored"]] for batch in batches])
    np.testing.assert_array_equal(found, np.cumsum(fields["labels"]))
    assert next(calls) == 1
