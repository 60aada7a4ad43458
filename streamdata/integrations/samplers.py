"""The parts of a DataLoader that trainers reach for, to set the epoch and to resume."""

import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from torch.utils.data import DistributedSampler

from streamdata.integrations import lightning
from streamdata.integrations.callers import caller


def reads_ahead() -> bool:
    """Is the caller a wrapper that holds one batch more than its user has received?"""
    in_ray = caller("ray.train.torch.train_loop_utils")
    return type(in_ray).__name__ == "_WrappedDataLoader" or lightning.reads_ahead()


class EpochSampler(DistributedSampler[int]):
    """Where trainers look for `set_epoch`. Its class tells them that ranks have their shares."""

    def __init__(self, front: Any) -> None:
        self._front = front

    def __len__(self) -> int:
        return len(self._front)

    def set_epoch(self, epoch: int) -> None:
        if lightning.fabric_sets_epoch():
            return
        # A Loader uses its stream's sampler, but has steps of its own.
        loader = getattr(lightning.trainer(), "train_dataloader", None)
        is_loaders = getattr(loader, "__dict__", {}).get("sampler") is self
        lightning.set_epoch(loader if is_loaders else self._front, epoch)


class Steps:
    """A Loader's `batch_sampler` and `dataset`, for Accelerate's `skip_first_batches`.

    That builds a DataLoader over them, which asks for the remaining steps in order. The first of
    those starts a pass, so nothing before it is read.
    """

    def __init__(self, loader: Any) -> None:
        self._loader, self._next_step = loader, -1
        self._batches: Iterator[Any] = iter(())

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[list[int]]:
        return ([step] for step in range(len(self)))

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __getitems__(self, steps: Sequence[int]) -> Any:
        (step,), loader = steps, self._loader
        if step != self._next_step:
            _check_trainers_step(loader.epoch + step / len(loader))
            # After `batched` and the like, only reading tells where a step begins.
            unread = step if loader._chain.is_one_for_one else 0
            loader._progress.ask(loader.epoch, unread)
            self._batches = itertools.islice(loader, step - unread, None)
        self._next_step = step + 1
        return next(self._batches)


def _check_trainers_step(epochs: float) -> None:
    """Hugging Face's Trainer saves no loader's state, but works its place out from its steps."""
    trainer = caller("transformers.trainer")
    if trainer is not None and not math.isclose(trainer.state.epoch, epochs):
        warnings.warn(
            f"The checkpoint was saved after {trainer.state.epoch:g} epochs, but the Trainer "
            f"resumes after {epochs:g}, so data will be repeated or missed. Resume on as many "
            "ranks as before.",
            stacklevel=2,
        )
