import csv
import io
import json
import math
import os
import subprocess
import sys

import fsspec
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import streamdata as sd
from tests.sources import commands, corpora

TRACKS = [(90, 30.0), (1, 30.0), (41, 10.0), (64, 25.0), (200, 29.97), (7, 23.976)]
CONFIG = sd.Config(fps=25, window=30, context=8, jitter=True, shuffle=True, batch_size=4)


def write(url, tracks=TRACKS):
    schema = {"number": sd.Frames("float32"), "labels": sd.Frames("uint8")}
    with sd.Writer(url, schema) as writer:
        for at, (frames, fps) in enumerate(tracks):
            number = np.arange(frames, dtype=np.float32)
            labels = (number % 3 == 0).astype(np.uint8)
            writer.add(f"v:{at}", {"number": 1000 * at + number, "labels": labels}, fps=fps)
    return url


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    return write(tmp_path_factory.mktemp("collector") / "pack")


def echo(batch):
    return torch.where(batch["scored"], batch["number"], -1)


def collected(source, model=echo, batches=None):
    collector = sd.Collector(source)
    for batch in source if batches is None else batches:
        collector.add(batch, model(batch))
    return collector.gather()


def echoed(at):
    """What `echo` must give on each stored frame: there and back, one frame at a time."""
    frames, fps = TRACKS[at]
    if not (count := math.floor(frames / fps * 25 + 1e-9)):
        return [np.nan] * frames
    model = [min(math.floor((s + 0.5) * 25 / fps), count - 1) for s in range(frames)]
    return [1000 * at + min(math.floor((t + 0.5) * fps / 25), frames - 1) for t in model]


def assert_echoed(predictions):
    np.testing.assert_equal(dict(predictions), {f"v:{at}": echoed(at) for at in range(len(TRACKS))})


def test_chunks_are_stitched_onto_native_frames_from_both_fronts(pack):
    dataset = sd.Dataset(pack, CONFIG)
    loader = DataLoader(dataset, batch_sampler=dataset.batch_sampler(), collate_fn=dataset.collate)
    for predictions in (collected(sd.Stream(pack, CONFIG)), collected(dataset, batches=loader)):
        assert_echoed(predictions)
        np.testing.assert_equal(predictions.missing, {"v:1": [0]})
    assert repr(predictions) == "<Predictions: 6 samples, 403 frames, 1 missing>"
    assert "v:0" in predictions and "v:9" not in predictions


def test_outputs_may_have_axes_gradients_and_half_precision(pack):
    def model(batch):
        return torch.ones(*batch["scored"].shape, 2, 3, requires_grad=True).bfloat16() * 1.5

    predictions = collected(sd.Stream(pack, CONFIG.replace(fps=None)), model)
    np.testing.assert_array_equal(predictions["v:1"], np.full((1, 2, 3), 1.5, "f4"), strict=True)
    assert not predictions.missing
    with pytest.raises(sd.StreamDataError, match="one number for each frame"):
        predictions.average_precision()


def test_single_positions_come_back_to_their_events(tmp_path):
    written = corpora.make_events(tmp_path / "events")
    commands.packed("events", tmp_path / "events", tmp_path / "pack")
    stream = sd.Stream(tmp_path / "pack", sd.Config.load("events_windows", drop_last=False))
    predictions = collected(stream, lambda batch: batch["mode_gold"])
    for name, life in written.items():
        kept = life["mode_gold"] > 0
        np.testing.assert_array_equal(predictions[name][kept], life["mode_gold"][kept])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"collate": "crop"}, "collate='crop'"), ({"drop_last": True, "batch_size": 8}, "drop_last")],
)
def test_missing_frames_are_named_with_their_cause(pack, changes, cause):
    stream = sd.Stream(pack, CONFIG.replace(fps=None, **changes))
    predictions, summary = collected(stream), stream.summary()
    lost = summary["frames_cropped"] + summary["frames_dropped"]
    assert sum(map(len, predictions.missing.values())) == lost > 0
    for name, frames in predictions.missing.items():
        np.testing.assert_array_equal(np.flatnonzero(np.isnan(predictions[name])), frames)
    first = next(iter(predictions.missing))
    with pytest.raises(sd.StreamDataError, match=f"{lost} frames.*{first}.*{cause}.*fill="):
        predictions.average_precision()
    assert predictions.average_precision(fill=-1) != predictions.average_precision(fill=1e9)


def test_average_precision_is_interpolated(tmp_path):
    pack = write(tmp_path / "pack", [(7, 25.0)])  # Frames 0, 3 and 6 are positive.
    scores = torch.tensor([[0.8, 0.9, 0.5, 0.7, 0.4, 0.1, 0.3]])
    predictions = collected(sd.Stream(pack, sd.Config(fields=["number"])), lambda _: scores)
    assert predictions.average_precision() == pytest.approx((2 / 3 + 2 / 3 + 3 / 6) / 3)


