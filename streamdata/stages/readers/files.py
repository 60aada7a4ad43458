"""Files from other people's tars, decoded one by one."""

from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.items import stacked_if_alike
from streamdata.batch.requests import RowRequest
from streamdata.errors import SampleError, StreamDataError
from streamdata.stages.base import Needs
from streamdata.stages.readers.base import FieldReader


class FileReader(FieldReader):
    is_light = False

    def needs(self, chunks: Chunks) -> Needs:
        return {self.name: RowRequest(self.name, chunks.samples)}

    def apply(self, batch: Batch) -> None:
        chunks, values = batch.chunks, []
        files = batch.read(RowRequest(self.name, chunks.samples))
        is_there = self.selection.reader.extents[self.name].file[chunks.samples] >= 0
        for at, usable in enumerate((is_there & ~batch.damaged).tolist()):
            try:
                values.append(self.field.decode([files.chunk(at)]) if usable else None)
            except StreamDataError as error:
                sample_id = chunks.sample_id(at)
                raise SampleError(f"Sample {sample_id!r}, field {self.name!r}: {error}") from None
        batch[self.name] = stacked_if_alike(values)
        batch.files.add(self.name)
