"""Digests of Python values that are equal from run to run, to tell which earlier work is valid."""

import hashlib
import pickle
import types
import uuid
from pathlib import PurePath
from typing import Any

from streamdata.closures import bound_values
from streamdata.storage import Store

_CONSTANTS = (int, float, str, bytes, tuple, frozenset, PurePath, type(None))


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
    if isinstance(value, type):
        call = vars(value).get("__call__")
        return [call] if isinstance(call, types.FunctionType) else []
    used = {
        name: found
        for name in _names(value.__code__)
        if isinstance(found := value.__globals__.get(name), _CONSTANTS)
        or (isinstance(found, types.FunctionType) and found.__globals__ is value.__globals__)
    }
    return [value.__code__, bound_values(value), used]


def _names(code: types.CodeType) -> list[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return [*code.co_names, *(name for nested in inner for name in _names(nested))]
