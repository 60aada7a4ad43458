"""Packs that were never made to match, in one stream."""

import itertools
import json
import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import streamdata as sd
from streamdata import stages
from streamdata.cli import main
from streamdata.errors import ConfigError, DamageError
from tests.loading.packs import digests, mixed, through
from tests.sources.test_lerobot import H264, draw, shown
from tools.lerobot_corpus import write_dataset

TOP, SIDE = "observation_images_top", "observation_images_side"


def write(url, schema, lengths, value=0, **meta):
    """Frame t of sample n holds `value + n + t / 100`. Ids repeat from pack to pack."""
    with sd.Writer(url, schema) as writer:
        for number, frames in enumerate(lengths):
            fields = {}
            for name, field in schema.items():
                if isinstance(field, sd.Audio):
                    seconds = np.arange(frames * field.rate // 25) / field.rate
                    tone = 0.5 * np.sin(2 * np.pi * 200 * seconds)
                    fields[name] = tone if field.channels == 1 else np.stack([tone, tone], 1)
                elif isinstance(field, sd.Array):
                    fields[name] = np.ones(field.shape, field.dtype)
                else:
                    rows = value + number + np.arange(frames) / 100
                    fields[name] = np.multiply.outer(rows, np.ones(field.shape)).astype(field.dtype)
            writer.add(f"s{number}", fields, fps=25, meta=meta)
    return str(url)


@pytest.fixture(scope="module")
def packs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mix")
    big = {"x": sd.Frames("float32", (3,)), "audio": sd.Audio(8000), "e": sd.Array("int32", (4,))}
    small = {
        "x": sd.Frames("float32", (5,), codec="zstd"),
        "audio": sd.Audio(12_000),
        "e": sd.Array("int32", (6,)),
        "face": sd.Frames("uint8", (8, 8, 3)),
    }
    return {
        "big": write(folder / "big", big, [4, 8, 12] * 30, language="en"),
        "small": write(folder / "small", small, [18] * 10, 500, language="de"),
    }


def config(**keys):
    return sd.Config(
        **{"sample_rate": {"audio": 8000}, "columns": ["pack"], "batch_size": 4} | keys
    )


def draws(batches):
    return Counter(name for batch in batches for name in batch["pack"])


def test_what_differs_is_optional_free_or_resampled(packs):
    (batch,) = sd.Stream(packs, config(where="sample_id == 's1'"))
    assert batch["pack"] == ["big", "small"] == [row["pack"] for row in batch["meta"]]
    assert batch["x_sizes"].tolist() == [[3], [5]] and batch["e_lengths"].tolist() == [4, 6]
    assert batch["x"][:, 0].tolist() == [[1, 1, 1, 0, 0], [501] * 5]
    assert batch["face_present"].tolist() == [False, True] and not batch["face"][0].any()
    assert batch["sr"].tolist() == [8000, 8000]
    assert torch.allclose(batch["audio"][0, 200:2500], batch["audio"][1, 200:2500], atol=1e-3)


def test_the_name_is_a_column_unless_a_pack_has_its_own(packs, tmp_path):
    assert draws(sd.Stream(packs, config(where="pack == 'small'"))) == {"small": 10}
    for batch in sd.Stream(packs, config(batch_by="pack", shuffle=True, sample_rate=None)):
        assert batch["sr"].tolist() == [{"big": 8000, "small": 12_000}[n] for n in batch["pack"]]
    own = write(tmp_path, {"x": sd.Frames("float32", (3,))}, [5], pack="six-pack")
    both = {"own": own, "small": packs["small"]}
    weighted = config(weights={"own": 1, "small": 1}, epoch_size=8)
    assert draws(sd.Stream(both, weighted)) == {"six-pack": 4, "small": 4}


def test_a_span_names_its_pack_where_ids_repeat(packs):
    spans = [{"sample_id": "s2", "pack": name, "end": 0.08} for name in ("small", "big")]
    (batch,) = sd.Stream(packs, config(spans=spans))
    assert batch["x"][:, 0, 0].tolist() == [502, 2]
    with pytest.raises(ConfigError, match=r"in two packs. Name the packs, and add the column"):
        sd.Stream(packs, config(spans=[{"sample_id": "s2"}]))


@pytest.mark.parametrize(
    ("keys", "wanted"),
    [
        ({"weights": {"small": 3, "big": 1}}, {"big": 75, "small": 225}),
        ({"weights": {"small": 0, "big": 1}}, {"big": 300}),
        ({"temperature": 1}, {"big": 240, "small": 60}),  # 720 frames and 180
        ({"temperature": 0.5}, {"big": 200, "small": 100}),
        ({"temperature": 0}, {"big": 150, "small": 150}),
        ({"temperature": 0.5, "balance": "language"}, {"big": 200, "small": 100}),
        ({"temperature": 0.5, "offsets": {"x": [0]}, "fields": ["x"]}, {"big": 200, "small": 100}),
        ({"temperature": 0.5, "fps": 25, "speed": [0.5, 1]}, {"big": 200, "small": 100}),
        ({"temperature": 1, "where": "source_frames in [4, 18]"}, {"big": 120, "small": 180}),
    ],
)
def test_shares(packs, keys, wanted):
    keys = {"fields": ["x"], "epoch_size": 300, "batch_size": 50} | keys
    assert draws(sd.Stream(packs, config(**keys))) == wanted


@pytest.mark.parametrize(
    "keys",
    [
        {"shuffle": True},
        {"shuffle": True, "batch_by": "pack"},
        {"shuffle": True, "batch_by": "pack", "shuffle_window": "20kB"},
        {"batch_by": "pack"},
        {"batch_by": "pack", "concatenate": {"to": 18}, "shuffle": True},
        {},
    ],
    ids=str,
)
def test_a_hundred_steps_have_about_the_shares(packs, keys):
    weights = {"big": 3, "small": 1}
    dataset = sd.Dataset(
        packs, config(fields=["x"], weights=weights, epoch_size=4000, batch_size=2, **keys)
    )

    def counts(**seat):
        batches = dataset.batch_sampler(**seat)
        return np.array([[sum(i.ticket.chunk[0] >= 90 for i in b), len(b)] for b in batches]).T

    small, total = (np.convolve(values, np.ones(100), "valid") for values in counts())
    assert np.abs(small / total - 0.25).max() < 0.08
    for rank in range(4):
        small, total = counts(rank=rank, world_size=4).sum(axis=1)
        assert abs(small / total - 0.25) < 0.06


KEYS = st.tuples(
    st.sampled_from([{}, {"weights": {"big": 1, "small": 2}}, {"temperature": 0.5}]),
    st.sampled_from(
        [
            {},
            {"batch_by": "pack", "window": 6, "jitter": True},
            {"batch_size": None, "frame_budget": 60, "collate": "crop"},
            {"offsets": {"x": [-1, 0], "face": [0]}, "fields": ["x", "face"], "batch_size": 64},
            {"concatenate": {"to": 40}, "exclude": ["e"], "batch_size": 2},
            {"lanes": True, "window": 6},
            {"speed": [0.9, 1.1], "steady_steps": True},
            {"stages": [stages.Normalize("x", per="pack"), stages.Pad("x", 8)], "stats": "fit"},
        ]
    ),
    st.fixed_dictionaries({"shuffle": st.booleans(), "seed": st.integers(0, 9)}),
).map(lambda parts: config(fps=25, **parts[0] | parts[1] | parts[2]))


def scored(batches):
    """`x` says which frame of which sample each is."""
    found = Counter()
    for batch in batches:
        x, mask = batch["x"], batch["scored"]
        found.update(x[:, -1, 0][mask].tolist() if mask.ndim == 1 else x[..., 0][mask].tolist())
    return found


@settings(max_examples=14)
@given(KEYS, st.integers(1, 3), st.integers(0, 2))
def test_the_promises_hold_for_a_mix(packs, settings, ranks, epoch):
    def stream(rank, ranks):
        made = sd.Stream(packs, settings, rank=rank, world_size=ranks)
        made.set_epoch(epoch)
        return made

    streams = [stream(rank, ranks) for rank in range(ranks)]
    served = list(map(list, streams))
    assert len({*map(len, streams), *map(len, served)}) == 1
    seat = {"epoch": epoch, "rank": ranks - 1, "world_size": ranks}
    assert digests(through("dataset", packs, settings, **seat)) == digests(served[-1])
    again = [streams[-1].batch_at(epoch, step) for step in (0, len(served[-1]) - 1)]
    assert digests(again) == digests([served[-1][0], served[-1][-1]])

    frames = scored(itertools.chain(*served))
    assert frames.total() == streams[0].summary()["frames_scored"]
    is_drawn = settings.weights or settings.temperature
    if not (is_drawn or settings.speed or settings.stages or settings.collate == "crop"):
        assert len(frames) == frames.total() == 900
    taken = list(itertools.islice(running := iter(streams[0]), 2))
    rest = [stream(rank, 2) for rank in range(2)]
    for one in rest:
        one.load_state_dict(json.loads(json.dumps(streams[0].state_dict())))
    del running
    before = [batch for share in served for batch in share[: len(taken)]]
    assert scored(itertools.chain(before, *rest)) == frames


@pytest.mark.parametrize(
    ("field", "meta", "message"),
    [
        ({"x": sd.Frames("float64", (3,))}, {}, "'x' is .*float32.*float64.*rename="),
        ({"x": sd.Frames("float32")}, {}, "'x' is .*rename="),
        ({"x": sd.Array("float32", (3,))}, {}, "'x' is Frames.*Array.*rename="),
        ({"audio": sd.Audio(8000, 2)}, {}, "channels=1.*channels=2.*exclude"),
        ({"audio": sd.Audio(16_000)}, {}, "8000 Hz.*16000 Hz.*sample_rate="),
        ({"x": sd.Frames("float32", (3,))}, {"language": 7}, "'language' has two types.*rename="),
    ],
)
def test_a_refusal_names_both_packs_and_a_fix_that_works(packs, tmp_path, field, meta, message):
    other = write(tmp_path, field, [5], **meta)
    with pytest.raises(ConfigError, match=message) as refusal:
        sd.Stream({"big": packs["big"], "other": other}, sd.Config(batch_size=99))
    assert f"'big' ({packs['big']})" in str(refusal.value) and other in str(refusal.value)
    (name,) = meta or field
    both = {"big": packs["big"], "other": sd.open(other, rename={name: f"{name}_2"})}
    assert sum(len(batch["sample_id"]) for batch in sd.Stream(both, sd.Config(batch_size=99))) == 91


def test_shares_that_do_not_fit_are_refused(packs):
    for sources, keys, message in [
        (packs, {"weights": {"big": 1, "smal": 1}}, "no pack. Did you mean 'small'"),
        (packs, {"weights": {"big": 1}}, "no share for the pack 'small'"),
        (packs, {"weights": {"big": 1, "small": -1}}, "one weight for each pack"),
        (packs, {"weights": [1, 1], "temperature": 1}, "both give the packs' shares"),
        (packs, {"temperature": -1}, "temperature"),
        (list(packs.values()), {"weights": {"big": 1, "small": 1}}, "the packs have none"),
        ({1: packs["big"]}, {}, "a name as text"),
        ({}, {}, "at least one pack"),
    ]:
        with pytest.raises(ConfigError, match=message):
            sd.Stream(sources, config(**keys))


@pytest.mark.parametrize("layout", ["memmap", "tar"])
def test_rename_changes_only_names_for_every_kind_of_field(everything, layout):
    pack = sd.open(everything, layout=layout)
    names = {name: f"new_{name}" for name in [*pack.schema, "mood"]}
    renamed = pickle.loads(pickle.dumps(sd.open(everything, layout=layout, rename=names)))
    assert renamed.meta(1)["new_mood"] == pack.meta(1)["mood"]
    np.testing.assert_equal({names[name]: value for name, value in pack[1].items()}, renamed[1])
    before, after = (next(iter(sd.Stream(p, sd.Config(batch_size=5)))) for p in (pack, renamed))
    for key, value in before.items():
        if torch.is_tensor(value):
            np.testing.assert_equal(after.get(f"new_{key}", after.get(key)).numpy(), value.numpy())
    assert digests(sd.Stream(everything, mixed(), rename={"mood": "mood"})) == digests(
        sd.Stream(everything, mixed())
    )


def test_a_renamed_field_is_still_checked_and_wrong_names_are_refused(tmp_path):
    schema = {"a": sd.Frames("uint8", (50,)), "b": sd.Frames("uint8")}
    url = write(tmp_path / "pack", schema, [9], 77, language="en")
    assert sd.open(url, rename={"a": "b", "b": "a"})[0]["b"].shape == (9, 50)
    for rename, message in [
        ({"c": "d"}, "no field or meta column"),
        ({"sample_id": "id"}, "no field or meta column"),
        ({"a": "b"}, "two fields named 'b'"),
        ({"language": "group"}, "two columns named 'group'"),
        ({"a": "A b"}, "must match"),
        ({"language": None}, "Give a name"),
        (["a"], "Give a dict"),
    ]:
        with pytest.raises(ConfigError, match=message):
            sd.open(url, rename=rename)
    with pytest.raises(ConfigError, match="without rename"):
        sd.convert(sd.open(url, rename={"a": "c"}), tmp_path / "copy", to="tar")
    for path in (tmp_path / "pack").rglob("*.npy"):
        path.write_bytes(path.read_bytes().replace(b"M" * 450, b"N" * 450))
    with pytest.raises(DamageError, match=r"'c' of sample 's0'.*checksum"):
        sd.open(url, rename={"a": "c"})[0]


def state_after(stream, steps, epoch=2):
    stream.set_epoch(epoch)
    for _ in itertools.islice(running := iter(stream), steps):
        state = stream.state_dict()
    del running
    return state


@pytest.mark.parametrize("front", [lambda stream: stream, sd.Loader], ids=["stream", "loader"])
def test_a_run_resumes_with_other_weights_or_another_pack_if_asked(packs, front):
    first = config(fields=["x"], weights={"big": 1}, shuffle=True)
    state = state_after(front(sd.Stream({"big": packs["big"]}, first)), 5)
    later = first.replace(weights={"big": 1, "small": 1})
    with pytest.raises(ConfigError, match=r"weights was .*strict=False"):
        front(sd.Stream(packs, later)).load_state_dict(state)
    wanted = digests(through("stream", packs, later, epoch=2))
    for options, strict in [({}, False), ({"strict_resume": False}, None)]:
        resumed = front(sd.Stream(packs, later, **options))
        with pytest.warns(match=r"weights was.*90 then, 100 now.*step 5 of epoch 2.*may repeat"):
            resumed.load_state_dict(state, strict=strict)
        assert (resumed.epoch, len(resumed)) == (2, 25)
        front(sd.Stream(packs, later)).load_state_dict(resumed.state_dict())
        assert digests(resumed) == wanted[5:]
    front(sd.Stream({"big": packs["big"]}, first)).load_state_dict(state, strict=False)  # silent


def test_a_changed_resume_says_what_else_it_cannot_keep(packs):
    plain = config(fields=["x"])
    shorter = sd.Stream(packs, plain.replace(epoch_size=8))
    with pytest.warns(match="no steps beyond its 5, so the next one begins"):
        shorter.load_state_dict(state_after(sd.Stream(packs, plain), 5), strict=False)
    assert len(list(shorter)) == 2 and shorter.epoch == 3

    lanes = plain.replace(lanes=True, window=3, normalize={"x": "zscore"}, stats="fit")
    resumed = sd.Stream(packs, lanes)
    with pytest.warns(match="every lane is reset. The statistics differ"):
        resumed.load_state_dict(
            state_after(sd.Stream(packs["big"], lanes.replace(columns=[])), 3), strict=False
        )
    assert next(iter(resumed))["reset"].all()


def test_plan_and_preview_take_named_packs(packs, tmp_path):
    (tmp_path / "mix.yaml").write_text("{fields: [y], batch_size: 4, weights: {big: 1, small: 1}}")
    words = [*(f"{name}={url}" for name, url in packs.items()), "--config", tmp_path / "mix.yaml"]
    words = [*map(str, words), "--rename", "big:x=y", "--rename", "small:x=y"]
    facts = json.loads(CliRunner().invoke(main, ["plan", *words, "--json"]).output)
    assert [list(pack.values()) for pack in facts["packs"]] == [
        ["big", 90, pytest.approx(0.5), pytest.approx(8 / 26), pytest.approx(5 / 9)],
        ["small", 10, pytest.approx(0.5), pytest.approx(18 / 26), pytest.approx(5)],
    ]
    text = CliRunner().invoke(main, ["plan", *words]).output
    assert "50.0% of the draws and 69.2% of the frames; its 10 samples are seen 5 times" in text
    out = tmp_path / "batch.html"
    assert not CliRunner().invoke(main, ["preview", *words, "--out", str(out)]).exit_code
    assert "small" in out.read_text()
    assert "a name of its own" in CliRunner().invoke(main, ["plan", packs["big"], *words]).output


@pytest.fixture(scope="module")
def robots(tmp_path_factory):
    """One is copied. The other lies in place, and has seven joints and one smaller camera."""
    folder = tmp_path_factory.mktemp("robots")
    write_dataset(folder / "arm", (5, 8), draw, encoder=H264)
    write_dataset(
        folder / "cart",
        (6, 3, 4),
        lambda *at: draw(*at)[:48],
        encoder=H264,
        cameras=["observation.images.front", "observation.images.side"],
        joints=7,
    )
    for name, options in {"arm": [], "cart": ["--in-place"]}.items():
        words = ["pack", "lerobot", str(folder / name), str(folder / f"{name}.pack"), *options]
        result = CliRunner().invoke(main, [*words, "--workers", "0"])
        assert not result.exit_code, result.output
    rename = {"observation_images_front": TOP}
    cart = sd.open(folder / "cart.pack", allow_external=True, rename=rename)
    return {"arm": folder / "arm.pack", "cart": cart}


@pytest.mark.parametrize("by", ["zscore", "minmax", "quantile"])
def test_two_robots_train_together_as_each_would_alone(robots, by):
    overrides = {
        "stages.tokenize.tokenizer": lambda text: list(text.encode()),
        "stages.subtract.mask": [True] * 5,
        "stages.normalize.by": by,
        "stages.resize.size": [64, 96],
        "shuffle": False,
    }
    alone = sd.Config.load("policy_train", **overrides)
    stream = sd.Stream(robots, alone.replace(columns=["pack"], **{"stages.normalize.per": "pack"}))
    (batch,) = stream
    assert batch["action"].shape == (26, 50, 32)
    assert batch[f"{SIDE}_present"].tolist() == [False] * 13 + [True] * 13
    assert not batch[SIDE][:13].any()
    for name, rows in {"arm": slice(13), "cart": slice(13, None)}.items():
        (wanted,) = own = sd.Stream(robots[name], alone)
        for key in ("action", "observation_state", TOP):
            assert torch.allclose(batch[key][rows], wanted[key], atol=1e-4)
        undone = stream.stats.undo("action", batch["action"], per=batch["pack"])[rows]
        assert torch.allclose(undone, own.stats.undo("action", wanted["action"]), atol=1e-2)

    model = torch.nn.Linear(32, 32)
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.01), []
    for _ in range(10):
        optimizer.zero_grad()
        losses.append((model(batch["observation_state"]) - batch["action"][:, 0]).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("stats", ["pack", "fit"])
def test_robots_keep_their_own_widths_and_statistics(robots, stats):
    normalize = stages.Normalize("action", per="pack", clip=9)
    settings = sd.Config(offsets={"action": [0]}, stats=stats, stages=[normalize], batch_size=26)
    (batch,) = stream = sd.Stream(robots, settings)
    assert batch["action_sizes"].flatten().tolist() == [6] * 13 + [7] * 13
    assert shown(batch[TOP][13:19]) == list(range(6))
    arm, cart = batch["action"][:13, 0], batch["action"][13:, 0]
    assert not arm[:, 6].any()
    for rows in (arm[:, :6], cart):
        assert np.allclose([rows.mean(0), rows.std(0, correction=0) - 1], 0, atol=1e-4)
    undone = stream.stats.undo("action", arm[1, :6], per="arm")
    assert np.allclose(undone, range(1, 7), atol=1e-2)
    (val,) = sd.Stream({"arm": robots["arm"]}, settings.replace(stats=stream.stats))
    assert torch.equal(val["action"][:, 0], arm[:, :6])


def test_subtract_takes_each_frame_off_at_each_width(robots):
    subtract = stages.Subtract("action", "observation_state", mask=[True] * 7)
    plain = sd.Config(fields=["action", "observation_state"], batch_size=5)
    (before,) = sd.Stream(robots, plain)
    for listed in ([subtract], [stages.ToDevice(), subtract]):
        (after,) = sd.Loader(sd.Stream(robots, plain.replace(stages=listed)), device="cpu")
        assert torch.equal(after["action"], before["action"] - before["observation_state"])


def test_a_field_that_one_pack_lacks_is_normalized_in_the_others(packs, tmp_path):
    both = packs | {"none": write(tmp_path, {"y": sd.Frames("float32")}, [5])}
    keys = {"fields": ["x", "y"], "stats": "fit", "batch_size": 200}
    listed = [stages.Normalize(["x", "y"], per="pack"), stages.Pad("x", 6)]
    for offsets in (None, {"x": [0]}):
        *_, batch = sd.Stream(both, config(stages=listed, offsets=offsets, **keys))
        assert batch["pack"][-1] == "none" and not batch["x"][-1].any()
        assert batch["x"][-6].any() and batch["y"][-1].any() and batch["x"].isfinite().all()
