"""Choosing samples from the index: filters, splits, balance and weights."""

from collections import Counter

import pyarrow.compute as pc
import pytest

import streamdata as sd
from tests.loading.packs import digests, face_tracks, small, through, write_faces


def drawn(packs, ranks=1, epoch=0, **keys):
    config = sd.Config(**{"fields": ["labels"], "batch_size": 16, "shuffle": True} | keys)
    return [
        meta
        for rank in range(ranks)
        for batch in through("stream", packs, config, epoch=epoch, rank=rank, world_size=ranks)
        for meta in batch["meta"]
    ]


@pytest.mark.parametrize(
    "where",
    [
        "dataset == 'wasd' and number > 5",
        (pc.field("dataset") == "wasd") & (pc.field("number") > 5),
        ["clip10:0", "clip4:0", "clip6:0", "clip8:0"],
    ],
)
def test_where_serves_what_a_pack_of_those_samples_would(tmp_path, faces, where):
    assert sorted(meta["number"] for meta in drawn(faces, where=where)) == [8, 12, 16, 20]
    sd.convert(faces, tmp_path, to="memmap", where=where, progress=False)
    assert digests(through("dataset", faces, small(where=where))) == digests(
        sd.Stream(tmp_path, small())
    )


def test_a_split_keeps_groups_whole_and_in_place(tmp_path, faces):
    def groups(url, side, **keys):
        return {meta["group"] for meta in drawn(url, split={"side": side, "fraction": 0.3}, **keys)}

    train, val = groups(faces, "train"), groups(faces, "val", seed=7)
    assert train and val and not train & val and len(train | val) == 12
    grown = groups(write_faces(tmp_path, face_tracks(200, longest=8)), "val")
    assert grown & (train | val) == val and 20 <= len(grown) <= 40


@pytest.mark.parametrize("ranks", [1, 4])
def test_balance_draws_each_value_equally_often(faces, ranks):
    assert Counter(m["dataset"] for m in drawn(faces, ranks, balance="dataset")) == {
        "ava": 12,
        "wasd": 12,
    }
    many = Counter(m["number"] for m in drawn(faces, ranks, balance="dataset", epoch_size=3600))
    assert sum(many.values()) == 3600
    assert all(count == (100 if n % 4 else 300) for n, count in many.items())


def test_a_column_of_weights_sets_the_odds(faces):
    counts = Counter(m["number"] for m in drawn(faces, weights="number", epoch_size=276 * 30))
    assert 0 not in counts
    assert all(counts[n] == 30 * n for n in range(1, 24))


@pytest.mark.parametrize(("weight", "message"), [(-1.0, "zero or more"), (None, "lacks")])
def test_a_bad_weight_names_its_sample(tmp_path, weight, message):
    with sd.Writer(tmp_path, {"labels": sd.Frames("uint8")}) as writer:
        writer.add("good", {"labels": [1]}, meta={"weight": 1.0})
        writer.add("bad", {"labels": [1]}, meta={"weight": weight})
    with pytest.raises(sd.StreamDataError, match=f"'bad'.*{message}"):
        drawn(tmp_path, weights="weight")


def test_pack_weights_are_shares_whatever_the_sizes(tmp_path, faces):
    other = write_faces(
        tmp_path, [t | {"sample_id": f"b{n}"} for n, t in enumerate(face_tracks(4))]
    )
    metas = drawn([faces, other], weights=[1, 3])
    assert Counter(meta["sample_id"][0] for meta in metas) == {"c": 7, "b": 21}


def test_a_sample_drawn_twice_is_augmented_differently(faces):
    config = small(
        max_samples=1, epoch_size=12, window=None, augment={"faces": {"effects": ["rotate"]}}
    )
    rows = [row.numpy().tobytes() for batch in sd.Stream(faces, config) for row in batch["faces"]]
    assert len(set(rows)) == len(rows) == 12


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"where": "number > 99"}, "matches none of the 24"),
        ({"where": "__import__('os').getpid()"}, "where can't use"),
        ({"balance": "datset"}, "Did you mean 'dataset'"),
        ({"weights": "dataset"}, "holds text"),
        ({"weights": [1, 2]}, "2 values for 1 packs"),
        ({"split": {"side": "val", "fraction": 1e-9}}, "val side of the split is empty"),
    ],
)
def test_a_bad_choice_says_why(faces, keys, message):
    with pytest.raises(sd.StreamDataError, match=message):
        sd.Stream(faces, small(**keys))
