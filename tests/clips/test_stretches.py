"""A long listing is packed as it comes, and gives the pack that listing it whole would."""

import fsspec
import pytest

import streamdata as sd
from streamdata.packs.integrity.verifying import verify
from streamdata.packs.writing import index_files
from streamdata.sources import source
from streamdata.sources.corpora.clips import stretches
from streamdata.sources.readers.paths import SourcePath
from tests.clips.files import noise, sound, write_files, write_tar
from tests.packs.writing import assert_same_samples, shard_times
from tests.sources.commands import packed, refusal, run

WHOLE = "Listing the whole source first"
NAMES = [f"{speaker}/{speaker}{n}" for speaker in "abcd" for n in range(3)]
WAVES = {f"{name}.wav": sound(noise(n)) for n, name in enumerate(NAMES)}
TEXTS = {f"{name}.txt": f"words of {name}" for name in NAMES}
TURN = "SPEAKER {} 1 0.0 0.01 <NA> <NA> ana <NA> <NA>\n"


def lines(names):
    return "".join(f"{name[2:]} words of {name}\n" for name in names)


def flat(files):
    return {name[2:]: content for name, content in files.items()}


@pytest.fixture
def both(tmp_path, monkeypatch):
    """Packs a source whole and in stretches, and tells whether the latter went through."""

    def pack(place, *options):
        whole = run("clips", place, tmp_path / "whole", *options).output
        monkeypatch.setattr(stretches, "STRETCH_FILES", 3)
        said = run("clips", place, tmp_path / "pack", *options).output
        assert_same_samples(sd.open(tmp_path / "pack"), sd.open(tmp_path / "whole"))
        assert said.partition("Files not used")[2] == whole.partition("Files not used")[2]
        return WHOLE not in said

    return pack


@pytest.mark.parametrize(
    "files",
    [
        WAVES | TEXTS | {"README.txt": "A corpus.", "d/d2.npy": "", "b/b1.info.json": "{}"},
        flat(WAVES | TEXTS),
        WAVES | {f"{s}/{s}.trans.txt": lines(n for n in NAMES if n[0] == s) for s in "abcd"},
        {f"{n[0]}/{n[-3:]}/{n[2:]}": content for n, content in (WAVES | TEXTS).items()},
        WAVES | {"a/a0.rttm": TURN.format("a0")},
    ],
    ids=["beside", "flat", "a list in each folder", "twins in each folder", "turns at first"],
)
def test_stretches_that_stand_alone(both, tmp_path, files):
    assert both(write_files(tmp_path / "in", files))


@pytest.mark.parametrize(
    "more",
    [
        {f"txt/{name}": text for name, text in TEXTS.items()},
        {"All.trans.txt": lines(NAMES)},
        {"text": lines(NAMES)},
        {"d/d2.rttm": TURN.format("d2")},
        {"d/d2.txt": "words"},
        {"wav.scp": "".join(f"{name[2:]} {name}.wav\n" for name in NAMES[:2])},
    ],
    ids=["twin", "first list", "last list", "late turns", "late text", "table"],
)
def test_labels_that_reach_further_are_not_lost(both, tmp_path, more):
    assert not both(write_files(tmp_path / "in", WAVES | more))


def test_a_late_video_and_its_sound_are_not_lost(both, made, tmp_path):
    files = flat(WAVES) | {"Z.wav": WAVES["a/a0.wav"], "z.mp4": made["copyable.mp4"]}
    assert not both(write_files(tmp_path / "in", files), "--skip-bad")


@pytest.mark.parametrize("shared_keys", [False, True])
def test_tars(both, tmp_path, shared_keys):
    (tmp_path / "in").mkdir()
    for speaker in "abcd":
        own = {n: content for n, content in sorted((WAVES | TEXTS).items()) if n[0] == speaker}
        write_tar(tmp_path / f"in/{speaker}.tar", {n[3 * shared_keys :]: c for n, c in own.items()})
    assert both(tmp_path / "in") != shared_keys


def test_media_in_place_with_an_index_of_several_files(made, tmp_path, monkeypatch):
    root = write_files(tmp_path / "in", {f"{name}.mp4": made["copyable.mp4"] for name in NAMES})
    whole = packed("clips", root, tmp_path / "whole", "--in-place")
    monkeypatch.setattr(stretches, "STRETCH_FILES", 3)
    monkeypatch.setattr(index_files, "PART_ROWS", 5)
    pack = packed("clips", root, tmp_path / "pack", "--in-place")
    assert len(pack.manifest.index_files) == 3
    assert_same_samples(pack, whole)
    assert verify(pack.url, allow_external=True).damage == []


def test_a_bucket(both, tmp_path, s3_url):
    fsspec.filesystem("s3").put(str(write_files(tmp_path / "in", WAVES)), s3_url, recursive=True)
    assert both(s3_url)


@pytest.fixture
def short(monkeypatch):
    """Tiny stretches and units, and no listing ahead."""
    monkeypatch.setattr(stretches, "STRETCH_FILES", 2)
    monkeypatch.setattr(stretches, "_HEAD_START", 1e6)
    monkeypatch.setattr(source, "_UNIT_BYTES", (1, 1))


def test_shards_are_written_before_the_listing_ends(short, tmp_path, monkeypatch):
    listing, written, out = SourcePath.listing, {}, tmp_path / "pack"

    def watched(place):
        for path in listing(place):
            written[path] = len(shard_times(out))
            yield path

    monkeypatch.setattr(SourcePath, "listing", watched)
    run("clips", write_files(tmp_path / "in", WAVES), out, "--workers", 1)
    assert written["a/a0.wav"] == 0 < written["d/d2.wav"] < len(sd.open(out)) == 12


@pytest.mark.parametrize("more", [{}, {"text": lines(NAMES)}], ids=["in stretches", "whole"])
def test_a_stopped_job_keeps_its_shards(short, tmp_path, more):
    root, out = write_files(tmp_path / "in", WAVES | more | {"d/d1.wav": "x"}), tmp_path / "pack"
    assert "d/d1" in refusal("clips", root, out, "--workers", 1)
    before = shard_times(out)
    write_files(root, {"d/d1.wav": WAVES["d/d1.wav"]})
    run("clips", root, out, "--workers", 1)
    assert len(before) == 10 and shard_times(out).items() >= before.items()
    assert len(sd.open(out)) == 12
