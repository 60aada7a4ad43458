"""What a loader costs the training step beside it."""

from typing import Any

from benchmarks.bench import Bench, page_in
from benchmarks.contender import Contender
from benchmarks.corpora import faces, recipes
from benchmarks.lineup import lips_keys
from benchmarks.results import Result, Row


def step(bench: Bench) -> Result:
    mouths, result = recipes.mouths(bench), Result()
    tasks: dict[str, tuple[Any, ...]] = {
        "face tracks": (faces.pack(bench, 0.25), "asd_train", {}, 4),
        "lip reading": (mouths / "coded", "lips_train", lips_keys(mouths), 32),
        "speech": (recipes.speech(bench) / "coded", "speech_train", {}, 32),
    }
    contenders = []
    for task, (pack, preset, config, copies) in tasks.items():
        page_in(pack)
        options = {"pack": pack, "preset": preset, "config": config, "copies": copies}
        options["seconds"] = 0.7 * bench.seconds
        contenders += [
            Contender(task, "training:beside", options),
            Contender(f"{task}, num_workers=0", "training:beside", options | {"workers": 0}),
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
        result.at_least(f"the step's speed, beside {task}", race.fact(task, "kept"), 0.95, "%")
    return result
