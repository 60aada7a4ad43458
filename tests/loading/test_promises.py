"""The promises about batches, over every kind of field."""

import copy
import gc
import itertools
import pickle
from collections import Counter

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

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
)
from tests.packs.version4 import write_version4

stages = st.fixed_dictionaries(
    {
        "fps": st.sampled_from([25, 30, 12.5]),
        "window": st.sampled_from([None, 25, 60]),
        "jitter": st.booleans(),
        "shuffle": st.booleans(),
        "shuffle_window": st.sampled_from([None, "auto", "500kB"]),
        "collate": st.sampled_from(["crop", "pad"]),
        "sample_rate": st.sampled_from([None, {"room": 12_000}]),
        "ragged": st.sampled_from([None, {"tokens": {"width": 5, "trailing": True}}]),
        "pool": st.sampled_from([{"gaze": "frames"}, {"gaze": "words"}]),
        "balance": st.sampled_from([None, None, "mood"]),
        "verify": st.booleans(),
        "seed": st.integers(0, 99),
    }
)


PLAIN = {"context": 0, "jitter": False}
SPANS = [{"sample_id": f"clip{n // 2}:{n % 2}", "start": n % 3 * 0.05} for n in range(16)] * 2
VIDEO_KEYS = [
    {"frame_step": 3, "fps": None},
    {"frame_step": {"max_fps": 12}, "fps": None, "spans": SPANS},
    PLAIN | {"frames": {"count": 5, "place": "random"}, "targets": None},
    PLAIN | {"frames": {"fps": 4, "multiple": 2}, "targets": None, "spans": SPANS},
    PLAIN | {"lengths": "4k+1", "pixel_budget": 50_000},
    PLAIN | {"window": 9, "clips": 2, "clips_at": "keyframes", "lengths": [5, 9], "spans": SPANS},
    {"pad_values": {"faces": "edge", "audio": "wrap", "room": "wrap", "tokens": "edge"}},
    {"speed": [0.9, 1, 1.25]},
    {"speed": {"factors": [0.5, 1.1], "each": True}, "spans": SPANS, "skip_last": 1},
    {"partners": {"p": {"same": "mood", "window": 7}, "q": {"align": "number", "fields": "faces"}}},
    {
        "partners": {"p": {"align": "number", "count": 2, "fields": ["faces", "audio"]}},
        "spans": SPANS,
        "speed": [0.9, 1.2],
    },
    {"skip_last": 9, "keys": ["sample_id", "faces", "scored"]},
    {"balance": "mood", "temperature": 0.5},
]
ROWS = [
    {"concatenate": {"to": 300, "gap": 2}, "collate": "pad", "sample_rate": {"room": 12_000}},
    PLAIN | {"lanes": True, "window": 25, "batch_size": 3, "frame_budget": None, "collate": "pad"},
]
other_keys = st.just({}) | st.sampled_from(VIDEO_KEYS) | st.sampled_from(ROWS)


@pytest.mark.slow
@settings(max_examples=12)
@given(other_keys, stages, st.integers(0, 3), st.integers(1, 3))
def test_place_layout_threads_and_front_change_no_byte(
    everything, everything_on_s3, video_keys, keys, epoch, ranks
):
    config, seat = (
        mixed(**keys | video_keys),
        {"epoch": epoch, "rank": ranks - 1, "world_size": ranks},
    )
    wanted = digests(through("loader", everything, config, layout="memmap", threads=1, **seat))
    assert wanted
    for front, url, options in [
        ("stream", everything, {"layout": "tar", "threads": 3}),
        ("loader", everything_on_s3, {"layout": "memmap", "read_ahead": "300kB"}),
        ("stream", everything_on_s3, {"layout": "tar"}),
        ("dataset", everything_on_s3, {}),
    ]:
        assert digests(through(front, url, config, **options, **seat)) == wanted


