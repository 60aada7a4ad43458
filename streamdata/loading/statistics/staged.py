"""Fitting a key that earlier stages make or change, by running those on one epoch's chunks."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.rows import Slots
from streamdata.config.batch_keys import is_among, needed_for
from streamdata.errors import ConfigError
from streamdata.loading.batching.assembler import Assembler
from streamdata.loading.corpus import Corpus
from streamdata.loading.statistics.tallies import FieldTally
from streamdata.stages.normalize import require_one_shape
from streamdata.stages.stage_list import Entry

Run = Callable[[Assembler, Chunks], Batch]

_MOST_BYTES, _MOST_CHUNKS = 16 << 20, 4096


def tally_staged(
    corpus: Corpus,
    earlier: Sequence[Entry],
    name: str,
    new_tally: Callable[..., FieldTally],
    run: Run,
) -> FieldTally:
    """Only the fields and stages that lead to `name` are used, so no camera is read for a joint."""
    needed, places = needed_for([name], [entry.stage for entry in earlier])
    fields, opened = (
        [field for field in corpus.schema if is_among(field, needed)],
        len(corpus.others),
    )
    assembler, tally = Assembler(corpus, part=([earlier[at] for at in places], fields)), None
    for chunks in _every_chunk(corpus, fields):
        batch = run(assembler, chunks)
        try:
            require_one_shape(name, field := batch.field(name))
        except ConfigError as error:
            raise ConfigError(f"Normalize: {error}") from None
        made = assembler.trial.made.get(name)  # It has tried the widest sample.
        widest = made.shape if made and field.rows.shapes else field.shape
        tally, slots = tally or new_tally(widest), Slots.of(field.lengths)
        rows = field.rows.gather(0, field.lengths, slots, np.empty)
        counted = ~batch.damaged.repeat(field.lengths)
        if field.valid is not None:
            counted &= field.valid.gather(0, field.lengths, slots, np.empty)
        groups = batch.column(tally.per) if tally.per else [None] * len(chunks)
        kinds = [(group, field.rows.shape_of(at)) for at, group in enumerate(groups)]
        numbers = {kind: at for at, kind in enumerate(dict.fromkeys(kinds))}
        of_row = np.repeat([numbers[kind] for kind in kinds], field.lengths)
        for (group, shape), number in numbers.items():
            own = counted & (of_row == number)
            tally.add((rows if own.all() else rows[own])[:, *map(slice, shape)], group)
    del corpus.others[opened:]  # The stream's own stages open those packs again.
    assert tally is not None
    return tally


def _every_chunk(corpus: Corpus, fields: Sequence[str]) -> Iterator[Chunks]:
    """Each row's chunks once, whatever the weights; in runs of like lengths, to pad little."""
    catalog, reader = corpus.catalog, corpus.reader
    rows = np.arange(len(catalog.cut.frames), dtype=np.int32)
    records = catalog.cut.all_chunks(rows, 0 * rows, 0)
    extents = records["end"] - records["start"]
    records, extents = records[np.argsort(extents, kind="stable")], np.sort(extents)
    sizes = np.zeros(len(catalog))
    for name in fields:
        copies = len(corpus.config.offsets.get(name, [0]))
        sizes += corpus.rows(name) * reader.mean_row_bytes(name) * copies
    sizes = (sizes / np.maximum(catalog.frames, 1))[records["sample"]] * extents
    ends = np.cumsum(np.maximum(sizes, _MOST_BYTES / _MOST_CHUNKS))
    for some in np.split(records, np.flatnonzero(np.diff(ends // _MOST_BYTES)) + 1):
        yield Chunks(catalog, 0, some)
