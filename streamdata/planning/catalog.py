"""What planning knows of each sample: its length and size, and how it is cut and drawn."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from streamdata.array_tools import computed
from streamdata.config.settings import Config
from streamdata.errors import ConfigError
from streamdata.format import Audio, Frames, Schema, index
from streamdata.planning import released, selection
from streamdata.planning.chunks import fed_lengths
from streamdata.planning.cuts import cut_for
from streamdata.planning.lengths import Lengths
from streamdata.planning.sampling import WeightedSampler
from streamdata.planning.spans import Spans
from streamdata.storage.shared_copies import shared_array


class StoredSizes(NamedTuple):
    """For each sample, in the fields that are read."""

    total: np.ndarray  # the bytes that are stored
    group: np.ndarray  # about those of one group of each, which a chunk fetches beyond its share


class Catalog(Lengths):
    """The selected samples, as columns. `schema` holds the fields that will be read."""

    def __init__(
        self,
        table: pa.Table,
        schema: Schema,
        config: Config,
        pack_sizes: Sequence[int],
        stored: StoredSizes | None = None,
        spans: Spans | None = None,
    ) -> None:
        super().__init__(table, schema, config, spans)
        self.stored = stored  # if any field has a codec. It must never steer the plan.
        self.cut = cut = cut_for(self)
        self.frame_budget, self.pad_to = self.in_frames("frame_budget"), self.in_frames("pad_to")
        if not config.batch_size and 0 < self.frame_budget < self.pad_to:
            raise ConfigError(
                f"pad_to {self.pad_to} is above frame_budget {self.frame_budget}, so no batch "
                "would fit. Lower pad_to, or raise the budget."
            )
        self._pack_sizes = pack_sizes
        self.weighted_sampler = (
            WeightedSampler(cut, config, pack_sizes) if selection.is_weighted(config) else None
        )
        self.batch_classes = self._batch_classes()

    def padded(self, frames: Any) -> Any:
        """Lengths, rounded up as `pad_to` says."""
        return frames + -frames % self.pad_to if self.pad_to else frames

    def _batch_classes(self) -> np.ndarray | None:
        if not (names := self.config.batch_by):
            return None
        rows = self.cut.rows([*names, *(f"{name}_sizes" for name in names)])
        return selection.batch_classes(rows, names)

    @cached_property
    def offset_bytes(self) -> int:
        """About how many decoded bytes `offsets` add to an item."""
        total = 0
        for name in self.config.offsets.keys() & self.schema.of_kind(Frames):
            frame_bytes = np.mean(index.row_bytes(self.table, self.schema.columns[name]))
            total += (len(set(self.config.offsets[name])) - 1) * int(frame_bytes)
        return total

    def payload(self, samples: np.ndarray | slice | None = None) -> np.ndarray:
        """Decoded bytes of the fields that are read, whatever the layout and codecs."""
        if samples is None:
            return computed(self.payload, len(self), np.int64)
        total = np.zeros(len(self.frames[samples]), np.int64)
        for counts, width in self._widths:
            total += counts[samples] * width
        return total

    def chunk_bytes(self, chunks: np.ndarray) -> np.ndarray:
        """About how many stored bytes each chunk reads."""
        samples, part = chunks["sample"], np.ones(len(chunks))
        decoded = self.payload(samples)
        if not self.cut.reads:
            part = fed_lengths(chunks) / self.frames[samples]
            part += self.offset_bytes / np.maximum(decoded, 1)
        if self.stored is None:
            return decoded * part
        total = self.stored.total[samples]
        return np.minimum(total * part + self.stored.group[samples], total)

    @cached_property
    def _widths(self) -> list[tuple[np.ndarray, int]]:
        widths: dict[str, int] = {}
        varying = []
        for column in self.schema.columns.values():
            if column.varies:
                rows = index.numbers(self.table[column.count])
                varying.append((rows * index.row_bytes(self.table, column), 1))
            else:
                widths[column.count] = widths.get(column.count, 0) + column.row_bytes
        fixed = [(index.numbers(self.table[name]), width) for name, width in widths.items()]
        return [(shared_array(counts), width) for counts, width in varying + fixed]

    def donors(self) -> np.ndarray | None:
        """Which samples can lend their audio; None when no audio is augmented."""
        names = [name for name in self.schema.of_kind(Audio) if name in self.config.augment]
        able = self.frames > 0
        for name in names:
            able &= index.numbers(self.table[f"{name}_samples"]) > 0
        return able if names else None

    @cached_property
    def digest(self) -> str:
        """Stands for these samples in this order, wherever and however they are stored."""
        state = xxhash.xxh3_64()
        for name in ("sample_id", "group"):
            text = index.whole(self.table[name])
            sizes = pc.binary_length(text).to_numpy().astype(np.int32, copy=False)
            first = int(index.text_offsets(text)[0])
            state.update(sizes.data)
            state.update(memoryview(text.buffers()[2])[first : first + int(sizes.sum())])
        cut, drawn = self.cut.inputs, []
        if self.weighted_sampler:
            drawn = released.weights_in_digest(self.cut, self.config, self._pack_sizes)
        both = (*cut, *drawn) if self.cut.reads else (*drawn, *cut)  # as released states have them
        for numbers in (self.frames, self.payload(), *both, self.batch_classes):
            state.update(b"" if numbers is None else np.ascontiguousarray(numbers).data)
        return state.hexdigest()
