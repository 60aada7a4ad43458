"""What today's code must gain or keep, beside that of earlier releases."""

from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks import against
from benchmarks.bench import Bench, page_in
from benchmarks.contender import Contender
from benchmarks.corpora import faces, recipes, small
from benchmarks.lineup import LOCAL_WORKERS, on_recipe
from benchmarks.results import Result, speed_rows
from benchmarks.suites.remote import direct

_PICTURE_STAGES = [
    {"crop": {"field": "video", "size": 88, "random": True}},
    {"time_mask": {"field": "video", "longest": "0.4s", "every": "1s"}},
    {"channels_first": "video"},
    {"standardize": {"field": "video", "mean": 107.355, "std": 42.075}},
]


def _compare(
    bench: Bench, result: Result, now: Contender, then: Contender, commit: str, least: float
) -> None:
    code = bench.kept(f"code-{commit}", partial(against.export, commit))
    then = replace(then, name=f"{then.name} at {commit}", code=code)
    race = bench.race([now, then], twins=False)
    unit = now.options["unit"]
    result.add(f"Beside {commit}, {unit}s", race, speed_rows(race, unit))
    result.at_least(f"{now.name}, over {commit}", race.rate(now.name) / race.rate(then.name), least)


def set_up(bench: Bench) -> Result:
    """Batches so small or so simple that the work around them counts."""
    result, first = Result(), against.FIRST_RELEASE
    tiny = {"batch_size": 32, "shuffle": True}
    cases: list[tuple[str, Any, str | None, dict[str, Any], float]] = [
        ("features", lambda: small.files_and_pack(bench, "features")[1], "features_train", {}, 1.5),
        ("20 tiny fields", partial(small.tiny_fields, bench), None, tiny, 2),
    ]
    for name, make, preset, keys, gain in cases:
        if bench.wants(name):
            page_in(pack := make())
            own = on_recipe(name, pack, 1, preset, keys | {"verify": False}, "item")
            _compare(bench, result, own, own, first, gain)
    if bench.wants(name := "a crop, time masks and standardising"):
        page_in(pack := recipes.mouths(bench) / "raw")
        keys = {"fields": ["video"], "fps": 25, "frame_budget": 1600, "shuffle": True}
        keys |= {"stages": _PICTURE_STAGES, "verify": False}
        own = on_recipe(name, pack, bench.scaled(48), None, keys)
        options = {"pack": pack, "copies": bench.scaled(16)}
        then = Contender(f"{name} as a transform", "lips:pictures_alone", options, LOCAL_WORKERS)
        _compare(bench, result, own, then, first, 3)
    return result


def shuffle(bench: Bench) -> Result:
    """An exact shuffle of small rows from S3, beside the window that was the default."""
    result = Result()
    for kind, preset in [("features", "features_train"), ("events", "events_windows")]:
        if bench.wants(name := f"{preset} from MinIO"):
            url = faces.on_s3(bench, kind, small.files_and_pack(bench, kind)[1])
            page_in(bench.served_from(url))
            (own,) = direct(bench, [on_recipe(name, url, 1, preset, {}, "item")])
            _compare(bench, result, own, own, "84cb40b", 0.7)
    return result
