"""A Loader's worker processes, which are kept from pass to pass while they are sound."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import torch
from torch.utils.data import DataLoader, IterableDataset

from streamdata.integrations.dataloader import stop_workers, workers_are_alive
from streamdata.loading.stalls import Watch
from streamdata.loading.workers.shared_memory import SharedValue
from streamdata.storage.process import PerProcess

Serve = Callable[[Any], Iterator[Any]]  # from an assignment to the calling worker's batches
_Workers = tuple[DataLoader[Any], Iterator[Any]]


class _Turns(IterableDataset[Any]):
    """What each worker iterates: its turns in the pass that the parent has assigned."""

    def __init__(self, serve: Serve, assignment: Any) -> None:
        self._serve, self.assignment = serve, SharedValue(assignment)

    def __iter__(self) -> Iterator[Any]:
        return self._serve(self.assignment.get())


def unchanged(served: Any) -> Any:
    return served


def _awaited(worker: int, workers: int) -> str:
    return (
        f"worker {worker} of {workers}. Unless that gives a reason of its own, it is still "
        "starting, or is held up by the system or in native code"
    )


class WorkerPool:
    """Each running pass has a DataLoader to itself, and leaves it for the next."""

    def __init__(self, serve: Serve, workers: int, options: Mapping[str, Any]) -> None:
        self._serve, self._workers, self._options = serve, workers, options
        self._idle: PerProcess[list[_Workers]] = PerProcess(list)

    def serve(self, assignment: Any) -> Iterator[Any]:
        """This rank's batches, in order."""
        return self._from_workers(assignment) if self._workers else self._serve(assignment)

    def _from_workers(self, assignment: Any) -> Iterator[Any]:
        loader, batches = self._reused(assignment) or self._started(assignment)
        taken = 0
        try:
            with Watch(lambda: _awaited(taken % self._workers, self._workers)) as watch:
                for batch in batches:
                    watch.pause()
                    yield batch
                    del batch  # Its memory can serve the next.
                    taken += 1
                    watch.resume()
        except GeneratorExit:  # a break
            pass
        except BaseException:
            stop_workers(batches)
            raise
        if loader.persistent_workers:
            self._idle.value[:] = [(loader, batches)]

    def _started(self, assignment: Any) -> _Workers:
        loader: DataLoader[Any] = DataLoader(
            _Turns(self._serve, assignment),
            batch_size=None,
            num_workers=self._workers,
            collate_fn=unchanged,
            generator=torch.Generator(),  # The global one is the model's.
            **{"persistent_workers": True, **self._options},
        )
        return loader, iter(loader)

    def _reused(self, assignment: Any) -> _Workers | None:
        """The workers of an earlier pass, unless Ctrl-C or a kill has ended one since."""
        try:
            loader, batches = self._idle.value.pop()
        except IndexError:
            return None
        try:
            if workers_are_alive(batches):
                cast(_Turns, loader.dataset).assignment.set(assignment)
                return loader, iter(loader)
        except RuntimeError:  # One was still on its way out.
            pass
        stop_workers(batches)
        return None

    def close(self) -> None:
        """Ends the workers that wait for a pass."""
        self._idle.value.clear()
