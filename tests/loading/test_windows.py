"""Each way to cut and batch against plain slicing: in every place, on ranks, across a resume."""

import itertools
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamdata as sd
from tests.loading.packs import digests, through
from tests.loading.recordings import (
    CODED,
    FPS,
    HOP,
    LANGUAGES,
    LENGTHS,
    RECORDINGS,
    TEXTS,
    write_recordings,
    write_texts,
)
from tools.services.minio import BUCKET


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    disk = tmp_path_factory.mktemp("recordings") / "pack"
    return write_recordings(disk), write_recordings(f"s3://{BUCKET}/windows-recordings")


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    disk = tmp_path_factory.mktemp("texts") / "pack"
    return write_texts(disk), write_texts(f"s3://{BUCKET}/windows-texts")


runs = st.fixed_dictionaries(
    {"ranks": st.integers(1, 3), "steps": st.integers(0, 3), "then": st.integers(1, 3)}
)
orders = st.fixed_dictionaries(
    {
        "shuffle": st.booleans(),
        "shuffle_window": st.sampled_from([None, "300kB"]),
        "seed": st.integers(0, 99),
    }
)
few = settings(max_examples=5)


def epoch(packs, config, ranks, steps, then):
    """The batches that score, of `steps` steps on some ranks and the rest on `then` ranks.

    On the way, it checks that each place, layout and front gives the same bytes, in equal steps.
    """
    disk, s3 = packs
    seat = {"rank": ranks - 1, "world_size": ranks}
    wanted = digests(through("stream", disk, config, layout="memmap", **seat))
    assert digests(through("stream", disk, config, layout="tar", **seat)) == wanted
    assert digests(through("stream", s3, config, layout="memmap", **seat)) == wanted
    assert digests(through("dataset", disk, config, **seat)) == wanted

    batches, steps = [], min(steps, len(wanted) - 1)
    for rank in range(ranks):
        loader = sd.Loader(sd.Stream(disk, config, rank=rank, world_size=ranks))
        assert len(loader) == len(wanted)
        running = iter(loader)  # Once it is gone, a single step counts as a peek.
        batches += itertools.islice(running, steps)
    state, rests = loader.state_dict(), []
    for rank in range(then):
        loader = sd.Loader(sd.Stream(s3, config, layout="tar", rank=rank, world_size=then))
        loader.load_state_dict(state)
        rests.append(list(loader))
    assert len(set(map(len, rests))) == 1
    return [batch for batch in itertools.chain(batches, *rests) if batch["scored"].any()]


def items(batches):
    for batch in batches:
        arrays = {key: v if isinstance(v, list) else v.numpy() for key, v in batch.items()}
        for at in range(len(batch["sample_id"])):
            yield {key: values[at] for key, values in arrays.items()}


def chunks(batches, pad=0):
    """`(id, start, first scored, end)` of each chunk, whose fields must be those slices."""
    found = []
    for item in items(batches):
        stored, start, length = RECORDINGS[item["sample_id"]], item["start"], item["length"]
        for name in ("action", "camera"):
            assert np.array_equal(item[name][:length], stored[name][start : start + length])
            assert (item[name][length:] == pad).all()
        sound = stored["audio"][start * HOP : (start + length) * HOP] / 32768
        assert np.array_equal(item["audio"][: length * HOP], sound)
        assert (item["audio"][length * HOP :] == pad).all()
        assert len(item["audio"]) == len(item["scored"]) * HOP

        scored = start + np.flatnonzero(item["scored"])
        assert scored.tolist() == list(range(scored[0], start + length))
        frames = (stored["words"]["times"] * FPS).astype(int)
        for mask, wanted in (("valid", range(start, start + length)), ("scored", scored)):
            if f"words_{mask}" in item:
                rows = item["words"][item[f"words_{mask}"]]
                assert np.array_equal(rows, stored["words"]["values"][np.isin(frames, wanted)])
        found.append((item["sample_id"], int(start), int(scored[0]), int(start + length)))
    return sorted(found)


def assert_counted(packs, config, found):
    """`summary` counts what was really left out and repeated."""
    times = Counter((name, frame) for name, _, first, end in found for frame in range(first, end))
    summary = sd.Stream(packs[0], config).summary()
    assert summary["frames_scored"] == times.total()
    assert summary["frames_repeated"] == times.total() - len(times)
    assert summary["frames_left_out"] + summary["frames_not_drawn"] == summary["frames"] - len(
        times
    )


