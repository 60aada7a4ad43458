import json
import shutil
import time
from collections import Counter

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

import streamdata as sd
from streamdata.cli import main
from tools.services.minio import BUCKET
from tools.services.proxy import Proxy

CHUNKS = ["window=30", "context=8"]


def run(packs, preset, settings=(), *options):
    sets = [word for setting in settings for word in ("--set", setting)]
    arguments = ["plan", *packs, "--config", preset, *sets, *options]
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def plan(packs, preset, settings=(), *options):
    result = run(packs, preset, settings, "--json", *options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def uploaded(small, minio):
    import s3fs

    store = s3fs.S3FileSystem(**minio.options(minio.endpoint))
    for kind, folder in small.items():
        store.put(str(folder), f"{BUCKET}/planned/{kind}", recursive=True)
    time.sleep(1.1)  # A shard that is no older than its manifest makes readers look at that again.
    for kind, folder in small.items():
        store.put(str(folder / "dataset.json"), f"{BUCKET}/planned/{kind}/dataset.json")
    return {kind: f"s3://{BUCKET}/planned/{kind}" for kind in small}


RACY = "verify=false"  # Workers that start together may each fetch a shard's checksums.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "settings", "ranks", "workers"),
    [
        ("asd_train", CHUNKS, 1, 0),
        (
            "asd_train",
            [*CHUNKS, "shuffle_window=200kB", "drop_last=true", "max_batch=4", RACY],
            2,
            2,
        ),
        ("asd_eval", ["dtypes.faces=float32", "fps=30"], 7, 0),
        ("meld_train", ["batch_size=4", "sample_rate={audio: 8000}"], 2, 0),
        ("features_eval", ["normalize=null", "batch_size=2", "pool={audio: text}"], 1, 0),
        ("events_train", ["batch_size=4"], 1, 0),
        ("events_windows", ["batch_size=16"], 1, 0),
    ],
)
def test_the_plan_of_a_local_pack_is_what_the_loader_does_on_s3(
    small, uploaded, minio, preset, settings, ranks, workers
):
    kind = preset.partition("_")[0]
    facts = plan([small[kind]], preset, settings, "--world-size", ranks, "--workers", workers)
    overrides = {k: yaml.safe_load(v) for k, v in (setting.split("=") for setting in settings)}
    config, counts, batches = sd.Config.load(preset, **overrides), Counter(), []
    with Proxy(minio.endpoint) as proxy:
        pack = sd.open(uploaded[kind], storage_options=minio.options(proxy.endpoint))
        proxy.reset()
        for rank in range(ranks):
            stream = sd.Stream(pack, config, rank=rank, world_size=ranks)
            loader = sd.Loader(stream, num_workers=workers)
            batches += loader
            counts.update(loader.report())
            assert loader.report()["batches"] == facts["steps"]
        sent, asked = proxy.requests, proxy.body_bytes

    twice = counts["hedges"] + counts["retries"]  # On a busy machine, a slow request is repeated.
    assert facts["requests"] == counts["requests"] - twice
    assert facts["requests"] <= sent <= facts["requests"] + twice
    for fetched in (counts["bytes_fetched"], asked):
        assert facts["bytes_fetched"] <= fetched <= facts["bytes_fetched"] * (1 + twice)

    real = [batch for batch in batches if batch["scored"].any()]
    scored, fed = (sum(int(batch[key].sum()) for batch in real) for key in ("scored", "length"))
    assert facts["fillers"] == len(batches) - len(real)
    assert (facts["frames_scored"], facts["frames_context"]) == (scored, fed - scored)
    assert facts["frames_padding"] == sum(batch["scored"].numel() for batch in real) - fed
    sizes = [len(batch["sample_id"]) for batch in batches]
    assert (facts["batch_chunks"]["min"], facts["batch_chunks"]["max"]) == (min(sizes), max(sizes))
    fields = [*pack.schema, "targets"]
    memory = [{key: batch[key].nbytes for key in fields if key in batch} for batch in batches]
    assert facts["largest_batch"]["fields"] in memory
    assert facts["largest_batch"]["bytes"] == max(sum(batch.values()) for batch in memory)
    assert not facts["largest_batch"]["estimated"]


def test_no_shard_is_read(small, tmp_path):
    ignore = shutil.ignore_patterns("shard-*")
    shutil.copytree(small["features"], tmp_path / "bare", ignore=ignore)
    assert plan([tmp_path / "bare"], "features_train") == plan(
        [small["features"]], "features_train"
    )


def test_sizes_that_depend_on_the_data_are_called_estimates(small):
    facts = plan([small["features"]], "features_train", ["window=1s", "fields=[audio]"])
    assert facts["largest_batch"]["estimated"] == ["audio"]
    assert "about" in run([small["events"]], "events_eval", ["ragged=null"]).output


def test_the_text_shows_the_figures_of_several_packs(small):
    packs = [small["asd"], small["asd"]]
    facts, text = plan(packs, "asd_train", CHUNKS), run(packs, "asd_train", CHUNKS).output
    assert facts["samples"] == 12
    assert f"{facts['steps']} a rank" in text
    assert f"cropped         {facts['frames_cropped']} (" in text


@pytest.mark.parametrize(
    ("settings", "options", "warning", "remedy"),
    [
        (["collate=crop", "batch_size=2"], [], "Cropping loses", "collate=pad"),
        (["batch_size=2"], [], "Padding is", "bucket=true"),
        (["batch_size=4", "drop_last=true"], [], "drop_last loses", "drop_last=false"),
        (["batch_size=9", "drop_last=true"], [], "no steps are left", "drop_last=false"),
        (["window=20", "context=12"], [], "Context is", "context=2"),
        (["frame_budget=100", "min_batch=2"], [], "window to at most 50", "window=50"),
        (["fps=1"], [], "Raise fps", "fps=2"),
        (["balance=group", "epoch_size=1"], [], "Raise epoch_size", "epoch_size=12"),
        ([], ["--world-size", 8], "score nothing", "window=30"),
    ],
)
def test_a_warning_goes_when_its_advice_is_taken(small, settings, options, warning, remedy):
    assert warning in " ".join(run([small["asd"]], "asd_eval", settings, *options).output.split())
    after = plan([small["asd"]], "asd_eval", [*settings, remedy], *options)["warnings"]
    assert warning not in " ".join(after)


def test_wasteful_requests_are_warned_of(tmp_path, monkeypatch):
    with sd.Writer(tmp_path / "pack", {"x": sd.Array("uint8", (3000,))}) as writer:
        for number in range(4000):
            writer.add(str(number), {"x": np.zeros(3000, np.uint8)})
    (tmp_path / "c.yaml").write_text("{shuffle: true, batch_size: 8, shuffle_window: null}")

    def warnings(*settings, workers):
        facts = plan([tmp_path / "pack"], tmp_path / "c.yaml", settings, "--workers", workers)
        return " ".join(facts["warnings"])

    assert not warnings(workers=16)  # So small a column is fetched whole.
    monkeypatch.setattr("streamdata.reading.small_columns.MOST_BYTES", 0)
    assert "Set shuffle_window" in warnings(workers=16)
    assert "times the size of its fields" in warnings(workers=4)
    assert not warnings("shuffle_window=256kB", workers=4)


@pytest.mark.parametrize(
    ("setting", "message"),
    [("window", "KEY=VALUE"), ("fields=[faces", "not YAML"), ("windw=9", "Did you mean 'window'")],
)
def test_a_bad_setting_is_explained(small, setting, message):
    result = run([small["asd"]], "asd_train", [setting])
    assert result.exit_code != 0
    assert message in result.output
