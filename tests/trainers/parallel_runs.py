"""Four processes that hold two copies of a model. Each writes down the samples that it receives.

python -m tests.trainers.parallel_runs PACK FOLDER NAME...
"""

import functools
import json
import os
import sys
from pathlib import Path
from unittest import mock

import accelerate
import lightning
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader

import streamdata as sd
from tests.trainers.loaders import SHUFFLED, ids, loader_of
from tests.trainers.runs import launch


def lightning_trainer(pack):
    class Task(lightning.LightningModule):
        def configure_model(self):
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch, _):
            served.append(batch["sample_id"])
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    served, strategy = [], lightning.pytorch.strategies.ModelParallelStrategy(2, 2)
    options = {"accelerator": "cpu", "devices": 4, "max_epochs": 1, "barebones": True}
    lightning.Trainer(strategy=strategy, **options).fit(Task(), loader_of(pack, workers=1))
    return served


def fabric(pack):
    strategy = lightning.fabric.strategies.ModelParallelStrategy(lambda model, _: model, 2, 2)
    fabric, loader = (
        lightning.Fabric(accelerator="cpu", strategy=strategy, devices=4),
        loader_of(pack),
    )
    fabric.launch()
    return ids(fabric.setup_dataloaders(loader))


def _accelerator(**sizes):
    config = accelerate.ParallelismConfig(dp_shard_size=2, **sizes)
    with mock.patch.object(accelerate.Accelerator, "multi_device", True):  # It insists on GPUs.
        return accelerate.Accelerator(cpu=True, parallelism_config=config)


def accelerate_tensor_parallel(pack):
    loader = loader_of(pack)
    return ids(_accelerator(tp_size=2).prepare(loader))


def accelerate_context_parallel(pack):
    dataset = sd.Dataset(pack, SHUFFLED)
    loader = DataLoader(dataset, batch_sampler=dataset.batch_sampler(), collate_fn=dataset.collate)
    return ids(_accelerator(cp_size=2).prepare(loader))


def process_group(pack):
    dist.init_process_group("gloo")
    group, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
    stream = sd.Stream(pack, SHUFFLED, group=group)
    return ids(DataLoader(stream, batch_size=None, num_workers=1))


def mesh_axis(pack):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "model"))
    dataset = sd.Dataset(pack, SHUFFLED, group=mesh["data"])
    return ids(
        DataLoader(dataset, batch_sampler=dataset.batch_sampler(), collate_fn=dataset.collate)
    )


def whole_mesh(pack):
    mesh = init_device_mesh("cpu", (1, 2, 2), mesh_dim_names=("dp_replicate", "dp_shard", "pp"))
    return ids(loader_of(pack, group=mesh))


def logged(run, pack, folder):
    Path(folder, f"{run.__name__}-{os.environ['RANK']}.json").write_text(json.dumps(run(pack)))


if __name__ == "__main__":
    pack, folder, *names = sys.argv[1:]
    for name in names:
        launch(functools.partial(logged, globals()[name], pack, folder), 4)
