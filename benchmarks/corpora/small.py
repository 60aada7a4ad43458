"""Corpora of small samples, as their own loaders read them, and packed from those files."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

import streamdata as sd
from benchmarks.bench import CORES, Bench
from benchmarks.loaders.utterances import EMOTIONS
from streamdata import cli

SAMPLES = 20_000
_DISTINCT = 250  # Further files are hard links, which only helps the plain loaders' caches.
_EMOTION_SHARES = (0.11, 0.03, 0.03, 0.17, 0.47, 0.07, 0.12)  # as in MELD
_EVENTS, _LIFETIMES_A_SHARD = 128, 250


def repeated(paths: list[Path], write: Callable[[Path], object]) -> None:
    for number, path in enumerate(paths):
        if number < _DISTINCT:
            write(path)
        else:
            os.link(paths[number % _DISTINCT], path)


def _utterances(root: Path, count: int, random: np.random.Generator) -> None:
    """16 kHz mono FLAC, of about 3 s. MELD's own 5.1 AAC would take longer to decode."""

    def write(path: Path) -> None:
        seconds = np.clip(random.lognormal(np.log(2.5), 0.65), 0.1, 20)
        soundfile.write(path, random.normal(0, 0.02, int(seconds * 16_000)), 16_000)

    (root / "train").mkdir()
    rows: list[dict[str, Any]] = [
        {
            "audio": f"{number}.flac",
            "Utterance": f"Line {number} of the script.",
            "Emotion": str(emotion),
            "Dialogue_ID": number // 10,
            "Utterance_ID": number % 10,
        }
        for number, emotion in enumerate(random.choice(EMOTIONS, count, p=_EMOTION_SHARES))
    ]
    repeated([root / "train" / row["audio"] for row in rows], write)
    (root / "train" / "meta.jsonl").write_text("\n".join(map(json.dumps, rows)))


def _features(root: Path, count: int, random: np.random.Generator) -> None:
    """The widths of GloVe, COVAREP and FACET, over clips of about 5 s."""

    def write(path: Path) -> None:
        seconds = np.clip(random.lognormal(np.log(4.5), 0.5), 1, 30)
        arrays: dict[str, Any] = {}
        for name, rate, width in [("text", 3, 300), ("audio", 20, 74), ("vision", 15, 35)]:
            times = np.arange(int(seconds * rate), dtype=np.float32) / rate
            arrays[f"{name}_features"] = random.standard_normal((len(times), width), np.float32)
            if name == "text":
                arrays["word_intervals_s"] = np.column_stack([times, times + 0.3])
            else:
                valid = (random.random(len(times)) < 0.95) | (times == 0)
                arrays |= {f"{name}_times_s": times, f"{name}_valid": valid}
        np.savez(path, **arrays)

    clips = [(f"video{number // 8}", number % 8) for number in range(count)]
    repeated([root / f"{video}__{clip}.npz" for video, clip in clips], write)
    rows = [f"{video},{clip},1.5,positive,30" for video, clip in clips]
    header = "video_id,clip_id,label,annotation,duration_s"
    (root / "clips.csv").write_text("\n".join([header, *rows]))


def _event_shard(lifetimes: int, random: np.random.Generator) -> dict[str, Any]:
    """Every fourth event adds a record, and every sixteenth evicts one."""
    events, records = lifetimes * _EVENTS, lifetimes * _EVENTS // 4
    local = np.arange(events) % _EVENTS

    def offsets(counts: np.ndarray) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(counts)])

    def columns(rows: int, names: str, dtype: str, *shape: int) -> dict[str, np.ndarray]:
        return {name: random.integers(0, 32, (rows, *shape), dtype) for name in names.split()}

    token_offsets = offsets(random.integers(4, 24, events))
    adds, evicts = local % 4 == 0, local % 16 == 15
    return {
        "lt_off": np.arange(lifetimes + 1) * _EVENTS,
        "rec_lt_off": np.arange(lifetimes + 1) * _EVENTS // 4,
        "lt_seed": random.integers(2**31, size=lifetimes),
        "ev_tok_off": token_offsets,
        "tokens": random.integers(1, 30_000, token_offsets[-1], "uint16"),
        "add_off": offsets(adds),
        "add_rid": (local[adds] // 4).astype("int16"),
        "evict_off": offsets(evicts),
        "evict_rid": (local[evicts] // 8).astype("int16"),
        "rec_birth_ev": np.flatnonzero(adds),
        "mode_gold": (random.random(events) < 0.1).astype("uint8"),
        "dt": random.random(events, np.float32),
        "kappa": random.random(events, np.float32),
        **columns(events, "etype", "uint8"),
        **columns(events, "family op_gold corrected reverted", "int8"),
        **columns(events, "enum_gold ptr_gold_slot", "int16"),
        **columns(events, "enum_legal", "uint8", 8),
        **columns(events, "op_arg_slots", "int16", 3),
        **columns(events, "delay", "int32"),
        **columns(events, "gold_val_hash", "uint64"),
        **columns(records, "rec_val_toks", "uint16", 12),
        **columns(records, "rec_key_toks", "uint16", 14),
        **columns(records, "rec_store rec_kind rec_key rec_ent rec_slot", "int16"),
        **columns(records, "rec_val_hash", "uint64"),
    }


def _events(root: Path, count: int, random: np.random.Generator) -> None:
    (root / "train").mkdir()
    for first in range(0, count, _LIFETIMES_A_SHARD):
        shard = _event_shard(min(_LIFETIMES_A_SHARD, count - first), random)
        np.savez(root / "train" / f"{first:06d}.npz", **shard)


_KINDS = {
    "meld": (_utterances, "."),
    "features": (_features, "clips.csv"),
    "events": (_events, "."),
}


def count(bench: Bench) -> int:
    return bench.scaled(SAMPLES, 64)


def files_and_pack(bench: Bench, kind: str) -> tuple[Path, Path]:
    make, source = _KINDS[kind]
    files = bench.kept(
        f"{kind}-files", lambda out: make(out, count(bench), np.random.default_rng(5))
    )
    command = ["pack", kind, f"--workers={CORES}", str(files / source)]
    return files, bench.kept(
        kind, lambda out: cli.main([*command, str(out)], standalone_mode=False)
    )


def tiny_fields(bench: Bench) -> Path:
    """Samples of 20 to 60 frames, with 20 fields of four numbers a frame."""
    schema = {f"field{number}": sd.Frames("float32", (4,)) for number in range(20)}

    def write(out: Path) -> None:
        random = np.random.default_rng(5)
        with sd.Writer(out, schema) as writer:
            for number, frames in enumerate(random.integers(20, 61, count(bench))):
                rows = random.random((len(schema), frames, 4), np.float32)
                writer.add(str(number), dict(zip(schema, rows, strict=True)), fps=25)

    return bench.kept("tiny-fields", write)
