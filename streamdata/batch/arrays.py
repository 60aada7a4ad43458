"""The few things that differ between rows in NumPy, on the CPU, and in torch, on a device."""

from types import ModuleType
from typing import Any

import numpy as np

Array = Any  # a NumPy array, or a torch tensor


def on_device(rows: Array) -> bool:
    return not isinstance(rows, np.ndarray)


def library_of(rows: Array) -> ModuleType:
    """`numpy` or `torch`, for functions that are spelled alike in both."""
    if not on_device(rows):
        return np
    import torch

    return torch


def beside(rows: Array, values: np.ndarray) -> Array:
    """`values`, where `rows` are."""
    return library_of(rows).asarray(np.array(values), device=rows.device)


def new_rows(like: Array, shape: tuple[int, ...]) -> Array:
    """Zeros of the same dtype, in the same place."""
    return library_of(like).zeros(shape, dtype=like.dtype, device=like.device)


def copied_into(out: Array, rows: Array) -> Array:
    """`out` holding `rows`, for a step that goes on to change them in place."""
    if rows is not out:
        out[...] = rows
    return out
