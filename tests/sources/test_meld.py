import json

import fsspec
import numpy as np
import pytest

from tests.sources.commands import assert_same, packed, refusal, rows, run, skipped
from tests.sources.corpora import ffmpeg, make_meld, write_csv, write_wav

HEADER = ["Utterance", "Speaker", "Emotion", "Dialogue_ID", "Utterance_ID"]


@pytest.mark.parametrize("listed", [False, True])
def test_both_layouts_give_the_channel_mean_and_the_labels(tmp_path, listed):
    written = make_meld(tmp_path / "meld" / ("data" if listed else ""), listed=listed)
    pack = packed("meld", tmp_path / "meld", tmp_path / "pack")
    assert list(index := rows(pack)) == list(written)
    for name, utterance in written.items():
        np.testing.assert_array_equal(pack[name]["audio"], utterance.pop("audio"))
        assert index[name].items() >= utterance.items()
    expected = {"group": "train/dia1", "dialogue_id": 1, "utterance_id": 1, "speaker": "Ana"}
    expected |= {"emotion": "fear", "split": "train", "id": "u4" if listed else None}
    assert index["train/dia1_utt1"].items() >= expected.items()


def test_splits_keep_their_ids_and_rates_apart(tmp_path):
    make_meld(tmp_path / "meld", 1, split="dev", rate=48_000)
    make_meld(tmp_path / "meld", 1, split="train")
    index = rows(packed("meld", tmp_path / "meld", tmp_path / "all"))
    rates = [(name, row["audio_rate"]) for name, row in index.items()]
    assert rates == [("train/dia0_utt0", 16_000), ("dev/dia0_utt0", 48_000)]
    dev = packed(
        "meld", tmp_path / "meld", tmp_path / "dev", "--split", "val", "--sample-rate", 8000
    )
    assert (len(dev), len(dev[0]["audio"])) == (1, 400)
    assert "only train, dev" in refusal(
        "meld", tmp_path / "meld", tmp_path / "x", "--split", "test"
    )


def test_the_old_encoding_on_s3_gives_the_same_pack(tmp_path, s3_url):
    make_meld(tmp_path / "meld", 4)
    clean, table = packed("meld", tmp_path / "meld", tmp_path / "a"), "meld/train_sent_emo.csv"
    text = (tmp_path / table).read_text("utf-8").replace("Well, ", "Well,\u00a0")
    (tmp_path / table).write_text(text.encode("cp1252").decode("latin-1"), "utf-8")
    fsspec.filesystem("s3").put(str(tmp_path / "meld"), s3_url, recursive=True)
    assert_same(packed("meld", s3_url, tmp_path / "b"), clean)


@pytest.mark.parametrize(("encoding", "said"), [("cp1251", "Привет, мир"), ("shift_jis", "はい")])
def test_a_table_in_another_code_page_warns_until_it_is_named(tmp_path, encoding, said):
    write_wav(tmp_path / "meld/test/wav/x.wav", np.ones(99, np.int16))
    line = {"audio": "wav/x.wav", "Utterance": said, "Emotion": "joy"}
    table, words = tmp_path / "meld/test/meta.jsonl", ("meld", tmp_path / "meld", tmp_path / "a")
    table.write_text(json.dumps(line, ensure_ascii=False), "utf-8")
    assert "Warning" not in run(*words, "--dry-run").output

    table.write_text(json.dumps(line, ensure_ascii=False), encoding)
    guessed = run(*words, "--dry-run").output
    assert f"Warning: {table} is not Unicode, and is read as cp1252" in guessed
    assert "--encoding" in guessed
    assert "Warning" not in run(*words, "--dry-run", "--encoding", encoding).output
    assert packed(*words, "--encoding", encoding).meta(0)["text"] == said
    assert f"{table} is not text in the encoding utf-8" in refusal(*words, "--encoding", "utf-8")
    assert "'rot13' is not an encoding" in run(*words, "--encoding", "rot13").output


def test_a_list_needs_only_audio_text_and_emotion(tmp_path):
    write_wav(tmp_path / "meld/test/wav/x.wav", np.ones(99, np.int16))
    line = {"audio": "wav/x.wav", "Utterance": "1", "Emotion": "JOY", "id": 7, "group": "g"}
    (tmp_path / "meld/test/meta.jsonl").write_text(json.dumps(line))
    row = rows(packed("meld", tmp_path / "meld", tmp_path / "pack"))["test/wav/x"]
    expected = {"text": "1", "label_id": 3, "id": 7, "dialogue_id": None, "group_table": "g"}
    assert row.items() >= expected.items()


def test_dyadic_tables_name_clips_by_their_old_numbers(tmp_path):
    written = make_meld(tmp_path / "meld", 5)
    (tmp_path / "meld/train_sent_emo.csv").unlink()
    body = [[*HEADER, "Old_Dialogue_ID", "Old_Utterance_ID"], ["Hi", "Ana", "joy", 0, 0, 1, 1]]
    write_csv(tmp_path / "meld/train_sent_emo_dya.csv", body)
    sample = packed("meld", tmp_path / "meld", tmp_path / "pack")["train/dia0_utt0"]
    np.testing.assert_array_equal(sample["audio"], written["train/dia1_utt1"]["audio"])


def test_official_clips_and_what_goes_wrong_with_them(tmp_path):
    surround = np.zeros((96_000, 6))
    surround[:, 2] = 0.6 * np.sin(np.arange(96_000) * 2 * np.pi * 300 / 48_000)
    write_wav(tmp_path / "centre.wav", surround, 48_000)
    folder = tmp_path / "meld/dev_splits_complete"
    folder.mkdir(parents=True)
    clips = [folder / f"dia0_utt{number}.mp4" for number in range(7)]
    ffmpeg("-i", tmp_path / "centre.wav", "-movflags", "faststart", clips[0], "-t", 0.064, clips[1])
    clips[2].write_bytes(clips[0].read_bytes()[: clips[0].stat().st_size // 2])
    clips[3].write_bytes(b"\0" * 500)
    ffmpeg("-f", "lavfi", "-i", "color=s=16x16:d=0.1", clips[4])
    (folder / "._dia0_utt5.mp4").write_bytes(b"stub")
    emotions = ["joy"] * 6 + ["suprise"]
    body = [["Hi", "Ana", emotion, 0, number] for number, emotion in enumerate(emotions)]
    write_csv(tmp_path / "meld/dev_sent_emo.csv", [HEADER, *body])

    arguments = "meld", tmp_path / "meld", tmp_path / "pack"
    assert "row 8: 'suprise' is not an emotion. Did you mean 'surprise'?" in refusal(*arguments)
    assert "3 samples" in run(*arguments, "--dry-run", "--skip-bad").output
    pack = packed(*arguments, "--skip-bad")
    assert list(rows(pack)) == ["dev/dia0_utt0", "dev/dia0_utt1"]
    assert pack[0]["audio"][9000:90_000].max() / 32768 == pytest.approx(0.1, abs=0.01)
    reasons = [
        "truncated|damaged",
        "damaged",
        "no audio stream",
        "does not exist",
        "not an emotion",
    ]
    for number, (reason, line) in enumerate(
        zip(reasons, skipped(tmp_path / "pack"), strict=True), 2
    ):
        assert f"utt{number}" in line and any(word in line for word in reason.split("|"))


def test_a_folder_without_tables_says_what_is_expected(tmp_path):
    assert "<split>_sent_emo.csv" in refusal("meld", tmp_path, tmp_path / "pack")
