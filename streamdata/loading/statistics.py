"""The statistics behind z-scores: fitted in one pass, saved and loaded."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamdata.array_tools import ranks_within
from streamdata.batch.requests import RowRequest
from streamdata.config.documents import read_document, split_url
from streamdata.errors import ConfigError
from streamdata.format import Frames, Timed
from streamdata.format.checksums import digest
from streamdata.loading.corpus import Corpus
from streamdata.reading.finding import Held
from streamdata.reading.source import OnDamage, source_for
from streamdata.stages import Normalize

_PIECE_VALUES = 2 << 20  # of one field of one sample, worked on at a time
_FETCH_BYTES = 64 << 20
_CONSTANT = 1e-6  # A standard deviation below this is only rounding.


@dataclass(frozen=True, eq=False)
class Stats:
    """The mean and scale of each z-scored field, in float64, from `stream.stats`.

    Pass it, or the file that `save` writes, as the `stats` of another fold's config.
    """

    mean: Mapping[str, np.ndarray]
    scale: Mapping[str, np.ndarray]

    def _to_json(self, dtype: type) -> bytes:
        with np.errstate(over="ignore"):
            mean, scale = (
                {name: np.asarray(values).astype(dtype).tolist() for name, values in part.items()}
                for part in (self.mean, self.scale)
            )
        return json.dumps({"mean": mean, "scale": scale}).encode()

    def digest(self) -> str:
        """Stands for them in a saved state. Loader state 1 takes them as float32."""
        return digest(self._to_json(np.float32))

    def save(self, url: str | os.PathLike[str]) -> None:
        """Write them as JSON, to a path or fsspec URL."""
        store, name = split_url(url)
        store.write_bytes(name, self._to_json(np.float64))


def load_stats(url: str | os.PathLike[str]) -> Stats:
    document: Any = read_document(url)
    try:
        mean, scale = (
            {name: np.array(values, np.float64) for name, values in document[part].items()}
            for part in ("mean", "scale")
        )
        if all(np.isfinite([mean[n], scale[n]]).all() and (scale[n] > 0).all() for n in mean):
            return Stats(mean, scale)
    except (KeyError, AttributeError, TypeError, ValueError):
        pass
    raise ConfigError(f"{os.path.basename(url)} does not hold what `stream.stats.save` writes.")


def stats_for(corpus: Corpus, on_damage: OnDamage, held: Sequence[Held]) -> Stats | None:
    """The statistics that the config asks for; None if it has no z-score."""
    config = corpus.config
    stages = (stage for stage in config.stages if isinstance(stage, Normalize))
    asked = {name for stage in stages for name in stage.sources().values()}
    asked |= {name for name in corpus.served if config.normalize.get(name) == "zscore"}
    names = [name for name in corpus.schema.of_kind(Frames, Timed) if name in asked]
    if not names:
        return None
    for name in names:
        if corpus.reader.columns[name].varies:
            raise ConfigError(
                f"A z-score needs one shape, but the sizes of {name!r} differ by sample. "
                "Standardize it with a stage."
            )
    if config.stats is None:
        raise ConfigError(
            f"The z-score of {names[0]!r} needs stats. Pass those of the training fold, as "
            "stats=train_stream.stats or a saved file; or stats='fit' to fit these samples."
        )
    if config.stats == "fit":
        return _fit(corpus, names, on_damage, held)
    stats = config.stats if isinstance(config.stats, Stats) else load_stats(str(config.stats))
    for name in names:
        shape = corpus.reader.columns[name].shape
        if name not in stats.mean or stats.mean[name].shape != shape:
            raise ConfigError(f"stats has nothing of shape {shape} for {name!r}. Fit them again.")
    return stats


def _fit(corpus: Corpus, names: list[str], on_damage: OnDamage, held: Sequence[Held]) -> Stats:
    """One pass over the selected samples, or spans, in bounded memory."""
    reader, schema = corpus.reader, corpus.schema
    moments = {name: _Moments(reader.columns[name].shape) for name in names}
    timed = {name: field.clock for name in names if isinstance(field := schema[name], Timed)}
    parts = [f"{name}.{part}" for name, clock in timed.items() for part in ("valid", clock)]
    in_spans = _InSpans(corpus) if corpus.config.spans is not None else None
    for requests in _pieces(corpus, [*names, *parts]):
        source = source_for(reader, requests, on_damage, held)
        arrays = {request.column: source.arrays(request) for request in requests}
        for (name, moment), request in zip(moments.items(), requests, strict=False):
            for at in np.flatnonzero(~source.damaged):
                rows, sample = arrays[name][at], request.samples[at]
                counted = arrays[f"{name}.valid"][at] if name in timed else np.ones(len(rows), bool)
                if in_spans and name in timed:
                    clock = np.where(counted, arrays[f"{name}.{timed[name]}"][at].T, 0)
                    counted = counted & in_spans(sample, np.atleast_2d(clock).mean(axis=0))
                elif in_spans:
                    middles = request.starts[at] + np.arange(len(rows)) + 0.5
                    counted = in_spans(
                        sample, middles / np.nan_to_num(corpus.catalog.source_fps[sample], nan=1)
                    )
                moment.add(rows if counted.all() else rows[counted])
    return Stats(
        {name: moment.mean for name, moment in moments.items()},
        {name: moment.scale() for name, moment in moments.items()},
    )


class _InSpans:
    """Says which times lie in a selected span. The rest of a sample may be another fold's."""

    def __init__(self, corpus: Corpus) -> None:
        cut = corpus.catalog.cut
        rows = np.argsort(cut.sample_of(np.arange(len(cut.frames))))
        self._samples = cut.sample_of(rows)
        rates = np.nan_to_num(corpus.catalog.fps(self._samples), nan=1)
        self._edges = np.array([cut.firsts, cut.firsts + cut.extents])[:, rows] / rates

    def __call__(self, sample: int, seconds: np.ndarray) -> np.ndarray:
        own = slice(*self._samples.searchsorted([sample, sample + 1]))
        begun, ended = (np.sort(e).searchsorted(seconds, "right") for e in self._edges[:, own])
        return begun > ended


