"""From the suffixes of members in other people's tars to a schema."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from streamdata.errors import ConfigError
from streamdata.format import Array, Encoded, Field, Frames, Schema
from streamdata.format.fields import EXTENSION
from streamdata.packs.jobs.tars.tar_listing import Listing, Listings, check_suffixes


def infer(listings: Listings, *, framed: bool) -> tuple[Schema, dict[str, str]]:
    """The schema, and each field's suffix. With `framed`, arrays that agree become Frames."""
    suffixes = sorted({suffix for listing in listings.heads for suffix in listing.members})
    check_suffixes(suffixes, "This set of tars")
    lengths = {suffix: set[int]() for suffix in suffixes}
    for listing in listings:
        for suffix in suffixes:
            lengths[suffix].update(np.unique(_rows(listing, suffix)).tolist())
    fields = {suffix: _field(listings, suffix, lengths[suffix]) for suffix in suffixes}
    never_empty = {s: field for s, field in fields.items() if 0 not in lengths[s]}
    for suffix, array in _agreeing(listings, never_empty).items() if framed else ():
        fields[suffix] = Frames(array.dtype, array.shape[1:], optional=array.optional)

    named: dict[str, Field] = {}
    stems = Counter(map(_stem, suffixes))
    for suffix, field in fields.items():
        names = _names(suffix, short=stems[_stem(suffix)] == 1)
        named[next(name for name in names if _fits(name, field, named))] = field
    return Schema(named), dict(zip(named, suffixes, strict=True))


def _rows(listing: Listing, suffix: str) -> np.ndarray:
    """Each sample's rows in its member of this suffix, or -1 where it has none."""
    rows = np.full(len(listing.keys), -1)
    if found := listing.members.get(suffix):
        rows[found.sample] = found.rows
    return rows


def _field(listings: Listings, suffix: str, counts: set[int]) -> Field:
    optional, lengths = -1 in counts, list(counts - {-1})
    held = [listing.members[suffix] for listing in listings.heads if suffix in listing.members]
    row_type, *others = set().union(*(found.row_types for found in held))
    if row_type and not others:
        fixed = lengths if len(lengths) == 1 else []
        for first in (*fixed, None):
            with contextlib.suppress(ConfigError):  # A dtype or shape that no Array can have.
                return Array(row_type[0], (first, *row_type[1]), optional=optional)
    return Encoded(_extension(suffix) or "bin", optional=optional)


def _agreeing(listings: Listings, fields: Mapping[str, Field]) -> dict[str, Array]:
    """The most arrays whose first axes agree in every sample; of equally many, the largest."""
    arrays = {suffix: field for suffix, field in fields.items() if isinstance(field, Array)}
    sizes, differing = dict.fromkeys(arrays, 0), set[tuple[str, str]]()
    for listing in listings:
        rows = {suffix: _rows(listing, suffix) for suffix in arrays}
        for suffix, own in rows.items():
            sizes[suffix] += int(own[own > 0].sum()) * arrays[suffix].columns(suffix)[0].row_bytes
        for (one, a), (other, b) in itertools.combinations(rows.items(), 2):
            if ((a != b) & (a >= 0) & (b >= 0)).any():
                differing.add((one, other))
    groups: list[dict[str, Array]] = []
    for suffix, array in arrays.items():
        fitting = (g for g in groups if not any((one, suffix) in differing for one in g))
        if (group := next(fitting, None)) is None:
            groups.append(group := {})
        group[suffix] = array
    if not groups:
        raise ConfigError(
            "fps is given, but no .npy members hold frames: each sample needs some rows, of one "
            "dtype and shape. Leave fps out."
        )
    return max(groups, key=lambda group: (len(group), sum(sizes[suffix] for suffix in group)))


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
