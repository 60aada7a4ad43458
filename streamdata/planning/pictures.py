"""The sizes of the served pictures after the stages, for `pixel_budget` and `batch_by`."""

from collections.abc import Collection
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa

from streamdata.config.settings import Config
from streamdata.errors import ConfigError
from streamdata.format import Frames, Schema
from streamdata.packs.reading.picture_columns import picture_sizes
from streamdata.planning.selection import paired
from streamdata.stages import Fit
from streamdata.storage.kept import Kept


class ServedPictures:
    """Methods take each chunk's sample and its served frames.

    Attributes:
        agreed: The keys on whose sizes a batch agrees. Under `pixel_budget` those are all: a wide
            picture beside a tall one would be padded to far more than either counts.
    """

    def __init__(
        self, table: pa.Table, schema: Schema, config: Config, unserved: Collection[str], kept: Kept
    ) -> None:
        self._table, self._schema, self._kept = table, schema, kept
        self._stages = [stage for stage in config.stages if not stage.is_off]
        self._copies = {  # the pictures that each key has for a frame
            name: len(config.offsets.get(name, [0])) for name in picture_sizes(table[:0], schema)
        }
        self._fitted: set[str] = set()
        for stage in self._stages:
            made = {key: old for key, old in stage.sources().items() if old in self._copies}
            self._copies |= {key: self._copies[old] * stage.view_count for key, old in made.items()}
            is_fit = isinstance(stage, Fit)
            self._fitted |= {key for key, old in made.items() if is_fit or old in self._fitted}
        served = [key for key in self._copies if key not in unserved]
        if config.pixel_budget and not served:
            raise ConfigError(
                "pixel_budget counts the pictures of Frames fields, but none is served "
                f"({', '.join(schema.of_kind(Frames)) or 'there are no such fields'}). Use "
                "frame_budget or batch_size."
            )
        named = [
            name.removesuffix("_sizes") for name in config.batch_by or () if self.decides(name)
        ]
        self.agreed = list(dict.fromkeys([*(served if config.pixel_budget else ()), *named]))
        self._counted = served

    def decides(self, name: str) -> bool:
        """Whether a name in `batch_by` stands for sizes that no column of the index gives."""
        key, columns = name.removesuffix("_sizes"), self._table.column_names
        if key not in self._copies or (name == key and name in columns):
            return False
        return key in self._fitted or f"{key}_sizes" not in columns

    @cached_property
    def stored(self) -> dict[str, np.ndarray]:
        table, kept = self._table, self._kept
        return kept.joined(
            "picture sizes",
            lambda: (picture_sizes(table[at], self._schema) for at in kept.pieces()),
        )

    def classes(self, samples: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """A number for each chunk, which chunks share if they agree in their sizes."""
        sizes, kinds = self._after_stages(samples, frames)
        return reduce(paired, (side for key in self.agreed for side in sizes[key].T))[kinds]

    def pixels(self, samples: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Those of one frame of each chunk, in all its keys and views."""
        sizes, kinds = self._after_stages(samples, frames)
        return np.sum([sizes[key].prod(axis=1) * self._copies[key] for key in self._counted], 0)[
            kinds
        ]

    def sizes(self, key: str, samples: np.ndarray, frames: np.ndarray) -> np.ndarray | None:
        """`[N, 2]`: each chunk's height and width in a key, if that holds stored pictures."""
        if key not in self._copies:
            return None
        sizes, kinds = self._after_stages(samples, frames)
        return sizes[key][kinds]

    @cached_property
    def _stored_kinds(self) -> np.ndarray:
        sides = [side for sizes in self.stored.values() for side in sizes.T]
        return self._kept.whole("picture kinds", lambda: reduce(paired, sides))

    def _after_stages(
        self, samples: np.ndarray, frames: np.ndarray
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Each key's sizes for the few kinds of chunk that there are, and each chunk's kind."""
        kinds = paired(self._stored_kinds[samples], frames)
        examples = np.zeros(kinds.max() + 1, np.int64)
        examples[kinds] = np.arange(len(kinds))
        samples, frames = samples[examples], frames[examples].astype(np.int64)
        sizes = {key: stored[samples].astype(np.int64) for key, stored in self.stored.items()}
        for stage in self._stages:
            sizes |= {key: sizes[old] for key, old in stage.sources().items() if old in sizes}
            sizes = {key: stage.sizes(key, own, frames) for key, own in sizes.items()}
        return sizes, kinds
