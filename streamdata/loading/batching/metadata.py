"""The keys of a batch that come from the plan and the index."""

import bisect
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdata.array_tools import greatest
from streamdata.batch.batch import Batch
from streamdata.batch.field import rows_of
from streamdata.batch.memory_rows import MemoryRows
from streamdata.errors import ConfigError
from streamdata.format import Timed, changing_text, index
from streamdata.loading.batching.column_view import ColumnView
from streamdata.loading.corpus import Corpus
from streamdata.planning import selection
from streamdata.planning.catalog import Catalog
from streamdata.stages.base import Stage
from streamdata.storage.kept import Kept

_MANY_CHUNKS = 32  # in a batch
_MOST_KEPT_CELLS = 1 << 19  # about 40 MB, in each process


class Metadata(Stage):
    """Adds `scored`, `start`, `length`, `sample_id`, `meta`, `frame_times` and `columns`."""

    is_light = True

    def __init__(self, corpus: Corpus) -> None:
        table, config = corpus.catalog.table, corpus.catalog.config
        counts = {f"{name}_{part}" for name in corpus.known for part in ("rows", "duration")}
        self._meta = {
            name: ColumnView(table[name]) for name in table.column_names if name not in counts
        }
        spans = corpus.catalog.cut.columns
        self._changing = {
            name: self._meta.pop(name + changing_text.SUFFIX)
            for name in table.column_names
            if name not in spans.column_names and _has_changes(table, name, corpus.reader.kept)
        }
        self._renamed = config.columns
        self._of_spans = {name: ColumnView(spans[name]) for name in spans.column_names}
        rows = corpus.catalog.cut.rows(config.columns.values())
        if config.fps or corpus.catalog.any_framed:
            self._meta["model_frames"] = ColumnView(_model_frames(corpus.catalog))
        self._columns = {
            key: ColumnView(selection.column(rows, name, "columns"))
            for key, name in config.columns.items()
        }
        self._files = {
            name: corpus.reader.extents[name].file
            for name in corpus.served
            if corpus.catalog.schema[name].optional
        }
        if corpus.catalog.spacing and (
            "frame_times" in corpus.served or isinstance(corpus.schema.get("frame"), Timed)
        ):
            raise ConfigError(
                "frames and frame_step add the key 'frame_times', which a field has too. Leave "
                "that field out with `exclude`."
            )
        self._marks_damage = config.on_damage == "mask"
        few = len(table) * len(self._meta) <= _MOST_KEPT_CELLS
        self._can_keep = few and not self._of_spans
        self._samples, self._cut = len(table), corpus.catalog.cut

    def apply(self, batch: Batch) -> None:
        chunks = batch.chunks
        context = chunks.timeline.context(chunks.records).astype(np.int64)
        most = greatest(context)  # Each chunk's mask is a stretch of one: false, and then true.
        mask = np.arange(most + greatest(batch.length)) >= most
        batch["scored"] = batch.per_frame(
            MemoryRows.within(mask, most - context, batch.length), batch.length
        )
        if chunks.timeline.spacing:
            times = rows_of(chunks.seconds(chunks.shown(0, batch.length)))
            batch["frame_times"] = batch.per_frame(times, batch.length)
        if chunks.timeline.config.speed:
            batch["speed_index"] = chunks.speed_index.copy()
        if chunks.timeline.config.lanes:
            batch.put("reset", chunks.timeline.cut.resets(chunks.records), replace=False)
        if self._marks_damage:
            batch["damaged"] = batch.damaged
        for name, files in self._files.items():
            batch[f"{name}_present"] = files[chunks.samples] >= 0
        batch["start"], batch["length"] = chunks.start.copy(), batch.length.copy()
        rows = self._cut.row_of(chunks.records)
        if not self._can_keep or len(chunks) < _MANY_CHUNKS:
            batch["sample_id"], batch["meta"] = self._ids_and_meta(chunks.samples, rows)
        else:
            ids, meta = self._kept_meta[:, chunks.samples].tolist()
            batch["sample_id"], batch["meta"] = ids, list(map(dict.copy, meta))
        for key, column in self._columns.items():
            if key in batch:
                raise ConfigError(
                    f"columns would replace the batch's {key!r}. Give it another name."
                )
            batch[key] = column.array_or_values(rows)
        for name, view in self._changing.items():
            self._take_own_frames(batch, name, view.values(chunks.samples))

    def _take_own_frames(self, batch: Batch, name: str, cells: list[str | None]) -> None:
        """A text that changes within a sample is that of the chunk's first scored frame."""
        frames = batch.chunks.stored(batch.chunks.records["begin"][:, None])[:, 0].tolist()
        keys = [key for key, column in self._renamed.items() if column == name]
        for at, cell in enumerate(cells):
            if cell and (changes := changing_text.parse_changes(cell)):
                text = changes[1][bisect.bisect_right(changes[0], frames[at]) - 1]
                batch["meta"][at][name] = text
                for key in keys:
                    batch[key][at] = text

    def _ids_and_meta(self, samples: np.ndarray, rows: np.ndarray) -> tuple[list[Any], list[Any]]:
        meta = {name: view.values(samples) for name, view in self._meta.items()}
        meta |= {name: view.values(rows) for name, view in self._of_spans.items()}
        return meta["sample_id"], _as_rows(meta)

    @cached_property
    def _kept_meta(self) -> np.ndarray:
        """Each sample's id and meta. For many small chunks, making them anew is slow."""
        samples = np.arange(self._samples)
        return np.array(self._ids_and_meta(samples, samples), object)


def _has_changes(table: pa.Table, name: str, kept: Kept) -> bool:
    pair = name, name + changing_text.SUFFIX
    if not all(one in table.column_names and index.is_text(table[one]) for one in pair):
        return False
    cells = table[pair[1]]
    first = kept.first(("has text", pair[1]), lambda at: cells[at].is_valid().to_numpy())
    return first is None or changing_text.parse_changes(cells[first].as_py()) is not None


def _model_frames(catalog: Catalog) -> pa.ChunkedArray:
    """Each whole sample's length at the config's `fps`, unless its pack has such a column."""
    lengths = pa.chunked_array([catalog.frames])
    if "model_frames" not in catalog.table.column_names:
        return lengths
    stored = catalog.table["model_frames"]
    return pc.coalesce(stored, lengths) if pa.types.is_integer(stored.type) else stored


def _as_rows(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    names = list(columns)
    return [dict(zip(names, row)) for row in zip(*columns.values())]  # noqa: B905  Checking is slow.