def test_the_ava_csv_has_the_original_rows(tmp_path, url):
    corpora.make_ava_jpegs(tmp_path / "ava", frames=6, fps=30.0)
    table = tmp_path / "ava/csv/train_orig.csv"
    header, *rows = csv.reader(table.read_text().splitlines())
    rng, short, gapped = np.random.default_rng(0), *sorted({row[7] for row in rows})[:2]
    rows = [row for row in rows if row[7] != short or row[1] == "999.80"]
    rows = [row for row in rows if row[7] != gapped or row[1] != "999.90"]
    for row in rows:
        row[2:6] = (f"{side + rng.random() / 3:.6f}" for side in (0, 0, 0.5, 0.5))
    corpora.write_csv(table, [header, *rows])
    commands.packed("ava", tmp_path / "ava", url)

    stream = sd.Stream(url, sd.Config.load("asd_eval"))
    predictions = collected(stream, lambda batch: 1 + torch.rand(batch["scored"].shape))
    predictions.write_ava_csv(f"{url}-scores.csv")
    with fsspec.open(f"{url}-scores.csv", "rt") as file:
        written = list(csv.reader(file))

    def parsed(rows):
        return sorted((row[0], row[7], *map(float, row[1:6])) for row in rows)

    assert parsed(written) == parsed(rows)
    for row in written:
        frame = round((float(row[1]) - 999.8) * 30)
        assert row[6] == "SPEAKING_AUDIBLE"
        assert float(row[8]) == (0 if row[7] == short else predictions[row[7]][frame])
    predictions.write_ava_csv(tmp_path / "named.csv", header=True, fill=-9)
    named = csv.DictReader(io.StringIO((tmp_path / "named.csv").read_text()))
    assert named.fieldnames == [*corpora.AVA_HEADER, "score"]
    assert [row["score"] for row in named if row["entity_id"] == short] == ["-9.0"]


def scored_track(url, sample_id, video):
    schema = {"labels": sd.Frames("uint8"), "boxes": sd.Array("float64", (None, 6))}
    with sd.Writer(url, schema) as writer:
        fields = {"labels": [1], "boxes": [[0, 900, 0, 0, 1, 1]]}
        writer.add(sample_id, fields, fps=25, meta={"video_id": video})
    return collected(sd.Stream(url, sd.Config(fields=["labels"])), lambda b: b["labels"].float())


@pytest.mark.parametrize("video", ["-5KQ66BBWC4", "--q-_x", 'a=b,"c'])
def test_ids_reach_the_scorer_as_they_are(tmp_path, video):
    scored_track(tmp_path / "a", f"{video}_0900_0960:1", video).write_ava_csv(tmp_path / "a.csv")
    (row,) = csv.reader(io.StringIO((tmp_path / "a.csv").read_text()))
    assert (row[0], row[7]) == (video, f"{video}_0900_0960:1")


@pytest.mark.parametrize("formula", ["=1+1", "+A1", "@SUM(A1)", "-1+1", "-cmd|'x'!A0", "\t=1"])
def test_an_id_that_is_a_formula_is_refused(tmp_path, formula):
    for name, ids in {"id": (formula, "v"), "video_id": ("v:1", formula)}.items():
        with pytest.raises(sd.StreamDataError, match=f"its {name} .* as a formula"):
            scored_track(tmp_path / name, *ids).write_ava_csv(tmp_path / "a.csv")
    assert not (tmp_path / "a.csv").exists()


def test_mistakes_are_explained(pack, tmp_path):
    stream = sd.Stream(pack, CONFIG)
    collector, batch = sd.Collector(stream), next(iter(stream))
    whole, diverged = collected(stream), collected(stream, lambda batch: echo(batch) * np.nan)
    for message, mistake in {
        "not a Loader": lambda: sd.Collector(sd.Loader(stream)),
        "Two packs hold the id 'v:0'": lambda: sd.Collector(sd.Stream([pack, pack], CONFIG)),
        "Nothing was collected": collector.gather,
        "must begin with": lambda: collector.add(batch, echo(batch)[:, 1:]),
        "lacks 'sample_id'": lambda: collector.add({}, echo(batch)),
        "not among this collector's": lambda: collector.add(batch | {"sample_id": ["w"]}, 0),
        "add every batch": collected(stream, batches=[batch]).average_precision,
        "'v:0' is NaN": diverged.average_precision,
        "Did you mean 'labels'": lambda: whole.average_precision("label"),
        "table with boxes": lambda: whole.write_ava_csv(tmp_path / "scores.csv"),
    }.items():
        with pytest.raises(sd.StreamDataError, match=message):
            mistake()


RANK = """
import json, sys, torch, streamdata as sd
pack, folder, rank = sys.argv[1:]
torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=int(rank), world_size=2)

def collect(config, **seat):
    stream = sd.Stream(pack, sd.Config(fps=25, **config), **seat)
    collector = sd.Collector(stream)
    for batch in stream:
        collector.add(batch, batch["number"])
    return {name: rows.tolist() for name, rows in collector.gather().items()}

results = [collect({"window": 30, "context": 8, "batch_size": 3}), collect({})]  # one filler
if rank == "0":  # An evaluation on one rank waits for no other.
    results.append(collect({}, world_size=1))
print(json.dumps(results))
torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_every_rank_gets_the_outputs_of_all(pack, tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, "-c", RANK, pack, tmp_path]
    ranks = [subprocess.Popen([*command, r], stdout=subprocess.PIPE, env=environment) for r in "01"]
    results = [result for rank in ranks for result in json.loads(rank.communicate()[0])]
    assert len(results) == 5
    for result in results:
        assert_echoed(result)
