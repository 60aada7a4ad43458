"""Loader states saved in mid-epoch, and the rest of the epoch that follows each."""

import itertools
import json

import streamdata as sd
from tests.pinned import batches, inputs
from tests.pinned.batches import CHUNKS, LABELS, PAD, case, zscores
from tests.pinned.snapshots import FIXTURES

EPOCH, STEPS = 2, 2  # where each state is saved

SCORED = zscores("joints", "height", "steps", "depth", "pose", "gaze", "taps")
STEADY = LABELS | CHUNKS | {"batch_size": None, "frame_budget": 40, "steady_steps": True}

# The streams whose statistics are kept as `stats-<name>.json`.
STATS = {
    "features": case(inputs.features, preset="features_train", max_samples=25),
    "mixed": case(inputs.mixed, SCORED, max_samples=5),
}

CASES = {
    "zscore_float32": case(inputs.mixed, CHUNKS, PAD, zscores("joints", "depth", "pose", "words")),
    "zscore_float64": case(inputs.mixed, CHUNKS, PAD, zscores("height", "gaze")),
    "zscore_integers": case(
        inputs.mixed, CHUNKS, PAD, zscores("faces", "steps", "ticks", "taps", "phones")
    ),
    "zscore_preset": case(inputs.features, preset="features_train", batch_size=4, ranks=2),
    "zscore_preset_file": case(
        inputs.features,
        preset="features_eval",
        batch_size=8,
        stats=str(FIXTURES / "stats-features.json"),
    ),
    "zscore_file": case(
        inputs.mixed, CHUNKS, PAD, SCORED, stats=str(FIXTURES / "stats-mixed.json")
    ),
    "steady": case(inputs.tracks, STEADY),
    "steady_drop_last": case(inputs.tracks, STEADY, drop_last=True),
    "steady_two_ranks": case(inputs.tracks, STEADY, ranks=2),
    "transforms": batches.CASES["transforms_padded"],
    "target_function": batches.CASES["function_random"],
    "all_stages": batches.CASES["all_stages_cropped"],
    "positions": case(inputs.events, preset="events_windows", max_samples=6, batch_size=8),
}


def _loader(case, packs, rank, ranks):
    return sd.Loader(sd.Stream(packs.urls(case.packs), case.config(), rank=rank, world_size=ranks))


def saved(case, packs):
    loader = _loader(case, packs, 0, case.ranks)
    loader.set_epoch(EPOCH)
    states = [loader.state_dict() for _ in itertools.islice(loader, STEPS)]
    return json.loads(json.dumps(states[-1]))


def resumed(case, packs, state):
    """The rest of the epoch as `id@start`, on as many ranks as before and on one more."""
    found = {}
    for ranks in (case.ranks, case.ranks + 1):
        for rank in range(ranks):
            loader = _loader(case, packs, rank, ranks)
            loader.load_state_dict(state)
            assert loader.epoch == EPOCH
            found[f"rank {rank} of {ranks}"] = list(map(_chunks, loader))
    return found


def _chunks(batch):
    pairs = zip(batch["sample_id"], batch["start"].tolist(), strict=True)
    return " ".join(f"{sample_id}@{start}" for sample_id, start in pairs)
