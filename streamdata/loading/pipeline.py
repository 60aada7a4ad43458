"""Everything that packs and a config decide, which never changes once it is built."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.rows import Allocate
from streamdata.config import Config
from streamdata.errors import ConfigError, DamageError
from streamdata.loading.batching.assembler import Assembler
from streamdata.loading.batching.joining import Joiner
from streamdata.loading.corpus import open_corpus
from streamdata.loading.joining_packs import Sources
from streamdata.loading.statistics.fitting import stats_for
from streamdata.planning.plan import Planner, Schedule
from streamdata.reading.files import Ranges
from streamdata.reading.finding import Finder, Held
from streamdata.reading.read_ahead import DiskWatch, fetch_now
from streamdata.reading.small_columns import Preloaded, small_columns
from streamdata.reading.source import OnDamage, RowSource, reader_for
from streamdata.stages import ClassIds
from streamdata.storage.process import PerProcess

_RANDOM = ("shuffle", "jitter", "positions")


class Pipeline:
    """With `plan_only`, no shard is read: that is enough to plan, but not to assemble."""

    def __init__(
        self,
        sources: Sources,
        config: Config,
        options: Mapping[str, Any],
        *,
        plan_only: bool = False,
    ) -> None:
        if not isinstance(config, Config):
            raise ConfigError(f"config is {config!r}. Pass sd.Config.load(...) or sd.Config(...).")
        self.corpus = corpus = open_corpus(sources, config, options)
        self.config, self.catalog, self.reader = corpus.config, corpus.catalog, corpus.reader
        self.sources, self.planner = sources, Planner(corpus.catalog)
        self.checks = config.verify or config.on_damage == "mask"
        self.on_damage: OnDamage = config.on_damage if self.checks else "ignore"
        if self.checks and not plan_only:
            self.reader.share_checksums()

        chunks = corpus.catalog.cut.totals.chunks if config.shuffle else 0
        remote = self.reader.files.remote | plan_only  # A plan is told as if the packs were on S3.
        self.small_columns, self.small_spans = small_columns(self.reader, chunks, remote)
        self.preloaded: list[Held] = []
        if self.small_columns and not plan_only:
            with contextlib.suppress(DamageError):  # It is raised for the chunks that it concerns.
                self.preloaded = [Preloaded(self.reader.files, self.small_spans)]
        self.stats = (
            None if plan_only else stats_for(corpus, self.on_damage, self.preloaded, self._run)
        )
        corpus.stats = self.stats
        self.assembler = Assembler(corpus, try_all=plan_only)
        self.joiner = Joiner(corpus, self.assembler.entries)
        for other in corpus.others if self.checks and not plan_only else ():
            other.reader.share_checksums()

        stores = {id(file.store): file.store for file in self.reader.files}.values()
        self.remote_stores = [store for store in stores if not store.is_local]
        all_small = len(self.small_columns) == len(self.reader.columns) and not corpus.others
        all_small &= not any(file.is_source for file in self.reader.files)
        self.fetches = bool(self.remote_stores) and not all_small
        self.disk = PerProcess(DiskWatch)
        # What the stages take from outside the config, wherever it lies. A saved state checks it.
        self.stage_inputs = [other.catalog.digest for other in corpus.others]
        self.stage_inputs += map(str, self.assembler.trial.token_ids)
        numbering = [stage for stage in corpus.stages if isinstance(stage, ClassIds)]
        self.classes = {one.into or one.column: one.labels(corpus) for one in numbering}
        self.stage_inputs += [str(one.labels(corpus)) for one in numbering if not one.classes]

    @property
    def varies_by_epoch(self) -> bool:
        """Can the batches of one epoch differ from those of another?"""
        config = self.config
        if self.assembler.trial.may_draw or (config.frames and config.frames.place == "random"):
            return True
        is_drawn = self.catalog.weighted_sampler is not None or self.catalog.speeds.choices > 1
        return is_drawn or any(getattr(config, key) for key in _RANDOM)

    @property
    def bytes_preloaded(self) -> int:
        """The size of the small columns that were fetched whole."""
        return int(self.small_spans.sizes.sum()) if self.preloaded else 0

    def chunks_of(self, epoch: int, schedule: Schedule, batches: slice) -> Chunks:
        """Those of some consecutive batches of a compact schedule."""
        chosen = schedule.batches[batches]
        first, sizes = chosen["first"].item(0), chosen["size"]
        frames, fillers = chosen["length"].repeat(sizes).astype(np.int64), chosen["filler"] > 0
        records = schedule.chunks[first : first + len(frames)]
        return Chunks(self.catalog, epoch, records, frames, fillers.repeat(sizes))

    def _run(self, assembler: Assembler, chunks: Chunks) -> Batch:
        """These chunks after all stages of another assembler."""
        files = self.reader.files
        held = fetch_now(files, self.locate(chunks, assembler)) if files.remote.any() else []
        source = self.source(chunks, held, np.empty)
        batch = assembler.begin(chunks, source, np.empty, defaultdict(float))
        for entry in assembler.entries:
            entry.apply(batch)
        return batch

    def locate(
        self, chunks: Chunks, assembler: Assembler | None = None
    ) -> list[tuple[Ranges, np.ndarray]]:
        """The bytes to fetch for these chunks, each range with the chunk that needs it."""
        located = []
        for request in (assembler or self.assembler).requests(chunks):
            is_held = request.pack in (None, self.corpus) and request.column in self.small_columns
            reader = reader_for(request, self.reader)
            located += reader.locate(request, self.checks, only_sources=is_held)
        return located

    def source(self, chunks: Chunks, held: Sequence[Held], allocate: Allocate) -> RowSource:
        """What a batch reads through, given the bytes that were fetched ahead for it."""
        finder = Finder(self.reader.files, [*self.preloaded, *held])
        return RowSource(self.reader, finder, self.on_damage, np.zeros(len(chunks), bool), allocate)
