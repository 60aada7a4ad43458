"""Lightning on one rank: each of its loops, and each kind of checkpoint."""

import warnings

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import streamdata as sd
from tests.trainers.loaders import SHUFFLED, epochs, loader_of

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
FIXED = sd.Config(batch_size=8)
SIXES = SHUFFLED.replace(batch_size=6)


class Task(lightning.LightningModule):
    def __init__(self, estimates=True, fails_at=None):
        super().__init__()
        self.weight, self.trained, self.judged = torch.nn.Parameter(torch.ones(1)), [], []
        self.estimates, self.fails_at = estimates, fails_at

    def training_step(self, batch, _):
        if self.global_step == self.fails_at:
            raise ZeroDivisionError
        self.trained.append(batch["sample_id"])
        return self.weight.sum()

    def validation_step(self, batch, _):
        self.judged.append(batch["sample_id"])
        return batch["sample_id"]

    test_step = predict_step = validation_step

    def configure_optimizers(self):
        assert not self.estimates or self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), 0.1)


class Data(lightning.LightningDataModule):
    def __init__(self, url, train=None):
        super().__init__()
        self.url, self.train = url, train or (lambda: loader_of(url, SIXES))

    def train_dataloader(self):
        return self.train()

    def val_dataloader(self):
        return loader_of(self.url, FIXED)

    test_dataloader = predict_dataloader = val_dataloader


def trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saving = {"callbacks": list(callbacks), "enable_checkpointing": bool(callbacks)}
    return lightning.Trainer(accelerator="cpu", max_epochs=3, **quiet, **saving, **options)


def fit(data, *callbacks, resume=None, estimates=True, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The checkpoint was saved")
        task = Task(estimates)
        trainer(*callbacks, **options).fit(task, data, ckpt_path=resume)
    return task


def test_every_loop_serves_all_the_data(numbers):
    task, held_out = fit(Data(numbers)), epochs(numbers, 0, config=FIXED)
    assert task.trained == epochs(numbers, 0, 1, 2, config=SIXES)
    assert task.judged == held_out[:2] + held_out * 3  # The sanity check comes first.
    loader, task = loader_of(numbers, FIXED), Task()
    for data in (loader, loader, Data(numbers)):
        trainer().validate(task, data, verbose=False)
        trainer().test(task, data, verbose=False)
        assert trainer().predict(task, data) == held_out
    assert task.judged == held_out * 9


class Another(ModelCheckpoint):
    """Lightning tells callbacks apart by their class."""


SOURCES = {
    "loader": lambda url: loader_of(url, SIXES),
    "with_epoch": lambda url: loader_of(url, SIXES).map(dict).with_epoch(3),
    "stream": lambda url: sd.Stream(url, SIXES),
}


@pytest.mark.slow
@pytest.mark.parametrize("estimates", [False, True])
@pytest.mark.parametrize("source", SOURCES)
def test_every_checkpoint_resumes_in_its_place(numbers, tmp_path, source, estimates):
    data = Data(numbers, lambda: SOURCES[source](numbers))
    savers = (
        ModelCheckpoint(tmp_path, "{step}-in", save_top_k=-1, every_n_train_steps=1),
        ModelCheckpoint(tmp_path, "{step}-after", save_top_k=-1, save_on_train_epoch_end=True),
        Another(tmp_path, "{step}-judged", save_top_k=-1, save_on_train_epoch_end=False),
    )
    whole = fit(data, *savers, estimates=estimates, val_check_interval=2).trained
    steps = len(data.train())
    assert whole == epochs(numbers, 0, 1, 2, config=SIXES)[: 3 * steps]
    saved = [(1, "in"), (steps, "in"), (steps + 1, "in"), (steps, "after"), (steps + 2, "judged")]
    for step, when in saved:
        resume = tmp_path / f"step={step}-{when}.ckpt"
        rest = fit(data, resume=resume, estimates=estimates, val_check_interval=2).trained
        assert rest == whole[step:], resume.name


def test_a_step_that_failed_is_served_again(numbers, tmp_path):
    saver = lightning.pytorch.callbacks.OnExceptionCheckpoint(tmp_path, "failed")
    with pytest.raises(ZeroDivisionError):
        trainer(saver, default_root_dir=tmp_path).fit(Task(fails_at=6), Data(numbers))
    rest = fit(Data(numbers), resume=tmp_path / "failed.ckpt").trained
    assert rest == epochs(numbers, 0, 1, 2, config=SIXES)[6:]


def test_a_resume_that_loses_its_place_warns(numbers, tmp_path):
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=6)
    data = Data(numbers, lambda: loader_of(numbers, SIXES).shuffle(4))
    with pytest.warns(UserWarning, match="This checkpoint will repeat some"):
        trainer(saver).fit(Task(), data)
    with pytest.warns(UserWarning, match="saved at step 2, but holds no place"):
        trainer().fit(task := Task(), data, ckpt_path=tmp_path / "step=6.ckpt")
    assert sorted(task.trained) == sorted(epochs(numbers, 1, 2, config=SIXES))