def _pieces(corpus: Corpus, columns: list[str]) -> Iterator[list[RowRequest]]:
    """Requests for all rows of these columns, some at a time. Long samples are cut into parts."""
    reader = corpus.reader
    parts, sizes = np.ones(len(corpus.catalog), np.int64), np.zeros(len(corpus.catalog), np.int64)
    for name in columns:
        rows, column = reader.extents[name].rows, reader.columns[name]
        parts = np.maximum(parts, -(-rows * math.prod(column.shape) // _PIECE_VALUES))
        sizes += rows * column.row_bytes
    samples, part = np.repeat(np.arange(len(parts)), parts), ranks_within(parts)
    cuts = np.flatnonzero(np.diff(np.cumsum((sizes // parts)[samples]) // _FETCH_BYTES)) + 1
    for some, number in zip(np.split(samples, cuts), np.split(part, cuts), strict=True):
        requests = []
        for name in columns:
            rows = reader.extents[name].rows[some]
            starts, stops = rows * number // parts[some], rows * (number + 1) // parts[some]
            requests.append(RowRequest(name, some, starts, stops))
        yield requests


class _Moments:
    """A running mean and variance, by Chan's pairwise update. NaN and infinity are skipped."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.mean, self._squares = np.zeros(shape), np.zeros(shape)
        self._count = np.zeros(shape, np.int64)

    def add(self, rows: np.ndarray) -> None:
        if not len(rows):
            return
        rows, count = rows.astype(np.float64), len(rows)
        with np.errstate(invalid="ignore"):
            mean = rows.mean(axis=0)
        if not np.isfinite(mean).all():
            finite = np.isfinite(rows)
            count = finite.sum(axis=0)
            mean = rows.sum(axis=0, where=finite) / np.maximum(count, 1)
            rows = np.where(finite, rows, mean)  # These then add nothing to the squares.
        rows -= mean
        shift, total = mean - self.mean, np.maximum(self._count + count, 1)
        self._squares += np.einsum("i...,i...->...", rows, rows)
        self._squares += shift**2 * (self._count.astype(np.float64) * count / total)
        self.mean += shift * (count / total)
        self._count += count

    def scale(self) -> np.ndarray:
        """The standard deviation, or 1 for a constant."""
        deviation = np.sqrt(self._squares / np.maximum(self._count, 1))
        return np.where(deviation < _CONSTANT, 1.0, deviation)
