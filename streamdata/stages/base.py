"""What every stage offers."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import BatchField
from streamdata.batch.requests import Margin, RowRequest
from streamdata.batch.running import RUNNING_STAGE
from streamdata.batch.serving import crop
from streamdata.errors import ConfigError
from streamdata.stages.arguments import Keys, Share, check_arguments, listed
from streamdata.stages.selection import Selection

Needs = Mapping[str, RowRequest | Margin]


class Stage(ABC):
    """One step that every batch goes through. Subclass it as a frozen dataclass, and write `apply`.

    A chunk's result must not depend on its batch mates, and all that is random must come from
    `batch.uniform`. When a stream is made, the stage is tried once on a batch of zeros: that
    finds a wrong list early, and tells `plan` the size of a batch.

        @dataclass(frozen=True)
        class Negate(Stage):
            field: str

            def apply(self, batch):
                batch[self.field] = batch[self.field].with_step(lambda rows, out, start: -rows)
    """

    prepared: Any = None
    _gate: Callable[[Chunks], np.ndarray] | None = None  # set by `prob`, or by a group
    # It needs little memory beside its input, so it may be given several small batches as one.
    is_light: ClassVar[bool] = False
    # After `ToDevice`, what its `needs` ask for stays in NumPy, for work that only the CPU can do.
    reads_on_host: ClassVar[bool] = False

    @abstractmethod
    def apply(self, batch: Batch) -> None:
        """Change, add or remove keys of the batch. Several threads may call this at once."""

    def prepare(self, selection: Selection) -> Any:
        """Work out, once for a stream, what doesn't depend on the chunks. It becomes `prepared`.

        Raise a `ConfigError` here if some sample is sure to fail.
        """
        return None

    def needs(self, chunks: Chunks) -> Needs:
        """What else it must read for these chunks. All of it is planned and fetched ahead.

        A `RowRequest` goes under any name, by which `batch.needed()` then gives its rows. A
        `Margin` goes under a key of the batch, and must be the same for all chunks. Those rows
        pass through the earlier stages too, and `field.around` gives them.
        """
        return self.margins()

    def applies_to(self, chunks: Chunks) -> np.ndarray:
        """`[B]`: the chunks that it is for, under `prob` or in a group. It may skip the others."""
        return self._gate(chunks) if self._gate else np.ones(len(chunks), bool)

    def margins(self) -> Mapping[str, Margin]:
        """The short form of `needs`, for a stage that only looks around its chunks."""
        return {}

    @property
    def uses_whole_chunk(self) -> bool:
        """Whether a row's result depends on all of the chunk, so that cropping must come after."""
        return False

    def describe(self, batch: Batch) -> list[str]:
        """For each chunk, in words, what `apply` is about to draw for it. `preview` shows this."""
        return []

    @property
    def is_off(self) -> bool:
        """Whether it is left out, since it lacks something that only the user can give."""
        return False

    def sources(self) -> Mapping[str, str]:
        """For each key that it writes, the key that it is made from."""
        return {}

    def sizes(self, key: str, sizes: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """`[N, 2]`: the heights and widths of `key` after this stage, for the plan to go by.

        `sizes` are those before it, of the key that `key` is made from, and `frames` has each
        chunk's frames. It is called without `prepare`.
        """
        return sizes

    @property
    def view_count(self) -> int:
        """How many views it makes of each chunk, in the keys that it writes."""
        return 1


@dataclass(frozen=True)
class FieldStage(Stage):
    """Changes `field`, or each of a list of fields by the same draws.

    With `into`, the result goes under a new key, and the field stays as it was.
    """

    field: Keys
    into: Keys | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_arguments(self)
        if self.into is not None and len(set(listed(self.into))) != len(listed(self.field)):
            raise ConfigError(f"{type(self).__name__}: give `into` one new key for each field.")

    def sources(self) -> Mapping[str, str]:
        return dict(zip(listed(self.into or self.field), listed(self.field), strict=True))

    def apply(self, batch: Batch) -> None:
        running = RUNNING_STAGE.get()
        draws = running.draws
        for target, source in self.sources().items():
            running.draws = draws
            changed = self.change(source, batch.field(source), batch)
            batch.put(target, changed, replace=target == source)

    @abstractmethod
    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        """The new field. `key` is that of the old one."""


@dataclass(frozen=True)
class ChanceStage(FieldStage):
    """Keeps its field's shape and type, so a chunk may go through it only with chance `prob`."""

    prob: Share = dataclasses.field(default=1.0, kw_only=True)


@dataclass(frozen=True)
class ReadingStage(Stage):
    """Reads a stored `field` in its own way. The batch lacks that key until this stage."""

    field: str

    def __post_init__(self) -> None:
        check_arguments(self)

    def sources(self) -> Mapping[str, str]:
        return {self.field: self.field}


@dataclass(frozen=True)
class Trim(Stage):
    """Crops the chunks to the length of their batch here, under `collate: crop`.

    Later stages then see only the frames that are served. Without it, cropping comes last, or just
    before `ToDevice`.
    """

    is_light = True

    def apply(self, batch: Batch) -> None:
        crop(batch)


@dataclass(frozen=True)
class ToDevice(Stage):
    """The stages after this one run on the `device` of `sd.Loader`, beside the training step.

    They come after `dtypes`, `transforms` and cropping. So pictures can cross the bus as uint8,
    and become floats there. Without a device, those stages run where the others do.
    """

    def apply(self, batch: Batch) -> None:
        """It only marks a place in the list."""
