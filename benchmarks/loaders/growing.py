"""Writing and checking a pack of very many tiny samples, where the index is all the cost."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import streamdata as sd
from benchmarks import usage
from benchmarks.loaders import Work
from streamdata.packs.integrity.verifying import verify
from streamdata.packs.writing import index_files

_SCHEMA = {"x": sd.Array("uint8")}


def _make(number: int) -> sd.Sample:
    return sd.Sample(f"speaker{number // 100}/clip{number}", {"x": [1]}, meta={"number": number})


def grow(samples: int, part_rows: int, out: str) -> Work:
    """The seconds and the peak of memory of each step, and the seconds to the first shard."""
    index_files.PART_ROWS, facts, pack = part_rows, dict[str, float](), Path(out, "pack")

    def listing() -> Iterator[int]:
        began = time.perf_counter()
        for number in range(samples):
            if (
                number % 32 == 0
                and "first shard" not in facts
                and any(pack.glob("shard-*/index.json"))
            ):
                facts["first shard"] = time.perf_counter() - began
            yield number

    steps = {
        "build": lambda: sd.build(listing(), _make, _SCHEMA, pack, progress=False),
        "append": lambda: sd.build([samples], _make, _SCHEMA, pack, append=True, progress=False),
        "verify": lambda: verify(pack),
        "merge": lambda: sd.merge([pack], Path(out, "merged"), progress=False),
    }
    for name, step in steps.items():
        began = time.perf_counter()
        with usage.watching_memory(os.getpid()) as memory:
            step()
        facts |= {f"{name} seconds": time.perf_counter() - began, f"{name} memory": max(memory)}
    yield samples
    yield facts
