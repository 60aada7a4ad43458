"""A WebLoader that knows its length and its place."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Self

import torch
import webdataset
from torch.utils.data import IterableDataset

from streamdata.errors import ConfigError
from streamdata.loading.chain import CACHES, ENDLESS, Chain
from streamdata.loading.device_transfer import DeviceTransfer
from streamdata.loading.feed import Feeder
from streamdata.loading.frameworks import accelerate, lightning
from streamdata.loading.frameworks.samplers import FirstLength, Steps, StepSampler
from streamdata.loading.passes import Pass
from streamdata.loading.progress import Progress
from streamdata.loading.runner import Tensors
from streamdata.loading.stream import Stream
from streamdata.loading.workers.pool import unchanged
from streamdata.planning.state import Place

_WORKER_OPTIONS = (
    "multiprocessing_context",
    "persistent_workers",
    "prefetch_factor",
    "timeout",
    "worker_init_fn",
)
_COUNTS = (
    "batches",
    "frames",
    "damaged",
    "requests",
    "retries",
    "hedges",
    "bytes_fetched",
    "cache_bytes",
)


class _NoLengthError(ConfigError, TypeError):
    """`list`, tqdm and trainers take a TypeError to mean that there is no length."""


class _FirstStep(IterableDataset[Tensors]):
    """What stands first in a Loader's `pipeline`, where a WebLoader has its DataLoader."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def __iter__(self) -> Iterator[Tensors]:
        return self._progress.run(Chain((), 1, None))

    def close(self) -> None:
        self._progress.close()


