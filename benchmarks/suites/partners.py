"""LoCoNet's batches: each face track with two others of its scene."""

from benchmarks.bench import Bench, page_in
from benchmarks.contender import Contender
from benchmarks.corpora import faces
from benchmarks.lineup import LOCAL_WORKERS
from benchmarks.results import Result, speed_rows

# A batch of single tracks holds as many faces as one of three.
_SINGLE = {"partners": None, "frame_budget": 2400, "max_batch": 48}


def partners(bench: Bench) -> Result:
    samples, result = faces.scenes(bench.scaled(faces.FRAMES // 4, 500)), Result()
    size = faces.shard_size(bench)
    page_in(pack := bench.kept("scenes", lambda out: faces.write(out, samples, "memmap", size)))
    for how, keys in (("augmented", {}), ("plain", {"augment": None})):
        single, three = (
            Contender(f"{name}, {how}", "partners:read", {"pack": pack, "keys": own}, LOCAL_WORKERS)
            for name, own in (("single tracks", keys | _SINGLE), ("three tracks", keys))
        )
        race = bench.race([single, three], twins=False)
        title = f"`asd_partners`, {how}. Absent faces and padding don't count."
        result.add(title, race, speed_rows(race))
        share = race.rate(three.name) / race.rate(single.name)
        result.at_least(f"faces with partners, of single tracks, {how}", share, 0.8, "%")
    return result
