"""The benchmark runs, and compares like with like. No speed is asserted."""

import itertools
import json
import math
import subprocess
import sys

import click
import numpy as np
import pytest
import webdataset as wds

import streamdata as sd
from benchmarks import against, lineup, report
from benchmarks.contender import ROOT, Contender
from benchmarks.corpora import faces, footage
from benchmarks.loaders import BUDGET, chunking, lips, partners, plain, streams, tars, wide
from benchmarks.loaders.shards import mapped_tracks
from benchmarks.race import race
from benchmarks.results import Result
from benchmarks.suites.recipes import HEADLINE
from tests.codecs.footage import moving

ONE_FRAME_AN_EPOCH = """
from unittest.mock import MagicMock
import torch
Config, Stream = MagicMock(), MagicMock()
class Loader(list):
    def __init__(self, stream, num_workers):
        self.append(dict.fromkeys(["faces", "audio", "scored"], torch.ones(1)))
    def report(self):
        return {}
"""


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    path = tmp_path_factory.mktemp("bench") / "pack"
    faces.write(path, faces.tracks(2500), "both", 16 << 20)
    return str(path)


def chunks_of(tracks):
    return [
        chunking.chunk(track, *span)
        for track in tracks
        for span in chunking.spans(track.frames, jitter=False)
    ]


def from_plain(pack):
    dataset = plain.Chunks(pack, "uint8", augment=False, jitter=False)
    return [dataset[number] for number in range(len(dataset.chunks))]


def from_webdataset(pack):
    return chunks_of(wds.WebDataset(tars.shards(pack), shardshuffle=False).compose(tars.tracks))


def from_raw_records(pack):
    return chunks_of(streams.track_of(streams.record(track)) for track in mapped_tracks(pack))


@pytest.mark.parametrize("contender", [from_plain, from_webdataset, from_raw_records])
def test_contenders_make_our_chunks(pack, contender):
    config = sd.Config.load("asd_train", augment=None, jitter=False, batch_size=1)
    ours = {(b["sample_id"][0], int(b["start"])): b for b in sd.Stream(pack, config)}
    theirs = {(item["sample_id"], item["start"]): item for item in contender(pack)}
    assert theirs.keys() == ours.keys()
    assert any(start for _, start in ours), "some tracks must be cut"
    for key, item in theirs.items():
        batch = chunking.collate([item])
        for name in ("faces", "labels", "targets", "scored", "audio"):
            made, wanted = batch[name].numpy(), ours[key][name].numpy()
            assert (made.dtype, made.shape) == (wanted.dtype, wanted.shape), (key, name)
            assert (abs(made - wanted) < 1e-4 if name == "audio" else made == wanted).all(), name


def test_streaming_peers_batch_every_chunk_within_the_budget(pack):
    batches = list(chunking.batches(mapped_tracks(pack)))
    assert sum(len(batch["start"]) for batch in batches) == len(from_plain(pack))
    assert max(batch["scored"].numel() for batch in batches) <= BUDGET


def test_the_partners_benchmark_counts_three_faces_for_nearly_every_frame(tmp_path):
    faces.write(tmp_path, faces.scenes(300), "memmap", 16 << 20)
    single, three = (
        sum(itertools.takewhile(bool, partners.read(str(tmp_path), {"augment": None} | keys)))
        for keys in ({"partners": None}, {})
    )
    assert 2.7 * single < three < 3 * single


def test_jittered_spans_tile_within_the_window():
    for frames in range(1, 1000, 7):
        begins, ends = np.array(chunking.spans(frames, jitter=True)).T
        assert [*begins, frames] == [0, *ends]
        assert 0 < min(ends - begins) <= max(ends - begins) <= 200


