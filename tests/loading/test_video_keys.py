"""The keys that choose frames and fill batches for video models, against a few lines of NumPy."""

import json
import math
import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import streamdata as sd
from streamdata import stages as st
from streamdata.cli import main
from streamdata.codecs.video import decoding
from streamdata.errors import ConfigError
from tests.codecs.footage import moving, write_one
from tests.loading.packs import digests, through

RATE, GROUP = 1000, 10
VIDEOS = {  # frames, their rate, height and width
    "still": (1, 25, 48, 48),
    "short": (7, 30, 32, 64),
    "wide": (50, 30000 / 1001, 36, 64),
    "wider": (45, 25, 54, 96),
    "tall": (83, 60, 64, 36),
    "long": (131, 12.5, 48, 64),
}


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    """`number` holds each frame's number, and the sound each of its own samples' numbers."""
    url = tmp_path_factory.mktemp("videos") / "pack"
    schema = {
        "video": sd.Frames("uint8", (None, None, 3), codec=f"h264:group={GROUP}"),
        "number": sd.Frames("int32"),
        "audio": sd.Audio(RATE),
        "tokens": sd.Ragged("int32"),
        "beats": sd.Timed("float32", (1,)),
    }
    with sd.Writer(url, schema) as writer:
        for name, (frames, fps, *size) in VIDEOS.items():
            times = (np.arange(frames) + 0.5) / fps
            fields = {
                "video": moving(frames, (*size, 3)),
                "number": np.arange(frames, dtype=np.int32),
                "audio": np.arange(round(frames / fps * RATE), dtype=np.int16),
                "tokens": [[frame] * (1 + frame % 2) for frame in range(frames)],
                "beats": {"values": np.arange(frames, dtype=np.float32)[:, None], "times": times},
            }
            writer.add(name, fields, fps=fps, meta={"text": name})
    return str(url)


def batches(pack, epoch=0, **keys):
    """Those of a stream, which a dataset must give too."""
    config = sd.Config(**{"fields": ["number"]} | keys)
    served = list(through("stream", pack, config, epoch=epoch))
    assert digests(through("dataset", pack, config, epoch=epoch)) == digests(served)
    return served


def shown(pack, epoch=0, **keys):
    """For each sample, the frame numbers of each of its chunks."""
    found = {}
    for batch in batches(pack, epoch, **{"batch_size": 50} | keys):
        for name, own, length in zip(
            *map(batch.get, ["sample_id", "number", "length"]), strict=True
        ):
            found.setdefault(name, []).append(own[:length].tolist())
    return found


def spread(first, last, count):
    return np.linspace(first, last, count).round().astype(int).tolist()


def planned(pack, tmp_path, **keys):
    (tmp_path / "config.json").write_text(json.dumps(keys))
    options = ["plan", pack, "--config", str(tmp_path / "config.json")]
    facts, text = (CliRunner().invoke(main, options + more).output for more in (["--json"], []))
    return json.loads(facts), " ".join(text.split())


@pytest.mark.parametrize("count", [1, 5, 8])
def test_frames_are_spread_from_end_to_end_or_over_the_middles(pack, count):
    ends, middles = (shown(pack, frames={"count": count, "place": p}) for p in ("ends", "middle"))
    assert shown(pack, frames=count) == ends
    for name, (frames, *_) in VIDEOS.items():
        assert ends[name] == [spread(0, frames - 1, count)]
        assert middles[name] == [[int((part + 0.5) * frames / count) for part in range(count)]]


