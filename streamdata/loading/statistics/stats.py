"""The statistics of a stream, and their file."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from streamdata.config.documents import read_document, split_url
from streamdata.errors import ConfigError, suggest
from streamdata.format.checksums import digest
from streamdata.sources.corpora.lerobot_stats import by_field
from streamdata.stages.normalize import Scaling

_Arrays = Mapping[str, np.ndarray]

PARTS = ("mean", "scale", "min", "max", "q01", "q99")
_CONSTANT = 1e-6  # A standard deviation below this is only rounding.


def scale_of(deviation: np.ndarray) -> np.ndarray:
    return np.where(deviation < _CONSTANT, 1.0, deviation)


def widened(part: str, values: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray:
    """A narrower vector's statistics, or none, followed by some that change no value."""
    wide = np.full(shape, dict(zip(PARTS, (0.0, 1, -1, 1, -1, 1), strict=True))[part], float)
    if values is not None:
        wide[tuple(map(slice, values.shape))] = values
    return wide


@dataclass(frozen=True, eq=False)
class Stats:
    """The statistics of each normalized field, in float64, from `stream.stats`.

    Pass it, or the file that `save` writes, as the `stats` of another fold's config.

    Attributes:
        mean: By field, in the shape of a row.
        scale: The standard deviation, or 1 for a constant.
        min: The least value. A fit has this and `max` for `minmax` alone.
        q01: The 1st percentile. A fit has this and `q99` for `quantile` alone.
        groups: Under `per`, the column's values. Each has a row of that field's statistics.
        scalings: How each key of the batch was made from them.
    """

    mean: _Arrays
    scale: _Arrays
    min: _Arrays = field(default_factory=dict)
    max: _Arrays = field(default_factory=dict)
    q01: _Arrays = field(default_factory=dict)
    q99: _Arrays = field(default_factory=dict)
    groups: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    scalings: Mapping[str, Scaling] = field(default_factory=dict)

    def undo(self, field: str, values: Any, per: Any = None) -> Any:
        """A model's outputs in the units that reached `Normalize`. What `clip` took is lost.

        Args:
            field: The key of the batch whose scale they have.
            values: An array, or a tensor on any device, whose last axes are those of a row. Any
                values that `Pad` added stay as they are.
            per: Under `per`, the column's value; or one for each entry on the first axis.
        """
        if field not in self.scalings and field not in self.mean:
            advice = suggest(field, [*self.scalings, *self.mean])
            raise ConfigError(f"{field!r} was not normalized. {advice}")
        scaling = self.scalings.get(field, Scaling(field))
        terms = np.array(scaling.terms(self))
        is_tensor = hasattr(values, "is_floating_point")
        values = values if is_tensor else np.asarray(values)
        shape = terms.shape[1 + (scaling.field in self.groups) :]
        if scaling.field in self.groups:
            terms = terms[:, self._places(scaling.field, per)]
            if terms.ndim - 1 > len(shape):
                terms = terms.reshape(2, -1, *[1] * (values.ndim - 1 - len(shape)), *shape)
        if shape and values.ndim and scaling.field in self.groups:
            centres, scales = terms[..., values.shape[-1] :]
            if not centres.any() and (scales == 1).all():  # Other groups have wider rows.
                terms = terms[..., : values.shape[-1]]
                shape = (*shape[:-1], terms.shape[-1])
        if shape:
            if not values.ndim or (added := values.shape[-1] - shape[-1]) < 0:
                raise ConfigError(
                    f"undo got shape {tuple(values.shape)}, but a row of {field!r} has {shape}."
                )
            ends = [*[(0, 0)] * (terms.ndim - 2), (0, added)]
            terms = np.array([np.pad(terms[at], ends, constant_values=at) for at in (0, 1)])
        if is_tensor:
            values = (
                values if values.is_floating_point() and values.itemsize > 2 else values.float()
            )
            centre, scale = values.new_tensor(terms)
        else:
            centre, scale = terms.astype(np.result_type(values.dtype, np.float32))
        return values * scale + centre

    def _places(self, name: str, per: Any) -> Any:
        groups, per = list(self.groups[name]), per.tolist() if hasattr(per, "tolist") else per
        is_list = isinstance(per, list | tuple)
        for value in per if is_list else [per]:
            if value not in groups:
                raise ConfigError(
                    f"{name!r} has statistics for each of {groups[:20]}. Give `per` one of those, "
                    f"or a list of them, not {value!r}."
                )
        return list(map(groups.index, per)) if is_list else groups.index(per)

    def joined(self, other: Self) -> Self:
        """With the fields of `other` too."""
        names = (one.name for one in dataclasses.fields(self))
        return type(self)(*({**getattr(self, name), **getattr(other, name)} for name in names))

    def to_json(self, dtype: type = np.float64) -> bytes:
        """What `save` writes, with numbers rounded to `dtype`. Empty parts are left out."""
        with np.errstate(over="ignore"):
            parts: dict[str, Any] = {
                part: {
                    n: np.asarray(v).astype(dtype).tolist() for n, v in getattr(self, part).items()
                }
                for part in PARTS
            }
        parts |= {"groups": self.groups, "scalings": self.scalings}
        return json.dumps({name: part for name, part in parts.items() if part}).encode()

    def digest(self) -> str:
        """Stands for them in a saved state. Loader state 1 takes them as float32."""
        return digest(dataclasses.replace(self, scalings={}).to_json(np.float32))

    def save(self, url: str | os.PathLike[str]) -> None:
        """Write them as JSON, to `url`, a path or fsspec URL."""
        store, name = split_url(url)
        store.write_bytes(name, self.to_json())

    @classmethod
    def load(cls, url: str | os.PathLike[str]) -> Self:
        """Read the file at `url`: what `save` wrote, or a LeRobot dataset's `meta/stats.json`."""
        return cls.of(read_document(url), os.path.basename(url))

    @classmethod
    def of(cls, document: Any, source: str) -> Self:
        """From the `document` in either kind of file. `source` is what an error calls it."""
        try:
            if not {"mean", "scale"} <= document.keys():
                document = _by_part(by_field(document))
            parts = [
                {
                    name: np.array(values, np.float64)
                    for name, values in document.get(part, {}).items()
                }
                for part in PARTS
            ]
            scalings = {key: Scaling(*one) for key, one in document.get("scalings", {}).items()}
            stats = cls(*parts, dict(document.get("groups", {})), scalings)  # type: ignore[arg-type,call-arg]
            if stats._is_sound():
                return stats
        except (KeyError, AttributeError, TypeError, ValueError):
            pass
        raise ConfigError(
            f"{source} does not hold what `stream.stats.save` writes, nor LeRobot's statistics."
        )

    def _is_sound(self) -> bool:
        each = ((name, values) for part in PARTS for name, values in getattr(self, part).items())
        return (
            bool(self.mean)
            and all(v.shape == self.mean[name].shape and np.isfinite(v).all() for name, v in each)
            and all((self.scale[name] > 0).all() for name in self.mean)
            and all(len(values) == len(self.mean[name]) for name, values in self.groups.items())
        )


def _by_part(fields: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    parts = {part: {n: of[part] for n, of in fields.items() if part in of} for part in PARTS}
    return parts | {"scale": {n: scale_of(np.array(of["std"])) for n, of in fields.items()}}
