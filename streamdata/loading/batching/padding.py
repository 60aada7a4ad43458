"""`pad_values`: what padding holds, for any key of the batch."""

from typing import Any

import numpy as np

from streamdata.batch.batch import Batch
from streamdata.batch.field import BatchField
from streamdata.batch.items import listed_field
from streamdata.config.batch_keys import by_own_names
from streamdata.dtypes import kind_of, largest
from streamdata.errors import ConfigError, suggest
from streamdata.loading.corpus import Corpus
from streamdata.stages.base import Stage


class PadValues(Stage):
    """Sets the pad value of the fields that are there before the user's transforms.

    `settle` does so for the finished batch. Only then can names and dtypes be checked, since a
    transform may add a key or change its dtype.
    """

    is_light = True

    def __init__(self, corpus: Corpus) -> None:
        config, self._values = corpus.config, corpus.pad_values
        given = (
            (config.aliases.get(key, key), how)
            for key, how in by_own_names(config, config.pad_values).items()
        )
        self.repeats = {key: how for key, how in given if isinstance(how, str)}
        self._turned_off = set(filter(corpus.is_turned_off, [*self._values, *self.repeats]))

    def apply(self, batch: Batch) -> None:
        for key, value in self._values.items():
            if isinstance(field := batch.get(key), BatchField) and holds(field.dtype, value):
                batch[key] = field.described(pad_value=value)

    def settle(self, batch: Batch) -> None:
        for key, value in (dict.fromkeys(self.repeats, 0.0) | dict(self._values)).items():
            if key not in batch and key not in {*self._turned_off, *batch.served_keys()}:
                advice = suggest(key, map(str, batch))
                raise ConfigError(f"pad_values names the unknown key {key!r}. {advice}")
            field = batch.get(key)
            field = _lists_as_field(key, field) if isinstance(field, list) else field
            if not isinstance(field, BatchField):
                continue  # It has one size for all chunks.
            if not holds(field.dtype, value):
                raise ConfigError(
                    f"pad_values gives {key!r} the value {value:g}, which {field.dtype} can't "
                    f"hold. Choose another value, or another type, as in dtypes={{{key!r}: "
                    f"{'int64' if value.is_integer() else 'float32'!r}}}."
                )
            batch[key] = field.described(pad_value=value)


def holds(dtype: np.dtype, value: float) -> bool:
    if kind_of(dtype) in "fc":
        return not np.isfinite(value) or abs(value) <= largest(dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return float(value).is_integer() and low <= value <= high


def _lists_as_field(key: str, values: list[Any]) -> BatchField:
    """Decoded files and a transform's lists are left as they are, unless they get a pad value."""
    refusal = ConfigError(
        f"pad_values names {key!r}, which does not hold an array of numbers for each chunk. "
        "Remove it from pad_values."
    )
    try:
        arrays = list(map(np.asarray, values))
    except ValueError:
        raise refusal from None
    if not all(kind_of(a.dtype) in "biuf" and a.ndim == arrays[0].ndim > 0 for a in arrays):
        raise refusal
    # NumPy takes an empty list for floats.
    dtype = np.result_type(*({a.dtype for a in arrays if a.size} or {np.dtype(np.int64)}))
    return listed_field([array.astype(dtype, copy=False) for array in arrays])
