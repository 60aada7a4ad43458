"""From files of real speech to Whisper's words."""

import uuid
from pathlib import Path

import pytest
import soundfile
import torch
from click.testing import CliRunner

import streamdata as sd
from streamdata.cli import main
from tools.services.minio import BUCKET

# Five sentences from a LibriVox reading, in Debian's pocketsphinx-testdata.
SPEECH = Path("/usr/share/pocketsphinx/test/data/librivox")
MODEL = "openai/whisper-tiny"


@pytest.mark.slow
def test_whisper_hears_the_same_words_as_from_its_own_extractor(tmp_path):
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    packed = CliRunner().invoke(main, ["pack", "clips", str(SPEECH), str(tmp_path), "--workers=0"])
    assert packed.exit_code == 0, packed.output
    config = sd.Config.load("speech_eval", max_samples=2, **{"stages.log_mel.pad_to": "30s"})
    (batch,) = sd.Stream(tmp_path, config)

    processor = WhisperProcessor.from_pretrained(MODEL)
    model = WhisperForConditionalGeneration.from_pretrained(MODEL)
    sounds = [soundfile.read(SPEECH / f"{name}.wav")[0] for name in batch["sample_id"]]
    own = processor(sounds, sampling_rate=16_000, return_tensors="pt").input_features
    torch.testing.assert_close(batch["mel"].transpose(1, 2), own, atol=2e-3, rtol=0)
    ours, theirs = (
        processor.batch_decode(model.generate(mel, language="en"), skip_special_tokens=True)
        for mel in (batch["mel"].transpose(1, 2), own)
    )
    assert ours == theirs
    assert "young man" in " ".join(ours)


@pytest.mark.slow
def test_whisper_is_fine_tuned_from_s3_under_the_trainer(tmp_path):
    from transformers import (
        Trainer,
        TrainingArguments,
        WhisperForConditionalGeneration,
        WhisperProcessor,
    )

    texts = {
        "0880": " He was not an ill-disposed young man.",
        "0930": " He might even have been made amiable himself.",
    }
    files = [next(SPEECH.glob(f"*-{number}.wav")) for number in texts]
    sounds = [soundfile.read(file, dtype="int16")[0] for file in files]
    with sd.Writer(
        url := f"s3://{BUCKET}/{uuid.uuid4().hex}", {"audio": sd.Audio(16_000)}
    ) as writer:
        for (name, text), sound in zip(texts.items(), sounds, strict=True):
            writer.add(name, {"audio": sound}, meta={"text": text})

    processor = WhisperProcessor.from_pretrained(MODEL, language="en", task="transcribe")
    model = WhisperForConditionalGeneration.from_pretrained(MODEL)
    own = processor([sound / 32768 for sound in sounds], sampling_rate=16_000, return_tensors="pt")
    tokens = processor.tokenizer(list(texts.values()), padding=True, return_tensors="pt")
    labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)[:, 1:]
    with torch.no_grad():
        wanted = model(own.input_features, labels=labels).loss.item()

    config = sd.Config.load("whisper_train", **{"stages.tokenize.tokenizer": processor.tokenizer})
    dataset = sd.Dataset(url, config.replace(shuffle=False))
    once = {"max_steps": 1, "logging_steps": 1, "learning_rate": 1e-5, "save_strategy": "no"}
    arguments = TrainingArguments(tmp_path, remove_unused_columns=False, use_cpu=True, **once)
    model.freeze_encoder()  # It halves the time.
    trainer = Trainer(model, arguments, dataset.collate, dataset)
    trainer.train()
    assert trainer.state.log_history[0]["loss"] == pytest.approx(wanted, abs=1e-3)
    predicted = trainer.predict(dataset)
    assert predicted.metrics["test_loss"] < wanted
    assert predicted.label_ids.tolist() == labels.tolist()
    assert "young man" in processor.decode(predicted.predictions[0][0].argmax(-1))
