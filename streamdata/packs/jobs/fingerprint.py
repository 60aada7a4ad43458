"""Digests of Python values that are equal from run to run, to tell which earlier work is valid."""

import dataclasses
import hashlib
import pickle
import re
import sys
import types
import uuid
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from streamdata.closures import bound_values
from streamdata.packs.reading.pack import Pack
from streamdata.storage import Store

_PLAIN = (int, float, str, bytes, tuple, list, dict, set, frozenset, type(None))
_DATA = (*_PLAIN, PurePath, Namespace, Pack)


def fingerprint(value: Any) -> str:
    """A digest of `value`. One that can't be pickled gets a digest that nothing else has."""
    state = hashlib.sha256()
    try:
        _Describer(types.SimpleNamespace(write=state.update)).dump(value)
    except Exception:
        return uuid.uuid4().hex
    return state.hexdigest()


class _Describer(pickle.Pickler):
    """A pickle that is never loaded. It leaves out what varies, and takes functions by content."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=5)
        self.fast = True  # No memo, which would tell equal objects from identical ones.
        self._seen: set[Any] = set()

    def persistent_id(self, value: Any) -> Any:
        match value:
            case set() | frozenset():
                return sorted(map(fingerprint, value))
            case Pack():
                return [value.manifest.to_bytes()]
            case Store():
                return [value.url]
            case types.ModuleType():
                return [value.__name__]
            case types.MethodType():
                return [value.__self__, value.__func__]
            case types.CodeType():
                return [value.co_code, value.co_consts, value.co_names]
            case type() | types.FunctionType():
                first = value not in self._seen
                self._seen.add(value)
                return [value.__module__, value.__qualname__, *(_content(value) if first else ())]
        return None


def _content(value: type | types.FunctionType) -> list[Any]:
    """The user's own code goes with all that it refers to."""
    if isinstance(value, type):
        names = [name for name in vars(value) if name[:2] != "__" and _is_users(value.__module__)]
        return [_used(vars(value), ["__call__", *names])]
    used = _used(value.__globals__, _names(value.__code__)) if _is_users(value.__module__) else {}
    return [value.__code__, bound_values(value), used]


def _used(scope: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """The code and the plain data that these names stand for, also in the user's other modules."""
    used: dict[str, Any] = {}
    for name in filter(scope.__contains__, names):
        found = scope[name]
        if isinstance(found, types.ModuleType):
            if _is_users(found.__name__):
                used[name] = _used(vars(found), [other for other in names if other != name])
        elif isinstance(found, type | types.FunctionType):
            if _is_users(found.__module__):
                used[name] = found
        elif isinstance(found, _DATA) or _is_table(found) or dataclasses.is_dataclass(found):
            used[name] = found
    return used


def _is_table(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] in ("numpy", "pandas", "pyarrow")


def _is_users(module: str | None) -> bool:
    """Whether this is a script, a notebook, or a module that was not installed."""
    package = (module or "").partition(".")[0]
    if package == "streamdata" or package in sys.stdlib_module_names:
        return False
    path = getattr(sys.modules.get(module or ""), "__file__", None)
    return not re.search(r"/(site|dist)-packages/", path or "")


def _names(code: types.CodeType) -> list[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return [*code.co_names, *(name for nested in inner for name in _names(nested))]
