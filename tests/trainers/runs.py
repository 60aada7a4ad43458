"""Training runs on two ranks, which are killed and then resumed. Each logs what it receives.

    python -m tests.trainers.runs PACK FOLDER NAME...

Frameworks take seconds to import, so this imports them once, and forks the ranks of each run with
the environment that their launcher would give them.
"""

import functools
import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import accelerate
import lightning
import pytest
import torch
import torch.distributed as dist
import webdataset as wds
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import Trainer, TrainingArguments

import streamdata as sd
from tests.trainers import lightning_run
from tests.trainers.logs import EPOCHS, TRAIN, VALIDATE, Log
from tools.services.minio import free_port


def validate(log, batches):
    for batch in batches:
        log.validated(batch)


def stock_webloader(pack, log):
    stream, saved = sd.Stream(pack, TRAIN), log.folder / "place.json"
    loader = wds.WebLoader(stream, batch_size=None, num_workers=2, persistent_workers=True)
    dist.init_process_group("gloo")
    first_epoch, first_step = json.loads(saved.read_text()) if saved.exists() else (0, 0)
    for epoch in range(first_epoch, EPOCHS):
        stream.set_epoch(epoch, step=first_step)
        for step, batch in enumerate(loader, first_step):
            log.trained(batch)
            if dist.get_rank() == 0:
                saved.write_text(json.dumps([epoch, step + 1]))
        first_step = 0
        validate(log, wds.WebLoader(sd.Stream(pack, VALIDATE), batch_size=None))


def stock_webloader_with_a_state(pack, log):
    """It never sets an epoch, and only the first rank looks at a batch beforehand."""
    dist.init_process_group("gloo")
    stream, saved = sd.Stream(pack, TRAIN), log.folder / "state.json"
    loader = wds.WebLoader(stream, batch_size=None, num_workers=2)
    if saved.exists():
        stream.load_state_dict(json.loads(saved.read_text()))
    for _ in range(stream.epoch, EPOCHS):
        assert dist.get_rank() or next(iter(loader))
        for batch in loader:
            log.trained(batch)
            if dist.get_rank() == 0:
                saved.write_text(json.dumps(stream.state_dict()))
        validate(log, sd.Stream(pack, VALIDATE))


def fabric(pack, log):
    fabric, saved = (
        lightning.Fabric(accelerator="cpu", strategy="ddp", devices=2),
        log.folder / "saved.ckpt",
    )
    loader = sd.Loader(sd.Stream(pack, TRAIN)).map(dict)
    fabric.launch()
    batches, held_out = fabric.setup_dataloaders(loader, sd.Loader(sd.Stream(pack, VALIDATE)))
    if saved.exists():
        fabric.load(saved, {"loader": loader})
    for _ in range(loader.epoch, EPOCHS):
        assert fabric.global_rank or next(iter(batches))
        for batch in batches:
            log.trained(batch)
            fabric.save(saved, {"loader": loader})
        validate(log, held_out)


def torchdata(pack, log):
    dist.init_process_group("gloo")
    stream, saved = sd.Stream(pack, TRAIN), log.folder / f"state-{dist.get_rank()}.pt"
    loader = StatefulDataLoader(stream, batch_size=None, num_workers=2)
    first_epoch = 0
    if saved.exists():
        first_epoch, state = torch.load(saved)
        loader.load_state_dict(state)
    for epoch in range(first_epoch, EPOCHS):
        stream.set_epoch(epoch)
        for batch in loader:
            log.trained(batch)
            torch.save((epoch, loader.state_dict()), saved)
        validate(log, StatefulDataLoader(sd.Stream(pack, VALIDATE), batch_size=None))


class Model(torch.nn.Module):
    accepts_loss_kwargs = False

    def __init__(self, log):
        super().__init__()
        self.weight, self.log = torch.nn.Parameter(torch.ones(1)), log

    def forward(self, **batch):
        (self.log.trained if self.training else self.log.validated)(batch)
        return {"loss": (self.weight * batch["labels"] * batch["scored"]).mean()}


