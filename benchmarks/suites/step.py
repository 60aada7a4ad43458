"""What a loader costs the training step beside it."""

from typing import Any

from benchmarks.bench import Bench
from benchmarks.contender import Contender
from benchmarks.corpora import clips, faces
from benchmarks.results import Result, Row
from benchmarks.suites.lips import lips_keys


def step(bench: Bench) -> Result:
    speech, result = clips.speech(bench, "flac").distinct, Result()
    tasks: dict[str, tuple[Any, ...]] = {
        "face tracks": (faces.pack(bench, 0.25), "asd_train", {}, 4),
        "lip reading": (clips.coded_mouths(bench).pack, "lips_train", lips_keys(bench), 32),
        "speech": (clips.encoded(bench, speech, "pack").pack, "speech_train", {}, 32),
    }
    contenders = []
    for task, (pack, preset, config, copies) in tasks.items():
        options = {"pack": pack, "preset": preset, "config": config, "copies": copies}
        options["seconds"], threads = bench.seconds, {"workers": 0, "seconds": bench.seconds / 3}
        contenders += [
            Contender(task, "training:beside", options),
            Contender(f"{task}, num_workers=0", "training:beside", options | threads),
        ]
    race = bench.race(contenders)
    rows: list[Row] = []
    for name, score in race.scores.items():
        kept = [100 * one.facts["kept"] for one in score.timed]
        row = {"loader": name, "speed kept, %": 100 * score.fact("kept")}
        row |= {"range": [min(kept), max(kept)], "a step alone, ms": 1e3 * score.fact("step")}
        rows.append(row | {"the loader's cores": score.fact("cores")})
    result.add("A step of small torch calls beside a loader, over the step alone", race, rows)
    for task in tasks:
        share = race.fact(task, "kept")
        result.at_least(f"the step's speed, beside {task}", share, 0.95, "%", in_table=True)
    return result