@pytest.mark.slow
@few
@given(st.integers(5, 14), st.integers(0, 4), st.sampled_from(["first", "all"]), orders, runs)
def test_stride(recordings, window, overlap, score, order, run):
    stride, wanted = window - overlap, []
    for name, frames in LENGTHS.items():
        starts, reached = [*range(0, frames - window, stride), max(frames - window, 0)], 0
        for start in starts:
            end = min(start + window, frames)
            wanted.append((name, start, start if score == "all" else reached, end))
            reached = end
    config = sd.Config(window=window, stride=stride, score=score, frame_budget=50, **order)
    assert chunks(epoch(recordings, config, **run)) == sorted(wanted)
    assert_counted(recordings, config, wanted)


@pytest.mark.slow
@few
@given(st.integers(2, 14), st.integers(1, 4), orders, runs)
def test_clips(recordings, window, clips, order, run):
    config = sd.Config(window=window, clips=clips, batch_size=4, **order)
    found = chunks(epoch(recordings, config, **run))
    assert found == chunks(sd.Stream(recordings[0], config))
    for name, frames in LENGTHS.items():
        own, room = [chunk[1:] for chunk in found if chunk[0] == name], max(frames - window, 0)
        starts = np.linspace(0, room, clips).round() if clips > 1 else [room // 2]
        starts = [start for start, _, _ in own] if config.shuffle else starts
        assert len(own) == clips
        assert own == [(start, start, start + min(window, frames)) for start in starts]
    assert_counted(recordings, config, found)


@st.composite
def span(draw):
    name = draw(st.sampled_from(list(LENGTHS)))
    start = draw(st.integers(0, LENGTHS[name] - 1))
    return name, start, draw(st.integers(start + 1, LENGTHS[name]))


@pytest.mark.slow
@few
@given(st.lists(span(), min_size=3, max_size=14), st.sampled_from([0, 3]), orders, runs)
def test_spans(recordings, spans, context, order, run):
    names, starts, ends = zip(*spans, strict=True)
    times = {"start": np.divide(starts, FPS), "end": np.divide(ends, FPS)}
    table = pa.table({"sample_id": names, **times, "row": range(len(spans))})
    keys = {"where": "row != 1", "columns": ["row", "odd"], "context": context}
    config = sd.Config(spans=table, frame_budget=60, **keys, **order)
    batches = epoch(recordings, config, **run)
    wanted = [(name, max(start - context, 0), start, end) for name, start, end in spans]
    assert chunks(batches) == sorted(wanted[:1] + wanted[2:])
    for item in items(batches):
        assert (item["sample_id"], item["start"]) == wanted[item["row"]][:2]
        assert item["meta"]["end"] == times["end"][item["row"]]
        assert item["odd"] == int(item["sample_id"][1]) % 2
    assert_counted(recordings, config, wanted[:1] + wanted[2:])


def test_offsets_on_coded_frames(recordings, tmp_path):
    coded = write_recordings(tmp_path / "coded", CODED)
    for offsets in ([-1, 0], [9, -12, 0, 0, -11]):
        keys = {"offsets": {"camera": offsets, "force": offsets}, "batch_size": 50, "shuffle": True}
        for config in (sd.Config(**keys), sd.Config(**keys, fps=5, augment={"camera": {}})):
            batches = list(sd.Stream(coded, config))
            assert all((batch.pop("camera_sizes") == 96).all() for batch in batches)
            for meta in (meta for batch in batches for meta in batch["meta"]):
                meta.pop("camera_sizes", None)
            assert digests(batches) == digests(sd.Stream(recordings[0], config))


offset_lists = st.lists(st.integers(-15, 15), min_size=1, max_size=5)


@pytest.mark.slow
@few
@given(
    st.fixed_dictionaries(dict.fromkeys(["action", "camera", "state", "force"], offset_lists)),
    st.sampled_from([{}, {"fps": 5}, {"positions": {"keep": "flags", "count": "flagged"}}]),
    st.booleans(),
    orders,
    runs,
)
def test_offsets(recordings, offsets, keys, in_seconds, order, run):
    fps = keys.get("fps", FPS)
    given = {n: [f"{o / fps}s" if in_seconds else o for o in some] for n, some in offsets.items()}
    config = sd.Config(offsets=given, exclude=["words"], batch_size=24, **keys, **order)
    shown = slice(1, None, 2) if fps == 5 else slice(None)  # the stored frames on the model's clock
    served = []
    for item in items(epoch(recordings, config, **run)):
        stored, frame = RECORDINGS[item["sample_id"]], int(item["start"])
        for name, some in offsets.items():
            rows = stored.get(name, np.zeros(len(stored["flags"])))[shown]
            wanted = frame + np.array(some)
            assert np.array_equal(item[name], rows[wanted.clip(0, len(rows) - 1)])
            inside = (wanted >= 0) & (wanted < len(rows)) & (name in stored)
            assert np.array_equal(item[f"{name}_valid"], inside)
        assert item["flags"].shape == () and item["flags"] == stored["flags"][shown][frame]
        served.append((item["sample_id"], frame))
    assert sorted(served) == [
        (name, frame)
        for name, stored in RECORDINGS.items()
        for frame, flag in enumerate(stored["flags"][shown])
        if flag or "positions" not in keys
    ]


@pytest.mark.slow
@few
@given(
    st.sampled_from([None, 9]), st.sampled_from([4, 5, 16]), st.sampled_from([0, 7]), orders, runs
)
def test_pad_to_and_pad_values(recordings, window, multiple, pad, order, run):
    values = dict.fromkeys(["action", "camera", "audio", "words"], pad)
    config = sd.Config(window=window, pad_to=multiple, pad_values=values, frame_budget=50, **order)
    batches = epoch(recordings, config, **run)
    assert chunks(batches, pad) == chunks(sd.Stream(recordings[0], sd.Config(window=window)))
    for batch in batches:
        size, frames = batch["scored"].shape
        assert frames % multiple == 0 and size * frames <= 50
        assert (batch["words"][~batch["words_valid"]] == pad).all()
    for batch in sd.Stream(recordings[0], config):
        assert batch["scored"].shape[1] - batch["length"].max() < multiple


@pytest.mark.slow
@few
@given(
    st.sampled_from(["language", ["language", "odd"]]),
    st.sampled_from([{"batch_size": 3}, {"frame_budget": 25}, {"batch_size": 4, "bucket": False}]),
    orders,
    runs,
)
def test_batch_by(recordings, columns, sizes, order, run):
    config = sd.Config(window=6, batch_by=columns, **sizes, **order)
    batches = epoch(recordings, config, **run)
    assert chunks(batches) == chunks(sd.Stream(recordings[0], sd.Config(window=6)))
    for batch, column in itertools.product(batches, config.batch_by):
        assert len({meta[column] for meta in batch["meta"]}) == 1
    if config.batch_size and columns == "language":  # Only one batch of each value is short.
        counts = Counter(LANGUAGES[name] for name, *_ in chunks(batches)).values()
        size = config.batch_size
        assert len(sd.Stream(recordings[0], config)) == sum(-(-n // size) for n in counts)
        whole = list(sd.Stream(recordings[0], config.replace(drop_last=True)))
        assert [len(batch["meta"]) for batch in whole] == [size] * sum(n // size for n in counts)
        assert all(len({meta["language"] for meta in batch["meta"]}) == 1 for batch in whole)


@few
@given(
    st.sampled_from([{}, {"window": 8}, {"window": 8, "stride": 5}, {"pad_to": 8}]), orders, runs
)
def test_length_by(texts, keys, order, run):
    keys = keys | {"pad_values": {"tokens": -1}, "frame_budget": 32}
    batches = epoch(texts, sd.Config(length_by=["tokens", "tags"], **keys, **order), **run)
    scored = []
    for item in items(batches):
        length = item["tokens_lengths"]
        tokens = TEXTS[item["sample_id"]][item["start"] :][: item["length"]]
        assert item["tokens"].tolist() == [*tokens, *[-1] * (len(item["scored"]) - length)]
        assert item["tags"][:length].tolist() == (tokens % 7).tolist()
        assert item["title"].tolist() == [1, 2] and length <= keys.get("window", 30)
        scored += item["tokens"][item["scored"]].tolist()
    assert sorted(scored) == np.concatenate(list(TEXTS.values())).tolist()
    assert max(batch["tokens"].numel() for batch in batches) <= 32
    assert max(len(batch["tokens"]) for batch in batches) > 1