def accelerate_with_a_loader(pack, log):
    loader = sd.Loader(sd.Stream(pack, TRAIN), num_workers=1)
    held_out, saved = sd.Loader(sd.Stream(pack, VALIDATE)), log.folder / "saved"
    accelerator, model = accelerate.Accelerator(cpu=True), Model(log)
    model, optimizer, loader, held_out = accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), 0.1), loader, held_out
    )
    accelerator.register_for_checkpointing(loader)
    if saved.exists():
        accelerator.load_state(saved)
    for epoch in range(loader.epoch, EPOCHS):
        loader.set_epoch(epoch)
        for batch in loader:
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
            accelerator.save_state(saved)
        validate(log, held_out)


def accelerate_with_a_dataset(pack, log):
    def loader_of(config):
        dataset = sd.Dataset(pack, config)
        sampler = dataset.batch_sampler()
        return DataLoader(dataset, batch_sampler=sampler, collate_fn=dataset.collate)

    accelerator, saved = accelerate.Accelerator(cpu=True), log.folder / "place.json"
    loader, held_out = accelerator.prepare(loader_of(TRAIN), loader_of(VALIDATE))
    assert len(loader) == len(sd.Stream(pack, TRAIN))
    first_epoch, first_step = json.loads(saved.read_text()) if saved.exists() else (0, 0)
    accelerator.wait_for_everyone()
    for epoch in range(first_epoch, EPOCHS):
        loader.set_epoch(epoch)
        rest = accelerator.skip_first_batches(loader, first_step) if first_step else loader
        for step, batch in enumerate(rest, first_step):
            log.trained(batch)
            if accelerator.is_main_process:
                saved.write_text(json.dumps([epoch, step + 1]))
        first_step = 0
        validate(log, held_out)

    for dispatch, batch_size in [(None, None), (False, 1)]:
        accelerator.dataloader_config.dispatch_batches = dispatch
        with pytest.raises(sd.StreamDataError, match="share out one rank's batches again"):
            next(iter(accelerator.prepare(DataLoader(sd.Stream(pack, TRAIN), batch_size))))


def hugging_face(pack, log):
    class StreamTrainer(Trainer):
        def get_train_dataloader(self):
            return sd.Loader(self.train_dataset, num_workers=1)

        def get_eval_dataloader(self, eval_dataset=None):
            return sd.Loader(self.eval_dataset)

    resume = any(log.folder.glob("checkpoint-*"))
    arguments = TrainingArguments(
        log.folder,
        use_cpu=True,
        num_train_epochs=EPOCHS,
        eval_strategy="epoch",
        save_steps=1,
        label_names=["labels"],
        disable_tqdm=True,
    )
    streams = {"train_dataset": sd.Stream(pack, TRAIN), "eval_dataset": sd.Stream(pack, VALIDATE)}
    StreamTrainer(Model(log), arguments, **streams).train(resume_from_checkpoint=resume)


def lightning_under_srun(pack, log):
    rank = os.environ.pop("RANK")
    for name in ("WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID"):
        del os.environ[name]
    os.environ.update(SLURM_JOB_ID="7", SLURM_STEP_ID="0", SLURM_NTASKS="2", SLURM_NODEID="0")
    os.environ.update(SLURM_PROCID=rank, SLURM_LOCALID=rank, SLURM_NTASKS_PER_NODE="2")
    lightning_run.fit(pack, log)


def as_rank(run, rank, count, port):
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), RANK=str(rank))
    os.environ.update(WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count), LOCAL_RANK=str(rank))
    os.environ.update(TORCHELASTIC_RUN_ID="test", GROUP_RANK="0")
    run()
    dist.barrier()


def launch(run, count=2):
    port, fork = free_port(), multiprocessing.get_context("fork")
    ranks = [fork.Process(target=as_rank, args=[run, rank, count, port]) for rank in range(count)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(90)
        rank.kill()
    return [rank.exitcode for rank in ranks]


if __name__ == "__main__":
    pack, root, *names = sys.argv[1:]
    for name in names:
        (folder := Path(root, name)).mkdir()
        run = globals()[name]
        codes = [launch(functools.partial(run, pack, Log(pack, folder))) for _ in range(2)]
        if codes == [[-signal.SIGKILL] * 2, [0, 0]]:
            (folder / "killed-and-finished").touch()
