"""Cutting a job's items into units, as they come."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, NamedTuple

from streamdata.errors import ConfigError
from streamdata.format import values

_FEW_ITEMS = 1024  # An iterator that ends before so many is cut as a list is.


class ItemGroups(NamedTuple):
    """The items of each unit. The counts of `items` and `units` are None until the listing ends."""

    each: Iterable[Sequence[Any]]
    items: int | None = None
    units: int | None = None


def in_units(items: Iterable[Any], size: int | None, count: int | None = None) -> ItemGroups:
    """`count` is the number of items, where that is known although they have no `len`."""
    if isinstance(items, str | os.PathLike | set | frozenset) or not isinstance(items, Iterable):
        raise ConfigError(f"items is a {type(items).__name__}. Give a list, in a fixed order.")
    if size is not None and not values.is_count(size):
        raise ConfigError(f"unit_size is {size!r}. Give a positive number of items.")
    count, coming = len(items) if isinstance(items, Sized) else count, iter(items)
    if count is None and size is None:
        first = list(itertools.islice(coming, _FEW_ITEMS))
        count = len(first) if len(first) < _FEW_ITEMS else None
        coming = itertools.chain(first, coming)
    if count is None:
        return ItemGroups(_cut(coming, size))
    size = size or _root(count)
    return ItemGroups(_cut(coming, size), count, -(-count // size))


def _cut(items: Iterator[Any], size: int | None) -> Iterator[list[Any]]:
    """Without a `size`, units grow as the items go on, so that shards stay few."""
    done = 0
    while group := list(itertools.islice(items, size or _root(max(4 * done, _FEW_ITEMS)))):
        done += len(group)
        yield group


def _root(count: int) -> int:
    """A power of two, so that a few items more or fewer move no earlier unit."""
    return 1 << (max(1, count).bit_length() - 1) // 2
