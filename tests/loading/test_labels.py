"""Labels fit their chunk."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as strategy

import streamdata as sd
from streamdata import stages as st
from streamdata.errors import ConfigError

SECONDS = 400


@pytest.fixture(scope="module")
def turns(tmp_path_factory):
    """Intervals of all lengths, a few out of order; enough for a clock to be searched."""
    rng, url = np.random.default_rng(0), tmp_path_factory.mktemp("turns")
    starts = np.sort(rng.uniform(0, SECONDS - 1, 1500))
    starts[[300, 900]] = starts[[900, 300]]
    ends = np.minimum(
        starts + rng.choice([0.01, 0.3, 2, 150], 1500, p=[0.3, 0.5, 0.195, 0.005]), SECONDS
    )
    rows = {"values": np.arange(1500, dtype="f4"), "intervals": np.c_[starts, ends]}
    rows["valid"] = np.arange(1500) % 11 > 0
    schema = {"x": sd.Frames("uint8"), "turns": sd.Timed("float32", intervals=True)}
    with sd.Writer(url, schema) as writer:
        writer.add("talk", {"x": np.zeros(SECONDS * 5, np.uint8), "turns": rows}, fps=5)
    return url, starts, ends, rows["valid"]


def chunks_of(url, **keys):
    for batch in sd.Stream(url, sd.Config(fps=5, batch_size=7, **keys)):
        for at in range(len(batch["start"])):
            yield {key: value[at] for key, value in batch.items()}


@pytest.mark.parametrize(
    "keys",
    [
        {"window": 50},
        {"window": 700, "context": 30, "jitter": True, "shuffle": True},
        {"window": 40, "stride": 25},
        {"offsets": {"x": [0]}},
    ],
)
def test_an_interval_comes_with_every_chunk_that_it_overlaps_and_is_scored_once(turns, keys):
    (url, starts, ends, valid), scored = turns, Counter()
    for chunk in chunks_of(url, **keys):
        first, last = int(chunk["start"]) / 5, int(chunk["start"] + chunk["length"]) / 5
        served = chunk["turns"][chunk["turns_valid"]].int().tolist()
        assert served == sorted(set(served))
        assert set(np.flatnonzero(valid & (starts < last) & (ends > first))) <= set(served)
        np.testing.assert_allclose(
            chunk["turns_intervals"][chunk["turns_valid"]][:, 1], ends[served], 1e-6
        )
        own = chunk["turns"][chunk["turns_scored"]].int().tolist()
        assert all(starts[row] < last and ends[row] > first for row in served)
        scored.update(own)
    assert scored == Counter(np.flatnonzero(valid).tolist())


@pytest.mark.parametrize(
    "keys", [{"window": 20, "clips": 9}, {"window": 40, "stride": 25, "score": "all"}]
)
def test_a_clip_scores_every_interval_that_it_overlaps(turns, keys):
    url, starts, ends, valid = turns
    for chunk in chunks_of(url, **keys):
        first, last = int(chunk["start"]) / 5, int(chunk["start"] + chunk["length"]) / 5
        wanted = np.flatnonzero(valid & (starts < last) & (ends > first)).tolist()
        assert chunk["turns"][chunk["turns_scored"]].int().tolist() == wanted


@pytest.mark.parametrize("window", [None, 37])
def test_pool_marks_every_frame_that_an_interval_covers(turns, window):
    url, starts, ends, valid = turns
    chunks = list(chunks_of(url, window=window, pool={"turns": "frames"}))
    means, marked = (
        np.concatenate([c[key][: c["length"]] for c in chunks]) for key in ("turns", "turns_valid")
    )
    frames = np.arange(SECONDS * 5)[:, None]
    covers = (starts <= (frames + 0.5) / 5) & ((frames + 0.5) / 5 < ends)
    counts = valid & (covers | (np.floor((starts + ends) / 2 * 5) == frames))
    assert marked.tolist() == counts.any(1).tolist()
    np.testing.assert_allclose(means, counts @ np.arange(1500) / counts.sum(1).clip(1), 1e-6)


@settings(max_examples=10)
@given(strategy.sampled_from([None, 11, 30]))
def test_a_long_interval_reaches_every_interval_that_it_is_pooled_onto(tmp_path_factory, window):
    timed, url = sd.Timed("float32", intervals=True), tmp_path_factory.mktemp("words")
    words = {"values": np.arange(10, dtype="f4"), "intervals": np.arange(10)[:, None] + [0, 0.9]}
    speakers = {"values": np.array([1, 2], "f4"), "intervals": [[0, 6], [6, 10]]}
    with sd.Writer(url, {"words": timed, "speaker": timed}) as writer:
        writer.add("a", {"words": words, "speaker": speakers})
    for chunk in chunks_of(url, window=window, pool={"speaker": "words"}):
        held = chunk["words_valid"]
        assert chunk["speaker"][held].tolist() == (1 + (chunk["words"][held] >= 6)).tolist()


def letters(text):
    return list(text.encode())


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    url = tmp_path_factory.mktemp("talks")
    with sd.Writer(url, {"audio": sd.Audio(1000)}) as writer:
        for name, seconds in [("a", 7), ("b", 3)]:
            meta = {"text": name * 3, "task": "go", "blank": " " if name == "a" else None}
            writer.add(name, {"audio": np.zeros(seconds * 1000, np.int16)}, meta=meta)
    return url


def spans(**columns):
    return {"sample_id": ["a", "b"], "start": [0, 0], "end": [2, 3], **columns}


@pytest.mark.parametrize(
    "keys",
    [
        {"window": "5s"},
        {"window": "5s", "stride": "1s"},
        {"window": "5s", "clips": 1},
        {"window": "8s", "context": "2s"},
        {"spans": spans()},
        {"spans": spans(text=["x", "y"]), "collate": "crop"},
        {"collate": "crop"},
    ],
)
def test_a_part_of_a_recording_is_refused_its_whole_text_unless_that_is_a_caption(talks, keys):
    with pytest.raises(ConfigError, match=r"part of a recording .*'text'.*caption=True"):
        sd.Stream(talks, sd.Config(stages=[st.Tokenize("text", letters)], **keys))
    for stage in (st.Tokenize("text", letters, caption=True), st.Tokenize("task", letters)):
        assert all(
            batch[stage.column].numel()
            for batch in sd.Stream(talks, sd.Config(stages=[stage], **keys))
        )


@pytest.mark.parametrize(
    ("keys", "texts"),
    [
        ({"window": "7s"}, ["aaa", "bbb"]),
        ({"window": "5s", "where": "source_duration < 5"}, ["bbb"]),
        ({"spans": spans(text=["x", "y"])}, ["x", "y"]),
        ({"spans": spans(end=[7, 3])}, ["aaa", "bbb"]),
    ],
)
def test_whole_recordings_and_spans_get_their_own_text(talks, keys, texts):
    stream = sd.Stream(talks, sd.Config(stages=[st.Tokenize("text", letters)], **keys))
    assert [bytes(batch["text"][0].tolist()).decode() for batch in stream] == texts


def test_a_selection_without_text_is_refused(talks):
    with pytest.raises(ConfigError, match="no selected sample has any text in 'blank'"):
        sd.Stream(talks, sd.Config(stages=[st.Tokenize("blank", letters)]))


def test_names_of_fields_may_hold_a_star_and_must_match(everything):
    def served(config):
        return set(next(iter(sd.Stream(everything, config)))) & set(sd.open(everything).schema)

    assert served(sd.Config(fields=["*a*e*"])) == {"faces", "labels", "gaze", "table"}
    assert served(sd.Config(fields=["*a*e*", "gaze"], exclude=["*e"])) == {
        "faces",
        "labels",
        "gaze",
    }
    assert served(sd.Config(exclude=["*o*", "t*", "*e*s"])) == {"gaze", "depth"}
    narrowed = sd.Config.load("asd_train", fields=["fa*", "*bels"])
    assert narrowed.targets and set(narrowed.augment) == {"faces"}
    for keys in ({"fields": ["face"]}, {"exclude": ["face"]}, {"exclude": ["camera_*"]}):
        with pytest.raises(ConfigError, match=r"names the field '(face|camera_\*)'"):
            sd.Stream(everything, sd.Config(**keys))


def test_statistics_are_fitted_on_the_selected_spans_alone(tmp_path):
    values, times = np.arange(100, dtype="f4"), np.arange(100) / 10 + 0.05
    schema = {"x": sd.Frames("float32"), "y": sd.Timed("float32", intervals=True)}
    with sd.Writer(tmp_path, schema) as writer:
        for name in "ab":
            y = {"values": values, "intervals": np.c_[times - 0.04, times + 0.04]}
            writer.add(name, {"x": values, "y": y}, fps=10)
    spans = {
        "sample_id": [*"baab"],
        "start": [8, 1, 2, 0],
        "end": [9, 3, 4, 5],
        "fold": [0, 0, 0, 1],
    }
    keys = {"normalize": dict.fromkeys("xy", "zscore"), "stats": "fit", "where": "fold == 0"}
    stream, wanted = sd.Stream(tmp_path, sd.Config(spans=spans, **keys)), np.r_[10:40, 80:90]
    for name in "xy":
        found = stream.stats.mean[name], stream.stats.scale[name]
        np.testing.assert_allclose(found, (wanted.mean(), wanted.std()))

    state = stream.state_dict()
    state["config"] = [[key, "#0" if key == "stats" else text] for key, text in state["config"]]
    with pytest.raises(ConfigError, match="stats was"):
        stream.load_state_dict(state)
    stream.load_state_dict(state | {"plan": 2})  # That release fitted whole samples.
