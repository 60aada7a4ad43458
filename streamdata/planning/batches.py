"""Grouping chunks into batches of similar length."""

from typing import NamedTuple

import numpy as np

from streamdata import rng
from streamdata.array_tools import computed, gathered, ranks_within, run_lengths, stable_order
from streamdata.config.settings import Config
from streamdata.planning.catalog import Catalog
from streamdata.planning.copies import Copies, dealt_apart

# A batch is `size` chunks from `first` on, in the plan's order, brought to `length` frames.
BATCH = np.dtype(
    [
        ("first", np.int64),
        ("size", np.int32),
        ("length", np.int32),
        ("shuffle_buffer", np.int32),
        ("filler", np.int32),
    ]
)
OTHER_LUCK = 1 << 64  # Added to an epoch, this gives one that no run reaches.
_FINE = 8  # steps of noise in one frame


class Plan(NamedTuple):
    """One epoch for all ranks. Batches point into `order`, and `order` into `chunks`."""

    chunks: np.ndarray
    order: np.ndarray
    batches: np.ndarray
    spare: np.ndarray = np.zeros(0, BATCH)  # the batches that `steady_steps` dropped


class Ungrouped(NamedTuple):
    """An epoch's chunks, and what else decides their batches."""

    chunks: np.ndarray
    shuffle_buffers: np.ndarray | None  # of each chunk, if there are several
    copies: Copies | None = None
    order: np.ndarray | None = None  # without `shuffle`, if not their own


def members(batches: np.ndarray) -> np.ndarray:
    """The places of these batches' chunks, batch by batch."""
    places = ranks_within(batches["size"])
    places += np.repeat(batches["first"], batches["size"])
    return places


def fixed_size(catalog: Catalog) -> int | None:
    """The chunks in a batch, unless a budget decides."""
    config = catalog.config
    has_budget = catalog.frame_budget or config.pixel_budget
    return config.batch_size or (None if has_budget else config.max_batch or 1)


def serving_order(catalog: Catalog, ungrouped: Ungrouped, epoch: int) -> np.ndarray:
    """The chunks one shuffle buffer after another, with the copies of each at equal distances."""
    config, (chunks, buffers, copies, order) = catalog.config, ungrouped
    if config.shuffle:
        key = rng.root(config.seed, epoch, "chunks")
        times = rng.unit(rng.fold(key, np.arange(len(chunks))))
        if copies:
            own = chunks[copies.places]
            phases = rng.unit(rng.fold(rng.fold(key, copies.rows), own["begin"]))
            times[copies.places] = (own["draw"] + phases) / copies.counts
        order = np.argsort(times, kind="stable").astype(np.int32)
    elif order is None:
        order = np.arange(len(chunks), dtype=np.int32)
    return order if buffers is None else order[stable_order(buffers[order])]


def form(catalog: Catalog, ungrouped: Ungrouped, epoch: int, drop_last: bool) -> Plan:
    """An order of the chunks, and the batches cut from it, as they are to be served."""
    config, (chunks, buffer_of_chunk, copies, order) = catalog.config, ungrouped
    count, fixed = len(chunks), fixed_size(catalog)
    bucket = config.bucket if config.bucket is not None else config.shuffle or not fixed
    bucket = bucket and catalog.cut.buckets
    if config.shuffle:
        order = rng.permutation(rng.root(config.seed, epoch, "chunks"), count)
    elif order is None:
        order = np.arange(count, dtype=np.int32)
    shuffle_buffers = np.zeros(count, np.int32)  # Its pages take no memory until they are written.
    if buffer_of_chunk is not None:
        order = gathered(order, stable_order(gathered(buffer_of_chunk, order)))
        shuffle_buffers = np.sort(buffer_of_chunk)
    class_firsts = np.zeros(1, np.int64)  # where the chunks of each class begin
    if catalog.has_classes:
        classes = catalog.classes(chunks)[order]
        by_class = stable_order(classes)
        order, shuffle_buffers = order[by_class], shuffle_buffers[by_class]
        class_firsts = np.flatnonzero(np.diff(classes[by_class], prepend=-1))
    if fixed:
        # Whole batches in each shuffle buffer, so only the last is short. What `drop_last` drops is
        # chosen here, before sorting, or it would always be the shortest chunks.
        firsts, sizes = _cut_by_count(class_firsts, count, fixed)
        if drop_last:
            whole = sizes == fixed
            kept = np.repeat(whole, sizes)
            order, shuffle_buffers, sizes = order[kept], shuffle_buffers[kept], sizes[whole]
            class_firsts = np.searchsorted(firsts[whole], class_firsts) * fixed
            firsts = np.arange(0, len(order), fixed)
        shuffle_buffers = np.repeat(shuffle_buffers[firsts], sizes)
    if not len(order):
        return Plan(chunks, order, np.zeros(0, BATCH))
    # The chunks of one pool may share a batch.
    pools = shuffle_buffers if len(class_firsts) == 1 else _pools(shuffle_buffers, class_firsts)
    lengths = computed(lambda at: catalog.padded(catalog.served(chunks[at])), count, np.int32)
    lengths = gathered(lengths, order)
    if bucket:
        by_length = _by_length(lengths, pools, config, epoch)
        order = gathered(order, by_length)
        lengths = gathered(lengths, by_length)
        del by_length

    if fixed:
        allowed = np.broadcast_to(np.int32(fixed), len(order))
    else:
        allowed = _allowed(catalog, chunks, order, lengths)
        firsts = _cut_by_budget(allowed, pools)
    copies = copies.in_order(order, count) if copies and fixed != 1 else None
    if copies and len(copies.places) and (config.shuffle or bucket or copies.meet(firsts)):
        key = rng.root(config.seed, epoch, "deal")
        dealt, firsts = dealt_apart(copies, allowed, pools, key, config.collate == "crop")
        order, lengths = gathered(order, dealt), gathered(lengths, dealt)
    batches = np.zeros(len(firsts), BATCH)
    batches["first"], batches["shuffle_buffer"] = firsts, shuffle_buffers[firsts]
    batches["size"] = np.diff(firsts, append=len(order))
    common = np.minimum if config.collate == "crop" else np.maximum
    batches["length"] = common.reduceat(lengths, firsts)
    if drop_last and not fixed:
        batches = batches[batches["size"] >= config.min_batch]
    if config.shuffle and (bucket or catalog.has_classes or copies):
        batches = batches[rng.permutation(rng.root(config.seed, epoch, "batches"), len(batches))]
    return Plan(chunks, order, batches[stable_order(batches["shuffle_buffer"])])


