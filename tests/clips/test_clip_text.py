"""Tables and transcripts as people save them read the same as clean ones."""

import csv
import io

import numpy as np
import pytest

from tests.clips.files import RATE, column, noise, sound, write_files
from tests.sources.commands import assert_same, packed, refusal, rows, run

WORDS = 'Zoë\u2019s "café", at 5'
TABLE = [
    ["path", "start", "end", "text", "speaker"],
    ["talks/a.wav", 0.25, 0.75, WORDS, "007"],
    ["talks/a.wav", 1, 1.5, "=1+1", "008"],
    ["b.wav", "", "", "", "009"],
]


def table(body=TABLE, **dialect):
    file = io.StringIO()
    csv.writer(file, **{"lineterminator": "\n"} | dialect).writerows(body)
    return file.getvalue()


def with_times(*times):
    first, second = ([*TABLE[n][:1], *times[2 * n - 2 : 2 * n], *TABLE[n][3:]] for n in (1, 2))
    return [TABLE[0], first, second, TABLE[3]]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    files = {"talks/a.wav": sound(noise(0, 2)), "talks/a.txt": "all of it", "t.csv": table()}
    files |= {"b.wav": sound(noise(1)), "b.txt": "beside"}
    return write_files(tmp_path_factory.mktemp("clips"), files)


@pytest.fixture(scope="module")
def clean(root, tmp_path_factory):
    return packed("clips", root / "t.csv", tmp_path_factory.mktemp("clean"))


def test_a_table_of_excerpts(clean):
    texts = {"talks/a:0.250-0.750": WORDS, "talks/a:1.000-1.500": "=1+1", "b": "beside"}
    assert column(clean, "text") == texts
    assert list(column(clean, "speaker").values()) == ["007", "008", "009"]
    assert list(column(clean, "folder").values()) == ["talks", "talks", ""]
    np.testing.assert_array_equal(clean[0]["audio"], noise(0, 2)[RATE // 4 : 3 * RATE // 4])


SAVED = {
    "bom and crlf": table(lineterminator="\r\n").encode("utf-8-sig"),
    "old mac": table(lineterminator="\r"),
    "utf-16 with tabs": table(delimiter="\t").encode("utf-16"),
    "all quoted": table(delimiter="\t", quoting=csv.QUOTE_ALL),
    "accents apart": table().replace("ë", "e\u0308"),
    "cp1252": table().encode("cp1252"),
    "german": "Clips\n\n" + table(with_times("0,25", "0,75", 1, "1,5"), delimiter=";"),
    "clock times": table(with_times("0:00.25", "0:00:00,75", "00:01", "0:01.5")),
    "other names": table(
        [["File Name", "START_TIME", " End ", "Transcript", "Speaker"], *TABLE[1:]]
    ),
    "windows paths": table().replace("talks/", ".\\talks\\"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(root, clean, tmp_path, form):
    write_files(tmp_path, {"t.txt": SAVED[form]})
    assert_same(packed("clips", tmp_path / "t.txt", tmp_path / "pack", "--root", root), clean)


def test_ids_groups_and_paths_without_a_suffix(root, tmp_path):
    write_files(tmp_path, {"t.csv": "sample_id,path,group,folder\n01,talks/a,g,mine\n"})
    pack = packed("clips", tmp_path / "t.csv", tmp_path / "pack", "--root", root)
    meta = {"group": "g", "text": "all of it", "folder": "talks", "folder_table": "mine"}
    assert meta.items() <= rows(pack)["01"].items()


def test_a_missing_file_or_repeated_id_is_named_with_its_row(root, tmp_path):
    write_files(tmp_path, {"t.csv": "path,sample_id\nb.wav,b\ntalks/a,b\ngone.wav,c\n"})
    said = refusal("clips", tmp_path / "t.csv", tmp_path / "pack", "--root", root, "--dry-run")
    assert "gone.wav does not exist" in said and "row 3: this id is also in" in said


def test_a_transcript_reads_the_same_however_it_was_saved(tmp_path):
    lrs = f"Text:  {WORDS}\nConf:  4\n"
    saved = {
        "plain.txt": WORDS,
        "lines.lab": WORDS.replace(" at", "\r\n\r\n at") + " \r\n",
        "bom.txt": lrs.replace("\n", "\r\n").encode("utf-8-sig"),
        "mac.txt": "\r" + lrs.replace("\n", "\r"),
        "UTF16.TXT": lrs.upper().replace(WORDS.upper(), WORDS).encode("utf-16"),
        "windows.txt": lrs.encode("cp1252"),
        "cafe\u0301.txt": lrs.replace(":  ", ":\t").replace(" at", "\u00a0at"),
        "apart.txt": lrs.replace("ë", "e\u0308"),
        "list/x.TRANS.TXT": f"\r\nA-1\t{WORDS} \r\n".encode("utf-16"),
    }
    names = ["plain", "lines", "bom", "mac", "utf16", "windows", "caf\u00e9", "apart", "list/a-1"]
    root = write_files(tmp_path / "in", saved | {f"{name}.wav": sound(noise(0)) for name in names})
    said = run("clips", root, tmp_path / "pack").output
    assert "In 1 of 9 samples, the transcript is not Unicode" in said
    pack = packed("clips", root, tmp_path / "again")
    assert column(pack, "text") == dict.fromkeys(names, WORDS)


def test_case_tells_clips_apart_where_it_must(tmp_path):
    files = {"a.wav": sound(noise(0)), "A.wav": sound(noise(1)), "a.txt": "Привет".encode("cp1251")}
    root = write_files(tmp_path / "in", files)
    pack = packed("clips", root, tmp_path / "pack", "--encoding", "cp1251")
    assert column(pack, "text") == {"A": None, "a": "Привет"}


def test_grids_alignments_give_their_words(tmp_path):
    files = {
        "a.wav": sound(noise(0)),
        "a.align": "0 23750 sil\n23750 29500 bin\n29500 34000 blue\n",
    }
    pack = packed("clips", write_files(tmp_path / "in", files), tmp_path / "pack")
    assert column(pack, "text") == {"a": "bin blue"}
