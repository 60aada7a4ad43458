"""Face tracks against a slow, frame by frame statement of what each stage must give."""

import itertools
import math
from collections import Counter

import cv2
import numpy as np
import pytest
import torch

import streamdata as sd
from tests.loading.packs import SIDE, digests, face_tracks, small, through, write_faces

TRACKS = {track["sample_id"]: track for track in face_tracks()}


def shown(track, fps):
    frames = len(track["labels"])
    if fps is None:
        return list(range(frames))
    count = math.floor(frames / track["fps"] * fps + 1e-9)
    return [min(math.floor((t + 0.5) * track["fps"] / fps), frames - 1) for t in range(count)]


def normalised(track):
    sound = track["audio"] / 32768
    sound = sound - sound.mean()
    return sound * min(10 ** (-25 / 20) / sound.std(), 10, 0.99 / np.abs(sound).max())


def bins_at(labels, frame, fps):
    widths = [round(seconds * fps) for seconds in (0.8, 0.6, 0.4, 0.2, 0.2, 0.4)]
    edges = frame + 1 - sum(widths[:4]) + np.cumsum([0, *widths])
    return [
        2 * sum(labels[t] for t in range(low, high) if 0 <= t < len(labels)) >= high - low
        for low, high in itertools.pairwise(edges)
    ]


def rows_of(batches):
    for batch in batches:
        for at, sample_id in enumerate(batch["sample_id"]):
            row = {key: value[at] for key, value in batch.items()}
            yield TRACKS[sample_id], int(row["start"]), int(row["length"]), row


@pytest.mark.parametrize("collate", ["crop", "pad"])
@pytest.mark.parametrize("fps", [25, 30, None])
def test_every_stage_gives_what_it_should(faces, fps, collate):
    batches = list(sd.Stream(faces, small(fps=fps, collate=collate, augment=None)))
    assert len(batches) > 8
    for track, start, length, row in rows_of(batches):
        frames, rate = shown(track, fps), fps or track["fps"]
        labels, fed = track["labels"][frames].tolist(), slice(start, start + length)
        assert np.array_equal(row["faces"][:length], track["faces"][frames[fed]])
        assert row["labels"][:length].tolist() == labels[fed]
        wanted = [bins_at(labels, frame, rate) for frame in range(start, start + length)]
        assert row["targets"][:length].tolist() == wanted
        first, count = round(start * 16_000 / rate), round(length * 16_000 / rate)
        sound = normalised(track)[first : first + count]
        assert len(sound) >= count - 1
        np.testing.assert_allclose(row["audio"][: len(sound)], sound, atol=1e-6)
        assert not row["audio"][count:].any()
        assert not any(row[key][length:].any() for key in ("faces", "labels", "targets", "scored"))
        context = int((~row["scored"][:length]).sum())
        assert row["scored"][context:length].all()
        assert context == min(10, length) or (start == 0 and context < 10)


def test_a_batch_has_the_documented_keys_and_types(faces):
    batch = next(iter(sd.Stream(faces, small())))
    size, frames = batch["scored"].shape
    assert {key: (v.dtype, v.shape[1:]) for key, v in batch.items() if torch.is_tensor(v)} == {
        "faces": (torch.uint8, (frames, SIDE, SIDE)),
        "audio": (torch.float32, (frames * 640,)),
        "labels": (torch.float32, (frames,)),
        "targets": (torch.float32, (frames, 6)),
        "scored": (torch.bool, (frames,)),
        "start": (torch.int64, ()),
        "length": (torch.int64, ()),
    }
    assert len(batch["sample_id"]) == len(batch["meta"]) == size
    stored = sd.open(faces).meta(batch["sample_id"][0])
    whole = int(stored["source_frames"] / stored["source_fps"] * 25 + 1e-9)
    assert batch["meta"][0] == stored | {"model_frames": whole}


def test_without_normalising_audio_is_exact(faces):
    for track, _, length, row in rows_of(sd.Stream(faces, sd.Config(fps=25))):
        assert np.array_equal(row["audio"] * 32768, track["audio"][: length * 640])