@pytest.mark.slow
@pytest.mark.parametrize("front", ["stream", "loader", "dataset"])
@pytest.mark.parametrize(("shuffle", "window"), [(True, None), (True, "500kB"), (False, "500kB")])
def test_workers_change_no_byte(everything, everything_on_s3, front, shuffle, window):
    config = mixed(shuffle=shuffle, shuffle_window=window, frame_budget=100)
    stream = sd.Stream(everything, config)
    steps, wanted = len(stream), digests(stream)
    assert len(wanted) == steps
    for url, workers in [(everything, 1), (everything_on_s3, 3)]:
        found = digests(through(front, url, config, workers))
        assert sorted(found) == sorted(wanted)
        assert found == wanted or (shuffle and window and workers > 1)


@pytest.mark.slow
def test_version_4_gives_the_batches_of_its_conversions(tmp_path, s3_url):
    tracks = list(face_tracks())
    write_version4(tmp_path / "old", tracks)
    write_version4(s3_url, tracks, per_shard=7)
    sd.convert(tmp_path / "old", tmp_path / "new", to="both", progress=False)
    wanted = digests(sd.Stream(tmp_path / "old", small()))
    assert digests(through("dataset", s3_url, small(), 1)) == wanted
    for layout in ("memmap", "tar"):
        assert digests(sd.Stream(tmp_path / "new", small(), layout=layout)) == wanted


def test_resampled_sound_does_not_depend_on_where_it_is_cropped(faces):
    config = sd.Config(
        fields=["labels", "audio"], sample_rate={"audio": 8000}, batch_size=3, collate="crop"
    )
    assert digests(sd.Stream(faces, config)) == digests(through("dataset", faces, config))


def test_several_packs_read_as_one(tmp_path, s3_url, faces):
    tracks = list(face_tracks())
    parts = [
        write_faces(tmp_path, tracks[:8], layout="tar"),
        sd.open(write_faces(s3_url, tracks[8:])),
    ]

    def tensors(packs):
        return digests(batch | {"meta": None} for batch in sd.Stream(packs, small()))

    assert tensors(parts) == tensors(faces)


def test_packs_may_differ_in_sizes_and_fields(tmp_path, faces, everything):
    write_faces(tmp_path, face_tracks(3, side=8))
    (batch,) = sd.Stream([faces, tmp_path], sd.Config(fields=["faces"], batch_size=64))
    assert batch["faces_sizes"].tolist() == [[24, 24]] * 24 + [[8, 8]] * 3
    config = sd.Config(fields=["labels", "voice"], batch_size=64)
    (batch,) = sd.Stream([faces, everything], config)
    assert batch["voice_present"].tolist() == [False] * 24 + [n % 3 > 0 for n in range(16)]


@pytest.mark.slow
@settings(max_examples=10)
@given(stages, st.sampled_from([1, 2, 5, 70]))
def test_ranks_score_every_frame_once_in_equal_steps(everything, keys, ranks):
    config = mixed(**keys | {"collate": "pad", "balance": None, "normalize": None})
    pack = sd.open(everything)
    streams = [sd.Stream(pack, config, rank=rank, world_size=ranks) for rank in range(ranks)]
    lengths, served = list(map(len, streams)), list(map(list, streams))
    assert len({*lengths, *map(len, served)}) == 1
    batches = [batch for share in served for batch in share]
    assert scored_frames(batches) == every_frame(everything, keys["fps"])
    if keys["window"]:  # Timed rows are shared out among the chunks too.
        rows = sum(int(b["pose_scored"].sum()) for b in batches if b["scored"].any())
        assert rows == sum(sample["pose"]["valid"].sum() for sample in pack)


