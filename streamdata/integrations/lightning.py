"""Keeping in step with Lightning's Trainer and with Fabric."""

from typing import Any

from streamdata.integrations.callers import asked_by, caller


def _in_trainer(module: str) -> Any:
    return caller(f"lightning.pytorch.{module}", f"pytorch_lightning.{module}")


def trainer() -> Any:
    """The Trainer that is running, or None."""
    return _in_trainer("trainer.trainer")


def is_saving() -> bool:
    """Is the Trainer asking for the state, to put it in a checkpoint?"""
    return _in_trainer("utilities.combined_loader") is not None


def epoch_being_fetched() -> int | None:
    """The Trainer's epoch, if it is fetching a batch to train on."""
    running = trainer() if _in_trainer("loops.fetchers") is not None else None
    if running is None or not running.training:
        return None
    return running.fit_loop.epoch_progress.current.processed


def reads_ahead() -> bool:
    """Is the Trainer taking a batch ahead of its steps, as it does if a loader has no length?"""
    fetcher = _in_trainer("loops.fetchers")
    return getattr(fetcher, "prefetch_batches", 0) > 0 and fetcher.length is None


def fabric_checks_loader() -> bool:
    """Is Fabric making sure that what it sets up is a DataLoader?"""
    return asked_by() in ("lightning.fabric.fabric", "lightning_fabric.fabric")


def fabric_sets_epoch() -> bool:
    """Fabric sets the number of its own passes, which counts peeks and knows of no resume."""
    wrapper = caller("lightning.fabric.wrappers", "lightning_fabric.wrappers")
    return type(wrapper).__name__ == "_FabricDataLoader"


def set_epoch(front: Any, epoch: int) -> None:
    """Set the epoch of a Stream, Loader or BatchSampler. If the Trainer resumes, go on with it."""
    running = trainer()
    if running is None or not (running.training and running.fit_loop.restarting):
        front._progress.ask(epoch)
        return
    # Once `estimated_stepping_batches` is read, Lightning sets up its loaders before it opens the
    # checkpoint, and never comes back to give them their states. So we ask for them here.
    loop = running.fit_loop
    loop._load_combined_loader_states()
    front._progress.ask(epoch)
    if loop.epoch_progress.current.started != epoch + 1 or len(loop._combined_loader.flattened) > 1:
        return  # A new epoch begins; or of several loaders, the shorter ones go round.
    if running.num_training_batches == float("inf"):
        return  # It doesn't count on a length.
    # Lightning ends an epoch when its count reaches the length, so that count must fit what is
    # left. On other ranks, it doesn't.
    count = loop.epoch_loop.batch_progress.current
    failed = count.ready > count.processed
    shift = front._rejoin(count.processed, failed) - count.processed
    for name in ("ready", "started", "processed", "completed"):
        setattr(count, name, getattr(count, name) + shift)
