"""Tables as corpora ship them: with media in cells or in tars, in many parts, or from Lhotse."""

import gzip
import io
import json

import fsspec
import lhotse
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from streamdata.sources.readers import media_cells
from tests.clips.files import RATE, column, noise, sound, write_files, write_tar
from tests.clips.test_clip_layouts import assert_sounds, json_lines
from tests.sources.commands import assert_same, packed, refusal, rows, run, skipped


def write_parquet(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def test_hugging_faces_parquet_files(tmp_path, s3_url):
    for part in range(2):
        numbers = range(3 * part, 3 * part + 3)
        columns = {
            "file": [f"/home/uploader/{n}.flac" for n in numbers],
            "audio": [{"bytes": sound(noise(n), "flac"), "path": f"{n}.flac"} for n in numbers],
            "sentence": [f"said {n}" for n in numbers],
        }
        write_parquet(tmp_path / f"in/data/train-{part}.parquet", columns, row_group_size=2)
    pack = packed("clips", tmp_path / "in", tmp_path / "pack")
    assert_sounds(pack, {str(n): noise(n) for n in range(6)})
    assert {"text": "said 4", "table": "train-1.parquet"}.items() <= rows(pack)["4"].items()
    fsspec.filesystem("s3").put(str(tmp_path / "in/data"), s3_url, recursive=True)
    for number, pattern in enumerate(
        [f"{tmp_path}/in/*/train-?.parquet", s3_url + "/train-{0..1}.*"]
    ):
        assert_same(packed("clips", pattern, tmp_path / f"pack{number}"), pack)
    assert "No file matches" in refusal("clips", tmp_path / "in/dev-*", tmp_path / "no")


def test_cells_without_names_and_cells_without_bytes(tmp_path):
    cells = [sound(noise(0)), b"\0damaged", sound(noise(1))]
    columns = {"blob": cells, "who": [b"ana"] * 3, "start": [0.05, None, None]}
    columns |= {"file": ["/gone/a.wav"] * 3, "more": [[{"bytes": cells[0]}]] * 3}
    place = write_parquet(tmp_path / "t.parquet", columns)
    assert "t.parquet, row 2, is damaged" in refusal("clips", place, tmp_path / "a", "--dry-run")
    pack = packed("clips", place, tmp_path / "a", "--skip-bad", "--in-place")
    assert_sounds(pack, {"t/1:0.050-": noise(0)[RATE // 20 :], "t/3": noise(1)})
    assert rows(pack)["t/3"]["who"] == "ana" and "more" not in pack.index.column_names

    write_files(tmp_path, {f"{n}.wav": sound(noise(n)) for n in (1, 2)})
    cells = [{"bytes": None if n else sound(noise(0)), "path": f"{n}.wav"} for n in range(3)]
    write_parquet(place, {"audio": cells}, row_group_size=2)
    assert_sounds(packed("clips", place, tmp_path / "b"), {str(n): noise(n) for n in range(3)})


def test_pictures_in_cells(tmp_path):
    Image.new("RGB", (16, 16), "red").save(png := io.BytesIO(), "png")
    columns = {"image": [{"bytes": png.getvalue(), "path": None}], "label": [3]}
    pack = packed("clips", write_parquet(tmp_path / "t.parquet", columns), tmp_path / "pack")
    np.testing.assert_allclose(pack["t/1"]["video"][0, 8, 8], [255, 0, 0], atol=6)


def test_a_large_row_group_is_never_held_whole(tmp_path, monkeypatch):
    cells = [{"bytes": sound(noise(n, 4)), "path": None} for n in range(64)]
    options = {"write_batch_size": 1, "data_page_size": 1, "use_dictionary": False}
    place = write_parquet(tmp_path / "t.parquet", {"audio": cells}, **options)
    monkeypatch.setattr(media_cells, "_BUFFER_BYTES", 1 << 16)
    usual = pa.default_memory_pool()
    held, read, before = [], media_cells._Cursor.read, usual.bytes_allocated()

    def watched(*arguments):
        value = read(*arguments)
        held.append(usual.bytes_allocated() - before)
        return value

    monkeypatch.setattr(media_cells._Cursor, "read", watched)
    assert len(packed("clips", place, tmp_path / "pack")) == 64
    assert 0 < max(held) < place.stat().st_size / 4


def test_tables_in_several_folders_keep_their_own_files(tmp_path):
    for number, (split, label) in enumerate([("test", "unknown"), ("train", 3)]):
        files = {"metadata.csv": f"file_name,label\na.wav,{label}\n", "a.wav": sound(noise(number))}
        write_files(tmp_path / "in" / split, files)
    pack = packed("clips", tmp_path / "in/*/metadata.csv", tmp_path / "pack")
    assert_sounds(pack, {"test/a": noise(0), "train/a": noise(1)})
    assert column(pack, "label") == {"test/a": "unknown", "train/a": "3"}


def test_ljspeech_from_its_table_or_its_folder(tmp_path):
    text = 'LJ1|"In 1850, he|"In eighteen fifty, he\nLJ2|Stop.|Stop.\nLJ3|said."|said."\n'
    files = {f"wavs/LJ{n}.wav": sound(noise(n)) for n in (1, 2, 3)}
    root = write_files(tmp_path / "in", files | {"metadata.csv": text})
    pack = packed("clips", root / "metadata.csv", tmp_path / "pack")
    assert_sounds(pack, {f"LJ{n}": noise(n) for n in (1, 2, 3)})
    assert list(column(pack, "text").values()) == ['"In 1850, he', "Stop.", 'said."']
    assert column(pack, "normalized_text")["LJ1"] == '"In eighteen fifty, he'
    assert_same(packed("clips", root, tmp_path / "by_folder"), pack)


def test_files_in_two_folders_alike_or_in_none_need_a_root(tmp_path):
    files = {f"in/{name}/a.wav": sound(noise(n)) for n, name in enumerate(["clean", "noisy"])}
    write_files(tmp_path, files | {"in/t.csv": "a.wav 1", "in/u.csv": "b.wav 1"})
    arguments = "clips", tmp_path / "in/t.csv", tmp_path / "pack"
    assert "may be those in clean, noisy. Choose with --root" in refusal(*arguments)
    assert "Give their folder with --root" in refusal("clips", tmp_path / "in/u.csv", arguments[2])
    assert_sounds(packed(*arguments, "--root", tmp_path / "in/noisy"), {"a": noise(1)})


def test_nemos_tarred_sets(tmp_path):
    write_tar(tmp_path / "in/audio_0.tar", {"_d_a.wav": sound(noise(0, 2))})
    write_tar(tmp_path / "in/audio_1.tar", {"_d_b.flac": sound(noise(1), "flac"), "x.wav": "x"})
    records = [
        {"audio_filepath": "_d_a.wav", "offset": 0, "duration": 1, "text": "one", "shard_id": 0},
        {"audio_filepath": "_d_a-sub1.wav", "offset": 1, "duration": 1, "shard_id": 0},
        {"audio_filepath": "_d_b.wav", "duration": 0.1, "text": "three", "shard_id": 1},
    ]
    files = {"tarred_audio_manifest.json": json_lines(records)}
    files["sharded_manifests/manifest_0.json"] = json_lines(records[:2])
    files["sharded_manifests/manifest_1.json"] = json_lines(records[2:])
    root = write_files(tmp_path / "in", files)
    first, second = np.split(noise(0, 2), 2)
    for number, place in enumerate([root, root / "sharded_manifests/manifest_{0..1}.json"]):
        pack = packed("clips", place, tmp_path / f"pack{number}")
        assert_sounds(
            pack, {"_d_a:0.000-1.000": first, "_d_a:1.000-2.000": second, "_d_b": noise(1)}
        )
        assert list(column(pack, "text").values()) == ["one", None, "three"]
    assert "x.wav" in run("clips", root, tmp_path / "no", "--dry-run").output


@pytest.mark.parametrize("form", ["{}/{}", "{}:{}", "{}#{}", "tar://{1}::{0}"])
def test_a_row_names_a_member_of_a_tar(tmp_path, form):
    write_tar(tmp_path / "0.tar", {"d/a.wav": sound(noise(0))})
    write_tar(tmp_path / "1.tar.gz", {"d/a.wav": sound(noise(1))}, "w:gz")
    names = [("0.tar", "d/a.wav"), ("1.tar.gz", "d/a.wav"), ("0.tar", "d/gone.wav")]
    write_files(tmp_path, {"t.csv": "\n".join(["path", *(form.format(*one) for one in names)])})
    pack = packed("clips", tmp_path / "t.csv", tmp_path / "pack", "--skip-bad")
    assert_sounds(pack, {"0.tar/d/a": noise(0), "1.tar.gz/d/a": noise(1)})
    assert "'d/gone.wav' is not in" in skipped(tmp_path / "pack")[0]


def test_the_root_may_be_tars_and_a_name_in_two_is_refused(tmp_path):
    for number in range(2):
        files = {f"part/{number}.wav": sound(noise(number)), "twin.wav": sound(noise(9))}
        write_tar(tmp_path / f"far/away/{number}.tar", files)
    place = write_files(tmp_path, {"t.csv": "path\n0.wav\n1\ntwin.wav"}) / "t.csv"
    root = tmp_path / "far/away/{0..1}.tar"
    pack = packed("clips", place, tmp_path / "pack", "--root", root, "--skip-bad")
    assert_sounds(pack, {"part/0": noise(0), "part/1": noise(1)})
    assert "it may be twin.wav in" in skipped(tmp_path / "pack")[0]


CALL = noise(0, 4, (2,))


@pytest.fixture
def cuts(tmp_path):
    recording = lhotse.Recording.from_file(write_files(tmp_path, {"r.wav": sound(CALL)}) / "r.wav")
    turns = [
        lhotse.SupervisionSegment(f"s{n}", "r", 1 + n, 1, n, text, speaker=text[0], custom={"k": n})
        for n, text in enumerate(["one", "two"])
    ]
    sets = lhotse.RecordingSet.from_recordings([recording]), lhotse.SupervisionSet(turns)
    return lhotse.CutSet.from_manifests(*sets).to_eager()


@pytest.mark.parametrize("form", ["cuts", "padded", "shar"])
def test_lhotses_cuts_and_shar(cuts, tmp_path, form):
    cuts = cuts.trim_to_supervisions(keep_overlapping=False).to_eager()
    for cut in cuts:
        cut.tag = f"of {cut.id}"
    (place := tmp_path / "in").mkdir()
    if form == "shar":
        cuts.to_shar(place, fields={"recording": "flac", "tag": "jsonl"}, shard_size=1)
    else:
        cuts = cuts.pad(duration=3, preserve_id=True) if form == "padded" else cuts
        cuts.to_file(place / "x_cuts_dev.jsonl.gz")
    pack = packed("clips", place, tmp_path / "pack")
    assert_sounds(pack, {f"s{n}": CALL[(1 + n) * RATE :][:RATE, n] for n in range(2)})
    meta = {"text": "two", "speaker": "t", "k": 1, "tag": "of s1", "group": "r"}
    assert meta.items() <= rows(pack)["s1"].items() and list(pack.schema) == ["audio"]


def test_shar_finds_a_cuts_sound_by_its_id_alone(cuts, tmp_path):
    (place := tmp_path / "in").mkdir()
    first = cuts.trim_to_supervisions(keep_overlapping=False).to_eager().subset(first=1)
    first.to_shar(place, fields={"recording": "flac"}, shard_size=1)
    bare = json.dumps({"id": "s0", "supervisions": [{"id": "s0", "text": "one"}]})
    (place / "cuts.000000.jsonl.gz").write_bytes(gzip.compress(bare.encode()))
    pack = packed("clips", place, tmp_path / "pack")
    assert_sounds(pack, {"s0": CALL[RATE:][:RATE, 0]})
    assert rows(pack)["s0"]["text"] == "one"


def test_a_cut_keeps_the_times_of_several_supervisions_and_a_changed_one_is_bad(cuts, tmp_path):
    cut = cuts[0].truncate(offset=0.5, duration=3, preserve_id=True)
    others = [cut.perturb_speed(1.1), cut.mix(cut)]
    lhotse.CutSet([cut, *others]).to_file(tmp_path / "cuts.jsonl")
    pack = packed("clips", tmp_path / "cuts.jsonl", tmp_path / "pack", "--skip-bad")
    assert pack[cut.id]["supervisions"]["intervals"].tolist() == [[0.5, 1.5], [1.5, 2.5]]
    row = rows(pack)[cut.id]
    assert row["text"] == "one two" and json.loads(row["supervisions_labels"]) == ["o", "t"]
    fast, mixed = skipped(tmp_path / "pack")
    assert "transform Speed" in fast and "a mix of cuts" in mixed
