"""What an epoch serves on all ranks together, and what it leaves out, in model frames."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from streamdata.array_tools import ranks_within, run_lengths, stable_order
from streamdata.planning.batches import Plan, members
from streamdata.planning.catalog import Catalog
from streamdata.planning.concatenation import row_counts
from streamdata.planning.slots import EpochSlots

_PIECE_FRAMES = 1 << 20


def summarize(
    catalog: Catalog,
    rounds: Iterable[tuple[np.ndarray, Plan]],
    slots: EpochSlots | None,
    epoch: int,
    ranks: int,
) -> dict[str, int]:
    """Each of the `rounds` has the chunks that were cut, and a plan with all ranks' batches.

    An epoch that has several also has `slots`.
    """
    sums, was_cut = Counter[str](), np.zeros(len(catalog), bool)
    for chunks, served in rounds:
        sums.update(_sums(catalog, chunks, served))
        was_cut[chunks["sample"]] = True
    pieces = _by_sample(slots, epoch) if slots else [chunks]
    covered = sum(_frames_scored(catalog, piece, epoch) for piece in pieces if len(piece))
    too_short = np.ones(len(catalog), bool)
    too_short[catalog.cut.sample_of(np.flatnonzero(catalog.cut.frames))] = False
    played = catalog.speeds.in_play(was_cut)
    too_short &= played
    total, drawn = (int(catalog.frames[one].sum()) for one in (played, was_cut | too_short))
    covered = min(covered, drawn)
    left_out = drawn - covered if catalog.cut.leaves_out or catalog.spacing else 0
    return {
        "samples": int(played.sum()),
        "samples_too_short": int(too_short.sum()),
        "chunks": sums["chunks"],
        "steps": sums["batches"] // ranks,
        "fillers": sums["fillers"],
        "frames": total,
        "frames_scored": sums["scored"],
        "frames_cropped": sums["spans"] - sums["scored"],
        "frames_dropped": sums["planned"] - sums["spans"],
        "frames_not_drawn": total - covered - left_out,
        "frames_left_out": left_out,
        "frames_repeated": sums["planned"] - covered,
        "frames_context": sums["fed"] - sums["scored"],
        "frames_padding": sums["room"] - sums["fed"],
    }


def _sums(catalog: Catalog, chunks: np.ndarray, plan: Plan) -> dict[str, int]:
    real = plan.batches[plan.batches["filler"] == 0]
    served = plan.chunks.take(plan.order[members(real)])
    lengths = np.repeat(real["length"], real["size"]).astype(np.int64)
    if catalog.config.lanes:  # A dry one is all padding.
        lengths *= served["begin"] < served["end"]
    whole = catalog.served(served)
    spans, fed = whole - catalog.context(served), np.minimum(whole, lengths)
    return {
        "chunks": len(chunks),
        "batches": len(plan.batches),
        "fillers": len(plan.batches) - len(real),
        "planned": int((catalog.served(chunks) - catalog.context(chunks)).sum()),
        "spans": int(spans.sum()),
        "scored": int(np.maximum(spans - (whole - fed), 0).sum()),
        "fed": int(fed.sum()),
        "room": int(row_counts(catalog, real["size"], served) @ real["length"].astype(np.int64)),
    }


def _by_sample(slots: EpochSlots, epoch: int) -> Iterator[np.ndarray]:
    """Each row's first draw, in pieces that part no run of one sample's chunks."""
    held = slots.cut(np.zeros(0, np.int64), epoch)[1].chunks
    for piece in slots.pieces():
        chunks = slots.cut(piece, epoch)[1].chunks
        chunks = np.append(held, chunks[chunks["draw"] == 0])
        last = len(chunks) - run_lengths(chunks["sample"])[-1:].sum()
        held = chunks[last:]
        yield chunks[:last]
    yield held


def _frames_scored(catalog: Catalog, chunks: np.ndarray, epoch: int) -> int:
    """How many frames are scored by at least one of these chunks."""
    if catalog.spacing:
        return sum(_frames_picked(catalog, chunks, epoch))
    firsts = chunks["sample"].astype(np.int64) << 32
    begins, ends = firsts + chunks["begin"], firsts + chunks["end"]
    order = np.argsort(begins, kind="stable")
    begins, reach = begins[order], np.maximum.accumulate(ends[order])
    begins[1:] = np.maximum(begins[1:], reach[:-1])
    return int((reach - begins).sum())


def _frames_picked(catalog: Catalog, chunks: np.ndarray, epoch: int) -> Iterable[int]:
    """Where chunks skip frames, it lists them, a few samples at a time."""
    assert catalog.spacing is not None
    chunks = chunks[stable_order(chunks["sample"])]
    ends = np.cumsum(catalog.served(chunks))
    cuts = chunks["sample"][ends.searchsorted(np.arange(_PIECE_FRAMES, ends[-1], _PIECE_FRAMES))]
    for some in np.split(chunks, chunks["sample"].searchsorted(np.unique(cuts))):
        counts = catalog.served(some)
        each = some.repeat(counts)
        frames = catalog.spacing.frames(each, ranks_within(counts), epoch)
        scored = (each["sample"].astype(np.int64) << 32 | frames)[frames >= each["begin"]]
        yield len(run_lengths(np.sort(scored)))
