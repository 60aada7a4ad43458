"""NumPy's types of numbers, and bfloat16, which ml_dtypes adds to them; and their tensors."""

from typing import Any

import numpy as np

BFLOAT16 = "bfloat16"


def dtype_of(value: Any) -> np.dtype:
    """From a NumPy or torch dtype, or its name."""
    if not isinstance(value, np.dtype) and str(value).startswith("torch."):
        value = str(value).removeprefix("torch.")
    if isinstance(value, str) and value == BFLOAT16:
        import ml_dtypes  # noqa: F401  It takes over half a second.
    return np.dtype(value)


def kind_of(dtype: np.dtype) -> str:
    """`dtype.kind`, by which bfloat16 would be no number."""
    return "f" if dtype.kind == "V" and dtype.name == BFLOAT16 else dtype.kind


def largest(dtype: np.dtype) -> float:
    """The greatest finite value of a type of floats."""
    return (2 - 2**-7) * 2.0**127 if dtype.kind == "V" else float(np.finfo(dtype).max)


def to_tensor(array: np.ndarray) -> Any:
    """It shares the array's memory."""
    import torch

    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(values: Any) -> np.ndarray:
    """Any tensor or array. Where it can, it shares their memory."""
    if not hasattr(values, "detach"):
        return np.asarray(values)
    import torch

    values = values.detach().cpu()
    if values.dtype == torch.bfloat16:
        return values.view(torch.int16).numpy().view(dtype_of(BFLOAT16))
    return values.numpy()
