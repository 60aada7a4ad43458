"""What robot policies train on: relative actions, statistics, padding, and each frame's task."""

import json
import shutil

import numpy as np
import pytest
import torch

import streamdata as sd
from streamdata import stages as st
from streamdata.errors import ConfigError
from streamdata.loading.statistics import fitting, tallies
from tests.loading.packs import digests, through
from tests.sources.commands import packed
from tests.sources.test_lerobot import edit_tables
from tools.lerobot_corpus import TASKS, write_dataset
from tools.services.minio import BUCKET

LENGTHS = (9, 30, 5, 21)
AHEAD = {"action": range(4)}
RELATIVE = st.Subtract("action", "state", mask=[True, False, True])


def write_arms(url):
    rng = np.random.default_rng(0)
    schema = {"state": sd.Frames("float32", (3,)), "action": sd.Frames("float32", (4,))}
    with sd.Writer(url, schema) as writer:
        for number, frames in enumerate(LENGTHS):
            fields = {
                n: rng.normal(5 * number, 2, (frames, *f.shape)).astype("f4")
                for n, f in schema.items()
            }
            writer.add(f"e{number}", fields, fps=10, meta={"robot": "ab"[number % 2]})
    return sd.open(url)


@pytest.fixture(scope="module")
def arms(tmp_path_factory):
    return write_arms(tmp_path_factory.mktemp("arms") / "pack")


def relative_actions(pack):
    found = []
    for episode in pack:
        frames = np.arange(len(episode["action"]))
        actions = episode["action"][np.minimum(frames[:, None] + np.arange(4), frames[-1])]
        actions[..., [0, 2]] -= episode["state"][:, None, [0, 2]]
        found.append(actions)
    return np.concatenate(found)


def scaled(values, by):
    rows = values.reshape(-1, values.shape[-1]).astype("f8")
    if by == "zscore":
        return (values - rows.mean(0)) / rows.std(0)
    low, high = np.quantile(rows, [0, 1] if by == "minmax" else [0.01, 0.99], axis=0)
    return (values - low) / (high - low) * 2 - 1


def whole(pack, *stages, **keys):
    config = sd.Config(**{"offsets": AHEAD, "stats": "fit", "batch_size": 99} | keys, stages=stages)
    (batch,) = stream = sd.Stream(pack, config)
    return batch, stream.stats


@pytest.mark.parametrize("by", ["zscore", "minmax", "quantile"])
def test_statistics_are_of_what_reaches_them_and_can_be_undone(arms, tmp_path, by):
    stages = RELATIVE, st.Normalize(["state", "action"], by=by), st.Pad(["state", "action"], 6)
    batch, stats = whole(arms, *stages, keys={"state": "state", "actions": "action"})
    actions, states = relative_actions(arms), np.concatenate([e["state"] for e in arms])
    np.testing.assert_allclose(batch["actions"][..., :4], scaled(actions, by), atol=1e-5)
    np.testing.assert_allclose(batch["state"][..., :3], scaled(states, by), atol=1e-5)
    assert batch["actions"].shape == (65, 4, 6) and not batch["actions"][..., 4:].any()

    stats.save(tmp_path / "stats.json")
    for one in (stats, sd.Stats.load(tmp_path / "stats.json")):
        for values in (batch["actions"], batch["actions"].numpy()):
            back = one.undo("actions", values)
            assert type(back) is type(values) and not back[..., 4:].any()
            np.testing.assert_allclose(back[..., :4], actions, atol=1e-4)
    last, _ = whole(arms, *stages, where=["e3"], stats=tmp_path / "stats.json")
    assert torch.equal(last["action"], batch["actions"][-21:])


@pytest.mark.parametrize("first", [[], [RELATIVE]])
def test_each_robot_has_its_own_statistics_and_a_mask_spares_values(arms, first):
    stage = st.Normalize("action", per="robot", clip=1, mask=[True, True])
    plain, _ = whole(arms, *first, offsets=None, batch_size=1, where=["e0"])
    rows = [b["action"][0] for b in sd.Stream(arms, sd.Config(stages=first))]
    batch, stats = whole(arms, *first, stage, offsets=None, columns=["robot"])
    wanted = scaled(torch.cat(rows[::2]).numpy(), "zscore")[:9]
    assert np.abs(wanted[:, :2]).max() > 1
    np.testing.assert_allclose(batch["action"][0, :9, :2], wanted[:, :2].clip(-1, 1), atol=1e-5)
    assert torch.equal(batch["action"][0, :9, 2:], plain["action"][0, :, 2:])
    back = stats.undo("action", batch["action"], per=batch["robot"])
    for at, own in enumerate(rows):
        kept = batch["action"][at, : len(own)].abs() != 1
        assert torch.allclose(back[at, : len(own)][kept], own[kept], atol=1e-4)
    of_a = whole(arms, *first, stage, where="robot == 'a'")[1]
    with pytest.raises(ConfigError, match="nothing for samples whose 'robot' is 'b'"):
        whole(arms, *first, stage, stats=of_a)


