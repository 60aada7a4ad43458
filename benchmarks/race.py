"""Running contenders side by side: a warm-up each, then interleaved rounds."""

import contextlib
import math
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from benchmarks import usage
from benchmarks.contender import CannotRun, Contender, Process, Round


@dataclass
class Score:
    """The warm-up gives memory and the first batch, since watching memory costs time."""

    variant: Mapping[str, Any]
    warm_up: Round
    memory: float  # the peak, in bytes above the imports
    rounds: list[Round] = field(default_factory=list)

    @property
    def timed(self) -> list[Round]:
        return self.rounds or [self.warm_up]

    @property
    def rates(self) -> list[float]:
        return [one.amount / one.seconds for one in self.timed]

    @property
    def rate(self) -> float:
        """Over all rounds, since work on a batch may begin in one and end in the next."""
        return sum(one.amount for one in self.timed) / sum(one.seconds for one in self.timed)

    @property
    def cpu(self) -> float:
        """Seconds for each unit of work."""
        return sum(one.cpu for one in self.timed) / sum(one.amount for one in self.timed)

    def fact(self, name: str) -> float:
        return statistics.median(one.facts[name] for one in self.timed)


@dataclass
class Race:
    scores: dict[str, Score] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def rate(self, *names: str) -> float:
        """The best of those that ran, or NaN."""
        rates = [self.scores[name].rate for name in names if name in self.scores]
        return max(rates, default=math.nan)

    def cpu(self, name: str) -> float:
        return self.scores[name].cpu if name in self.scores else math.nan

    def memory(self, name: str) -> float:
        return self.scores[name].memory if name in self.scores else math.nan

    def fact(self, name: str, fact: str) -> float:
        return self.scores[name].fact(fact) if name in self.scores else math.nan

    @contextlib.contextmanager
    def excusing(self, name: str) -> Iterator[None]:
        try:
            yield
        except CannotRun as reason:
            self.failures[name] = str(reason)
            self.scores.pop(name, None)


def race(contenders: Sequence[Contender], *, rounds: int, seconds: float) -> Race:
    """With no rounds, the warm-up is the measurement."""
    result, started, running = Race(), {}, {}
    with contextlib.ExitStack() as stack:
        for contender in contenders:
            with result.excusing(contender.name):
                contender.python()  # It may have to be installed.
        for contender in contenders:
            if contender.name not in result.failures:
                started[contender.name] = [
                    stack.enter_context(contextlib.closing(Process(contender, variant)))
                    for variant in contender.variants
                ]
        for name, processes in started.items():  # All imports end before any timing begins.
            with result.excusing(name):
                for process in processes:
                    process.receive()
        for name, processes in started.items():
            if name not in result.failures:
                print(f"  {name}", file=sys.stderr)
                with result.excusing(name):
                    running[name], result.scores[name] = _fastest(processes, seconds)
        for _ in range(rounds):
            for name, score in list(result.scores.items()):
                with result.excusing(name):
                    score.rounds.append(running[name].run(seconds))
    return result


def _fastest(processes: Sequence[Process], seconds: float) -> tuple[Process, Score]:
    tried = []
    for process in processes:
        with usage.watching_memory(process.pid) as samples:
            sliced = process.contender.round == "slice"
            warm_up = process.run(seconds * process.contender.settling if sliced else 0)
        trial = warm_up
        if len(processes) > 1 and process.contender.round == "epochs":
            trial = process.run(seconds / 3)
        pace = trial.amount / trial.seconds
        if sliced:  # Its start is paid once, so it doesn't count.
            pace = (trial.amount - trial.first_amount) / (trial.seconds - trial.first)
        tried.append((pace, process, Score(process.variant, warm_up, max(samples) - samples[0])))
    _, best, score = max(tried, key=lambda entry: entry[0])
    for process in processes:
        if process is not best:
            process.close()
    return best, score
