"""Single cases of the keys that cut and batch: values, tables, refusals, warnings and reports."""

import json
import tarfile
import warnings
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from click.testing import CliRunner

import streamdata as sd
from streamdata.cli import main
from streamdata.errors import ConfigError
from tests.loading.packs import digests, through
from tests.loading.recordings import (
    CODED,
    LENGTHS,
    RECORDINGS,
    TEXTS,
    write_recordings,
    write_texts,
)
from tools.services.minio import BUCKET

SPANS = {
    "sample_id": ["r3", "r0", "r3", "r5"],
    "start": [2.5, 0.0, 0.1, 1.0],
    "end": [4.0, 0.5, 2.7, 1.2],
    "label": ["hold", "shift", "hold", "hold"],
    "weight": [1, 0, 3, 0],
}
WAYS = {
    "stride": {"window": 8, "stride": 5},
    "score": {"window": 8, "stride": 5, "score": "all"},
    "clips": {"window": 8, "clips": 3},
    "spans": {"spans": SPANS},
    "offsets": {"offsets": {"state": [-9, 0, 1], "camera": ["-0.1s", 0]}},
    "pad_to": {"window": 7, "pad_to": 4},
    "pad_values": {"pad_values": {"camera": 128, "action": -1}},
    "batch_by": {"window": 8, "batch_by": "language"},
}


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    return write_recordings(tmp_path_factory.mktemp("recordings") / "pack")


@pytest.fixture(scope="module")
def pack_on_s3(minio):
    return write_recordings(f"s3://{BUCKET}/window-keys")


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    return write_texts(tmp_path_factory.mktemp("texts") / "pack")


def batches(pack, **keys):
    """Those of a stream, which a dataset must give too."""
    config = sd.Config(**keys)
    served = list(sd.Stream(pack, config))
    assert digests(through("dataset", pack, config)) == digests(served)
    return served


def places(pack, epoch=0, **keys):
    stream = sd.Stream(pack, sd.Config(fields=["flags"], **keys))
    stream.set_epoch(epoch)
    return [
        (name, int(start), int(length))
        for batch in stream
        for name, start, length in zip(
            *map(batch.get, ("sample_id", "start", "length")), strict=True
        )
    ]


