"""What a stage may know of a stream before any row is read."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from streamdata.batch.chunks import Timeline
from streamdata.errors import ConfigError, suggest
from streamdata.format import Field, Schema
from streamdata.reading.reader import RowReader

Kind = TypeVar("Kind", bound=Field)


@dataclass(eq=False)
class Selection(ABC):
    """The selected samples, and how they are cut. `Stage.prepare` gets it.

    Attributes:
        index: A row for each sample, in the order in which `chunks.samples` numbers them.
        schema: The fields that can be read.
        served: Those that the batch holds.
        longest: No chunk has more model frames.
        longest_seconds: Nor does any last longer.
        crops: Whether batches are cropped to their shortest chunk.
        single_frames: Whether each chunk is one frame, which is served without a time axis.
        whole_samples: Whether the config cuts no sample.
        has_parts: Whether some chunk is only a part of its sample.
        cuts_spans: Whether some chunk is only a part of its span.
        tiles: Whether a sample's chunks score each of its frames once.
        examples: The first sample of each kind: by its rates, speed and sizes, and the fields that
            it has. However large the corpus, they are few.
        own_columns: The columns that chunks have of their own, as spans do.
    """

    index: pa.Table
    schema: Schema
    served: list[str]
    reader: RowReader
    timeline: Timeline
    longest: int
    longest_seconds: float
    crops: bool
    single_frames: bool
    whole_samples: bool
    has_parts: bool
    cuts_spans: bool
    tiles: bool
    examples: np.ndarray
    own_columns: pa.Table
    pad_values: Mapping[str, float]
    time_axes: Mapping[str, int | None]
    masks: Sequence[str]  # the keys that say what is scored
    classes: Mapping[str, Sequence[Any]]  # of each key that `ClassIds` makes
    stats: Any = None  # the config's, once they are fitted or loaded

    @abstractmethod
    def open(self, pack: Any, fields: Any = None) -> "Selection":
        """All samples of another pack, or of its path or URL, for a `RowRequest`'s `pack`.

        `fields` are their names, or a function that chooses those from the pack.
        """

    def rows(self, column: str) -> Any:
        """How many stored rows each sample has in a field."""
        return self.reader.extents[column].rows

    def examples_with(self, column: str) -> np.ndarray:
        """Those of the `examples` that have rows in a field."""
        return self.examples[self.rows(column)[self.examples] > 0]

    def distinct(self, column: str) -> list[Any]:
        """The values that chunks have in a column, of their own or of the index."""
        if column in self.own_columns.column_names:
            return self.own_columns[column].unique().to_pylist()
        return self.reader.kept.distinct(column, self.index[column]).to_pylist()

    def field(self, name: str, kind: type[Kind]) -> Kind:
        """A stored field, which must be of this kind."""
        if name not in self.schema:
            raise ConfigError(
                f"it reads no field {name!r}. Name one of the config's `fields`. "
                + suggest(name, self.schema)
            )
        if not isinstance(field := self.schema[name], kind):
            raise ConfigError(f"it needs {kind.__name__}, but {name!r} is {field}.")
        return field
