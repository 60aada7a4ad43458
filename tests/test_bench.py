"""The benchmark runs, and compares like with like. No speed is asserted."""

import itertools
import json
import math
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import webdataset as wds

import streamdata as sd
from benchmarks import headline, lineup, report
from benchmarks.contender import ROOT, Contender, Round
from benchmarks.corpora import faces, footage, windows
from benchmarks.loaders import BUDGET, chunking, decoding, lips, ours, partners, plain, policy, tars
from benchmarks.loaders.shards import mapped_tracks
from benchmarks.race import Race, Score, race
from benchmarks.results import Result
from tests.codecs.footage import moving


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
    dataset = plain.Chunks(pack, augment=False, jitter=False)
    return [dataset[number] for number in range(len(dataset.chunks))]


def from_webdataset(pack):
    return chunks_of(wds.WebDataset(tars.shards(pack), shardshuffle=False).compose(tars.tracks))


@pytest.mark.parametrize("contender", [from_plain, from_webdataset])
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


def test_both_sides_count_three_faces_for_nearly_every_frame_of_a_scene(tmp_path):
    faces.write(tmp_path, faces.scenes(300), "memmap", 16 << 20)
    read = {"pack": str(tmp_path), "preset": "asd_partners", "unit": "face", "workers": 0}
    single, three, theirs = (
        sum(itertools.takewhile(lambda step: not isinstance(step, dict), work))
        for work in (
            ours.read(config={"partners": None}, **read),
            ours.read(config={}, **read),
            partners.read(str(tmp_path), workers=0),
        )
    )
    assert 2.7 * single < three < 3 * single
    assert theirs == pytest.approx(three, rel=0.02)
    streamed = partners.batches(mapped_tracks(str(tmp_path)))
    assert sum(int(batch["valid"].sum()) for batch in streamed) == pytest.approx(three, rel=0.02)


def test_the_peer_of_pi0_serves_what_ours_does(tmp_path):
    windows.write_episodes(tmp_path, 2)
    config = sd.Config(offsets={"action": range(policy.HORIZON)}, batch_size=1000)
    (batch,), items = sd.Stream(tmp_path, config), policy.Items(str(tmp_path))
    assert len(items) == len(batch["start"])
    for at in (0, len(items) - 3):
        state, action = batch["state"][at].numpy(), batch["action"][at].numpy()
        served = items[at]["action"][:, : windows.JOINTS] * items.std + items.mean
        np.testing.assert_allclose(served, action - state * policy.RELATIVE, atol=1e-5)
        assert items[at]["action_valid"].tolist() == batch["action_valid"][at].tolist()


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
    quick = ["--scale=0.005", "--rounds=2", "--seconds=0.05"]
    done = bench("short", "--out", tmp_path, *quick)
    assert done.returncode == 0, done.stderr
    short = json.loads((tmp_path / "results.json").read_text())["short"]
    (rows,) = short["tables"].values()
    assert [row["contender"] for row in rows] == ["memcpy", "streamdata"]
    assert all(0 < row["range"][0] <= row["frames/s"] <= row["range"][1] for row in rows)
    assert [target["case"] for target in short["targets"]] == ["short epochs, of memcpy"]
    assert "| streamdata" in done.stdout


def test_a_contender_that_fails_is_named_with_its_error(tmp_path):
    options = {"video": tmp_path / "nothing", "starts": [0], "frames": 1}
    found = race([Contender("broken", "decoding:clips", options)], rounds=1, seconds=0)
    assert not found.scores
    assert found.failures["broken"].startswith("FileNotFoundError")


def test_targets_get_their_verdicts():
    result = Result()
    result.at_least("fast", 9, 8)
    result.at_most("small", 0.3, 0.25, "%")
    result.at_least("absent", math.nan, 1)
    assert [target["verdict"] for target in result.targets] == ["met", "**missed**", "not run"]


def test_the_docs_get_each_figure_once_and_no_verdict():
    result = Result()
    result.at_least("fast", 9, 8)
    result.at_most("repeated", 0.3, 0.25, in_table=True)
    page = report.page({"short": result.to_json() | {"machine": "an abacus"}})
    assert "| fast | 9 x      |\n" in page
    assert "repeated" not in page


def compared(task, rates):
    """The results of a task whose contenders ran at these rates, and what they were given."""
    given = {}

    def race_at_rates(contenders, stretch):
        given.update({one.name: one.options for one in contenders})
        rounds = {name: Round(rate, 1, 0, 0, {}, 1) for name, rate in rates.items()}
        return Race({name: Score({}, one, 0) for name, one in rounds.items()})

    server = SimpleNamespace(environment=lambda: {"AWS_CA_BUNDLE": ""})
    own, peers = lineup.ours("pack", None), [lineup.peer(name, "") for name in "abc"]
    places = {
        "disk": headline.Place(own, peers, 10**8, lineup.peer("light", "")),
        "S3": headline.Place(own, [], 10**8),
    }
    small = [(lineup.ours("pack", None, name="small"), 0.5)]
    bench = SimpleNamespace(race=race_at_rates, minio_tls=server)
    result, _ = headline.compare(bench, task, "sum", places, small)
    return result.to_json() | {"machine": "an abacus"}, given


RATES = {"streamdata, disk": 1234, "streamdata, S3": 500, "small": 2468, "light, disk": 2000}
RATES |= {"b, disk": 100, "c, disk": 400}


def test_a_row_has_the_fastest_peer_that_ran_and_its_share_of_the_limit():
    result, given = compared("Sums", RATES)
    disk, s3 = (list(row.values())[1:] for row in result["tables"][headline.SAME_FILES])
    assert disk == ["disk", "1,200", "c", "400", "**3.1 x**", "62% of light"]
    assert s3 == ["S3", "500", "c, from disk", "400", "**1.2 x**", "25% of light"]
    assert [target["verdict"] for target in result["targets"]] == ["met", "**missed**"]
    (encoded,) = result["tables"][headline.ENCODED]
    assert (encoded["speed"], encoded["size"]) == ("2.0 x", "0.5 x")
    assert given["streamdata, S3"]["read_ahead"] == 10**7
    assert "read_ahead" not in given["streamdata, disk"]


@pytest.mark.parametrize("name", ["README.md", "docs/performance.md"])
def test_publishing_some_suites_keeps_the_others(tmp_path, name):
    original, document = (ROOT / name).read_text(), tmp_path / "page.md"
    document.write_text(original)
    first = {"lips": compared("Sums", RATES)[0], "faces": compared("Products", RATES)[0]}
    again = {"faces": compared("Products", RATES | {"streamdata, disk": 7777})[0]}
    page = report.page(again, report.page(first) + "\n## `gone`\n\nOld figures\n")
    assert page == report.page(first | again)
    report.insert_headline(page, document)
    text = document.read_text()
    assert text.index("Products") < text.index("7,800") < text.index("Sums") < text.index("1,200")
    assert text.split(report.BEGIN)[0] == original.split(report.BEGIN)[0]
    assert text.split(report.END)[1] == original.split(report.END)[1]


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
    bare = decoding.Video(video.read_bytes())
    same = sum(len(bare.needed(range(start, start + 4))) for start in starts)
    assert loader.report()["frames_decoded"] == same < sum(start + 4 for start in starts)
