"""Features, utterances and events: from a corpus, through its presets, to batches."""

from collections import Counter

import numpy as np
import pytest
import soxr
import torch
from click.testing import CliRunner

import streamdata as sd
from streamdata.cli import main
from tests.loading.packs import digests, through
from tests.sources import corpora


def packed(tmp_path_factory, kind, make, table="", **sizes):
    root = tmp_path_factory.mktemp(kind)
    written = make(root / "corpus", **sizes)
    arguments = ["pack", kind, str(root / "corpus" / table), str(root / "pack"), "--layout", "both"]
    assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code == 0
    return root / "pack", written


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    return packed(tmp_path_factory, "features", corpora.make_features, "manifest.csv", n=15)


@pytest.fixture(scope="module")
def meld(tmp_path_factory):
    return packed(tmp_path_factory, "meld", corpora.make_meld, n=56)


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    return packed(tmp_path_factory, "events", corpora.make_events, n=12)


def rows_of(batches):
    for batch in batches:
        for at in range(len(batch["sample_id"])):
            row = {key: value[at] for key, value in batch.items()}
            yield {key: v.numpy() if torch.is_tensor(v) else v for key, v in row.items()}


def padded_equal(found, wanted):
    return np.array_equal(found[: len(wanted)], wanted) and not found[len(wanted) :].any()


def test_features_are_standardised_by_the_training_fold_alone(features, tmp_path):
    url, clips = features
    train = sd.Stream(url, sd.Config.load("features_train", where="split == 'train'", batch_size=4))
    fold = [clips[row["sample_id"]] for row in rows_of(train)]
    assert len(fold) == 9
    train.stats.save(tmp_path / "stats.json")
    config = sd.Config.load(
        "features_eval", where="split != 'train'", stats=tmp_path / "stats.json"
    )
    batches = list(sd.Stream(url, config))
    assert digests(batches) == digests(through("dataset", url, config.replace(stats=train.stats)))
    for row in rows_of(batches):
        clip = clips[row["sample_id"]]
        for name in ("text", "audio", "vision"):
            seen = np.vstack(
                [c[f"{name}_features"][c.get(f"{name}_valid", np.s_[:])] for c in fold]
            )
            scores = (clip[f"{name}_features"] - seen.mean(0, float)) / seen.std(0, float)
            valid = clip.get(f"{name}_valid", np.ones(len(scores), bool))
            times = clip.get(f"{name}_times_s", clip["word_intervals_s"].mean(1))
            assert padded_equal(row[f"{name}_valid"], valid)
            assert padded_equal(row[f"{name}_times"], times * valid)
            np.testing.assert_allclose(row[name][row[f"{name}_valid"]], scores[valid], atol=1e-5)
            assert not row[name][~row[f"{name}_valid"]].any()
        assert padded_equal(row["word_intervals"], clip["word_intervals_s"])
        assert row["sentiment"] == 1.25 * (row["polarity"] - 1)
    with pytest.raises(sd.StreamDataError, match="needs stats"):
        sd.Stream(url, sd.Config.load("features_eval"))


def test_windows_cut_features_by_time(features):
    url, clips = features
    config = sd.Config(window="1.5s", context="0.5s", batch_size=5, shuffle=True, jitter=True)
    scored = {name: [] for name in clips}
    for row in rows_of(sd.Stream(url, config)):
        times, seconds = row["audio_times"], np.array([0, row["length"]]) / 100 + row["start"] / 100
        assert (
            seconds[0] - 1e-6 <= times[row["audio_valid"]].min() <= times.max() < seconds[1] + 1e-6
        )
        scored[row["sample_id"]] += times[row["audio_scored"]].tolist()
    for name, clip in clips.items():
        assert sorted(scored[name]) == clip["audio_times_s"][clip["audio_valid"]].tolist()


@pytest.mark.parametrize("onto", ["frames", "text"])
def test_pooling_takes_the_mean_of_the_valid_rows(features, onto):
    url, clips = features
    empty = 0
    for row in rows_of(sd.Stream(url, sd.Config(fps=5, pool={"vision": onto}, batch_size=4))):
        clip = clips[row["sample_id"]]
        spans = (np.arange(row["length"])[:, None] + [0, 1]) / 5
        spans = spans if onto == "frames" else clip["word_intervals_s"]
        assert len(row["vision"]) == len(row["scored" if onto == "frames" else "text"])
        for at, (low, high) in enumerate(spans):
            inside = clip["vision_valid"] & (low <= clip["vision_times_s"])
            inside &= clip["vision_times_s"] < high
            mean = clip["vision_features"][inside].mean(0) if inside.any() else 0
            empty += not inside.any()
            assert row["vision_valid"][at] == inside.any()
            np.testing.assert_allclose(row["vision"][at], mean, atol=1e-5)
        assert not row["vision_valid"][len(spans) :].any()
    assert empty


def test_utterances_come_in_order_under_their_old_names(meld):
    url, clips = meld
    batches = list(sd.Stream(url, sd.Config.load("meld_eval")))
    assert [name for batch in batches for name in batch["sample_id"]] == list(clips)
    assert all(batch["audio"].shape == (8, batch["audio_lengths"].max()) for batch in batches)
    assert batches[0]["label_id"].dtype == batches[0]["sr"].dtype == torch.int64
    assert digests(through("dataset", url, sd.Config.load("meld_eval"))) == digests(batches)
    for row in rows_of(batches):
        clip = clips[row["sample_id"]]
        assert padded_equal(row["audio"] * 32768, clip["audio"])
        assert (row["audio_lengths"], row["sr"]) == (len(clip["audio"]), 16_000)
        assert (row["text"], row["label_id"], row["id"]) == (clip["text"], clip["label_id"], None)


