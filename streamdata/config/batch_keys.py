"""`keys`: the names under which a batch is served, and the work that those need."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from streamdata.config.settings import Config
from streamdata.format import Audio, Field, Frames
from streamdata.stages import Stage
from streamdata.stages.stage_list import is_built_in
from streamdata.stages.transforms import Transform

T = TypeVar("T")

_BROUGHT_ALONG = (
    "lengths",
    "sizes",
    "valid",
    "times",
    "intervals",
    "scored",
    "present",
    "sr",
    "segment",
)


def by_own_names(config: Config, settings: Mapping[str, T]) -> dict[str, T]:
    """Settings for keys of the batch, under the names that those have before `keys`."""
    keys = config.keys or {}
    return {key if key in keys.values() else keys.get(key, key): v for key, v in settings.items()}


def is_opaque(stage: Stage) -> bool:
    """Whether it runs a user's code, which may read and write any key."""
    return isinstance(stage, Transform) or not is_built_in(type(stage))


def needed_for(keys: Iterable[str], stages: Sequence[Stage]) -> tuple[set[str], list[int]]:
    """The keys that lead to these, as names or patterns; and the places of the stages between."""
    needed, places = set(_with_fields(keys)), list[int]()
    for at, stage in reversed(list(enumerate(stages))):
        made = stage.sources()
        is_needed = any(is_among(key, needed) or _matches_any(key, needed) for key in made)
        if is_needed or not made or is_opaque(stage):
            needed |= {"*"} if is_opaque(stage) else set(_with_fields(_words(stage)))
            needed |= set(made.values())
            places.insert(0, at)
    return needed, places


def is_among(key: str, needed: Collection[str]) -> bool:
    return key in needed or any(fnmatchcase(key, one) for one in needed if "*" in one)


def _matches_any(pattern: str, keys: Iterable[str]) -> bool:
    return "*" in pattern and any(fnmatchcase(key, pattern) for key in keys)


def _with_fields(keys: Iterable[str]) -> Iterator[str]:
    """Each key, and the field that may have brought it along."""
    for key in keys:
        field, _, ending = key.rpartition("_")
        yield from (key, field) if ending in _BROUGHT_ALONG else (key,)


def _words(value: Any) -> Iterator[str]:
    """All text in a built-in stage's arguments. Whatever it reads is named there."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Stage) and dataclasses.is_dataclass(value):
        for one in dataclasses.fields(value):
            yield from _words(getattr(value, one.name))
    elif isinstance(value, tuple):
        for item in value:
            yield from _words(item)


def needed_partners(config: Config, stages: Sequence[Stage]) -> list[str]:
    """The names of those that the config's `keys` need, through these stages."""
    if config.keys is None or config.transforms:
        return list(config.partners)
    needed, _ = needed_for((config.aliases.get(key, key) for key in config.keys.values()), stages)
    return [n for n in config.partners if any(k == "*" or k.startswith(f"{n}_") for k in needed)]


def narrowed(
    config: Config, served: list[str], known: Mapping[str, Field]
) -> tuple[list[str], list[Stage]]:
    """Those of the `served` fields and of the stages that the config's `keys` need."""
    stages = [stage for stage in config.stages if not stage.is_off]
    if config.keys is None or config.transforms:
        return served, stages
    wanted = [config.aliases.get(key, key) for key in config.keys.values()]
    wanted += [*(config.length_by or ()), *(config.batch_by or ())]
    if config.pixel_budget:  # The plan counts every picture.
        wanted += [n for n in served if isinstance(f := known[n], Frames) and len(f.shape) > 1]
        wanted += [key for stage in stages for key in stage.sources()]
    needed, places = needed_for(wanted, stages)
    needed |= {onto for name, onto in config.pool.items() if is_among(name, needed)}
    sounds = {name for name in served if isinstance(known[name], Audio)}
    if any(key == "sr" or key.endswith("_sr") for key in needed):
        needed |= sounds  # Their number decides what that key is called.
    for name in sounds & config.augment.keys():  # A donor's sound silences other fields.
        given = config.augment[name]
        if given.substitute_audio_prob and needed & {*given.silences, "targets"}:
            needed.add(name)
    if not (kept := [name for name in served if is_among(name, needed)]):
        return served, stages  # The plan needs some field, and an error can then suggest any key.
    return kept, [stages[at] for at in places]
