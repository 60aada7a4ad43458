"""A batch that leaves its worker before the stages after `ToDevice`, and goes on on the device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamdata.array_tools import greatest
from streamdata.batch.batch import Batch, Needed
from streamdata.batch.chunks import Chunks, Timeline
from streamdata.batch.field import BatchField, rows_of
from streamdata.batch.requests import Margin, RowRequest
from streamdata.batch.rows import Shape
from streamdata.batch.stopwatch import Stopwatch
from streamdata.batch.tensor_rows import TensorRows
from streamdata.dtypes import to_numpy
from streamdata.stages.stage_list import Entry

HANDOVER = "@handover"


class _Sent(NamedTuple):
    """A field without its rows, which travel as the tensor under `key`."""

    key: str
    field: BatchField
    origin: int
    shapes: list[Shape] | None
    valid: np.ndarray | None
    stays_on_host: bool = False


@dataclass
class Handover:
    """All of a batch but its fields' rows."""

    chunks: tuple[int, np.ndarray, np.ndarray, Any]  # their epoch, records, frames and filler
    length: np.ndarray
    damaged: np.ndarray
    files: set[str]
    values: dict[str, Any]
    needed: list[dict[str, tuple[RowRequest, _Sent]]]  # by each later stage


def hand_over(
    batch: Batch, later: Sequence[Entry], margins: Mapping[str, Margin]
) -> dict[str, Any]:
    """Each field's rows, with the `margins` that the `later` stages need; and a `Handover`."""
    arrays: dict[str, Any] = {}

    def sent(field: BatchField, margin: Margin | None = None) -> _Sent:
        before = after = 0
        if margin and field.rate is not None:
            before, after = map(greatest, margin.in_rows(field.rate))
        (ahead, behind), width, key = field.reach(), greatest(field.lengths), f"@{len(arrays)}"
        field = field._replace(margins=(np.minimum(ahead, before), np.minimum(behind, after)))
        arrays[key] = field.around(before, after, width, batch.allocate)
        valid = None if field.valid is None else ~field.gaps(width)
        return _Sent(key, field._replace(rows=None, valid=None), before, field.rows.shapes, valid)  # type: ignore[arg-type]

    values = {
        key: sent(value, margins.get(key)) if isinstance(value, BatchField) else value
        for key, value in batch.items()
    }
    needed = [
        {
            name: (
                asked._replace(pack=None),
                sent(field)._replace(stays_on_host=entry.stage.reads_on_host),
            )
            for name, (asked, field) in entry.read_needs(batch).items()
        }
        for entry in later
    ]
    chunks = batch.chunks.epoch, batch.chunks.records, batch.chunks.frames, batch.chunks.filler
    return arrays | {
        HANDOVER: Handover(chunks, batch.length, batch.damaged, batch.files, values, needed)
    }


def take_over(
    tensors: Mapping[str, Any], timeline: Timeline, move: Callable[[Any], Any], stopwatch: Stopwatch
) -> tuple[Batch, list[dict[str, Needed]]]:
    """The batch again, with its rows where `move` puts them; and what each later stage needs."""

    def received(sent: _Sent) -> BatchField:
        if sent.stays_on_host:
            rows = rows_of(to_numpy(tensors[sent.key]), sent.shapes)
        else:
            rows = TensorRows(move(tensors[sent.key]), sent.origin, sent.shapes)
        return sent.field._replace(
            rows=rows, valid=None if sent.valid is None else rows_of(sent.valid)
        )

    rest: Handover = tensors[HANDOVER]
    batch = Batch(Chunks(timeline, *rest.chunks), None, np.empty, rest.damaged, stopwatch)
    batch.length, batch.files = rest.length, rest.files
    batch |= {key: received(v) if isinstance(v, _Sent) else v for key, v in rest.values.items()}
    return batch, [
        {name: Needed(request, received(sent)) for name, (request, sent) in of_stage.items()}
        for of_stage in rest.needed
    ]