def test_the_recipe_is_the_same_everywhere_and_on_a_device(arms, minio):
    stages = [RELATIVE, st.Normalize("action", by="quantile", clip=1), st.Pad("action", 8)]
    offsets = AHEAD | {"state": [-1, 0]}
    config = sd.Config(offsets=offsets, stats="fit", stages=stages, batch_size=7, shuffle=True)
    batches = list(sd.Stream(arms, config))
    remote = write_arms(f"s3://{BUCKET}/policies")
    assert digests(through("dataset", remote, config)) == digests(batches)
    late = config.replace(stages=[st.ToDevice(), *stages])
    for there, here in zip(sd.Loader(sd.Stream(arms, late), device="cpu"), batches, strict=True):
        assert torch.allclose(there["action"], here["action"], atol=1e-5)
    batch, _ = whole(arms, RELATIVE, offsets=offsets)
    np.testing.assert_array_equal(batch["action"], relative_actions(arms))


def test_the_preset_keeps_cameras_out_of_its_fit(dataset, tmp_path):
    pack = packed("lerobot", dataset, tmp_path / "pack")
    config = sd.Config.load("policy_train", **{"stages.tokenize.tokenizer": lambda text: [7]})
    (batch,) = stream = sd.Stream(pack, config.replace(shuffle=False))
    top = batch["observation_images_top"]
    assert top.shape == (10, 224, 224, 3) and top[:, 0].max() == 0 and top[:, 112].min() == 200
    assert batch["tokens"].shape == (10, 48) and batch["action"].shape == (10, 50, 32)
    state = stream.stats.undo("observation_state", batch["observation_state"])
    actions = stream.stats.undo("action", batch["action"]) + state[:, None]
    np.testing.assert_allclose(actions[:6, 0, :6], pack[0]["action"], atol=1e-3)

    for path in (tmp_path / "pack").glob("shard-*/observation_images_*"):
        path.write_bytes(bytes(path.stat().st_size))
        pack = None
    assert pack is None
    assert sd.Stream(tmp_path / "pack", config).stats.digest() == stream.stats.digest()


def test_the_ranks_of_a_machine_fit_once(arms, monkeypatch, tmp_path):
    stages, fits, fit = (RELATIVE, st.Normalize("action", per="robot")), [], fitting._fit
    alone = whole(arms, *stages)[1].to_json()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(fitting, "_fit", lambda *given: fits.append(1) or fit(*given))
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        assert whole(arms, *stages)[1].to_json() == alone
    assert len(fits) == 1
    assert whole(arms, *stages, max_samples=3)[1].to_json() != alone


def test_quantiles_of_many_rows_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(tallies, "_KEPT_VALUES", 20_000)
    tally = tallies.FieldTally("x", (), ["quantile"], None)
    for rows in np.split(np.linspace(0, 1, 400_000), 40):
        tally.add(rows)
    stats = tally.stats()
    assert (stats.q01["x"], stats.q99["x"]) == pytest.approx((0.01, 0.99), abs=0.003)
    assert tally._groups[None][-1]._kept <= 20_000


def test_last_frames_are_no_items_but_offsets_reach_them(arms):
    table = {"sample_id": ["e0", "e1", "e3"], "end": [-0.7] * 3}
    every, _ = whole(arms)
    kept = every["start"] < torch.tensor(LENGTHS).repeat_interleave(torch.tensor(LENGTHS)) - 7
    for keys in ({"skip_last": 7}, {"skip_last": "0.7s", "fps": 10}, {"spans": table}):
        batch, _ = whole(arms, **keys)
        assert torch.equal(batch["action"], every["action"][kept]) and batch["action_valid"].all()


@pytest.mark.parametrize(
    ("stages", "keys", "message"),
    [
        ([st.Subtract("action", "state")], {}, "need one shape, or a mask"),
        ([RELATIVE], {"offsets": {"state": [-1]}}, "own frame of 'state'"),
        ([st.Pad("action", 3)], {}, "Raise size"),
        ([st.Normalize("action", mask=[True] * 5)], {}, "mask has 5 entries"),
        ([st.Normalize("action", per="robt")], {}, "robot"),
        ([st.Normalize("action")] * 2, {}, "Normalize it once"),
        ([st.Normalize("action")], {"stats": "pack"}, "holds no statistics"),
        ([RELATIVE, st.Normalize("action")], {"stats": "pack"}, "a stage changes it"),
        ([], {"skip_last": 30}, "leaves nothing"),
    ],
)
def test_what_cannot_work_is_refused(arms, stages, keys, message):
    with pytest.raises(ConfigError, match=message):
        whole(arms, *stages, **keys)


def test_time_can_come_last(arms):
    plain, _ = whole(arms, offsets=None, batch_size=4)
    for front in ("stream", "dataset"):
        config = sd.Config(stages=[st.Transpose("action")], batch_size=2)
        first, _ = through(front, arms, config)
        assert torch.equal(first["action"], plain["action"][:2].transpose(1, 2))


