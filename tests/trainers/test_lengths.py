"""Lightning and Hugging Face's Trainer ask for the length once, and count on it in each epoch."""

import itertools
from collections import Counter

import lightning
import numpy as np
import pytest
import torch
import webdataset as wds
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from transformers import Trainer, TrainerCallback, TrainingArguments

import streamdata as sd
from streamdata.config.documents import presets
from tests.loading.packs import (
    digests,
    every_frame,
    face_tracks,
    scored_frames,
    small,
    through,
    write_faces,
)
from tests.pinned import inputs
from tests.trainers.loaders import epochs, loader_of
from tests.trainers.test_lightning import SIXES, Data, fit, trainer

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
EPOCHS = 3


def faces(url):
    write_faces(url, face_tracks(12, side=4, longest=600))


def talks(url):
    rng = np.random.default_rng(0)
    schema = {"video": sd.Frames("uint8", (88, 88, 3)), "audio": sd.Audio(16_000)}
    with sd.Writer(url, schema) as writer:
        for number, frames in enumerate(rng.integers(4, 30, 12)):
            video, audio = np.zeros((frames, 88, 88, 3), "uint8"), np.ones(frames * 640, "int16")
            writer.add(str(number), {"video": video, "audio": audio}, fps=25, meta={"text": "a"})


def meetings(url):
    schema = {"audio": sd.Audio(16_000), "speakers": sd.Frames("bool", (2,))}
    with sd.Writer(url, schema) as writer:
        for number, frames in enumerate(range(55, 115, 10)):
            fields = {
                "audio": np.ones(frames * 320, "int16"),
                "speakers": np.ones((frames, 2), bool),
            }
            writer.add(str(number), fields, fps=50, meta={"text": "a"})


def episodes(url):
    schema = {"observation_state": sd.Frames("float32"), "action": sd.Frames("float32")}
    with sd.Writer(url, schema) as writer:
        for number in range(5):
            fields = dict.fromkeys(schema, np.zeros(20 + number, "float32"))
            writer.add(str(number), fields, fps=30, meta={"task": "pick"})


# For each family of presets: its pack, and the keys that give so small a pack several batches.
FAMILIES = {
    "action": (talks, {"stages.random_resized_crop.size": 16}),
    "asd": (faces, {"frame_budget": 600}),
    "asr": (meetings, {"frame_budget": "5s"}),
    "diarization": (meetings, {"batch_size": 2}),
    "episodes": (episodes, {}),
    "events": (inputs.events, {"batch_size": 8, "max_samples": 16}),
    "features": (inputs.features, {"batch_size": 8, "stats": "fit"}),
    "lips": (talks, {"frame_budget": 60}),
    "meld": (inputs.utterances, {}),
    "policy": (episodes, {"stages.pad": None, "stages.resize": None}),
    "speaker": (meetings, {"batch_size": 2}),
    "speech": (talks, {"frame_budget": "3s"}),
    "tts": (meetings, {"frame_budget": 400}),
    "video": (talks, {"stages.fit.pixels": 1024}),
    "whisper": (meetings, {"batch_size": 4, "keys": None, "stages.log_mel.pad_to": "3s"}),
}


@pytest.fixture(scope="module")
def packs(tmp_path_factory):
    return inputs.Packs(tmp_path_factory.mktemp("presets"))


class Recorder(lightning.LightningModule):
    accepts_loss_kwargs = False

    def __init__(self):
        super().__init__()
        self.weight, self.batches, self.validated_after = torch.nn.Parameter(torch.ones(1)), [], []

    def forward(self, **batch):
        if self.training:
            self.batches.append(batch)
        else:
            self.validated_after.append(len(self.batches))
        return {"loss": self.weight.sum()}

    def training_step(self, batch, _):
        return self(**batch)

    def validation_step(self, batch, _):
        self(**batch)

    def configure_optimizers(self):
        self.planned = self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), 0.1)


def under_lightning(loader, held_out, folder):
    trainer(num_sanity_val_steps=0).fit(model := Recorder(), loader, held_out)
    return model


def under_hugging_face(loader, held_out, folder, resume=None, saves="no"):
    class Ours(Trainer):
        def get_train_dataloader(self):
            return loader

        def get_eval_dataloader(self, eval_dataset=None):
            return held_out

    class Planned(TrainerCallback):
        def on_train_begin(self, args, state, control, **others):
            model.planned = state.max_steps

    options = {"use_cpu": True, "disable_tqdm": True, "eval_strategy": "epoch", "save_steps": 2}
    arguments = TrainingArguments(folder, num_train_epochs=EPOCHS, save_strategy=saves, **options)
    model = Recorder()
    Ours(model, arguments, eval_dataset=[0], callbacks=[Planned]).train(resume)
    return model


def chunks(batches):
    batches = [batch for batch in batches if batch["scored"].any()]  # The others are fillers.
    pairs = (zip(batch["sample_id"], batch["start"].tolist(), strict=True) for batch in batches)
    return Counter(itertools.chain(*pairs))


