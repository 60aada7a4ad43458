"""streamdata, through its public names."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import s3fs  # noqa: F401  Imports are not timed.

import streamdata as sd
from benchmarks.loaders import Work, letters

AMOUNTS: dict[str, Callable[[Any], float]] = {
    "frame": lambda batch: int(batch["length"].numpy().sum()),
    "face": lambda batch: sum(
        int(batch[key].numpy().sum()) for key in ("scored", "others_valid") if key in batch
    ),
    "second": lambda batch: int(batch["audio_lengths"].numpy().sum()) / 16_000,
    "item": lambda batch: len(batch["sample_id"]),
}


def open_stream(
    pack: str, preset: str | None, config: Mapping[str, Any], copies: int = 1, **options: Any
) -> sd.Stream:
    """Encoding is slow, so a small pack may stand `copies` times. Each is read by itself."""
    keys = {key: letters if value == "letters" else value for key, value in config.items()}
    loaded = sd.Config.load(preset, **keys) if preset else sd.Config(**keys)
    packs = [pack] * copies if copies > 1 else pack
    return sd.Stream(packs, loaded, allow_external=True, **options)


def open_loader(workers: int | None = None, **options: Any) -> sd.Loader:
    stream = open_stream(**options)
    return sd.Loader(stream) if workers is None else sd.Loader(stream, num_workers=workers)


def read(unit: str = "frame", same: bool = False, **options: Any) -> Work:
    """With `same`, every epoch is the first."""
    loader = open_loader(**options)
    for epoch in itertools.count():
        loader.set_epoch(0 if same else epoch)
        yield from map(AMOUNTS[unit], loader)
        yield loader.report()
