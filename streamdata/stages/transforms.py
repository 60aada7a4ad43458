"""The user's functions, which take one chunk at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from streamdata import rng
from streamdata.batch.batch import Batch
from streamdata.batch.items import Item, Origins, join, split
from streamdata.batch.running import RUNNING_STAGE, call_user
from streamdata.errors import ConfigError
from streamdata.stages.arguments import check_arguments
from streamdata.stages.base import Stage
from streamdata.stages.selection import Selection

Function = Callable[..., Any]


@dataclass(frozen=True)
class Transform(Stage):
    """Gives each chunk, as a dict of NumPy arrays, to a function. This is `transforms`.

    Args:
        function: `function(chunk, generator)` changes the dict, or returns another. A list of
            functions is run in its order.
        time_axes: The time axis of each array that it makes at another rate than the frames',
            counted without the batch's; or None for an array that is never cropped.
    """

    function: Function | tuple[Function, ...]
    time_axes: Mapping[str, int | None] | None = None

    def __post_init__(self) -> None:
        check_arguments(self)

    def prepare(self, selection: Selection) -> Selection:
        return selection

    def apply(self, batch: Batch) -> None:
        time_axes = {**self.prepared.time_axes, **(self.time_axes or {})}
        join(batch, self.items(batch), time_axes, self.prepared.single_frames)

    def items(self, batch: Batch) -> list[tuple[Item, Origins]]:
        """Each chunk after the functions, and what its arrays were before them."""
        functions = self.function if isinstance(self.function, tuple) else (self.function,)
        items = split(batch, self.prepared.masks, self.prepared.single_frames)
        for at, (item, origins) in enumerate(items):
            generator = rng.generator(batch.chunks.keys[at], RUNNING_STAGE.get().name)
            for function in functions:
                changed = call_user(function, batch.chunks.sample_id(at), item, generator)
                if changed is not None and not isinstance(changed, Mapping):
                    raise ConfigError(
                        f"a transform returned a {type(changed).__name__} for sample "
                        f"{batch.chunks.sample_id(at)!r}. Return the chunk's dict, or change it in "
                        "place."
                    )
                item = item if changed is None else dict(changed)
            items[at] = item, origins
        return items
