"""Pack time-aligned sequences once, then stream model-ready batches from disk or S3."""

import importlib
from typing import TYPE_CHECKING, Any

# Names load on first use, so that importing the package, and `--help`, stay quick.
_PUBLIC = {
    "errors": ["StreamDataError"],
    "format": ["Array", "Audio", "Excerpt", "Frames", "Ragged", "Sample", "Timed"],
    "packs": ["Pack", "Writer", "build", "convert", "extend", "merge", "open"],
    "config": ["Config"],
    "loading": ["Dataset", "Loader", "Stream"],
    "loading.statistics.stats": ["Stats"],
    "evaluation.collector": ["Collector"],
}
_HOMES = {name: package for package, names in _PUBLIC.items() for name in names}
__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    from streamdata.config import Config as Config
    from streamdata.errors import StreamDataError as StreamDataError
    from streamdata.evaluation.collector import Collector as Collector
    from streamdata.format import Array as Array
    from streamdata.format import Audio as Audio
    from streamdata.format import Excerpt as Excerpt
    from streamdata.format import Frames as Frames
    from streamdata.format import Ragged as Ragged
    from streamdata.format import Sample as Sample
    from streamdata.format import Timed as Timed
    from streamdata.loading import Dataset as Dataset
    from streamdata.loading import Loader as Loader
    from streamdata.loading import Stream as Stream
    from streamdata.loading.statistics.stats import Stats as Stats
    from streamdata.packs import Pack as Pack
    from streamdata.packs import Writer as Writer
    from streamdata.packs import build as build
    from streamdata.packs import convert as convert
    from streamdata.packs import extend as extend
    from streamdata.packs import merge as merge
    from streamdata.packs import open as open


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamdata' has no attribute {name!r}")
    return getattr(importlib.import_module(f"streamdata.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
