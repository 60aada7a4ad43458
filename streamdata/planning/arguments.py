"""The arguments of a user's own functions, as far as they can be seen, for a saved state."""

import dataclasses
import enum
import functools
import inspect
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from streamdata.closures import bound_values
from streamdata.config.sections import Section
from streamdata.format.checksums import digest
from streamdata.stages import Stage, TargetFunction, Tokenize, Transform
from streamdata.stages.chance import Group
from streamdata.stages.stage_list import is_built_in

# A state may be saved at every step, so a vocabulary or a network is not gone through.
_DEEPEST = 6
_MOST_ITEMS = 64
_MOST_NUMBERS = 1 << 14


def arguments_in(config: Section) -> dict[str, str]:
    """A short text for each argument, under a name such as `transforms[0].gain`."""
    found = {}
    for place, function in _functions(config, ""):
        for name, value in _arguments(function).items():
            text = _describe(value, 1)
            found[f"{place}.{name}"] = text if len(text) <= 30 else f"#{digest(text.encode())}"
    return found


def _functions(value: Any, place: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Section):
        for key, item in value:
            if key not in ("where", "spans", "stats"):  # A state has digests of these.
                yield from _functions(item, f"{place}.{key}" if place else key)
    elif isinstance(value, tuple):
        for number, item in enumerate(value):
            yield from _functions(item, f"{place}[{number}]")
    elif isinstance(value, Tokenize) and not hasattr(value.tokenizer, "encode"):
        yield from _functions(value.tokenizer, f"{place}.tokenizer")
    elif isinstance(value, Transform | TargetFunction):
        yield from _functions(value.function, f"{place}.function")
    elif isinstance(value, Group):
        yield from _functions(value.stages, place)
    elif isinstance(value, Stage):
        if not is_built_in(type(value)):  # The state describes those in full.
            yield place, value
    elif callable(value) or dataclasses.is_dataclass(value):
        yield place, value


def _arguments(function: Any) -> dict[str, Any]:
    """What a partial binds, a function's defaults and closure, or an object's attributes."""
    if isinstance(function, functools.partial):
        bound = {"function": _name(function.func), "args": function.args, **function.keywords}
        return _arguments(function.func) | bound
    if inspect.ismethod(function):
        return _arguments(function.__func__) | _attributes(function.__self__)
    if inspect.isfunction(function):
        return bound_values(function)
    return {} if inspect.isclass(function) else _attributes(function)


def _attributes(instance: Any) -> dict[str, Any]:
    """Those that are named after its class's parameters; or all, if some parameter has none."""
    names = [*getattr(instance, "__dict__", ()), *getattr(instance, "__slots__", ())]
    attributes = {name: getattr(instance, name, None) for name in names if "__" not in name}
    try:
        parameters = inspect.signature(type(instance)).parameters.keys()
    except (TypeError, ValueError):
        return {}
    named = {name: value for name, value in attributes.items() if name.lstrip("_") in parameters}
    if len(named) >= len(parameters):
        return named
    # A torch module has a dozen empty private tables, which differ between versions of torch.
    return {
        name: value
        for name, value in attributes.items()
        if not (name.startswith("_") and _describe(value, _DEEPEST) in ("None", "{}"))
    }


def _name(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _describe(value: Any, depth: int) -> str:
    """Text that is the same in every process, so it holds no address. Else the type's name."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or isinstance(value, int | float | complex | str | bytes | enum.Enum | range):
        return repr(value)
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if depth > _DEEPEST:
        return type(value).__name__
    if isinstance(value, Mapping | list | tuple | set | frozenset) and len(value) > _MOST_ITEMS:
        return f"{len(value)} items"
    if isinstance(value, list | tuple):
        return f"[{', '.join(_describe(item, depth + 1) for item in value)}]"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(_describe(item, depth + 1) for item in value))}}}"
    if isinstance(value, Mapping):
        return f"{{{', '.join(sorted(_describe(pair, depth) for pair in value.items()))}}}"
    if hasattr(type(value), "shape") and hasattr(type(value), "tolist"):  # an array or a tensor
        numbers = value.tolist() if np.prod(value.shape) <= _MOST_NUMBERS else ""
        return f"{tuple(value.shape)} {numbers}"
    if callable(value) or dataclasses.is_dataclass(value):
        return _name(value) + _describe(_arguments(value), depth + 1)
    return type(value).__name__
