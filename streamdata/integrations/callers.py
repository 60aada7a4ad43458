"""Finding the library that is calling us.

Trainers don't tell a loader that they keep its first length, read ahead, resume or shard it again,
and each of those loses data without a word. The call stack is the only place where they show.
"""

import inspect
import traceback
from typing import Any

_KEEP_LENGTH = ("lightning", "lightning_fabric", "pytorch_lightning", "transformers")


def caller(*modules: str) -> Any:
    """The nearest object on the call stack whose method lies in one of `modules`, or None."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__") in modules and "self" in frame.f_code.co_varnames:
            return frame.f_locals.get("self")
    return None


def asked_by() -> str:
    """The module that has called us itself, or through the `__len__` of a wrapper."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        module = frame.f_globals.get("__name__", "")
        if not module.startswith("streamdata.") and frame.f_code.co_name != "__len__":
            return module
    return ""


def trainer_asks_for_length() -> bool:
    """Was `len` called by a trainer that keeps the answer, rather than by a user's hook in one?"""
    return asked_by().partition(".")[0] in _KEEP_LENGTH
