"""`concatenate` and `lanes`, against rows put together by hand from samples served alone."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import streamdata as sd
from streamdata import stages
from streamdata.reports import epoch_report
from streamdata.reports.preview import choosing
from tests.loading.packs import digests, every_frame, mixed, scored_frames, through

PLAIN = {"context": 0, "jitter": False, "collate": "pad", "min_batch": 1}
LANES = PLAIN | {"lanes": True, "window": 32, "batch_size": 3, "frame_budget": None}
JOINED = PLAIN | {"concatenate": {"to": 100, "gap": 3}, "window": 60, "frame_budget": 300}
SPANS = [{"sample_id": f"clip{n // 2}:{n % 2}", "start": n % 3 * 0.04} for n in range(5)] * 2
OTHER_KEYS = [
    {"speed": [0.9, 1, 1.25], "balance": "mood", "steady_steps": True},
    {"spans": SPANS, "skip_last": 1, "shuffle_window": "300kB"},
    {
        "shuffle": False,
        "transforms": [lambda chunk, rng: chunk | {"twice": chunk["labels"] * rng.integers(9)}],
    },
]


def unchanged(**keys):
    return sd.Config(**{"fps": 25, "fields": ["faces", "labels", "audio"], "shuffle": True} | keys)


def stored(url):
    """Each sample's faces and sound at 25 fps, by plain NumPy."""
    pack, found = sd.open(url), {}
    for number, row in enumerate(pack.index.to_pylist()):
        sample, fps = pack[number], row["source_fps"]
        frames = int(row["source_frames"] / fps * 25 + 1e-9)
        shown = ((np.arange(frames) + 0.5) * fps / 25 + 1e-9).astype(int)
        sound = np.pad(sample["audio"] / np.float32(32768), (0, 640))[: frames * 640]
        found[row["sample_id"]] = sample["faces"][shown], sound.reshape(frames, 640)
    return found


def resumed(url, config, legs):
    """For each leg `(ranks, workers, steps)`, each rank's batches. The last leg runs to the end."""
    state, served = None, []
    for at, (ranks, workers, steps) in enumerate(legs):
        served.append([])
        for rank in range(ranks):
            stream = sd.Stream(url, config, rank=rank, world_size=ranks)
            loader = sd.Loader(stream, num_workers=workers * (rank == 0))
            if state:
                loader.load_state_dict(state)
            total, batches = len(loader), iter(loader)
            served[-1].append(
                list(itertools.islice(batches, steps if at + 1 < len(legs) else None))
            )
            saved = loader.state_dict()
        assert len(set(map(len, served[-1]))) == 1
        if sum(len(leg[0]) for leg in served) == total:
            break
        state = saved
    return served


legs = st.lists(
    st.tuples(st.integers(1, 3), st.sampled_from([0, 0, 2]), st.integers(1, 2)),
    min_size=1,
    max_size=3,
)


@settings(max_examples=6)
@given(st.sampled_from([70, 111]), st.sampled_from([0, 5]), st.integers(0, 99), legs)
def test_joined_rows_are_the_stored_samples_end_to_end(faces, faces_on_s3, to, gap, seed, legs):
    config = unchanged(concatenate={"to": to, "gap": gap}, window=40, batch_size=2, seed=seed)
    samples, seen = stored(faces), Counter()
    for leg in resumed(faces_on_s3, config, legs):
        for batch in itertools.chain(*leg):
            rows = len(batch["sample_id"])
            pictures, sound = np.zeros((rows, to, 24, 24), np.uint8), np.zeros((rows, to, 640))
            segment, position = np.full((rows, to), -1), np.zeros((rows, to))
            for row, ids in enumerate(batch["sample_id"]):
                at = 0
                for number, name in enumerate(ids):
                    start, length = batch["start"][row][number], batch["length"][row][number]
                    seat, own = np.s_[row, at : at + length], np.s_[start : start + length]
                    pictures[seat], sound[seat] = (field[own] for field in samples[name])
                    segment[seat], position[seat] = number, np.arange(length)
                    assert batch["meta"][row][number]["sample_id"] == name
                    scored = batch["scored"][seat].nonzero().flatten() + start
                    seen.update((name, frame) for frame in scored.tolist())
                    at += length + gap
            assert rows <= 2 and not batch["scored"][segment < 0].any()
            wanted = {"faces": pictures, "audio": sound.reshape(rows, -1)}
            for key, array in (wanted | {"segment": segment, "position": position}).items():
                np.testing.assert_array_equal(batch[key], array)
    assert seen == every_frame(faces)


