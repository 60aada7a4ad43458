"""Weighted sampling: which units each epoch draws. A unit is a row of the cut, or a single frame.

An epoch draws exactly `size` units, and gives each unit and each stratum its expected number of
draws, rounded up or down. What the rounding owes is paid in later epochs. That needs no state:
units of one weight form a group, `quotas` says how many draws a group has had before any epoch, and
the group's draws go round and round one keyed permutation of its units.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamdata import rng
from streamdata.array_tools import computed, ranks_within, run_lengths, sorted_places, stable_order
from streamdata.config.settings import Config
from streamdata.errors import ConfigError, suggest
from streamdata.format import index
from streamdata.planning import selection
from streamdata.planning.cuts import Cut
from streamdata.planning.quotas import quotas

SlotsOf = Callable[[np.ndarray], np.ndarray]


class Draws(NamedTuple):
    """Some of an epoch's draws, or all in the order of their units."""

    rows: np.ndarray
    numbers: np.ndarray  # of the unit in its row
    draws: np.ndarray  # which of its unit's copies this is
    copies: np.ndarray  # how many of those there are


class PackShares(NamedTuple):
    sizes: Sequence[int]  # in selected samples
    shares: tuple[float, ...] | None  # if `weights` gives them


def pack_shares(config: Config, sizes: Sequence[int], names: Sequence[str]) -> PackShares:
    """With the shares in the packs' order. They have no `names` unless they came as a dict."""
    given = config.weights
    if not isinstance(given, dict):
        return PackShares(sizes, given if isinstance(given, tuple) else None)
    if not names:
        raise ConfigError(
            "weights goes by name, but the packs have none. Give them as a dict, as in "
            f"{{{next(iter(given))!r}: url}}; on the command line, as NAME=URL."
        )
    for name in (name for name in given if name not in names):
        raise ConfigError(f"weights names {name!r}, which is no pack. {suggest(name, names)}")
    for name in (name for name in names if name not in given):
        raise ConfigError(f"weights has no share for the pack {name!r}. Give one; 0 leaves it out.")
    return PackShares(sizes, tuple(given[name] for name in names))


