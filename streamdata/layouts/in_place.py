"""Samples whose packets stay in the media files that they came from, in a pack of any layout."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdata.codecs import SPAN
from streamdata.format import Column, Schema, index
from streamdata.format.manifest import is_plain_root
from streamdata.layouts.group_table import GroupTable, parse_cells
from streamdata.layouts.locations import Extents, Locations, source_of
from streamdata.storage.sources import GAP_BYTES, VOLUME_BYTES


def with_sources(
    locations: Locations, stored: index.IndexFile, schema: Schema, first_place: int = 0
) -> tuple[Locations, dict[str, Any]]:
    """With each sample's place among the source files, and each group's span; and those files.

    They lie end to end from `first_place` on, in volumes that are to follow the pack's own files.
    """
    columns = [
        c for c in schema.columns.values() if c.codec and c.private("source") in stored.names
    ]
    if not columns:
        return locations, {}
    # A stamp stands for its file, whatever its sign. So sound and pictures, all excerpts and
    # a tar's members get one place, and neighbours share a request.
    stamps, sizes = (
        np.concatenate([index.numbers(_cells(stored, column, what)) for column in columns])
        for what in ("stamp", "size")
    )
    holders = np.flatnonzero(stamps)
    held, is_checked = np.abs(stamps[holders]), stamps[holders] < 0
    distinct, firsts, numbers = np.unique(held, return_index=True, return_inverse=True)
    checked, unchecked = (
        np.bincount(numbers[own], minlength=len(distinct)) > 0 for own in (is_checked, ~is_checked)
    )
    firsts = holders[firsts]
    urls = pa.chunked_array([_cells(stored, column, "source") for column in columns]).take(firsts)
    is_consistent = (sizes[holders] == sizes[firsts][numbers]).all()
    is_consistent = is_consistent and np.count_nonzero(sizes) == len(holders)
    if (
        not is_consistent
        or urls.null_count
        or not ((sizes[firsts] > 0) & (sizes[firsts] <= VOLUME_BYTES)).all()
    ):
        raise stored.malformed("its source files lack a name, a size or a stamp")
    odd = urls.filter(pc.match_substring_regex(urls, r"^[^/:]*(/|$)|::|[@?#\x00-\x1f]"))
    if not all(map(is_plain_root, odd.filter(pc.invert(pc.starts_with(odd, "/"))).to_pylist())):
        raise stored.malformed("a source is no absolute path, and no URL without credentials")
    starts = first_place + (sizes[firsts] + GAP_BYTES).cumsum() - sizes[firsts] - GAP_BYTES

    files, extents, groups = locations.files, dict(locations.extents), dict(locations.groups)
    places = np.full(len(stamps), -1)
    places[holders] = starts[numbers]
    each = zip(columns, np.split(places, len(columns)), np.split(sizes, len(columns)), strict=True)
    for column, own, own_sizes in each:
        volumes = np.where(own < 0, -1, own // VOLUME_BYTES + len(files)).astype(np.int32)
        extents[source_of(column.name)] = Extents(volumes, own % VOLUME_BYTES, own_sizes)
        groups[column.name] = _with_spans(groups[column.name], stored, column, own_sizes)
    sources = {"urls": urls, "sizes": sizes[firsts], "places": starts}
    sources |= {"stamps": np.where(unchecked, distinct, -distinct), "have_checksums": checked}
    return Locations(files, extents, groups), sources


def _cells(stored: index.IndexFile, column: Column, what: str) -> pa.Array:
    cells, name = stored.column(column.private(what)), column.private(what)
    if cells.type != pa.type_for_alias(column.later_columns()[name]):
        raise stored.malformed(f"column {name!r} has the type {cells.type}")
    return cells


def _with_spans(
    table: GroupTable, stored: index.IndexFile, column: Column, sizes: np.ndarray
) -> GroupTable:
    expected = np.diff(table.first, append=len(table.checksums))
    try:
        counts, listed = parse_cells(_cells(stored, column, "spans"), SPAN)
    except ValueError:
        raise stored.malformed(f"{column.private('spans')!r} does not list spans") from None
    if (counts != expected * (sizes > 0)).any():
        raise stored.malformed(f"the spans of {column.name!r} are not those of its groups")
    ends = np.minimum(listed["start"], VOLUME_BYTES + 1) + listed["bytes"]
    firsts = (counts.cumsum() - counts)[counts > 0]
    if len(ends) and (np.maximum.reduceat(ends, firsts).astype(int) > sizes[counts > 0]).any():
        raise stored.malformed(f"a span of {column.name!r} lies outside its source")
    spans = np.zeros(len(table.checksums), SPAN)
    spans[(sizes > 0).repeat(expected)] = listed
    starts, lengths = spans["start"].astype(np.int64), spans["bytes"].copy()
    return dataclasses.replace(table, spans=(starts, lengths))
