"""Checks that a config fits the fields of its packs."""

from collections.abc import Iterable

import numpy as np

from streamdata.config.sections import PICTURE_KEYS
from streamdata.errors import ConfigError, suggest
from streamdata.format import Array, Audio, Field, Frames, Ragged, Timed
from streamdata.loading.batching.shorthand import time_keys
from streamdata.loading.corpus import Corpus
from streamdata.stages import pixels

_CHANNELS = [(), (1,), (2,), (3,), (4,)]


def check_config(corpus: Corpus) -> None:
    """Refuse a key that names an unknown field, or one that it can't work on."""
    config, known = corpus.catalog.config, corpus.known

    def fields(stage: str, names: Iterable[str], *kinds: type[Field]) -> None:
        for name in names:
            if name not in known:
                raise ConfigError(
                    f"{stage} names the unknown field {name!r}. {suggest(name, known)}"
                )
            if not isinstance(known[name], kinds):
                wanted = " or ".join(kind.__name__ for kind in kinds)
                raise ConfigError(f"{stage} needs {wanted}, but {name!r} is {known[name]}.")

    for name, method in config.normalize.items():
        fields(
            f"normalize: {method}", [name], *([Audio] if method == "loudness" else [Timed, Frames])
        )
    fields("sample_rate", config.sample_rate, Audio)
    fields("ragged", config.ragged, Ragged)
    fields("offsets", config.offsets, Frames)
    _check_offsets(corpus)
    fields("pool", config.pool, Timed)
    fields("augment", config.augment, Audio, Frames)
    times = {key for name, field in known.items() for key in time_keys(name, field)}
    # What a user's own stage makes is known only once it has been tried.
    named = config.dtypes.keys() & known if config.stages else config.dtypes.keys()
    fields("dtypes", named - {"targets", *times}, Frames, Audio, Timed, Ragged, Array)
    for name, dtype in config.dtypes.items():
        computed = name in config.normalize or name in config.pool or name in times
        if (computed or isinstance(known.get(name), Audio)) and np.dtype(dtype).kind != "f":
            raise ConfigError(f"dtypes asks for {dtype}, but {name!r} needs a float type.")
    for name, settings in config.augment.items():
        _check_augment(name, known[name], settings.model_fields_set)
    for name, onto in config.pool.items():
        if onto == "frames" and not config.fps:
            raise ConfigError(f"pool puts {name!r} onto frames, so set fps.")
        if onto != "frames" and not getattr(corpus.catalog.schema.get(onto), "intervals", False):
            raise ConfigError(
                f"pool can't put {name!r} onto {onto!r}. Name 'frames', or one of `fields` that "
                "has intervals."
            )
    in_seconds = config.targets and not config.targets.function
    if in_seconds and np.isnan(corpus.catalog.source_fps[corpus.catalog.framed]).any():
        raise ConfigError("targets are in seconds, but some samples have no frame rate.")
    if config.targets:
        fields("targets.from", [source := config.targets.source], Frames)
        if in_seconds and not (isinstance(field := known[source], Frames) and field.shape == ()):
            raise ConfigError(
                f"targets.from needs one number for each frame, but {source!r} is {field}."
            )


def _check_offsets(corpus: Corpus) -> None:
    catalog, config = corpus.catalog, corpus.catalog.config
    unclocked = catalog.framed & np.isnan(catalog.source_fps)
    for name in config.offsets.keys() & set(corpus.served):
        if f"{name}_valid" in corpus.served:
            raise ConfigError(
                f"offsets would replace the field '{name}_valid' by its mask for {name!r}. Leave "
                "that field out with `exclude`."
            )
        if any(isinstance(offset, str) for offset in config.offsets[name]) and unclocked.any():
            raise ConfigError(
                f"offsets of {name!r} are in seconds, but sample "
                f"{catalog.sample_id(unclocked.argmax())!r} has no frame rate. Give frames."
            )
        if config.targets and config.targets.source == name and not config.targets.function:
            raise ConfigError(
                f"targets need the frames around {name!r} in their order, which offsets changes. "
                f"Remove {name!r} from offsets."
            )


def _check_augment(name: str, field: Field, given: set[str]) -> None:
    if wrong := (given - PICTURE_KEYS if isinstance(field, Frames) else given & PICTURE_KEYS):
        raise ConfigError(f"augment.{name}.{min(wrong)} does not apply to {field}. Remove it.")
    if isinstance(field, Frames) and not (
        field.dtype in pixels.DTYPES and len(field.shape) >= 2 and field.shape[2:] in _CHANNELS
    ):
        raise ConfigError(
            f"augment needs pictures of shape (height, width) or (height, width, up to 4), in "
            f"{', '.join(pixels.DTYPES)}, but {name!r} is {field}."
        )
