"""Labels beside clips are read, or the job is refused. The other files are accounted for."""

import io
import json

import numpy as np
import pytest
import soundfile

from streamdata.sources.corpora.clips.clip_folders import rows_among
from streamdata.sources.corpora.clips.clip_format import ClipFormat
from streamdata.sources.corpora.clips.folders import Folders
from streamdata.sources.readers.paths import SourcePath
from tests.clips.files import RATE, column, noise, sound, write_files, write_tar
from tests.sources.commands import packed, refusal, rows, run

WAV, WORDS = sound(noise(0, 1)), "Zoë said so"
LAYOUTS = {
    "libritts": {"a.wav": WAV, "a.normalized.txt": WORDS, "a.original.txt": "Z. said so"},
    "mls": {"train/audio/7/1/a.flac": WAV, "train/transcripts.txt": f"b\tno\na\t{WORDS}\n"},
    "aishell": {"wav/dev/S1/a.wav": WAV, "transcript/aishell_transcript.txt": f"a {WORDS}\n"},
    "vctk": {"wav48_trimmed/p1/a_mic1.flac": WAV, "txt/p1/a.txt": WORDS, "txt/p2/a.txt": "no"},
    "grid": {"s1/a.wav": WAV, "s1/align/a.align": "0 1 sil\n1 2 Zoë\n2 3 said\n3 4 so\n"},
    "by path": {"x/a.wav": WAV, "transcripts.txt": f"y/a.wav no\nx/a.wav {WORDS}\n"},
    "with its suffix": {"a.wav": WAV, "a.wav.txt": WORDS},
    "json": {"a.wav": WAV, "a.json": json.dumps({"caption": WORDS})},
    "saved on Windows": {"a.wav": WAV, "A.JSON": f'{{"Text": "{WORDS}"}}\r\n'.encode("utf-16")},
    "json without": {"a.wav": WAV, "a.json": '{"text": null}', "transcripts.txt": f"a {WORDS}"},
}


def pack_of(tmp_path, files, *options):
    return packed("clips", write_files(tmp_path / "in", files), tmp_path / "pack", *options)


