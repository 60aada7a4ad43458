"""The one path from chunks to a batch: choose, read, stages, and then crop, pad and copy."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from streamdata.errors import ConfigError, suggest
from streamdata.format import Encoded, Timed
from streamdata.loading.batching import shorthand
from streamdata.loading.batching.batch_chunks import BatchChunks
from streamdata.loading.batching.choosers import Chooser, PositionChooser
from streamdata.loading.batching.handover import hand_over, take_over
from streamdata.loading.batching.loans import loan_readers
from streamdata.loading.batching.metadata import Metadata, add_key
from streamdata.loading.batching.padding import PadValues
from streamdata.loading.corpus import Corpus
from streamdata.loading.fetching.gather import Find
from streamdata.loading.fetching.row_source import DECODING_ROOM, RowSource, locate
from streamdata.loading.statistics import Stats
from streamdata.packs.reading.row_reader import Ranges
from streamdata.stages.base import ShorthandStage, Stage
from streamdata.stages.batch import PRIVATE, Batch, loan_key, served
from streamdata.stages.batch_field import BatchField
from streamdata.stages.dtypes import Cast, CastNow
from streamdata.stages.items import Collator, Item, Layouts, split
from streamdata.stages.masks import DropFrameAxis, Unscore
from streamdata.stages.rows import Allocate
from streamdata.stages.stage_list import StageList, origins, total_margins
from streamdata.stages.stopwatch import Report, Stopwatch
from streamdata.stages.transforms import Transforms

Arrays = dict[str, Any]  # a finished batch, as NumPy arrays and lists


class Assembler:
    """Makes batches for one config. Several threads may use it at once.

    Stages run in three groups. `stages` are those behind the config's own keys, its list up to
    `ToDevice`, and `dtypes`. Then come the user's `transforms`, and then the rest of the list.
    """

    def __init__(self, corpus: Corpus, stats: Stats | None, lenders: Mapping[str, Corpus]) -> None:
        catalog, config = corpus.catalog, corpus.catalog.config
        self._reader, self._catalog, self._config = corpus.reader, catalog, config
        self.listed = listed = StageList(config.stages)

        self.readers = shorthand.make_readers(corpus)
        self.served_readers = dict(zip(corpus.served, self.readers, strict=False))
        self._only_read = {reader.name for reader in self.readers} - set(corpus.served)
        self._loans = loan_readers(listed, lenders, self.served_readers)
        self._chooser = PositionChooser(catalog.cut.reads) if catalog.cut.reads else Chooser()

        masks = ["scored", *(f"{name}_scored" for name in catalog.schema.of_kind(Timed))]
        self._unscore, self._pad_values = Unscore(masks), PadValues(corpus)
        sizes = shorthand.size_stages(corpus, origins(listed.all))
        self.stages: list[Stage] = [
            *shorthand.make_stages(corpus, self.readers, stats),
            Metadata(corpus),
            *listed.early,
            *sizes,
            self._unscore,
            Cast(shorthand.served_dtypes(corpus)),
            self._pad_values,
        ]
        self._collator = Collator(config.time_axes, catalog.schema.of_kind(Encoded), config.columns)
        self._transforms = Transforms(config.transforms, self._collator)
        # A transform may have made its own masks.
        self._item_stages = [self._transforms, self._unscore] if config.transforms else []
        self._late_stages: list[Stage] = []
        if listed.late:
            self.stages.append(CastNow())
            self._late_stages = [
                *listed.late,
                *(s for s in sizes if s.field in origins(listed.late)),
            ]
        if catalog.cut.single_frames:
            (self._late_stages or self.stages).append(DropFrameAxis())

        margins = total_margins([*self.stages, *self._late_stages])
        for reader in self.readers:
            reader.margin = margins.get(reader.name, reader.margin)
        self._late_margins = total_margins(self._late_stages)
        self._late_loans = {loan_key(stage.full_name) for stage in listed.late}

    def ranges(self, chunks: BatchChunks) -> tuple[list[Ranges], np.ndarray]:
        """The bytes to fetch ahead. Each part has ranges for the chunks at the given places."""
        chunks, places = self._chooser.to_fetch(self._as_stages_see(chunks))
        requests = self._chooser.requests(chunks)
        requests += [request for reader in self.readers for request in reader.requests(chunks)]
        ranges = [locate(self._reader, self._config, request) for request in requests]
        return ranges + [loan.ranges(chunks) for loan in self._loans], places

    def prepare(
        self,
        chunks: BatchChunks,
        find: Find,
        allocate: Allocate,
        report: Report,
        decoding_room: int = DECODING_ROOM,
        draws: list[tuple[str, list[str]]] | None = None,
    ) -> Batch:
        """The batch before the user's transforms. Its large fields have not been copied yet."""
        damaged = np.zeros(len(chunks), bool)
        source = RowSource(self._reader, self._config, find, damaged, allocate, decoding_room)
        return self.read(self._chooser.choose(chunks, source), source, allocate, report, draws)

    def read(
        self,
        chunks: BatchChunks,
        source: RowSource,
        allocate: Allocate,
        report: Report,
        draws: list[tuple[str, list[str]]] | None = None,
    ) -> Batch:
        """`prepare`, for chunks that have been chosen."""
        chunks = self._as_stages_see(chunks)
        batch = Batch(chunks, allocate, source.damaged, Stopwatch(report))
        batch.draws = draws
        for reader in self.readers:
            reader.read(chunks, source, batch)
            batch.stopwatch.lap(f"field_{reader.name}")
        for loan in self._loans:
            loan.read(chunks, source, batch)
            batch.stopwatch.lap(loan.timer)
        _run(self.stages, batch)
        for name in self._only_read:
            batch.pop(name, None)
        return batch

    def finish(self, batch: Batch, for_device: bool = False) -> Arrays:
        """The batch as it is served; or `for_device`, as `finish_on_device` takes it."""
        _run(self._item_stages, batch)
        if for_device and self._late_stages:
            return hand_over(batch, self._late_margins, self._late_loans)
        _run(self._late_stages, batch)
        return self._serve(batch)

    def finish_on_device(
        self, handed: Mapping[str, Any], move: Callable[[Any], Any], report: Report
    ) -> Arrays:
        """Runs the stages after `ToDevice` on the tensors that `move` gives."""
        batch = take_over(handed, self._catalog, move, Stopwatch(report))
        batch.stopwatch.lap("transfer")
        _run(self._late_stages, batch)
        return self._serve(batch)

    def try_out(self, batch: Batch) -> None:
        """Run the rest of the config's list on a prepared batch, and all steps that wait."""
        if self._late_stages:
            _run([*self._item_stages, *self._late_stages], batch)
        for key in batch.keys() & set(batch.written):
            if isinstance(batch[key], BatchField):
                served(batch[key], batch)

    def items(
        self, chunks: BatchChunks, find: Find, allocate: Allocate
    ) -> tuple[list[Item], list[Layouts]]:
        """Each chunk by itself, uncropped and after all stages, for `collate`."""
        batch = self.prepare(chunks, find, allocate, defaultdict(float))
        if not self._late_stages:
            return self._transforms.items(batch)
        _run([*self._item_stages, *self._late_stages], batch)
        return split(batch)

    def collate(
        self,
        items: Sequence[Item],
        layouts: Sequence[Layouts],
        chunks: BatchChunks,
        allocate: Allocate,
    ) -> Arrays:
        """What `finish` gives for these chunks, but from their items."""
        intact, stopwatch = np.zeros(len(chunks), bool), Stopwatch(defaultdict(float))
        batch = Batch(chunks.uncropped(), allocate, intact, stopwatch)
        self._collator.fill(batch, items, layouts)
        self._unscore.apply(batch)
        return self._serve(batch)

    def _as_stages_see(self, chunks: BatchChunks) -> BatchChunks:
        """Frames that cropping removes are not even read, unless the user's stages see them."""
        return chunks.uncropped() if self._config.transforms or self.listed.all else chunks

    def _serve(self, batch: Batch) -> Arrays:
        out, lengths_keys = {}, {}
        self._pad_values.settle(batch)
        timed = {*self._reader.columns, "targets", *batch.written}
        for key, value in batch.items():
            if isinstance(key, str) and key.startswith(PRIVATE):
                continue
            if isinstance(value, BatchField):
                out[key], lengths = served(value, batch)
                if value.lengths_key:
                    lengths_keys[value.lengths_key] = lengths
                batch.stopwatch.lap(f"field_{key}" if key in timed else "meta")
            else:
                out[key] = value
        if "length" in out:
            out["length"] = np.minimum(out["length"], batch.chunks.served_frames)
        for key, lengths in lengths_keys.items():  # Items bring their own, which cropping caps.
            out[key] = np.minimum(out.get(key, lengths), lengths)
        for key, other in self._config.aliases.items():
            if other in out:
                add_key(out, key, out[other], "aliases")
            elif self._config.fields is None:
                raise ConfigError(f"aliases names the unknown key {other!r}. {suggest(other, out)}")
        return out


def _run(stages: Sequence[Stage], batch: Batch) -> None:
    for stage in stages:
        if batch.draws is not None and isinstance(stage, ShorthandStage):
            batch.draws.append((stage.field, stage.describe(batch)))
        stage.apply(batch)
        batch.stopwatch.lap(stage.timer)
