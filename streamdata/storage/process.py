"""State that must not cross into another process: locks, sockets, clients and counts."""

import contextlib
import math
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_holders: "weakref.WeakSet[PerProcess[Any]]" = weakref.WeakSet()
_inherited: list[object] = []


class PerProcess(Generic[T]):
    """Holds `make()` in `value`, and makes it anew after a fork or a trip through pickle."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self.value = make()
        _holders.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, (self._make,)


def _start_afresh() -> None:
    for holder in list(_holders):
        # Kept alive, because a client's finalizer would wait on threads that only the parent has.
        _inherited.append(holder.value)
        holder.value = holder._make()


os.register_at_fork(after_in_child=_start_afresh)


def usable_cores(cgroup: str = "/sys/fs/cgroup") -> int:
    """How many cores this process can keep busy, by its affinity and its container's CPU quota."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # v2, v1
        with contextlib.suppress(OSError, ValueError):  # no such cgroup, or no limit
            text = " ".join(Path(cgroup, name).read_text() for name in files)
            quota, period = map(int, text.split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores
