"""From the plan's chunks to those that are served. Some choices need the data."""

import numpy as np

from streamdata.loading.batching.batch_chunks import BatchChunks
from streamdata.loading.fetching.row_source import RowRequest, RowSource


class Chooser:
    """Serves the chunks as they were planned."""

    def choose(self, chunks: BatchChunks, source: RowSource) -> BatchChunks:
        return chunks

    def to_fetch(self, chunks: BatchChunks) -> tuple[BatchChunks, np.ndarray]:
        """Chunks that hold all that these will read, and for which of these each stands."""
        return chunks, np.arange(len(chunks))

    def requests(self, chunks: BatchChunks) -> list[RowRequest]:
        """The rows that `choose` reads."""
        return []


class PositionChooser(Chooser):
    """The plan only numbers a sample's single frames. Its `keep` field says which they are."""

    def __init__(self, field: str) -> None:
        self._field = field

    def choose(self, chunks: BatchChunks, source: RowSource) -> BatchChunks:
        (request,) = self.requests(chunks)
        values = source.read(request).padded(int(chunks.total.max()))
        records = chunks.catalog.cut.settle(chunks.records, values, source.damaged, chunks.epoch)
        return chunks.with_records(records)

    def to_fetch(self, chunks: BatchChunks) -> tuple[BatchChunks, np.ndarray]:
        firsts = np.unique(chunks.samples, return_index=True)[1]
        whole = chunks.records[firsts]
        whole["start"], whole["begin"], whole["end"] = 0, 0, chunks.total[firsts]
        return BatchChunks(chunks.catalog, chunks.epoch, whole, whole["end"]), firsts

    def requests(self, chunks: BatchChunks) -> list[RowRequest]:
        return [RowRequest(self._field, chunks.samples)]
