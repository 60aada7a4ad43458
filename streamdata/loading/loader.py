"""A WebLoader that knows its length and its place."""

import warnings
from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any, Literal, Self

import torch
import webdataset
from torch.utils.data import DataLoader

from streamdata.errors import ConfigError
from streamdata.integrations import lightning
from streamdata.integrations.samplers import Steps
from streamdata.integrations.webloader import CACHES, ENDLESS, Chain
from streamdata.loading.device_transfer import DeviceTransfer
from streamdata.loading.feed import Feeder
from streamdata.loading.position import Course
from streamdata.loading.resumable import Resumable
from streamdata.loading.stream import Stream
from streamdata.loading.workers.automatic import AUTO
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
    "glitches",
    "frames_decoded",
    "requests",
    "retries",
    "hedges",
    "bytes_fetched",
    "cache_bytes",
)


class _NoLengthError(ConfigError, TypeError):
    """`list`, tqdm and trainers take a TypeError to mean that there is no length."""


class Loader(Resumable, webdataset.WebLoader):
    """A `wds.WebLoader` over a `Stream`, with a length, epochs, and a state to resume from.

    Each pass is a new epoch, but taking one batch to look at it is no pass. Once you call
    `set_epoch`, a `break` is followed by the same epoch again. The loader shares its place with
    its stream, and with the copies that `map` and the like return.

        loader = sd.Loader(stream, device="cuda", dtypes={"faces": "float32"})

    Args:
        stream: The batches to serve.
        num_workers: Processes that read and assemble. By default they are forked, as many as the
            cores call for, and their number changes no batch. With 0, threads of this one do it.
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
        num_workers: int | Literal["auto"] = "auto",
        pin_memory: bool = False,
        device: str | torch.device | None = None,
        dtypes: Mapping[str, str | torch.dtype] | None = None,
        **worker_options: Any,
    ) -> None:
        if not isinstance(stream, Stream):
            raise ConfigError(f"sd.Loader takes an sd.Stream, not a {type(stream).__name__}.")
        if num_workers != AUTO:
            if not isinstance(num_workers, Integral) or num_workers < 0:
                raise ConfigError(
                    f"num_workers is {num_workers!r}, but must be 0 or more, or 'auto'."
                )
            num_workers = int(num_workers)
        options = {name: value for name, value in worker_options.items() if value is not None}
        for name in options.keys() - set(_WORKER_OPTIONS):
            raise ConfigError(
                f"sd.Loader has no option {name!r}. The config decides batches and their order; "
                f"for workers there are {', '.join(_WORKER_OPTIONS)}."
            )
        transfer = DeviceTransfer(device, pin_memory, dtypes)
        self._feeder = Feeder(stream, num_workers, transfer, options)
        self._stream, self._progress = stream, stream._progress
        self.sampler = stream.sampler  # Fabric's and Ray's wrappers copy only attributes.
        webdataset.DataPipeline.__init__(self, self._feeder)

    @property
    def __class__(self) -> type:
        """Fabric takes only a DataLoader, which other trainers would take apart and rebuild."""
        return DataLoader if lightning.fabric_checks_loader() else type(self)

    @__class__.setter
    def __class__(self, kind: type) -> None:  # `with_length` does this.
        vars(object)["__class__"].__set__(self, kind)

    @property
    def _chain(self) -> Chain:
        """What the inherited methods have asked for."""
        epochs, limit = self.repetitions, self.nsamples
        if epochs == 1 or limit <= 0:
            limit = None
        elif epochs != ENDLESS and limit >= epochs * self._stream._epoch_length(Place(0)):
            limit = None  # `repeat(epochs, limit)` runs out of epochs first.
        return Chain(tuple(self.pipeline[1:]), epochs, limit)

    @property
    def _course(self) -> Course:
        return self._feeder.course(self._chain)

    def __iter__(self) -> Iterator[Any]:
        """One pass. A second one inside the loop, to peek at a batch, doesn't disturb it."""
        chain, ranks = self._chain, self._stream._world_size
        if chain.uncountable not in (None, "rsample") and chain.epochs != ENDLESS and ranks > 1:
            warnings.warn(
                f"After {chain.uncountable}, ranks take unequal numbers of steps, and training "
                "hangs. Add with_epoch(n), or choose samples and batches with the config.",
                stacklevel=2,
            )
        return self._feeder.run(chain)

    def iterator(self) -> Iterator[Any]:
        """One pass, as `iter(loader)` gives."""
        return iter(self)

    def iterator1(self) -> Iterator[Any]:
        """One epoch, whatever `with_epoch` or `repeat` say."""
        return self._feeder.run(self._chain._replace(epochs=1, limit=None))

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
        return self._stream._length(self._course)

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
        course = self._course
        return course.epoch(self._progress.current(course))

    @property
    def batch_sampler(self) -> Steps:
        """What Accelerate's `skip_first_batches` reads the remaining steps from."""
        return Steps(self)

    dataset = batch_sampler

    def report(self) -> dict[str, float]:
        """Totals so far: counts, and `seconds_*` summed over threads and workers."""
        totals = self._feeder.report.copy()  # Another thread may be adding to it.
        counts = {name: int(totals.get(name, 0)) for name in _COUNTS}
        counts["bytes_preloaded"] = self._stream._pipeline.bytes_preloaded
        return counts | {name: totals[name] for name in sorted(totals) if name not in counts}
