"""Arrays with no clock. Every chunk of a sample gets all of one."""

import numpy as np

from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import BatchField
from streamdata.batch.requests import RowRequest
from streamdata.format import Array
from streamdata.stages.base import Needs
from streamdata.stages.readers.base import FieldReader, Reading


class ArrayReader(FieldReader):
    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._fixed_rows: int | None = self.selection.field(self.name, Array).shape[0]
        self._spec = self.spec("none", says_lengths=self._fixed_rows is None)

    def needs(self, chunks: Chunks) -> Needs:
        return {self.name: RowRequest(self.name, chunks.samples)}

    def apply(self, batch: Batch) -> None:
        rows, _, lengths, *_ = batch.read(RowRequest(self.name, batch.chunks.samples))
        if self._fixed_rows is not None:  # A sample that lacks it gets zeros.
            lengths = np.full(len(lengths), self._fixed_rows)
        batch[self.name] = BatchField(rows, self._spec, lengths)
