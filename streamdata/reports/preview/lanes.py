"""A lane for each key of a served chunk, chosen by the field's description."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamdata.batch.axes import CHANNEL, ENTRY, VIEW
from streamdata.batch.batch import Batch
from streamdata.batch.field import BatchField
from streamdata.reports.preview.card import Card


def add_served(
    card: Card, key: str, item: Mapping[str, Any], batch: Batch, is_trailing: bool
) -> None:
    """`item` is the one chunk that was served from `batch`."""
    if not isinstance(field := batch[key], BatchField):
        card.add_decoded(key, item[key])
        return

    def time_first(name: str) -> np.ndarray:
        own = batch.field(name)
        is_one_frame = item[name].ndim == len(own.shape)
        return item[name][None] if is_one_frame else np.moveaxis(item[name], own.time_axis - 1, 0)

    rows = time_first(key)
    if field.spec.has_pictures:
        rows = _side_by_side(rows, field.axes)
    is_uneven = ENTRY in field.axes or f"{key}_times" in batch
    if is_uneven and VIEW in field.axes:
        card.add_array(key, rows)
    elif all(isinstance(batch.get(f"{key}_{part}"), BatchField) for part in ("times", "valid")):
        clock = time_first(f"{key}_intervals" if f"{key}_intervals" in item else f"{key}_times")
        card.add_timed(key, rows, clock, time_first(f"{key}_valid"))
    elif ENTRY in field.axes:
        lengths = time_first(f"{key}_lengths")
        held = np.arange(rows.shape[1]) < lengths[:, None]
        card.add_lists(
            key, rows[held[:, ::-1] if is_trailing else held], np.append(0, np.cumsum(lengths))
        )
    elif field.rate is None and key in batch.written and rows.ndim == 1 and rows.dtype.kind == "i":
        card.add_text(key, " ".join(map(str, rows.tolist())))
    elif field.rate is None:
        card.add_array(key, rows)
    elif field.spec.is_sound:
        card.add_sound(key, rows, int(field.rate[0]))
    elif field.spec.clock == "frames":
        card.add_frames(key, rows)
    elif field.spec.clock == "none":  # A partner's, which has a length of its own.
        card.add_array(key, rows)
    else:
        card.add_spectra(key, rows, float(field.rate[0]))


def _side_by_side(rows: np.ndarray, axes: tuple[str, ...]) -> np.ndarray:
    """One picture for each frame, with its channels last, whatever further axes they lie on."""
    if CHANNEL in axes:
        rows = np.moveaxis(rows, 1 + axes.index(CHANNEL), -1)
    picture = rows.shape[-3:] if CHANNEL in axes else rows.shape[-2:]
    return np.concatenate(list(rows.reshape(len(rows), -1, *picture).swapaxes(0, 1)), axis=2)
