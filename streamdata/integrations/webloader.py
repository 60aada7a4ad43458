"""What WebLoader's methods chain onto a Loader: `map`, `shuffle`, `with_epoch` and the rest.

A Loader must know what each step does to its length, and whether batches can wait in it. A few of
webdataset's steps would break a promise, and give way to ours.
"""

import dataclasses
import itertools
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from webdataset import filters
from webdataset.utils import PipelineStage

from streamdata import rng

ENDLESS = sys.maxsize  # the `repetitions` that webdataset sets
CACHES = filters.Cached, filters.LMDBCached
_ONE_FOR_ONE = {
    *("map", "map_dict", "map_tuple", "to_tuple", "rename", "rename_keys", "extract_keys"),
    *("decode", "xdecode", "associate", "info", "log_keys"),
}
_FILTERS = {"select", "rsample"}
_SPLITTERS = {"unbatched", "unlisted"}
_NAMES = {
    getattr(filters, name).f: name
    for name in (*_ONE_FOR_ONE, *_FILTERS, *_SPLITTERS, "batched", "slice", "shuffle")
}
_EARLIER = object()  # stands for a batch from before a resume


def _kind(step: Any) -> str | None:
    """The name of one of webdataset's steps, or None for a user's own."""
    return _NAMES.get(step.f) if isinstance(step, filters.FilterFunction) else None


@dataclasses.dataclass
class Tally:
    """What has gone into a step that can hold batches back, and what has come out."""

    name: str
    always_holds: bool
    taken: int = 0
    given: int = 0
    ended: bool = False

    @property
    def holds(self) -> bool:
        return not self.ended and (self.always_holds or self.taken != self.given)

    def taking(self, source: Iterable[Any]) -> Iterator[Any]:
        for item in source:
            self.taken += 1
            yield item

    def giving(self, results: Iterable[Any]) -> Iterator[Any]:
        for item in results:
            self.given += 1
            yield item
        self.ended = True


class Chain(NamedTuple):
    """A pass runs `epochs` epochs through `steps`; or with `limit`, that many of their results."""

    steps: Sequence[Any]
    epochs: int
    limit: int | None

    @property
    def is_one_for_one(self) -> bool:
        """Does each result stand for the batch in its place? A user's own step is taken to."""
        return all(_kind(step) in (None, *_ONE_FOR_ONE) for step in self.steps)

    @property
    def uncountable(self) -> str | None:
        """The first step whose number of results depends on the data."""
        kinds = map(_kind, self.steps)
        return next((kind for kind in kinds if kind in _FILTERS | _SPLITTERS), None)

    def length(self, batches: int) -> int:
        """How many results an epoch of so many batches gives, unless a step is `uncountable`."""
        for step in self.steps:
            batches = _length_after(step, batches)
        return batches

    def run(
        self, source: Iterator[Any], seed: int, epoch: int, earlier: int, tallies: list[Tally]
    ) -> Iterator[Any]:
        """The results for one epoch's batches, of which `earlier` came before a resume.

        It adds a tally to `tallies` for each step that can hold batches back.
        """
        for at, step in enumerate(self.steps):
            kind, key = _kind(step), int(rng.root(seed, epoch, "chain", at))
            counted = self._replace(steps=self.steps[:at]).uncountable is None
            if isinstance(step, CACHES) and earlier:
                continue  # It would keep only the rest of this epoch, and serve that for ever.
            if kind == "map":
                source = _map(source, *step.args, **step.kw)
            elif kind == "batched":
                source = _batched(source, *step.args, **step.kw)
            elif kind == "rsample":
                source = _rsample(source, key, earlier, *step.args, **step.kw)
            elif kind == "slice" and counted:
                source = _resumed(step, source, earlier)
            elif kind in _ONE_FOR_ONE | _FILTERS:
                source = step(source)
            else:
                name = kind or getattr(step, "__name__", type(step).__name__)
                tallies.append(tally := Tally(name, kind in ("slice", *_SPLITTERS)))
                source = tally.giving(_invoke(step, tally.taking(source), key))
            earlier = _length_after(step, earlier)
        return source


def _length_after(step: Any, batches: int) -> int:
    if _kind(step) == "slice":
        return len(range(batches)[slice(*step.args)])
    if _kind(step) == "batched":
        size, partial = _batch_size(*step.args, **step.kw)
        return -(-batches // size) if partial else batches // size
    return batches


def _invoke(step: Any, source: Iterator[Any], key: int) -> Iterable[Any]:
    if _kind(step) == "shuffle" and len(step.args) < 3 and not step.kw.keys() & {"seed", "rng"}:
        return step.f(source, *step.args, **step.kw, rng=random.Random(key))  # not the clock's
    return step.run(source) if isinstance(step, PipelineStage) else step(source)


def _map(
    source: Iterable[Any],
    f: Callable[[Any], Any],
    handler: Callable[[Exception], bool] = filters.reraise_exception,
) -> Iterator[Any]:
    """As webdataset's, but it adds no `__key__`."""
    for batch in source:
        try:
            result = f(batch)
        except Exception as error:
            if handler(error):
                continue
            return
        if result is not None:
            yield result


def _batch_size(
    batchsize: int = 20, collation_fn: Any = None, partial: bool = True
) -> tuple[int, bool]:
    return batchsize, partial


def _batched(
    source: Iterator[Any],
    batchsize: int = 20,
    collation_fn: Callable[[list[Any]], Any] | None = filters.default_collation_fn,
    partial: bool = True,
) -> Iterator[Any]:
    """As webdataset's, but it takes no batch before it needs it."""
    while group := list(itertools.islice(source, batchsize)):
        if partial or len(group) == batchsize:
            yield collation_fn(group) if collation_fn else group


def _rsample(source: Iterable[Any], key: int, earlier: int, p: float = 0.5) -> Iterator[Any]:
    """As webdataset's, but every rank keeps the same steps, and so as many."""
    for number, batch in enumerate(source, earlier):
        if rng.unit(rng.fold(rng.root(key), number))[0] < p:
            yield batch


def _resumed(step: Any, source: Iterator[Any], earlier: int) -> Iterator[Any]:
    """A step that goes by position, as if the `earlier` batches had passed through it too."""
    results = step(itertools.chain(itertools.repeat(_EARLIER, earlier), source))
    return (result for result in results if result is not _EARLIER)
