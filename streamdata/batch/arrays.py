"""The few things that differ between rows in NumPy, on the CPU, and in torch, on a device."""

import threading
from types import ModuleType
from typing import Any

import numpy as np

from streamdata.dtypes import to_tensor

Array = Any  # a NumPy array, or a torch tensor

_MOST_CONSTANTS = 256
_OF_THREAD = threading.local()  # Each has a CUDA stream of its own.


def on_device(rows: Array) -> bool:
    return not isinstance(rows, np.ndarray)


def library_of(rows: Array) -> ModuleType:
    """`numpy` or `torch`, for functions that are spelled alike in both."""
    if not on_device(rows):
        return np
    import torch

    return torch


def beside(rows: Array, values: Array) -> Array:
    """`values`, where `rows` are. See `all_beside`."""
    return all_beside(rows, values)[0]


def all_beside(rows: Array, *values: Array) -> list[Array]:
    """The arrays, where `rows` are. They reach a device in one copy, which nothing waits for.

    There float64 becomes float32, unless the rows are float64 themselves.
    """
    arrays = {at: one for at, one in enumerate(values) if not on_device(one)}
    if not (on_device(rows) and arrays):
        return list(values)
    torch = library_of(rows)
    if rows.dtype != torch.float64:
        arrays |= {at: one.astype(np.float32) for at, one in arrays.items() if one.dtype == float}
    edges = np.cumsum([0, *(-(-one.nbytes // 8) * 8 for one in arrays.values())]).tolist()
    packed = np.empty(edges[-1] + 8, np.uint8)
    for first, one in zip(edges, arrays.values(), strict=False):
        np.ndarray(one.shape, one.dtype, packed, first)[...] = one
    staged = to_tensor(packed).pin_memory() if rows.is_cuda else to_tensor(packed)
    sent, found = staged.to(rows.device, non_blocking=True), list(values)
    for first, (at, one) in zip(edges, arrays.items(), strict=False):
        typed = sent[first : first + one.nbytes].view(getattr(torch, one.dtype.name))
        found[at] = typed.view(one.shape)
    return found


def constant(rows: Array, values: np.ndarray, key: Any = None) -> Array:
    """As `beside`, but they are sent only once. Large ones need a `key` that stands for them."""
    if not on_device(rows):
        return values
    kept = vars(_OF_THREAD).setdefault("constants", {})
    key = key or (values.dtype, values.shape, values.tobytes()), rows.device, rows.dtype
    if key not in kept:
        if len(kept) >= _MOST_CONSTANTS:
            kept.clear()
        kept[key] = beside(rows, values)
    return kept[key]


def counting(rows: Array, count: int, first: int = 0) -> Array:
    """`first`, `first + 1` and so on, where `rows` are."""
    return library_of(rows).arange(first, first + count, device=rows.device)


def leading(values: Array, rows: Array) -> Array:
    """`values` in a shape that broadcasts against the first axes of `rows`."""
    return values.reshape((*values.shape, *[1] * (rows.ndim - values.ndim)))


def copied_into(out: Array, rows: Array) -> Array:
    """`out` holding `rows`, for a step that goes on to change them in place."""
    if rows is not out:
        out[...] = rows
    return out