def write(path, schema, samples, **about):
    with sd.Writer(path, schema) as writer:
        for number, fields in enumerate(samples):
            own = {key: values[number] for key, values in about.items()}
            writer.add(f"s{number}", fields, **own)
    return path


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"stride": 4}, "stride needs window"),
        ({"clips": 2}, "clips needs window"),
        ({"window": 8, "stride": 0}, "stride must be positive"),
        ({"window": 8, "stride": 9}, "stride 9 is above window 8"),
        ({"window": 8, "stride": "1s", "fps": 10}, "stride 10 is above window 8"),
        ({"window": 8, "stride": "0.01s", "fps": 10}, "stride is shorter than one frame"),
        ({"window": 8, "stride": 4, "context": 2, "jitter": True}, "context to 0 and jitter to f"),
        ({"window": 8, "stride": 4, "clips": 2}, "clips places .* can't go with stride"),
        ({"spans": SPANS, "positions": {"keep": "flags", "count": "flagged"}}, "go with spans"),
        ({"spans": 3}, "give a file, or an Arrow table"),
        ({"offsets": {"action": [0]}, "window": 8}, "Set window to None"),
        ({"offsets": {"action": []}}, "at least one offset"),
        ({"offsets": {"action": 3}}, "give a list of offsets"),
        ({"offsets": {"action": [-1.0, 0.0]}}, "seconds such as '-0.1s'"),
        ({"offsets": {"actoin": [0]}}, "Did you mean 'action'"),
        ({"offsets": {"audio": [0]}}, "offsets needs Frames"),
        ({"offsets": {"flags": [0]}, "targets": {"from": "flags"}}, "Remove 'flags' from offsets"),
        ({"pad_to": 8, "collate": "crop"}, "Set collate to 'pad'"),
        ({"pad_to": 64, "frame_budget": 50}, "pad_to 64 is above frame_budget 50"),
        ({"pad_values": {"scored": 1}}, "count as scored"),
        ({"pad_values": {"camra": 1}}, "Did you mean 'camera'"),
        ({"pad_values": {"camera": -1}}, "uint8 can't hold.*dtypes={'camera': 'int64'}"),
        ({"pad_values": {"state": 0.5}}, "int16 can't hold"),
        ({"pad_values": {"sample_id": 0}}, "does not hold an array of numbers"),
        ({"batch_by": "langauge"}, "Did you mean 'language'"),
        ({"length_by": "flagged"}, "length_by is for samples with no clock"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(pack, keys, message):
    with pytest.raises(ConfigError, match=message):
        next(iter(sd.Stream(pack, sd.Config(**keys))))


def test_random_clips_reach_every_place_anew_each_epoch(pack):
    keys = {"where": ["r2"], "window": 9, "clips": 200, "shuffle": True, "batch_size": 200}
    first, second = places(pack, **keys), places(pack, 1, **keys)
    starts = Counter(start for _, start, _ in first)
    assert sorted(starts) == [0, 1, 2, 3] and min(starts.values()) > 30
    assert sorted(first) != sorted(second)


def test_equal_clips_are_augmented_apart(pack):
    keys = {"where": ["r1"], "window": 4, "clips": 5, "batch_size": 5}
    (batch,) = batches(pack, augment={"camera": {"effects": ["rotate"]}}, **keys)
    assert len(batch["camera"].unique(dim=0)) == 5


def test_spans_read_the_same_from_any_table(pack, tmp_path):
    table = pa.table(SPANS)
    pq.write_table(table, tmp_path / "spans.parquet")
    (tmp_path / "spans.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
    lines = [";".join(map(str, row.values())).replace(".", ",") for row in table.to_pylist()]
    text = "\r\n".join(["Sample ID;Start;End;Label;Weight", *lines, ";;;;"])
    (tmp_path / "excel.csv").write_text(text, "utf-8-sig")
    coded = table.set_column(3, "label", table["label"].dictionary_encode())

    keys = {"batch_size": 4, "columns": ["label", "weight"]}
    (batch,) = wanted = batches(pack, spans=table, **keys)
    assert batch["start"].tolist() == [25, 0, 1, 10] and batch["length"].tolist() == [15, 5, 26, 2]
    assert batch["label"] == SPANS["label"] and batch["weight"].tolist() == SPANS["weight"]
    for spans in (*tmp_path.iterdir(), SPANS, table.to_pylist(), coded):
        assert digests(sd.Stream(pack, sd.Config(spans=spans, **keys))) == digests(wanted)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("r9,0,1", "'r9' names a sample that is in no pack"),
        ("r0,2,2.4", "outside its sample, which lasts 2.3 s"),
        ("r0,-0.1,1", "outside its sample"),
        ("r0,1,1", "does not end after it starts"),
        ("r0,3,", "from 3.0 s on of 'r0' is outside its sample"),
        ("r0,0:01,2", "start '0:01' is not a number"),
    ],
)
def test_a_bad_span_is_refused_by_row(pack, tmp_path, row, message):
    (tmp_path / "events.csv").write_text(f"sample_id,start,end\nr0,0,2.34\n\n{row}\n")
    with pytest.raises(ConfigError, match=f"events.csv, row 4: .*{message}"):
        sd.Stream(pack, sd.Config(spans=tmp_path / "events.csv"))


def test_a_bad_arrow_table_is_refused(pack):
    for changes, message in [
        ({"end": [4.0, np.inf, 2.7, 1.2]}, "spans, row 2: .* has an endless time"),
        ({"end": [[1], [2], [3], [4]]}, "'end' of spans .* must hold seconds"),
    ]:
        with pytest.raises(ConfigError, match=message):
            sd.Stream(pack, sd.Config(spans=SPANS | changes))
    with pytest.raises(ConfigError, match="no column sample_id"):
        sd.Stream(pack, sd.Config(spans=pa.table(SPANS).drop(["sample_id"])))
    with pytest.raises(ConfigError, match=r"row 1: .* in two packs"):
        sd.Stream([pack, pack], sd.Config(spans=SPANS))


