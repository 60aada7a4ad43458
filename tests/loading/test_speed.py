"""`speed`: what is heard and seen, and how the factors are drawn."""

from collections import Counter

import numpy as np
import pytest
import soxr
import torch

import streamdata as sd
from streamdata import stages as st
from streamdata.errors import ConfigError

FACTORS = [0.9, 1, 1.1]
EACH = {"factors": FACTORS, "each": True}


@pytest.fixture(scope="module")
def tones(tmp_path_factory):
    url = tmp_path_factory.mktemp("tones") / "pack"
    with sd.Writer(url, {"audio": sd.Audio(None)}) as writer:
        for number in range(30):
            rate = (8000, 16_000)[number % 2]
            times = np.arange(round(rate * (0.5 + number / 30))) / rate
            tone = (8000 * np.sin(2 * np.pi * 500 * times)).astype(np.int16)
            meta = {"speaker": "cab"[number % 3], "number": number}
            writer.add(f"u{number}", {"audio": tone}, sample_rate=rate, meta=meta)
    return sd.open(url)


def played(batches):
    return [
        pair
        for b in batches
        for pair in zip(b["sample_id"], b["speed_index"].tolist(), strict=True)
    ]


@pytest.mark.parametrize("rate", [None, 12_000])
def test_sound_is_resampled_once(tones, rate):
    for batch in sd.Stream(
        tones, sd.Config(speed=EACH, sample_rate={"audio": rate}, max_samples=4)
    ):
        stored = tones.meta(batch["sample_id"][0])["number"]
        own, factor = (8000, 16_000)[stored % 2], FACTORS[batch["speed_index"]]
        sound = tones[stored]["audio"].astype(np.float32) / 32768
        wanted = soxr.resample(sound, round(own * factor), rate or own)
        assert batch["sr"] == (rate or own)
        assert abs(batch["audio_lengths"] - len(wanted)) <= 1
        assert np.abs(batch["audio"][0, : len(wanted) - 1].numpy() - wanted[:-1]).max() < 1e-3


def test_one_factor_is_drawn_each_epoch_and_budgets_hold(tones):
    keys = {"sample_rate": {"audio": 8000}, "frame_budget": "4s", "shuffle": True}
    stream, drawn = sd.Stream(tones, sd.Config(speed=FACTORS, **keys)), []
    for _ in range(6):
        batches = list(stream)
        assert max(batch["audio"].numel() for batch in batches) <= 4 * 8000
        assert sorted(name for name, _ in played(batches)) == sorted(f"u{n}" for n in range(30))
        summary, scored = stream.summary(), sum(int(b["scored"].sum()) for b in batches)
        assert (summary["samples"], summary["frames"]) == (30, scored)
        assert summary["frames_not_drawn"] == 0
        drawn += played(batches)
    assert min(Counter(index for _, index in drawn).values()) > 45
    assert len(set(drawn)) > 75
    every = played(sd.Stream(tones, sd.Config(speed=EACH, **keys)))
    assert len(every) == len(set(every)) == 90


@pytest.mark.parametrize("window", [None, "0.5s"])
def test_copies_have_their_own_factors_and_batches(tones, window):
    keys = {"epoch_size": 90, "batch_size": 4, "shuffle": True, "window": window}
    batches = list(sd.Stream(tones, sd.Config(speed=FACTORS, **keys)))
    starts = [
        n for b in batches for n, at in zip(b["sample_id"], b["start"], strict=True) if not at
    ]
    assert set(Counter(starts).values()) == {3}
    assert len(set(played(batches))) > 45
    assert window or all(len(set(b["sample_id"])) == len(b["sample_id"]) for b in batches)


def test_frames_times_and_spans_follow(everything):
    pack = sd.open(everything)
    name = max(pack.index.to_pylist(), key=lambda row: row["source_duration"])["sample_id"]
    keys = {
        "where": [name],
        "fields": ["faces", "pose", "gaze", "tokens"],
        "pool": {"gaze": "frames"},
    }
    for spans in (None, [{"sample_id": name, "start": 0.8, "end": 2.4}]):
        (fast,) = sd.Stream(pack, sd.Config(fps=25, speed=2, spans=spans, **keys))
        (slow,) = sd.Stream(pack, sd.Config(fps=12.5, spans=spans, **keys))
        for key in ("faces", "pose", "gaze", "tokens", "start", "scored"):
            assert torch.equal(fast[key], slow[key]), key
        for key in ("pose_times", "gaze_times"):
            assert torch.allclose(fast[key] * 2, slow[key]) and slow[key].max() > 2


def test_each_speed_can_be_another_class(tones):
    stage = st.ClassIds("speaker", per_speed=True)
    config = sd.Config(speed=EACH, stages=[stage], batch_size=90)
    (batch,) = stream = sd.Stream(tones, config)
    found = [stream.classes["speaker"][at] for at in batch["speaker"]]
    assert found == [("cab"[int(name[1:]) % 3], FACTORS[at]) for name, at in played([batch])]
    (plain,) = sd.Stream(tones, config.replace(speed=None, where="speaker == 'c'"))
    assert set(plain["speaker"].tolist()) == {2} and stream.classes["speaker"][2] == ("c", 1)


def test_what_speed_cannot_go_with_is_refused(faces):
    for keys, message in [
        ({"speed": FACTORS}, "needs fps"),
        ({"speed": [1, 1]}, "stands twice"),
        ({"speed": 0}, "speed.factors"),
        ({"speed": 2, "offsets": {"labels": [0]}}, "can't go with offsets"),
    ]:
        with pytest.raises(ConfigError, match=message):
            sd.Stream(faces, sd.Config(**keys))
    with pytest.raises(ConfigError, match="speed moves the frames"):
        sd.Collector(sd.Stream(faces, sd.Config(fps=25, speed=FACTORS)))
