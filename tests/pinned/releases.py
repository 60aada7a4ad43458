"""States that each release saved, on corpora so large that its default shuffle had windows.

`python tests/pinned/releases.py COMMIT` records them, with that release first on PYTHONPATH.
"""

import itertools
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import streamdata as sd

FOLDER = Path(__file__).parents[1] / "fixtures" / "pinned" / "releases"
RANKS, WORKERS, EPOCH, STEPS = 2, 2, 1, 5
LENGTHS = [3 + number * 7 % 5 for number in range(1200)]  # in frames of 96 kB: three windows
PLAIN = {"shuffle": True, "batch_size": 16}
LIGHT = PLAIN | {"fields": ["marks"]}
SPANS = {"sample_id": [str(number // 2) for number in range(400)], "start": [0, 1] * 200}

ONCE = {
    "auto": PLAIN,
    "auto_unshuffled": {"frame_budget": 100},
    "auto_steady": {"shuffle": True, "window": 4, "frame_budget": 64, "steady_steps": True},
    "steady_fixed_size": LIGHT | {"steady_steps": True},
}
WEIGHTED = {
    "balance": PLAIN | {"balance": "kind"},
    "balance_and_weights": LIGHT | {"balance": "kind", "weights": "marked", "steady_steps": True},
    "packs": LIGHT | {"weights": [1, 2], "where": "marked > 0", "fps": 0.25},
    "positions": LIGHT | {"positions": {"keep": "marks", "count": "marked"}, "epoch_size": 900},
    "spans": LIGHT | {"spans": SPANS | {"end": [2, 3] * 200}, "balance": "start"},
    "offsets": LIGHT | {"offsets": {"marks": [0, 1]}, "epoch_size": 40},  # It had more steps then.
}


def write(folder, **options):
    """Two packs. A state doesn't depend on their codec."""
    schema = {"blank": sd.Frames("uint8", (96_000,), **options), "marks": sd.Frames("uint8")}
    urls = [f"{folder}/first", f"{folder}/second"]
    for url, numbers in zip(urls, (range(1000), range(1000, 1200)), strict=True):
        with sd.Writer(url, schema) as writer:
            for number in numbers:
                marks = (np.arange(LENGTHS[number]) < number % 3).astype("uint8")
                fields = {"blank": np.zeros((len(marks), 96_000), "uint8"), "marks": marks}
                meta = {"kind": number % 10 == 0, "marked": number % 3}
                writer.add(str(number), fields, fps=1, meta=meta)
    return urls


def loader(urls, keys, rank, ranks, workers):
    stream = sd.Stream(urls, sd.Config(**keys), rank=rank, world_size=ranks)
    return sd.Loader(stream, num_workers=workers)


def chunks(batches):
    """Each chunk that scores, as its sample's number times ten plus its first frame."""
    return [
        int(name) * 10 + int(start)
        for batch in batches
        if batch["scored"].any()
        for name, start in zip(batch["sample_id"], batch["start"], strict=True)
    ]


def record(urls, keys):
    served = []
    for rank in range(RANKS):
        one = loader(urls, keys, rank, RANKS, WORKERS)
        one.set_epoch(EPOCH)
        for batch in itertools.islice(one, STEPS):
            served += chunks([batch])
            state = one.state_dict()
    return {"state": state, "served": served}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        urls, known = write(scratch), sd.Config.model_fields.keys()
        found = {n: record(urls, k) for n, k in (ONCE | WEIGHTED).items() if k.keys() <= known}
    lines = (
        f"{json.dumps(name)}: {json.dumps(one if name in ONCE else {'state': one['state']})}"
        for name, one in found.items()
    )
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{sys.argv[1]}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
