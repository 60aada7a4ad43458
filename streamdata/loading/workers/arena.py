"""How batches get from workers to their parent: written once, into recycled shared memory.

The arena is one sparse file of slots. A worker owns the slots that it has locked, until it exits.
A slot's state says whether the parent may still be looking at it:

    FREE --the worker sends it--> SENT --the parent gets it--> HELD --its last view dies--> FREE

A slot that is HELD when the parent forks becomes the parent's private memory, and is FREE at once.
"""

import contextlib
import fcntl
import math
import multiprocessing
import os
import threading
import uuid
import weakref
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from streamdata.batch.buffer_pool import SMALL_BYTES, capacity_for, lend
from streamdata.dtypes import to_numpy, to_tensor
from streamdata.loading import pinning
from streamdata.loading.workers.shared_memory import SharedFile, spawning
from streamdata.storage.maps import give_up_pages, make_private, map_descriptor
from streamdata.storage.process import PerProcess

FREE, SENT, HELD = range(3)
_SLOTS = 2048
_SLOT_BYTES = 1 << 32
_HOARD = 32  # While a user holds more slots than this, those that come back give up their pages.

_ARENAS: weakref.WeakValueDictionary[str, "Arena"] = weakref.WeakValueDictionary()
_PARENT_LOCK = PerProcess(threading.RLock)  # Reentrant, as the garbage collector returns slots.


