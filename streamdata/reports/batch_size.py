"""The size of each batch, from the index alone."""

import math
from typing import Any

import numpy as np

from streamdata.batch.axes import ENTRY, HEIGHT, WIDTH
from streamdata.batch.chunks import Chunks
from streamdata.format import Array, Audio, Encoded, Timed
from streamdata.loading.batching.trial import Made, trial_chunks
from streamdata.loading.corpus import Corpus
from streamdata.loading.partners.stages import ReadPartners
from streamdata.loading.pipeline import Pipeline
from streamdata.planning.plan import Schedule
from streamdata.stages import Pool, Resample
from streamdata.stages.sound import stored_rates
from streamdata.stages.stage_list import Entry, origins


def largest_batch(
    pipeline: Pipeline, epoch: int, schedule: Schedule, rows: np.ndarray
) -> dict[str, Any]:
    """The batch of a compact schedule whose fields and targets take the most bytes.

    `estimated` names the fields whose size only their data can tell.
    """
    batches = schedule.batches
    chunks = pipeline.chunks_of(epoch, schedule, slice(None))
    if joins := bool(pipeline.config.concatenate):
        chunks = Chunks(chunks.timeline, epoch, chunks.records)
    sizes, estimated = {}, []
    for name, (each, exact) in _chunk_bytes(pipeline, chunks, batches["first"]).items():
        sizes[name] = np.maximum.reduceat(each, batches["first"]) * batches["size"]
        if joins:  # Padding is taken to cost as much as the chunks' own frames.
            used, frames = np.add.reduceat([each, chunks.whole], batches["first"], axis=1)
            sizes[name] = np.rint(used / frames * rows * batches["length"]).astype(np.int64)
        estimated += [] if exact and not joins else [name]
    total = sum(sizes.values(), np.zeros(len(batches), np.int64))
    at = int(total.argmax())
    return {
        "bytes": int(total[at]),
        "chunks": int(rows[at]),
        "frames": int(batches["length"][at]),
        "fields": {name: int(size[at]) for name, size in sizes.items()},
        "estimated": estimated,
    }


def _chunk_bytes(
    pipeline: Pipeline, chunks: Chunks, firsts: np.ndarray
) -> dict[str, tuple[np.ndarray, bool]]:
    """For each field, the room that each chunk asks for, and whether that is exact."""
    corpus, entries, trial = pipeline.corpus, pipeline.assembler.entries, pipeline.assembler.trial
    made_from, found = origins(entries), {}
    resampled = origins(entry for entry in entries if isinstance(entry.stage, Resample)).values()
    pooled_onto = {e.stage.field: e.stage.onto for e in entries if isinstance(e.stage, Pool)}
    for key in dict.fromkeys([*corpus.served, *made_from, *trial.written]):
        origin = made_from.get(key, key)
        if (made := trial.made.get(key)) is None:
            if isinstance(corpus.schema.get(key), Encoded):  # Files grow when they are decoded.
                found[key] = corpus.rows(key)[chunks.samples], False
            continue
        rows, exact_rows = _rows(
            corpus, pooled_onto.get(origin, origin), made, chunks, origin in resampled
        )
        if (
            made.spec.clock == "none"
            and (lent := _partner_rows(entries, key, made, chunks)) is not None
        ):
            rows, exact_rows = lent, False
        values, exact_values = _row_values(corpus, origin, made, chunks, firsts)
        if (planned := _picture_values(corpus, key, made, chunks, firsts)) is not None:
            values, exact_values = planned, True
        found[key] = rows * values * made.dtype.itemsize, exact_rows and exact_values
    return found


def _rows(
    corpus: Corpus, origin: str, made: Made, chunks: Chunks, is_resampled: bool
) -> tuple[np.ndarray, bool]:
    """The rows that each chunk takes in a field that comes from the stored one `origin`."""
    stored = corpus.schema.get(origin)
    if made.spec.clock == "frames":
        return chunks.frames, True
    if made.spec.is_sound and isinstance(stored, Audio):
        own_rate = stored_rates(corpus, origin)[chunks.samples]
        rate = np.array(made.rate) if is_resampled else own_rate
        left = np.rint(corpus.rows(origin)[chunks.samples] * rate / own_rate)
        kept = np.minimum(
            chunks.rows_in(chunks.length, rate), left - chunks.row_at(chunks.start, rate)
        )
        return np.maximum(kept, chunks.room_for(chunks.frames, rate)).astype(np.int64), True
    if made.spec.clock != "none":
        return chunks.rows_in(chunks.frames, np.array(made.rate or 0)), made.spec.clock == "rate"
    if isinstance(stored, Timed):
        rows = -(-corpus.rows(origin)[chunks.samples] * chunks.extent // chunks.total)
        return rows, bool((chunks.extent == chunks.total).all())
    if isinstance(stored, Array) and made.spec.says_lengths:
        return corpus.rows(origin)[chunks.samples], True
    return np.full(len(chunks), made.rows), not made.spec.says_lengths


def _partner_rows(entries: list[Entry], key: str, made: Made, chunks: Chunks) -> np.ndarray | None:
    """Those of a key in which partners have lengths of their own."""
    for stage in (entry.stage for entry in entries if made.rate):
        if isinstance(stage, ReadPartners) and key in stage.partners.keys:
            rate, slots = np.array(made.rate), stage.partners.chooser.slots(chunks)
            return np.max([s.chunks.rows_in(s.chunks.whole, rate) * s.found for s in slots], axis=0)
    return None


def _picture_values(
    corpus: Corpus, key: str, made: Made, chunks: Chunks, firsts: np.ndarray
) -> np.ndarray | None:
    """The values in a row of pictures, unless the trial gave other sizes than the plan expects."""
    if not made.spec.has_pictures or set(made.spec.free_axes) - {HEIGHT, WIDTH}:
        return None
    tried, pictures = trial_chunks(corpus), corpus.catalog.pictures
    sides = [made.shape[made.spec.axes.index(axis)] for axis in (HEIGHT, WIDTH)]
    expected = pictures.sizes(key, tried.samples, tried.whole)
    sizes = pictures.sizes(key, chunks.samples, chunks.whole)
    if sizes is None or expected is None or expected.max(axis=0).tolist() != sides or 0 in sides:
        return None
    largest = np.maximum.reduceat(sizes, firsts).prod(axis=1)
    others = math.prod(made.shape) // math.prod(sides)
    return np.repeat(largest * others, np.diff(firsts, append=len(chunks)))


def _row_values(
    corpus: Corpus, origin: str, made: Made, chunks: Chunks, firsts: np.ndarray
) -> tuple[Any, bool]:
    """The values in a row. Sizes that differ are padded to the largest of each batch."""
    if not made.sizes_differ:
        return math.prod(made.shape), True
    if ENTRY in made.spec.axes:
        mean = -(-corpus.rows(origin)[chunks.samples] // chunks.total)
        return mean * math.prod(made.shape[1:]), False
    shapes = corpus.reader.shapes.get(origin)
    if shapes is None or made.shape != tuple(shapes.max(axis=0)):
        return math.prod(made.shape), False
    largest = np.maximum.reduceat(shapes[chunks.samples], firsts).prod(axis=1, dtype=np.int64)
    return np.repeat(largest, np.diff(firsts, append=len(chunks))), True
