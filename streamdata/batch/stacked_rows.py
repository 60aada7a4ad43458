"""The rows of several fields as one, each moved along in time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamdata.batch.rows import Rows, Shapes, Slots, Target, block_rows


class Layer(NamedTuple):
    """The first `counts` rows of each chunk, which come to lie from row `leads` on."""

    rows: Rows
    leads: np.ndarray
    counts: np.ndarray


class StackedRows(Rows):
    """The layers lie on a new first axis of each row; or without `has_axis`, there is only one.

    All that they don't cover is `fill`.
    """

    def __init__(self, layers: Sequence[Layer], has_axis: bool, fill: Any = 0) -> None:
        axis, first = (len(layers),) * has_axis, layers[0]
        shapes: Shapes = (*axis, *first.rows.shape)
        if any(one.rows.shapes or one.rows.shape != first.rows.shape for one in layers):
            each = ([one.rows.shape_of(at) for one in layers] for at in range(len(first.counts)))
            shapes = [(*axis, *map(max, zip(*own, strict=True))) for own in each]
        super().__init__(shapes, first.rows.dtype)
        self._layers, self._has_axis, self._fill = layers, has_axis, fill

    def write(self, starts: Any, counts: np.ndarray, outs: Sequence[np.ndarray], pad: Any) -> None:
        slots = Slots.even(len(outs), width := max(map(len, outs)))
        if np.any(starts) or pad != self._fill or not self.has_small_chunks(slots):
            super().write(starts, counts, outs, pad)
            return
        layers = []
        for rows, leads, own in self._layers:
            leads = np.minimum(leads, counts)
            moved, own = Slots(slots.places + leads, slots.total), np.minimum(own, counts - leads)
            layers.append(rows.gather(0, own, moved, np.empty, pad))
        flat = np.stack(layers, axis=1) if self._has_axis else layers[0]
        for out, chunk in zip(outs, flat.reshape(len(outs), width, *self.shape), strict=True):
            out[...] = chunk[: len(out)]

    def copy_into(self, targets: Sequence[Target]) -> None:
        self._write([target for target in targets if not target.steps])
        block = block_rows(self.row_bytes)
        for target in (target for target in targets if target.steps):
            rows = self.read(target.at, target.start, target.start + len(target.out))
            for done in range(0, len(rows), block):
                target.put(done, rows[done : done + block])

    def _write(self, targets: Sequence[Target]) -> None:
        for number, (rows, leads, counts) in enumerate(self._layers):
            own = []
            for at, start, out, *_ in targets:
                out, lead = out[:, number] if self._has_axis else out, leads.item(at) - start
                first, stop = max(lead, 0), max(lead + counts.item(at), 0)
                if out.shape[1:] == (shape := rows.shape_of(at)):
                    out[:first] = out[stop:] = self._fill
                else:
                    out[...] = self._fill
                if (out := out[first:stop, *map(slice, shape)]).size:
                    own.append(Target(at, first - lead, out))
            if own:
                rows.copy_into(own)