@pytest.mark.parametrize("keys", VIDEO_KEYS, ids=",".join)
def test_the_video_keys_resume_on_other_ranks_and_serve_what_the_summary_says(everything, keys):
    config = mixed(
        **keys
        | {"collate": "pad", "normalize": None, "fields": ["faces", "labels"], "pad_values": None}
    )

    def chunks(batches):
        return Counter(
            (name, faces[scored].numpy().tobytes())
            for batch in batches
            for name, faces, scored in zip(
                *map(batch.get, ("sample_id", "faces", "scored")), strict=True
            )
            if scored.any()
        )

    whole = sd.Stream(everything, config)
    summary, wanted = whole.summary(), list(whole)
    assert summary["frames_scored"] == sum(int(batch["scored"].sum()) for batch in wanted)
    loaders = [sd.Loader(sd.Stream(everything, config, rank=r, world_size=2)) for r in range(2)]
    passes = list(map(iter, loaders))
    served, rest = list(map(next, passes)), []
    for rank in range(3):
        resumed = sd.Loader(sd.Stream(everything, config, rank=rank, world_size=3))
        resumed.load_state_dict(loaders[0].state_dict())
        rest.append(list(resumed))
    assert len(set(map(len, rest))) == 1
    assert chunks(itertools.chain(served, *rest)) == chunks(wanted)


@pytest.mark.parametrize("drop_last", [False, True])
def test_the_summary_says_what_is_left_out(faces, drop_last):
    streams = [sd.Stream(faces, small(drop_last=drop_last), rank=r, world_size=5) for r in range(5)]
    scored, summary = scored_frames(b for s in streams for b in s), streams[0].summary()
    assert set(scored.values()) == {1}
    assert len(scored) == summary["frames_scored"]
    lost = len(every_frame(faces)) - len(scored)
    assert lost == summary["frames_cropped"] + summary["frames_dropped"] > 0
    assert (summary["frames_dropped"] > 0) == drop_last
    if not drop_last:
        assert scored == scored_frames(sd.Stream(faces, small()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("front", "workers"), [("loader", 0), ("loader", 2), ("stream", 2), ("dataset", 2)]
)
def test_no_later_batch_overwrites_one_that_is_held(tmp_path, front, workers):
    write_faces(tmp_path, face_tracks(side=64), shard_size="9MB")
    loader, held, addresses = through(front, tmp_path, small(), workers), [], []
    for _ in range(3):
        for step, batch in enumerate(loader):
            addresses.append(batch["faces"].data_ptr())
            if step % 4 == 0:  # Views alone must keep the memory.
                views = batch["faces"][-1, 1:], batch["audio"].numpy()[:, 5:]
                held.append((views, copy.deepcopy(views)))
    del loader, batch
    gc.collect()
    assert len(set(addresses)) < len(addresses) * 0.8, "memory should be recycled"
    for (faces, audio), (faces_then, audio_then) in held:
        assert torch.equal(faces, faces_then) and (audio == audio_then).all()


def test_changing_a_batch_changes_no_other(everything):
    stream = sd.Stream(everything, mixed(window=None))
    stream.set_epoch(0)
    wanted, found = digests(stream), []
    for batch in stream:
        found.append(digest(batch))
        for tensor in filter(torch.is_tensor, batch.values()):
            tensor.fill_(1)
    assert found == wanted == digests(stream)


@pytest.mark.parametrize("front", [sd.Stream, sd.Dataset])
def test_a_pickled_front_is_small_and_independent(faces, front):
    original = front(faces, small())
    original.set_epoch(2)
    first = digest(next(iter(original)))
    data = pickle.dumps(original)
    assert len(data) < 40_000
    twin = pickle.loads(data)
    original.set_epoch(3)
    assert digest(next(iter(twin))) == first


def test_a_dataset_serves_any_sampler(faces):
    dataset = sd.Dataset(faces, small(collate="pad"))
    numbers = sorted(number for batch in dataset.batch_sampler() for number in batch)
    assert numbers == list(range(len(dataset)))
    loader = torch.utils.data.DataLoader(dataset, 5, shuffle=True, collate_fn=dataset.collate)
    assert scored_frames(loader) == every_frame(faces)
