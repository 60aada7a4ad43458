"""The entries of `stages`, as files and overrides give them."""

import dataclasses
import inspect
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from streamdata import stages as built_in
from streamdata.errors import ConfigError, suggest
from streamdata.stages import Stage, SwapChannels, TargetFunction, ToDevice, Transform
from streamdata.stages.base import FieldStage, ReadingStage
from streamdata.stages.chance import Group, flattened
from streamdata.stages.stage_list import full_names, is_built_in, name_of, short_names

Stages = tuple[Stage, ...]


def parse_stages(entries: Any) -> Stages:
    """Each is a stage, a transform, a name, or a name with arguments: `{crop: {size: 88}}`."""
    if not isinstance(entries, list | tuple):
        raise ConfigError("give a list, as in [{crop: {field: video, size: 88}}, to_device]")
    stages = tuple(map(_parse_stage, entries))
    if sum(isinstance(stage, ToDevice) for stage in stages) > 1:
        raise ConfigError("ToDevice stands twice. Keep the first")
    return stages


def _parse_stage(entry: Any) -> Stage:
    if isinstance(entry, Stage):
        return entry
    if isinstance(entry, str):
        entry = {entry: None}
    if isinstance(entry, type) and issubclass(entry, Stage):
        raise ConfigError(f"{entry.__name__} is a class. Write {entry.__name__}(...)")
    if callable(entry):
        return Transform(entry)
    if not (isinstance(entry, Mapping) and len(entry) == 1):
        raise ConfigError(
            "each entry needs one name, with the arguments indented below it, as in "
            "{crop: {field: video, size: 88}}"
        )
    ((name, arguments),) = entry.items()
    name, kinds = _plain(name), _kinds()
    if name not in kinds:
        raise ConfigError(f"there is no stage {name!r}. {suggest(name, sorted(kinds))}")
    parameters = inspect.signature(kinds[name]).parameters
    if not isinstance(arguments, Mapping):  # A lone value is the first argument: `grey: video`.
        arguments = {} if arguments is None else {next(iter(parameters), "field"): arguments}
    arguments = _known_arguments(name, kinds[name], arguments)
    for parameter in parameters.values():
        if parameter.default is parameter.empty and parameter.name not in arguments:
            raise ConfigError(f"{name} needs the argument {parameter.name!r}")
    if issubclass(kinds[name], Group):
        arguments["stages"] = parse_stages(arguments["stages"])
    return kinds[name](**arguments)


def _plain(name: Any) -> str:
    return str(name).strip().lower()


def _kinds() -> dict[str, type[Stage]]:
    """The built-in stages, and those that the user has defined so far."""
    ours = [getattr(built_in, name) for name in built_in.__all__]
    theirs = [kind for kind in _subclasses(Stage) if not is_built_in(kind)]
    usable = (kind for kind in theirs + ours if issubclass(kind, Stage))
    return {name_of(kind): kind for kind in usable if not inspect.isabstract(kind)}


def _subclasses(kind: Any) -> Iterator[Any]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _known_arguments(name: str, kind: type, arguments: Mapping[Any, Any]) -> dict[str, Any]:
    known = {_plain(parameter): parameter for parameter in inspect.signature(kind).parameters}
    for key in map(_plain, arguments):
        if key not in known:
            advice = suggest(key, known) if known else "It takes none."
            raise ConfigError(f"{name} has no argument {key!r}. {advice}")
    return {known[_plain(key)]: value for key, value in arguments.items()}


def _each_changed(stages: Iterable[Stage], change: Callable[[Stage], Stage | None]) -> Stages:
    """After `change` to each stage, and to a group's members before itself. None removes one."""

    def changed(stage: Stage) -> Stage | None:
        if not isinstance(stage, Group):
            return change(stage)
        group = stage.with_members(list(map(changed, stage.stages)))
        return group and change(group)

    return tuple(new for new in map(changed, stages) if new is not None)


def with_override(entries: Any, path: str, value: Any) -> Stages:
    """The list after `stages.<path>=value`, where the path is `<name>` or `<name>.<argument>`."""
    stages = parse_stages(entries or ())
    flat, (name, _, argument) = list(flattened(stages)), path.partition(".")
    places = _places(flat, _plain(name))
    removes = value is None and not argument
    if len(places) > 1 and not (removes or "*" in name):
        choices = " or ".join(f"stages.{short_names(flat)[at]}" for at in places)
        raise ConfigError(
            f"There are {len(places)} stages called {name}. Name one: {choices}. For all of them, "
            f"write stages.{name}*."
        )
    numbers = itertools.count()

    def changed(stage: Stage) -> Stage | None:
        is_named = next(numbers) in places
        new = stage
        if isinstance(stage, Group):
            if (group := stage.with_members(list(map(changed, stage.stages)))) is None:
                return None
            new = group
        if not is_named:
            return new
        return None if removes else _overridden(new, name, {argument: value} if argument else value)

    return tuple(new for new in map(changed, stages) if new is not None)


