import json
import subprocess
import sys

import numpy as np
import pytest

import streamdata as sd
from streamdata.errors import SampleError
from tests.packs.forging import run, write_pack
from tests.packs.version4 import make_tracks, write_version4


def facts_of(url):
    return json.loads(run("info", url, "--json").output, parse_constant=pytest.fail)


@pytest.fixture
def pack(tmp_path):
    schema = {"labels": sd.Frames("uint8"), "audio": sd.Audio(None, optional=True)}
    with sd.Writer(tmp_path / "pack", schema, layout="both", attrs={"crop": 112}) as writer:
        for number, frames in enumerate([900] * 19 + [18_900]):
            meta = {
                "mood": ["calm", "calm", "calm", "\x1b[2Jangry"][number % 4],
                "text": f"words {number}",
                "blink_ratio": float(frames > 900),
                "score": number / 2 if number else None,
            }
            fields = {"labels": np.zeros(frames, np.uint8), "audio": None if number else [0.0]}
            writer.add(
                str(number), fields, fps=10, group=str(number // 2), meta=meta, sample_rate=50
            )
    return tmp_path / "pack"


def test_the_facts(pack):
    facts = facts_of(pack)
    assert (facts["samples"], facts["groups"], facts["hours"]) == (20, 10, 1.0)
    stored = [path for path in pack.rglob("*.*") if path.name[0] in "sila"]
    assert facts["bytes"] == sum(path.stat().st_size for path in stored)
    assert (facts["layouts"], facts["shards"]) == (["memmap", "tar"], 1)
    assert facts["fields"] == {
        "labels": {"samples": 20, "bytes": 36_000},
        "audio": {"samples": 1, "bytes": 9000},
    }
    frames = facts["lengths"]["source_frames"]
    assert (frames["median"], frames["max"], frames["mean"]) == (900, 18_900, 1800)
    assert facts["rates"] == {
        "source_fps": [{"value": 10, "samples": 20}],
        "audio_rate": [{"value": 50, "samples": 1}],
    }
    meta = facts["meta"]
    assert [entry["samples"] for entry in meta["mood"]["classes"]] == [15, 5]
    assert meta["text"] == {"type": "string", "missing": 0, "distinct": 20}
    assert meta["blink_ratio"]["share_of_frames"] == 0.525
    assert (meta["score"]["missing"], meta["score"]["spread"]["max"]) == (1, 9.5)


def test_the_text_needs_no_shard_and_no_torch(pack):
    for path in [*pack.glob("shard-*/*"), *pack.glob("shard-*.*")]:
        path.unlink()
    command = [sys.executable, "-X", "importtime", "-m", "streamdata", "info", pack]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    for expected in ("20 samples in 10 groups", "calm: 15 (75.0%)", "52.5% of all frames", "crop"):
        assert expected in done.stdout
    assert "\x1b" not in done.stdout
    assert "pyarrow" in done.stderr
    assert "torch" not in done.stderr


@pytest.mark.parametrize("count", [0, 6])
def test_every_kind_of_field_with_nan_or_no_samples(tmp_path, count):
    url = write_pack(tmp_path / "pack", count)
    assert facts_of(url)["samples"] == count
    assert "Ragged(dtype=int16)" in run("info", url).output


def test_version_4(url):
    write_version4(url, tracks := make_tracks(6))
    facts, labels = facts_of(url), np.concatenate([track["labels"] for track in tracks])
    assert (facts["format"], facts["shards"]) == ("muvap-asd-mmap 4", 2)
    assert facts["meta"]["speaking_ratio"]["share_of_frames"] == pytest.approx(labels.mean())


def test_skipped_samples_are_mentioned(tmp_path):
    def make(number):
        if number == 1:
            raise SampleError("it is broken")
        yield sd.Sample(str(number), {"x": [number]})

    summary = sd.build(range(3), make, {"x": sd.Array("int8")}, tmp_path / "pack", skip_bad=True)
    assert facts_of(tmp_path / "pack")["skipped_reports"] == [summary.report]
    assert "Samples were skipped" in run("info", tmp_path / "pack").output
