"""Scaling by the statistics of a corpus."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from streamdata.batch.arrays import Array, constant, library_of
from streamdata.batch.axes import ENTRY
from streamdata.batch.batch import Batch
from streamdata.batch.field import BatchField
from streamdata.batch.rows import RowStep, reshape
from streamdata.batch.tensor_rows import TensorRows
from streamdata.errors import ConfigError
from streamdata.stages.arguments import AnyCase, Positive, listed
from streamdata.stages.arrays import Mask, full_mask
from streamdata.stages.base import ChanceStage
from streamdata.stages.selection import Selection
from streamdata.stages.zscore import Standardizer, device_terms, scaled_on_device

_PARTS = {"zscore": ("mean", "scale"), "minmax": ("min", "max"), "quantile": ("q01", "q99")}
_CONSTANT = 1e-6  # A range below this is only rounding.


class Scaling(NamedTuple):
    """How a key is made from the statistics of `field`."""

    field: str
    by: str = "zscore"
    mask: Sequence[bool] | None = None

    def terms(self, stats: Any) -> tuple[np.ndarray, np.ndarray]:
        """What is taken off, and what the rest is divided by. Groups, if any, come first."""
        name, parts = self.field, _PARTS[self.by]
        if any(name not in getattr(stats, part) for part in parts):
            raise ConfigError(f"stats has no {' and '.join(parts)} for {name!r}. Fit them again.")
        centre, scale = low, high = [np.asarray(getattr(stats, part)[name]) for part in parts]
        if self.by != "zscore":  # A constant becomes -1, as in LeRobot and openpi.
            scale = np.where(high - low < _CONSTANT, 1, (high - low) / 2)
            centre = low + scale
        chosen = self.chosen(centre.shape[name in stats.groups :])
        return np.where(chosen, centre, 0), np.where(chosen, scale, 1)

    def chosen(self, shape: tuple[int, ...]) -> np.ndarray:
        return full_mask(self.mask, self.field, shape).reshape(shape[-1:])


class _Steps(NamedTuple):
    shape: tuple[int, ...]
    of_group: dict[Any, RowStep]
    terms: dict[Any, tuple[np.ndarray, np.ndarray, np.ndarray]]  # what `_step` made them from
    narrower: dict[tuple[Any, int], RowStep]  # by group and width, made as they are met


def require_one_shape(key: str, field: BatchField) -> None:
    """Vectors may differ in width, as robots' actions do. Each has the leading statistics."""
    if ENTRY in field.axes or (field.spec.free_axes and len(field.shape) > 1):
        raise ConfigError(f"the rows of {key!r} differ in size, so they share no statistics.")