def test_random_frames_come_from_equal_parts_and_reach_all_of_them(pack):
    keys = {"where": ["wider"], "frames": {"count": 9, "place": "random"}}
    drawn = np.array(shown(pack, epoch_size=200, **keys)["wider"])
    assert (drawn // 5 == np.arange(9)).all()
    assert np.bincount(drawn.ravel(), minlength=45).min() > 20
    assert len({tuple(row % 5) for row in drawn}) > 190
    assert shown(pack, 0, **keys) != shown(pack, 1, **keys)


def test_frames_at_a_rate_keep_to_their_bounds(pack):
    found = shown(pack, frames={"fps": 3, "least": 4, "most": 21, "multiple": 2})
    for name, (frames, fps, *_) in VIDEOS.items():
        count = max(int(min(max(frames / fps * 3, 4), 21, frames)) // 2 * 2, 2)
        assert found[name] == [spread(0, frames - 1, count)]


@pytest.mark.parametrize(
    "keys",
    [{"frames": 6}, {"frames": 6, "fps": 10}, {"frames": {"fps": 4}}, {"frame_step": 3}],
    ids=str,
)
def test_every_field_goes_with_the_frames_that_are_served(pack, keys):
    targets = {"from": "number", "function": lambda numbers, _: -numbers}
    (batch,) = batches(pack, fields=None, batch_size=9, targets=targets, **keys)
    for at, name in enumerate(batch["sample_id"]):
        (frames, fps, height, width), length = VIDEOS[name], batch["length"][at]
        numbers = batch["number"][at, :length].numpy()
        video = batch["video"][at, :length, :height, :width]
        assert np.array_equal(video, sd.open(pack)[name]["video"][numbers])
        assert batch["tokens"][at, :length, 0].tolist() == numbers.tolist()
        assert batch["targets"][at, :length].tolist() == (-numbers).tolist()
        assert batch["scored"][at].sum() == length
        np.testing.assert_allclose(batch["frame_times"][at, :length], numbers / fps, rtol=1e-6)
        assert batch["beats_valid"][at].sum() == frames
        seconds = int(frames / fps * 10) / 10 if "fps" in keys else frames / fps
        sound = batch["audio"][at, : round(seconds * RATE)] * 32768
        assert sound.tolist() == list(range(round(seconds * RATE)))
        assert (
            0
            <= batch["audio_lengths"][at] - len(sound)
            <= 2 * RATE / fps * ("frames" not in keys) + 1
        )


def test_a_clips_sound_and_pooled_rows_start_with_it(pack):
    keys = {"where": ["wider"], "frame_step": 4, "window": 3, "clips": 9, "shuffle": True}
    (batch,) = batches(pack, fields=None, pool={"beats": "frames"}, batch_size=9, **keys)
    for start, sound, beats in zip(
        batch["start"].tolist(), batch["audio"], batch["beats"], strict=True
    ):
        wanted = np.arange(start * 40, min(start + 12, 45) * 40)
        assert np.array_equal(sound[: len(wanted)] * 32768, wanted)
        assert beats[:2, 0].tolist() == [start + 1.5, start + 5.5]


@pytest.mark.parametrize(
    ("step", "rule"),
    [
        (4, lambda fps: 4),
        ({"max_fps": 25}, lambda fps: math.ceil(fps / 25)),
        ({"min_fps": 5}, lambda fps: math.ceil(fps) // 5),
    ],
)
def test_a_step_takes_every_kth_stored_frame_and_windows_count_those(pack, step, rule):
    whole, parts = shown(pack, frame_step=step), shown(pack, frame_step=step, window=6, jitter=True)
    for name, (frames, fps, *_) in VIDEOS.items():
        wanted = list(range(0, frames, rule(fps)))
        assert whole[name] == [wanted]
        assert np.concatenate(parts[name]).tolist() == wanted
        assert len(parts[name]) == math.ceil(len(wanted) / 6)


def test_stepped_context_and_targets_look_back_by_steps(pack):
    keys = {"where": ["wider"], "frame_step": 5, "batch_size": 9}
    keys["targets"] = {"from": "number", "history": [0.2, 0.2], "future": [0.4]}
    (whole,), (parts,) = batches(pack, **keys), batches(pack, window=4, context=1, **keys)
    assert parts["number"][1].tolist() == [10, 15, 20, 25]
    assert parts["number"][parts["scored"]].tolist() == list(range(0, 45, 5))
    assert whole["targets"][0, :, 0].tolist() == [0, 0, *[1] * 7]
    assert parts["targets"][parts["scored"]].equal(whole["targets"][0])


def test_stepped_clips_start_at_any_frame_or_evenly(pack):
    keys = {"frame_step": 4, "window": 10}
    clips = shown(pack, where=["wider"], clips=200, shuffle=True, **keys)["wider"]
    assert set(map(tuple, clips)) == {tuple(range(first, first + 37, 4)) for first in range(9)}
    for name, clips in shown(pack, clips=5, **keys).items():
        grid = list(range(0, VIDEOS[name][0], 4))
        firsts = [int(number * max(len(grid) - 10, 0) / 4) for number in range(5)]
        assert clips == [grid[first : first + 10] for first in firsts]


@pytest.mark.parametrize(
    ("lengths", "allowed"), [([33, 9, 17], [9, 17, 33]), ("4k+1", range(1, 200, 4))]
)
@pytest.mark.parametrize("keys", [{}, {"window": 40}, {"window": 40, "clips": 1}], ids=str)
def test_chunks_take_the_longest_length_that_fits(pack, lengths, allowed, keys):
    keys = keys | {"lengths": lengths, "batch_size": 4, "shuffle": True}
    assert all(batch["scored"].all() for batch in batches(pack, **keys))
    found, summary = shown(pack, **keys), sd.Stream(pack, sd.Config(**keys)).summary()
    for name, (left, *_) in VIDEOS.items():
        wanted = []
        while fits := [
            length for length in allowed if length <= min(left, keys.get("window", left))
        ]:
            wanted.append(max(fits))
            goes_on = "window" in keys and "clips" not in keys and max(fits) >= 33
            left = (left - max(fits)) * goes_on
        assert sorted(map(len, found.get(name, []))) == sorted(wanted)
    served = sum(len(chunk) for chunks in found.values() for chunk in chunks)
    assert (summary["frames_scored"], summary["frames_left_out"]) == (served, 317 - served)
    assert summary["samples_too_short"] == len(VIDEOS) - len(found)


@pytest.mark.parametrize(
    "keys", [{"frames": 8}, {"frame_step": 3, "window": 9, "clips": 4}], ids=str
)
def test_the_summary_counts_the_frames_that_are_skipped_and_repeated(pack, keys):
    found = shown(pack, shuffle=True, **keys)
    frames = Counter((name, frame) for name in found for chunk in found[name] for frame in chunk)
    summary = sd.Stream(pack, sd.Config(shuffle=True, **keys)).summary()
    assert summary["frames_scored"] == frames.total()
    assert summary["frames_left_out"] == 317 - len(frames)
    assert summary["frames_repeated"] == frames.total() - len(frames)


@pytest.mark.parametrize("keys", [{}, {"frame_step": 2}, {"fps": 5}, {"fps": 20}], ids=str)
def test_clips_start_at_each_key_frame_that_leaves_room(pack, keys):
    keys = keys | {"where": ["long"], "window": 8, "clips_at": "keyframes"}
    keys["fields"] = ["number", "video"]
    clips = shown(pack, clips=100, shuffle=True, **keys)["long"]
    late = math.ceil(12.5 / keys.get("fps", 12.5)) - 1  # A lower rate may skip the key frame.
    assert {clip[0] % GROUP for clip in clips} <= set(range(late + 1))
    groups = {clip[0] // GROUP for clip in clips}
    assert groups == set(range(12 if late or "frame_step" in keys else 13))
    firsts = [clip[0] // GROUP for clip in shown(pack, clips=3, **keys)["long"]]
    assert firsts[::2] == [0, max(groups)] and abs(firsts[1] - max(groups) / 2) < 1


def test_key_frames_within_spans_and_without_video(pack):
    keys = {"window": 5, "clips": 40, "clips_at": "keyframes", "shuffle": True}
    spans = {"sample_id": ["wider", "long"], "start": [0.2, 0.96], "end": [1.2, 1.6]}
    found = shown(pack, fields=["number", "video"], spans=spans, **keys)
    assert {name: {clip[0] for clip in found[name]} for name in found} == {
        "wider": {10, 20},
        "long": {12},
    }
    assert {clip[0] for clip in shown(pack, **keys)["short"]} == {0, 1, 2}


@pytest.mark.parametrize(
    "keys",
    [{"window": 4, "clips": 1}, {"window": 4, "clips": 1, "clips_at": "keyframes"}, {"frames": 3}],
    ids=str,
)
def test_plan_says_how_many_frames_are_decoded(pack, tmp_path, monkeypatch, keys):
    reached, decode = [], decoding.decode_group
    monkeypatch.setattr(
        decoding, "decode_group", lambda *a: reached.append(a[4][-1] + 1) or decode(*a)
    )
    keys = keys | {"fields": ["video"], "shuffle": True, "batch_size": 2}
    served = sum(int(batch["length"].sum()) for batch in sd.Stream(pack, sd.Config(**keys)))
    facts, text = planned(pack, tmp_path, **keys)
    assert (facts["video_frames_served"], facts["video_frames_decoded"]) == (served, sum(reached))
    assert (sum(reached) == served) == ("clips_at" in keys)
    assert f"{sum(reached) / served:.1f} frames for each one served" in text


@pytest.mark.parametrize("keys", [{"frames": 4}, {"frame_step": 100}], ids=str)
def test_only_the_groups_of_served_frames_are_fetched(s3_url, keys):
    write_one(
        s3_url,
        sd.Frames("uint8", (256, 256), codec="h264:group=5"),
        moving(400, (256, 256)),
        fps=10,
    )
    loaders = [sd.Loader(sd.Stream(s3_url, sd.Config(**own))) for own in (keys, {})]
    few, whole = (list(loader) and loader.report()["bytes_fetched"] for loader in loaders)
    assert few < 1.5 * whole * 4 / 80


@pytest.mark.parametrize(
    "keys", [{"batch_by": "video_sizes", "batch_size": 9}, {"pixel_budget": 10**9}], ids=str
)
def test_batches_agree_on_the_sizes_after_fit(pack, keys):
    fit = st.Fit("video", 1024, multiple=8, ratios=[1, "16:9", "9:16"])
    served = batches(pack, fields=["video"], frames=2, stages=[fit], **keys)
    assert {tuple(batch["video"].shape[2:4]): batch["sample_id"] for batch in served} == {
        (32, 32): ["still", "long"],
        (24, 40): ["short", "wide", "wider"],
        (40, 24): ["tall"],
    }


@pytest.mark.parametrize(
    "stages",
    [
        [],
        [st.RandomResizedCrop("video", 24, views=3)],
        [st.Fit("video", {"high": 2048}, multiple=4, total=9000)],
        [st.Resize("video", 16, into="small")],
    ],
)
def test_batches_fill_the_pixel_budget_after_the_stages(pack, stages):
    keys = {"fields": ["video"], "window": 9, "stages": stages, "shuffle": True, "seed": 3}
    served, short = batches(pack, pixel_budget=70_000, **keys), Counter()
    for batch in served:
        pixels = sum(batch[key].numel() // 3 for key in ("video", "small") if key in batch)
        assert pixels <= 70_000
        short[batch["video"].shape[-3:]] += pixels + pixels / len(batch["video"]) <= 70_000
    assert max(short.values()) <= 1
    assert sum(int(batch["scored"].sum()) for batch in served) == 317


@pytest.mark.parametrize("how", ["edge", "wrap"])
@pytest.mark.parametrize("late", [False, True])
def test_padding_repeats_a_chunks_own_rows(pack, how, late):
    stages = [
        st.Crop("video", 8),
        *[st.ToDevice()] * late,
        st.ChannelsFirst("video", before_time=True),
    ]
    keys = {"fields": None, "frame_step": 6, "pad_to": 12, "batch_size": 3, "stages": stages}
    axes = {"video": 1, "number": 0, "audio": 0, "frame_times": 0}
    repeating = keys | {"pad_values": dict.fromkeys(axes, how)}
    on_device = sd.Loader(sd.Stream(pack, sd.Config(**repeating)), device="cpu")
    padded = batches(pack, **repeating)
    assert digests(on_device) == digests(padded)
    for plain, batch in zip(batches(pack, **keys), padded, strict=True):
        assert batch["scored"].equal(plain["scored"])
        for key, axis in axes.items():
            lengths = plain["audio_lengths" if key == "audio" else "length"]
            for rows, found, length in zip(plain[key], batch[key], lengths.tolist(), strict=True):
                places = np.pad(np.arange(length), (0, rows.shape[axis] - length), how)
                assert np.array_equal(found, rows.numpy().take(places, axis))


ROWS = [
    {"sample_id": "wider", "start": 0.4, "end": 1.2},
    {"sample_id": "long", "start": 8},
    {"sample_id": "tall", "end": 0.25},
    {"sample_id": "short"},
]
STRETCHES = {"wider": (10, 30), "long": (100, 131), "tall": (0, 15), "short": (0, 7)}


def test_windows_clips_frames_and_offsets_act_inside_each_span(pack):
    whole, windows, clips, frames, steps = (
        shown(pack, spans=ROWS, **keys)
        for keys in ({}, {"window": 8}, {"window": 6, "clips": 2}, {"frames": 4}, {"frame_step": 4})
    )
    (items,) = batches(pack, spans=ROWS, offsets={"number": [-2, 0, 3]}, batch_size=99)
    for name, (first, stop) in STRETCHES.items():
        own = list(range(first, stop))
        assert whole[name] == [own] and steps[name] == [own[::4]]
        assert np.concatenate(windows[name]).tolist() == own
        assert len(windows[name]) == math.ceil(len(own) / 8)
        assert clips[name] == [own[:6], own[-6:]]
        assert frames[name] == [spread(first, stop - 1, 4)]
        wanted, these = np.add.outer(own, [-2, 0, 3]), np.array(items["sample_id"]) == name
        total = sd.open(pack).meta(name)["source_frames"]  # A span only chooses the items.
        assert np.array_equal(items["number"][these], wanted.clip(0, total - 1))
        assert np.array_equal(items["number_valid"][these], (wanted >= 0) & (wanted < total))


def test_chunks_of_spans_keep_their_rows_columns_and_draw_apart(pack):
    spans = {"sample_id": ["wider"] * 3, "end": [0.2, 0.2, 1.0], "label": [7, 8, 9]}
    keys = {"spans": spans, "columns": ["label"], "batch_size": 99, "fields": ["video"]}
    (batch,) = batches(pack, window=10, **keys)
    assert batch["label"].tolist() == [meta["label"] for meta in batch["meta"]] == [7, 8, 9, 9, 9]
    (batch,) = batches(pack, window=5, clips=3, stages=[st.Rotate("video", 90)], **keys)
    assert batch["label"].tolist() == [7, 7, 7, 8, 8, 8, 9, 9, 9]
    assert len(batch["video"].unique(dim=0)) == 9


def test_lists_and_nested_values_of_spans_come_back_as_they_were(pack, tmp_path):
    talk = [{"from": "human", "value": ["<video>", {"text": "Wer läuft?"}]}, {"value": "[1]"}]
    rows = [
        {"sample_id": "wide", "talk": talk, "answer": "[1]", "boxes": [[1.5, 2.0]]},
        {"sample_id": "wide", "start": 1, "answer": [1], "boxes": []},
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for spans in (rows, tmp_path / "rows.jsonl"):
        (batch,) = batches(pack, spans=spans, frames=2, columns=["talk"], batch_size=2)
        assert batch["talk"] == [talk, None] and batch["start"].tolist() == [0, 30]
        assert [(m["answer"], m["boxes"]) for m in batch["meta"]] == [
            ("[1]", [[1.5, 2]]),
            ([1], []),
        ]
    table = pa.table({"sample_id": ["wide", "tall"], "boxes": [[{"x": [1]}], None]})
    pq.write_table(table, tmp_path / "rows.parquet")
    for spans in (table, tmp_path / "rows.parquet"):
        (batch,) = batches(pack, spans=spans, where="boxes is not None", columns=["boxes"])
        assert batch["boxes"] == [[{"x": [1]}]]


def test_plain_columns_of_spans_stay_as_they_are(pack):
    columns = {
        "sample_id": ["wide"],
        "score": [np.nan],
        "raw": pa.array([b"[1]"], pa.large_binary()),
    }
    config = sd.Config(spans=columns | {"box": np.ones((1, 2))}, columns=["score", "raw", "box"])
    (batch,) = sd.Stream(pack, config.replace(fields=["number"]))
    assert batch["score"].isnan().all() and (batch["raw"], batch["box"]) == (["[1]"], [[1, 1]])


def test_a_part_of_a_span_does_not_get_its_transcript(pack):
    keys = {"fields": ["number"], "stages": [st.Tokenize("text", lambda text: [len(text)])]}
    for whole in ({"frames": 2}, {"frame_step": 4}, {"spans": {"sample_id": ["wide"]}}):
        sd.Stream(pack, sd.Config(**keys, **whole))
    spans = {"sample_id": ["wide"], "text": ["all of it"]}
    for part in ({"spans": spans, "window": 9}, {"lengths": [1, 131]}):
        with pytest.raises(ConfigError, match="a part of a recording"):
            sd.Stream(pack, sd.Config(**keys, **part))


def test_where_knows_the_sizes_of_pictures_in_any_pack(pack, tmp_path):
    where = "video_width / video_height > 1.7 and min(video_height, video_width) >= 36"
    assert list(shown(pack, where=where)) == ["wide", "wider"]
    assert list(shown(pack, where="video_height > 50", spans=ROWS)) == ["wider", "tall"]
    schema = {"video": sd.Frames("uint8", (40, 80), optional=True), "number": sd.Frames("int32")}
    with sd.Writer(tmp_path / "fixed", schema) as writer:
        writer.add("with", {"video": moving(1, (40, 80)), "number": np.zeros(1, np.int32)}, fps=1)
        writer.add("without", {"number": np.zeros(1, np.int32)}, fps=1)
    assert list(shown([tmp_path / "fixed", pack], where=where)) == ["with", "wide", "wider"]
    assert list(shown(tmp_path / "fixed", where="video_width is None")) == ["without"]
    sd.convert(pack, tmp_path / "some", where=where, progress=False)
    assert sd.open(tmp_path / "some").index["sample_id"].to_pylist() == ["wide", "wider"]


@pytest.mark.parametrize("keys", [{"frame_step": 3, "window": 5}, {"frames": 5}], ids=str)
def test_the_collector_puts_outputs_on_the_frames_that_were_served(pack, keys):
    stream = sd.Stream(pack, sd.Config(fields=["number"], batch_size=4, **keys))
    collector = sd.Collector(stream)
    for batch in stream:
        collector.add(batch, batch["number"])
    found, served = collector.gather()["tall"], np.concatenate(shown(pack, **keys)["tall"])
    assert np.flatnonzero(~np.isnan(found)).tolist() == found[served].tolist() == served.tolist()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"frames": 0}, "frames.count: Input should be greater"),
        ({"frames": {"count": 4, "fps": 2}}, "either count or fps"),
        ({"frames": {"count": 4, "most": 2}}, "go with fps"),
        ({"frames": {"fps": 2, "least": 5, "most": 5, "multiple": 2}}, "no multiple of 2"),
        ({"frames": {"count": 4, "plcae": "middle"}}, "Did you mean 'place'"),
        ({"frames": 4, "frame_step": 2}, "Set frame_step to None"),
        ({"frames": 4, "targets": {"from": "number"}}, "`frames` has already picked"),
        ({"frames": 4, "offsets": {"number": [0]}}, "offsets makes .* can't go with frames"),
        ({"frame_step": 1.5}, "frame_step: Input should be a valid integer"),
        ({"frame_step": {"fps": 24}}, "Did you mean 'm.._fps'"),
        ({"frame_step": 2, "fps": 10}, "Set fps to None"),
        ({"lengths": "4k-1"}, "a rule such as '4k\\+1'"),
        ({"lengths": []}, "such as \\[17, 33\\]"),
        ({"lengths": [200]}, "the longest has 131 frames"),
        ({"lengths": [17], "window": 16}, "window 16 is shorter than all of lengths"),
        ({"lengths": [17], "window": 17, "clips": 1, "pad_to": 4}, "Set pad_to to None"),
        ({"clips_at": "keyframes"}, "clips_at needs clips"),
        ({"pixel_budget": 100, "fields": ["audio"]}, "none is served"),
        ({"pad_values": {"video": "reflect"}}, "a number, 'edge' or 'wrap'"),
        ({"pad_values": {"vdeo": "edge"}}, "Did you mean 'video'"),
        ({"pad_values": {"scored": "edge"}}, "count as scored"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(pack, keys, message):
    with pytest.raises(ConfigError, match=message):
        next(iter(sd.Stream(pack, sd.Config(**keys))))


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({"lengths": [33]}, "2 of the samples are too short for all of lengths"),
        ({"lengths": [33]}, "lengths leaves out 58.4% of the frames"),
        ({"pixel_budget": 9999}, "A batch has 402,432 pixels, though pixel_budget is 9,999"),
        ({"pixel_budget": 10**6, "batch_size": 3}, "may have 1,207,296 pixels, not 1,000,000"),
        ({"window": 1, "clips": 1, "where": ["long"]}, "6.0 frames of video .* Set clips_at"),
    ],
)
def test_plan_warns(pack, tmp_path, keys, warning):
    assert re.search(warning, planned(pack, tmp_path, **keys)[1])


@pytest.mark.parametrize(
    ("preset", "shapes"),
    [
        ("action_train", {(3, 16, 224, 224)}),
        ("action_eval", {(3, 3, 16, 224, 224)}),
        ("video_generation_train", {(3, 1, 176, 368), (3, 17, 336, 192)}),
        ("video_language_train", {(4, 3, 256, 512), (4, 3, 512, 288)}),
    ],
)
def test_the_presets_serve_plan_and_preview(pack, tmp_path, preset, shapes):
    where = "video_width == 36 or video_height == 32"
    served = list(sd.Loader(sd.Stream(pack, sd.Config.load(preset, where=where))))
    assert {tuple(batch["video"].shape[1:]) for batch in served} == shapes
    options = [pack, "--config", preset, "--set", f"where={where}"]
    facts = json.loads(CliRunner().invoke(main, ["plan", *options, "--json"]).output)
    assert facts["steps"] == len(served)
    assert facts["largest_batch"]["fields"]["video"] == max(
        batch["video"].nbytes for batch in served
    )
    options += ["--out", str(tmp_path / "page.html"), "--count", "1"]
    assert CliRunner().invoke(main, ["preview", *options], catch_exceptions=False).exit_code == 0
    assert re.search(r"\d+ of the frames \d+ to \d+ of", (tmp_path / "page.html").read_text())
