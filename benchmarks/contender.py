"""A contender, and the process that runs it."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from benchmarks import usage

ROOT = Path(__file__).parent.parent
# An installed package has bytecode, so workers that are spawned don't compile it.
_PYTHON_SETTINGS = {"PYTHONDONTWRITEBYTECODE": ""}
_PATIENCE = 600  # seconds for one answer


class CannotRun(Exception):
    """Says why. The results then name the contender and give this reason."""


@dataclass(frozen=True)
class Contender:
    """`function` is "module:name" under `benchmarks.loaders`, and is given `options`.

    A round is whole `epochs`; or a `slice` of one long run, for those that take long over an
    epoch; or the first epoch of a `fresh` process. Of the `variants`, the fastest takes part.
    """

    name: str
    function: str
    options: Mapping[str, Any]
    variants: Sequence[Mapping[str, Any]] = ({},)
    round: Literal["epochs", "slice", "fresh"] = "epochs"
    environment: Mapping[str, str] = field(default_factory=dict)
    python: Callable[[], str] = lambda: sys.executable
    before: Callable[[], object] = lambda: None  # each round, untimed
    settling: float = 1  # lengthens the warm-up of slices, for buffers that are slow to fill


class Round(NamedTuple):
    amount: float
    seconds: float
    first: float  # seconds to the first batch
    first_amount: float
    facts: dict[str, float]
    cpu: float


class Process:
    """It is stopped between rounds, so it can neither read ahead nor disturb the others."""

    def __init__(self, contender: Contender, variant: Mapping[str, Any]) -> None:
        self.contender, self.variant = contender, variant
        options = json.dumps({**contender.options, **variant}, default=str)
        # -P keeps the current folder, which may hold another streamdata, off the path.
        command = [contender.python(), "-P", "-m", "benchmarks.child", contender.function, options]
        path = {"PYTHONPATH": str(ROOT)}
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._child = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **_PYTHON_SETTINGS, **path, **contender.environment},
            process_group=0,
        )
        self.pid = self._child.pid
        self._pipes: Any = self._child

    def receive(self) -> dict[str, Any]:
        for _ in range(_PATIENCE):
            if select.select([self._pipes.stdout], [], [], 1)[0]:
                if line := self._pipes.stdout.readline():
                    return json.loads(line)
                break
            if self._child.poll() is not None:  # Its workers may keep the pipe open.
                break
        else:
            raise CannotRun(f"no answer in {_PATIENCE} s")
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        print(*lines[-30:], sep="\n", file=sys.stderr)
        errors = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b", line)] or lines
        raise CannotRun(errors[-1][:300] if errors else "its process ended without a message")

    def run(self, seconds: float) -> Round:
        self.contender.before()
        fresh, whole = self.contender.round == "fresh", self.contender.round != "slice"
        order = {"seconds": 0 if fresh else seconds, "whole": whole, "fresh": fresh}
        before = self._cpu()
        self._signal(signal.SIGCONT)
        self._pipes.stdin.write(json.dumps(order).encode() + b"\n")
        answer, _ = self.receive(), self.receive()  # The second comes once a fork has ended.
        self._signal(signal.SIGSTOP)
        return Round(**answer, cpu=self._cpu() - before)

    def _cpu(self) -> float:
        return usage.over_tree(usage.cpu_seconds, self.pid)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def close(self) -> None:
        if self._log.closed:
            return
        self._signal(signal.SIGTERM)  # Python's resource tracker outlives this, and tidies up.
        self._signal(signal.SIGCONT)
        self._child.wait()
        self._pipes.stdin.close()
        self._pipes.stdout.close()
        self._log.close()
