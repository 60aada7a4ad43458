import json
import subprocess
import sys

import pytest

from tests.packs.test_ray import cluster  # noqa: F401
from tests.trainers.loaders import epochs, ids, loader_of

JOB = """
import json, os, sys
import ray, ray.train.torch
from tests.trainers.loaders import ids, loader_of

address, pack, folder = sys.argv[1:]

def train():
    loader, rank = loader_of(pack), ray.train.get_context().get_world_rank()
    batches = ray.train.torch.prepare_data_loader(loader)
    assert len(batches) == 6 and (rank or next(iter(batches)))
    steps = [(batch["sample_id"], loader.state_dict()) for _ in range(2) for batch in batches]
    batches.sampler.set_epoch(5)
    with open(f"{folder}/{rank}.json", "w") as log:
        json.dump([steps, ids(batches)], log)

ray.init(address)
scaling, run = ray.train.ScalingConfig(num_workers=2), ray.train.RunConfig(storage_path=folder)
ray.train.torch.TorchTrainer(train, scaling_config=scaling, run_config=run).fit()
"""


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_ray_train_takes_a_loader_and_its_read_ahead_is_not_counted(cluster, numbers, tmp_path):  # noqa: F811
    address, environment = cluster
    command = [sys.executable, "-c", JOB, address, numbers, tmp_path]
    subprocess.run(command, env=environment, check=True)
    for rank in range(2):
        steps, fifth = json.loads((tmp_path / f"{rank}.json").read_text())
        seat = {"rank": rank, "world_size": 2}
        assert [batch for batch, _ in steps] == epochs(numbers, 0, 1, **seat)
        assert fifth == epochs(numbers, 5, **seat)
        for step, (_, state) in enumerate(steps, 1):
            (loader := loader_of(numbers, **seat)).load_state_dict(state)
            assert ids(loader)[0] == epochs(numbers, 0, 1, 2, **seat)[step]
