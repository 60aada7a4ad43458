"""Stages for sound, masks, statistics, labels and text, each beside a few lines of NumPy."""

import io
import json

import numpy as np
import pytest
import torch

import streamdata as sd
from streamdata import stages as st
from tests.loading.packs import digests
from tests.stages.corpora import TEXTS, chunks_of, close, run, write_noise

both_places = pytest.mark.parametrize("on_device", [False, True])


def decibels(signal, other):
    return float(10 * torch.log10(signal.double().square().sum() / other.double().square().sum()))


@both_places
def test_mono_gain_and_swapping(clips, on_device):
    batch = run(
        clips,
        st.Mono(["call", "audio"], into=["mono", "same"]),
        st.Gain("call", 6, into="loud"),
        st.SwapChannels(["call", "labels", "faces"], into=["call2", "labels2", "faces2"]),
        on_device=on_device,
    )
    close(batch["mono"], batch["call"].mean(1), 1e-7)
    assert torch.equal(batch["same"], batch["audio"])
    assert torch.equal(batch["mono_lengths"], batch["call_lengths"])
    close(batch["loud"], batch["call"] * 10**0.3, 1e-6)
    swapped = (batch["call2"] != batch["call"]).flatten(1).any(1)
    assert 0 < swapped.sum() < 6
    for key, axis in (("call", 1), ("labels", 2), ("faces", 2)):
        wanted = batch[key].clone()
        wanted[swapped] = wanted[swapped].flip(axis)
        assert torch.equal(batch[f"{key}2"], wanted)


def test_levels_are_numbers_ranges_or_choices(clips):
    def gains(**arguments):
        batch = run(clips, st.Gain("audio", into="loud", **arguments), window=2, batch_size=200)
        return np.array(list(map(decibels, batch["loud"], batch["audio"]))).round(2)

    assert set(gains(db=[-3, 5, None])) == {-3, 5, 0}
    spread = gains(db={"low": 2, "high": 4})
    assert 2 <= spread.min() < 2.2 < 3.8 < spread.max() <= 4
    assert 0.15 < np.mean(gains(db=1, prob=0.3) == 1) < 0.45


@both_places
@pytest.mark.parametrize("key", ["audio", "call"])
def test_noise_is_added_at_the_level_asked_for(clips, noise, key, on_device):
    batch = run(clips, st.AddNoise(key, noise, snr_db=7, into="noisy"), on_device=on_device)
    for clean, noisy, length in zip(
        batch[key], batch["noisy"], batch["noisy_lengths"], strict=True
    ):
        assert decibels(clean, noisy - clean) == pytest.approx(7, abs=0.01)
        assert not noisy[..., length:].any()


def test_noise_is_a_stretch_of_the_other_pack_and_loops_if_that_is_short(clips, noise):
    stage = st.AddNoise("audio", noise, snr_db=[0, None], into="noisy")
    batch = run(clips, stage, window=10, batch_size=200)
    lenders, starts = [sample["babble"].astype(float) for sample in sd.open(noise)], set()
    added = (batch["noisy"] - batch["audio"]).numpy()
    for row, length in zip(added, batch["audio_lengths"].tolist(), strict=True):
        if row.any():
            fits = [np.correlate(lender, row[:200]) for lender in lenders]
            which = int(np.argmax([fit.max() for fit in fits]))
            wanted = np.resize(lenders[which][fits[which].argmax() :], length)
            assert np.corrcoef(row[:length], wanted)[0, 1] > 0.9999
            starts.add((which, fits[which].argmax()))
    assert 5 < len(starts) < len(added) - 5


def test_noise_from_s3_is_planned_and_gives_the_same_batches(clips, noise, s3_url):
    def loader(lender):
        stages = [st.AddNoise("audio", lender, snr_db=[0, 5, None])]
        config = sd.Config(fields=["audio"], window=12, batch_size=2, stages=stages)
        return sd.Loader(sd.Stream(clips, config), num_workers=0)

    remote = loader(write_noise(s3_url, codec="flac"))
    assert digests(remote) == digests(loader(noise))
    assert 0 < remote.report()["requests"] <= 3, "stretches are merged and fetched ahead"
    remote.load_state_dict(loader(noise).state_dict())


@both_places
def test_standardize_by_given_statistics_or_by_the_valid_rows(clips, on_device):
    batch = run(
        clips,
        st.Standardize("video", [10, 20, 30], 50, into="given"),
        st.Standardize(["video", "faces", "audio", "pose"], into=["v", "f", "a", "p"]),
        pad_values={"given": -1},
        on_device=on_device,
    )
    wanted = (batch["video"] - torch.tensor([10, 20, 30.0])) / 50
    wanted[~batch["scored"]] = -1
    close(batch["given"], wanted, 1e-6)
    for at, frames in enumerate(batch["length"].tolist()):
        for key, made, rows, axes in [
            ("video", "v", slice(frames), (0, 1, 2)),
            ("faces", "f", slice(frames), (0, 1, 2, 3)),
            ("audio", "a", slice(frames * 640), (0,)),
            ("pose", "p", batch["pose_valid"][at], (0,)),
        ]:
            values, wanted = batch[key][at][rows].double(), torch.zeros_like(batch[made][at])
            wanted[rows] = ((values - values.mean(axes)) / values.std(axes, correction=0)).float()
            close(batch[made][at], wanted, 1e-5)


def test_standardize_skips_a_nan_and_leaves_constants_at_zero(tmp_path):
    rows = np.array([[1, 5], [np.nan, 5], [3, 5]], np.float32)
    with sd.Writer(tmp_path, {"state": sd.Frames("float32", (2,))}) as writer:
        writer.add("one", {"state": rows}, fps=10)
    found = run(tmp_path, st.Standardize("state"))["state"][0]
    np.testing.assert_array_equal(found, [[-1, 0], [np.nan, 0], [1, 0]])