class Arena:
    def __init__(self, file: SharedFile | None = None, token: str | None = None) -> None:
        self._file, self._token = file or SharedFile(), token or uuid.uuid4().hex
        # For each slot: its state, the most bytes that it has held, and whether its worker uses it.
        size = 3 * _SLOTS * 8
        if file is None:
            os.ftruncate(self._file.fd, size)
        table = map_descriptor(self._file.fd, size, writable=True).view(np.int64)
        self._states, self._capacities, self._in_use = table.reshape(3, _SLOTS)
        self._maps: dict[int, np.ndarray] = {}
        self._held: dict[int, tuple[np.ndarray, int]] = {}  # in the parent: a slot's map and size
        self._pid = 0
        _ARENAS[self._token] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return Arena, (self._file, self._token) if spawning() else ()

    def _memory(self, slot: int) -> np.ndarray:
        size = int(self._capacities[slot])
        if len(self._maps.get(slot, ())) < size:
            self._maps[slot] = map_descriptor(
                self._file.fd, size, offset=_offset(slot), writable=True
            )
        return self._maps[slot]

    # In a worker

    def enter(self) -> "Arena":
        """Call in a worker before its threads allocate."""
        if self._pid != os.getpid():
            self._pid, self._lock = os.getpid(), threading.Lock()
            self._owned: set[int] = set()
            self._unsent: dict[int, int] = {}  # slots that are in use here, by their address
            threading.Thread(target=_exit_with_parent, name="streamdata-watch", daemon=True).start()
        return self

    def __call__(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if SMALL_BYTES <= size <= _SLOT_BYTES:
            with self._lock, contextlib.suppress(OSError):  # Without a slot it goes by pipe.
                if (slot := self._take(size)) is not None:
                    return self._lend(slot, size).view(dtype).reshape(shape)
        return np.empty(shape, dtype)

    def _lend(self, slot: int, size: int) -> np.ndarray:
        memory, in_use, unsent, pid = self._memory(slot), self._in_use, self._unsent, os.getpid()

        def returned() -> None:
            if os.getpid() == pid:
                unsent.pop(memory.ctypes.data, None)
                in_use[slot] = False

        in_use[slot], unsent[memory.ctypes.data] = True, slot
        return lend(memory, size, returned)

    def _take(self, size: int) -> int | None:
        capacities = self._capacities
        fitting = np.flatnonzero((capacities >= size) & (capacities <= 8 * size))
        candidates = sorted(fitting.tolist(), key=lambda s: (s not in self._owned, capacities[s]))
        for slot in candidates:
            if self._claim(slot) and not self._in_use[slot] and self._states[slot] == FREE:
                return slot
        for slot in map(int, np.flatnonzero(capacities == 0)):
            if self._claim(slot) and not capacities[slot]:
                # Writing its last byte grows the file, and unlike truncating never shrinks it.
                os.pwrite(self._file.fd, b"\0", _offset(slot) + capacity_for(size) - 1)
                capacities[slot] = capacity_for(size)
                return slot
        return None

    def _claim(self, slot: int) -> bool:
        if slot not in self._owned:
            try:
                fcntl.lockf(self._file.fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, slot)
            except OSError:
                return False
            self._owned.add(slot)
            self._in_use[slot] = False
            if self._states[slot] == SENT:  # Its last owner is gone, and so is the queue.
                self._states[slot] = FREE
        return True

    def pack(self, value: Any) -> Any:
        """What to pickle in place of a tensor: its place in a slot, or else its bytes."""
        if not (isinstance(value, torch.Tensor) and value.is_cpu) or value.requires_grad:
            return value
        try:
            array = to_numpy(value)
        except (TypeError, RuntimeError):  # It has no NumPy form, so torch must send it.
            return value
        if array.nbytes < SMALL_BYTES:
            return Call(to_tensor, array)
        # A slot is sent once. What lies elsewhere, or is sent again, is copied into a new one.
        slot = self._unsent.pop(array.ctypes.data, None) if array.flags.c_contiguous else None
        if slot is None:
            copy = self(array.shape, array.dtype)
            if (slot := self._unsent.pop(copy.ctypes.data, None)) is None:
                return Call(to_tensor, array)
            copy[...] = array
        self._states[slot] = SENT
        return Call(_receive, self._token, slot, array.shape, array.dtype)

    # In the parent

    def receive(self, slot: int, shape: tuple[int, ...], dtype: np.dtype) -> torch.Tensor:
        memory, size = self._memory(slot), math.prod(shape) * dtype.itemsize
        states, in_use, held, pid = self._states, self._in_use, self._held, os.getpid()
        states[slot], held[slot] = HELD, (memory, size)

        def returned() -> None:
            with _PARENT_LOCK.value:
                if os.getpid() == pid and slot in held and held[slot][0] is memory:
                    if len(held) > _HOARD and not in_use[slot]:
                        pinning.unpin(memory)
                        give_up_pages(memory)
                    del held[slot]
                    states[slot] = FREE

        return to_tensor(lend(memory, size, returned).view(dtype).reshape(shape))

    def make_held_private(self) -> None:
        """A forked process may keep a batch after the parent has dropped it, or write into it."""
        with _PARENT_LOCK.value:
            while self._held:
                slot, (memory, size) = self._held.popitem()
                self._maps.pop(slot, None)
                make_private(memory, size, self._file.fd, _offset(slot))
                if not self._in_use[slot] and len(self._held) > _HOARD:
                    give_up_pages(self._memory(slot))
                self._states[slot] = FREE


def _before_fork() -> None:
    pinning.before_fork()
    for arena in list(_ARENAS.values()):
        arena.make_held_private()


os.register_at_fork(before=_before_fork, after_in_parent=pinning.after_fork)


def _offset(slot: int) -> int:
    return (slot + 1) * _SLOT_BYTES


def _exit_with_parent() -> None:
    """A killed parent's worker would wait for ever on its full pipe, and keep the arena alive."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _receive(token: str, slot: int, shape: tuple[int, ...], dtype: np.dtype) -> torch.Tensor:
    return _ARENAS[token].receive(slot, shape, dtype)


class Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class SharedMemoryBatch(dict[str, Any]):
    """A batch inside a worker. It reaches the parent as a plain dict."""

    arena: Arena


def _send(batch_to_send: SharedMemoryBatch) -> tuple[Any, ...]:
    packed: dict[Any, Any] = {}  # A tensor under several keys arrives as one.
    contents = {}
    for key, value in batch_to_send.items():
        if isinstance(value, torch.Tensor):
            view = value.data_ptr(), value.shape, value.stride(), value.dtype
            if view not in packed:
                packed[view] = batch_to_send.arena.pack(value)
            value = packed[view]
        contents[key] = value
    return dict, (contents,)


ForkingPickler.register(SharedMemoryBatch, _send)
