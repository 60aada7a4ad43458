"""Everything that packs and a config decide, which never changes once it is built."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamdata.codecs import Zstd
from streamdata.config import Config
from streamdata.errors import ConfigError
from streamdata.format import Encoded
from streamdata.loading.batching.assembler import Assembler
from streamdata.loading.batching.batch_chunks import BatchChunks
from streamdata.loading.batching.config_checks import check_config
from streamdata.loading.batching.dry_run import DryRun, dry_run
from streamdata.loading.batching.loans import open_lenders
from streamdata.loading.corpus import Sources, open_corpus
from streamdata.loading.fetching.direct import DirectReads
from streamdata.loading.fetching.downloads import Downloads
from streamdata.loading.fetching.prefetch import DiskWatch, PrefetchBuffer, ReadPlan
from streamdata.loading.joining import Joiner
from streamdata.loading.statistics import stats_for
from streamdata.planning.chunks import fed_lengths
from streamdata.planning.plan import Planner, Schedule
from streamdata.stages import Bins, ClassIds, Standardize, SwapChannels, Tokenize
from streamdata.storage.process import PerProcess

_LIGHT_BYTES = 4 << 20
_LIGHT_STAGES = (Bins, ClassIds, Standardize, SwapChannels, Tokenize)
_RANDOM = ("shuffle", "jitter", "augment", "balance", "weights", "epoch_size", "positions")


class Pipeline:
    """With `fit=False`, no shard is read for statistics: enough to plan, but not to assemble."""

    def __init__(
        self, sources: Sources, config: Config, options: Mapping[str, Any], *, fit: bool = True
    ) -> None:
        if not isinstance(config, Config):
            raise ConfigError(f"config is {config!r}. Pass sd.Config.load(...) or sd.Config(...).")
        corpus = open_corpus(sources, config, options)
        check_config(corpus)
        lenders = open_lenders(corpus, options)
        self.config, self.catalog = corpus.catalog.config, corpus.catalog
        self.reader = corpus.reader
        self.sources, self.options, self.known = sources, options, corpus.known  # for reports
        stores = {id(file.store): file.store for file in corpus.reader.files}.values()
        self.remote_stores = [store for store in stores if not store.is_local]
        self.stats = stats_for(corpus) if fit else None
        self.planner = Planner(corpus.catalog)
        self.assembler = Assembler(corpus, self.stats, lenders)
        self.dry_run = DryRun()
        if config.stages:
            self.dry_run = dry_run(corpus, Assembler(corpus, self.stats, lenders))
        # What the stages take from outside the config, wherever it lies. A saved state checks it.
        self.stage_inputs = [one.catalog.digest for one in lenders.values()]
        self.stage_inputs += map(str, self.dry_run.token_ids)
        self.joiner = Joiner(corpus)
        self.direct = DirectReads(corpus.reader)
        self._disk = PerProcess(DiskWatch)

    @property
    def varies_by_epoch(self) -> bool:
        """Can the batches of one epoch differ from those of another?"""
        return any(getattr(self.config, key) for key in (*_RANDOM, "stages", "transforms"))

    def is_light(self, schedule: Schedule) -> bool:
        """Are the batches so small that a thread would cost more than it hides?

        Making such a batch takes about a millisecond and holds the GIL, so it can't overlap with
        the caller's Python. A thread adds 30 to 80%, in hand-overs and in cold caches.
        """
        config, catalog, batches = self.config, self.catalog, schedule.batches[:64]
        if config.transforms or config.sample_rate or catalog.schema.of_kind(Encoded):
            return False
        if not all(isinstance(one.stage, _LIGHT_STAGES) for one in self.assembler.listed.all):
            return False
        codecs = (codec for table in self.reader.groups.values() for codec in table.codecs)
        if not all(isinstance(codec, Zstd) for codec in codecs):
            return False
        chunks = schedule.chunks[: batches["size"].sum()]
        shares = fed_lengths(chunks) / catalog.frames[chunks["sample"]]
        return (catalog.payload(chunks["sample"]) * shares).sum() < _LIGHT_BYTES * len(batches)

    def prefetch(self, downloads: Downloads, epoch: int, schedule: Schedule) -> PrefetchBuffer:
        """Start fetching what a compact schedule needs."""
        busy = self._disk.value.is_busy()
        plan = self.read_plan(epoch, schedule) if busy or self.remote_stores else ReadPlan.none()
        return PrefetchBuffer(downloads, self.direct, plan, announce=busy)

    def read_plan(self, epoch: int, schedule: Schedule) -> ReadPlan:
        sizes = schedule.batches["size"]
        uses = np.repeat(np.arange(len(sizes)), sizes)
        frames = np.repeat(schedule.batches["length"], sizes)
        chunks = BatchChunks(self.catalog, epoch, schedule.chunks, frames)
        ranges, places = self.assembler.ranges(chunks)
        return ReadPlan.of(ranges, uses[places])
