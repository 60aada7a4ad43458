"""From the suffixes of members in other people's tars to a schema."""

import contextlib
import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from streamdata.errors import ConfigError
from streamdata.format import Array, Encoded, Field, Frames, Schema
from streamdata.format.fields import EXTENSION
from streamdata.packs.jobs.tars.tar_listing import Listing, check_suffixes


def infer(listings: Sequence[Listing], *, framed: bool) -> tuple[Schema, dict[str, str]]:
    """The schema, and each field's suffix. With `framed`, arrays that agree become Frames."""
    suffixes = sorted({suffix for listing in listings for suffix in listing.members})
    check_suffixes(suffixes, "This set of tars")
    fields = {suffix: _field(listings, suffix) for suffix in suffixes}
    for suffix, array in _agreeing(listings, fields).items() if framed else ():
        fields[suffix] = Frames(array.dtype, array.shape[1:], optional=array.optional)

    named: dict[str, Field] = {}
    stems = Counter(map(_stem, suffixes))
    for suffix, field in fields.items():
        names = _names(suffix, short=stems[_stem(suffix)] == 1)
        named[next(name for name in names if _fits(name, field, named))] = field
    return Schema(named), dict(zip(named, suffixes, strict=True))


def _rows(listings: Sequence[Listing], suffix: str) -> np.ndarray:
    """Each sample's rows in its member of this suffix, or -1 where it has none."""
    parts = [np.full(len(listing.keys), -1) for listing in listings]
    for part, listing in zip(parts, listings, strict=True):
        if found := listing.members.get(suffix):
            part[found.sample] = found.rows
    return np.concatenate(parts)


def _field(listings: Sequence[Listing], suffix: str) -> Field:
    rows = _rows(listings, suffix)
    optional, lengths = bool((rows < 0).any()), np.unique(rows[rows >= 0])
    held = [listing.members[suffix] for listing in listings if suffix in listing.members]
    row_type, *others = set().union(*(found.row_types for found in held))
    if row_type and not others:
        fixed = [int(lengths[0])] if len(lengths) == 1 else []
        for first in (*fixed, None):
            with contextlib.suppress(ConfigError):  # A dtype or shape that no Array can have.
                return Array(row_type[0], (first, *row_type[1]), optional=optional)
    return Encoded(_extension(suffix) or "bin", optional=optional)


def _agreeing(listings: Sequence[Listing], fields: Mapping[str, Field]) -> dict[str, Array]:
    """The most arrays whose first axes agree in every sample; of equally many, the largest."""
    groups: list[_AgreeingArrays] = []
    for suffix, field in fields.items():
        if isinstance(field, Array) and (rows := _rows(listings, suffix)).all():
            group = next((group for group in groups if group.agrees(rows)), None)
            if group is None:
                groups.append(group := _AgreeingArrays(rows, {}))
            group.rows = np.maximum(group.rows, rows)
            group.arrays[suffix] = field
            group.size += float(rows[rows > 0].sum()) * field.columns(suffix)[0].row_bytes
    if not groups:
        raise ConfigError(
            "fps is given, but no .npy members hold frames: each sample needs some rows, of one "
            "dtype and shape. Leave fps out."
        )
    return max(groups, key=lambda group: (len(group.arrays), group.size)).arrays


@dataclasses.dataclass
class _AgreeingArrays:
    rows: np.ndarray
    arrays: dict[str, Array]
    size: float = 0

    def agrees(self, rows: np.ndarray) -> bool:
        return bool(((self.rows == rows) | (self.rows < 0) | (rows < 0)).all())


def _extension(suffix: str) -> str:
    last = ".".join(suffix.split(".")[-2 if suffix.endswith(".gz") else -1 :])
    return last if EXTENSION.fullmatch(last) else ""


def _stem(suffix: str) -> str:
    """Gives "left" for "left.png", and "txt" for both "txt" and "txt.gz"."""
    return suffix.removesuffix(_extension(suffix)).rstrip(".") or suffix.partition(".")[0]


def _names(suffix: str, *, short: bool) -> Iterator[str]:
    """Names for a field, the best first."""
    stem, whole, extension = (
        re.sub("[^a-z0-9]+", "_", text).strip("_")
        for text in (_stem(suffix), suffix, _extension(suffix))
    )
    if short:
        yield stem
    yield from (whole, f"{extension}_{stem}".rstrip("_"), f"field_{whole}"[:40])
    yield from (f"field_{number}" for number in itertools.count(2))


def _fits(name: str, field: Field, others: Mapping[str, Field]) -> bool:
    try:
        schema = Schema({**others, name: field})
    except ConfigError:
        return False
    # A class field is also a column of the index, under its own name.
    return name not in others and not set(schema) & set(schema.index_columns)