def test_spans_of_one_duration_are_equally_long(pack):
    starts = np.arange(0, 300) / 100
    spans = {"sample_id": ["r3"] * 300, "start": starts, "end": starts + 0.7}
    assert {length for *_, length in places(pack, spans=spans, batch_size=300)} == {7}
    blip = {"sample_id": ["r3"], "start": [1.26], "end": [1.27]}
    assert places(pack, spans=blip) == [("r3", 12, 1)]


def test_spans_are_selected_and_drawn_by_their_columns(pack):
    def starts(**keys):
        return Counter(start for _, start, _ in places(pack, spans=SPANS, **keys))

    assert starts(where="label == 'hold' and source_frames == 40") == {25: 1, 1: 1}
    assert starts(max_samples=2) == {25: 1, 0: 1}
    assert starts(balance="label", epoch_size=60, batch_size=60)[0] == 30
    drawn = starts(weights="weight", epoch_size=400, batch_size=400)
    assert drawn == {25: 100, 1: 300}
    sides = [starts(split={"side": side, "fraction": 0.5, "seed": 1}) for side in ("train", "val")]
    assert sides[0] + sides[1] == starts() and (25 in sides[0]) == (1 in sides[0])
    labels = batches(pack, spans=SPANS, batch_by="label", batch_size=4, columns=["label"])
    assert [batch["label"] for batch in labels] == [["hold"] * 3, ["shift"]]


