"""The keys of the partners' own batches, as keys of the batch that they come with."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from streamdata.array_tools import greatest
from streamdata.batch.axes import VIEW
from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import BatchField, FieldSpec, rows_of
from streamdata.batch.items import stacked_if_alike
from streamdata.batch.memory_rows import MemoryRows
from streamdata.batch.serving import described_by
from streamdata.batch.stacked_rows import Layer, StackedRows
from streamdata.format import Timed, index
from streamdata.loading.batching.padding import holds
from streamdata.loading.corpus import Corpus
from streamdata.loading.partners.choosing import Aligned, Chooser, Slot


class Publisher:
    """Puts partners side by side, and under `align` on their chunk's timeline."""

    def __init__(self, corpus: Corpus, chooser: Chooser) -> None:
        self._chooser, self._has_axis = chooser, chooser.given.count is not None
        self._is_aligned, self._corpus = isinstance(chooser, Aligned), corpus
        # Otherwise a partner has a length of its own, and is never cropped.
        self._keeps_time = self._is_aligned or (corpus.single_frames and not chooser.given.window)
        timed = corpus.schema.of_kind(Timed) if self._is_aligned else ()
        self._times = {f"{name}_{clock}" for name in timed for clock in ("times", "intervals")}
        self._seconds = index.numbers(corpus.index["source_duration"]) if self._is_aligned else None

    def valid(self, chunks: Chunks) -> Any:
        slots = self._chooser.slots(chunks)
        if not self._is_aligned:
            return self._values([slot.found.copy() for slot in slots], slots)
        edges = np.array([(s.lead, s.lead + s.chunks.whole * s.found) for s in slots])
        firsts, stops = edges.transpose(1, 2, 0)[:, :, None]
        frames = np.arange(greatest(chunks.whole))[:, None]
        mask = (firsts <= frames) & (frames < stops)
        spec = self._with_axis(FieldSpec((), "frames"))
        rows = rows_of(mask if self._has_axis else mask[..., 0])
        return BatchField(rows, spec, chunks.whole, chunks.frame_rate)

    def keys(self, key: str, inner: str, parts: Sequence[Batch], chunks: Chunks) -> dict[str, Any]:
        """The key `inner` of each slot's batch as `key`, and what it brings along."""
        slots, values = self._chooser.slots(chunks), [part[inner] for part in parts]
        if inner in parts[0].files:
            files = self._values(list(map(list, values)), slots)
            return {key: files if self._has_axis else stacked_if_alike(files)}
        if not isinstance(values[0], BatchField):
            return {key: self._values(values, slots)}
        if inner in self._times:
            values = list(map(partial(self._on_own_clock, chunks), values, slots))
        if values[0].spec.clock == "rate":  # `<name>_length` counts only frames.
            values = [one.described(says_lengths=True) for one in values]
        joined = self._field(key, values, slots, chunks)
        told = [described_by(key, one) for one in values]
        said = {name: self._values([one[name] for one in told], slots) for name in told[0]}
        if joined.spec.says_lengths or joined.spec.clock != "none":
            said.pop(f"{key}_lengths", None)  # The field, or else `<name>_valid`, says it.
        return {key: joined, **said}

    def _with_axis(self, spec: FieldSpec) -> FieldSpec:
        if not self._has_axis:
            return spec
        return spec._replace(axes=(VIEW, *spec.axes), time_axis=spec.time_axis + 1)

    def _values(self, values: list[Any], slots: list[Slot]) -> Any:
        """One value for each chunk, which is None or 0 where it has no partner."""
        found = [slot.found for slot in slots]
        if not all(isinstance(value, np.ndarray) for value in values):
            lists = [
                [one if is_there else None for one, is_there in zip(*pair, strict=True)]
                for pair in zip(values, found, strict=True)
            ]
            return list(map(list, zip(*lists, strict=True))) if self._has_axis else lists[0]
        stacked = np.stack(values, axis=1)
        stacked[~np.transpose(found)] = 0
        if not self._has_axis:
            return stacked[:, 0]
        # As a bare array, an item's axis of partners could be taken for its frames.
        spec = FieldSpec(("",) * (stacked.ndim - 2), "none")
        return BatchField(rows_of(stacked), spec, np.full(len(stacked), len(slots)))

    def _field(
        self, key: str, fields: list[BatchField], slots: list[Slot], chunks: Chunks
    ) -> BatchField:
        spec, rates = fields[0].spec._replace(free_axes=()), [one.rate for one in fields]
        rate = None if rates[0] is None else np.max(np.array(rates), axis=0)
        counts = [one.lengths * slot.found for one, slot in zip(fields, slots, strict=True)]
        leads, lengths = [0 * slot.lead for slot in slots], np.max(counts, axis=0)
        if self._keeps_time and spec.clock == "frames":
            leads, lengths = [slot.lead for slot in slots], chunks.whole
            spec = spec._replace(says_lengths=False)
        elif self._is_aligned and rate is not None:
            leads = [chunks.rows_in(slot.lead, rate) for slot in slots]
            spec, lengths = spec._replace(says_lengths=False), self._rows_in(chunks, rate)
        elif spec.clock != "none":
            spec = spec._replace(clock="none")
        elif not spec.says_lengths and fields[0].valid is None:  # It has one size everywhere.
            lengths = fields[0].lengths

        pad = self._corpus.pad_values.get(key, spec.pad_value)
        each = list(zip(fields, leads, counts, strict=True))
        layers = [Layer(one.rows, lead, count) for one, lead, count in each]
        masks = [Layer(one.valid or _all_true(count), lead, count) for one, lead, count in each]
        fill = pad if holds(fields[0].dtype, pad) else 0
        rows = StackedRows(layers, self._has_axis, fill)
        rows.gaps_hold = fill if fields[0].valid is None else None
        spec = self._with_axis(spec._replace(says_lengths=spec.says_lengths and not self._has_axis))
        return BatchField(rows, spec, lengths, rate, StackedRows(masks, self._has_axis))

    def _rows_in(self, chunks: Chunks, rate: np.ndarray) -> np.ndarray:
        """As many as the chunk's own sound has. Without frames, that ends within a tick."""
        assert self._seconds is not None
        rows = chunks.rows_in(chunks.whole, rate)
        total = np.rint(self._seconds[chunks.samples] / chunks.speed * rate).astype(np.int64)
        return np.where(
            chunks.framed, rows, np.clip(total - chunks.row_at(chunks.start, rate), 0, rows)
        )

    def _on_own_clock(self, chunks: Chunks, times: BatchField, slot: Slot) -> BatchField:
        assert isinstance(self._chooser, Aligned)
        later = self._chooser.begins_of(slot.chunks) - self._chooser.begins_of(chunks)
        return times.with_step([partial(_plus, one) for one in (later / chunks.speed).tolist()])


def _all_true(counts: np.ndarray) -> MemoryRows:
    return MemoryRows.within(np.ones(max(greatest(counts), 1), bool), 0 * counts, counts)


def _plus(seconds: float, times: np.ndarray, out: np.ndarray, _: int) -> np.ndarray:
    return np.add(times, seconds, out=out)