def _overridden(stage: Any, name: str, value: Any) -> Stage:
    if not isinstance(value, Mapping):
        return _parse_stage(value)
    if not hasattr(stage, "__dataclass_fields__"):
        raise ConfigError(f"The stage {name} is no dataclass. Give a whole new one instead.")
    changes = _known_arguments(name, type(stage), value)
    if isinstance(stage, Group) and "stages" in changes:
        changes["stages"] = parse_stages(changes["stages"])
    return dataclasses.replace(stage, **changes)


def _places(stages: list[Stage], name: str) -> list[int]:
    plain = [name_of(type(stage)) for stage in stages]
    for names in (plain, full_names(stages)):
        if places := [at for at, other in enumerate(names) if _matches(other.lower(), name)]:
            return places
    advice = suggest(name, short_names(stages)) if stages else "It has no stages."
    raise ConfigError(f"The config has no stage {name!r}. {advice}")


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or ("*" in pattern and fnmatchcase(name, pattern))


def keys_made(entries: Any) -> set[str]:
    """The new keys that these stages write."""
    pairs = (pair for stage in parse_stages(entries or ()) for pair in stage.sources().items())
    return {key for key, source in pairs if key != source}


def for_fields(entries: Any, fields: Collection[str]) -> Stages:
    """The built-in stages, without their work on other fields; and the user's own."""
    known = set(fields)

    def narrowed(stage: Stage) -> Stage | None:
        if isinstance(stage, FieldStage | SwapChannels | ReadingStage | TargetFunction):
            pairs = {
                key: source
                for key, source in stage.sources().items()
                if any(_matches(name, source) for name in known)
            }
            if not pairs:
                return None
            if len(pairs) < len(stage.sources()):
                argument = "field" if isinstance(stage, FieldStage) else "fields"
                into = getattr(stage, "into", None)
                changes = {argument: list(pairs.values()), "into": into and list(pairs)}
                stage = dataclasses.replace(stage, **changes)  # type: ignore[arg-type]
        known.update(stage.sources())
        return stage

    return _each_changed(parse_stages(entries), narrowed)


def with_fields_by_name(stages: Stages, fields: Iterable[str]) -> Stages:
    """Without the `*` in their fields, which matches these and the keys that earlier stages make.

    A stage or a group stands once for each match, with draws of its own. But in a list of fields
    the matches join that list, and so share the draws.
    """
    keys, named = dict.fromkeys(fields), list[Stage]()
    for stage in stages:
        lone = (one.field for one in flattened([stage]) if isinstance(one, FieldStage))
        patterns = {one for one in lone if isinstance(one, str) and "*" in one} - keys.keys()
        if len(patterns) > 1:
            raise ConfigError(
                f"{type(stage).__name__} holds the patterns {sorted(patterns)}. Give each a group "
                "of its own."
            )
        matches = [{one: key} for one in patterns for key in _matching(stage, one, keys)]
        for match in matches or [{}]:
            named += _each_changed([stage], partial(_by_name, match, list(keys)))
            keys |= dict.fromkeys(named[-1].sources())
    return tuple(named)


def _by_name(match: Mapping[str, str], keys: Collection[str], stage: Stage) -> Stage:
    if not isinstance(stage, FieldStage | SwapChannels):
        return stage
    argument = "field" if isinstance(stage, FieldStage) else "fields"
    given = getattr(stage, argument)
    if isinstance(given, str):
        names: Any = match.get(given, given)
    else:
        names = tuple(dict.fromkeys(key for one in given for key in _matching(stage, one, keys)))
    return stage if names == given else dataclasses.replace(stage, **{argument: names})


def _matching(stage: Stage, pattern: str, keys: Collection[str]) -> list[str]:
    if "*" not in pattern or pattern in keys:
        return [pattern]
    if found := [key for key in keys if fnmatchcase(key, pattern)]:
        return found
    raise ConfigError(
        f"{type(stage).__name__} names {pattern!r}, which matches no field that is served. "
        + suggest(pattern, keys)
    )