@settings(max_examples=6)
@given(st.sampled_from([16, 50]), st.sampled_from([1, 3, 11]), st.integers(0, 99), legs)
def test_lanes_go_on_or_say_that_they_reset(faces, faces_on_s3, window, size, seed, legs):
    config = unchanged(lanes=True, window=window, batch_size=size, seed=seed)
    samples, served, reached = stored(faces), resumed(faces_on_s3, config, legs), {}
    for leg in served:
        for rank, batches in enumerate(leg):
            for batch, lane in itertools.product(batches, range(size)):
                name, start = batch["sample_id"][lane], int(batch["start"][lane])
                length, place = int(batch["scored"][lane].sum()), (len(leg), rank, lane)
                assert batch["scored"].shape == (size, window)
                assert batch["reset"][lane] == (reached.get(place) != (name, start) or not length)
                reached[place] = name, start + length
                if length:
                    pictures, sound = (field[start : start + window] for field in samples[name])
                    assert start % window == 0 and length == len(pictures)
                    np.testing.assert_array_equal(batch["faces"][lane, :length], pictures)
                    padded = np.pad(sound.ravel(), (0, (window - length) * 640))
                    np.testing.assert_array_equal(batch["audio"][lane], padded)
        reached = {place: at for place, at in reached.items() if place[0] == len(leg)}
    batches = [batch for leg in served for own in leg for batch in own]
    assert scored_frames(batches) == every_frame(faces)


@pytest.mark.parametrize("rows", [JOINED, LANES], ids=["concatenate", "lanes"])
@pytest.mark.parametrize("keys", OTHER_KEYS, ids=",".join)
def test_both_fronts_give_the_batches_that_the_summary_counts(everything, rows, keys):
    config, seat = mixed(**rows | keys, sample_rate={"room": 12_000}), {"world_size": 2}
    streams = [sd.Stream(everything, config, rank=rank, **seat) for rank in range(2)]
    summary, (first, second) = streams[0].summary(), map(list, streams)
    assert len(first) == len(second) == summary["steps"]
    assert sum(int(batch["scored"].sum()) for batch in first + second) == summary["frames_scored"]
    real = [batch["scored"] for batch in first + second if batch["scored"].any()]
    assert sum(int((~scored).sum()) for scored in real) == summary["frames_padding"]
    assert digests(through("dataset", everything, config, rank=1, **seat)) == digests(second)


def test_every_kind_of_field_is_joined_as_it_would_be_served_alone(everything):
    config = mixed(**JOINED | {"context": 7}, sample_rate={"room": 12_000})
    alone = {
        (batch["sample_id"][0], int(batch["start"])): {key: batch[key][0] for key in batch}
        for batch in sd.Stream(
            everything, config.replace(concatenate=None, batch_size=1, frame_budget=None)
        )
    }
    for batch in sd.Stream(everything, config):
        for row, ids in enumerate(batch["sample_id"]):
            joined = {key: values[row] for key, values in batch.items()}
            for number, name in enumerate(ids):
                one, own = (
                    alone.pop((name, start := joined["start"][number])),
                    joined["segment"] == number,
                )
                for key in (
                    "faces",
                    "labels",
                    "targets",
                    "scored",
                    "depth",
                    "gaze",
                    "tokens_lengths",
                ):
                    assert torch.equal(joined[key][own], one[key]), key
                assert torch.equal(
                    joined["tokens"][own][:, : one["tokens"].shape[1]], one["tokens"]
                )
                assert torch.equal(joined["audio"][own.repeat_interleave(640)], one["audio"])
                room = joined["room"][:, own.repeat_interleave(480)]
                assert torch.equal(room[:, : one["room"].shape[1]], one["room"])
                assert torch.equal(joined["table"][joined["table_segment"] == number], one["table"])
                assert torch.equal(joined["voice"][number], one["voice"])
                assert (joined["mood"][number], joined["number"][number]) == (
                    one["mood"],
                    one["number"],
                )
                timed = joined["pose_segment"] == number
                for key in ("pose", "pose_valid", "pose_scored"):
                    assert torch.equal(joined[key][timed], one[key])
                times = one["pose_times"] + (own.nonzero()[0] - start) / 25
                torch.testing.assert_close(joined["pose_times"][timed], times * one["pose_valid"])
    assert not alone