@pytest.mark.slow
@pytest.mark.parametrize("train", [under_lightning, under_hugging_face])
@pytest.mark.parametrize("preset", [name for name in presets() if not name.endswith("_eval")])
def test_every_preset_runs_each_epoch_to_its_end_and_validates(
    packs, numbers, tmp_path, preset, train
):
    write, keys = FAMILIES[preset.split("_")[0]]
    if preset == "asd_partners":  # These tracks have other columns than AVA's.
        keys = keys | {"partners": {"others": {"same": "group", "fields": ["faces", "labels"]}}}
    url, config = packs.url(write), sd.Config.load(preset, **keys)
    model = train(loader_of(url, config), loader_of(numbers, sd.Config(batch_size=24)), tmp_path)
    steps = model.planned // EPOCHS
    assert steps and model.validated_after == [steps, 2 * steps, 3 * steps]
    plain = sd.Stream(url, config)
    for epoch in range(EPOCHS):
        served, wanted = chunks(model.batches[epoch * steps :][:steps]), chunks(plain)
        if config.drop_last and config.positions:  # Its count varies, so it drops a surplus.
            assert not served - wanted and served.total() > wanted.total() / 2
        else:
            assert served == wanted


def test_a_length_that_a_hook_asks_for_changes_no_plan(tracks, numbers, tmp_path):
    stream = sd.Stream(tracks, small())

    class Asking(lightning.Callback):
        def on_train_start(self, *_):
            assert len(stream)

    fit(Data(numbers), Asking(), default_root_dir=tmp_path)
    assert digests(stream) == digests(sd.Stream(tracks, small()))


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after"), [(1, 2), (3, 1)])
def test_lightning_finishes_an_epoch_on_other_ranks(tracks, numbers, tmp_path, before, after):
    def run(rank, ranks, *callbacks, resume=None, **options):
        loader = loader_of(
            tracks, small(collate="pad", frame_budget=80), rank=rank, world_size=ranks
        )
        held_out, model = loader_of(numbers, sd.Config(batch_size=24)), Recorder()
        trainer(*callbacks, num_sanity_val_steps=0, **options).fit(
            model, loader, held_out, ckpt_path=resume
        )
        return model

    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=3, enable_version_counter=False)
    served = [b for rank in range(before) for b in run(rank, before, saver, max_steps=3).batches]
    for rank in range(after):
        model = run(rank, after, resume=tmp_path / "step=3.ckpt")
        assert len(model.validated_after) == EPOCHS
        served += model.batches
    assert scored_frames(served) == dict.fromkeys(every_frame(tracks), EPOCHS)


@pytest.mark.slow
def test_a_state_from_a_trainer_ends_its_epoch_anywhere(tracks, tmp_path):
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=2)
    trainer(saver, limit_val_batches=0).fit(model := Recorder(), loader_of(tracks, small()))
    (state,) = torch.load(tmp_path / "step=2.ckpt")["loops"]["fit_loop"]["state_dict"][
        "combined_loader"
    ]
    (stream := sd.Stream(tracks, small())).load_state_dict(state)
    rest = digests(wds.WebLoader(stream, batch_size=None, num_workers=2))
    assert rest == digests(model.batches[2 : model.planned // EPOCHS])


@pytest.mark.slow
def test_lightning_resumes_a_batch_sampler_in_mid_epoch(tracks, tmp_path):
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
    trainer(saver, limit_val_batches=0).fit(
        whole := Recorder(), through("dataset", tracks, small(), 1)
    )
    step, rest = whole.planned // EPOCHS + 2, Recorder()
    resume = tmp_path / f"step={step}.ckpt"
    trainer(limit_val_batches=0).fit(rest, through("dataset", tracks, small(), 1), ckpt_path=resume)
    assert digests(rest.batches) == digests(whole.batches[step:])


@pytest.mark.parametrize("kind", [wds.WebLoader, DataLoader])
def test_a_stock_loader_follows_lightnings_epochs(numbers, tmp_path, kind):
    data = Data(numbers, lambda: kind(sd.Stream(numbers, SIXES), batch_size=None, num_workers=1))
    saver = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1, save_on_train_epoch_end=True)
    assert fit(data, saver, estimates=False).trained == epochs(numbers, 0, 1, 2, config=SIXES)
    rest = fit(data, resume=tmp_path / "epoch=0.ckpt", estimates=False).trained
    assert rest == epochs(numbers, 1, 2, config=SIXES)


def test_lightning_resumes_a_loader_without_a_length(numbers, tmp_path):
    data = Data(numbers, lambda: loader_of(numbers, SIXES).select(bool))
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=2)
    whole = fit(data, saver, estimates=False).trained
    for step in (2, 6):
        rest = fit(data, resume=tmp_path / f"step={step}.ckpt", estimates=False).trained
        assert rest == whole[step:] == epochs(numbers, 0, 1, 2, config=SIXES)[step:]


@pytest.mark.slow
def test_hugging_faces_trainer_on_other_ranks_is_reported(numbers, tmp_path):
    held_out = loader_of(numbers, sd.Config(batch_size=24))
    under_hugging_face(loader_of(numbers, SIXES), held_out, tmp_path, saves="steps")
    loader = loader_of(numbers, SIXES.replace(batch_size=2), rank=0, world_size=2)
    with pytest.warns(
        UserWarning, match="saved after 0.5 epochs, but the Trainer resumes after 0.3"
    ):
        under_hugging_face(loader, held_out, tmp_path, str(tmp_path / "checkpoint-2"))
