"""The recycled memory in which batches are made is pinned where it lies, once.

torch doesn't know when a copy from such memory has ended. So a batch is held until then.
"""

import contextlib
import threading
import weakref
from collections.abc import Iterator

import numpy as np
import torch

from streamdata.batch.buffer_pool import recycled_at
from streamdata.storage.process import PerProcess

_PORTABLE = 1  # for all GPUs
_LOCK = PerProcess(threading.RLock)
_pinned: dict[int, weakref.finalize] = {}  # what unpins each, by its address
_is_refused = False


@contextlib.contextmanager
def copying() -> Iterator[None]:
    """For as long as a GPU reads memory from `pinned`."""
    with _LOCK.value:
        yield


def pinned(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself if it lies in recycled memory, and else a pinned copy."""
    memory = recycled_at(tensor.data_ptr())
    return tensor if memory is not None and _pin(memory) else tensor.pin_memory()


def _pin(memory: np.ndarray) -> bool:
    global _is_refused
    address = memory.ctypes.data
    if address not in _pinned and not _is_refused:
        if int(torch.cuda.cudart().cudaHostRegister(address, len(memory), _PORTABLE)):
            _is_refused = True
            with contextlib.suppress(RuntimeError):  # Else the user's next kernel gets the error.
                torch.ones(1, device="cuda")
        else:
            _pinned[address] = weakref.finalize(memory, _unregister, address)
            _pinned[address].atexit = False
    return address in _pinned


def _unregister(address: int) -> None:
    del _pinned[address]
    torch.cuda.cudart().cudaHostUnregister(address)


def unpin(memory: np.ndarray) -> None:
    """Before its pages are replaced, or the GPU would go on reading the old ones."""
    if undo := _pinned.get(memory.ctypes.data):
        undo()


def before_fork() -> None:
    """Waits for a running copy, and unpins all: a child may not get pinned pages."""
    _LOCK.value.acquire()
    for undo in list(_pinned.values()):
        undo()


def after_fork() -> None:
    _LOCK.value.release()
