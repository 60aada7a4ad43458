"""What planning knows of each sample: its length and size, and how it is cut and drawn."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from streamdata.array_tools import computed
from streamdata.config.settings import Config
from streamdata.errors import ConfigError
from streamdata.format import Column, Schema, index
from streamdata.layouts.group_table import GroupTable
from streamdata.planning import released, selection
from streamdata.planning.cuts import cut_for
from streamdata.planning.lengths import Lengths
from streamdata.planning.pictures import ServedPictures
from streamdata.planning.sampling import WeightedSampler, pack_shares
from streamdata.planning.spans import Spans
from streamdata.storage.kept import Kept

ROUND_CHUNKS = 1 << 19  # An epoch with more is planned in rounds.
# The catalog doesn't depend on these keys, or else `kept` has their effect in its key already.
_NOT_IN_KEY = {"seed", "stages", "transforms", "targets", "stats", "spans", "where"}


class Room(NamedTuple):
    """How many chunks a draw of a row can give."""

    total: int
    least: int
    most: int
    varies: bool  # It may give fewer.


class Catalog(Lengths):
    """The selected samples, as columns. `schema` holds the fields that will be read.

    Only stages read those of them that are `unserved`. `kept` is of what follows from `table`.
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
        kept: Kept | None = None,
    ) -> None:
        keys = [(key, value) for key, value in config if key not in _NOT_IN_KEY]
        kept = kept or Kept(None, len(table))
        rows = spans.digest() if spans and kept.key else None
        kept = kept.under(schema.to_json(), pack_names, keys, rows)
        super().__init__(table, schema, config, spans, groups or {}, kept)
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
        self.round_chunks, chunks = ROUND_CHUNKS, self.room.total
        if config.epoch_size:
            units = chunks if cut.single_frames else len(cut.frames) // self.speeds.choices
            chunks = config.epoch_size * chunks // max(units, 1)
        # Lanes and shuffle windows are dealt to their readers in runs, which span the epoch.
        has_runs = config.lanes or isinstance(config.shuffle_window, int)
        self.in_rounds = chunks > ROUND_CHUNKS and not has_runs
        self.weighted_sampler: WeightedSampler | None = None
        if selection.is_weighted(config):
            by_rows = self.in_rounds and not cut.single_frames
            slots_of = (lambda rows: self.room_of(rows // self.speeds.choices)) if by_rows else None
            self.weighted_sampler = WeightedSampler(cut, config, self._shares, slots_of)
        self.pictures = ServedPictures(table, schema, config, unserved, kept)
        self.batch_classes = self._batch_classes()
        # whether some chunks may not share a batch
        self.has_classes = bool(config.batch_by or config.lengths or self.pictures.agreed)

    def room_of(self, choices: np.ndarray) -> np.ndarray:
        """The most chunks of a draw of these rows. Those of one choice of speeds count as one."""
        return self._most_chunks(choices).max(axis=1)

    def _most_chunks(self, choices: np.ndarray) -> np.ndarray:
        rows = choices[:, None] * self.speeds.choices + np.arange(self.speeds.choices)
        return self.cut.most_chunks(rows.ravel()).reshape(rows.shape)

    @cached_property
    def room(self) -> Room:
        def of_piece(at: slice) -> np.ndarray:
            most = self._most_chunks(np.arange(at.start, at.stop))
            room = most.max(axis=1)
            return np.array([[room.sum(), room.min(), room.max(), (room > most.T).any()]], int)

        count = len(self.cut.frames) // self.speeds.choices
        total, least, most, varies = self.cut.kept.array("room", of_piece, count).T
        is_drawn = bool(varies.any() or self.cut.reads)
        return Room(int(total.sum()), int(least.min()), int(most.max()), is_drawn)

    def _joined_rows(self) -> tuple[int, int]:
        """The frames of a row under `concatenate`, and those between its chunks."""
        if self.unmeasured:
            raise ConfigError(
                f"concatenate needs lengths, but {self.unmeasured:,} of the samples have none. Set "
                "length_by to the field or column that gives them."
            )
        if self.cut.totals.most_served > (room := self.in_frames("concatenate.to")):
            lengths = self.cut.estimates()[1]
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
        columns = [*names, *(f"{name}_sizes" for name in names)]
        return self.cut.kept.whole(
            ("classes", names), lambda: selection.batch_classes(self.cut.rows(columns), names)
        )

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
        def stored_bytes(column: Column, at: slice) -> np.ndarray:
            table = self.table[at]
            return index.numbers(table[column.count]) * index.row_bytes(table, column)

        widths: dict[str, int] = {}
        varying = []
        for name, column in self.schema.columns.items():
            if column.varies:
                varying.append((self.kept.array(("bytes", name), partial(stored_bytes, column)), 1))
            else:
                widths[column.count] = widths.get(column.count, 0) + column.row_bytes
        return varying + [(self.kept.numbers(f"@{n}", self.table[n]), widths[n]) for n in widths]

    @cached_property
    def digest(self) -> str:
        """Stands for these samples in this order, wherever and however they are stored."""
        name = "digest", bool(self.pictures.agreed), self.batch_classes is None
        return self.kept.whole(name, lambda: np.frombuffer(self._digest(), np.uint8)).data.hex()

    def _digest(self) -> bytes:
        state = xxhash.xxh3_64()

        def add(values_at: Callable[[slice], np.ndarray], count: int) -> None:
            for at in self.kept.pieces(count):
                state.update(np.ascontiguousarray(values_at(at)).data)

        for name in ("sample_id", "group"):
            text = index.whole(self.table[name])
            ends = index.text_offsets(text)
            for at in self.kept.pieces():
                state.update(np.diff(ends[at.start : at.stop + 1]).astype(np.int32).data)
            state.update(memoryview(text.buffers()[2])[ends[0] : ends[-1]])
        add(self.frames.__getitem__, len(self))
        add(self.payload, len(self))
        cut, drawn = self.cut.inputs, []
        if self.weighted_sampler:
            drawn = released.weights_in_digest(self.cut, self.config, self._shares)
        both = (*cut, *drawn) if self.cut.reads else (*drawn, *cut)  # as released states have them
        sizes = self.pictures.stored.values() if self.pictures.agreed else ()
        for numbers in (one for one in (*both, self.batch_classes, *sizes) if one is not None):
            add(numbers.__getitem__, len(numbers))
        return state.digest()