class WeightedSampler:
    """With `slots_of`, which says how many slots rows have, a group agrees in that too."""

    def __init__(
        self, cut: Cut, config: Config, packs: PackShares, slots_of: SlotsOf | None = None
    ) -> None:
        self._kept, self._seed = cut.kept, config.seed
        made = cut.kept.joined(
            ("groups", bool(slots_of)), lambda: [_groups(cut, config, packs, slots_of)]
        )
        self.size, self._kinds, self.slots, self.leaves_gaps = made["counts"].tolist()
        self.strata, self._in_stratum = made["strata"], made["in_stratum"]
        self._runs, self._run_edges = made["runs"], made.get("run_edges")
        self._first_numbers = made.get("first_numbers")
        self._group_edges, self._expected = made["group_edges"], made["expected"]
        self._slots = made["slots"]  # of a draw of each group
        self._latest: tuple[int, dict[str, np.ndarray]] = -1, {}

    def expected(self) -> np.ndarray:
        """The draws from each row in an average epoch."""
        edges = np.arange(len(self._runs) + 1) if self._run_edges is None else self._run_edges
        groups = np.searchsorted(self._group_edges, edges[:-1], side="right") - 1
        each = (self._expected / np.diff(self._group_edges))[groups] * np.diff(edges)
        return np.bincount(self._runs // self._kinds, each, len(self.strata))

    @cached_property
    def places_in_strata(self) -> np.ndarray:
        """How far through its stratum each row lies, from 0 to 1."""

        def places() -> np.ndarray:
            sizes, found = np.bincount(self.strata), np.empty(len(self.strata))
            found[stable_order(self.strata)] = (ranks_within(sizes) + 0.5) / sizes.repeat(sizes)
            return found

        return self._kept.whole("places in strata", places)

    def _quotas(self, epoch: int) -> dict[str, np.ndarray]:
        """Each group's draws `before` this epoch, their `counts` in it, and where its slots end."""

        def made() -> Iterator[dict[str, np.ndarray]]:
            key = rng.root(self._seed, "quotas")
            before, counts = quotas(self._expected, self._in_stratum, epoch, key)
            yield {"before": before, "counts": counts, "ends": np.cumsum(counts * self._slots)}

        if (latest := self._latest)[0] != epoch:
            kept = self._kept.under(self._seed, epoch, count=len(self._expected))
            self._latest = latest = epoch, kept.joined("quotas", made)
        return latest[1]

    def in_slots(self, slots: np.ndarray, epoch: int) -> Draws:
        """What these rising slots hold, but for the empty ones at the epoch's end.

        Where a unit is a row, `numbers` are those of its slots.
        """
        before, counts, ends = self._quotas(epoch).values()
        slots = slots[: slots.searchsorted(ends[-1])]
        groups = ends.searchsorted(slots, side="right")
        counts, each = counts[groups], self._slots[groups]
        turns, numbers = np.divmod(slots - ends[groups] + counts * each, each)
        units = self._group_edges[groups + 1] - self._group_edges[groups]
        places = self._places(groups, before[groups] + turns)
        order = stable_order(places)  # Searching in order is far quicker.
        found = np.empty_like(places)
        found[order] = self._row_and_number(places[order])
        draws, place = np.divmod(turns, units)
        copies = counts // units + (place < counts % units)
        own = found >> 32, found.astype(np.int32) + numbers, draws, copies
        return Draws(*(column.astype(np.int32) for column in own))

    def _places(self, groups: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """Of the units that these groups draw at these turns."""
        firsts, stops = self._group_edges[groups], self._group_edges[groups + 1]
        keys = rng.fold(rng.root(self._seed, "units"), groups)
        return firsts + rng.permuted(keys, turns, stops - firsts)

    def draw(self, epoch: int) -> Draws:
        """The whole epoch."""
        before, counts, _ = self._quotas(epoch).values()
        ends = np.cumsum(counts)

        def units_at(at: slice) -> np.ndarray:
            draws = np.arange(at.start, at.stop)
            groups = np.searchsorted(ends, draws, side="right")
            places = self._places(groups, before[groups] + counts[groups] + draws - ends[groups])
            return self._row_and_number(places if self._run_edges is None else np.sort(places))

        units = computed(units_at, self.size, np.int64)
        units.sort()
        rows, numbers, runs = (
            (units >> 32).astype(np.int32),
            units.astype(np.int32),
            run_lengths(units),
        )
        del units
        copies = np.repeat(runs.astype(np.int32), runs)
        return Draws(rows, numbers, ranks_within(runs).astype(np.int32), copies)

    def _row_and_number(self, places: np.ndarray) -> np.ndarray:
        """The units at these places, each as its row above 32 bits of its number there."""
        if self._run_edges is None or self._first_numbers is None:
            return self._runs[places].astype(np.int64) << 32
        at = np.searchsorted(self._run_edges, places, side="right") - 1
        numbers = self._first_numbers[at] + places - self._run_edges[at]
        return (self._runs[at] // self._kinds).astype(np.int64) << 32 | numbers


def _groups(
    cut: Cut, config: Config, packs: PackShares, slots_of: SlotsOf | None
) -> dict[str, np.ndarray]:
    """The sampler's arrays. A run is a row's units of one kind, which all have the same weight."""
    sizes, odds = cut.units()
    units, kinds = sizes @ odds, len(odds)
    size = config.epoch_size or max(round(units.sum()), 1)
    of_rows, weights = strata_and_weights(cut, config, packs, units)
    frames = np.bincount(of_rows, cut.extents * (units * weights > 0))
    weights = (np.outer(weights, odds) * (sizes > 0)).ravel()
    if not weights.any():
        raise ConfigError("Every sample has a weight of zero. Check weights.")
    runs = _by_stratum_and_weight(np.repeat(of_rows, kinds), weights)
    slots = np.broadcast_to(np.int64(1), len(runs))
    if slots_of:
        slots = computed(lambda at: slots_of(runs[at]), len(runs), np.int64)
        order = stable_order(of_rows[runs].astype(np.int64) * (slots.max() + 1) + slots)
        runs, slots = runs[order], slots[order]
    strata, weights = of_rows[runs // kinds], weights[runs] / weights.max()
    in_group = run_lengths(strata, weights, slots)
    firsts = np.cumsum(in_group) - in_group

    # The units are numbered run after run, in this order.
    made, edges = {"runs": runs, "strata": of_rows}, np.append(firsts, len(runs))
    if cut.single_frames:  # Only then has a run several.
        made["run_edges"] = np.append(0, np.cumsum(sizes.ravel()[runs], dtype=np.int64))
        made["first_numbers"] = (sizes.cumsum(axis=1) - sizes).ravel()[runs]
        edges = made["run_edges"][edges]

    shares, strata, slots = weights[firsts] * np.diff(edges), strata[firsts], slots[firsts]
    if config.balance is not None or config.temperature is not None:
        shares /= np.bincount(strata, shares)[strata]
    if config.temperature:
        shares *= (frames[strata] / frames.max()) ** config.temperature
    expected, is_uneven = shares * (size / shares.sum()), slots.min() < slots.max()
    total = _most_slots(expected, slots) if is_uneven else size * slots[0]
    return made | {
        "group_edges": edges,
        "expected": expected,
        "slots": slots,
        "in_stratum": run_lengths(strata),
        "counts": np.array([size, kinds, total, is_uneven], np.int64),
    }


def _most_slots(expected: np.ndarray, slots: np.ndarray) -> int:
    """What the slots of an epoch hardly ever exceed, however its draws are rounded."""
    chances = expected % 1
    deviation = np.sqrt((chances * (1 - chances)) @ np.square(slots, dtype=float))
    return int(min(np.ceil(expected) @ slots, expected @ slots + 6 * deviation + 4 * slots.max()))


def _by_stratum_and_weight(strata: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The places of the positive weights. Such floats sort as their bits do."""
    spare = np.uint64(len(weights).bit_length())
    order = sorted_places(lambda at: weights[at].view(np.uint64) >> spare, len(weights))
    order = order[weights[order] > 0]
    return order[stable_order(strata[order])]


def strata_and_weights(
    cut: Cut, config: Config, packs: PackShares, units: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's value of `balance` or else its pack, and the weight of each of its `units`."""
    table = cut.rows([config.balance, config.weights])
    strata, count = np.zeros(len(table), np.int32), len(packs.sizes)
    if packs.shares or config.temperature is not None:
        strata = np.repeat(np.arange(count, dtype=np.int32), packs.sizes)[cut.samples]
    if packs.shares:
        weights = _pack_weights(packs.shares, np.bincount(strata, units, count))[strata]
    else:
        weights = _weights(table, config.weights if isinstance(config.weights, str) else None)
    if config.balance is not None:
        strata = selection.codes(selection.complete(table, config.balance, "balance"))[0]
    return strata, weights


def _pack_weights(shares: tuple[float, ...], units: np.ndarray) -> np.ndarray:
    if len(shares) != len(units):
        raise ConfigError(
            f"weights has {len(shares)} values for {len(units)} packs. Give one for each."
        )
    return np.divide(shares, np.where(units > 0, units, 1))


def _weights(table: pa.Table, name: str | None) -> np.ndarray:
    if name is None:
        return np.ones(len(table))
    values = selection.complete(table, name, "weights")
    if index.is_text(values):
        raise ConfigError(f"weights needs numbers, but {name!r} holds text. Try balance.")
    weights = values.to_numpy().astype(np.float64)
    if (wrong := ~(np.isfinite(weights) & (weights >= 0))).any():
        at = int(wrong.argmax())
        raise ConfigError(
            f"Sample {table['sample_id'][at].as_py()!r} has the weight {weights[at]} in "
            f"{name!r}. Weights must be zero or more."
        )
    return weights
