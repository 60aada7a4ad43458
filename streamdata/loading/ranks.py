"""A process's place in a run: its rank, and its share of the machine's cores."""

import os
import re
import warnings
from typing import NamedTuple

import torch.cuda
import torch.distributed

from streamdata.errors import ConfigError
from streamdata.integrations.parallelism import trainers_share
from streamdata.storage.process import usable_cores

_MOST_THREADS = 8  # Memory bandwidth and the GIL leave nothing to gain beyond this.
_MPI = (("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), ("PMI_RANK", "PMI_SIZE"))


class RankInfo(NamedTuple):
    rank: int
    world_size: int


class Launch(NamedTuple):
    """What torch.distributed or a launcher says of this process. It may not yet say the rank."""

    rank: int | None
    world_size: int
    unused_tasks: int = 0  # of a Slurm job that this process runs in, but not as one of them
    share: tuple[int, int] | None = None  # rank and world size, if a trainer counts them otherwise

    def with_arguments(self, rank: int | None, world_size: int | None, guess: bool) -> RankInfo:
        """The rank to serve. A `guess` is good for counting steps, which all ranks share."""
        if self.share is not None:
            return Launch(*self.share).with_arguments(rank, world_size, guess)
        if self.unused_tasks and world_size is None and not guess:
            warnings.warn(
                f"This Slurm job has {self.unused_tasks} tasks, but srun did not start this "
                "process, so it serves all the data. Start it with srun, or pass world_size=1.",
                stacklevel=2,
            )
        alone = world_size == 1
        world_size = self.world_size if world_size is None else world_size
        if rank is None:
            rank = 0 if alone else self.rank
        if rank is None and not guess:
            raise ConfigError(
                "The environment shows several processes, but not which of them this is. Begin "
                "the pass after torch.distributed.init_process_group, set RANK and WORLD_SIZE, or "
                "pass rank= and world_size=. For all the data in this process, pass world_size=1."
            )
        return checked_rank(rank or 0, world_size)


def checked_rank(rank: int, world_size: int) -> RankInfo:
    if not 0 <= rank < world_size:
        raise ConfigError(f"rank {rank} does not fit world_size {world_size}. Ranks count from 0.")
    return RankInfo(int(rank), int(world_size))


def _number(name: str) -> int | None:
    try:
        return int(os.environ[name]) if os.environ.get(name) else None
    except ValueError:
        raise ConfigError(f"{name} is {os.environ[name]!r}, but must be a whole number.") from None


def find_launch() -> Launch:
    """As things stand now: ask again for each pass, since a process group may start later."""
    return _find_process()._replace(share=trainers_share())


def _find_process() -> Launch:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return Launch(torch.distributed.get_rank(), torch.distributed.get_world_size())
    rank, world_size, local_rank = _number("RANK"), _number("WORLD_SIZE"), _number("LOCAL_RANK")
    if rank is not None:  # torchrun and Accelerate
        return Launch(rank, 1 if world_size is None else world_size)
    if world_size == 1:
        return Launch(0, 1)
    if world_size is not None and _number("NODE_RANK") == 0 and local_rank is not None:
        return Launch(local_rank, world_size)  # Lightning's own launcher, on the first machine
    slurm = _under_slurm()
    for launch in (*(_under_mpi(*names) for names in _MPI), slurm):
        if launch and launch.world_size > 1 and world_size in (None, launch.world_size):
            return launch
    if world_size is not None or (local_rank or 0) > 0:
        return Launch(None, world_size or 1)
    return Launch(0, 1, slurm.unused_tasks if slurm else 0)


def _under_mpi(rank: str, size: str) -> Launch | None:
    world_size = _number(size)
    return Launch(_number(rank), world_size) if world_size else None


def _under_slurm() -> Launch | None:
    tasks, task = (
        _number("SLURM_STEP_NUM_TASKS") or _number("SLURM_NTASKS"),
        _number("SLURM_PROCID"),
    )
    if not tasks:
        return None
    # A batch script or a shell sees the job's tasks too, but runs once.
    in_step = {"SLURM_STEP_ID", "SLURM_STEPID", "SLURM_STEP_NUM_TASKS"} & os.environ.keys()
    in_script = "SLURM_JOB_ID" in os.environ and not in_step
    in_shell = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    if tasks > 1 and not task and (in_script or in_shell):
        return Launch(0, 1, unused_tasks=tasks)
    return Launch(task, tasks)


def own_cores(launch: Launch) -> int:
    """The usable cores, shared among all the ranks on this machine."""
    cores, local_ranks = usable_cores(), _local_ranks(launch.world_size)
    # Slurm may have bound this rank to its share already, so divide the job's cores, not ours.
    return max(min(cores, (_number("SLURM_CPUS_ON_NODE") or cores) // local_ranks), 1)


def default_threads(workers: int, launch: Launch) -> int:
    return min(max(own_cores(launch) // workers, 1), _MOST_THREADS)


def _local_ranks(world_size: int) -> int:
    for name in ("LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"):
        if count := _number(name):
            return max(count, 1)
    if world_size == (_number("SLURM_STEP_NUM_TASKS") or _number("SLURM_NTASKS")):
        for name in ("SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE", "SLURM_TASKS_PER_NODE"):
            if counts := re.findall(r"(?:^|,)(\d+)", os.environ.get(name, "")):  # as in 4(x2),3
                return max(1, *map(int, counts))
        return -(-world_size // (_number("SLURM_NNODES") or 1))
    # Lightning's launcher doesn't say. It starts a rank for each GPU.
    return max(min(world_size, torch.cuda.device_count() or world_size), 1) if world_size > 1 else 1
