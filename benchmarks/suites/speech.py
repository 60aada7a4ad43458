"""Whole speech recipes by CPU time, from uncompressed sound on disk."""

import math
from dataclasses import replace
from typing import Any

from benchmarks.bench import Bench, page_in
from benchmarks.contender import Contender
from benchmarks.corpora import recipes
from benchmarks.corpora.rooms import rooms
from benchmarks.lineup import on_recipe
from benchmarks.results import Result, speed_rows


def speech_recipes(bench: Bench) -> Result:
    folder, others, copies = recipes.speech(bench), rooms(bench), bench.scaled(12)
    page_in(pack := folder / "raw", wav := folder / "wav", others)
    noise: dict[str, Any] = {"stages.add_noise*.noise": others / "noise"}
    asr = noise | {"stages.tokenize.tokenizer": "letters"}
    speakers = noise | {
        "stages.reverb.responses": others / "responses",
        "stages.class_ids.column": "sample_id",
    }
    cuts = {"cuts": wav / "cuts.jsonl", "noise": others / "noise-wav", "copies": copies // 3 + 1}
    files = {"speech": wav, "rooms": others, "copies": copies}
    icefall = Contender("Lhotse", "speech_recipes:icefall", cuts, round="slice")
    wespeaker = Contender("its own steps", "speech_recipes:wespeaker", files, round="slice")
    result = Result()
    for name, preset, keys, peer, unit, target in [
        ("icefall", "asr_train", asr, icefall, "second", 2.5),
        ("wespeaker", "speaker_train", speakers, wespeaker, "item", 2),
    ]:
        if not bench.wants(name):
            continue
        ours = on_recipe(f"ours, {preset}", pack, copies, preset, keys, unit)
        race = bench.race([replace(ours, variants=[{"workers": 0}]), peer], twins=False)
        result.add(f"{name}'s recipe", race, speed_rows(race, unit))
        own, theirs = (
            race.scores[one.name].cpu if one.name in race.scores else math.nan
            for one in (ours, peer)
        )
        result.at_least(f"{name}'s recipe by CPU time, over {peer.name}", theirs / own, target)
    return result
