"""`stats: pack`: the statistics that came with a dataset."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc

from streamdata.errors import ConfigError
from streamdata.loading.corpus import Corpus
from streamdata.loading.statistics.stats import PARTS, Stats, widened
from streamdata.planning.selection import PACK


def stats_in_packs(corpus: Corpus, per: Mapping[str, str | None]) -> Stats:
    """Those of the fields in `per`. By `pack` or by `dataset`, each has its own."""
    sources: list[Any] = [attrs.get("source") for attrs in corpus.attrs]
    if not all(isinstance(source, Mapping) and source.get("stats") for source in sources):
        raise ConfigError(
            "stats is 'pack', but a pack holds no statistics. Pack its LeRobot dataset again, "
            "give its meta/stats.json, or use stats='fit'."
        )
    # A pack that was appended to has a set for each of its datasets.
    sets = [(at, name) for at, source in enumerate(sources) for name in source["stats"]]
    each = [Stats.of(sources[at]["stats"][name], "The pack") for at, name in sets]
    datasets = [name or None for _, name in sets]
    if "dataset" in corpus.index.column_names:
        for name in set(pc.unique(corpus.index["dataset"]).to_pylist()) - set(datasets):
            raise ConfigError(
                f"stats is 'pack', but the dataset {name!r} came with none. Use stats='fit'."
            )
    owners: dict[str, list[Any]] = {
        "dataset": datasets,
        PACK: [corpus.labels[at] for at, _ in sets],
    }
    parts: dict[str, dict[str, Any]] = {part: {} for part in PARTS}
    for name, column in per.items():
        holders = [name in corpus.schemas[at] for at, _ in sets]
        for part, found in parts.items():
            values = [getattr(stats, part).get(name) for stats in each]
            if any(holds and one is None for holds, one in zip(holders, values, strict=True)):
                continue
            if not (given := [one for one in values if one is not None]):
                continue
            if column in owners and len(set(owners[column])) == len(each):
                widest = max(one.shape for one in given)
                found[name] = np.array([widened(part, one, widest) for one in values])
            elif column or not all(np.array_equal(one, given[0]) for one in given):
                raise ConfigError(
                    f"stats is 'pack', but each dataset has one set for {name!r}. Give each a "
                    "named pack and Normalize per='pack', or pack each with its own --dataset and "
                    "give per='dataset'; or use stats='fit'."
                )
            else:
                found[name] = given[0]
    groups = {name: owners[column] for name, column in per.items() if column in owners}
    return Stats(**parts, groups=groups)
