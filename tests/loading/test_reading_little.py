"""Only rows that are served are fetched, decoded and held."""

import itertools
import pickle
import tracemalloc

import numpy as np
import pytest

import streamdata as sd
from streamdata import stages as st
from streamdata.codecs.video import decoding
from streamdata.reading import small_columns
from tests.codecs.footage import moving, write_one
from tests.loading.packs import digests

OFFSETS = {"state": [-1, 0], "action": range(16)}
EPISODES, STEPS = 12, 4000


def epoch_of(url, config, steps=None, **options):
    loader = sd.Loader(sd.Stream(url, config, **options))
    return list(itertools.islice(loader, steps)), loader.report()


@pytest.mark.parametrize("codec", [None, "zstd:group=5", "h264:group=5"])
def test_a_low_rate_fetches_only_the_frames_that_it_shows(s3_url, codec):
    frames = moving(400, (256, 256))
    pack = write_one(s3_url, sd.Frames("uint8", (256, 256), codec=codec), frames, fps=10)
    (batch,), spread = epoch_of(s3_url, sd.Config(fps=0.2))
    np.testing.assert_array_equal(batch["x"][0], pack["a"]["x"][25::50])
    _, whole = epoch_of(s3_url, sd.Config())
    share = (5 if codec else 1) / 50
    assert spread["bytes_fetched"] < 1.5 * share * whole["bytes_fetched"]


def test_frames_pass_through_their_steps_a_few_at_a_time(tmp_path):
    frames = moving(60, (360, 640, 3))
    write_one(tmp_path, sd.Frames("uint8", (360, 640, 3), codec="h264:crf=40"), frames, fps=25)
    stream = sd.Stream(tmp_path, sd.Config(stages=[st.Flip("x", 1), st.Resize("x", 32)]))
    tracemalloc.start()
    (batch,) = stream
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert batch["x"].shape == (1, 60, 32, 56, 3)
    assert peak < 10 * frames[0].nbytes


@pytest.mark.parametrize(
    "keys", [{"offsets": {"x": [0, -2, 0]}}, {"window": 12, "stride": 3}, {"fps": 60}]
)
def test_a_group_is_decoded_once_for_a_batch(tmp_path, monkeypatch, keys):
    field = sd.Frames("uint8", (32, 32), codec="h264:group=10")
    stored, groups = write_one(tmp_path, field, moving(30, (32, 32)), fps=25)["a"]["x"], []
    decode = decoding.decode_group
    monkeypatch.setattr(decoding, "decode_group", lambda *a: groups.append(1) or decode(*a))
    (batch,) = sd.Stream(tmp_path, sd.Config(batch_size=64, stages=[st.Flip("x", 1)], **keys))
    assert len(groups) == 3
    shown = batch["start"][:, None].numpy() + keys.get("offsets", {"x": range(12)})["x"]
    shown = ((np.arange(72) + 0.5) * 25 // 60).astype(int)[None] if "fps" in keys else shown
    np.testing.assert_array_equal(batch["x"], stored[shown.clip(0)][..., ::-1])


@pytest.mark.parametrize("stages", [(), (st.Crop("x", 200, random=True), st.TimeMask("x"))])
def test_frames_that_cropping_removes_are_not_fetched(s3_url, stages):
    with sd.Writer(s3_url, {"x": sd.Frames("uint8", (256, 256))}) as writer:
        for frames in (4, 100):
            writer.add(f"s{frames}", {"x": np.ones((frames, 256, 256), np.uint8)}, fps=25)
    (batch,), report = epoch_of(s3_url, sd.Config(batch_size=2, collate="crop", stages=stages))
    assert batch["x"].shape[:2] == (2, 4)
    assert report["bytes_fetched"] < 9 * 256 * 256


def write_episodes(url, layout="memmap"):
    rng = np.random.default_rng(0)
    schema = {name: sd.Frames("float32", (14,)) for name in OFFSETS}
    with sd.Writer(url, schema, layout=layout, shard_size="2MB") as writer:
        for number in range(EPISODES):
            fields = {name: rng.random((STEPS, 14), np.float32) for name in schema}
            writer.add(f"episode{number}", fields, fps=30)
    return str(url)


@pytest.mark.parametrize("layout", ["memmap", "tar"])
def test_small_columns_are_fetched_whole_and_once_for_a_machine(tmp_path, s3_url, layout):
    config, size = sd.Config(offsets=OFFSETS, batch_size=512, shuffle=True), EPISODES * STEPS * 112
    wanted = digests(sd.Stream(write_episodes(tmp_path), config))
    packs = [sd.open(write_episodes(s3_url, layout)), sd.open(s3_url)]
    before = [pack.store.counters()["bytes_fetched"] for pack in packs]
    streams = [sd.Stream(pack, config, read_ahead="200kB") for pack in packs]
    for stream in [*streams, pickle.loads(pickle.dumps(streams[0]))]:
        assert digests(stream) == wanted
    first, second = (
        p.store.counters()["bytes_fetched"] - n for p, n in zip(packs, before, strict=True)
    )
    assert size <= first < 1.05 * size
    assert second == 0
    assert size <= sd.Loader(streams[1]).report()["bytes_preloaded"] < 1.05 * size


def test_columns_too_large_to_keep_are_fetched_within_read_ahead(s3_url, monkeypatch):
    monkeypatch.setattr(small_columns, "MOST_BYTES", 1 << 20)
    config = sd.Config(offsets=OFFSETS, batch_size=4, shuffle=True, verify=False)
    batches, report = epoch_of(write_episodes(s3_url), config, 1, read_ahead="400kB")
    assert len(batches) == 1 and report["bytes_preloaded"] == 0
    assert 0 < report["bytes_fetched"] <= 400_000


def test_an_epoch_in_order_fetches_its_pack_about_once(s3_url):
    config = sd.Config(offsets=OFFSETS, batch_size=512)
    _, report = epoch_of(write_episodes(s3_url), config, read_ahead="8MB")
    assert report["bytes_preloaded"] == 0
    assert 1 <= report["bytes_fetched"] / (EPISODES * STEPS * 112) < 1.3
