"""`stats: pack`: the statistics that came with a dataset."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc

from streamdata.errors import ConfigError
from streamdata.loading.corpus import Corpus
from streamdata.loading.statistics.stats import PARTS, Stats


def stats_in_packs(corpus: Corpus, per: Mapping[str, str | None]) -> Stats:
    """Those of the fields in `per`. One that goes by `dataset` gets each pack's own."""
    sources: list[Any] = [attrs.get("source") for attrs in corpus.attrs]
    if not all(isinstance(source, Mapping) and source.get("stats") for source in sources):
        raise ConfigError(
            "stats is 'pack', but a pack holds no statistics. Pack its LeRobot dataset again, "
            "give its meta/stats.json, or use stats='fit'."
        )
    each = [Stats.of(source["stats"], "The pack") for source in sources]
    datasets = [source.get("dataset") for source in sources]
    if "dataset" in corpus.index.column_names:
        for name in set(pc.unique(corpus.index["dataset"]).to_pylist()) - set(datasets):
            raise ConfigError(
                f"stats is 'pack', but those of the dataset {name!r} are gone: a pack keeps the "
                "statistics of the one that was added last. Give each a pack, or use stats='fit'."
            )
    parts: dict[str, dict[str, Any]] = {part: {} for part in PARTS}
    for name, column in per.items():
        for part, found in parts.items():
            if any(name not in getattr(stats, part) for stats in each):
                continue
            values = [getattr(stats, part)[name] for stats in each]
            if column == "dataset" and len(set(datasets)) == len(each):
                found[name] = np.array(values)
            elif column or not all(np.array_equal(one, values[0]) for one in values):
                raise ConfigError(
                    f"stats is 'pack', but each pack has one set for {name!r}. Pack each with its "
                    "own --dataset, and give Normalize per='dataset'; or use stats='fit'."
                )
            else:
                found[name] = values[0]
    groups = {name: datasets for name, column in per.items() if column}
    return Stats(**parts, groups=groups)