@dataclass(frozen=True)
class Normalize(ChanceStage):
    """Scales each value of a row by the config's `stats`. This is `normalize: zscore`.

    `stats: fit` fits them on what reaches this place in the list. `stream.stats.undo` turns a
    model's outputs back.

    Args:
        dtype: That of the result, float32 or float64.
        by: `zscore` gives `(x - mean) / std`. `minmax` takes the least and the greatest value to -1
            and 1, and `quantile` the 1st and the 99th percentile.
        clip: Results are held within this much of zero.
        mask: Which values of the last axis to change. Those beyond its end stay as they are.
        per: A column, each of whose values has its own statistics.
    """

    is_light = True

    dtype: Literal["float32", "float64"] = "float32"
    by: Annotated[Literal["zscore", "minmax", "quantile"], AnyCase] = "zscore"
    clip: Positive | None = None
    mask: Mask | None = None
    per: str | None = None

    def prepare(self, selection: Selection) -> dict[str, _Steps]:
        """Nothing if there are no statistics, as when an epoch is only planned."""
        names = listed(self.field) if selection.stats else ()
        return {name: self._steps(name, selection) for name in names}

    def _steps(self, name: str, selection: Selection) -> _Steps:
        scaling, groups = Scaling(name, self.by, self.mask), selection.stats.groups.get(name)
        centres, scales = scaling.terms(selection.stats)
        if (groups is None) != (self.per is None):
            has = "one set" if self.per else "a set for each value of a column"
            raise ConfigError(f"stats has {has} for {name!r}. Change `per`, or fit them again.")
        if groups is None:
            groups, centres, scales = [None], centres[None], scales[None]
        else:
            self._require_groups(groups, selection)
        chosen = scaling.chosen(centres.shape[1:])
        each = zip(groups, centres, scales, strict=True)
        terms = {group: (centre, scale, chosen) for group, centre, scale in each}
        return _Steps(centres.shape[1:], {g: self._step(*t) for g, t in terms.items()}, terms, {})

    def _step(self, centre: np.ndarray, scale: np.ndarray, chosen: np.ndarray) -> RowStep:
        step = Standardizer(np.asarray(centre), np.asarray(scale), np.dtype(self.dtype))
        if not self.clip:
            return step
        return partial(_clipped, step, np.where(chosen, self.clip, np.inf).astype(self.dtype))

    def _narrower(self, steps: _Steps, group: Any, width: int) -> RowStep:
        if (group, width) not in steps.narrower:
            steps.narrower[group, width] = self._step(*(of[:width] for of in steps.terms[group]))
        return steps.narrower[group, width]

    def _require_groups(self, groups: Sequence[Any], selection: Selection) -> None:
        for value in (one for one in selection.distinct(str(self.per)) if one not in groups):
            raise ConfigError(
                f"stats has nothing for samples whose {self.per!r} is {value!r}. Fit them with "
                "such samples, or leave those out with `where`."
            )

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        require_one_shape(key, field)
        if key not in self.prepared:
            return field.with_batch_step(reshape, dtype=self.dtype)
        shape, of_group, *_ = prepared = self.prepared[key]
        # A stream of one robot may have the statistics of several.
        may_be_narrower = field.rows.shapes or (self.per and shape != field.shape)
        if may_be_narrower and len(shape) == len(field.shape) == 1 and field.shape <= shape:
            groups = batch.column(self.per) if self.per else [None] * len(field.lengths)
            if isinstance(field.rows, TensorRows):
                terms = [[of[: field.shape[0]] for of in prepared.terms[one]] for one in groups]
                return self._on_device(field, terms)
            each = (field.rows.shape_of(at)[0] for at in range(len(groups)))
            own = list(map(partial(self._narrower, prepared), groups, each))
            return field.with_step(own, dtype=self.dtype, in_place=True)
        if shape != field.shape and (shape, field.shape) != ((), (1,)):
            raise ConfigError(
                f"stats has nothing of shape {field.shape} for {key!r}. Fit them again, or put "
                "Normalize before the stage that changes that shape."
            )
        if not self.per:
            return field.with_batch_step(of_group[None], dtype=self.dtype, in_place=True)
        groups = batch.column(self.per)
        if isinstance(field.rows, TensorRows):
            return self._on_device(field, [prepared.terms[one] for one in groups])
        return field.with_step([of_group[one] for one in groups], dtype=self.dtype, in_place=True)

    def _on_device(self, field: BatchField, terms: Sequence[Sequence[np.ndarray]]) -> BatchField:
        """By each chunk's own terms."""
        centres, scales, chosen = map(np.array, zip(*terms, strict=True))
        values = device_terms(centres, 1 / scales, field.dtype, np.dtype(self.dtype))
        field = field.with_batch_step(scaled_on_device, *values, dtype=self.dtype)
        return (
            field.with_batch_step(_within, np.where(chosen, self.clip, np.inf))
            if self.clip
            else field
        )


def _clipped(step: RowStep, limits: np.ndarray, rows: Array, out: Array, start: int) -> Array:
    scaled = step(rows, out, start)
    return _within(constant(scaled, limits), scaled, scaled, start)


def _within(most: Array, rows: Array, out: Array, _: int) -> Array:
    return library_of(rows).clip(rows, -most, most, out=out)