def test_weighted_positions_serve_each_marked_frame_and_the_others_in_turn(pack):
    keys = {"positions": {"keep": "flags", "count": "flagged", "rest": 0.25}, "batch_size": 16}
    flags = {(name, at): f for name, own in RECORDINGS.items() for at, f in enumerate(own["flags"])}
    size = sum(4 if flag else 1 for flag in flags.values())
    for epochs, keys["epoch_size"] in [(1, size), (size // 25 + 1, 25)]:
        served = Counter(one[:2] for epoch in range(epochs) for one in places(pack, epoch, **keys))
        extra = [served[place] - (4 if flag else 1) for place, flag in flags.items()]
        assert set(extra) <= ({0} if epochs == 1 else {0, 1})


def test_a_state_notices_other_spans_but_not_a_moved_file(pack, tmp_path):
    state = sd.Loader(sd.Stream(pack, sd.Config(spans=SPANS))).state_dict()
    pq.write_table(pa.table(SPANS), tmp_path / "spans.parquet")
    sd.Loader(sd.Stream(pack, sd.Config(spans=tmp_path / "spans.parquet"))).load_state_dict(state)
    other = sd.Config(spans=SPANS | {"end": [3.9, 0.5, 2.7, 1.2]})
    with pytest.raises(ConfigError, match="spans"):
        sd.Loader(sd.Stream(pack, other)).load_state_dict(state)


def test_sound_alone_is_cut_in_seconds_and_padded_to_few_shapes(tmp_path):
    sounds = [np.arange(size, dtype=np.int16) + 1 for size in (30_000, 9_000, 21_111)]
    pack = write(tmp_path, {"audio": sd.Audio(22_050)}, [{"audio": sound} for sound in sounds])
    spans = {"sample_id": ["s0"], "start": [0.2], "end": [1.0]}
    assert np.array_equal(batches(pack, spans=spans)[0]["audio"][0] * 32768, sounds[0][4410:22050])
    served = batches(pack, window="0.7s", pad_to="0.25s", pad_values={"audio": -1}, batch_size=2)
    assert {batch["audio"].shape[1] for batch in served} == {11_025, 16_538}
    rows = torch.cat([batch["audio"].flatten() for batch in served])
    assert np.array_equal(rows[rows != -1] * 32768, np.concatenate(sounds))


@pytest.mark.parametrize("rate", [50, 29.97, 30_000 / 1001])
def test_halving_a_rate_takes_every_second_frame_and_gives_each_back(tmp_path, rate):
    pack = write(tmp_path, {"n": sd.Frames("int64")}, [{"n": np.arange(3000)}], fps=[rate])
    stream = sd.Stream(pack, sd.Config(fps=rate / 2))
    (batch,), collector = stream, sd.Collector(stream)
    assert batch["n"][0].tolist() == list(range(1, 3000, 2))
    collector.add(batch, batch["n"])
    assert collector.gather()["s0"].tolist() == [frame | 1 for frame in range(3000)]


def test_offsets_in_seconds_go_by_each_samples_rate(tmp_path):
    schema = dict.fromkeys(["action", "action_valid"], sd.Frames("int64"))
    samples = [dict.fromkeys(schema, np.arange(20))] * 3
    pack = write(tmp_path, schema, samples, fps=[10, 30, None])
    keys = {"offsets": {"action": ["-0.1s", 2, "0.3s"]}, "batch_size": 40}
    with pytest.raises(ConfigError, match="would replace the field 'action_valid'"):
        sd.Stream(pack, sd.Config(**keys))
    with pytest.raises(ConfigError, match="'s2' has no frame rate"):
        sd.Stream(pack, sd.Config(**keys, fields=["action"]))
    (batch,) = batches(pack, **keys, fields=["action"], max_samples=2)
    assert batch["action"][[5, 25]].tolist() == [[4, 7, 8], [2, 7, 14]]
    batch["meta"][0]["mine"] = True
    assert "mine" not in batch["meta"][1]


def test_pad_values_fill_lists_absent_fields_and_the_keys_of_transforms(tmp_path):
    schema = {"ids": sd.Ragged("uint16"), "labels": sd.Frames("int64", optional=True)}
    samples = [{"ids": [[5, 6], [], [7]], "labels": [1, 0, 1]}, {"ids": [[8], [9]]}]
    pack = write(tmp_path, schema, samples, fps=[10, 10])
    keys = {"batch_size": 2, "pad_values": {"ids": -1, "labels": -100}}
    (batch,) = batches(pack, **keys)
    assert batch["ids"].tolist() == [[[5, 6], [-1, -1], [7, -1]], [[8, -1], [9, -1], [-1, -1]]]
    assert batch["labels"].tolist() == [[1, 0, 1], [-100] * 3]
    (batch,) = batches(pack, **keys, ragged={"ids": {"width": 2, "trailing": True}})
    assert batch["ids"][1].tolist() == [[-1, 8], [8, 9], [-1, -1]]
    assert "ids" not in batches(pack, **keys, fields=["labels"])[0]

    def more(chunk, _):
        size = 5 - len(chunk["ids"])
        chunk["Square"], chunk["listed"] = np.ones((size, size), np.float32), [4] * (size - 2)

    keys["pad_values"] |= {"Square": float("-inf"), "listed": 9}
    (changed,) = batches(pack, **keys, transforms=[more])
    assert changed["ids"][1].tolist() == [[8, -1], [9, -1], [-1, -1]]
    assert changed["Square"].isfinite().sum(dim=(1, 2)).tolist() == [4, 9]
    assert changed["listed"].tolist() == [[9], [4]] and changed["listed"].dtype == torch.int64


def test_pad_to_holds_for_items_of_any_sampler(pack):
    dataset = sd.Dataset(pack, sd.Config(pad_to=16))
    assert len(dataset[0]["flags"]) == 23
    assert dataset.collate([dataset[0], dataset[1]])["flags"].shape == (2, 32)


def test_batch_by_a_fields_sizes_leaves_nothing_to_pad(tmp_path):
    samples = [{"faces": np.ones((4, speakers, 2), np.uint8)} for speakers in (2, 3, 2, 3, 2)]
    pack = write(tmp_path, {"faces": sd.Frames("uint8", (None, 2))}, samples, fps=[5] * 5)
    for name in ("faces", "faces_sizes"):
        shapes = [batch["faces"].shape for batch in batches(pack, batch_by=name, batch_size=4)]
        assert shapes == [(3, 4, 2, 2), (2, 4, 3, 2)]


@pytest.mark.parametrize(("column", "budget"), [("size", 40), ("seconds", "10s")])
def test_length_by_a_column_sizes_batches_and_cuts_nothing(texts, column, budget):
    served = batches(texts, length_by=column, frame_budget=budget)
    assert [batch["tokens_lengths"].tolist() for batch in served] == [
        [30],
        [22],
        [17, 12],
        [9, 5, 3, 1],
    ]


def test_length_by_crops_tokens_with_their_lengths(texts):
    batch = batches(texts, length_by="tokens", batch_size=2, collate="crop")[0]
    assert batch["tokens"].tolist() == [TEXTS["t0"].tolist(), TEXTS["t1"][:5].tolist()]
    assert batch["tokens_lengths"].tolist() == [5, 5]


def test_length_by_an_encoded_field_goes_by_bytes(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name, size in {"a": 5, "b": 30, "c": 8}.items():
            (tmp_path / f"{name}.txt").write_text("x" * size)
            tar.add(tmp_path / f"{name}.txt", f"{name}.txt")
    CliRunner().invoke(main, ["index", str(tmp_path / "a.tar"), "--out", str(tmp_path)])
    served = batches(tmp_path, length_by="txt", frame_budget=32)
    assert [batch["sample_id"] for batch in served] == [["b"], ["c", "a"]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"length_by": "tokns"}, "Did you mean 'tokens'"),
        ({"length_by": "group"}, "needs numbers"),
        ({"length_by": ["tokens", "title"]}, "'t0' has 5 in 'tokens' and 2 in 'title'"),
        ({"length_by": "size", "collate": "crop"}, "nothing to cut"),
    ],
)
def test_a_length_that_cannot_work_is_refused(texts, keys, message):
    with pytest.raises(ConfigError, match=message):
        sd.Stream(texts, sd.Config(**keys))


