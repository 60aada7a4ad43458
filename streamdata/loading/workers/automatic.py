"""`num_workers="auto"`: how many workers a pass gets, and how they begin.

They are forked. So they start in milliseconds, need no `__main__` guard, and know lambdas and the
functions of a notebook.
"""

import contextlib
import multiprocessing
import os
import sys
from typing import Any

from streamdata.codecs import PictureCodec
from streamdata.config.batch_keys import is_opaque
from streamdata.loading.pipeline import Pipeline
from streamdata.stages import TargetFunction, Transform

AUTO = "auto"
_MOST_WORKERS = 8
_THREADS = 2  # of a worker, where there are cores to spare. Each then has the GIL most of the time.
_NICENESS = 10
_TINY_BYTES = 256 << 10


def worker_count(pipeline: Pipeline, cores: int, threads: int | None, in_runs: bool) -> int:
    """For a rank with so many cores. With `in_runs`, a second worker would change the order."""
    # Forking is not safe on macOS, and a daemon may have no children.
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 0
    if pipeline.joiner.is_light_up_to(_TINY_BYTES) and not pipeline.fetches:
        return 0  # Receiving such a batch takes as long as making it.
    count = cores // (threads or (1 if cores <= _THREADS else _THREADS))
    return 1 if in_runs or _would_fetch_twice(pipeline) else min(max(count, 1), _MOST_WORKERS)


def _would_fetch_twice(pipeline: Pipeline) -> bool:
    """Batches in stored order share their bytes. Only video is worth several workers even so."""
    codecs = (codec for table in pipeline.reader.groups.values() for codec in table.codecs)
    has_pictures = any(isinstance(codec, PictureCodec) for codec in codecs)
    return pipeline.fetches and not (pipeline.config.shuffle or has_pictures)


def worker_options(pipeline: Pipeline) -> dict[str, Any]:
    """A user's functions may go by what changes between epochs, so each pass forks them anew."""
    stages = [entry.stage for entry in pipeline.assembler.entries]
    runs_theirs = any(map(is_opaque, pipeline.corpus.stages))
    runs_theirs |= any(isinstance(stage, Transform | TargetFunction) for stage in stages)
    return {"multiprocessing_context": "fork", "persistent_workers": not runs_theirs}


def give_way() -> None:
    """In a worker: where it shares a core with the training step, the step comes first."""
    with contextlib.suppress(OSError):  # A sandbox may refuse.
        os.nice(max(_NICENESS - os.nice(0), 0))
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
