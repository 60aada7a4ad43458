"""The samples that a config selects: their index, and where their rows lie."""

import pickle
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdata.config import Config
from streamdata.format import Schema
from streamdata.format.checksums import digest
from streamdata.layouts.group_table import GroupTable
from streamdata.layouts.locations import Extents, Locations
from streamdata.loading.joining_packs import JoinedPacks
from streamdata.loading.span_table import select_rows
from streamdata.packs.reading.picture_columns import with_picture_sizes
from streamdata.planning.spans import Spans
from streamdata.storage.kept import Kept

_OF_SAMPLES = ("codec", "first", "header")  # in a `GroupTable`


class Selected(NamedTuple):
    table: pa.Table
    locations: Locations
    pack_sizes: list[int]
    spans: Spans | None
    kept: Kept  # of what follows from these samples
    unselected: list[pa.Table]  # the spans and the index before selecting
    unselected_kept: Kept


def select(joined: JoinedPacks, schema: Schema, config: Config, storage_options: Any) -> Selected:
    whole, kept = joined.table(schema)
    locations, sizes = joined.locations(schema), [len(pack) for pack in joined.packs]
    repeats = len(config.speed.factors) if config.speed else 1  # See `planning.speeds`.

    def selected() -> tuple[Spans | None, np.ndarray]:
        table = with_picture_sizes(whole, joined.packs, config.where)
        spans, rows = select_rows(table, joined.packs, config, storage_options)
        rows = np.arange(len(whole)) if rows is None else rows
        return spans, rows.astype(np.int32).repeat(repeats)

    # An expression's own text leaves out the middle of a long list.
    where = pickle.dumps(config.where) if isinstance(config.where, pc.Expression) else config.where
    spans, inputs = None, (where, config.split, config.max_samples, repeats)
    if config.spans is not None or not len(whole):
        spans, rows = selected()
        own = kept.under(digest(rows.data), count=len(rows))
    elif inputs == (None, None, None, 1):
        return Selected(whole, locations, sizes, None, kept, [whole], kept)
    else:
        rows = kept.whole(("selected", inputs), lambda: selected()[1])
        own = kept.under(inputs, count=len(rows))
    unselected = [spans.unselected, whole] if spans else [whole]
    spans = spans.repeated(repeats) if spans and repeats > 1 else spans
    if repeats == 1 and len(rows) == len(whole):
        return Selected(whole, locations, sizes, spans, kept, unselected, kept)

    def taken(name: object, arrays: dict[str, Any]) -> dict[str, Any]:
        def part(at: slice) -> dict[str, Any]:
            return {key: array.take(rows[at]) for key, array in arrays.items()}

        return own.joined(name, lambda: map(part, own.pieces()))

    def groups_taken(name: str, table: GroupTable) -> GroupTable:
        arrays = taken(("groups", name), {key: getattr(table, key) for key in _OF_SAMPLES})
        return GroupTable(**vars(table) | arrays)

    locations = Locations(
        locations.files,
        {n: Extents(**taken(("extents", n), e._asdict())) for n, e in locations.extents.items()},
        {name: groups_taken(name, table) for name, table in locations.groups.items()},
    )
    table = pa.table(taken("index", {name: whole[name] for name in whole.column_names}))
    ends = rows.searchsorted(np.cumsum(sizes, dtype=np.int32))
    sizes = np.diff(ends, prepend=0).tolist()
    return Selected(table, locations, sizes, spans, own, unselected, kept)
