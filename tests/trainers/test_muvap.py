"""The docs' loaders for MuVAP: under a task that reads what its own does, and against slicing."""

import lightning
import numpy as np
import pytest
import soxr
import torch
from click.testing import CliRunner
from numpy.lib.stride_tricks import sliding_window_view

import streamdata as sd
from streamdata import stages
from streamdata.cli import main
from tests.sources.corpora import make_ava_jpegs
from tests.test_docs import ROOT, examples
from tests.trainers.test_lightning import trainer


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.sizes, self.tracks = torch.nn.Parameter(torch.ones(1)), [], {}

    def on_train_epoch_start(self):
        self.trainer.train_dataloader.batch_sampler.set_epoch(self.current_epoch)

    def training_step(self, batch, _):
        audio, visual, targets, labels, scored, _ = batch
        assert audio.shape[2] == 640 * visual.shape[1] and targets.shape == (*scored.shape, 6)
        self.sizes.append(len(audio))
        self.log("loss", labels.mean())  # Lightning looks through the batch for its size.
        return (self.weight * labels).mean()

    def validation_step(self, batch, _):
        for scored, meta in zip(batch[4], batch[5], strict=True):
            assert scored[: meta["model_frames"]].sum() == scored.sum() == meta["model_frames"]
            assert meta["source_fps"] == pytest.approx(30, abs=0.1)
            self.tracks[meta["sample_id"]] = meta["model_frames"]
        self.log("judged", batch[3].mean())

    def configure_optimizers(self):
        self.planned = self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::lightning")
def test_the_asd_task_runs_on_a_pack_of_ava(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written = make_ava_jpegs("ava", videos=9, fps=30.0)
    assert CliRunner().invoke(main, ["pack", "ava", "ava", "pack"]).exit_code == 0
    page = {"__name__": "__main__"}
    for code in examples(ROOT / "docs/migrating.md"):
        exec(code, page)
        if "data" in page:
            break
    trainer(use_distributed_sampler=False).fit(task := Task(), datamodule=page["data"])
    assert len(task.sizes) == task.planned and min(task.sizes) >= 4
    rates = {name: sd.open("pack").meta(name)["source_fps"] for name in written}
    lengths = {name: len(track["labels"]) / rates[name] * 25 for name, track in written.items()}
    assert task.tracks == {name: int(length + 1e-9) for name, length in lengths.items()}


def test_the_fisher_loaders_give_slices_of_the_calls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = {"np": np, "sd": sd, "st": stages}
    for code in examples(ROOT / "docs/conversations.md"):
        if '"fisher"' in code:
            exec(code, page)
    calls = {name: sd.open("fisher")[name] for name in ("fe_03_00001", "fe_03_00002")}
    sounds = {name: soxr.resample(call["audio"] / 32768, 1, 2).T for name, call in calls.items()}

    (batch,), places, swaps = sd.Stream("fisher", page["train"]), [], set()
    for at, (name, start) in enumerate(zip(batch["sample_id"], batch["start"], strict=True)):
        vad, sound = calls[name]["vad"], sounds[name][:, 640 * start : 640 * (start + 750)]
        if swapped := not np.array_equal(batch["vad"][at], vad[start : start + 750]):
            vad, sound = vad[:, ::-1], sound[::-1]
        np.testing.assert_array_equal(batch["vad"][at], vad[start : start + 750])
        np.testing.assert_allclose(batch["audio"][at], sound, atol=1e-3)
        future = sliding_window_view(np.pad(vad, [(0, 50), (0, 0)])[start:], 50, axis=0)[:750]
        bins = [part.mean(axis=2) >= 0.5 for part in np.split(future, [5, 15, 30], axis=2)]
        np.testing.assert_array_equal(batch["bins"][at], np.stack(bins, axis=2))
        places.append((name[-1], int(start)))
        swaps.add(swapped)
    assert sorted(places) == [
        *(("1", start) for start in (0, 500, 1000, 1125)),
        *(("2", start) for start in (0, 500, 750)),
    ]
    assert swaps == {False, True} and batch["scored"].all()

    for fps in (25, 100):
        (batch,) = sd.Stream("fisher", page["events"].replace(fps=fps))
        for audio, meta in zip(batch["audio"], batch["meta"], strict=True):
            first = round(meta["start"] * 16_000)
            sound = sounds[meta["sample_id"]][:, first : first + 160_000]
            np.testing.assert_allclose(audio, sound, atol=1e-3)
    (batch,) = sd.Stream("fisher", page["events"].replace(stages=[stages.Mono("audio")]))
    assert batch["audio"].shape == (3, 160_000) and batch["prev_spk"].tolist() == [0, 1, 1]


def test_a_stored_model_frames_is_kept_and_others_are_of_the_whole_sample(tmp_path):
    with sd.Writer(tmp_path, {"x": sd.Frames("uint8")}) as writer:
        writer.add("stored", {"x": np.zeros(60, np.uint8)}, fps=30, meta={"model_frames": 7})
        writer.add("bare", {"x": np.zeros(60, np.uint8)}, fps=30)
    dataset = sd.Dataset(tmp_path, sd.Config(fps=10, window=8))
    items = dataset.__getitems__(range(len(dataset)))
    found = {(item["sample_id"], item["meta"]["model_frames"]) for item in items}
    assert len(items) == 6 and found == {("stored", 7), ("bare", 20)}