@pytest.mark.parametrize("rows", [JOINED, LANES], ids=["concatenate", "lanes"])
def test_stages_on_a_device_give_the_same_rows(everything, rows):
    listed = [stages.Cast("faces", "float32"), stages.Cast("pose", "float64")]
    config = mixed(**rows, sample_rate={"room": 12_000}, stages=listed)
    moved = sd.Stream(everything, config.replace(stages=[stages.ToDevice(), *listed]))
    for found, wanted in zip(
        sd.Loader(moved, device="cpu"), sd.Stream(everything, config), strict=True
    ):
        assert found.keys() == wanted.keys()
        for key, value in wanted.items():
            if torch.is_tensor(value):
                torch.testing.assert_close(found[key], value)
            else:
                assert found[key] == value


@pytest.mark.parametrize("rows", [JOINED, LANES], ids=["concatenate", "lanes"])
@pytest.mark.parametrize("keys", [{}, {"frame_step": 2, "fps": None}])
def test_a_collector_puts_outputs_back(faces, rows, keys):
    def collected(config):
        stream = sd.Stream(faces, config)
        collector = sd.Collector(stream)
        for batch in stream:
            collector.add(batch, batch["faces"][:, :, 0, 0])
        return collector.gather()

    keys = keys | {"fields": ["faces"]}
    found, wanted = collected(unchanged(**rows | keys)), collected(unchanged(**keys))
    for name, outputs in wanted.items():
        np.testing.assert_array_equal(found[name], outputs)


@torch.no_grad()
def test_a_recurrent_model_gives_the_outputs_of_whole_samples(faces):
    """Also with random crops and mirrors, which must then be those of the whole sample."""
    torch.manual_seed(0)
    model, config = (
        torch.nn.GRU(24 * 24 + 640, 4, batch_first=True),
        unchanged(augment={"faces": {}}),
    )

    def run(batch, state):
        sound = batch["audio"].unflatten(1, (-1, 640))
        return model(torch.cat([batch["faces"].flatten(2) / 255 - 0.5, sound], 2), state)

    wanted = {batch["sample_id"][0]: run(batch, None)[0][0] for batch in sd.Stream(faces, config)}
    found = {name: [] for name in wanted}
    for rank in range(2):
        lanes = sd.Stream(
            faces, config.replace(lanes=True, window=16, batch_size=3), rank=rank, world_size=2
        )
        state = torch.ones(1, 3, 4)
        for batch in sd.Loader(lanes, num_workers=2 + rank):
            outputs, state = run(batch, state * ~batch["reset"][:, None])
            for name, own, scored in zip(batch["sample_id"], outputs, batch["scored"], strict=True):
                found[name].append(own[scored])
    torch.testing.assert_close({name: torch.cat(parts) for name, parts in found.items()}, wanted)


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    url, rng = tmp_path_factory.mktemp("texts") / "pack", np.random.default_rng(0)
    with sd.Writer(url, {"tokens": sd.Array("int64")}) as writer:
        for number, size in enumerate(rng.integers(2, 20, 40).tolist()):
            writer.add(f"text{number}", {"tokens": rng.integers(0, 9, size)}, meta={"size": size})
    return url


