"""A LeRobot dataset's own statistics, which a policy that was trained on it depends on."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamdata.errors import SampleError
from streamdata.sources.corpora.lerobot_meta import read_json
from streamdata.sources.readers.paths import SourcePath

_Features = dict[str, dict[str, Any]]

_KEPT = ("mean", "std", "min", "max", "q01", "q99")


def plain_name(key: str) -> str:
    return re.sub("[^a-z0-9_]", "_", key.lower())


def by_field(features: Mapping[str, Any], names: Mapping[str, str] | None = None) -> _Features:
    """Statistics by feature, under the `names` of our fields. Shape `[1]` becomes one number."""
    fields = {}
    for key, given in features.items():
        parts = {part: np.array(given[part], np.float64) for part in _KEPT if part in given}
        # Those of cameras are for each channel and run to 1, so they fit no stored field.
        is_camera = parts["mean"].shape[1:] == (1, 1)
        if not is_camera and all(np.isfinite(values).all() for values in parts.values()):
            fields[(names or {}).get(key, plain_name(key))] = {
                part: values.item() if values.shape == (1,) else values.tolist()
                for part, values in parts.items()
            }
    return fields


def read_stats(root: SourcePath, version: str, names: Mapping[str, str]) -> _Features:
    """By field; nothing if the dataset has none. Version 2.1 has them for each episode."""
    whole, parted = root / "meta/stats.json", root / "meta/episodes_stats.jsonl"
    place = parted if version == "v2.1" and parted.exists() else whole
    if not place.exists():
        return {}
    try:
        found = read_json(place)
        return by_field(found if place is whole else _joined([r["stats"] for r in found]), names)
    except (SampleError, KeyError, IndexError, AttributeError, TypeError, ValueError):
        warnings.warn(
            f"{place} holds no statistics that can be read, so the pack has none. Download it "
            "again, or use stats='fit'.",
            stacklevel=3,
        )
        return {}


def _joined(episodes: Sequence[Mapping[str, Any]]) -> _Features:
    features = {}
    for key in episodes[0]:
        mean, std, low, high, counts = (
            np.array([episode[key][part] for episode in episodes], np.float64)
            for part in ("mean", "std", "min", "max", "count")
        )
        centre = np.average(mean, 0, counts.ravel())
        variance = np.average(std**2 + (mean - centre) ** 2, 0, counts.ravel())
        features[key] = {
            "mean": centre,
            "std": variance**0.5,
            "min": low.min(0),
            "max": high.max(0),
        }
    return features
