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
def test_kaldis_options_are_kaldis(speech, on_device):
    from lhotse.features.kaldi.layers import Wav2LogFilterBank

    keys = {"taper": "hamming", "window": "0.032s", "hop": 200, "band": (100, -1000)}
    stage = st.LogMel("audio", style="kaldi", **keys)
    fbank = Wav2LogFilterBank(
        16_000, 0.032, 0.0125, window_type="hamming", snip_edges=True, low_freq=100, high_freq=-1000
    )
    mel = run(speech, stage, on_device=on_device)["audio"][0]
    wanted = fbank(torch.tensor(stored(speech)[0]).float()[None])[0]
    close(mel[: len(wanted)], wanted, 2e-3)


@both_places
def test_the_lhotse_style_is_its_default_fbank(speech, on_device):
    from lhotse import Fbank

    batch = run(speech, st.LogMel("audio", style="lhotse"), on_device=on_device)
    for pcm, mel in zip(stored(speech), chunks_of(batch, "audio"), strict=True):
        wanted = Fbank().extract(pcm / np.float32(32768), 16_000)
        close(mel[: len(wanted)], wanted, 2e-3)


@both_places
@pytest.mark.parametrize("keys", [{}, {"window": 601, "hop": 300, "fft_size": 1024, "power": 2}])
def test_the_vocos_style_is_torchs_stft_under_htk_filters(tmp_path, keys, on_device):
    """That is torchaudio's mel. torchaudio itself has no build for the newest torch."""
    from transformers.audio_utils import mel_filter_bank

    pack = write_speech(tmp_path, [24_001, 9999], 24_000)
    window, hop = keys.get("window", 1024), keys.get("hop", 256)
    stage = st.LogMel("audio", bins=100, style="vocos", **keys)
    batch = run(pack, stage, fps=24_000 / hop, on_device=on_device)
    filters = torch.tensor(mel_filter_bank(513, 100, 0, 12_000, 24_000))
    for pcm, mel in zip(stored(pack), chunks_of(batch, "audio"), strict=True):
        sound, taper = torch.tensor(pcm / 32768), torch.hann_window(window, dtype=torch.float64)
        spectra = torch.stft(sound, 1024, hop, window, taper, return_complex=True).abs().T
        close(mel, (spectra ** keys.get("power", 1) @ filters).clamp(1e-5).log(), 2e-3)


def test_dither_has_the_level_of_kaldis(tmp_path):
    from lhotse.features.kaldi.layers import Wav2LogFilterBank

    with sd.Writer(tmp_path, {"audio": sd.Audio(16_000)}) as writer:
        for name in "ab":
            writer.add(name, {"audio": np.zeros(160_000, np.int16)})
    a, b = run(tmp_path, st.LogMel("audio", style="kaldi", dither=2))["audio"]
    noise = torch.tensor(np.random.default_rng(0).normal(0, 2, (1, 160_000))).float()
    close(a.mean(0), Wav2LogFilterBank(snip_edges=True, high_freq=0)(noise)[0].mean(0), 0.25)
    assert not torch.equal(a, b)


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
@pytest.mark.parametrize("style", ["kaldi", "lhotse", "vocos"])
def test_the_spectra_of_chunks_of_sound_alone_join_up(speech, keys, style):
    gain = st.Gain("audio", 3, into="loud")
    stages = [gain, st.LogMel("loud", into="rows", style=style)]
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
        ({}, st.LogMel("audio", fft_size=256), r"window <= fft_size.*400 and 256"),
        ({}, st.LogMel("audio", band=(0, 9000)), r"9000 Hz, must lie within"),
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