def test_float_faces_are_the_same_pixels(faces):
    floats = sd.Stream(faces, small(dtypes={"faces": "float32"}))
    for plain, converted in zip(sd.Stream(faces, small()), floats, strict=True):
        assert converted["faces"].dtype == torch.float32
        assert torch.equal(plain["faces"].float(), converted["faces"])


@pytest.mark.parametrize("fields", [["faces"], ["audio"], ["labels"], ["audio", "faces"]])
def test_only_the_fields_asked_for_are_read(tmp_path, faces, fields):
    write_faces(tmp_path, layout="memmap")
    for path in tmp_path.glob("*/*.npy"):
        if path.stem not in fields:
            path.unlink()
    config = small(fields=fields, shuffle_window=None)
    full = sd.Stream(faces, small(shuffle_window=None))
    for part, whole in zip(sd.Stream(tmp_path, config), full, strict=True):
        assert part.keys() & {"faces", "labels", "audio"} == set(fields)
        assert all(torch.equal(part[field], whole[field]) for field in fields)


def test_cropping_cuts_the_end_of_the_augmented_chunk(faces):
    padded = {
        (track["sample_id"], start, int(row["scored"].byte().argmax())): row
        for track, start, _, row in rows_of(sd.Stream(faces, small(collate="pad")))
    }
    for track, start, length, row in rows_of(sd.Stream(faces, small())):
        whole = padded[track["sample_id"], start, int(row["scored"].byte().argmax())]
        assert torch.equal(row["audio"], whole["audio"][: length * 640])
        assert torch.equal(row["faces"], whole["faces"][:length])


def epochs(faces, config, count):
    stream = sd.Stream(faces, config)
    for epoch in range(count):
        stream.set_epoch(epoch)
        yield from rows_of(stream)


def test_half_the_chunks_are_mixed_within_five_decibels(tmp_path):
    quiet = [t | {"audio": t["audio"] % 4000 - 2000} for t in TRACKS.values()]
    write_faces(tmp_path, quiet)
    own_audio, levels, total = {t["sample_id"]: normalised(t) for t in quiet}, [], 0
    for track, start, length, row in epochs(tmp_path, small(collate="pad"), 8):
        own = own_audio[track["sample_id"]][start * 640 :][: length * 640]
        added, total = row["audio"][: len(own)].numpy() - own, total + 1
        if np.abs(added).max() > 1e-5:
            levels.append(10 * np.log10((np.mean(own**2) + 1e-4) / np.mean(added**2)))
    assert 0.43 < len(levels) / total < 0.57
    assert -5.01 < min(levels) < -4 and 4.5 < max(levels) < 5.4 and abs(np.mean(levels)) < 0.6


def test_a_substitute_comes_from_another_group_and_silences_the_labels(faces):
    sounds = {name: normalised(track) for name, track in TRACKS.items()}
    repeats = 0
    config = small(augment={"audio": {"substitute_audio_prob": 1}}, collate="pad")
    for track, _, length, row in epochs(faces, config, 2):
        heard = row["audio"][: length * 640].numpy()
        ((donor, first),) = [
            (name, first)
            for name, sound in sounds.items()
            for first in np.flatnonzero(np.abs(sound[:-63] - heard[0]) < 1e-6)
            if np.abs(sound[first : first + 64] - heard[:64]).max() < 1e-6
        ]
        lent = sounds[donor][first:]
        repeats += len(lent) < len(heard)
        np.testing.assert_allclose(heard, np.resize(lent, len(heard)), atol=1e-6)
        assert donor.partition(":")[0] != track["sample_id"].partition(":")[0]
        assert not row["labels"].any() and not row["targets"].any()
    assert repeats