@torch.no_grad()
def test_a_model_that_masks_by_segment_has_the_loss_of_separate_rows(texts):
    torch.manual_seed(0)
    words, places, head = torch.nn.Embedding(9, 8), torch.nn.Embedding(48, 8), torch.nn.Linear(8, 9)

    def loss(tokens, segment, position):
        x = words(tokens) + places(position)
        together = segment[:, :, None] == segment[:, None]
        x = torch.nn.functional.scaled_dot_product_attention(x, x, x, together.tril())
        has_next = (segment[:, 1:] == segment[:, :-1]) & (segment[:, 1:] >= 0)
        return torch.nn.functional.cross_entropy(
            head(x)[:, :-1][has_next], tokens[:, 1:][has_next], reduction="sum"
        )

    config = sd.Config(length_by="tokens", batch_size=4, shuffle=True)
    wanted = sum(
        loss(batch["tokens"], batch["scored"].long() - 1, torch.arange(batch["tokens"].shape[1]))
        for batch in sd.Stream(texts, config)
    )
    joined = list(sd.Stream(texts, config.replace(concatenate={"to": 48, "gap": 1})))
    assert len(joined) == 3
    torch.testing.assert_close(
        sum(loss(b["tokens"], b["segment"], b["position"]) for b in joined), wanted
    )


def test_a_column_can_measure_the_rows_and_keys_can_rename_them(texts):
    keys = {"ids": "tokens", "of": "tokens_segment", "sizes": "length"}
    config = sd.Config(
        length_by="size", concatenate=48, batch_size=2, keys=keys, pad_values={"ids": -7}
    )
    for batch in sd.Stream(texts, config):
        assert torch.equal(batch["ids"] == -7, batch["of"] == -1)
        for of, sizes in zip(batch["of"], batch["sizes"], strict=True):
            assert of[of >= 0].bincount().tolist() == sizes and sum(sizes) <= 48


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    url, rng = tmp_path_factory.mktemp("speech") / "pack", np.random.default_rng(0)
    with sd.Writer(url, {"audio": sd.Audio(16_000)}) as writer:
        for number, size in enumerate(rng.integers(3000, 15_000, 12).tolist()):
            sound = rng.integers(-9000, 9000, size, np.int16)
            writer.add(f"line{number}", {"audio": sound}, meta={"text": "abcdef"[: number % 6 + 1]})
    return url


def test_spectra_and_transcripts_of_speech_are_joined_without_crossing_a_seam(speech):
    listed = [stages.LogMel("audio", into="mel"), stages.Tokenize("text", lambda s: [*s.encode()])]
    config = sd.Config(stages=listed, shuffle=True)
    alone = {batch["sample_id"][0]: batch for batch in sd.Stream(speech, config)}
    config = config.replace(concatenate={"to": "2s", "gap": "0.1s"}, batch_size=2)
    for batch in sd.Stream(speech, config):
        assert batch["mel"].shape[1:] == (200, 80) and batch["audio"].shape[1] == 32_000
        assert set(batch["sr"].tolist()) == {16_000}
        for row, ids in enumerate(batch["sample_id"]):
            for number, name in enumerate(ids):
                at = int((batch["segment"][row] == number).nonzero()[0])
                for key, first in [("mel", at), ("audio", at * 160)]:
                    own = alone[name][key][0]
                    assert torch.equal(batch[key][row, first : first + len(own)], own)
            assert batch["audio_lengths"][row] == at * 160 + len(own)
            text = torch.cat([alone[name]["text"][0] for name in ids])
            assert torch.equal(batch["text"][row, : batch["text_lengths"][row]], text)


