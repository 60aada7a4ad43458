"""The last step of a batch: into pinned memory, onto a device, and through the stages there."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from streamdata.batch.stopwatch import Report
from streamdata.errors import ConfigError, suggest
from streamdata.loading import pinning
from streamdata.loading.batching.assembler import Assembler
from streamdata.loading.batching.handover import HANDOVER
from streamdata.loading.runner import Tensors, as_tensors
from streamdata.stages.dtypes import check_fits

# The types that may not hold a value of another.
_NARROW = {getattr(torch, n): n for n in ("uint8", "int8", "int16", "int32", "int64", "float16")}


class DeviceTransfer:
    def __init__(
        self,
        device: str | torch.device | None,
        pin_memory: bool,
        dtypes: Mapping[str, str | torch.dtype] | None,
    ) -> None:
        try:
            self._device = None if device is None else torch.device(device)
        except (RuntimeError, TypeError):
            raise ConfigError(
                f"device is {device!r}. Give one such as 'cuda:0' or 'cpu'."
            ) from None
        self._on_gpu = self._device is not None and self._device.type == "cuda"
        if self._on_gpu and not torch.cuda.is_available():
            raise ConfigError(f"device is {device!r}, but torch sees no GPU. Use 'cpu'.")
        self._pin = (pin_memory or self._on_gpu) and torch.cuda.is_available()
        self._dtypes = {key: _torch_dtype(dtype) for key, dtype in (dtypes or {}).items()}

    @property
    def has_device(self) -> bool:
        return self._device is not None

    def __call__(
        self, served: Iterator[tuple[Tensors, Report]], assembler: Assembler
    ) -> Iterator[tuple[Tensors, Report]]:
        """The same batches, each moved in the background while the one before it is in use."""
        if not (self._device or self._pin or self._dtypes):
            yield from served
            return
        # Any other device runs the same code, on torch's streams and events that do nothing.
        library: Any = torch.cuda if self._on_gpu else torch.cpu
        gpu = self._device.index if self._device and self._on_gpu else None
        if gpu is None and self._pin:
            gpu = torch.cuda.current_device()  # It is per thread, so settle it in this one.
        side = torch.cuda.Stream(gpu) if self._on_gpu else library.Stream()
        # Waiting for a plain event would spin on a core.
        done = torch.cuda.Event(blocking=True) if self._on_gpu else library.Event()

        def deliver(batch: Tensors, report: Report) -> tuple[Tensors, Report]:
            if gpu is not None:
                torch.cuda.set_device(gpu)
            with pinning.copying(), library.stream(side):
                try:
                    return self._finished(batch, assembler, report), report
                finally:  # Only then may the memory of `batch` serve another.
                    done.record(side)
                    done.synchronize()

        with ThreadPoolExecutor(1, "streamdata-deliver") as thread:
            ahead = None
            for batch, report in served:
                ready, ahead = ahead, thread.submit(deliver, batch, report)
                del batch
                if ready:
                    yield _for_this_thread(*ready.result())
            if ahead:
                yield _for_this_thread(*ahead.result())

    def _finished(self, batch: Tensors, assembler: Assembler, report: Report) -> Tensors:
        """A new dict, on the device."""
        if HANDOVER in batch:
            batch = as_tensors(assembler.finish_on_device(batch, self._move, report))
        batch = dict(batch)
        tensors = {key: value for key, value in batch.items() if torch.is_tensor(value)}
        for key in self._dtypes.keys() - tensors.keys():
            advice = suggest(key, tensors)
            raise ConfigError(f"dtypes names {key!r}, which is no tensor. {advice}")
        for key, tensor in tensors.items():  # Copy first: the narrow dtype crosses the bus.
            if key in self._dtypes and (name := _NARROW.get(self._dtypes[key])):
                check_fits(key, tensor, np.dtype(name))
            tensor = self._move(tensor).to(self._dtypes.get(key, tensor.dtype))
            # The user may copy it without waiting, which is safe only from torch's own memory.
            batch[key] = tensor.pin_memory() if self._pin and tensor.is_cpu else tensor
        return batch

    def _move(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._on_gpu and tensor.is_cpu:
            tensor = pinning.pinned(tensor)
        # Nothing here waits for a copy to Apple's GPU.
        return tensor.to(self._device, non_blocking=getattr(self._device, "type", "") != "mps")


def _for_this_thread(batch: Tensors, report: Report) -> tuple[Tensors, Report]:
    for tensor in batch.values():
        if isinstance(tensor, torch.Tensor) and tensor.is_cuda:
            # Or the side stream could reuse its memory too soon.
            tensor.record_stream(torch.cuda.current_stream(tensor.device))
    return batch, report


def _torch_dtype(dtype: str | torch.dtype) -> torch.dtype:
    found = getattr(torch, dtype, None) if isinstance(dtype, str) else dtype
    if not isinstance(found, torch.dtype):
        raise ConfigError(f"dtypes has {dtype!r}, which is not a torch dtype such as 'float32'.")
    return found