def runs_of(flags):
    edges = np.flatnonzero(np.diff(np.concatenate([[0], flags, [0]])))
    return np.diff(edges)[::2]


@both_places
def test_time_masks_are_as_many_and_as_long_as_asked(clips, on_device):
    lift = st.Standardize(["video", "audio", "pose"], -1e6, 1)  # Then only masks are 0.
    mask = st.TimeMask(["video", "audio", "pose"], "0.2s", "0.8s", into=["v", "a", "p"])
    total = 0
    for seed in range(4):
        batch = run(clips, lift, mask, seed=seed, on_device=on_device)
        for at, frames in enumerate(batch["length"].tolist()):
            video, audio = batch["v"][at, :frames], batch["a"][at, : frames * 640]
            hidden, silent, count = ~video.flatten(1).any(1), audio == 0, -(-frames // 20)
            assert torch.equal(video[~hidden], batch["video"][at, :frames][~hidden])
            assert len(runs_of(hidden)) <= count >= len(runs_of(silent)) > 0
            assert hidden.sum() <= 5 * count
            assert silent.sum() <= 3200 * count
            # The fields share the draws, so their masks cover the same times.
            assert (silent[320::640] != hidden).sum() <= 3 * count
            valid = batch["pose_valid"][at]
            places = (batch["pose_times"][at][valid] * 16_000).long()
            assert ((batch["p"][at][valid] == 0).all(1) != silent[places]).sum() <= count
            total += int(silent.sum()) / count
    assert total / 24 == pytest.approx(1600, rel=0.3)


@both_places
def test_frequency_masks_cover_whole_bands(speech, on_device):
    mel = st.LogMel("audio", into="mel", style="kaldi")
    batch = run(speech, mel, st.FrequencyMask("mel", 10, 2, into="masked"), on_device=on_device)
    bands = set()
    for rows, masked in zip(chunks_of(batch, "mel"), chunks_of(batch, "masked"), strict=True):
        hidden = ~masked.any(0)
        assert torch.equal(masked[:, ~hidden], rows[:, ~hidden])
        assert len(runs_of(hidden)) <= 2
        assert hidden.sum() <= 20
        bands.add(tuple(hidden.tolist()))
    assert len(bands) == 6


@both_places
def test_bins_of_each_speaker_reach_beyond_the_chunk(clips, on_device):
    swap = st.SwapChannels("labels", prob=1)
    past, future = st.Bins("labels", [0.2, 0.08], [], into="past"), st.Bins("labels", [], [0.12])
    batch = run(clips, swap, past, future, fps=25, window=12, on_device=on_device)
    pack = sd.open(clips)
    for at, name in enumerate(batch["sample_id"]):
        labels = np.pad(pack[name]["labels"][:, ::-1], [(10, 10), (0, 0)])
        for row in range(batch["length"][at]):
            now = int(batch["start"][at]) + row + 11
            spans = [labels[now - 7 : now - 2], labels[now - 2 : now], labels[now : now + 3]]
            wanted = np.stack([span.mean(0) >= 0.5 for span in spans], -1)
            found = torch.cat([batch["past"][at, row], batch["labels"][at, row]], -1)
            assert found.tolist() == wanted.tolist()


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    """Every form of tokenizer, each with the function that it must agree with."""
    import sentencepiece
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    folder, model, texts = tmp_path_factory.mktemp("tokenizers"), io.BytesIO(), filter(None, TEXTS)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=texts, model_writer=model, vocab_size=24, minloglevel=2
    )
    (folder / "pieces.model").write_bytes(model.getvalue())
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    words = sorted({word for text in filter(None, TEXTS) for word in text.split()})
    fast = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, words[0]))
    fast.pre_tokenizer = pre_tokenizers.Whitespace()
    (folder / "tokenizer.json").write_text(json.dumps(json.loads(fast.to_str())))

    def by_word(text):
        return [words.index(word) for word in text.split()]

    given = [by_word, fast, PreTrainedTokenizerFast(tokenizer_object=fast), folder]
    return [(one, by_word) for one in given] + [
        (one, pieces.encode) for one in (pieces, str(folder / "pieces.model"))
    ]


def test_tokens_from_every_form_of_tokenizer(clips, tokenizers):
    states = []
    for tokenizer, encode in tokenizers:
        stage = st.Tokenize("text", tokenizer, into="tokens")
        batch = run(clips, stage, pad_values={"tokens": -1}, fields=["labels"])
        wanted = [encode(text or "") for text in TEXTS]
        width = max(map(len, wanted))
        assert batch["tokens"].dtype == torch.int64
        assert batch["tokens"].tolist() == [ids + [-1] * (width - len(ids)) for ids in wanted]
        assert batch["tokens_lengths"].tolist() == list(map(len, wanted))
        states.append(sd.Stream(clips, sd.Config(stages=[stage])).state_dict()["config"])
    assert states[1] == states[2] == states[3] != states[4] == states[5]


def test_class_ids(clips):
    batch = run(clips, st.ClassIds("mood", ["sad", "calm", "glad"], into="label"))
    assert batch["label"].tolist() == [1, 2, 0, 1, 2, 0]
    with pytest.raises(sd.StreamDataError, match=r"class_ids .*'mood' of sample 'clip2' is 'sad'"):
        sd.Stream(clips, sd.Config(stages=[st.ClassIds("mood", ["calm", "glad"])]))
