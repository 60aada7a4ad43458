"""Which share of the data is this process's, where several processes hold one model."""

import sys
from typing import Any

import torch.distributed as dist

from streamdata.errors import ConfigError
from streamdata.integrations import accelerate, lightning

_MODEL_AXES = {"tp", "cp", "pp", "tensor_parallel", "context_parallel", "pipeline_parallel"}


def share_in(group: Any) -> tuple[int, int]:
    """This process's rank and the number of ranks, in a process group or a device mesh."""
    if isinstance(group, dist.ProcessGroup):
        return group.rank(), group.size()
    if not isinstance(group, dist.DeviceMesh) or (coordinates := group.get_coordinate()) is None:
        raise ConfigError(
            f"group is {group!r}. Give the data-parallel process group or device mesh that this "
            "process belongs to."
        )
    rank, ranks = 0, 1
    for axis, name in enumerate(group.mesh_dim_names or [""] * group.ndim):
        if name not in _MODEL_AXES:
            rank, ranks = rank * group.size(axis) + coordinates[axis], ranks * group.size(axis)
    return rank, ranks


def trainers_share() -> tuple[int, int] | None:
    """The data-parallel rank and number of ranks, if a trainer has laid out the processes."""
    if (trainer := lightning.trainer()) is not None:
        share = trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
        return share["rank"], share["num_replicas"]
    if not (dist.is_available() and dist.is_initialized()):
        return None
    # Megatron-LM is what splits a model into a pipeline for Accelerate.
    if (megatron := sys.modules.get("megatron.core.parallel_state")) and megatron.is_initialized():
        return megatron.get_data_parallel_rank(), megatron.get_data_parallel_world_size()
    if (mesh := getattr(accelerate.state(), "ds_device_mesh", None)) is not None:
        size = mesh.size()  # DeepSpeed's mesh holds the ranks of one model.
        return dist.get_rank() // size, dist.get_world_size() // size
    if (mesh := getattr(accelerate.state(), "device_mesh", None)) is not None:
        return share_in(mesh)
    # Fabric never calls us, but the mesh of its ModelParallelStrategy names its groups.
    for group in reversed(dist.distributed_c10d._world.pg_map):
        if group.group_desc == "mesh_data_parallel":
            return share_in(group)
    return None
