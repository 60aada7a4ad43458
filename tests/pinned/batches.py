"""The pinned configs, and what `Stream` and `Dataset` make of them."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

import streamdata as sd
from tests.pinned import inputs
from tests.pinned.snapshots import FIXTURES, snapshot

EPOCHS = (0, 3)
ITEMS = 6  # pinned from each dataset, evenly spread


class Case(NamedTuple):
    packs: Any  # a writer from `inputs`, or a list of them
    keys: dict[str, Any]
    preset: str | None = None
    ranks: int = 1

    def config(self):
        return sd.Config.load(self.preset, **self.keys) if self.preset else sd.Config(**self.keys)

    def is_weighted(self):
        return bool(self.keys.keys() & {"balance", "weights", "epoch_size"})


def case(packs, *parts, preset=None, ranks=1, **keys):
    """Later parts, and then keywords, replace the keys of earlier ones."""
    return Case(packs, {k: v for part in (*parts, keys) for k, v in part.items()}, preset, ranks)


def frames_spoken(labels, generator):
    return np.cumsum(labels, dtype="float32")


def noisy_neighbours(labels, generator):
    return np.stack([np.roll(labels, 1), np.roll(labels, -1)], 1) + generator.random()


def row_sums(rows, generator):
    return rows.astype("int64").sum(axis=1)


def add_keys(chunk, generator):
    frames = len(chunk["scored"])
    chunk["gain"] = generator.random(frames)
    chunk["one_hot"] = np.eye(2, dtype="int16")[chunk["labels"]]
    chunk["fixed"] = np.arange(100, dtype="float32")
    chunk["level"] = float(generator.random())
    chunk["count"] = int(chunk["labels"].sum())
    chunk["half"] = np.float32(frames / 2)
    chunk["name"] = f"{chunk['sample_id']} from {int(chunk['start'])}"


def change_values(chunk, generator):
    chunk["audio"] = chunk["audio"] * np.float32(generator.random())
    chunk["faces"] = 255 - chunk["faces"]


def change_unclocked(chunk, generator):
    chunk["pose"] = chunk["pose"] * 2
    chunk["table"] = chunk["table"] + 1


def drop_keys(chunk, generator):
    return {key: value for key, value in chunk.items() if key not in ("labels", "meta")}


def halve_audio(chunk, generator):
    chunk["audio"] = chunk["audio"] / 2


def count_tokens(chunk, generator):
    chunk["used"] = np.int64(np.count_nonzero(chunk["tok"]))
    chunk["draw"] = generator.random(2)


def shout(chunk, generator):
    chunk["txt"] = chunk["txt"].upper()
    chunk["ppm"] = chunk["ppm"][::-1].copy()


PAD = {"batch_size": 3}
CROP = {"batch_size": 3, "collate": "crop", "shuffle": True}
CHUNKS = {"fps": 25, "window": 12, "context": 3, "jitter": True, "shuffle": True}
LABELS = {"fields": ["labels"], "fps": 25, "batch_size": 4, "shuffle": True}
FRAMES = {"fields": ["faces", "labels", "joints", "height", "steps", "ticks", "seen", "depth"]}
SOUNDS = {"fields": ["labels", "audio", "room"]}
TIMED = {"fields": ["labels", "pose", "gaze", "taps", "words", "phones"]}
RAGGED = {"fields": ["tokens", "boxes"]}
BINS = {"targets": {"from": "labels", "history": [0.2, 0.1, 0.01], "future": [0.12, 0.3]}}
LOUD = {"normalize": {"audio": "loudness", "room": "loudness"}}
DONORS = {"audio_mix_prob": 0.7, "audio_snr_db": [-10, 3], "substitute_audio_prob": 0.3}
EFFECTS = {"augment": {name: {} for name in ("grey", "colour", "depth", "flow", "heat")}}
POSITIONS = {"keep": "labels", "count": "spoken", "rest": 0.3}
ONTO_FRAMES = {"pool": dict.fromkeys(["pose", "gaze", "taps", "words"], "frames")}
ONTO_INTERVALS = {"pool": {"pose": "words", "gaze": "phones", "taps": "phones"}}


def zscores(*names):
    return {"normalize": dict.fromkeys(names, "zscore"), "stats": "fit"}


EVERYTHING = {
    "sample_rate": {"room": 100},
    "normalize": LOUD["normalize"] | zscores("pose", "gaze", "joints", "depth")["normalize"],
    "stats": "fit",
    "augment": {"faces": {}, "audio": DONORS, "room": {}},
    "pool": {"gaze": "frames", "taps": "words"},
    "ragged": {"tokens": {"width": 4}},
    "columns": ["mood", "number", "score", "odd", "age"],
    "aliases": {"video": "faces", "when": "pose_times", "ids": "sample_id"},
} | BINS

PRESETS = {
    "asd_train": case(inputs.long_tracks, preset="asd_train"),
    "asd_eval": case(inputs.long_tracks, preset="asd_eval"),
    "features_train": case(inputs.features, preset="features_train"),
    "features_eval": case(
        inputs.features, preset="features_eval", stats=str(FIXTURES / "stats-features.json")
    ),
    "meld_train": case(inputs.utterances, preset="meld_train"),
    "meld_eval": case(inputs.utterances, preset="meld_eval"),
    "events_train": case(inputs.events, preset="events_train"),
    "events_eval": case(inputs.events, preset="events_eval"),
    "events_windows": case(inputs.events, preset="events_windows"),
}

ALL_KINDS = {
    "defaults": case(inputs.mixed),
    "all_padded": case(inputs.mixed, PAD),
    "all_cropped": case(inputs.mixed, CROP, exclude=["camera", "seen"]),
    "all_own_rate_chunks": case(inputs.mixed, PAD, window=10, context=2),
    "all_slower": case(inputs.mixed, PAD, fps=10),
    "all_faster": case(inputs.mixed, CROP, fps=50, window="0.6s", context="0.1s"),
    "all_stages_padded": case(inputs.mixed, CHUNKS, EVERYTHING, PAD),
    "all_stages_cropped": case(inputs.mixed_tar, CHUNKS, EVERYTHING, CROP, verify=True, seed=5),
    "all_dtypes": case(
        inputs.mixed,
        PAD,
        BINS,
        fps=25,
        dtypes={"faces": "float32", "labels": "bool", "joints": "float16", "steps": "int64"}
        | {"height": "float32", "audio": "float64", "room": "float16", "pose": "float64"}
        | {"taps": "float32", "phones": "int64", "tokens": "int64", "boxes": "float64"}
        | {"table": "float32", "voice": "float16", "notes": "int64", "targets": "uint8"},
    ),
    "columns_renamed": case(
        inputs.mixed,
        PAD,
        fields=["table", "voice", "notes", "camera"],
        columns={"n": "number", "years": "age", "rate": "source_fps", "take": "group"},
        aliases={"count": "n", "rows": "table_lengths", "absent": "faces"},
    ),
    "optional_nowhere": case(inputs.mixed, PAD, where=["m0", "m6"]),
    "partly_framed": case(inputs.partly_framed, PAD),
    "partly_framed_chunks": case(inputs.partly_framed, CHUNKS, CROP, BINS),
}

FRAME_FIELDS = {
    "frames_zscore": case(
        inputs.mixed, FRAMES, PAD, zscores("faces", "joints", "height", "steps", "depth")
    ),
    "frames_zscore_chunks": case(
        inputs.mixed,
        FRAMES,
        CHUNKS,
        CROP,
        zscores("joints", "height", "depth"),
        dtypes={"height": "float64"},
    ),
    "pictures_plain": case(inputs.pictures, PAD, fps=20),
    "pictures_float": case(inputs.pictures, PAD, fields=["colour"], dtypes={"colour": "float16"}),
    "pictures_augmented": case(inputs.pictures, EFFECTS, PAD, fps=25, window=6, context=1),
    "pictures_augmented_cropped": case(inputs.pictures, EFFECTS, CROP),
    "pictures_augmented_cast": case(
        inputs.pictures,
        PAD,
        zscores("grey", "flow"),
        fields=["grey", "colour", "flow"],
        fps=12,
        augment={"grey": {}, "colour": {}, "flow": {}},
        dtypes={"colour": "int32"},
    ),
    **{
        f"pictures_{effect}": case(
            inputs.pictures,
            PAD,
            fps=15,
            augment={
                name: {"effects": [effect], "crop_scale": [0.4, 0.8], "rotate_degrees": 60}
                for name in EFFECTS["augment"]
            },
        )
        for effect in ("mirror", "crop", "rotate")
    },
    "heavy_batches": case(
        inputs.heavy_tracks,
        fields=["faces", "labels"],
        fps=25,
        augment={"faces": {}},
        batch_size=4,
        shuffle=True,
    ),
}

AUDIO_FIELDS = {
    "audio_loudness": case(inputs.mixed, SOUNDS, LOUD, PAD, fps=30, window=10),
    "audio_resampled": case(
        inputs.mixed, SOUNDS, CHUNKS, PAD, sample_rate={"audio": 300, "room": 160}
    ),
    "audio_resampled_whole": case(inputs.mixed, SOUNDS, LOUD, CROP, sample_rate={"audio": 110}),
    "audio_stereo_alone": case(inputs.mixed, CHUNKS, CROP, fields=["room"]),
    "audio_donors": case(inputs.tracks, CHUNKS, BINS, PAD, augment={"audio": DONORS}),
    "audio_donors_cropped": case(
        inputs.tracks,
        CROP,
        BINS,
        fps=25,
        normalize={"audio": "loudness"},
        augment={"audio": DONORS},
    ),
    "audio_donors_two_fields": case(
        inputs.mixed,
        LOUD,
        BINS,
        PAD,
        fields=["labels", "seen", "joints", "audio", "room"],
        augment={"audio": DONORS | {"silences": ["seen", "joints"]}, "room": DONORS},
    ),
    "audio_donors_one_group": case(inputs.one_group, PAD, fps=25, augment={"audio": DONORS}),
    "utterance_windows": case(
        inputs.utterances, window="0.3s", context="0.1s", jitter=True, frame_budget="2s"
    ),
    "utterances_at_fps": case(inputs.utterances, CHUNKS, CROP, batch_size=6),
    "utterances_augmented": case(
        inputs.utterances,
        batch_size=5,
        sample_rate={"audio": 160},
        normalize={"audio": "loudness"},
        augment={"audio": DONORS},
    ),
    "utterances_augmented_own_rates": case(inputs.utterances, CROP, augment={"audio": DONORS}),
}

TIMED_FIELDS = {
    "timed_chunks": case(inputs.mixed, TIMED, CHUNKS, PAD, window=6, context=2),
    "timed_zscore": case(
        inputs.mixed, TIMED, CHUNKS, CROP, zscores("pose", "gaze", "taps", "words", "phones")
    ),
    "timed_without_frames": case(
        inputs.features, window="0.8s", context="0.2s", frame_budget="8s", max_samples=12
    ),
    "pool_frames": case(inputs.mixed, TIMED, ONTO_FRAMES, PAD, fps=10),
    "pool_frames_chunks": case(
        inputs.mixed, TIMED, ONTO_FRAMES, CHUNKS, CROP, zscores("pose", "taps")
    ),
    "pool_intervals": case(inputs.mixed, TIMED, ONTO_INTERVALS, PAD, dtypes={"gaze": "float64"}),
    "pool_intervals_chunks": case(
        inputs.mixed, TIMED, ONTO_INTERVALS, CHUNKS, CROP, zscores("pose", "words")
    ),
    "pool_features_words": case(
        inputs.features, preset="features_train", pool={"audio": "text", "vision": "text"}
    ),
    "pool_features_frames": case(
        inputs.features, CROP, fps=4, window=4, max_samples=12, pool={"text": "frames"}
    ),
}

RAGGED_AND_POSITIONS = {
    "ragged_width": case(
        inputs.mixed, RAGGED, CHUNKS, PAD, ragged={"tokens": {"width": 3}, "boxes": {"width": 4}}
    ),
    **{
        f"ragged_trailing_{name}": case(
            inputs.mixed,
            RAGGED,
            keys,
            window=8,
            context=2,
            ragged={field: {"width": 7, "trailing": True} for field in RAGGED["fields"]},
        )
        for name, keys in {
            "own_rate": PAD,
            "slower": CROP | {"fps": 12},
            "faster": PAD | {"fps": 40},
        }.items()
    },
    "event_chunks": case(
        inputs.events, preset="events_train", window=8, context=2, batch_size=8, max_samples=8
    ),
    "positions_all_kinds": case(inputs.mixed, positions=POSITIONS, batch_size=16),
    "positions_with_stages": case(
        inputs.mixed,
        EVERYTHING,
        positions=POSITIONS,
        pool={"taps": "words"},
        ragged={"tokens": {"width": 6, "trailing": True}},
        batch_size=16,
        shuffle=True,
    ),
    "positions_drawn_twice": case(
        inputs.mixed,
        fields=["labels", "tokens"],
        positions=POSITIONS | {"rest": 0},
        targets={"from": "labels", "function": frames_spoken},
        epoch_size=9,
        batch_size=16,
    ),
}

TARGETS = {
    "bins_own_rate": case(inputs.tracks, LABELS, BINS, fps=None, window=15, context=4),
    "bins_default": case(inputs.tracks, LABELS, CHUNKS, CROP, targets={"from": "labels"}),
    "bins_optional_source": case(
        inputs.mixed, CHUNKS, PAD, fields=["cues"], targets={"from": "cues", "future": []}
    ),
    "bins_unserved_source": case(inputs.mixed, BINS, PAD, fields=["joints"], fps=12),
    "function": case(
        inputs.tracks, LABELS, CHUNKS, targets={"from": "labels", "function": frames_spoken}
    ),
    "function_random": case(
        inputs.tracks,
        LABELS,
        CHUNKS,
        CROP,
        targets={"from": "labels", "function": noisy_neighbours},
        dtypes={"targets": "float32"},
    ),
    "function_of_vectors": case(
        inputs.mixed, PAD, fields=["steps"], targets={"from": "steps", "function": row_sums}
    ),
    "function_optional_source": case(
        inputs.mixed,
        CHUNKS,
        PAD,
        fields=["cues", "audio"],
        targets={"from": "cues", "function": frames_spoken},
        augment={"audio": DONORS},
    ),
}

TRANSFORMS = {
    "transforms_padded": case(
        inputs.mixed, CHUNKS, EVERYTHING, PAD, transforms=[add_keys, change_values]
    ),
    "transforms_cropped": case(
        inputs.mixed, CROP, transforms=[add_keys, change_values, change_unclocked, drop_keys]
    ),
    "transforms_faces": case(
        inputs.tracks,
        preset="asd_train",
        window=20,
        context=5,
        dtypes={"labels": "uint8"},
        transforms=[change_values, add_keys],
        aliases={"weight": "gain"},
    ),
    "transforms_utterances": case(inputs.utterances, CROP, transforms=[halve_audio]),
    "transforms_positions": case(
        inputs.events,
        preset="events_windows",
        max_samples=4,
        batch_size=8,
        transforms=[count_tokens],
    ),
}

ENCODED = {
    "encoded": case(inputs.foreign, PAD),
    "encoded_filtered": case(inputs.foreign, where="cls < 2", balance="cls", shuffle=True),
    "encoded_beside_frames": case(
        inputs.foreign_frames, CROP, fps=20, window=10, targets={"from": "marks"}
    ),
    "encoded_transforms": case(inputs.foreign, CROP, transforms=[shout]),
}

BOTH = [inputs.tracks, inputs.other_tracks]
SAMPLES_AND_ORDER = {
    "where_text": case(inputs.tracks, LABELS, where="dataset == 'ava' and source_duration > 0.4"),
    "where_expression": case(inputs.tracks, LABELS, where=pc.field("weight") > 1, max_samples=6),
    "split_train": case(inputs.tracks, LABELS, split={"side": "train", "fraction": 0.4}),
    "split_val": case(
        inputs.tracks, LABELS, split={"side": "val", "fraction": 0.4, "by": "sample_id", "seed": 2}
    ),
    "balance": case(inputs.tracks, LABELS, CHUNKS, balance="dataset"),
    "balance_and_weights": case(
        inputs.tracks, LABELS, balance="dataset", weights="weight", epoch_size=20
    ),
    "epoch_size": case(
        inputs.tracks, CHUNKS, PAD, epoch_size=5, augment={"faces": {}, "audio": {}}
    ),
    "two_packs": case(BOTH, CROP, fps=25, augment={"audio": DONORS}),
    "two_packs_weighted": case(BOTH, LABELS, weights=[1, 3]),
    "budget": case(inputs.tracks, LABELS, batch_size=None, frame_budget=60, shuffle=False),
    "budget_bounds": case(
        inputs.tracks,
        LABELS,
        CHUNKS,
        batch_size=None,
        frame_budget="1.6s",
        min_batch=4,
        max_batch=5,
        drop_last=True,
    ),
    "unbucketed": case(inputs.tracks, LABELS, batch_size=None, max_batch=5, bucket=False, seed=9),
    "steady_steps": case(inputs.tracks, LABELS, CHUNKS, steady_steps=True, weights="weight"),
    "global_shuffle": case(inputs.tracks, LABELS, CHUNKS, shuffle_window=None),
    "shuffle_windows": case(
        inputs.heavy_tracks,
        fields=["faces"],
        window=100,
        batch_size=4,
        shuffle=True,
        shuffle_window="12MiB",
        ranks=2,
    ),
}

RANKS_AND_DAMAGE = {
    "ranks_split_batches": case(inputs.tracks, CROP, BINS, fps=25, batch_size=4, ranks=2),
    "ranks_drop_last": case(inputs.tracks, LABELS, CHUNKS, drop_last=True, ranks=3),
    "ranks_fillers": case(
        inputs.mixed, CHUNKS, EVERYTHING, PAD, where=["m1", "m2"], jitter=False, ranks=6
    ),
    "ranks_fillers_transforms": case(
        inputs.one_group, fps=25, transforms=[add_keys], batch_size=2, ranks=3
    ),
    "mask_intact": case(inputs.tracks, CHUNKS, CROP, BINS, on_damage="mask"),
    "mask_damaged": case(inputs.damaged, PAD, BINS, on_damage="mask"),
    "mask_damaged_chunks": case(inputs.damaged, CHUNKS, CROP, on_damage="mask"),
    "mask_damaged_positions": case(
        inputs.damaged,
        fields=["faces", "labels", "table"],
        positions=POSITIONS,
        batch_size=16,
        on_damage="mask",
    ),
}

ALL = {
    **PRESETS,
    **ALL_KINDS,
    **FRAME_FIELDS,
    **AUDIO_FIELDS,
    **TIMED_FIELDS,
    **RAGGED_AND_POSITIONS,
    **TARGETS,
    **TRANSFORMS,
    **ENCODED,
    **SAMPLES_AND_ORDER,
    **RANKS_AND_DAMAGE,
}
# That release drew with replacement, so these are held to the definition instead of to pins.
WEIGHTED = {name: one for name, one in ALL.items() if name == "meld_train" or one.is_weighted()}
CASES = {name: one for name, one in ALL.items() if name not in WEIGHTED}


def _pinnable(batch):
    """A batch or an item, less what is private or was wrong in the recorded release.

    That release left `<timed>_scored` set in fillers and damaged chunks, so it is cleared there.
    """
    kept = {key: value for key, value in batch.items() if not key.startswith("_")}
    for key in kept:
        if key.endswith("_scored"):
            kept[key] = kept[key] & kept["scored"].any(-1, keepdim=True)
    return snapshot(kept)


def _epochs(front, case, packs, batches_of):
    found, urls = {}, packs.urls(case.packs)
    for rank in range(case.ranks):
        source = front(urls, case.config(), rank=rank, world_size=case.ranks)
        for epoch in EPOCHS:
            source.set_epoch(epoch)
            for number, batch in enumerate(batches_of(source)):
                found[f"rank {rank}, epoch {epoch}, batch {number}"] = _pinnable(batch)
    return found


def streamed(case, packs):
    return _epochs(sd.Stream, case, packs, iter)


def collated(case, packs):
    def batches_of(dataset):
        for numbers in dataset.batch_sampler():
            yield dataset.collate([dataset[number] for number in numbers])

    return _epochs(sd.Dataset, case, packs, batches_of)


def items(case, packs):
    """Some items by plain numbers, and the batch that they make outside any plan."""
    dataset = sd.Dataset(packs.urls(case.packs), case.config())
    dataset.set_epoch(1)
    numbers = sorted({len(dataset) * at // ITEMS for at in range(ITEMS)})
    chosen = {f"item {number}": dataset[number] for number in numbers}
    found = {name: _pinnable(item) for name, item in chosen.items()}
    together = dataset.collate(list(chosen.values())[:3])
    return found | {"count": len(dataset), "the first three, collated": _pinnable(together)}
