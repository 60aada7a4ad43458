"""The entries of `stages`, as files and overrides give them."""

import dataclasses
import inspect
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from streamdata import stages as built_in
from streamdata.errors import ConfigError, suggest
from streamdata.stages import Stage, SwapChannels, TargetFunction, ToDevice, Transform
from streamdata.stages.base import FieldStage, ReadingStage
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


def with_override(entries: Any, path: str, value: Any) -> Stages:
    """The list after `stages.<path>=value`, where the path is `<name>` or `<name>.<argument>`."""
    stages = list(parse_stages(entries or ()))
    name, _, argument = path.partition(".")
    places = _places(stages, _plain(name))
    if value is None and not argument:
        return tuple(stage for at, stage in enumerate(stages) if at not in places)
    if len(places) > 1:
        choices = " or ".join(f"stages.{short_names(stages)[at]}" for at in places)
        raise ConfigError(f"There are {len(places)} stages called {name}. Name one: {choices}.")
    (at,) = places
    if argument or isinstance(value, Mapping):
        if not dataclasses.is_dataclass(stages[at]):
            raise ConfigError(f"The stage {name} is no dataclass. Give a whole new one instead.")
        changes = _known_arguments(name, type(stages[at]), {argument: value} if argument else value)
        value = dataclasses.replace(stages[at], **changes)  # type: ignore[type-var]
    stages[at] = _parse_stage(value)
    return tuple(stages)


def _places(stages: list[Stage], name: str) -> list[int]:
    plain = [name_of(type(stage)) for stage in stages]
    for names in (plain, full_names(stages)):
        if places := [at for at, other in enumerate(names) if other.lower() == name]:
            return places
    advice = suggest(name, short_names(stages)) if stages else "It has no stages."
    raise ConfigError(f"The config has no stage {name!r}. {advice}")


def keys_made(entries: Any) -> set[str]:
    """The new keys that these stages write."""
    pairs = (pair for stage in parse_stages(entries or ()) for pair in stage.sources().items())
    return {key for key, source in pairs if key != source}


def for_fields(entries: Any, fields: Collection[str]) -> Stages:
    """The built-in stages, without their work on other fields; and the user's own."""
    kept, known = [], set(fields)
    for stage in parse_stages(entries):
        if isinstance(stage, FieldStage | SwapChannels | ReadingStage | TargetFunction):
            pairs = {key: source for key, source in stage.sources().items() if source in known}
            if not pairs:
                continue
            if len(pairs) < len(stage.sources()):
                argument = "field" if isinstance(stage, FieldStage) else "fields"
                into = getattr(stage, "into", None)
                changes = {argument: list(pairs.values()), "into": into and list(pairs)}
                stage = dataclasses.replace(stage, **changes)  # type: ignore[arg-type]
        known |= stage.sources().keys()
        kept.append(stage)
    return tuple(kept)
