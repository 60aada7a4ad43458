"""From a folder of files to batches, with one command and a preset."""

import numpy as np
import soundfile

import streamdata as sd
from streamdata.media import pyav
from tests.clips.files import write_files
from tests.media.clips import FLASH, FPS, RATE, SECONDS
from tests.sources.commands import packed


def only_batch(pack, preset):
    config = sd.Config.load(preset, **{"stages.tokenize.tokenizer": lambda text: [*text.encode()]})
    (batch,) = sd.Loader(sd.Stream(pack, config))
    return batch


def texts(batch):
    tokens = zip(batch["tokens"].tolist(), batch["tokens_lengths"].tolist(), strict=True)
    return dict(zip(batch["sample_id"], [bytes(t[:n]).decode() for t, n in tokens], strict=True))


def test_from_clips_like_grids_to_lip_reading_batches(made, tmp_path):
    files = {"s1/a.mpg": made["old.mpg"], "s1/a.align": "0 9 sil\n9 20 bin\n20 30 blue\n"}
    files |= {"s2/b.mp4": made["copyable.mp4"], "s2/b.txt": "Text:  LAY RED\nConf:  4\n"}
    root = write_files(tmp_path / "in", files)
    pack = packed("clips", root, tmp_path / "pack", "--size", "96x96")

    for preset in ["lips_train", "lips_eval"]:
        batch = only_batch(pack, preset)
        assert batch["video"].shape == (2, SECONDS * FPS, 1, 88, 88)
        assert batch["audio"].shape == (2, SECONDS * RATE)
        assert texts(batch) == {"s1/a": "bin blue", "s2/b": "LAY RED"}

    # With no masks, the flash and the beep are still together.
    assert batch["video"].flatten(2).mean(2).argmax(1).tolist() == [round(FLASH * FPS)] * 2
    is_loud = batch["audio"].abs() > batch["audio"].max() / 2
    np.testing.assert_allclose(is_loud.int().argmax(1) / RATE, FLASH, atol=0.005)


def test_from_a_folder_of_speech_to_log_mel_batches(tmp_path):
    root = write_files(tmp_path / "in", {"a.txt": "low", "b.txt": "low too", "c.txt": "high"})
    recordings = [("a.wav", 8000, 1e3, 1), ("b.flac", 44_100, 1e3, 2), ("c.mp3", 48_000, 3e3, 1.5)]
    for name, rate, pitch, seconds in recordings:
        tone = np.sin(2 * np.pi * pitch * np.arange(seconds * rate) / rate) / 4
        soundfile.write(root / name, tone, rate)
    pack = packed("clips", root, tmp_path / "pack")

    for preset in ["speech_train", "speech_eval"]:
        batch = only_batch(pack, preset)
        assert batch["mel"].shape == (3, 200, 80)
        assert texts(batch) == {"a": "low", "b": "low too", "c": "high"}

    order = np.argsort(batch["sample_id"])
    padding = 2 if pyav.RELEASE < 17 else 0  # of the MP3's last packet
    assert batch["mel_lengths"][order].tolist() == [100, 200, 150 + padding]
    # Whisper's 80 bands are centred 0.559 mel apart. 1 kHz is 15 mel, and 3 kHz is 31.
    assert batch["mel"][order, 50].argmax(1).tolist() == [26, 26, 54]