@pytest.mark.parametrize("in_tar", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_text_is_found(tmp_path, layout, in_tar):
    if in_tar:
        write_tar(tmp_path / "in/0.tar", LAYOUTS[layout])
    pack = pack_of(tmp_path, {} if in_tar else LAYOUTS[layout])
    assert pack.index["text"].to_pylist() == [WORDS]


def test_a_name_in_a_list_that_may_mean_two_clips_is_refused(tmp_path):
    files = {"x/a.wav": WAV, "y/a.wav": WAV, "transcripts.txt": "a words"}
    assert "may also mean" in refusal("clips", write_files(tmp_path / "in", files), tmp_path / "p")


def test_timit(tmp_path):
    soundfile.write(sphere := io.BytesIO(), noise(0, 2), 16_000, format="NIST")
    files = {
        "WAV": sphere.getvalue(),
        "TXT": "0 16000 She had.\n",
        "PHN": "0 800 h#\n800 4000 sh\n",
    }
    files["WRD"] = "800 8000 she\n8000 12000 had\n"
    pack = pack_of(tmp_path, {f"DR1/FCJF0/SA1.{end}": data for end, data in files.items()})
    meta = pack.meta("DR1/FCJF0/SA1")
    assert (meta["text"], json.loads(meta["phones_texts"])) == ("She had.", ["h#", "sh"])
    assert pack[0]["words"]["intervals"].tolist() == [[0.05, 0.5], [0.5, 0.75]]


def test_voxcelebs_boxes_are_no_text(tmp_path):
    pack = pack_of(
        tmp_path, {"wav/id1/a.wav": WAV, "txt/id1/a.txt": "Identity : \tid00012\nFRAME X"}
    )
    assert column(pack, "text") == {"wav/id1/a": None}


def test_wespeakers_keys_end_at_the_last_dot(tmp_path):
    keys = {"id1/v/1.wav": "id1", "sp0.9-a": "x", "sp0.9-b": "y"}
    members = {f"{key}.spk": who for key, who in keys.items()} | {f"{k}.wav": WAV for k in keys}
    write_tar(tmp_path / "in/shards_0.tar", members)
    assert column(pack_of(tmp_path, {}), "speaker") == keys


KALDI = {
    "wav/r.wav": sound(noise(0, 1, (2,))),
    "data/train/wav.scp": "rec sph2pipe -f wav -p -c 2 wav/r.wav |\n",
    "data/train/segments": "u1 rec 0.25 0.5\nu2 rec 0.5 -1\n",
    "data/train/text": f"u1 {WORDS}\nu2\n",
    "data/train/utt2spk": "u1 007\nu2 007\n",
    "data/train/spk2gender": "007 f\n",
    "data/train/split2/1/wav.scp": "rec wav/r.wav\n",
}


@pytest.mark.parametrize("source", [".", "data/train", "data/train/wav.scp"])
def test_kaldi(tmp_path, source):
    pack = packed("clips", write_files(tmp_path / "in", KALDI) / source, tmp_path / "pack")
    found = {
        name: [row[k] for k in ("text", "speaker", "gender")] for name, row in rows(pack).items()
    }
    assert found == {"u1": [WORDS, "007", "f"], "u2": ["", "007", "f"]}
    np.testing.assert_array_equal(pack[0]["audio"], noise(0, 1, (2,))[RATE // 4 : RATE // 2, 1])
    assert len(pack[1]["audio"]) == RATE // 2


@pytest.mark.parametrize("command", ["touch {} |", "cat wav/r.wav; touch {} |", "cat `touch {}` |"])
def test_a_command_is_never_run(tmp_path, command):
    files = KALDI | {"data/train/wav.scp": "rec " + command.format(tmp_path / "ran")}
    assert "never run" in refusal("clips", write_files(tmp_path / "in", files), tmp_path / "pack")
    assert not (tmp_path / "ran").exists()


LOST = {
    "labels.csv": "id,label\nclip_1,dog\n",
    "meta/list.json": '[{"file": "x/clip_1.wav", "label": "dog"}]',
    "clip_1.ctm": "clip_1 1 0.1 0.2 dog\n",
    "clip_1_subs.srt": "1\n00:00:00,000 --> 00:00:01,000\ndog\n",
    "other.rttm": "SPEAKER other 1 0 1 <NA> <NA> ana <NA> <NA>\n",
    "said/clip_1.txt": "dog",
    "transcript.txt": "dog",
}


@pytest.mark.parametrize("name", LOST)
def test_labels_that_would_be_lost_refuse_the_job_until_they_are_ignored(tmp_path, name):
    root = write_files(tmp_path / "in", {"clip_1.wav": WAV, name: LOST[name]})
    for options in (["--dry-run"], ["--skip-bad"]):
        message = refusal("clips", root, tmp_path / "pack", *options)
        assert f"{name} holds labels" in message
    assert len(packed("clips", root, tmp_path / "pack", "--ignore", message.split("'")[-2])) == 1


def test_the_account_counts_other_files_and_members_by_suffix(tmp_path):
    write_tar(tmp_path / "in/0.tar", {"a.wav": WAV, "a.npy": "", "b.wav": WAV, "b.npy": ""})
    files = {"README": "a.wav is a dog", "MD5SUMS": f"{'0f' * 16}  a.wav", "all.txt": "a.wav\n"}
    root = write_files(tmp_path / "in", files | {"trials.txt": "1 a.wav b.wav", "x.pdf": ""})
    account = [
        "Files not used:",
        "  2 with no suffix, such as 'MD5SUMS'",
        "  2 .npy, such as 'a.npy'",
        "  2 .txt, such as 'all.txt'",
        "  1 .pdf: 'x.pdf'",
    ]
    for options in (["--dry-run"], []):
        assert run("clips", root, root / "pack", *options).stdout.splitlines()[-5:] == account


def test_a_table_accounts_for_the_folders_of_its_files(tmp_path):
    files = {"t.csv": "path,text\nx/a.wav,hi\n", "x/a.wav": WAV, "x/b.wav": WAV}
    output = run("clips", write_files(tmp_path, files) / "t.csv", tmp_path / "pack").stdout
    assert output.endswith("Files not used:\n  1 .wav: 'b.wav'\n")


def test_a_row_without_text_takes_the_json_beside_it_and_keeps_its_own_cells(tmp_path):
    files = {"t.csv": "path,label\na.wav,dog\n", "a.wav": WAV}
    write_files(tmp_path, files | {"a.json": '{"caption": "a bark", "label": "cat"}'})
    meta = packed("clips", tmp_path / "t.csv", tmp_path / "pack").meta("a")
    assert (meta["text"], meta["label"]) == ("a bark", "dog")


def test_a_folder_is_paired_without_listing_the_others(tmp_path):
    files = {"wav/x/a.wav": WAV, "txt/x/a.txt": WORDS, "wav/y/b.wav": WAV, "txt/y/b.txt": "no"}
    root, asked = SourcePath.at(write_files(tmp_path, files)), []
    folders = Folders(root, lambda name: asked.append(name) or Folders.below(root).entries(name))
    first = folders.entries("wav/x").files
    ((_, _, make),) = rows_among(first, folders, ClipFormat(), first)
    assert [file.path for file in make().notes] == ["txt/x/a.txt"]
    assert sorted(asked) == ["", "txt", "txt/wav/x", "txt/x", "wav", "wav/x"]
