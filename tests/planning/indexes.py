"""Planners for indexes that have no data behind them."""

import numpy as np
import pyarrow as pa

import streamdata as sd
from streamdata.format import Schema, index
from streamdata.loading.span_table import select_rows
from streamdata.planning.batches import members
from streamdata.planning.catalog import Catalog
from streamdata.planning.plan import Planner

SCHEMA = Schema(
    {"faces": sd.Frames("uint8", (32, 32)), "marks": sd.Frames("bool"), "audio": sd.Audio(16_000)}
)
CUTS = {
    "whole": {},
    "window": {"window": 24, "context": 14, "jitter": True},
    "stride": {"window": 24, "stride": 7},
    "clips": {"window": 24, "clips": 2},
    "spans": {"spans": "halves", "context": 3},
    "clips_at": {"window": 24, "clips": 2, "clips_at": "keyframes", "frame_step": 2},
    "frames": {"frames": {"fps": 4, "multiple": 2, "place": "random"}, "window": 60},
    "frame_step": {"frame_step": 3, "window": 9, "context": 2, "jitter": True},
    "lengths": {"lengths": "4k+1", "window": 24},
    "windows of spans": {"spans": "halves", "window": 12, "context": 8, "frame_step": 2},
    "clips of spans": {"spans": "halves", "window": 12, "clips": 3, "lengths": [1, 5, 9]},
    "frames of spans": {"spans": "halves", "window": 12, "stride": 5, "frames": 4},
    "offsets": {"offsets": {"faces": [-1, 0]}},
    "positions": {"positions": {"keep": "marks", "count": "marked", "rest": 0.25}},
}
# These change the lengths that any cut begins with.
RETIMED = {
    "speed": {"fps": 25, "speed": [1, 0.5, 1.1]},
    "each speed": {"fps": 25, "speed": {"factors": [0.9, 1], "each": True}},
    "skip_last": {"skip_last": 7},
}


def planner(lengths, /, groups=None, meta=(), packs=None, **keys):
    """`meta` holds columns, and `packs` the size of each. The spans "halves" are every sample's."""
    rows = [
        {
            "sample_id": f"s{number}",
            "group": f"g{groups[number] if groups else number // 2}",
            "source_fps": 25.0,
            "source_frames": int(frames),
            "audio_samples": int(frames) * 640,
        }
        for number, frames in enumerate(lengths)
    ]
    table, frames = index.table_of(rows, SCHEMA), np.array(lengths, int)
    for name, values in {"marked": -(-frames // 5), **dict(meta)}.items():
        table = table.append_column(name, pa.array(values))
    if keys.get("spans") == "halves":
        keys["spans"] = {
            "sample_id": table["sample_id"].to_pylist() * 2,
            "start": np.r_[0 * frames, frames / 50],
            "end": np.r_[frames / 50, frames / 25],
        }
    config = sd.Config(**keys)
    spans, _ = select_rows(table, [], config, None)
    if config.speed:
        count = len(config.speed.factors)
        table, spans = (
            table.take(np.arange(len(rows)).repeat(count)),
            spans and spans.repeated(count),
        )
    return Planner(Catalog(table, SCHEMA, config, packs or [len(table)], spans))


def chunks_of(plan, batches):
    return plan.chunks[plan.order[members(batches)]].tolist()