@pytest.mark.parametrize("ranks", [1, 4])
def test_the_seven_emotions_are_drawn_equally_often(meld, ranks):
    config = sd.Config.load("meld_train", epoch_size=224)
    streams = [sd.Stream(meld[0], config, rank=rank, world_size=ranks) for rank in range(ranks)]
    labels = Counter(int(row["label_id"]) for stream in streams for row in rows_of(stream))
    assert labels == dict.fromkeys(range(7), 32)


@pytest.fixture
def speech(tmp_path):
    rng, sounds = np.random.default_rng(0), {}
    with sd.Writer(tmp_path, {"audio": sd.Audio(None)}) as writer:
        for number, seconds in enumerate([0.064, 0.5, 0.73, 1.1, 9.013, 0.9, 1.0]):
            rate = (48_000, 22_050, 8000)[number % 3]
            sounds[str(number)] = rng.integers(-9000, 9000, int(seconds * rate), np.int16), rate
            writer.add(str(number), {"audio": sounds[str(number)][0]}, sample_rate=rate)
    return tmp_path, sounds


def test_a_budget_in_seconds_keeps_a_long_clip_apart(speech):
    batches = sd.Stream(speech[0], sd.Config(frame_budget="4s"))
    assert [batch["sample_id"] for batch in batches] == [["4"], ["3", "6", "5"], ["2", "1", "0"]]


@pytest.mark.parametrize("new_rate", [None, 16_000])
def test_chunks_of_audio_join_up_to_the_whole(speech, new_rate):
    url, sounds = speech
    config = sd.Config(window="0.35s", sample_rate={"audio": new_rate}, batch_size=3, jitter=True)
    pieces = {name: [] for name in sounds}
    for row in rows_of(sd.Stream(url, config)):
        assert row["sr"] == (new_rate or sounds[row["sample_id"]][1])
        pieces[row["sample_id"]].append(row["audio"][: row["audio_lengths"]])
    for name, (pcm, rate) in sounds.items():
        whole = soxr.resample(pcm / 32768, rate, new_rate) if new_rate else pcm / 32768
        np.testing.assert_allclose(
            np.concatenate(pieces[name]), whole, atol=2e-5 if new_rate else 0
        )


def to_width(rows, width):
    return np.array([np.pad(row[:width], (0, width - len(row[:width]))) for row in rows])


@pytest.mark.parametrize("chunks", [{}, {"window": 7, "context": 2}])
def test_lifetimes_keep_every_column(events, chunks):
    url, lives = events
    rows = list(rows_of(sd.Stream(url, sd.Config.load("events_eval", batch_size=5, **chunks))))
    assert sum(row["scored"].sum() for row in rows) == sum(len(v["tok"]) for v in lives.values())
    for row in rows:
        life, fed = lives[row["sample_id"]], slice(row["start"], row["start"] + row["length"])
        assert row["tok"].dtype == row["rec_val_toks"].dtype == np.int32
        assert padded_equal(row["tok"], to_width(life["tok"][fed], 48))
        for key in life.keys() - {"tok"}:
            whole = key.startswith(("rec_", "bind_slot"))
            assert padded_equal(row[key], life[key] if whole else life[key][fed]), key
        assert row["seed"] == 1000 + list(lives).index(row["sample_id"])


def test_training_lifetimes_can_be_capped_and_given_the_extra_columns(events, tmp_path_factory):
    config = sd.Config.load("events_train", batch_size=2, max_samples=5)
    batches = list(sd.Stream(events[0], config))
    assert len(batches) == 2 and "delay" not in batches[0] and "bind_write" in batches[0]
    assert {row["sample_id"] for row in rows_of(batches)} < set(list(events[1])[:5])
    old, _ = packed(tmp_path_factory, "events", corpora.make_events, bind=False)
    batch = next(iter(sd.Stream(old, config.replace(exclude=None))))
    assert "delay" in batch and "bind_write" not in batch


def test_windows_take_all_supervised_events_and_a_fresh_share_of_the_rest(events):
    url, lives = events
    config = sd.Config.load(
        "events_windows", batch_size=16, drop_last=False, **{"ragged.tok.width": 70}
    )
    stream, others = sd.Stream(url, config), Counter()
    gold = {(n, at): mode for n, life in lives.items() for at, mode in enumerate(life["mode_gold"])}
    supervised = {place for place, mode in gold.items() if mode}
    assert digests(through("dataset", url, config)) == digests(stream)
    for row in rows_of(stream):
        life, event = lives[row["sample_id"]], row["ev_idx"]
        assert padded_equal(row["tok"][::-1], np.concatenate(life["tok"][: event + 1])[::-1][:70])
        for key in ("live", "etype", "enum_legal", "gold_val_hash", "delay"):
            assert np.array_equal(row[key], life[key][event])
        assert padded_equal(row["rec_key_toks"], life["rec_key_toks"])
        assert row["lt_seed"] == 1000 + list(lives).index(row["sample_id"])
    stream = sd.Stream(url, config.replace(fields=["etype"], batch_size=200))
    for epoch in range(60):
        stream.set_epoch(epoch)
        places = [(row["sample_id"], int(row["ev_idx"])) for row in rows_of(stream)]
        assert len(places) == len(set(places)) and supervised <= set(places)
        others.update(set(places) - supervised)
    assert set(others) == gold.keys() - supervised and max(others.values()) < 22
    assert 0.135 < others.total() / 60 / len(others) < 0.165
