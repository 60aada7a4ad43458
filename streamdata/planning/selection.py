"""Which samples take part, and the index columns that the config names."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from streamdata import rng
from streamdata.array_tools import computed
from streamdata.config.sections import Split
from streamdata.config.settings import Config
from streamdata.errors import ConfigError, suggest
from streamdata.format import index
from streamdata.format.where import matching

PACK = "pack"  # the column with the names of the packs


def column(table: pa.Table, name: str, key: str) -> pa.ChunkedArray:
    """The index column that the config's `key` names."""
    if name not in table.column_names:
        hint = suggest(name, table.column_names)
        raise ConfigError(f"{key} names the column {name!r}, which the index lacks. {hint}")
    return table[name]


def codes(values: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """A number for each row, and the distinct values that the numbers stand for."""
    runs = pc.run_end_encode(index.whole(values))  # Groups come in runs, so this hashes fewer.
    encoded = pc.dictionary_encode(runs.values, null_encoding="encode")
    lengths = np.diff(runs.run_ends.to_numpy(), prepend=0)
    return np.repeat(encoded.indices.to_numpy(), lengths), encoded.dictionary


def batch_classes(table: pa.Table, names: Sequence[str]) -> np.ndarray:
    """A number for each row, which rows share if they agree in these columns."""
    classes = np.zeros(len(table), np.int32)
    for name in names:  # A field whose sizes differ by sample stands for those sizes.
        by_sizes = name not in table.column_names and f"{name}_sizes" in table.column_names
        values = column(table, f"{name}_sizes" if by_sizes else name, "batch_by")
        if values.null_count < len(values):
            classes = paired(classes, codes(values)[0])
    return classes


def paired(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number for each distinct pair of numbers, in the order in which they first come."""
    return codes(pa.chunked_array([first.astype(np.int64) << 32 | second]))[0]


def is_weighted(config: Config) -> bool:
    keys = config.balance, config.weights, config.temperature, config.epoch_size
    return any(value is not None for value in keys)


def select(table: pa.Table, config: Config, rows_are: str = "samples") -> np.ndarray | None:
    """The rows that `where`, `split` and `max_samples` leave; None for all."""
    if not len(table):
        raise ConfigError("The pack holds no samples.")
    kept = np.ones(len(table), bool)
    if config.where is not None:
        kept &= matching(table, config.where)
        if not kept.any():
            raise ConfigError(f"where matches none of the {len(table):,} {rows_are}. Widen it.")
    if config.split:
        kept &= _held_out(table, config.split) == (config.split.side == "val")
        if not kept.any():
            raise ConfigError(
                f"The {config.split.side} side of the split is empty, since there are few groups. "
                "Change its fraction or seed, or choose with where."
            )
    if config.max_samples:
        kept[np.flatnonzero(kept)[config.max_samples :]] = False
    return None if kept.all() else np.flatnonzero(kept)


def _held_out(table: pa.Table, split: Split) -> np.ndarray:
    """By a hash of the name alone, so a group keeps its side as the pack grows."""
    numbers, names = codes(column(table, split.by, "split.by"))
    seed = int(rng.root(split.seed, "split"))

    def hashes(at: slice) -> np.ndarray:
        texts = (str(name).encode() for name in names[at].to_pylist())
        return np.fromiter((xxhash.xxh3_64_intdigest(text, seed) for text in texts), np.uint64)

    return (rng.unit(computed(hashes, len(names), np.uint64)) < split.fraction)[numbers]


def complete(table: pa.Table, name: str, key: str) -> pa.ChunkedArray:
    values = column(table, name, key)
    if values.null_count:
        sample_id = table["sample_id"].filter(values.is_null())[0].as_py()
        raise ConfigError(
            f"{key} needs {name!r}, which sample {sample_id!r} lacks. "
            f'Leave such samples out with where="{name} is not None".'
        )
    return values
