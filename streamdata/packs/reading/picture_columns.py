"""The heights and widths of pictures, which follow from the schema and the index of any pack."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamdata.batch.axes import HEIGHT, WIDTH, usual_axes
from streamdata.format import Frames, Schema, index
from streamdata.format.where import Where
from streamdata.packs.reading.pack import Pack


def picture_sizes(table: pa.Table, schema: Schema) -> dict[str, np.ndarray]:
    """For each `Frames` field with pictures, every sample's height and width: `[samples, 2]`."""
    found = {}
    for name in schema.of_kind(Frames):
        column = schema.columns[name]
        if HEIGHT in (axes := usual_axes(column.shape)):
            shapes = index.row_shapes(table, column) if column.varies else np.array([column.shape])
            sizes = shapes[:, [axes.index(HEIGHT), axes.index(WIDTH)]]
            found[name] = np.broadcast_to(sizes, (len(table), 2))
    return found


def with_picture_sizes(table: pa.Table, packs: Sequence[Pack], where: Where | None) -> pa.Table:
    """The joined index of these packs, with `<field>_height` and `<field>_width` for a filter."""
    if where is None or isinstance(where, list | tuple):
        return table
    columns: dict[str, np.ndarray] = {}
    first = 0
    for pack in packs:
        for name, sizes in picture_sizes(pack.index, pack.schema).items():
            present = pack.reader.extents[name].file >= 0
            for axis, values in zip((HEIGHT, WIDTH), sizes.T, strict=True):
                column = columns.setdefault(f"{name}_{axis}", np.full(len(table), -1, np.int32))
                column[first : first + len(pack)] = np.where(present, values, -1)
        first += len(pack)
    for name, column in columns.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.array(column, mask=column < 0))
    return table