def _allowed(
    catalog: Catalog, chunks: np.ndarray, order: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """The largest batch that the budgets allow each chunk, in their `order`."""
    if catalog.config.pixel_budget:
        pixels = catalog.pictures.pixels(chunks["sample"], catalog.served(chunks))
        return catalog.fitting(lengths, pixels[order]).astype(np.int32)
    return computed(lambda at: catalog.fitting(lengths[at], None), len(order), np.int32)


def _cut_by_count(class_firsts: np.ndarray, count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each batch begins, and its size. The last of each class may be short."""
    batches = -(-np.diff(class_firsts, append=count) // size)
    firsts = np.repeat(class_firsts, batches) + ranks_within(batches) * size
    return firsts, np.diff(firsts, append=count)


def _pools(shuffle_buffers: np.ndarray, class_firsts: np.ndarray) -> np.ndarray:
    """A number that rises wherever the class or the shuffle buffer changes."""
    changes = np.diff(shuffle_buffers, prepend=shuffle_buffers[0]) != 0
    changes[class_firsts[class_firsts < len(changes)]] = True
    return np.cumsum(changes, dtype=np.int32)


def _by_length(lengths: np.ndarray, pools: np.ndarray, config: Config, epoch: int) -> np.ndarray:
    """Longest first within each pool. Ties keep their shuffled order."""
    room = 2 * (int(lengths.max()) + 1) * _FINE
    place: np.ndarray = pools.astype(np.int32 if room * (int(pools[-1]) + 1) < 2**31 else np.int64)
    place *= room
    place += room * 3 // 4
    place -= lengths * place.dtype.type(_FINE)
    order = stable_order(place)
    if not config.shuffle:
        return order
    # Near-ties must regroup too. Noise as wide as the gap between a chunk's neighbours does that
    # where lengths are sparse, and costs no cropping where they are dense.
    place = gathered(place, order)
    spread = np.pad(place, 2, mode="edge")
    spread = spread[4:] - spread[:-4]
    loose = np.flatnonzero(spread > _FINE)
    width = np.minimum(spread[loose], (2 + 0.05 * lengths[order[loose]]) * _FINE)
    del spread
    noise = rng.unit(rng.fold(rng.root(config.seed, epoch, "near-ties"), loose)) - 0.5
    place[loose] += np.rint(noise * width).astype(place.dtype)
    return gathered(order, np.argsort(place, kind="stable"))  # Quick, as it is nearly sorted.


def _cut_by_budget(allowed: np.ndarray, pools: np.ndarray) -> np.ndarray:
    """Where each batch begins: it takes chunks while each of them allows its size."""
    limits = allowed.data
    falls = np.flatnonzero(allowed[1:] < allowed[:-1]) + 1  # Only here can a batch be cut short.
    next_falls, fall = iter([*falls.tolist(), len(allowed)]), 0
    firsts, first = [], 0
    for end in np.cumsum(run_lengths(pools)).tolist():
        while first < end:
            firsts.append(first)
            stop = min(first + limits[first], end)
            while fall < stop:
                if fall > first:
                    stop = min(stop, max(fall, first + limits[fall]))
                    if stop == fall:
                        break
                fall = next(next_falls)
            first = stop
    return np.array(firsts)
