"""Looking into a user's function."""

import contextlib
from types import FunctionType
from typing import Any


def bound_values(function: FunctionType) -> dict[str, Any]:
    """The function's defaults, and the variables of its closure, by name."""
    code = function.__code__
    last_names = reversed(code.co_varnames[: code.co_argcount])
    found = dict(zip(last_names, reversed(function.__defaults__ or ()), strict=False))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            found[name] = cell.cell_contents
    return found | (function.__kwdefaults__ or {})
