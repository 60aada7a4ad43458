"""Trying the stages on a batch of zeros, when a stream is made. No shard is read.

That finds a list that can't work, and tells the shape and the clock of all that the stages make,
without each stage having to declare them.
"""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdata.batch.axes import OTHER
from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import BatchField, FieldSpec
from streamdata.batch.joined_rows import JoinedRows
from streamdata.batch.memory import address_of
from streamdata.batch.memory_rows import MemoryRows
from streamdata.batch.requests import RowRequest
from streamdata.batch.rows import Shape, Slots
from streamdata.batch.running import StageFailure
from streamdata.batch.stopwatch import Stopwatch
from streamdata.errors import ConfigError, SampleError
from streamdata.format import index
from streamdata.loading.corpus import Corpus
from streamdata.reading.reader import RowReader
from streamdata.reading.source import reader_for, row_shapes
from streamdata.stages import TargetFunction, Tokenize, Transform
from streamdata.stages.stage_list import Entry

_ROWS_SERVED = 2  # of each chunk; enough to try each step


class Made(NamedTuple):
    """A field as the trial left it."""

    spec: FieldSpec
    shape: Shape
    dtype: np.dtype
    rate: float | None
    rows: int  # the most that a chunk had
    sizes_differ: bool


class Trial(NamedTuple):
    made: dict[str, Made]
    written: list[str]  # by the listed stages
    token_ids: list[list[int]]  # of one sample's text; they stand for the tokenizers
    may_draw: bool


class _BlankSource:
    """All rows read as zeros."""

    def __init__(self, reader: RowReader) -> None:
        self._reader = reader

    def of_chunk(self, at: int) -> "_BlankSource":
        return self

    def read(self, request: RowRequest, lead: np.ndarray | None = None) -> BatchField:
        reader, name, samples = reader_for(request, self._reader), request.column, request.samples
        runs, nowhere = reader.runs(request._replace(picks=None)), np.full(len(samples), _NOWHERE)
        counts = runs.stops - runs.starts
        if request.picks is not None:
            counts = (reader.extents[name].rows[samples] > 0) * request.picks.shape[1]
        shape, dtype = row_shapes(reader, name, samples), reader.columns[name].dtype
        rows = MemoryRows(shape, dtype, nowhere, 0 * counts, None)
        return BatchField(rows, FieldSpec((OTHER,) * len(rows.shape), "none"), counts)


_NOWHERE = address_of(np.zeros(1))


def trial_chunks(corpus: Corpus) -> Chunks:
    """Real chunks: of the first sample, and of those at the extremes of rates and sizes."""
    catalog, cut = corpus.catalog, corpus.catalog.cut
    rows = corpus.example_rows[cut.frames[corpus.example_rows] > 0]
    samples = cut.sample_of(rows)
    rates = [name for name in catalog.schema.index_columns if name.endswith("_rate")]
    rates += ["source_fps"] * bool(catalog.row_frames)
    columns = [index.numbers(catalog.table[name].take(samples)) for name in rates]
    columns += [axis for shapes in corpus.reader.shapes.values() for axis in shapes[samples].T]
    picked = [int(samples.argmin())]
    for column in columns:
        if len(held := np.flatnonzero(column > 0)):  # Others lack that optional field.
            picked += [held[column[held].argmin()], held[column[held].argmax()]]
    rows = rows[list(dict.fromkeys(picked))]
    return Chunks(catalog, 0, cut.chunks(rows, 0 * rows, 0 * rows, 0))


def try_out(corpus: Corpus, entries: Sequence[Entry], chunks: Chunks, to_the_end: bool) -> Trial:
    """A user's functions need not be able to take zeros. The trial ends at one that can't.

    Unless it goes `to_the_end`, it runs them only for the sake of the listed stages after them.
    """
    # Damaged chunks are not decoded, and nothing is kept of them.
    damaged, stopwatch = np.ones(len(chunks), bool), Stopwatch(defaultdict(float))
    batch, token_ids = Batch(chunks, _BlankSource(corpus.reader), np.empty, damaged, stopwatch), []
    functions = [isinstance(entry.stage, Transform | TargetFunction) for entry in entries]
    listed = [at for at, entry in enumerate(entries) if entry.is_listed and not functions[at]]
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            for at, entry in enumerate(entries):
                if functions[at] and not to_the_end and at > max(listed, default=-1):
                    break
                entry.apply(batch)
                if isinstance(entry.stage, Tokenize):
                    token_ids += [batch[key].chunk(0).tolist() for key in entry.stage.sources()]
            else:
                if corpus.config.concatenate and not corpus.config.batch_by:
                    JoinedRows(batch, corpus.schema)
            for key in batch.keys() & batch.written:
                if isinstance(field := batch[key], BatchField):
                    lengths = np.minimum(field.lengths, _ROWS_SERVED)
                    field.rows.gather(0, lengths, Slots.of(lengths), np.empty)
    except StageFailure as error:
        raise ConfigError(
            f"{error} It was tried on a batch of zeros, which it must be able to take."
        ) from error.__cause__
    except SampleError:
        token_ids = []
    made = {key: _made(field) for key, field in batch.items() if isinstance(field, BatchField)}
    return Trial(made, batch.written, token_ids, chunks.has_drawn or any(functions))


def _made(field: BatchField) -> Made:
    rate = None if field.rate is None else float(field.rate.max())
    return Made(
        field.spec,
        field.shape,
        field.dtype,
        rate,
        int(field.lengths.max()),
        bool(field.rows.shapes),
    )
