"""Statistics of rows that come a few at a time, in bounded memory."""

import math
import warnings
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np

from streamdata import rng
from streamdata.loading.statistics.stats import Stats, scale_of, widened

_KEPT_VALUES, _LEAST_KEPT_ROWS = 1 << 22, 1 << 10


class FieldTally:
    """What these `methods` of `Normalize` need of one field, for each value of the column `per`."""

    def __init__(
        self, name: str, shape: tuple[int, ...], methods: Collection[str], per: str | None
    ) -> None:
        self.name, self.per, self._shape = name, per, shape
        self._widths: dict[Any, int] = {}  # of each group's widest vector
        kinds: list[Any] = [_Moments]
        kinds += [_Extremes] * ("minmax" in methods) + [_Quantiles] * ("quantile" in methods)
        self._groups = defaultdict[Any, list[Any]](lambda: [kind(shape) for kind in kinds])

    def add(self, rows: np.ndarray, group: Any = None) -> None:
        """NaN and infinity are skipped, and so are the values that a narrower vector lacks."""
        if len(self._shape) == 1:
            self._widths[group] = max(self._widths.get(group, 0), rows.shape[1])
            if missing := self._shape[0] - rows.shape[1]:
                rows = np.pad(rows.astype(float), [(0, 0), (0, missing)], constant_values=np.nan)
        for one in self._groups[group]:
            one.add(rows)

    def stats(self) -> Stats:
        groups = sorted(self._groups, key=str) or [None]
        found = [
            {part: values for one in self._groups[group] for part, values in one.parts().items()}
            for group in groups
        ]
        for group, of in zip(groups, found, strict=True):
            if (width := self._widths.get(group)) is not None:
                of |= {part: widened(part, v[:width], self._shape) for part, v in of.items()}
        parts = {part: np.array([of[part] for of in found]) for part in found[0]}
        own = {part: {self.name: v if self.per else v[0, ...]} for part, v in parts.items()}
        return Stats(**own, groups={self.name: groups} if self.per else {})  # type: ignore[arg-type]


class _Moments:
    """A running mean and variance, by Chan's pairwise update. NaN and infinity are skipped."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.mean, self._squares = np.zeros(shape), np.zeros(shape)
        self._count = np.zeros(shape, np.int64)

    def add(self, rows: np.ndarray) -> None:
        if not len(rows):
            return
        rows, count = rows.astype(np.float64), len(rows)
        with np.errstate(invalid="ignore"):
            mean = rows.mean(axis=0)
        if not np.isfinite(mean).all():
            finite = np.isfinite(rows)
            count = finite.sum(axis=0)
            mean = rows.sum(axis=0, where=finite) / np.maximum(count, 1)
            rows = np.where(finite, rows, mean)  # These then add nothing to the squares.
        rows -= mean
        shift, total = mean - self.mean, np.maximum(self._count + count, 1)
        self._squares += np.einsum("i...,i...->...", rows, rows)
        self._squares += shift**2 * (self._count.astype(np.float64) * count / total)
        self.mean += shift * (count / total)
        self._count += count

    def parts(self) -> dict[str, np.ndarray]:
        deviation = np.sqrt(self._squares / np.maximum(self._count, 1))
        return {"mean": self.mean, "scale": scale_of(deviation)}


class _Extremes:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self._low, self._high = np.full(shape, np.inf), np.full(shape, -np.inf)

    def add(self, rows: np.ndarray) -> None:
        rows, finite = rows.astype(np.float64), np.isfinite(rows)
        self._low = np.minimum(self._low, rows.min(axis=0, initial=np.inf, where=finite))
        self._high = np.maximum(self._high, rows.max(axis=0, initial=-np.inf, where=finite))

    def parts(self) -> dict[str, np.ndarray]:
        seen = self._low <= self._high
        return {"min": np.where(seen, self._low, 0), "max": np.where(seen, self._high, 0)}


class _Quantiles:
    """Exact while all rows can be kept. Beyond that, each row is kept by one shrinking chance."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._most = max(_KEPT_VALUES // max(math.prod(shape), 1), _LEAST_KEPT_ROWS)
        self._rows, self._lots = [np.zeros((0, *shape))], [np.zeros(0)]
        self._seen, self._kept, self._chance = 0, 0, 1.0

    def add(self, rows: np.ndarray) -> None:
        lots = rng.unit(rng.fold(rng.root("quantiles"), self._seen + np.arange(len(rows))))
        self._seen += len(rows)
        self._keep(rows, lots)
        while self._kept > self._most:
            rows, lots = np.concatenate(self._rows), np.concatenate(self._lots)
            self._rows, self._lots, self._kept, self._chance = [], [], 0, self._chance / 2
            self._keep(rows, lots)

    def _keep(self, rows: np.ndarray, lots: np.ndarray) -> None:
        kept = lots < self._chance
        self._rows.append(rows[kept])
        self._lots.append(lots[kept])
        self._kept += len(self._lots[-1])

    def parts(self) -> dict[str, np.ndarray]:
        rows = np.concatenate([*self._rows, np.full((1, *self._rows[0].shape[1:]), np.nan)])
        rows[np.isinf(rows)] = np.nan
        with warnings.catch_warnings(action="ignore"):  # for a value that is never there
            low, high = np.nan_to_num(np.nanquantile(rows, [0.01, 0.99], axis=0))
        return {"q01": low, "q99": high}
