"""A Loader's worker processes, which are kept from pass to pass while they are sound."""

import gc
import pickle
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any, cast

import torch
from torch.utils.data import DataLoader, IterableDataset

from streamdata import rng
from streamdata.integrations.dataloader import stop_workers, workers_are_alive
from streamdata.loading.stalls import Watch
from streamdata.loading.workers import automatic
from streamdata.loading.workers.arena import Call
from streamdata.loading.workers.shared_memory import SharedValue
from streamdata.storage.process import PerProcess

# From an assignment to the calling worker's batches, but for so many first ones.
Serve = Callable[[Any, int], Iterator[Any]]
_Workers = tuple[DataLoader[Any], Iterator[Any]]


class NeedsTheParent(RuntimeError):
    """A batch can't be made in a worker, or can't leave it."""


class _Turns(IterableDataset[Any]):
    """What each worker iterates: its turns in the pass that the parent has assigned."""

    def __init__(self, serve: Serve, assignment: Any, is_automatic: bool) -> None:
        self._serve, self.assignment = serve, SharedValue(assignment)
        self._is_automatic, self._has_begun = is_automatic, False

    def __iter__(self) -> Iterator[Any]:
        if not self._has_begun:
            self._has_begun = True
            gc.freeze()  # Else collections walk, and so copy, all of the parent's objects.
            if self._is_automatic:
                automatic.give_way()
        try:
            yield from map(_pickled, self._serve(self.assignment.get(), 0))
        except Exception as error:
            if self._is_automatic and "CUDA in forked subprocess" in str(error):
                raise NeedsTheParent(error) from error
            raise


def _pickled(served: Any) -> Call:
    """A DataLoader would pickle it in a thread, where an error would hang the loop."""
    try:
        return Call(pickle.loads, bytes(ForkingPickler.dumps(served)))
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise NeedsTheParent(
            f"A batch can't leave its worker: {error}. Serve plain values, or set num_workers=0."
        ) from None


def unchanged(served: Any) -> Any:
    return served


def _awaited(worker: int, workers: int) -> str:
    return (
        f"worker {worker} of {workers}. Unless that gives a reason of its own, it is still "
        "starting, or is held up by the system or in native code"
    )


class WorkerPool:
    """Each running pass has a DataLoader to itself, and leaves it for the next.

    If it `is_automatic`, this process takes over for good where workers can't serve.
    """

    def __init__(self, serve: Serve, options: Mapping[str, Any], is_automatic: bool) -> None:
        self._serve, self._options, self._is_automatic = serve, options, is_automatic
        self._idle: PerProcess[list[_Workers]] = PerProcess(list)
        self._has_taken_over = False

    def serve(self, assignment: Any, workers: int) -> Iterator[Any]:
        """This rank's batches, in order."""
        if workers and not self._has_taken_over:
            return self._from_workers(assignment, workers)
        return self._serve(assignment, 0)

    def _from_workers(self, assignment: Any, workers: int) -> Iterator[Any]:
        loader, batches = self._reused(assignment, workers) or self._started(assignment, workers)
        taken = 0
        try:
            with Watch(lambda: _awaited(taken % workers, workers)) as watch:
                for batch in batches:
                    watch.pause()
                    yield batch
                    del batch  # Its memory can serve the next.
                    taken += 1
                    watch.resume()
        except GeneratorExit:  # a break
            pass
        except BaseException as error:
            stop_workers(batches)
            if not (self._is_automatic and isinstance(error, NeedsTheParent)):
                raise
            self._has_taken_over = True
            yield from self._serve(assignment, taken)
            return
        if loader.persistent_workers:
            self._idle.value[:] = [(loader, batches)]
        else:
            stop_workers(batches)

    def _started(self, assignment: Any, workers: int) -> _Workers:
        # It seeds the workers' global generators, for the functions that draw from those.
        seed = rng.root(torch.initial_seed(), repr(assignment))
        loader: DataLoader[Any] = DataLoader(
            _Turns(self._serve, assignment, self._is_automatic),
            batch_size=None,
            num_workers=workers,
            collate_fn=unchanged,
            generator=torch.Generator().manual_seed(int(seed)),  # The global one is the model's.
            **{"persistent_workers": True, **self._options},
        )
        return loader, iter(loader)

    def _reused(self, assignment: Any, workers: int) -> _Workers | None:
        """The workers of an earlier pass, unless Ctrl-C or a kill has ended one since."""
        try:
            loader, batches = self._idle.value.pop()
        except IndexError:
            return None
        try:
            if loader.num_workers == workers and workers_are_alive(batches):
                cast(_Turns, loader.dataset).assignment.set(assignment)
                return loader, iter(loader)
        except RuntimeError:  # One was still on its way out.
            pass
        stop_workers(batches)
        return None

    def close(self) -> None:
        """Ends the workers that wait for a pass."""
        self._idle.value.clear()
