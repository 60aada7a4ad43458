"""What planning knows of each sample: its length and size, and how it is cut and drawn."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from streamdata.array_tools import computed
from streamdata.config.settings import Config
from streamdata.errors import ConfigError
from streamdata.format import Schema, index
from streamdata.layouts.group_table import GroupTable
from streamdata.planning import released, selection
from streamdata.planning.cuts import cut_for
from streamdata.planning.lengths import Lengths
from streamdata.planning.pictures import ServedPictures
from streamdata.planning.sampling import WeightedSampler, pack_shares
from streamdata.planning.spans import Spans
from streamdata.storage.shared_copies import shared_array


class Catalog(Lengths):
    """The selected samples, as columns. `schema` holds the fields that will be read.

    Only stages read those of them that are `unserved`.
    """

    def __init__(
        self,
        table: pa.Table,
        schema: Schema,
        config: Config,
        pack_sizes: Sequence[int],
        spans: Spans | None = None,
        groups: Mapping[str, GroupTable] | None = None,
        unserved: Collection[str] = (),
        pack_names: Sequence[str] = (),
    ) -> None:
        super().__init__(table, schema, config, spans, groups or {})
        self.cut = cut = cut_for(self)
        self.frame_budget, self.pad_to = self.in_frames("frame_budget"), self.in_frames("pad_to")
        if not config.batch_size and 0 < self.frame_budget < self.pad_to:
            raise ConfigError(
                f"pad_to {self.pad_to} is above frame_budget {self.frame_budget}, so no batch "
                "would fit. Lower pad_to, or raise the budget."
            )
        if config.lanes:
            if not self.can_cut:
                raise ConfigError(
                    "lanes cuts samples into windows, but length_by only measures them. Name an "
                    "Array field that is served."
                )
            self.pad_to = cut.longest
        self.row_frames, self.gap = self._joined_rows() if config.concatenate else (0, 0)
        self.pack_sizes, self._shares = pack_sizes, pack_shares(config, pack_sizes, pack_names)
        self.weighted_sampler = (
            WeightedSampler(cut, config, self._shares) if selection.is_weighted(config) else None
        )
        self.pictures = ServedPictures(table, schema, config, unserved)
        self.batch_classes = self._batch_classes()
        # whether some chunks may not share a batch
        self.has_classes = bool(config.batch_by or config.lengths or self.pictures.agreed)

    def _joined_rows(self) -> tuple[int, int]:
        """The frames of a row under `concatenate`, and those between its chunks."""
        if self.unmeasured:
            raise ConfigError(
                f"concatenate needs lengths, but {self.unmeasured:,} of the samples have none. Set "
                "length_by to the field or column that gives them."
            )
        room, lengths = self.in_frames("concatenate.to"), self.cut.estimates()[1]
        if lengths.max() > room:
            sample_id = self.sample_id(self.cut.sample_of(np.array([lengths.argmax()]))[0])
            fix = f"{self.cut.to_shorten} to cut it, leave" if self.can_cut else "Leave"
            raise ConfigError(
                f"Sample {sample_id!r} gives a chunk of {lengths.max():,} frames, but a row of "
                f"concatenate has {room:,}. {fix} it out with `where`, or raise concatenate.to."
            )
        return room, self.in_frames("concatenate.gap")

    def padded(self, frames: Any) -> Any:
        """Lengths, rounded up as `pad_to` says."""
        return frames + -frames % self.pad_to if self.pad_to else frames

    def classes(self, chunks: np.ndarray) -> np.ndarray:
        """A number for each chunk. Those of a batch have the same."""
        kinds = [] if self.batch_classes is None else [self.batch_classes[self.cut.row_of(chunks)]]
        if self.config.lengths:
            kinds.append(self.served(chunks))
        if self.pictures.agreed:
            kinds.append(self.pictures.classes(chunks["sample"], self.served(chunks)))
        return reduce(selection.paired, kinds or [np.zeros(len(chunks), np.int32)])

    def fitting(self, lengths: np.ndarray, pixels: np.ndarray | None) -> np.ndarray:
        """How many chunks like each one a batch may have, by their padded lengths and, under
        `pixel_budget`, the `pixels` of a frame."""
        config, fitting = self.config, []
        if self.frame_budget:
            fitting.append(self.frame_budget // lengths)
        if config.pixel_budget and pixels is not None:
            fitting.append(config.pixel_budget // (np.maximum(pixels, 1) * lengths))
        return np.clip(reduce(np.minimum, fitting), config.min_batch, config.max_batch or 1 << 30)

    def _batch_classes(self) -> np.ndarray | None:
        """For each row, by the columns in `batch_by`."""
        if not (names := [n for n in self.config.batch_by or () if not self.pictures.decides(n)]):
            return None
        rows = self.cut.rows([*names, *(f"{name}_sizes" for name in names)])
        return selection.batch_classes(rows, names)

    def payload(self, samples: np.ndarray | slice | None = None) -> np.ndarray:
        """Decoded bytes of the fields that are read, whatever the layout and codecs."""
        if samples is None:
            return computed(self.payload, len(self), np.int64)
        total = np.zeros(len(self.frames[samples]), np.int64)
        for counts, width in self._widths:
            total += counts[samples] * width
        return total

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
            drawn = released.weights_in_digest(self.cut, self.config, self._shares)
        both = (*cut, *drawn) if self.cut.reads else (*drawn, *cut)  # as released states have them
        sizes = self.pictures.stored.values() if self.pictures.agreed else ()
        for numbers in (self.frames, self.payload(), *both, self.batch_classes, *sizes):
            state.update(b"" if numbers is None else np.ascontiguousarray(numbers).data)
        return state.hexdigest()
