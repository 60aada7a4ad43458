"""Spectra beside the libraries that users know, and on the timeline."""

import numpy as np
import pytest
import torch

import streamdata as sd
from streamdata import stages as st
from tests.stages.corpora import chunks_of, close, run, write_speech

both_places = pytest.mark.parametrize("on_device", [False, True])
KALDI = st.LogMel("audio", into="rows", style="kaldi")
MFCC = st.Mfcc("audio", into="rows")


def stored(pack):
    return [np.array(sample["audio"]) for sample in sd.open(pack)]


@both_places
@pytest.mark.parametrize("bins", [80, 128])
def test_the_whisper_style_is_whispers_extractor(speech, bins, on_device):
    from transformers import WhisperFeatureExtractor

    extract = WhisperFeatureExtractor(feature_size=bins)
    batch = run(
        speech,
        st.LogMel("audio", into="mel", bins=bins),
        st.LogMel("audio", into="padded", bins=bins, pad_to="30s"),
        on_device=on_device,
    )
    assert batch["padded"].shape == (6, 3000, bins)
    assert torch.equal(batch["padded_lengths"], batch["mel_lengths"])
    for pcm, mel, padded in zip(
        stored(speech), chunks_of(batch, "mel"), batch["padded"], strict=True
    ):
        sound = pcm.astype(np.float32) / 32768
        wanted = extract(sound, sampling_rate=16_000, padding="longest").input_features[0].T
        assert len(mel) == -(-len(pcm) // 160)
        close(mel[: len(wanted)], wanted, 2e-4)
        close(padded, extract(sound, sampling_rate=16_000).input_features[0].T, 2e-4)


@pytest.mark.parametrize("samples", [15_500, 15_900, 16_000])
def test_sound_that_nearly_fills_pad_to_ends_as_in_whisper(tmp_path, samples):
    from transformers import WhisperFeatureExtractor

    pack = write_speech(tmp_path, [samples])
    extract = WhisperFeatureExtractor(chunk_length=1)
    wanted = extract(stored(pack)[0] / np.float32(32768), sampling_rate=16_000).input_features[0].T
    close(run(pack, st.LogMel("audio", pad_to="1s"))["audio"][0], wanted, 2e-4)


@both_places
@pytest.mark.parametrize("rate", [16_000, 8000, 22_050])
def test_the_kaldi_style_is_kaldis(tmp_path, rate, on_device):
    from lhotse.features.kaldi.layers import Wav2LogFilterBank

    pack = write_speech(tmp_path, [16_000, 9999], rate)
    # Lhotse's own defaults differ from Kaldi's in these two.
    fbank = Wav2LogFilterBank(rate, snip_edges=True, high_freq=0, num_filters=40)
    batch = run(pack, st.LogMel("audio", into="mel", bins=40, style="kaldi"), on_device=on_device)
    for pcm, mel in zip(stored(pack), chunks_of(batch, "mel"), strict=True):
        wanted = fbank(torch.tensor(pcm).float()[None])[0]
        assert len(wanted) < len(mel) <= len(pcm) * 100 / rate + 2
        close(mel[: len(wanted)], wanted, 2e-3)
        assert mel[len(wanted) :].min() > 0


@both_places
@pytest.mark.parametrize("rate", [16_000, 8000, 44_100])
def test_mfcc_is_python_speech_features(tmp_path, rate, on_device):
    from python_speech_features import mfcc

    pack = write_speech(tmp_path, [16_000, 9999, 250], rate)
    batch = run(pack, MFCC, on_device=on_device)
    for pcm, rows in zip(stored(pack), chunks_of(batch, "rows"), strict=True):
        wanted = mfcc(pcm, rate)
        close(rows[: len(wanted)], wanted, 5e-3)


def test_silence_gives_each_librarys_floor(tmp_path):
    from python_speech_features import mfcc

    with sd.Writer(tmp_path, {"audio": sd.Audio(16_000)}) as writer:
        writer.add("quiet", {"audio": np.zeros(800, np.int16)})
    close(run(tmp_path, MFCC)["rows"][0, :4], mfcc(np.zeros(800)), 1e-3)
    close(run(tmp_path, KALDI)["rows"].unique(), [np.log(np.finfo(np.float32).eps)], 1e-5)
    close(run(tmp_path, st.LogMel("audio"))["audio"].unique(), [-1.5], 1e-6)


@both_places
@pytest.mark.parametrize("collate", ["crop", "pad"])
@pytest.mark.parametrize("stage", [KALDI, MFCC])
def test_every_frame_has_four_rows_of_its_whole_sample(clips, stage, collate, on_device):
    whole = run(clips, stage, fps=25)
    config = sd.Config(
        fps=25, window=20, context=4, jitter=True, shuffle=True, batch_size=3, collate=collate,
        stages=[st.ToDevice(), stage],
    )  # fmt: skip
    for batch in sd.Loader(sd.Stream(clips, config), device="cpu" if on_device else None):
        assert batch["rows"].shape[1] == 4 * batch["video"].shape[1]
        assert torch.equal(batch["rows_lengths"], 4 * batch["length"])
        for at, rows in enumerate(chunks_of(batch, "rows")):
            sample, first = whole["sample_id"].index(batch["sample_id"][at]), 4 * batch["start"][at]
            close(rows, whole["rows"][sample, first : first + len(rows)], 2e-3)
            assert not batch["rows"][at, len(rows) :].any()


@pytest.mark.parametrize(
    "keys", [{}, {"fps": 25}, {"fps": 30}, {"fps": 29.97, "sample_rate": {"audio": 11_025}}]
)
def test_the_spectra_of_chunks_of_sound_alone_join_up(speech, keys):
    gain = st.Gain("audio", 3, into="loud")
    stages = [gain, st.LogMel("loud", into="rows", style="kaldi")]
    whole = run(speech, *stages, **keys)
    cut = run(speech, *stages, window="0.3s", **keys)
    for name, wanted in zip(whole["sample_id"], chunks_of(whole, "rows"), strict=True):
        parts = zip(cut["sample_id"], chunks_of(cut, "rows"), strict=True)
        close(torch.cat([rows for other, rows in parts if other == name]), wanted, 2e-2)


def test_whisper_chunks_join_up_above_their_own_floor(speech):
    whole, cut = (run(speech, st.LogMel("audio"), window=window) for window in (None, "0.5s"))
    joined = torch.cat(chunks_of(cut, "audio"))
    wanted = torch.cat(chunks_of(whole, "audio"))
    above = wanted > wanted.max() - 1.9
    assert above.float().mean() > 0.9
    close(joined[above], wanted[above], 1e-4)


@pytest.mark.parametrize(
    ("keys", "stage", "message"),
    [
        ({}, st.LogMel("call"), r"log_mel .*'call' has several channels.*Mono"),
        ({}, st.Mfcc("video"), r"mfcc .*needs sound.*'video'"),
        (
            {"sample_rate": {"audio": 8000}},
            st.LogMel("audio"),
            r"8000 Hz.*sample_rate=\{'audio': 16000",
        ),
        ({}, st.LogMel("audio", pad_to="2s"), r"2.4 s.*pad_to.*`spans`"),
        ({"collate": "crop"}, st.LogMel("audio", pad_to="9s"), r"collate to 'pad'"),
    ],
)
def test_what_cannot_work_is_refused_when_the_stream_is_made(clips, keys, stage, message):
    with pytest.raises(sd.StreamDataError, match=message):
        sd.Stream(clips, sd.Config(stages=[stage], **keys))
