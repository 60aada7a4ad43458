"""What a process and its descendants use."""

import contextlib
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil


def over_tree(measure: Callable[[psutil.Process], float], pid: int | None = None) -> float:
    root, total = psutil.Process(pid), 0.0
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.Error, OSError):  # It has just ended.
            total += measure(process)
    return total


def cpu_seconds(process: psutil.Process) -> float:
    """Its own, and those of children that have ended."""
    return sum(process.cpu_times()[:4])


def rollup(process: psutil.Process, *names: str) -> float:
    """The sum of lines of Linux's memory summary, in bytes. Elsewhere, all private memory."""
    if sys.platform != "linux":
        return process.memory_full_info().uss
    text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    return 1024 * sum(map(int, re.findall(rf"^(?:{'|'.join(names)}): +(\d+)", text, re.M)))


def memory(process: psutil.Process) -> float:
    """Anonymous and shared bytes, each page split among its users. Mapped files don't count."""
    return rollup(process, "Pss_Anon", "Pss_Shmem")


def private_memory(process: psutil.Process) -> float:
    """All that it has written to, with what its imports take. This is quick to ask."""
    found = process.memory_info()
    return found.rss - getattr(found, "shared", 0)


@contextlib.contextmanager
def watching_memory(
    pid: int, memory: Callable[[psutil.Process], float] = memory
) -> Iterator[list[float]]:
    """Samples of a tree's memory, from before the block to its end."""
    samples, done = [over_tree(memory, pid)], threading.Event()

    def watch() -> None:
        cost = 0.0
        while not done.wait(max(0.02, 8 * cost)):
            began = time.thread_time()
            with contextlib.suppress(psutil.Error):
                samples.append(over_tree(memory, pid))
            cost = time.thread_time() - began

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()
    samples.append(over_tree(memory, pid))
