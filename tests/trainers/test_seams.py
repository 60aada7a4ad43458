"""Each name of another library that `streamdata.integrations` relies on, though it isn't public.

A class or a module is listed where we recognise it on the call stack.
"""

import importlib
import operator

import pytest
from torch.utils.data import DataLoader

from tests.trainers.test_lightning import trainer

NAMES = [
    "accelerate.data_loader:BatchSamplerShard",
    "accelerate.data_loader:DataLoaderDispatcher",
    "accelerate.data_loader:IterableDatasetShard",
    "accelerate.state:GradientState._add_dataloader",
    "accelerate.state:GradientState._remove_dataloader",
    "lightning.fabric.fabric:Fabric._validate_setup_dataloaders",
    "lightning.fabric.wrappers:_FabricDataLoader",
    "lightning.pytorch.loops.fetchers:_PrefetchDataFetcher",
    "lightning.pytorch.trainer.trainer:Trainer",
    "lightning.pytorch.utilities.combined_loader:CombinedLoader._state_dicts",
    "ray.train.torch.train_loop_utils:_WrappedDataLoader",
    "torch.distributed.distributed_c10d:_world.pg_map",
    "transformers.trainer:Trainer",
]


@pytest.mark.parametrize("name", NAMES)
def test_a_library_still_has(name):
    module, attribute = name.split(":")
    assert operator.attrgetter(attribute)(importlib.import_module(module)) is not None


@pytest.mark.parametrize(
    "name",
    [
        "restarting",
        "_combined_loader",
        "_load_combined_loader_states",
        "epoch_progress.current.started",
        "epoch_progress.current.processed",
        *(
            f"epoch_loop.batch_progress.current.{count}"
            for count in ("ready", "started", "processed", "completed")
        ),
    ],
)
def test_lightnings_fit_loop_still_has(name):
    *path, last = name.split(".")
    loop = trainer().fit_loop
    assert hasattr(operator.attrgetter(".".join(path))(loop) if path else loop, last)


@pytest.mark.parametrize("name", ["_workers", "_shutdown_workers"])
def test_a_dataloaders_iterator_still_has(name):
    assert hasattr(iter(DataLoader(range(1), num_workers=1)), name)
