"""The config's `stages`: their names, their order, and the rules that all of them keep."""

import copy
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from streamdata.batch.batch import Batch, Needed
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import BatchField
from streamdata.batch.requests import Margin, RowRequest
from streamdata.batch.running import RUNNING_STAGE, RunningStage
from streamdata.batch.stopwatch import Stopwatch
from streamdata.dtypes import to_numpy
from streamdata.errors import ConfigError, StreamDataError
from streamdata.stages.base import ChanceStage, Needs, Stage
from streamdata.stages.chance import Gate, Group, apply_to_chosen, flattened
from streamdata.stages.selection import Selection

T = TypeVar("T")


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("streamdata.")


def name_of(kind: type) -> str:
    """What a class of stages is called in files and overrides: `LogMel` is `log_mel`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", kind.__name__).lower()


def full_names(stages: Sequence[Stage]) -> list[str]:
    """Names with the keys that each stage reads, and a number from the second such on."""
    seen, names = Counter[str](), []
    for stage in stages:
        name = "_".join([name_of(type(stage)), *stage.sources().values()])
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return names


def short_names(stages: Sequence[Stage]) -> list[str]:
    """The plain name of each stage; or its full one, if the list has several of its kind."""
    plain = [name_of(type(stage)) for stage in stages]
    pairs = zip(plain, full_names(stages), strict=True)
    return [name if plain.count(name) == 1 else full for name, full in pairs]


@dataclass(frozen=True)
class Entry:
    """A stage in its place in the list."""

    stage: Stage
    name: str = ""  # as `preview` shows it
    draws_by: str = ""  # It keys the draws, which so stay the same when other stages come or go.
    label: str = ""  # what errors call it
    timer: str = "seconds_meta"
    is_listed: bool = False  # in the config's `stages`, rather than behind one of its other keys

    def prepared(self, selection: Selection) -> "Entry":
        try:
            prepared = self.stage.prepare(selection)
        except StreamDataError as error:
            raise type(error)(f"{self.label}: {error}" if self.label else str(error)) from None
        if prepared is None:
            return self
        return replace(self, stage=_with(self.stage, "prepared", prepared))

    def needs(self, chunks: Chunks) -> Needs:
        stopwatch = Stopwatch(defaultdict(float))
        return self._run(f"{self.draws_by} needs", stopwatch, self.stage.needs, chunks)

    def requests(self, chunks: Chunks) -> dict[str, RowRequest]:
        return {
            name: one for name, one in self.needs(chunks).items() if not isinstance(one, Margin)
        }

    def read_needs(self, batch: Batch) -> dict[str, Needed]:
        requests = self.requests(batch.chunks)
        return {name: Needed(request, batch.read(request)) for name, request in requests.items()}

    def apply(self, batch: Batch, needed: Mapping[str, Needed] | None = None) -> None:
        """`needed` is its `read_needs`, if those were read before the batch went to a device."""
        batch.read_needs = partial(self.read_needs, batch) if needed is None else lambda: needed
        try:
            if batch.draws is not None:
                batch.draws.append((self.name, self.run(self._describe, batch)))
            self.run(self._apply_checked if self.is_listed else self.stage.apply, batch)
        finally:
            batch.read_needs = dict  # Or the batch would refer to itself, and keep its memory.
        batch.stopwatch.lap(self.timer)

    def run(self, work: Callable[[Batch], T], batch: Batch) -> T:
        """One of the stage's methods, with its draws and under its name."""
        return self._run(self.draws_by, batch.stopwatch, work, batch)

    def _run(self, name: str, stopwatch: Stopwatch, work: Callable[[Any], T], given: Any) -> T:
        running = RunningStage(name, self.label, self.timer, stopwatch)
        token = RUNNING_STAGE.set(running)
        try:
            return work(given)
        except Exception as error:
            running.blame(error)
            raise
        finally:
            RUNNING_STAGE.reset(token)

    def _describe(self, batch: Batch) -> list[str]:
        words = self.stage.describe(batch)
        if not self.stage._gate:
            return words
        each = zip(
            words or [""] * len(batch.chunks), self.stage.applies_to(batch.chunks), strict=True
        )
        return [(said or "applied") if is_chosen else "" for said, is_chosen in each]

    def _apply_checked(self, batch: Batch) -> None:
        before = dict(batch)
        if self.stage._gate:
            apply_to_chosen(self.stage, batch)
        else:
            self.stage.apply(batch)
        for key, value in list(batch.items()):
            if value is not before.get(key):
                batch[key] = _checked(key, value, before, batch)
                batch.written.append(key)


def _with(stage: Stage, name: str, value: Any) -> Stage:
    stage = copy.copy(stage)  # The config's own may serve other streams too.
    object.__setattr__(stage, name, value)
    return stage


def _checked(key: str, value: Any, before: Mapping[str, Any], batch: Batch) -> Any:
    """What a stage has left under `key`."""
    old = before.get(key)
    if isinstance(value, BatchField):
        if value.spec.says_lengths and f"{key}_lengths" in batch:
            raise ConfigError(f"it would replace the batch's '{key}_lengths'. Choose another key.")
        return value
    if isinstance(old, BatchField) and getattr(value, "ndim", 0) > 1:
        raise ConfigError(
            f"it left a bare array under {key!r}, which can't be cropped or padded. Write "
            f"batch[{key!r}] = batch[{key!r}].with_tensor(array)."
        )
    if not hasattr(value, "__len__") or len(value) != len(batch.chunks):
        raise ConfigError(f"it must leave a field, or a value for each chunk, under {key!r}.")
    return to_numpy(value) if getattr(value, "is_cpu", False) else value


def listed_entries(stages: Sequence[Stage]) -> list[Entry]:
    """Those of the config's `stages` that are on. A group's members stand in its place."""
    flat = list(flattened(stages))
    names = zip(short_names(flat), full_names(flat), strict=True)
    return [entry for stage in stages for entry in _entries(stage, names, None)]


def _entries(stage: Stage, names: Iterator[tuple[str, str]], gate: Gate | None) -> Iterator[Entry]:
    name, full = next(names)
    if isinstance(stage, Group):
        count, given = stage.drawn()
        on = [at for at, member in enumerate(stage.stages) if not member.is_off]
        weights = tuple(given[at] if given else 1.0 for at in on)
        for at, member in enumerate(stage.stages):
            place = sum(other < at for other in on)
            yield from _entries(member, names, Gate(full, stage.prob, gate, place, count, weights))
    elif not stage.is_off:
        if isinstance(stage, ChanceStage) and stage.prob < 1:
            gate = Gate(full, stage.prob, gate)
        label, timer = f"Stage {name} ({type(stage).__name__})", f"seconds_stage_{name}"
        yield Entry(_with(stage, "_gate", gate) if gate else stage, name, full, label, timer, True)


def origins(entries: Iterable[Entry]) -> dict[str, str]:
    """For each key that these stages write, the key that was there before them and led to it."""
    found: dict[str, str] = {}
    for entry in entries:
        found |= {key: found.get(source, source) for key, source in entry.stage.sources().items()}
    return found


def total_margins(entries: Sequence[Entry], chunks: Chunks) -> dict[str, Margin]:
    """How far beyond a chunk these stages look, by the keys that are there before them."""
    totals: dict[str, Margin] = defaultdict(Margin)
    for number, entry in enumerate(entries):
        for key, margin in entry.needs(chunks).items():
            if isinstance(margin, Margin):
                key = origins(entries[:number]).get(key, key)
                totals[key] = totals[key].plus(margin)
    return dict(totals)