def plan(pack, tmp_path, **keys):
    if "spans" in keys:
        pq.write_table(pa.table(keys["spans"]), spans := tmp_path / "spans.parquet")
        keys["spans"] = str(spans)
    (tmp_path / "config.json").write_text(json.dumps(keys))
    done = CliRunner().invoke(main, ["plan", pack, "--config", tmp_path / "config.json", "--json"])
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def test_keys_without_effect_warn_with_the_fix(texts, pack, tmp_path):
    for source, keys, message in [
        (texts, {"frame_budget": 32}, "frame_budget can't take effect .* length_by='tokens'"),
        (texts, {"window": "2s"}, "window can't take effect on 8 of the 8"),
        (texts, {"window": 4, "length_by": "size"}, "window has no effect.* an Array field"),
        (texts, {"pad_to": 8}, "pad_to can't take effect .* length_by='tokens'"),
        (texts, {"pad_to": 8, "length_by": "size"}, "pad_to has no effect.* an Array field"),
        (pack, {"window": 9, "frame_budget": 20, "batch_size": 3}, "may have 27 frames, not 20"),
    ]:
        with pytest.warns(UserWarning, match=message) as caught:
            sd.Stream(source, sd.Config(**keys))
        assert [warning.filename for warning in caught] == [__file__]
        assert str(caught[0].message) in plan(source, tmp_path, **keys)["warnings"]
    with warnings.catch_warnings(action="error"):
        sd.Stream(texts, sd.Config(window=4, frame_budget=32, length_by="tokens"))
        sd.Stream(pack, sd.Config(window=9, frame_budget=30, batch_size=3))


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_plan_and_preview(pack, pack_on_s3, tmp_path, way):
    keys = WAYS[way] | {"batch_size": 4, "fields": ["camera", "state"]}
    facts, loader = (
        plan(pack, tmp_path, **keys),
        sd.Loader(sd.Stream(pack_on_s3, sd.Config(**keys)), num_workers=0),
    )
    served = list(loader)
    assert facts["steps"] == len(served)
    assert facts["frames_scored"] == sum(batch["scored"].sum() for batch in served)
    largest = max(batch["camera"].nbytes + batch["state"].nbytes for batch in served)
    assert facts["largest_batch"]["bytes"] == largest
    # A pack as new as this one may have its manifest read again for each shard.
    assert facts["bytes_fetched"] == pytest.approx(loader.report()["bytes_fetched"], abs=32_000)

    page, config = tmp_path / "page.html", tmp_path / "config.json"
    done = CliRunner().invoke(main, ["preview", pack, "--config", config, "--out", page])
    assert done.exit_code == 0, done.output
    start, length = int(served[0]["start"][1]), int(served[0]["length"][1])
    assert f"frames {start} to {start + length - 1} of" in page.read_text()


