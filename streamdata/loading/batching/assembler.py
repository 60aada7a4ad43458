"""The one path from chunks to a batch: run the list of stages, and serve what they leave."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamdata.array_tools import greatest
from streamdata.batch import items, serving
from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.items import Item, Origins
from streamdata.batch.joined_rows import JoinedRows
from streamdata.batch.requests import RowRequest
from streamdata.batch.rows import Allocate
from streamdata.batch.serving import Arrays
from streamdata.batch.stopwatch import Report, Stopwatch
from streamdata.errors import ConfigError, suggest
from streamdata.loading.batching.handover import hand_over, take_over
from streamdata.loading.batching.padding import PadValues
from streamdata.loading.batching.stage_order import place_of, readers_for
from streamdata.loading.batching.trial import trial_chunks, try_out
from streamdata.loading.corpus import Corpus
from streamdata.loading.partners.routing import stages_with_partners
from streamdata.reading.source import RowSource
from streamdata.stages import Stage, ToDevice, Transform, Trim
from streamdata.stages.stage_list import Entry, total_margins


class Assembler:
    """Makes batches for one config. Several threads may use it at once.

    With `try_all`, its `trial` also runs the user's functions. With `part`, it has only those
    stages, and reads only those fields.
    """

    def __init__(
        self,
        corpus: Corpus,
        try_all: bool = False,
        part: tuple[list[Entry], list[str]] | None = None,
    ) -> None:
        self._corpus, chunks = corpus, trial_chunks(corpus)
        stages, fields = part or (stages_with_partners(corpus), list(corpus.schema))
        stages = [entry.prepared(corpus) for entry in stages]
        self.entries = entries = readers_for(corpus, stages, chunks, fields) + stages
        self.trial = try_out(corpus, entries, chunks, try_all)

        on_device = place_of(entries, ToDevice)
        self._early, self._late = entries[:on_device], entries[on_device + 1 :]
        self._late_margins = total_margins(self._late, chunks)
        self._asking = [entry for entry in entries if type(entry.stage).needs is not Stage.needs]
        # Items are cropped when they are collated, unless the user has put that elsewhere.
        self.crops_items = any(isinstance(e.stage, Trim) and e.is_listed for e in entries)
        self._for_items = [e for e in entries if e.is_listed or not isinstance(e.stage, Trim)]
        self._pad_values = PadValues(corpus)
        self.joins_rows = bool(corpus.config.concatenate)  # A preview shows each chunk by itself.
        made = (key for entry in entries for key in entry.stage.sources())
        self._timers = {key: f"seconds_field_{key}" for key in (*corpus.served, *made)}

    def requests(self, chunks: Chunks) -> Iterator[RowRequest]:
        """All that these chunks are known to need."""
        if self._corpus.catalog.cut.reads:  # Only the data says which frames they are.
            yield from (RowRequest(name, chunks.samples) for name in self._corpus.schema.columns)
            return
        for entry in self._asking:
            yield from entry.requests(chunks).values()

    def begin(self, chunks: Chunks, source: RowSource, allocate: Allocate, report: Report) -> Batch:
        """An empty batch, of chunks whose frames are settled."""
        cut, stopwatch = self._corpus.catalog.cut, Stopwatch(report)
        source.finder.stopwatch, report["seconds_fetch_wait"] = stopwatch, 0
        if cut.reads:
            stored = source.read(RowRequest(cut.reads, chunks.samples))
            values = stored.padded(greatest(chunks.total), np.empty)
            records = cut.settle(chunks.records, values, source.damaged, chunks.epoch)
            chunks = Chunks(chunks.timeline, chunks.epoch, records, chunks.frames, chunks.filler)
        return Batch(chunks, source, allocate, source.damaged, stopwatch)

    def make(self, batch: Batch, sizes: Sequence[int], for_device: bool = False) -> list[Arrays]:
        """The batches of these sizes, as they are served; or as `finish_on_device` takes them."""
        for entry in self._early:
            entry.apply(batch)
        if for_device and self._late:
            return [hand_over(batch, self._late, self._late_margins)]
        for entry in self._late:
            entry.apply(batch)
        return self._serve(batch, sizes)

    def finish_on_device(
        self, handed: Mapping[str, Any], move: Callable[[Any], Any], report: Report
    ) -> Arrays:
        """Runs the stages after `ToDevice` on the tensors that `move` gives."""
        batch, needed = take_over(handed, self._corpus.timeline, move, Stopwatch(report))
        batch.stopwatch.lap("seconds_transfer")
        for entry, its_own in zip(self._late, needed, strict=True):
            entry.apply(batch, its_own)
        return self._serve(batch, [len(batch.chunks)])[0]

    def items(self, batch: Batch) -> list[tuple[Item, Origins]]:
        """Each chunk by itself, after all stages, for `collate`."""
        *entries, last = self._for_items
        for entry in entries:
            entry.apply(batch)
        if isinstance(last.stage, Transform):  # Its items are served as it leaves them.
            found = last.run(last.stage.items, batch)
        else:
            last.apply(batch)
            found = items.split(batch, self._corpus.masks, self._corpus.single_frames)
        for item, _ in found:
            for name in self._corpus.unserved:
                item.pop(name, None)
        return found

    def collate(
        self, found: Sequence[tuple[Item, Origins]], chunks: Chunks, allocate: Allocate
    ) -> Arrays:
        """What `make` gives for these chunks, but from their items."""
        corpus, intact = self._corpus, np.zeros(len(chunks), bool)
        batch = Batch(chunks, None, allocate, intact, Stopwatch(defaultdict(float)))
        batch.length = chunks.length if self.crops_items else chunks.whole
        last = self._for_items[-1].stage
        declared = last.time_axes if isinstance(last, Transform) else None
        items.join(batch, found, {**corpus.time_axes, **(declared or {})}, corpus.single_frames)
        serving.crop(batch)
        return self._serve(batch, [len(chunks)])[0]

    def _serve(self, batch: Batch, sizes: Sequence[int]) -> list[Arrays]:
        corpus = self._corpus
        for name in corpus.unserved:
            batch.pop(name, None)
        self._pad_values.settle(batch)
        how = corpus.masks, self._timers, self._pad_values.repeats
        if self.joins_rows:
            batches = [JoinedRows(batch, corpus.schema).serve(*how)]
        else:
            batches = serving.serve(batch, sizes, corpus.single_frames, *how)
        for key, other in corpus.config.aliases.items():
            if key in batches[0]:
                raise ConfigError(
                    f"aliases would replace the batch's {key!r}. Give it another name."
                )
            if other not in batches[0] and corpus.config.fields is corpus.config.keys is None:
                advice = suggest(other, batches[0])
                raise ConfigError(f"aliases names the unknown key {other!r}. {advice}")
            for arrays in batches if other in batches[0] else ():
                arrays[key] = arrays[other]
        return batches if corpus.config.keys is None else self._under_keys(batches)

    def _under_keys(self, batches: list[Arrays]) -> list[Arrays]:
        keys, there = self._corpus.config.keys or {}, batches[0]
        for key in keys.values():
            if key not in there and not self._corpus.is_turned_off(key):
                raise ConfigError(f"keys names the unknown key {key!r}. {suggest(key, there)}")
        return [{name: one[key] for name, key in keys.items() if key in there} for one in batches]