def bench(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.slow
def test_a_run_gives_a_table_and_json(tmp_path):
    only = "memcpy|ours, memmap|LitData"
    quick = ["--scale=0.005", "--rounds=2", "--seconds=0.05", "--no-peers"]
    done = bench("local", "--only", only, "--out", tmp_path, *quick)
    assert done.returncode == 0, done.stderr
    local = json.loads((tmp_path / "results.json").read_text())["local"]
    (rows,) = local["tables"].values()
    assert [row["contender"] for row in rows] == ["limit: memcpy", "ours, memmap"]
    assert all(0 < row["range"][0] <= row["frames/s"] <= row["range"][1] for row in rows)
    assert [target["case"] for target in local["targets"]] == ["local, memmap, of memcpy"]
    assert "| ours, memmap" in done.stdout
    assert "Not run: LitData (--no-peers was given)." in done.stdout


@pytest.mark.slow
def test_a_twin_runs_the_other_code_and_gets_a_ratio(tmp_path, pack):
    """The other code is a stand-in that serves one frame an epoch, so it can be told apart."""
    (tmp_path / "streamdata").mkdir()
    (tmp_path / "streamdata/__init__.py").write_text(ONE_FRAME_AN_EPOCH)
    other, own = against.Against("abc1234", tmp_path), lineup.ours("ours, memmap", pack)
    assert len(other.with_twin(lineup.plain("plain", pack))) == 1
    found = race(other.with_twin(own), rounds=0, seconds=0)
    amounts = {name: score.warm_up.amount for name, score in found.scores.items()}
    assert amounts["ours, memmap"] > 1000 and amounts["ours, memmap at abc1234"] == 1

    ratio = found.rate("ours, memmap") / found.rate("ours, memmap at abc1234")
    other.compare([own], found)
    other.move_into(result := Result())
    assert list(found.scores) == ["ours, memmap"]
    assert [row["speed, x"] for row in result.tables["Against abc1234"]] == [ratio]


def test_a_commit_is_exported_without_its_benchmarks(tmp_path, monkeypatch):
    repository = tmp_path / "repository"
    for name in ("streamdata", "configs", "benchmarks"):
        (repository / name).mkdir(parents=True)
        (repository / name / "file").write_text("committed")
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *words], cwd=repository, check=True)
    (repository / "streamdata/file").write_text("edited")
    monkeypatch.setattr(against, "ROOT", repository)
    against.export(against.find_commit("HEAD"), tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["configs", "streamdata"]
    assert (tmp_path / "out/streamdata/file").read_text() == "committed"
    with pytest.raises(click.UsageError, match="'nowhere', which is no commit"):
        against.find_commit("nowhere")


def test_a_contender_that_fails_is_named_with_its_error(tmp_path):
    options = {"pack": tmp_path / "nothing", "threads": 0}
    found = race([Contender("broken", "limits:disk", options, round="fresh")], rounds=1, seconds=0)
    assert not found.scores
    assert found.failures["broken"].startswith("ValueError: max_workers")


def test_targets_get_their_verdicts():
    result = Result()
    result.at_least("fast", 9, 8)
    result.at_most("small", 0.3, 0.25, "%")
    result.at_least("absent", math.nan, 1)
    assert [target["verdict"] for target in result.targets] == ["met", "**missed**", "not run"]
    assert "1 of 3 are met." in report.page({"local": result.to_json() | {"machine": "an abacus"}})


@pytest.mark.parametrize("name", ["README.md", "docs/performance.md"])
def test_publishing_replaces_only_the_headline(tmp_path, name):
    original, page = (ROOT / name).read_text(), tmp_path / "page.md"
    page.write_text(original)
    for rate in (7777, 1234):
        task = {"task": "Sums", "unit": "sums/s", "stored, MB": 5}
        ours = task | {"loader": "streamdata", "disk": rate, "S3": 50}
        results = {"recipes": {"tables": {HEADLINE: [ours, task | {"loader": "a", "disk": 100}]}}}
        report.insert_headline(results, page)
    text = page.read_text()
    assert "1,200 (**12.3 x**) | 50 " in text and "7,800" not in text
    assert text.split(report.BEGIN)[0] == original.split(report.BEGIN)[0]
    assert text.split(report.END)[1] == original.split(report.END)[1]
    report.draw(results, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_the_headline_gives_no_ratio_between_different_encodings():
    task = {"task": "Random video clips", "unit": "frames/s", "stored, MB": 5}
    rows = [task | {"loader": "streamdata", "disk": 400}, task | {"loader": "a", "disk": 100}]
    text = report.headline({"recipes": {"tables": {HEADLINE: rows}}})
    assert "400" in text and "4.0 x" not in text


def test_the_peers_lip_reading_recipe_serves_what_ours_does(tmp_path):
    rng = np.random.default_rng(0)
    video, sound = np.full((30, 96, 96), 200, np.uint8), rng.normal(0, 0.1, 30 * 640).astype("f4")
    schema = {"video": sd.Frames("uint8", (96, 96)), "audio": sd.Audio(16_000)}
    with sd.Writer(tmp_path, schema) as writer:
        writer.add("a", {"video": video, "audio": sound}, fps=25)
    (ours,) = sd.Stream(tmp_path, sd.Config.load("lips_train"))
    theirs = lips.recipe(video, sound, np.tile(sound, 2), rng)
    for key, made in theirs.items():
        assert (made.shape, made.dtype) == (ours[key][0].shape, ours[key].numpy().dtype)
    np.testing.assert_allclose(np.unique(theirs["video"]), ours["video"].unique(), atol=1e-5)
    assert theirs["audio"].std() == pytest.approx(ours["audio"].std().item(), abs=1e-3)


def test_bare_decoding_takes_the_packets_that_we_decode(tmp_path):
    (video := tmp_path / "a.mp4").write_bytes(footage.as_mp4(moving(60, (32, 32, 3)), 18))
    with sd.Writer(
        tmp_path / "pack", {"video": sd.Frames("uint8", (32, 32, 3), codec="copy")}
    ) as w:
        w.add("0", {"video": video})
    config = sd.Config(window=4, clips=6, shuffle=True, stages=[{"flip": "video"}])
    loader = sd.Loader(sd.Stream(tmp_path / "pack", config))
    starts = [int(batch["start"]) for batch in loader]
    same, every = (sum(map(len, wide.runs(video, starts, 4, skip))) for skip in (True, False))
    assert loader.report()["frames_decoded"] == same < every