def test_plan_preview_and_the_collector_go_by_length_by(texts, tmp_path):
    keys = {"length_by": "tokens", "window": 8, "stride": 5, "frame_budget": 32}
    stream = sd.Stream(texts, sd.Config(**keys))
    facts, collector = plan(texts, tmp_path, **keys), sd.Collector(stream)
    assert (facts["steps"], facts["frames_scored"]) == (len(stream), sum(map(len, TEXTS.values())))
    for batch in stream:
        collector.add(batch, batch["tokens"].float())
    np.testing.assert_equal(dict(collector.gather()), TEXTS)

    page, config = tmp_path / "page.html", tmp_path / "config.json"
    done = CliRunner().invoke(main, ["preview", texts, "--config", config, "--out", page])
    assert done.exit_code == 0 and "frames 0 to 7 of" in page.read_text()


@pytest.mark.parametrize("schema", [{}, {"schema": CODED}], ids=["raw", "coded"])
def test_only_the_frames_at_the_offsets_are_fetched(s3_url, schema):
    config = sd.Config(where=["r3"], fields=["camera"], offsets={"camera": [0, 30]})
    config = config.replace(verify=False)  # Checks take whole blocks.
    dataset = sd.Dataset(pack := sd.open(write_recordings(s3_url, **schema)), config)
    store, _ = pack.reader.files[0].store, dataset[0]  # The first read also checks the shard.
    before = store.counters()["bytes_fetched"]
    assert np.array_equal(dataset[2]["camera"], RECORDINGS["r3"]["camera"][[2, 32]])
    frames = (store.counters()["bytes_fetched"] - before) / 96**2
    assert round(frames) == (8 if schema else 2)


@pytest.mark.parametrize("way", WAYS)
def test_the_collector_gives_each_frame_the_mean_of_its_outputs(pack, way):
    stream = sd.Stream(pack, sd.Config(**WAYS[way], batch_size=4, fields=["action", "flags"]))
    collector, outputs, random = sd.Collector(stream), {}, torch.Generator()
    for batch in stream:
        scored = batch["scored"]
        values = torch.rand(scored.shape, generator=random)
        collector.add(batch, values)
        for (number, frame), value in zip(batch["action"][scored], values[scored], strict=True):
            outputs.setdefault((f"r{number:.0f}", int(frame)), []).append(float(value))
    predictions = collector.gather()
    for name in predictions:
        means = [np.mean(outputs.get((name, frame), np.nan)) for frame in range(LENGTHS[name])]
        np.testing.assert_allclose(predictions[name], means, rtol=1e-6)
    if way in ("clips", "spans"):
        with pytest.raises(ConfigError, match=f"{way} picks only some"):
            predictions.average_precision("flags")
    assert 0 < predictions.average_precision("flags", fill=0) <= 1


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_of_small_items_are_made_together_but_share_nothing(pack_on_s3, workers):
    keys = {"offsets": {"action": [-1, 0, 2], "force": [1]}, "fields": ["action", "force", "flags"]}
    config = sd.Config(**keys, columns=["odd", "language"], batch_size=7, shuffle=True)
    loader = sd.Loader(sd.Stream(pack_on_s3, config), num_workers=workers)
    wanted = digests(through("dataset", pack_on_s3, config))
    for batch, digest in zip(loader, wanted, strict=True):
        assert digests([batch]) == [digest]
        assert batch["action"].untyped_storage().nbytes() == batch["action"].nbytes
        batch["action"].fill_(-1)
        batch["meta"][0].clear()
    report = loader.report()
    assert (report["batches"], report["frames"]) == (len(wanted), sum(LENGTHS.values()))
