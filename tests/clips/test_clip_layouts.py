"""Folders, tars and the layouts of known corpora."""

import gzip
import json

import fsspec
import numpy as np
import pytest

import streamdata as sd
from streamdata.sources import source
from tests.clips.files import RATE, column, noise, sound, write_files, write_tar
from tests.packs.writing import shard_times
from tests.sources.commands import assert_same, packed, refusal, rows, run, skipped


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def assert_sounds(pack, expected):
    assert list(rows(pack)) == list(expected)
    for key, samples in expected.items():
        np.testing.assert_array_equal(pack[key]["audio"], samples)


def test_lrs3(made, tmp_path):
    timings = "Conf:  4\n\nWORD\tSTART\tEND\tASDSCORE\nTHE\t0.1\t0.2\t8.1\n"
    files = {f"test/-a.b/0000{n}.mp4": made["copyable.mp4"] for n in (1, 2)}
    files["test/-a.b/00001.txt"] = f"Text:  THE WORDS\n{timings}"
    root = write_files(tmp_path / "in", files)
    said = run("clips", root, root / "pack").output
    assert "In 1 of 2 samples, there is no transcript" in said
    pack = sd.open(root / "pack")
    assert column(pack, "text") == {"test/-a.b/00001": "THE WORDS", "test/-a.b/00002": None}
    assert set(column(pack, "folder").values()) == {"test/-a.b"}


@pytest.fixture
def librispeech():
    files = {f"19/198/19-198-000{n}.flac": sound(noise(n), "flac") for n in range(2)}
    files["19/198/19-198.trans.txt"] = "19-198-0000 NORTHANGER ABBEY\n19-198-0001 IT'S 1803\n"
    return files | {"README.TXT": "A corpus."}


@pytest.mark.parametrize("form", ["folder", "s3", "tar.gz"])
def test_librispeech(librispeech, tmp_path, s3_url, form):
    place = write_files(tmp_path / "in", librispeech)
    if form == "s3":
        fsspec.filesystem("s3").put(str(place), place := s3_url, recursive=True)
    elif form == "tar.gz":
        write_tar(place := tmp_path / "dev.tar.gz", librispeech, "w:gz")
    pack = packed("clips", place, tmp_path / "pack")
    assert_sounds(pack, {f"19/198/19-198-000{n}": noise(n) for n in range(2)})
    assert list(column(pack, "text").values()) == ["NORTHANGER ABBEY", "IT'S 1803"]


def test_auto_avsr_from_its_table_or_its_folder(made, tmp_path):
    key = "lrs3/lrs3_video_seg16s/test/a/1"
    files = {f"{key}.mp4": made["silent.mp4"], f"{key}.wav": sound(noise(0, 4))}
    files["lrs3/lrs3_text_seg16s/test/a/1.txt"] = "THE WORDS"
    files["labels/test.csv"] = f"lrs3,{key[5:]}.mp4,100.0,12 345\n"
    root = write_files(tmp_path / "in", files)
    for number, place in enumerate([root, root / "labels/test.csv"]):
        pack = packed("clips", place, tmp_path / f"pack{number}")
        assert_sounds(pack, {key: noise(0, 4)})
        assert column(pack, "text") == {key: "THE WORDS"}
    assert (column(pack, "token_ids"), column(pack, "frames")) == ({key: "12 345"}, {key: 100})


@pytest.mark.parametrize(
    "sentences",
    [
        ['"It opens here', "and goes on", 'and closes there."'],
        ['"Quoted whole."', "Plain", "Plain, too"],
        ['He said "no".', '"Yes," she said, "yes."', "NA"],
    ],
)
def test_common_voice_keeps_its_quotation_marks(tmp_path, sentences):
    lines = [f"c{n}\tcv_{n}.mp3\t{text}\t2\t\n" for n, text in enumerate(sentences)]
    files = {f"clips/cv_{n}.mp3": sound(noise(n), "mp3") for n in range(3)}
    files["train.tsv"] = "client_id\tpath\tsentence\tup_votes\tage\n" + "".join(lines)
    root = write_files(tmp_path / "in", files)
    pack = packed("clips", root / "train.tsv", tmp_path / "pack")
    assert column(pack, "text") == {f"cv_{n}": text for n, text in enumerate(sentences)}
    assert column(pack, "up_votes")["cv_0"] == 2
    assert_same(packed("clips", root, tmp_path / "by_folder"), pack)
    write_files(root, {"test.tsv": files["train.tsv"]})
    assert "has the tables test.tsv, train.tsv" in refusal("clips", root, tmp_path / "no")


