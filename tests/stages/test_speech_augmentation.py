"""Reverb, noise packs, SpecAugment and tokens."""

import numpy as np
import pytest
import torch
from scipy import signal

import streamdata as sd
from streamdata import stages as st
from tests.stages.corpora import TEXTS, chunks_of, close, run, write_noise

both_places = pytest.mark.parametrize("on_device", [False, True])
MEL = st.LogMel("audio", style="lhotse")


@both_places
@pytest.mark.parametrize("key", ["audio", "call"])
def test_reverb_is_a_convolution_at_unit_energy(clips, tmp_path, key, on_device):
    rooms = write_noise(tmp_path, [7000], rate=16_000 if key == "audio" else 8000)
    response = np.array(sd.open(rooms)[0]["babble"], float)
    response /= np.sqrt(np.square(response).sum())
    dry, wet = run(clips), run(clips, st.Reverb(key, rooms), on_device=on_device)
    for at, size in enumerate(dry[f"{key}_lengths"]):
        sound, found = (torch.atleast_2d(one[key][at])[:, :size] for one in (dry, wet))
        close(found, signal.fftconvolve(sound, response[None])[:, :size], 1e-5)


@both_places
def test_peak_normalize(speech, on_device):
    batch = run(speech, st.PeakNormalize("audio", 0.5), on_device=on_device)
    plain = run(speech)["audio"]
    close(batch["audio"], plain * 0.5 / plain.abs().amax(1, keepdim=True), 1e-6)


@pytest.mark.parametrize(
    ("keys", "share"), [({}, 0.9), ({"draw_by": "file"}, 0.5), ({"where": "sign > 0"}, 1)]
)
def test_noise_is_drawn_by_length_or_by_file_among_those_that_pass(speech, tmp_path, keys, share):
    with sd.Writer(tmp_path, {"audio": sd.Audio(16_000)}) as writer:
        for sign, size in [(1, 9000), (-1, 1000)]:
            writer.add(str(sign), {"audio": np.full(size, sign, np.int16)}, meta={"sign": sign})
    stage = st.AddNoise("audio", tmp_path, -40, **keys)
    batch = run(speech, stage, window="0.02s", batch_size=999)
    assert float((batch["audio"][:, 0] > 0).float().mean()) == pytest.approx(share, abs=0.07)
    with pytest.raises(sd.StreamDataError, match="no sound of its pack passes"):
        run(speech, st.AddNoise("audio", tmp_path, where="sign > 1"))


@both_places
def test_time_warp_is_lhotses(speech, on_device, monkeypatch):
    from lhotse.dataset.signal_transforms import time_warp

    plain = chunks_of(run(speech, MEL), "audio")
    warped = chunks_of(
        run(speech, MEL, st.TimeWarp("audio", "0.24s"), on_device=on_device), "audio"
    )
    assert [len(rows) for rows in plain[2::2]] == [51, 3]
    assert torch.allclose(warped[4], plain[4], atol=2e-3), "it is too short"
    errors = {}
    for centre in (25, 26):
        for moved in range(centre - 24, centre + 25):
            draws = iter([centre, moved])
            monkeypatch.setattr(np.random, "randint", lambda *_, draws=draws: next(draws))
            errors[moved - centre, centre] = (time_warp(plain[2], 24) - warped[2]).abs().max()
    assert min(errors.values()) < 5e-3 < errors[0, 25]


@both_places
def test_masks_keep_to_their_count_and_share_and_take_the_mean(speech, on_device):
    plain = chunks_of(run(speech, MEL), "audio")
    for stage, axis, most in [
        (st.TimeMask("audio", "0.1s", share=0.15, fill="mean"), 1, lambda rows: 0.15 * len(rows)),
        (st.TimeMask("audio", "0.01s", "0.01s", count=3, fill="mean"), 1, lambda _: 3),
        (st.FrequencyMask("audio", 80, 4, share=0.1, fill="mean"), 0, lambda _: 8),
    ]:
        batch, total = run(speech, MEL, stage, on_device=on_device), 0
        for before, after in zip(plain, chunks_of(batch, "audio"), strict=True):
            masked = (after - before.mean()).abs().amax(axis) < 1e-3
            assert torch.equal(masked, (after - before).abs().amax(axis) > 0.01)
            assert masked.sum() <= most(before)
            total += masked.sum() / sum(map(most, plain))
        assert total > 0.2


@pytest.mark.parametrize("front", [sd.Stream, sd.Dataset])
def test_tokens_skip_fit_a_length_and_are_made_once(speech, front):
    seen = []

    def letters(text):
        seen.append(text)
        return list(text.encode())

    stage = st.Tokenize("text", letters, "ids", skip=2, length=11)
    data = front(speech, sd.Config(stages=[stage], batch_size=6, pad_values={"ids": -1}))
    for _ in range(2):
        batch = (
            data.collate([data[at] for at in range(6)]) if front is sd.Dataset else next(iter(data))
        )
        wanted = [list((text or "").encode())[2:13] for text in TEXTS]
        assert batch["ids"].tolist() == [ids + [-1] * (11 - len(ids)) for ids in wanted]
        assert batch["ids_lengths"].tolist() == list(map(len, wanted))
    assert sorted(seen) == sorted(text for text in TEXTS if text is not None)
