"""Accelerate expects to shard and watch each loader, but ours are one rank's share already."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from streamdata.errors import ConfigError
from streamdata.integrations.callers import caller

_LOADERS = "accelerate.data_loader"
_ADVICE = (
    "Give Accelerate an sd.Loader itself, with no DataLoader around it. To a Hugging Face "
    "Trainer, return it from get_train_dataloader and get_eval_dataloader."
)


def state() -> Any:
    """The state of this process's Accelerator, or None if it has none."""
    module = sys.modules.get("accelerate.state")
    return module.AcceleratorState() if module and module.is_initialized() else None


def copies_needed() -> int:
    """If Accelerate keeps one batch in n, then n: offer each so often, and it keeps each once."""
    shard = caller(_LOADERS)
    if type(shard).__name__ != "BatchSamplerShard":
        return 1
    if shard.split_batches:
        raise ConfigError(f"Accelerate would split whole batches again. {_ADVICE}")
    return shard.num_processes


def refuse_sharing(world_size: int) -> None:
    """Accelerate reads an iterable dataset on rank 0 alone, or keeps one of its batches in n."""
    sharers = "DataLoaderDispatcher", "IterableDatasetShard"
    if world_size > 1 and type(caller(_LOADERS)).__name__ in sharers:
        raise ConfigError(
            f"Accelerate would share out one rank's batches again, and lose the rest. {_ADVICE}"
        )


class ActiveLoader:
    """What `Accelerator.accumulate` and `gather_for_metrics` read of the running loader."""

    end_of_dataloader = False
    remainder = 0  # No chunk is repeated to fill the last batch.


@contextlib.contextmanager
def active_loader() -> Iterator[ActiveLoader]:
    """Stands for a running pass, unless that runs in a loader which Accelerate has prepared."""
    loader = ActiveLoader()
    if state() is None or caller(_LOADERS) is not None:
        yield loader
        return
    gradient_state = sys.modules["accelerate.state"].GradientState
    gradient_state()._add_dataloader(loader)
    try:
        yield loader
    finally:
        gradient_state()._remove_dataloader(loader)
