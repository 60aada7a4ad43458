"""What every reader is told."""

from typing import NamedTuple

import numpy as np

from streamdata.batch.axes import usual_axes
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import Clock, FieldSpec
from streamdata.batch.requests import Margin
from streamdata.stages.base import Stage
from streamdata.stages.selection import Selection


class Reading(NamedTuple):
    """How a field is to be read, as the config and the later stages want it."""

    name: str
    selection: Selection
    margin: Margin = Margin()
    uncropped: bool = True  # Otherwise the frames that cropping removes are not even read.
    says_sizes: bool = True  # unless a batch agrees on them


class FieldReader(Stage):
    """Reads one field. It changes no value: that is for other stages."""

    is_light = True

    def __init__(self, reading: Reading) -> None:
        self.name, self.selection, self.margin, self._uncropped, self._says_sizes = reading
        self.field, self.rows = self.selection.schema[self.name], self.selection.rows(self.name)

    def frames(self, chunks: Chunks) -> np.ndarray:
        """How many of each chunk's frames are read."""
        return chunks.whole if self._uncropped else chunks.length

    def spec(self, clock: Clock, says_lengths: bool = False) -> FieldSpec:
        """For rows that are served in the shape in which they are stored."""
        shape = self.selection.reader.columns[self.name].shape
        axes = usual_axes(shape)
        free = (name for name, size in zip(axes, shape, strict=True) if size is None)
        free_axes = tuple(free) if self._says_sizes else ()
        return FieldSpec(axes, clock, says_lengths=says_lengths, free_axes=free_axes)
