"""The ranks that hold one model get the same batches, and its copies share the epoch."""

import json

import pytest

import streamdata as sd
from tests.trainers.loaders import SHUFFLED, epochs
from tests.trainers.test_two_ranks import python

RUNS = [
    "lightning_trainer",
    "fabric",
    "accelerate_tensor_parallel",
    "accelerate_context_parallel",
    "process_group",
    "mesh_axis",
    "whole_mesh",
]


@pytest.fixture(scope="module")
def runs(numbers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parallel")
    return folder, python("parallel_runs", numbers, folder, *RUNS).stderr


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", RUNS)
def test_each_copy_of_the_model_gets_one_share(numbers, runs, name):
    folder, errors = runs
    served = [json.loads(log.read_text()) for log in sorted(folder.glob(f"{name}-*"))]
    assert served == [epochs(numbers, 0, rank=rank // 2, world_size=2) for rank in range(4)], errors


def test_a_wrong_group_is_refused(numbers):
    with pytest.raises(sd.StreamDataError, match="Give the data-parallel process group"):
        sd.Stream(numbers, SHUFFLED, group="dp")
    with pytest.raises(sd.StreamDataError, match="Give it or them"):
        sd.Dataset(numbers, SHUFFLED, group="dp", world_size=2)
