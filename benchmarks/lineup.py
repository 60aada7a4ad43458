"""The contenders on face tracks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.bench import CORES
from benchmarks.contender import Contender

LOCAL_WORKERS = [{"workers": 0}, {"workers": CORES}]
REMOTE_WORKERS = [{"workers": CORES}, {"workers": 2 * CORES}]
PLAIN, PLAIN_AUGMENTED = "plain Dataset, float32", "plain Dataset, float32, augmented"
PEERS = ("plain Dataset", "webdataset", "MosaicML streaming", "LitData")


def ours(
    name: str,
    pack: Path | str,
    config: Mapping[str, Any] | None = None,
    *,
    augment: bool = False,
    **options: Any,
) -> Contender:
    """`asd_train`, with `config` on top."""
    config = {**({} if augment else {"augment": None}), **(config or {})}
    options = {"pack": pack, "preset": "asd_train", "config": config} | options
    return Contender(name, "ours:read", options)


def plain(name: str, pack: Path, **options: Any) -> Contender:
    return Contender(name, "plain:read", {"pack": pack, **options}, LOCAL_WORKERS, "slice")


def webdataset(pack: Path | str, variants: Sequence[Mapping[str, int]]) -> Contender:
    return Contender("webdataset", "tars:read", {"pack": pack}, variants, "slice")
