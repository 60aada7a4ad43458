"""A config as one list of stages: readers, the stages behind its keys, and its own `stages`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from streamdata import stages as st
from streamdata.batch.chunks import Chunks
from streamdata.batch.requests import Margin
from streamdata.config.batch_keys import by_own_names
from streamdata.config.partners import for_partners_too
from streamdata.config.sections import PICTURE_KEYS
from streamdata.errors import ConfigError, suggest
from streamdata.format import Array, Audio, Field, Frames, Ragged, Timed
from streamdata.loading.batching.metadata import Metadata
from streamdata.loading.batching.padding import PadValues
from streamdata.loading.corpus import Corpus
from streamdata.stages.base import ReadingStage, Stage
from streamdata.stages.dtypes import DefaultDtypes
from streamdata.stages.readers.base import Reading
from streamdata.stages.readers.frames import FramesReader
from streamdata.stages.readers.kinds import READERS
from streamdata.stages.readers.offsets import OffsetsReader
from streamdata.stages.speed import Respeed
from streamdata.stages.stage_list import Entry, is_built_in, listed_entries, origins, total_margins


def stages_in_order(corpus: Corpus) -> list[Entry]:
    """All but the readers, not yet prepared."""
    config = corpus.config
    # Stages that are off still count in the others' names, which key their draws.
    needed = set(map(id, corpus.stages))
    listed = listed_entries([one for one in config.stages if one.is_off or id(one) in needed])
    on_device = place_of(listed, st.ToDevice)
    early, late = (
        [*key_stages(corpus), Entry(Metadata(corpus)), *listed[:on_device]],
        listed[on_device:],
    )
    early += [*_casts(corpus, early), Entry(PadValues(corpus))]
    if config.transforms:
        stage = st.Transform(config.transforms)
        early.append(Entry(stage, "transforms", "transforms", "transforms", "seconds_transforms"))
    for entry in late:
        if isinstance(entry.stage, st.Transform | st.TargetFunction | ReadingStage):
            raise ConfigError(f"{entry.label}: it works on the CPU. Move it before ToDevice.")
    if not corpus.crops or place_of(listed, st.Trim) < len(listed):
        return early + late
    for entry in late:
        if entry.stage.uses_whole_chunk:
            keys = ", ".join(map(repr, entry.stage.sources().values())) or "its keys"
            raise ConfigError(
                f"{entry.label}: it takes statistics of the whole chunk of {keys}, but after "
                "ToDevice chunks are cropped already. Move it before ToDevice, or list Trim where "
                "chunks are to be cropped."
            )
    return [*early, Entry(st.Trim()), *late]


def place_of(entries: list[Entry], kind: type[Stage]) -> int:
    """That of the first stage of a kind, or else the end."""
    places = (at for at, entry in enumerate(entries) if isinstance(entry.stage, kind))
    return next(places, len(entries))


def readers_for(
    corpus: Corpus, entries: list[Entry], chunks: Chunks, fields: list[str]
) -> list[Entry]:
    """The readers of `fields` that these prepared stages start from. `chunks` may be any."""
    config, margins, made_from = corpus.config, total_margins(entries, chunks), origins(entries)
    for key in (key for key in margins if key.startswith(tuple(f"{n}_" for n in corpus.partners))):
        if key not in corpus.schema and any(margins[key]):
            raise ConfigError(f"Your own stage can't look around the partner's {key!r}. Remove it.")
    uncropped: set[str] = set()
    for entry in entries[: place_of(entries, st.Trim)]:
        if isinstance(entry.stage, st.Transform) or not is_built_in(type(entry.stage)):
            uncropped |= corpus.schema.keys()
        elif entry.stage.uses_whole_chunk:
            others = [entry.stage.other] if isinstance(entry.stage, st.Add) else []
            uncropped |= {made_from.get(key, key) for key in (*entry.stage.sources(), *others)}
    offsets = dict(_named(corpus, "offsets", Frames))
    for name in offsets:
        if f"{name}_valid" in corpus.served:
            raise ConfigError(
                f"offsets would replace the field '{name}_valid' by its mask for {name!r}. Leave "
                "that field out with `exclude`."
            )
    read_by_stages = {e.stage.field for e in entries if isinstance(e.stage, ReadingStage)}
    readers: list[tuple[str, Stage]] = []
    for name in filter(fields.__contains__, [*corpus.served, *corpus.unserved]):
        field, says_sizes = corpus.schema[name], f"{name}_sizes" not in corpus.agreed
        reading = Reading(name, corpus, margins.get(name, Margin()), name in uncropped, says_sizes)
        if name in offsets:
            readers.append((name, OffsetsReader(reading, offsets[name])))
        elif name in (config.length_by or ()) and isinstance(field, Array):
            readers.append((name, FramesReader(reading)))
        elif name not in read_by_stages:
            readers.append((name, READERS[type(field)](reading)))
    return [Entry(one, timer=f"seconds_field_{name}").prepared(corpus) for name, one in readers]


def _behind(key: str, name: str, stage: Stage) -> Entry:
    """A stage that one of the config's keys stands for. Its time counts as its field's."""
    return Entry(stage, name, f"{key} {name}", key, f"seconds_field_{name}")


def key_stages(corpus: Corpus) -> Iterator[Entry]:
    """Targets come early, to see the stored labels; and donors last, since they silence both."""
    config = corpus.config
    for name, lists in _named(corpus, "ragged", Ragged):
        yield _behind("ragged", name, st.PadLists(name, lists.width, lists.trailing))
    for name, onto in _named(corpus, "pool", Timed, Frames):
        if onto != "frames" or isinstance(corpus.known[name], Timed):  # Frames are there already.
            yield _behind("pool", name, st.Pool(name, onto))
    if targets := config.targets:
        field = corpus.known[targets.source]
        if not (isinstance(field, Frames) and (targets.function or field.shape == ())):
            wanted = "Frames" if targets.function else "one number for each frame"
            raise ConfigError(f"targets.from needs {wanted}, but {targets.source!r} is {field}.")
        stage: Stage = st.Bins(targets.source, targets.history, targets.future, into="targets")
        stage = st.TargetFunction(targets.source, targets.function) if targets.function else stage
        yield _behind("targets", "targets", stage)
    rates = dict(_named(corpus, "sample_rate", Audio))
    if config.speed:
        sounds = (n for n in corpus.schema.of_kind(Audio) if n in corpus.served + corpus.unserved)
        for name in (name for name in sounds if len(corpus.examples_with(name))):
            yield _behind("speed", name, Respeed(name, rates.pop(name, None)))
    for name, rate in rates.items():
        yield _behind("sample_rate", name, st.Resample(name, rate))

    augmented = dict(_named(corpus, "augment", Audio, Frames))
    for name, given in augmented.items():
        keys, has_pictures = given.model_fields_set, isinstance(corpus.known[name], Frames)
        if wrong := (keys - PICTURE_KEYS if has_pictures else keys & PICTURE_KEYS):
            field = corpus.known[name]
            raise ConfigError(f"augment.{name}.{min(wrong)} does not apply to {field}. Remove it.")
        if has_pictures:
            stage = st.RandomEffect(name, given.effects, given.crop_scale, given.rotate_degrees)
            yield _behind("augment", name, stage)
    for name, method in _named(corpus, "normalize", Audio, Timed, Frames):
        dtype: Any = (
            "float64" if by_own_names(config, config.dtypes).get(name) == "float64" else "float32"
        )
        stage = st.Loudness(name) if method == "loudness" else st.Normalize(name, dtype)
        yield _behind("normalize", name, stage)
    for name, given in augmented.items():
        if isinstance(corpus.known[name], Audio):
            chances, silences = (given.substitute_audio_prob, given.audio_mix_prob), given.silences
            stage = st.MixDonor(name, *chances, given.audio_snr_db, (*silences, "targets"))
            yield _behind("augment", name, replace(stage, loudness=name in config.normalize))


def _named(corpus: Corpus, key: str, *kinds: type[Field]) -> Iterator[tuple[str, Any]]:
    """The served fields that a key of the config names, each with its setting."""
    for name, setting in getattr(corpus.config, key).items():
        if name not in corpus.known:
            raise ConfigError(
                f"{key} names the unknown field {name!r}. {suggest(name, corpus.known)}"
            )
        if not isinstance(corpus.known[name], kinds):
            wanted = " or ".join(kind.__name__ for kind in kinds)
            raise ConfigError(f"{key} needs {wanted}, but {name!r} is {corpus.known[name]}.")
        if name in corpus.served:
            yield name, setting


def _casts(corpus: Corpus, earlier: list[Entry]) -> Iterator[Entry]:
    """`dtypes`, and the types of the keys that it does not name."""
    config, stages = corpus.config, [entry.stage for entry in earlier]
    times = {
        f"{n}_{clock}" for n in corpus.schema.of_kind(Timed) for clock in ("times", "intervals")
    }
    times |= {"frame_times"} if corpus.catalog.spacing else set()
    means = {stage.field for stage in stages if isinstance(stage, st.Pool)}
    dtypes = for_partners_too(corpus.partners, by_own_names(config, config.dtypes))
    for key, dtype in dtypes.items():
        if key in (*times, *means, *config.normalize) and "float" not in dtype:
            raise ConfigError(f"dtypes asks for {dtype}, but {key!r} needs a float type.")
        if not corpus.is_turned_off(key):
            yield _behind("dtypes", key, st.Cast(key, dtype))
    chosen = {key for stage in stages if isinstance(stage, st.Cast) for key in stage.sources()}
    floats = {*times, *means, *config.columns}
    floats |= {f"{name}_{key}" for name in corpus.partners for key in (*floats, *config.pool)}
    yield Entry(DefaultDtypes(floats, {*dtypes, *chosen}))
