"""Fitting a field that no stage has changed, straight from its stored rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from streamdata.array_tools import ranks_within
from streamdata.batch.requests import RowRequest
from streamdata.format import Timed
from streamdata.loading.batching.column_view import ColumnView
from streamdata.loading.corpus import Corpus
from streamdata.loading.statistics.tallies import FieldTally
from streamdata.reading.finding import Held
from streamdata.reading.source import OnDamage, source_for

_PIECE_VALUES = 2 << 20  # of one field of one sample, worked on at a time
_FETCH_BYTES = 64 << 20


def tally_stored(
    corpus: Corpus, tallies: Sequence[FieldTally], on_damage: OnDamage, held: Sequence[Held]
) -> None:
    """One pass over the selected samples, or spans, in bounded memory."""
    reader, schema = corpus.reader, corpus.schema
    names = [tally.name for tally in tallies]
    groups = {t.per: ColumnView(corpus.index[t.per]) for t in tallies if t.per}
    timed = {name: field.clock for name in names if isinstance(field := schema[name], Timed)}
    parts = [f"{name}.{part}" for name, clock in timed.items() for part in ("valid", clock)]
    in_spans = _InSpans(corpus) if corpus.config.spans is not None else None
    for requests in _pieces(corpus, [*names, *parts]):
        source = source_for(reader, requests, on_damage, held)
        arrays = {request.column: source.arrays(request) for request in requests}
        for name, tally, request in zip(names, tallies, requests, strict=False):
            for at in np.flatnonzero(~source.damaged):
                rows, sample = arrays[name][at], request.samples[at]
                counted = arrays[f"{name}.valid"][at] if name in timed else np.ones(len(rows), bool)
                if in_spans and name in timed:
                    clock = np.where(counted, arrays[f"{name}.{timed[name]}"][at].T, 0)
                    counted = counted & in_spans(
                        sample, np.atleast_2d(clock).mean(axis=0) / corpus.catalog.speeds.of(sample)
                    )
                elif in_spans:
                    middles = request.starts[at] + np.arange(len(rows)) + 0.5
                    counted = in_spans(
                        sample, middles / np.nan_to_num(corpus.catalog.source_fps[sample], nan=1)
                    )
                group = groups[tally.per].values(sample[None])[0] if tally.per else None
                tally.add(rows if counted.all() else rows[counted], group)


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
        rows, width = reader.extents[name].rows, reader.row_bytes(name)
        values = width // reader.columns[name].dtype.itemsize
        parts = np.maximum(parts, -(-rows * values // _PIECE_VALUES))
        sizes += rows * width
    samples, part = np.repeat(np.arange(len(parts)), parts), ranks_within(parts)
    cuts = np.flatnonzero(np.diff(np.cumsum((sizes // parts)[samples]) // _FETCH_BYTES)) + 1
    for some, number in zip(np.split(samples, cuts), np.split(part, cuts), strict=True):
        requests = []
        for name in columns:
            rows = reader.extents[name].rows[some]
            starts, stops = rows * number // parts[some], rows * (number + 1) // parts[some]
            requests.append(RowRequest(name, some, starts, stops))
        yield requests