def test_lanes_of_speech_join_up_to_the_whole_sound(speech):
    found = {}
    for batch in sd.Stream(speech, sd.Config(lanes=True, window="0.25s", batch_size=5)):
        assert batch["audio"].shape == (5, 4000)
        for lane in batch["scored"].any(1).nonzero().flatten().tolist():
            sound = batch["audio"][lane, : batch["audio_lengths"][lane]]
            found.setdefault(batch["sample_id"][lane], []).append(sound)
    for name, parts in found.items():
        np.testing.assert_array_equal(torch.cat(parts) * 32768, sd.open(speech)[name]["audio"])
    assert len(found) == 12


def test_what_is_drawn_in_time_does_not_repeat_along_a_lane(tmp_path, speech):
    with sd.Writer(tmp_path / "hum", {"audio": sd.Audio(16_000)}) as writer:
        writer.add("hum", {"audio": np.full(16_000, 1000, np.int16)})
    for stage in (stages.TimeMask("audio", "0.05s"), stages.AddNoise("audio", speech)):
        config = sd.Config(lanes=True, window="0.1s", batch_size=1, stages=[stage])
        windows = {
            batch["audio"].numpy().tobytes() for batch in sd.Stream(tmp_path / "hum", config)
        }
        assert len(windows) > 5


def test_plan_and_preview_know_the_rows(faces):
    joined = unchanged(concatenate=100, window=40, frame_budget=400)
    facts = epoch_report.describe([faces], joined, world_size=1, workers=0)
    batch = next(iter(sd.Stream(faces, joined)))
    assert facts["batch_chunks"]["max"] == len(batch["faces"]) == 4 and not facts["warnings"]
    assert facts["largest_batch"]["fields"]["faces"] == batch["faces"].numel()
    cards = choosing.served(sd.open(faces), joined, [], 2).cards
    assert [card.title for card in cards] == batch["sample_id"][0][:2]
    assert f"row 0, segment 1, from frame {batch['length'][0][0]} of 100" in cards[1].notes

    lanes = unchanged(lanes=True, window=8, batch_size=3)
    facts = epoch_report.describe([faces], lanes, world_size=2, workers=2)
    assert facts["steps"] == len(sd.Stream(faces, lanes, rank=1, world_size=2))
    cards = choosing.served(sd.open(faces), lanes, ["clip0:0"], 2).cards
    assert [card.notes[-1].partition(", ")[2] for card in cards] == ["reset", "continued"]


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"concatenate": 50}, "Sample 'clip.*a row of concatenate has 50. Set a window"),
        ({"concatenate": 0}, "to must be positive"),
        ({"concatenate": 200, "fps": None}, "can't keep rows of 'audio' in step"),
        ({"concatenate": 200, "collate": "crop"}, "Set collate to 'pad'"),
        ({"concatenate": 200, "frames": 4}, "can't go with frames"),
        ({"concatenate": 200, "columns": {"segment": "number"}}, "adds the key 'segment'"),
        ({"concatenate": 200, "stages": [stages.LogMel("audio", pad_to="30s")]}, "pad_to"),
        ({"lanes": True, "batch_size": 2}, "lanes needs window"),
        ({"lanes": True, "window": 9}, "lanes needs batch_size"),
        (LANES | {"context": 2}, "Set context to 0, or lanes to false"),
        (LANES | {"concatenate": 200}, "can't go with concatenate"),
    ],
)
def test_what_cannot_work_is_refused_when_the_stream_is_made(faces, keys, reason):
    with pytest.raises(sd.StreamDataError, match=reason):
        sd.Stream(faces, unchanged(**keys))


def test_lanes_refuse_loaders_that_would_mix_them_up(faces):
    dataset, stream = (front(faces, unchanged(**LANES)) for front in (sd.Dataset, sd.Stream))
    with pytest.raises(sd.StreamDataError, match="batch_sampler"):
        next(iter(DataLoader(dataset, 3, collate_fn=dataset.collate)))
    with pytest.raises(sd.StreamDataError, match="in_order"):
        next(iter(DataLoader(stream, batch_size=None, num_workers=2, in_order=False)))