class Loader(webdataset.WebLoader):
    """A `wds.WebLoader` over a `Stream`, with a length, epochs, and a state to resume from.

    After a full pass the next one is the next epoch; after a `break` it is the same one again.
    The copies that `map` and the like return share their place with the original.

        loader = sd.Loader(stream, device="cuda", dtypes={"faces": "float32"})

    Args:
        stream: The batches to serve.
        num_workers: Processes that read and assemble. With 0, threads of this one do.
        pin_memory: Whether to put batches in pinned memory, if there is a GPU.
        device: Where batches arrive. Each is copied while the one before it is in use.
        dtypes: A dtype for some of a batch's keys, applied after the copy to the device.
        **worker_options: `persistent_workers` (on by default), `prefetch_factor`,
            `multiprocessing_context`, `worker_init_fn` and `timeout`, as for a DataLoader.

    Raises:
        ConfigError: An option is unknown or wrong.
    """

    # With `dataset` and `batch_sampler`, what Accelerate's `skip_first_batches` looks for.
    collate_fn = staticmethod(unchanged)
    prefetch_factor = None

    def __init__(
        self,
        stream: Stream,
        *,
        num_workers: int = 0,
        pin_memory: bool = False,
        device: str | torch.device | None = None,
        dtypes: Mapping[str, str | torch.dtype] | None = None,
        **worker_options: Any,
    ) -> None:
        if not isinstance(stream, Stream):
            raise ConfigError(f"sd.Loader takes an sd.Stream, not a {type(stream).__name__}.")
        if num_workers < 0:
            raise ConfigError(f"num_workers is {num_workers}, but must be 0 or more.")
        options = {name: value for name, value in worker_options.items() if value is not None}
        for name in options.keys() - set(_WORKER_OPTIONS):
            raise ConfigError(
                f"sd.Loader has no option {name!r}. The config decides batches and their order; "
                f"for workers there are {', '.join(_WORKER_OPTIONS)}."
            )
        transfer = DeviceTransfer(device, pin_memory, dtypes)
        self._stream, self._feeder = stream, Feeder(stream, num_workers, transfer, options)
        self._progress, self._first_length = Progress(self._feeder), FirstLength()
        webdataset.DataPipeline.__init__(self, _FirstStep(self._progress))

    @property
    def _chain(self) -> Chain:
        """What the inherited methods have asked for."""
        epochs, limit = self.repetitions, self.nsamples
        if epochs == 1 or limit <= 0:
            limit = None
        elif epochs != ENDLESS and limit >= epochs * self._stream._length(Place(0), 1):
            limit = None  # `repeat(epochs, limit)` runs out of epochs first.
        return Chain(tuple(self.pipeline[1:]), epochs, limit)

    @property
    def _world_size(self) -> int:
        return self._stream._rank_info(guess=True).world_size

    def __iter__(self) -> Iterator[Any]:
        """One pass. A second one inside the loop, to peek at a batch, doesn't disturb it."""
        chain, world_size = self._chain, self._world_size
        if (
            chain.uncountable not in (None, "rsample")
            and chain.epochs != ENDLESS
            and world_size > 1
        ):
            warnings.warn(
                f"After {chain.uncountable}, ranks take unequal numbers of steps, and training "
                "hangs. Add with_epoch(n), or choose samples and batches with the config.",
                stacklevel=2,
            )
        copies = accelerate.copies_needed(world_size)
        return accelerate.with_copies(self._progress.run(chain), copies)

    def iterator(self) -> Iterator[Any]:
        """One pass, as `iter(loader)` gives."""
        return iter(self)

    def iterator1(self) -> Iterator[Any]:
        """One epoch, whatever `with_epoch` or `repeat` say."""
        return self._progress.run(self._chain._replace(epochs=1, limit=None))

    def __len__(self) -> int:
        """The steps of the running pass, or else of the next. They are the same on every rank.

        After a resume, the earlier steps count too.

        Raises:
            ConfigError: The number depends on the data, as after `select`. It is a TypeError too.
        """
        chain = self._chain
        if chain.uncountable and not chain.limit:
            raise _NoLengthError(
                f"After {chain.uncountable}, the number of steps isn't known beforehand. Add "
                "with_epoch(n), or choose samples and batches with the config."
            )
        return self._progress.length(chain) * accelerate.copies_needed(self._world_size)

    def with_epoch(self, nsamples: int = -1, nbatches: int = -1) -> Self:
        """Make each pass so many steps long, and let it go on where the last one stopped.

        `epoch` and `set_epoch` then count these passes. As in webdataset, this loader is changed.

        Args:
            nsamples: The steps of a pass. With neither argument, a pass never ends.
            nbatches: Another name for the same.
        """
        return super().with_epoch(nsamples, nbatches)

    def append(self, f: Any) -> None:
        """Add a step of webdataset's or your own to the end. `compose` and the rest call this.

        Args:
            f: A function from an iterator of batches to an iterator of results.
        """
        if isinstance(f, CACHES) and self._stream._pipeline.varies_by_epoch:
            raise ConfigError(
                "A cache would serve the first epoch for ever, but this config's epochs can "
                "differ. Leave it out, and keep the bytes at hand with the stream's cache=folder."
            )
        super().append(f)

    @property
    def epoch(self) -> int:
        """The epoch of the running or latest pass, or the one that was set or loaded since."""
        return self._stream.epoch

    def set_epoch(self, epoch: int, *, step: int = 0) -> None:
        """Choose where the next pass starts.

        Args:
            epoch: A whole number from 0. Naming that of a loaded state keeps its place.
            step: How many of the stream's batches the next pass leaves out, without reading them.
        """
        with self._first_length.watching(self, epoch), lightning.resuming(self._progress, epoch):
            self._stream.set_epoch(epoch, step=step)

    @property
    def sampler(self) -> StepSampler:
        """Where trainers look for `set_epoch`."""
        return StepSampler(self)

    batch_sampler = sampler

    @property
    def dataset(self) -> Steps:
        """What Accelerate's `skip_first_batches` reads the remaining steps from."""
        return Steps(self)

    def state_dict(self) -> dict[str, Any]:
        """A little JSON, the same on every rank, that counts the batches handed over so far.

        Raises:
            ConfigError: Batches are waiting in a later step, such as `shuffle`.
        """
        run = self._progress.current(self._chain)
        if run.waiting_in is not None:
            problem = (
                f"Batches may be waiting in {run.waiting_in}, so a state can't tell which you have "
                "received. Save after a whole epoch, or use the config, map and select instead."
            )
            if not lightning.is_saving():
                raise ConfigError(problem)
            # The model's weights are worth more than the loader's place.
            warnings.warn(f"{problem} This checkpoint will repeat some.", stacklevel=2)
            run.steps = run.steps if run.finished else 0  # So that the resume warns too.
        counts = run.number, run.steps
        as_the_stream = counts == (run.place.epoch, run.place.steps_taken)
        return self._stream._save(run.place, counts=None if as_the_stream else counts)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a saved state. Nothing before it is read again.

        Args:
            state: A Loader's or a Stream's `state_dict`, from any number of ranks and workers.

        Raises:
            ConfigError: It was saved for other samples or another config.
        """
        saved = self._stream._load(state)
        number, steps = saved.counts or (saved.epoch, saved.place.steps_taken)
        self._progress.load(Pass(number, saved.place, steps), self._chain)

    def report(self) -> dict[str, float]:
        """Totals so far: counts, and `seconds_*` summed over threads and workers."""
        totals = self._feeder.report.copy()  # Another thread may be adding to it.
        counts = {name: int(totals.get(name, 0)) for name in _COUNTS}
        return counts | {name: totals[name] for name in sorted(totals) if name not in counts}
