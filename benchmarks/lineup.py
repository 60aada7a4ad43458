"""Short ways to name a contender."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.bench import CORES
from benchmarks.contender import Contender

ALL_CORES = [{"workers": CORES}]
LOCAL_WORKERS = [{"workers": 0}, {"workers": CORES}]  # where handing a batch over may cost more
REMOTE_WORKERS = [{"workers": CORES}, {"workers": 2 * CORES}]


def ours(
    pack: Path | str,
    preset: str | None,
    config: Mapping[str, Any] | None = None,
    *,
    name: str = "streamdata",
    **options: Any,
) -> Contender:
    """`sd.Loader(stream)`, with default settings but for `options`."""
    options |= {"pack": pack, "preset": preset, "config": config or {}}
    return Contender(name, "ours:read", options, round="slice")


def peer(
    name: str, function: str, variants: Sequence[Mapping[str, Any]] = ALL_CORES, **options: Any
) -> Contender:
    return Contender(name, function, options, variants, "slice")


def memcpy(pack: Path) -> Contender:
    copies = [{"frames_a_copy": frames} for frames in (16, 2048)]
    return Contender("memcpy", "limits:memcpy", {"pack": pack, "threads": CORES}, copies)


def bare_decoding(paths: Sequence[Path], **options: Any) -> Contender:
    options |= {"paths": paths, "cores": CORES}
    return Contender("bare decoding", "decoding:on_all_cores", options)