@pytest.mark.parametrize("shift", [-9, -1, 0, 4])
def test_bins_can_be_shifted(tmp_path, shift):
    labels = np.random.default_rng(0).integers(0, 2, 40, np.uint8)
    with sd.Writer(tmp_path, {"vad": sd.Frames("uint8")}) as writer:
        writer.add("call", {"vad": labels}, fps=10)
    stage = st.Bins("vad", history=[], future=[0.1, 0.3], shift=shift)
    (batch,) = sd.Stream(tmp_path, sd.Config(window=10, batch_size=4, stages=[stage]))
    around = np.pad(labels, 20)[21 + shift :]
    wanted = [[around[at], around[at + 1 : at + 4].sum() >= 2] for at in range(40)]
    assert batch["vad"].flatten(0, 1).tolist() == wanted


# From LeRobot

OWN = {"mean": [1] * 6, "std": [2] * 6, "min": [-1] * 6, "max": [3] * 6, "count": [20]}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("lerobot") / "data"
    write_dataset(root, [6, 4], lambda *_: np.full((12, 16, 3), 200, np.uint8), encoder=None)
    edit_tables(root, "data/*/*", task_index=lambda t: (t["index"].to_numpy() >= 4).astype(int))
    camera = {part: [[[0.5]]] * 3 for part in OWN}
    stats = {"observation.state": OWN, "action": OWN, "observation.images.top": camera}
    (root / "meta/stats.json").write_text(json.dumps(stats))
    return root


def test_the_task_is_that_of_the_items_own_frame(dataset, tmp_path):
    pack = packed("lerobot", dataset, tmp_path / "pack")
    tokenize = st.Tokenize("task", lambda text: [len(text)], into="tokens")
    batch, _ = whole(pack, tokenize, columns={"prompt": "task"}, shuffle=True)
    wanted = [TASKS[number] for number in batch["task_index"]]
    assert batch["prompt"] == [meta["task"] for meta in batch["meta"]] == wanted
    assert batch["tokens"][:, 0].tolist() == list(map(len, wanted))
    assert wanted.count(TASKS[0]) == 4


def test_a_datasets_own_statistics_are_in_its_pack(dataset, tmp_path):
    pack = packed("lerobot", dataset, tmp_path / "a", "--dataset", "a")
    plain, stage = whole(pack)[0]["action"], st.Normalize("action", by="minmax")
    for stats in ("pack", dataset / "meta/stats.json"):
        assert torch.equal(whole(pack, stage, stats=stats)[0]["action"], (plain - 1) / 2)
    with pytest.raises(ConfigError, match="no q01 and q99 for 'action'"):
        whole(pack, st.Normalize("action", by="quantile"), stats="pack")

    root = shutil.copytree(dataset, tmp_path / "data")
    (root / "meta/stats.json").write_text(json.dumps({"action": OWN | {"max": [7] * 6}}))
    packs = [pack, packed("lerobot", root, tmp_path / "b", "--dataset", "b")]
    with pytest.raises(ConfigError, match="per='dataset'"):
        whole(packs, stage, stats="pack")
    both, _ = whole(packs, st.Normalize("action", by="minmax", per="dataset"), stats="pack")
    assert torch.equal(both["action"], torch.cat([(plain - 1) / 2, (plain - 3) / 4]))
    joined = packed("lerobot", root, tmp_path / "a", "--dataset", "b", "--append")
    by_dataset = st.Normalize("action", by="minmax", per="dataset")
    assert torch.equal(whole(joined, by_dataset, stats="pack")[0]["action"], both["action"])
    for per in (None, "pack"):
        with pytest.raises(ConfigError, match="per='dataset'"):
            whole({"one": joined}, st.Normalize("action", per=per), stats="pack")

    (root / "meta/stats.json").unlink()
    joined = packed("lerobot", root, tmp_path / "a", "--dataset", "c", "--append")
    with pytest.raises(ConfigError, match="dataset 'c' came with none"):
        whole(joined, by_dataset, stats="pack")


def test_a_renamed_field_keeps_its_statistics(dataset, tmp_path):
    plain = whole(packed("lerobot", dataset, tmp_path))[0]["observation_state"]
    pack = sd.open(tmp_path, rename={"observation_state": "state"})
    batch, _ = whole(pack, st.Normalize("state"), stats="pack")
    assert torch.equal(batch["state"], (plain - 1) / 2)


def test_the_statistics_of_episodes_are_joined(tmp_path):
    blank = np.zeros((4, 4, 3), np.uint8)
    root = write_dataset(tmp_path / "data", [6, 4], lambda *_: blank, version="v2.1", encoder=None)
    actions = [episode["action"] for episode in packed("lerobot", root, tmp_path / "bare")]
    with (root / "meta/episodes_stats.jsonl").open("w") as file:
        for rows in actions:
            own = {part: getattr(rows, part)(0).tolist() for part in ("mean", "std", "min", "max")}
            print(json.dumps({"stats": {"action": own | {"count": [len(rows)]}}}), file=file)
    stats = whole(packed("lerobot", root, tmp_path / "pack"), st.Normalize("action"), stats="pack")[
        1
    ]
    np.testing.assert_allclose(stats.scale["action"], np.concatenate(actions).std(0), rtol=1e-5)
