"""An epoch is complete and right, or it raises."""

import threading

import pytest

import streamdata as sd
from tests.loading.packs import (
    digest,
    digests,
    every_frame,
    face_tracks,
    mixed,
    scored_frames,
    small,
    through,
    write_faces,
    write_mixed,
)
from tools.services.minio import BUCKET, Minio
from tools.services.proxy import FAULTS, Proxy

READ_FAULTS = [fault for fault in FAULTS if fault not in ("upload", "lost_reply")]


@pytest.mark.slow
def test_an_epoch_outlives_every_fault_and_a_restart(tmp_path, faces):
    config = small(shuffle_window=None)
    with Minio(tmp_path) as server, Proxy(server.endpoint) as proxy:
        url = write_faces(f"s3://{BUCKET}/pack", storage_options=server.options())
        options = {"storage_options": server.options(proxy.endpoint), "layout": "memmap"}
        loader, found = through("loader", url, config, read_ahead="400kB", **options), []
        proxy.faults = dict.fromkeys(READ_FAULTS, 0.1)
        restart = threading.Timer(0.5, server.start)
        for batch in loader:
            found.append(digest(batch))
            if len(found) == 3:
                server.stop()
                restart.start()
        restart.join()
        assert set(proxy.injected) == set(READ_FAULTS)
    assert found == digests(sd.Stream(faces, config))
    assert loader.report()["retries"] > 20


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_a_store_that_stays_down_names_shard_and_samples(minio, faces_on_s3, workers):
    with Proxy(minio.endpoint) as proxy:
        options = {"storage_options": minio.options(proxy.endpoint), "timeout": 5}
        loader = through("loader", faces_on_s3, small(), workers, **options)
        proxy.faults = {"503": 1.0}
        with pytest.raises(sd.StreamDataError, match=r"shard-00001-.*\.tar.*samples 'clip"):
            list(loader)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["memmap", "tar"])
@pytest.mark.parametrize("window", [None, "1MB"])
def test_ranks_fetch_little_more_than_they_feed(s3_url, layout, window):
    write_faces(s3_url, face_tracks(60, side=64, longest=40), layout=layout, shard_size="3MB")
    config = sd.Config(shuffle=True, shuffle_window=window, frame_budget=100)
    loaders = [through("loader", s3_url, config, rank=rank, world_size=3) for rank in range(3)]
    for loader in loaders:
        rows = [meta for batch in loader for meta in batch["meta"]]
        stored = sum(m["source_frames"] * (64 * 64 + 1) + 2 * m["audio_samples"] for m in rows)
        assert stored <= loader.report()["bytes_fetched"] < 1.15 * stored


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["memmap", "tar"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_small_samples_do_not_cost_a_request_each(s3_url, layout, shuffle):
    write_faces(s3_url, face_tracks(400, side=4, longest=8), layout=layout, shard_size="2MB")
    loader = through("loader", s3_url, small(shuffle=shuffle, max_batch=16))
    assert scored_frames(loader)
    assert loader.report()["requests"] < 25


def test_the_second_epoch_comes_from_the_cache(tmp_path, faces, faces_on_s3):
    loader = through("loader", faces_on_s3, small(shuffle_window=None), 2, cache=tmp_path)
    list(loader)
    requests = loader.report()["requests"]
    assert digests(loader) == digests(through("loader", faces, small(shuffle_window=None), epoch=1))
    assert loader.report()["requests"] == requests > 0


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["removed", "cut"])
@pytest.mark.parametrize(("front", "workers"), [("stream", 2), ("dataset", 0)])
def test_a_missing_or_short_shard_raises(tmp_path, harm, front, workers):
    write_faces(tmp_path, layout="tar")
    shard = sorted(tmp_path.glob("*.tar"))[2]
    shard.unlink() if harm == "removed" else shard.write_bytes(shard.read_bytes()[:-2048])
    with pytest.raises(sd.StreamDataError, match=shard.name):
        list(through(front, tmp_path, small(), workers))


@pytest.mark.slow
@pytest.mark.parametrize(
    "column",
    ["faces", "labels", "audio", "pose", "pose.times", "tokens", "tokens.offsets", "table"],
)
def test_a_flipped_bit_is_raised_or_masked(tmp_path, everything, column):
    write_mixed(tmp_path, layout="memmap", shard_size=1)
    path = sorted(tmp_path.glob(f"*/{column}.npy"))[5]
    data = bytearray(path.read_bytes())
    data[(len(data) + 128) // 2] ^= 4
    path.write_bytes(data)
    config = mixed(collate="pad", normalize=None, augment=None)
    with pytest.raises(
        sd.StreamDataError, match=f"'{column}' of sample 'clip2:1' in .*{path.name}"
    ):
        list(sd.Stream(tmp_path, config.replace(verify=True)))

    masked = config.replace(on_damage="mask")
    loader = through("loader", tmp_path, masked)
    batches = list(loader)
    assert len(batches) == len(sd.Stream(everything, config))
    assert {name for name, _ in every_frame(everything) - scored_frames(batches)} == {"clip2:1"}
    assert loader.report()["damaged"] == sum(int(b["damaged"].sum()) for b in batches) > 0
    assert digests(through("dataset", tmp_path, masked)) == digests(batches)