def test_nemo(tmp_path):
    long, short = noise(0, 3), noise(1, 1.004)
    root = write_files(tmp_path, {"data/a/long.wav": sound(long), "data/b/short.wav": sound(short)})
    records = [
        {"audio_filepath": f"{root}/data/a/long.wav", "duration": 1, "text": "one"},
        {"audio_filepath": f"{root}/data/b/short.wav", "duration": 1.0, "text": "all"},
        {"audio_filepath": f"{root}/data/a/long.wav", "duration": 0.5, "offset": 2, "text": "two"},
    ]
    write_files(root, {"lists/train.json": json_lines(records)})
    pack = packed("clips", root / "lists/train.json", tmp_path / "pack")
    later = long[2 * RATE :][: RATE // 2]
    assert_sounds(pack, {"a/long": long[:RATE], "a/long:2.000-2.500": later, "b/short": short})
    assert list(column(pack, "text").values()) == ["one", "two", "all"]


def test_lhotse(tmp_path):
    call, apart = noise(0, 2, (2,)), noise(1, 2)

    def recording(name, *sources, kind="file", **more):
        listed = [{"type": kind, "channels": channels, "source": s} for s, channels in sources]
        return {"id": name, "sources": listed, "sampling_rate": RATE, "duration": 2.0} | more

    def supervision(name, recording, channel):
        record = {"id": name, "recording_id": recording, "start": 0.5, "duration": 1}
        return record | {"channel": channel, "text": f"said {name}", "speaker": "007"}

    recordings = [
        recording("r", ("wav/call.wav", [0, 1]), ("wav/apart.wav", [2])),
        recording("piped", ("sph2pipe a.sph", [0]), kind="command"),
        recording("fast", ("wav/apart.wav", [0]), transforms=[{"name": "Speed"}]),
    ]
    supervisions = [supervision(f"s{channel}", "r", channel) for channel in range(3)]
    supervisions += [supervision(name, name, 0) for name in ("piped", "fast", "gone")]
    files = {"wav/call.wav": sound(call), "wav/apart.wav": sound(apart)}
    for kind, records in {"recordings": recordings, "supervisions": supervisions}.items():
        files[f"lists/x_{kind}_dev.jsonl.gz"] = gzip.compress(json_lines(records).encode())
    lists = write_files(tmp_path, files) / "lists"
    part = slice(RATE // 2, 3 * RATE // 2)
    for number, place in enumerate([lists, *sorted(lists.iterdir())]):
        pack = packed("clips", place, tmp_path / f"pack{number}", "--skip-bad")
        assert_sounds(pack, {"s0": call[part, 0], "s1": call[part, 1], "s2": apart[part]})
    assert {"text": "said s1", "speaker": "007", "group": "r"}.items() <= rows(pack)["s1"].items()
    piped, fast, gone = skipped(tmp_path / "pack0")
    assert "'command'" in piped and "transform Speed" in fast and "no recording 'gone'" in gone

    (lists / "x_recordings_dev.jsonl.gz").unlink()
    assert "Put the recordings beside it" in refusal("clips", lists, tmp_path / "no")
    write_files(tmp_path, {"all.jsonl": json_lines([recording("r", ("wav/apart.wav", [0]))])})
    assert_sounds(packed("clips", tmp_path / "all.jsonl", tmp_path / "whole"), {"r": apart})


def test_tars_read_as_the_same_files_do_outside(made, tmp_path, s3_url):
    first = {"a/1.mp4": made["copyable.mp4"], "a/2.mpg": made["old.mpg"], "a/1.txt": "one"}
    second = {"b/1.mp4": made["silent.mp4"], "b/1.flac": made["sound.flac"], "b/._1.mp4": "stub"}
    expected = packed("clips", write_files(tmp_path / "in", first | second), tmp_path / "pack")
    for number, files in enumerate([first, second]):
        write_tar(tmp_path / f"tars/{number}.tar", files)
    fsspec.filesystem("s3").put(str(tmp_path / "tars"), s3_url, recursive=True)
    assert_same(packed("clips", tmp_path / "tars", tmp_path / "local"), expected)
    assert_same(packed("clips", s3_url + "/{0..1}.tar", tmp_path / "remote"), expected)


def test_a_tars_json_and_class_go_to_meta_and_shared_keys_stay_apart(tmp_path):
    for number in range(2):
        note = json.dumps({"Caption": f"é{number}", "group": "g", "tags": ["x"]})
        files = {"0.audio.wav": sound(noise(number)), "0.json": note, "0.cls": "7", "0.pyd": "x"}
        write_tar(tmp_path / f"tars/{number}.tar", files)
    pack = packed("clips", tmp_path / "tars", tmp_path / "pack")
    assert_sounds(pack, {"0.tar/0": noise(0), "1.tar/0": noise(1)})
    meta = {"text": "é1", "group_table": "g", "tags": '["x"]', "cls": 7}
    assert meta.items() <= rows(pack)["1.tar/0"].items()
    batch = next(iter(sd.Stream(pack, sd.Config(window="0.05s", frame_budget="0.1s"))))
    assert batch["audio"].shape == (2, RATE // 20)


@pytest.mark.slow
def test_a_stopped_run_goes_on_and_workers_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_UNIT_BYTES", (1, 1))
    root = write_files(tmp_path / "in", {f"{n}.wav": sound(noise(n)) for n in range(4)})
    expected = packed("clips", root, tmp_path / "whole", "--workers", 2)
    write_files(root, {"3.wav": "damaged"})
    assert "3.wav is damaged" in refusal("clips", root, tmp_path / "pack")
    finished = shard_times(tmp_path / "pack")
    write_files(root, {"3.wav": sound(noise(3))})
    assert_same(packed("clips", root, tmp_path / "pack"), expected)
    assert len(finished) == 3 and shard_times(tmp_path / "pack").items() >= finished.items()


def test_a_source_that_is_wrong_says_what_is_expected(tmp_path):
    files = {"a.wav": sound(noise(0)), "list.txt": "one\ntwo\n", "metadata.csv": "name,text\na,b\n"}
    root, out = write_files(tmp_path / "in", files), tmp_path / "pack"
    assert "is missing, or has no video or sound files" in refusal("clips", root / "none", out)
    assert "is one clip" in refusal("clips", root / "a.wav", out)
    assert "has no column path" in refusal("clips", root / "list.txt", out)
    assert "has no column path; its header has name, text" in refusal(
        "clips", root / "metadata.csv", out
    )
    assert "--root is for" in refusal("clips", root, out, "--root", root)
    (root / "list.txt").unlink()
    assert "metadata.csv holds labels" in refusal("clips", root, out)
