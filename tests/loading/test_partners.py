"""`partners`, against plain NumPy."""

import functools
import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as hs

import streamdata as sd
from streamdata import stages as st
from streamdata.cli import main
from streamdata.errors import ConfigError, DamageError
from streamdata.reports import epoch_report
from streamdata.reports.preview import choosing
from tests.docs_data import write_shards, write_videos
from tests.loading.packs import digest, digests, face_tracks, mixed, through
from tests.sources.commands import packed
from tools.services.minio import BUCKET

SCHEMA = {"faces": sd.Frames("uint8", (8, 8)), "labels": sd.Frames("uint8"), "audio": sd.Audio(800)}
FPS, HOP = 25, 32
OTHERS = {"same": "video_id", "align": "start_sec", "count": 2}


@functools.cache
def tracks():
    """Five to a video. One has no speaker, and one is its speaker's only track."""
    rng, found = np.random.default_rng(2), {}
    for number, track in enumerate(face_tracks(20, side=8, longest=70)):
        fps = (25, 30)[number // 5 % 2]
        sound = rng.normal(0, 2000, round(len(track["labels"]) / fps * 800)).astype(np.int16)
        speaker = {3: None, 7: "alone"}.get(number, f"speaker{number % 4}")
        meta = {
            "video_id": f"v{number // 5}",
            "start_sec": rng.uniform(900, 904),
            "speaker": speaker,
        }
        meta["text"] = f"track {number}"
        found[f"t{number}"] = track | {"audio": sound, "fps": fps, "meta": meta}
    return found


def write(url, schema=SCHEMA, **options):
    with sd.Writer(url, schema, **{"layout": "both", "shard_size": "40kB"} | options) as out:
        for name, one in tracks().items():
            clock = {"fps": one["fps"]} if "faces" in schema else {}
            out.add(name, {key: one[key] for key in schema}, meta=one["meta"], **clock)
    return str(url)


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    return write(tmp_path_factory.mktemp("partners") / "pack")


@pytest.fixture(scope="module")
def on_s3(minio):
    return write(f"s3://{BUCKET}/loading-partners")


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    return write(tmp_path_factory.mktemp("speech") / "pack", {"audio": SCHEMA["audio"]})


@functools.cache
def played(name, speed=1, fps=FPS):
    """A track's faces at the model's rate."""
    one = tracks()[name]
    rate, faces = one["fps"] * speed, one["faces"]
    fps = fps or rate
    middles = (np.arange(int(len(faces) / rate * fps + 1e-9)) + 0.5) * rate / fps
    return faces[np.minimum((middles + 1e-9).astype(int), len(faces) - 1)]


def sound(name, first, count):
    """With silence where the track has none."""
    stored = tracks()[name]["audio"] / np.float32(32768)
    return np.pad(stored, (0, first + count))[first : first + count]


def about(name, column):
    return tracks()[name]["meta"][column]


def rows(batches):
    for batch in batches:
        for at in range(len(batch["sample_id"])):
            row = {key: value[at] for key, value in batch.items()}
            yield {key: one.numpy() if torch.is_tensor(one) else one for key, one in row.items()}


def resumed_on_other_ranks(url, config, workers):
    """One step on two ranks, and the rest on three."""
    loaders = [sd.Loader(sd.Stream(url, config, rank=r, world_size=2)) for r in range(2)]
    passes = list(map(iter, loaders))
    batches = list(map(next, passes))
    for rank in range(3):
        stream = sd.Stream(url, config, rank=rank, world_size=3)
        loader = sd.Loader(stream, num_workers=workers * (rank == 0))
        loader.load_state_dict(loaders[0].state_dict())
        batches += loader
    return batches


def check_aligned(row, config):
    own, given = row["sample_id"], config.partners["others"]
    speed = config.speed.factors[row["speed_index"]] if config.speed else 1
    step, length = config.frame_step or 1, int(row["length"])
    frames, possible = row["start"] + step * np.arange(length), {}
    for name in tracks().keys() - {own}:
        later = about(name, "start_sec") - about(own, "start_sec")
        its = frames - round(later * (config.fps or tracks()[own]["fps"]) / speed)
        there = (its >= 0) & (its < len(played(name, speed, config.fps)))
        if about(name, "video_id") == about(own, "video_id"):
            possible[name] = its, there
    fitting = {n for n, (_, there) in possible.items() if there.mean() > given.min_overlap}
    chosen = [name for name in row["others_sample_id"] if name]
    assert len(set(chosen)) == len(chosen)
    if config.collate == "pad":  # Partners are chosen before cropping.
        assert set(chosen) <= fitting and len(chosen) == min(len(fitting), given.count)
    for slot, name in enumerate(row["others_sample_id"]):
        faces, valid = np.zeros_like(row["faces"]), np.zeros_like(row["scored"])
        audio = np.zeros_like(row["audio"])
        if name:
            its, there = possible[name]
            valid[:length] = there
            faces[valid] = played(name, speed, config.fps)[its[there]]
            for place in np.flatnonzero(valid) if step == 1 else ():
                audio[place * HOP :][:HOP] = sound(name, its[place] * HOP, HOP)
        assert np.array_equal(row["others_valid"][slot], valid)
        assert np.array_equal(row["others_faces"][slot], faces)
        assert step > 1 or config.speed or np.array_equal(row["others_audio"][slot], audio)
    return len(chosen)


def check_prompt(row, config):
    own, name = row["sample_id"], row["prompt_sample_id"]
    assert row["prompt_valid"] == (name is not None) == (own not in ("t3", "t7"))
    faces = np.zeros_like(row["prompt_faces"])
    if name:
        assert name != own and about(name, "speaker") == about(own, "speaker")
        speed = config.speed.factors[row["speed_index"]] if config.speed else 1
        whole, start = played(name, speed, config.fps), int(row["prompt_start"])
        size = round(0.4 * (config.fps or tracks()[name]["fps"]))
        assert start + min(len(whole), size) <= len(whole)
        wanted = whole[start : start + size : config.frame_step]
        faces[: len(wanted)] = wanted
        assert row["prompt_length"] == len(wanted)
        if not (config.speed or config.frame_step):
            count = int(row["prompt_audio_lengths"])
            assert count == len(wanted) * HOP and not row["prompt_audio"][count:].any()
            assert np.array_equal(row["prompt_audio"][:count], sound(name, start * HOP, count))
    assert np.array_equal(row["prompt_faces"], faces)


@settings(max_examples=10)
@given(
    hs.fixed_dictionaries(
        {
            "window": hs.sampled_from([None, 12, 30]),
            "collate": hs.sampled_from(["pad", "crop"]),
            "seed": hs.integers(0, 99),
        }
    ),
    hs.sampled_from([{}, {"speed": [0.8, 1.25]}, {"frame_step": 3, "fps": None}]),
    hs.integers(1, 3),
    hs.sampled_from([0, 0.5]),
    hs.sampled_from([(False, 0), (False, 0), (True, 0), (True, 2)]),
)
def test_partners_are_those_of_plain_numpy(pack, on_s3, keys, clock, count, share, place):
    partners = {
        "others": OTHERS | {"count": count, "min_overlap": share},
        "prompt": {"same": "speaker", "window": "0.4s"},
    }
    cut = {"context": 3, "jitter": True} if keys["window"] else {}
    config = sd.Config(
        batch_size=3, shuffle=True, partners=partners, **{"fps": FPS} | keys | cut | clock
    )
    url, found, served = on_s3 if place[0] else pack, 0, Counter()
    for row in rows(resumed_on_other_ranks(url, config, place[1])):
        if not row["scored"].any():  # A filler
            assert not row["others_valid"].any() and not row["prompt_valid"]
            continue
        found += check_aligned(row, config)
        check_prompt(row, config)
        served[row["sample_id"], int(row["start"]), str(row["others_sample_id"])] += 1
    assert found
    assert served == Counter(
        (row["sample_id"], int(row["start"]), str(row["others_sample_id"]))
        for row in rows(sd.Stream(pack, config))
        if row["scored"].any()
    )


KINDS = [
    {"same": "group", "align": "number", "count": 2},
    {"align": "number"},
    {"same": "mood", "other": "group", "count": 2, "window": "0.5s"},
    {"other": "mood"},
]


@pytest.mark.parametrize("partner", KINDS, ids=str)
@pytest.mark.parametrize("collate", ["crop", "pad"])
def test_every_kind_of_field_is_the_same_from_every_front(everything, partner, collate):
    config = mixed(
        partners={"p": partner},
        collate=collate,
        sample_rate={"room": 8000},
        pad_values={"labels": -1},
        where="number < 9",
    )
    batches = list(sd.Stream(everything, config))
    assert any(batch["p_valid"].any() for batch in batches)
    assert batches[0]["p_labels"].dtype == torch.float32
    assert "window" in partner or any((batch["p_labels"] == -1).any() for batch in batches)
    unchanged = sd.Stream(everything, config.replace(transforms=[lambda chunk, _: chunk]))
    for others in (through("dataset", everything, config), unchanged):
        for batch, other in zip(batches, others, strict=True):
            assert [
                key
                for key in batch | other
                if len({digest({key: b[key]}) for b in (batch, other)}) > 1
            ] == []
    own = ({k: v for k, v in batch.items() if not k.startswith("p_")} for batch in batches)
    assert digests(own) == digests(sd.Stream(everything, config.replace(partners=None)))


def test_a_whole_partner_is_what_that_sample_is_served_as(everything):
    config = mixed(
        window=None, context=0, jitter=False, collate="pad", augment=None, min_batch=1, max_batch=1
    )
    config = config.replace(partners={"p": {}}, stages=[st.LogMel(["audio", "p_audio"])])
    served = {row["sample_id"]: row for row in rows(sd.Stream(everything, config))}
    for row in served.values():
        theirs = served[row["p_sample_id"]]
        assert row["p_meta"] == theirs["meta"] and row["p_mood"] == theirs["mood"]
        for key in sd.open(everything).schema.keys() | {"pose_times", "pose_valid", "number"}:
            if theirs.get(f"{key}_present", True):
                np.testing.assert_array_equal(row[f"p_{key}"], theirs[key], key, strict=True)


def test_aligned_times_are_on_the_chunks_own_clock(everything):
    partners = {"p": {"align": "number", "fields": "pose"}}
    config, pack = sd.Config(fps=25, batch_size=4, partners=partners), sd.open(everything)
    found = [row for row in rows(sd.Stream(pack, config)) if row["p_sample_id"]]
    for row in found:
        stored = pack[row["p_sample_id"]]["pose"]
        times = stored["times"] + row["p_meta"]["number"] - row["meta"]["number"]
        served = row["p_pose_times"][row["p_pose_valid"]]
        places = np.abs(times - served[:, None]).argmin(axis=1)
        np.testing.assert_allclose(served, times[places], atol=1e-5)
        assert np.array_equal(row["p_pose"][row["p_pose_valid"]], stored["values"][places])
    assert sum(row["p_pose_valid"].sum() for row in found) > 100


def epochs(stream, count):
    for epoch in range(count):
        stream.set_epoch(epoch)
        yield from rows(stream)


def test_draws_are_even_among_the_selected_samples_alone(speech):
    partner = {"same": "video_id", "other": "speaker", "count": 2, "window": "0.1s"}
    config = sd.Config(batch_size=20, where="sample_id != 't11'", partners={"p": partner})
    pairs = Counter(
        (row["sample_id"], slot, name)
        for row in epochs(sd.Stream(speech, config), 150)
        for slot, name in enumerate(row["p_sample_id"])
    )
    for own in tracks().keys() - {"t11", "t3"}:
        wanted = {
            name
            for name in tracks().keys() - {"t11", "t3"}
            if about(name, "video_id") == about(own, "video_id")
            and about(name, "speaker") != about(own, "speaker")
        }
        for slot in range(2):
            seen = {name: n for (one, at, name), n in pairs.items() if (one, at) == (own, slot)}
            assert seen.keys() == wanted and min(seen.values()) > 0.55 * 150 / len(wanted)
    assert pairs["t3", 0, None] == 150


def test_under_spans_partners_are_spans_of_other_samples(pack):
    long = [name for name in tracks() if len(played(name)) >= 30][:4]
    spans = [
        {"sample_id": name, "start": n * 0.4, "end": n * 0.4 + 0.2, "voice": "abc"[n]}
        for name, n in itertools.product(long, range(3))
    ]
    partners = {"p": {"other": "voice", "count": 3}}
    config = sd.Config(fps=FPS, spans=spans, batch_size=5, partners=partners)
    for row in epochs(sd.Stream(pack, config), 5):
        each = list(zip(row["p_sample_id"], row["p_start"], row["p_meta"], strict=True))
        assert len({one[:2] for one in each}) == 3
        for faces, (name, start, meta) in zip(row["p_faces"], each, strict=True):
            assert name != row["sample_id"] and meta["voice"] != row["meta"]["voice"]
            assert start == 10 * "abc".index(meta["voice"])
            assert np.array_equal(faces, played(name)[start : start + 5])


def test_an_aligned_span_gives_only_its_own_frames(pack):
    spans = [{"sample_id": n, "start": 0.2, "end": 0.8} for n in tracks() if len(played(n)) > 20]
    partners = {"p": {"align": "start_sec", "fields": "faces"}}
    config = sd.Config(fps=FPS, spans=spans, batch_size=5, partners=partners)
    found = [row for row in rows(sd.Stream(pack, config)) if row["p_sample_id"]]
    for row in found:
        later = about(row["p_sample_id"], "start_sec") - about(row["sample_id"], "start_sec")
        its = np.arange(5, 20) - round(later * FPS)
        there = (its >= 5) & (its < 20)
        assert np.array_equal(row["p_valid"], there)
        assert np.array_equal(row["p_faces"][there], played(row["p_sample_id"])[its[there]])
    assert len(found) > 5


def test_single_frames_with_offsets_get_a_frame_of_each_partner(pack):
    partners = {"goal": {"same": "speaker"}, "others": OTHERS}
    config = sd.Config(
        fields=["faces", "labels"], fps=FPS, offsets={"faces": [0, 1]}, batch_size=64, shuffle=True
    ).replace(partners=partners)
    batch = next(iter(sd.Stream(pack, config)))
    assert digests([batch]) == digests([next(iter(through("dataset", pack, config)))])
    assert batch["goal_labels"].shape == (64,) and batch["others_valid"].shape == (64, 2)
    assert batch["others_faces"].shape == (64, 2, 2, 8, 8)
    for row in rows([batch]):
        if name := row["goal_sample_id"]:
            assert np.array_equal(row["goal_faces"][0], played(name)[row["goal_start"]])


def mirrored(row):
    """Whether the chunk is, and each partner that it has."""
    found = [not np.array_equal(row["faces"][0], played(row["sample_id"])[row["start"]])]
    for slot, name in enumerate(row["others_sample_id"]):
        if name:
            first = row["others_faces"][slot][row["others_valid"][slot]][0]
            found.append(not np.array_equal(first, played(name)[row["others_start"][slot]]))
    return tuple(found)


@pytest.mark.parametrize(
    ("keys", "patterns"),
    [
        ({"augment": {"faces": {"effects": ["none", "mirror"]}}}, 8),
        ({"stages": [st.Flip("*faces")]}, 8),
        ({"stages": [st.Flip("others_faces")]}, 4),
        ({"stages": [st.Flip(["faces", "others_faces"])]}, 2),
        ({"stages": [st.AllOf([st.Flip("faces", 1), st.Flip("others_faces", 1)], prob=0.5)]}, 2),
    ],
)
def test_each_partner_has_its_own_draws_unless_a_stage_shares_them(pack, keys, patterns):
    config = sd.Config(fps=FPS, window=20, batch_size=40, partners={"others": OTHERS}, **keys)
    seen = {one for one in map(mirrored, epochs(sd.Stream(pack, config), 6)) if len(one) == 3}
    assert len(seen) == patterns


def test_stages_before_and_after_to_device_leave_absent_frames_black(pack):
    keys, plain = ["faces", "others_faces"], sd.Config(fps=FPS, window=20, batch_size=8)
    plain = plain.replace(partners={"others": OTHERS, "rival": {"other": "speaker"}})
    stages = [st.Crop(keys, 6), st.Standardize(keys, 100, 50), st.ChannelsFirst(keys)]
    stages.append(st.Add("audio", "others_audio", snr_db=3, added="noise"))
    early, late = (plain.replace(stages=one) for one in (stages, [st.ToDevice(), *stages]))
    on_device = sd.Loader(sd.Stream(pack, late), device="cpu")
    each = sd.Stream(pack, plain), sd.Stream(pack, early), sd.Stream(pack, late), on_device
    for stored, *changed in zip(*each, strict=True):
        wanted = (stored["others_faces"][:, :, :, None, 1:7, 1:7].float() - 100) / 50
        wanted[~stored["others_valid"]] = 0
        for batch in changed:
            torch.testing.assert_close(batch["others_faces"], wanted)
            torch.testing.assert_close(batch["audio"], stored["audio"] + batch["noise"].sum(1))
            torch.testing.assert_close(batch["noise"], changed[0]["noise"])
            assert torch.equal(batch["rival_audio"], stored["rival_audio"])


def test_targets_of_a_partner_see_beyond_its_stretch(pack):
    stages = [st.Bins(["labels", "others_labels"], into=["bins", "their_bins"])]
    config = sd.Config(fps=FPS, batch_size=1, partners={"others": OTHERS}, stages=stages)
    whole = {row["sample_id"]: row["bins"] for row in rows(sd.Stream(pack, config))}
    for row in rows(sd.Stream(pack, config.replace(window=9, batch_size=16))):
        for slot, name in enumerate(row["others_sample_id"]):
            bins = row["their_bins"][slot][row["others_valid"][slot]]
            assert not name or np.array_equal(
                bins, whole[name][row["others_start"][slot] :][: len(bins)]
            )


def test_a_partners_text_is_tokenized_only_if_it_is_whole(speech):
    stages = [st.Tokenize("prompt_text", lambda text: list(text.encode()))]
    config = sd.Config(batch_size=7, partners={"prompt": {"same": "speaker"}}, stages=stages)
    for row in rows(sd.Stream(speech, config)):
        text, name = row["prompt_text"][: row["prompt_text_lengths"]], row["prompt_sample_id"]
        assert bytes(text.tolist()).decode() == (about(name, "text") if name else "")
        audio = row["prompt_audio"][: row["prompt_audio_lengths"]] * 32768
        assert np.array_equal(audio, tracks()[name]["audio"] if name else [])
    with pytest.raises(ConfigError, match="a part of a recording"):
        sd.Stream(speech, config.replace(**{"partners.prompt.window": "0.5s"}))


@pytest.mark.parametrize("count", [None, 2])
def test_add_mixes_at_the_level_that_is_asked_for(speech, count):
    add = st.Add("audio", "rival_audio", snr_db=[-4, 6], into="mixture", added="second")
    partners = {"rival": {"other": "speaker", "count": count}}
    config, levels = sd.Config(batch_size=6, partners=partners, stages=[add]), set()
    assert digests(sd.Stream(speech, config)) == digests(through("dataset", speech, config))
    for row in rows(sd.Stream(speech, config)):
        own, added = row["audio"][: row["audio_lengths"]], np.atleast_2d(row["second"])
        np.testing.assert_allclose(row["mixture"], row["audio"] + added.sum(0), atol=1e-6)
        for one, name in zip(added, np.atleast_1d(row["rival_sample_id"]), strict=True):
            rival = sound(name, 0, len(tracks()[name]["audio"]))[: len(own)] if name else own[:0]
            assert not one[len(rival) :].any()
            if name:
                gain = one[: len(rival)].std() / rival.std()
                np.testing.assert_allclose(one[: len(rival)], gain * rival, atol=1e-6)
                levels.add(round(10 * np.log10(np.mean(own**2) / np.mean((gain * rival) ** 2)), 2))
    assert {round(float(level), 2) for level in levels} == {-4, 6}


def test_aligned_sound_without_frames_is_as_long_as_the_chunks(speech):
    partners = {"p": {"same": "video_id", "align": "start_sec"}}
    stages = [st.Add("audio", "p_audio", into="sum")]
    config = sd.Config(window="1s", batch_size=3, partners=partners, stages=stages)
    for batch in sd.Stream(speech, config):
        torch.testing.assert_close(batch["sum"], batch["audio"] + batch["p_audio"])


def test_a_damaged_partner_is_raised_or_masks_its_chunk(tmp_path):
    url = write(tmp_path / "pack", layout="memmap", shard_size="9MB")
    (file,) = (tmp_path / "pack").glob("shard-*/faces.npy")
    data = bytearray(file.read_bytes())
    data[data.index(tracks()["t0"]["faces"].tobytes())] ^= 1
    file.write_bytes(data)
    partners = {"p": {"same": "speaker", "count": 4, "fields": "faces"}}
    config = sd.Config(fields="labels", batch_size=20, partners=partners)
    with pytest.raises(DamageError, match="'t0'"):
        list(sd.Stream(url, config))
    served = list(rows(sd.Stream(url, config.replace(on_damage="mask"))))
    for row in served:
        assert row["damaged"] == ("t0" in row["p_sample_id"])
        assert not row["damaged"] or not (row["scored"].any() or row["p_valid"].any())
    assert sum(row["damaged"] for row in served) == 4


def test_partners_are_fetched_ahead_and_only_if_keys_need_them(on_s3, monkeypatch):
    partners, stages = {"others": OTHERS}, [st.LogMel("others_audio", into="mel")]
    config = sd.Config(fields="faces", fps=FPS, window=20, batch_size=4, stages=stages)
    config = config.replace(
        partners=partners, sample_rate={"audio": 16_000}, **{"partners.others.fields": "audio"}
    )
    monkeypatch.delattr("streamdata.reading.finding.Downloads")  # for what nobody foresaw
    fetched = []
    for keys in (None, ["faces"]):
        loader = sd.Loader(sd.Stream(on_s3, config.replace(keys=keys), read_ahead="1kB"))
        assert all(("mel" in batch) == (keys is None) for batch in loader)
        fetched.append(loader.report()["bytes_fetched"])
    assert fetched[0] > fetched[1]


def test_a_lane_keeps_its_partner_for_a_whole_sample(pack):
    partners = {"others": OTHERS, "prompt": {"same": "speaker", "window": "0.4s"}}
    config = sd.Config(fps=FPS, window=8, lanes=True, batch_size=3, shuffle=True, partners=partners)
    served = list(rows(resumed_on_other_ranks(pack, config, 0)))
    for row in served:
        if row["scored"].any():
            check_aligned(row, config)
            check_prompt(row, config)
        else:
            assert not row["others_valid"].any() and not row["prompt_valid"]
    pairs = {(row["sample_id"], row["prompt_sample_id"]) for row in served if row["scored"].any()}
    assert len(pairs) == len(tracks())


def test_joined_rows_join_their_samples_partners(pack):
    partners = {
        "others": OTHERS | {"count": None},
        "rival": {"other": "speaker", "fields": "audio"},
    }
    stages = [st.Add("audio", "rival_audio", snr_db=0)]
    apart = sd.Config(fps=FPS, batch_size=1, partners=partners, stages=stages)
    alone = {row["sample_id"]: row for row in rows(sd.Stream(pack, apart))}
    config = apart.replace(concatenate={"to": 150, "gap": 2}, batch_size=2)
    assert digests(sd.Stream(pack, config)) == digests(through("dataset", pack, config))
    for row in rows(sd.Stream(pack, config)):
        assert not row["others_valid"][row["segment"] < 0].any()
        for number, name in enumerate(row["sample_id"]):
            own, wanted = row["segment"] == number, alone.pop(name)
            assert row["rival_valid"][number] == wanted["rival_valid"]
            for key, part in [
                ("others_faces", own),
                ("others_valid", own),
                ("others_audio", own.repeat(HOP)),
                ("audio", own.repeat(HOP)),
                ("rival_audio", row["rival_audio_segment"] == number),
            ]:
                assert np.array_equal(row[key][part], wanted[key]), key
    assert not alone


def test_the_collector_takes_the_chunks_own_frames(pack):
    config = sd.Config(fps=FPS, window=20, context=4, batch_size=6, partners={"others": OTHERS})
    collector = sd.Collector(stream := sd.Stream(pack, config))
    for batch in stream:
        collector.add(batch, batch["faces"][:, :, 0, 0])
    predictions = collector.gather()
    for name in ("t0", "t1", "t12"):  # They are stored at the model's rate.
        assert np.array_equal(predictions[name], played(name)[:, 0, 0])


def test_plan_counts_the_partners_bytes(pack):
    partners = {"others": OTHERS, "prompt": {"same": "speaker", "count": 3}}
    config = sd.Config(fps=FPS, batch_size=20, partners=partners)
    (batch,) = sd.Stream(pack, config)
    sizes = epoch_report.describe([pack], config, world_size=1, workers=0)["largest_batch"][
        "fields"
    ]
    keys = [f"{name}{field}" for name in ("", "others_", "prompt_") for field in SCHEMA]
    assert sizes == {key: batch[key].nbytes for key in keys}


@pytest.mark.parametrize("partner", KINDS, ids=str)
def test_preview_shows_and_names_the_partners(everything, partner):
    config = mixed(partners={"p": partner}, sample_rate={"room": 8000}, where="number < 6")
    cards = choosing.served(sd.open(everything), config, ["clip0:1", "clip2:0"], 1).cards
    names = {lane.name.split()[0] for card in cards for lane in card.lanes + card.unclocked}
    assert {"p_faces", "p_audio", "p_labels", "p_pose", "p_tokens"} <= names
    assert any(text.startswith("p: clip") for card in cards for text in card.augmentations)


def test_pictures_of_different_sizes_keep_their_own(tmp_path):
    videos = {f"s{n}": np.full((3, 10 + n, 20 - n, 3), n + 1, np.uint8) for n in range(4)}
    with sd.Writer(tmp_path, {"video": sd.Frames("uint8", (None, None, 3))}) as out:
        for name, video in videos.items():
            out.add(name, {"video": video}, fps=FPS)
    config = sd.Config(batch_size=4, partners={"p": {"count": 2}}, pad_values={"video": 99})
    resize = st.Resize("p_video", (8, 8))
    resized = rows(sd.Stream(tmp_path, config.replace(stages=[resize])))
    for row, small in zip(rows(sd.Stream(tmp_path, config)), resized, strict=True):
        for slot, name in enumerate(row["p_sample_id"]):
            wanted = np.full_like(row["p_video"][slot], 99)
            wanted[:, *map(slice, row["p_video_sizes"][slot])] = videos[name]
            assert np.array_equal(row["p_video"][slot], wanted)
            assert (small["p_video"][slot] == videos[name].max()).all()
    with pytest.raises(ConfigError, match=r"differ in size.*before ToDevice"):
        sd.Stream(tmp_path, config.replace(stages=[st.ToDevice(), resize]))


@pytest.mark.parametrize("count", [None, 5])
def test_partners_bring_the_files_of_foreign_tars(tmp_path, count):
    write_shards(tmp_path)
    tars = map(str, sorted(tmp_path.glob("*.tar")))
    assert CliRunner().invoke(main, ["index", *tars, "--out", str(tmp_path)]).exit_code == 0
    config = sd.Config(batch_size=4, partners={"p": {"count": count}})
    assert digests(sd.Stream(tmp_path, config)) == digests(through("dataset", tmp_path, config))
    for row in rows(sd.Stream(tmp_path, config)):
        names = np.atleast_1d(row["p_sample_id"])
        assert list(np.atleast_1d(row["p_cls"])) == [name and int(name[-1]) for name in names]


def test_partners_are_decoded_from_videos_in_place(tmp_path):
    write_videos(tmp_path / "videos", ["ana/1", "ana/2", "ana/3"])
    pack = packed("clips", tmp_path / "videos", tmp_path / "pack", "--in-place")
    partners = {"p": {"count": 2, "window": 7}}
    stages = [st.Crop("*video", 8)]
    config = sd.Config(fields="video", batch_size=3, partners=partners, stages=stages)
    whole = {row["sample_id"]: row["video"] for row in rows(sd.Stream(pack, config))}
    for row in rows(sd.Stream(pack, config.replace(window=9))):
        for video, name, start in zip(
            row["p_video"], row["p_sample_id"], row["p_start"], strict=True
        ):
            assert np.array_equal(video, whole[name][start : start + 7])


@pytest.mark.parametrize(
    ("partner", "keys", "message"),
    [
        ({"same": "speeker"}, {}, "partners.p.same names the column 'speeker'.*'speaker'"),
        ({"fields": "face"}, {}, "'face'.*'faces'"),
        ({"same": "speaker", "other": "speaker"}, {}, "Keep one"),
        ({"align": "speaker"}, {}, "needs seconds"),
        ({"align": "start_sec"}, {"fps": None}, "needs one frame rate.*Set fps"),
        ({"align": "start_sec", "window": 3}, {}, "Remove window"),
        ({"align": "start_sec"}, {"frames": 4}, "evenly spaced"),
        ({"count": 2}, {"concatenate": 200}, "Remove partners.p.count"),
        ({"min_overlap": 0.5}, {}, "goes with align"),
        ({}, {"pixel_budget": 9999, "batch_size": None}, "can't count 'p_faces'"),
        ({}, {"columns": {"p_faces": "speaker"}}, "would replace the batch's 'p_faces'"),
        ({}, {"stages": [st.ToDevice(), st.Loudness("p_audio")]}, "Move it before ToDevice"),
        ({}, {"stages": [st.Flip("p_face")]}, "partner 'p'.*no key 'face'"),
        ({}, {"stages": [st.Normalize("p_labels")], "stats": "fit"}, "normalize 'labels' too"),
        ({"count": 2}, {"stages": [st.Add("p_audio", "audio")]}, "Remove count"),
        ({"count": 2}, {"pad_values": {"p_faces": "edge"}}, "Give a number"),
    ],
)
def test_what_cannot_work_is_refused(pack, partner, keys, message):
    with pytest.raises(ConfigError, match=message):
        sd.Stream(pack, sd.Config(**{"fps": FPS, "batch_size": 2} | keys, partners={"p": partner}))
