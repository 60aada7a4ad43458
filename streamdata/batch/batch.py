"""A batch in the making."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamdata.batch.axes import Axes
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import BatchField, FieldSpec
from streamdata.batch.requests import RowRequest
from streamdata.batch.rows import Allocate, Rows
from streamdata.batch.stopwatch import Stopwatch
from streamdata.errors import ConfigError, suggest


class RequestSource(Protocol):
    """What answers a batch's requests."""

    def read(self, request: RowRequest, lead: np.ndarray | None = None) -> BatchField:
        """The rows, as a field with no clock."""

    def of_chunk(self, at: int) -> "RequestSource": ...


class Needed(NamedTuple):
    """One of a stage's `needs`, and its answer."""

    request: RowRequest
    field: BatchField


class Batch(dict[str, Any]):
    """Maps each key to a `BatchField`, or else to an array or list with a value for each chunk.

    Attributes:
        chunks: Its `Chunks`.
        length: The frames of each: all of them, until the batch has been cropped.
        allocate: Gives recycled memory, which large arrays should be written into.
        damaged: Marks the chunks whose stored bytes were found to be wrong.
    """

    def __init__(
        self,
        chunks: Chunks,
        source: RequestSource | None,
        allocate: Allocate,
        damaged: np.ndarray,
        stopwatch: Stopwatch,
    ) -> None:
        self.chunks, self.source, self.allocate = chunks, source, allocate
        self.length, self.damaged, self.stopwatch = chunks.whole, damaged, stopwatch
        self.files: set[str] = set()  # the keys of decoded files, which are never padded
        self.partners: dict[str, list[Batch]] = {}  # their own batches, by their name
        self.written: list[str] = []  # the keys that the config's `stages` have changed or made
        self.draws: list[tuple[str, list[str]]] | None = None  # Given a list, stages say theirs.
        self.read_needs: Callable[[], Mapping[str, Needed]] = dict  # of the running stage

    def __missing__(self, key: str) -> Any:
        raise ConfigError(
            f"the batch has no key {key!r} here. Name one of the config's `fields`, or a key that "
            f"an earlier stage makes. {suggest(str(key), map(str, self))}"
        )

    def uniform(self, count: int | None = None) -> np.ndarray:
        """New random numbers in [0, 1): one for each chunk, as `[B]`, or `[count, B]`."""
        return self.chunks.uniform(count)

    def needed(self) -> Mapping[str, Needed]:
        """Each request of the running stage's `needs` with its rows, under the name given there."""
        return self.read_needs()

    def read(
        self, request: RowRequest, *, lead: np.ndarray | None = None, chunk: int | None = None
    ) -> BatchField:
        """Stored rows. If no stage's `needs` asked for them, they are fetched only now.

        The first `lead` of them come before row 0. With `chunk`, the request is for that one alone.
        """
        if self.source is None:
            raise ConfigError("it reads rows, which only `needs` can do after ToDevice.")
        return (self.source if chunk is None else self.source.of_chunk(chunk)).read(request, lead)

    def field(self, key: str) -> BatchField:
        if not isinstance(field := self[key], BatchField):
            raise ConfigError(f"{key!r} has no rows, but one value for each chunk. Name a field.")
        return field

    def column(self, name: str) -> list[Any]:
        """Each chunk's value in a column of the index, or in a list that the batch holds."""
        if isinstance(values := self.get(name), list):
            return values
        if name not in self["meta"][0]:
            raise ConfigError(f"there is no column {name!r}. {suggest(name, self['meta'][0])}")
        return [row[name] for row in self["meta"]]

    def put(self, key: str, value: Any, *, replace: bool) -> None:
        """`batch[key] = value`. Unless it is meant to `replace` one, the key must be new."""
        if not replace and key in self.served_keys():
            raise ConfigError(f"it would replace the batch's {key!r}. Give it another name.")
        self[key] = value

    def served_keys(self) -> set[str]:
        """Its keys, and those that its fields will bring along."""
        specs = {key: field.spec for key, field in self.items() if isinstance(field, BatchField)}
        lengths = (f"{key}_lengths" for key, spec in specs.items() if spec.says_lengths)
        return {*self, *lengths, *(f"{key}_sizes" for key, spec in specs.items() if spec.free_axes)}

    def per_frame(self, rows: Rows, lengths: np.ndarray, axes: Axes | None = None) -> BatchField:
        """A field with a row for each of the chunks' first `lengths` frames."""
        spec = FieldSpec(("",) * len(rows.shape) if axes is None else axes, "frames")
        return BatchField(rows, spec, lengths, self.chunks.frame_rate)
