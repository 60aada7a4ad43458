"""Trying the config's stages on a batch of zeros, when a stream is made. No shard is read.

That finds a list that can't work, and tells the shape and the clock of all that the stages make,
without each stage having to declare them.
"""

import math
import warnings
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from streamdata.errors import ConfigError, SampleError, suggest
from streamdata.format import index
from streamdata.loading.batching.assembler import Assembler
from streamdata.loading.batching.batch_chunks import BatchChunks
from streamdata.loading.batching.shorthand import time_keys
from streamdata.loading.corpus import Corpus
from streamdata.loading.fetching.gather import FetchedRows, Located
from streamdata.loading.fetching.row_source import RowRequest, RowSource
from streamdata.packs.reading.row_reader import RowReader
from streamdata.planning.chunks import CHUNK
from streamdata.stages import Tokenize
from streamdata.stages.base import Selection
from streamdata.stages.batch import Batch
from streamdata.stages.batch_field import BatchField
from streamdata.stages.user_functions import StageFailure

_FRAMES = 2


class _BlankSource(RowSource):
    """All rows read as zeros, and all chunks as damaged, so that nothing is decoded or kept."""

    def __init__(self, reader: RowReader, chunks: int) -> None:
        self._reader, self.damaged = reader, np.ones(chunks, bool)

    def of_chunk(self, at: int) -> RowSource:
        return _BlankSource(self._reader, 1)

    def for_reader(self, reader: RowReader) -> RowSource:
        return _BlankSource(reader, len(self.damaged))

    def read(self, request: RowRequest) -> FetchedRows:
        column, sizes = self._reader.columns[request.column], None
        if column.varies:
            shapes = self._reader.shapes[column.name][request.samples].astype(np.int64)
            sizes = {axis: shapes[:, axis] for axis, n in enumerate(column.shape) if n is None}
            column = column._replace(shape=tuple(shapes.max(axis=0).tolist()))
        starts, stops = self._reader.existing_rows(*request)
        zeros = np.zeros(int((stops - starts).max()) * column.row_bytes + 1, np.uint8)
        rows = FetchedRows(column, Located.of([zeros] * len(starts)), stops - starts)
        rows.sizes = sizes
        return rows


class Made(NamedTuple):
    """A field that stages change or make."""

    row_bytes: int
    rate: float | None  # rows a second, if they keep regular time
    per_frame: bool
    is_sound: bool
    croppable: bool
    rows: int  # the most that a chunk had in the trial
    sizes_differ: bool


class DryRun(NamedTuple):
    made: dict[str, Made] = {}
    token_ids: list[list[int]] = []  # of a few samples' text; they stand for the tokenizers


def dry_run(corpus: Corpus, assembler: Assembler) -> DryRun:
    """Nothing is found if the user's own functions can't take zeros.

    Give it an assembler of its own, since readers remember what they have seen.
    """
    catalog = corpus.catalog
    if catalog.cut.single_frames and catalog.config.transforms and assembler.listed.late:
        raise ConfigError(
            "Stages after ToDevice can't follow `transforms` on single frames, which have lost "
            "their time axis by then. Remove ToDevice."
        )
    usable = np.flatnonzero(catalog.frames > 0)
    longest = np.minimum(catalog.frames[usable], catalog.cut.longest) / catalog.fps(usable)
    seconds = float(np.nanmax(longest, initial=0))
    assembler.listed.check(Selection(catalog.table, seconds, catalog.config.collate == "crop"))

    samples = _telling_samples(corpus, usable)
    records = np.zeros(len(samples), CHUNK)
    records["sample"], records["donor"] = samples, -1
    records["end"] = np.minimum(catalog.frames[samples], min(_FRAMES, catalog.cut.longest))
    chunks, source = BatchChunks(catalog, 0, records), _BlankSource(corpus.reader, len(records))
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            batch = assembler.read(chunks, source, np.empty, defaultdict(float))
            _check_dtypes(corpus, batch)
            assembler.try_out(batch)
    except StageFailure as error:
        raise ConfigError(
            f"{error} It was tried on a batch of zeros, which it must be able to take."
        ) from error.__cause__
    except SampleError:
        return DryRun()
    fields = {key: batch[key] for key in batch.written if isinstance(batch.get(key), BatchField)}
    keys = [key for s in catalog.config.stages if isinstance(s, Tokenize) for key in s.sources()]
    ids = [fields[key].chunk(0).tolist() for key in keys if key in fields]
    return DryRun({key: _made(field) for key, field in fields.items()}, ids)


def _made(field: BatchField) -> Made:
    dtype = field.dtype if field.served_dtype is None else field.served_dtype
    return Made(
        row_bytes=math.prod(field.shape) * dtype.itemsize,
        rate=None if field.rate is None else float(field.rate.max()),
        per_frame=field.per_frame,
        is_sound=field.kind == "sound",
        croppable=field.croppable,
        rows=int(field.lengths.max()),
        sizes_differ=bool(field.sizes),
    )


def _check_dtypes(corpus: Corpus, batch: Batch) -> None:
    config = corpus.catalog.config
    allowed = {*batch, *corpus.known, "targets"}
    allowed |= {key for name, field in corpus.known.items() for key in time_keys(name, field)}
    allowed |= {key for stage in config.stages if stage.is_off for key in stage.sources()}
    for key in config.dtypes.keys() - allowed:
        raise ConfigError(
            f"dtypes names {key!r}, which is neither a field nor made before ToDevice. For later "
            f"keys, use the dtypes of sd.Loader. {suggest(key, [*corpus.served, *batch.written])}"
        )


def _telling_samples(corpus: Corpus, usable: np.ndarray) -> np.ndarray:
    """The first sample, and those with the least and the greatest of each rate and size."""
    catalog = corpus.catalog
    rates = [name for name in catalog.schema.index_columns if name.endswith("_rate")]
    columns = [index.numbers(catalog.table[name]) for name in rates]
    columns += [axis for shapes in corpus.reader.shapes.values() for axis in shapes.T]
    picked = {int(usable[0])}
    for column in columns:
        if len(held := usable[column[usable] > 0]):  # Others lack that optional field.
            picked |= {int(held[column[held].argmin()]), int(held[column[held].argmax()])}
    return np.array(sorted(picked))