def test_each_chunk_gets_one_of_four_effects_with_equal_chance(tmp_path):
    side = 48
    y, x = np.mgrid[:side, :side]
    picture = (128 + 60 * np.sin(x / 3.1 + y / 9) + 60 * np.cos(y / 2.7)).astype(np.uint8)
    still = [t | {"faces": np.tile(picture, (len(t["labels"]), 1, 1))} for t in TRACKS.values()]
    write_faces(tmp_path, still)
    names, pictures = ["none", "mirror"], [picture, picture[:, ::-1]]
    for edge in range(int(0.7 * side), side):
        for top, left in np.ndindex(side - edge + 1, side - edge + 1):
            names.append(("crop", edge))
            pictures.append(cv2.resize(picture[top : top + edge, left : left + edge], (side, side)))
    for degrees in np.arange(-15, 15.01, 0.1):
        turn = cv2.getRotationMatrix2D(((side - 1) / 2, (side - 1) / 2), degrees, 1)
        names.append(("rotate", degrees))
        pictures.append(cv2.warpAffine(picture, turn, (side, side)))
    known, found = np.array(pictures, np.float32).reshape(len(names), -1), []
    squares = np.einsum("ij,ij->i", known, known)
    for _, _, _, row in epochs(tmp_path, small(), 6):
        assert (row["faces"] == row["faces"][0]).all()
        face = row["faces"][0].numpy().reshape(-1).astype(np.float32)
        nearest = np.argmin(squares - 2 * (known @ face))
        assert np.abs(known[nearest] - face).mean() < 1
        found.append(names[nearest])
    shares = Counter(name if isinstance(name, str) else name[0] for name in found)
    assert len(shares) == 4 and all(0.19 < n / len(found) < 0.31 for n in shares.values())
    edges, angles = ([n[1] for n in found if n[0] == kind] for kind in ("crop", "rotate"))
    assert min(edges) <= 35 and max(edges) >= 46 and min(angles) < -13 and max(angles) > 13


def add_noise(chunk, generator):
    chunk["noise"] = generator.random((len(chunk["scored"]), 2))
    chunk["whole"] = len(chunk["faces"])
    chunk["faces"] = 255 - chunk["faces"]


def test_a_transform_sees_the_whole_chunk_and_a_keyed_generator(faces):
    config = small(transforms=[add_noise])
    batches = list(sd.Stream(faces, config))
    assert digests(through("dataset", faces, config, 2)) == digests(batches)
    for batch, plain in zip(batches, sd.Stream(faces, small()), strict=True):
        assert torch.equal(batch["faces"], 255 - plain["faces"])
        assert torch.equal(batch["audio"], plain["audio"])
        assert batch["noise"].shape == (*batch["scored"].shape, 2)
    assert any((batch["whole"] > batch["length"]).any() for batch in batches)
    firsts = [noise for batch in batches for noise in batch["noise"][:, 0, 0].tolist()]
    assert len(set(firsts)) == len(firsts)


def test_a_target_function_sees_the_whole_track(faces):
    config = small(targets={"from": "labels", "function": lambda labels, _: labels.cumsum() * 1.0})
    for track, start, length, row in rows_of(sd.Stream(faces, config)):
        wanted = track["labels"][shown(track, 25)].cumsum()[start : start + length]
        assert row["targets"].tolist() == wanted.tolist()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"fields": ["face"]}, "field 'face'.*Did you mean 'faces'"),
        ({"normalize": {"audo": "loudness"}}, "unknown field 'audo'. Did you mean 'audio'"),
        ({"normalize": {"faces": "loudness"}}, "needs Audio"),
        ({"augment": {"labels": {}}}, "augment: it needs pictures"),
        ({"augment": {"faces": {"audio_mix_prob": 1}}}, "does not apply"),
        ({"targets": {"from": "faces"}}, "one number for each frame"),
        ({"dtypes": {"audio": "int16"}}, "needs a float type"),
        ({"columns": ["datset"]}, "Did you mean 'dataset'"),
        ({"fps": 0.01}, "shorter than one frame"),
    ],
)
def test_a_config_that_does_not_fit_the_pack_is_refused_at_once(faces, keys, message):
    with pytest.raises(sd.StreamDataError, match=message):
        sd.Stream(faces, small(**keys))
