"""A place in an epoch, and the saved state that holds it with what it is valid for."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NamedTuple

import pydantic

from streamdata.config.sections import Section
from streamdata.config.settings import Config
from streamdata.errors import ConfigError
from streamdata.format.checksums import digest
from streamdata.format.manifest import describe_invalid
from streamdata.planning import released
from streamdata.planning.catalog import Catalog
from streamdata.planning.plan import PLAN_VERSION
from streamdata.planning.sharding import EpochSegment
from streamdata.stages import Stage
from streamdata.stages.stage_list import is_built_in

VERSION = 2  # Version 1 left out the keys with a default, and had dicts in place of pairs.
_CHANGE_NO_BATCH = ("verify", "on_damage")

_Epoch = Annotated[int, pydantic.Field(ge=0, lt=1 << 63)]
_Readers = Annotated[int, pydantic.Field(ge=1, le=1 << 20)]
_Steps = Annotated[int, pydantic.Field(ge=0, lt=1 << 40)]


class Place(NamedTuple):
    """A place in `epoch`: after `segments`, and `step` steps into what remains of it."""

    epoch: int
    segments: tuple[EpochSegment, ...] = ()
    step: int = 0
    plan_version: int = PLAN_VERSION
    steady: bool = False  # It is planned with `steady_steps`, though the config doesn't say so.

    @property
    def steps_taken(self) -> int:
        return sum(segment.steps for segment in self.segments) + self.step

    def opened(self, ranks: int, workers: int) -> "Place":
        """The same place for these readers. If they ran the last segment, they go on with it."""
        if not self.segments or self.segments[-1][:2] != (ranks, workers):
            return self
        return self._replace(segments=self.segments[:-1], step=self.segments[-1].steps + self.step)

    def after(self, ranks: int, workers: int, steps: int) -> "Place":
        """Where these readers are, `steps` later."""
        start = self.opened(ranks, workers)
        served = (EpochSegment(ranks, workers, start.step + steps),) if start.step + steps else ()
        return start._replace(segments=start.segments + served, step=0)


def _from_pairs(value: Any) -> Any:
    is_pairs = isinstance(value, list) and all(isinstance(pair, list | tuple) for pair in value)
    return {str(name): text for name, text in value} if is_pairs else value


_Texts = Annotated[dict[str, str], pydantic.BeforeValidator(_from_pairs)]


class SavedState(pydantic.BaseModel):
    """What `state_dict` returns.

    torch.distributed.checkpoint restores only the keys that a fresh state has, and takes a nested
    dict's keys for its own. So every key is always there, and dicts are saved as lists of pairs.
    """

    version: int
    epoch: _Epoch
    legs: Annotated[list[tuple[_Readers, _Readers, _Steps]], pydantic.Field(max_length=10_000)]
    samples: tuple[int, str]
    config: _Texts
    step: _Steps = 0
    plan: Annotated[int, pydantic.Field(ge=1)] = 1
    steady: bool = False
    arguments: _Texts = {}  # of the user's own functions
    counts: tuple[_Epoch, _Steps] | None = None  # a Loader's pass and step, if not the stream's
    worker: tuple[_Steps, _Readers, _Readers, _Steps] | None = None  # id, workers, ranks, turns

    @property
    def place(self) -> Place:
        segments = tuple(EpochSegment(*segment) for segment in self.legs)
        # A partial load by torch.distributed.checkpoint leaves today's plan in an older state.
        plan = min(self.plan, 2) if self.version == 1 else self.plan
        return Place(self.epoch, segments, self.step, plan, self.steady)


def _describe(value: Any) -> Any:
    if isinstance(value, Section):
        fields = type(value).model_fields
        return {name: item for name, item in value if item != fields[name].default}
    if isinstance(value, Stage):  # `arguments_in` sees to the arguments of a user's own.
        return _built_in_text(value) if is_built_in(type(value)) else type(value).__name__
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    return str(value)


def _built_in_text(stage: Any) -> str:
    given = ((one, getattr(stage, one.name)) for one in dataclasses.fields(stage) if one.repr)
    arguments = (
        f"{one.name}={_argument_text(value)}" for one, value in given if value != one.default
    )
    return f"{type(stage).__name__}({', '.join(arguments)})"


def _argument_text(value: Any) -> str:
    if isinstance(value, tuple) and value and isinstance(value[0], Stage):  # a group's members
        return f"[{', '.join(map(_describe, value))}]"
    return _describe(value) if callable(value) else repr(value)


def fingerprint(catalog: Catalog, stats: str | None, stage_inputs: Any = None) -> dict[str, Any]:
    """What a state is valid for. Defaults are left out, so that later releases can add keys."""
    config: dict[str, str] = {}
    for key, value in [*catalog.config, ("stats", stats)]:
        config.pop(key, None)
        if key == "spans" and value is not None:
            value = "a table"  # Its rows are in the catalog's digest, wherever they came from.
        if key not in _CHANGE_NO_BATCH and not _is_default(key, value):
            text = json.dumps(value, sort_keys=True, default=_describe)
            config[key] = text if len(text) <= 100 else f"{text[:60]}... #{digest(text.encode())}"
    if stage_inputs:
        config["the stages' noise or tokenizer"] = f"#{digest(repr(stage_inputs).encode())}"
    return {"samples": [len(catalog), catalog.digest], "config": config}


def _is_default(key: str, value: Any) -> bool:
    default = Config.model_fields[key].default
    return type(value) is type(default) and value == default


def save(
    place: Place,
    valid_for: Mapping[str, Any],
    arguments: Mapping[str, str],
    counts: tuple[int, int] | None = None,
    worker: tuple[int, int, int, int] | None = None,
) -> dict[str, Any]:
    """`place` as plain JSON, with the other keys of `SavedState`."""
    state = {
        "version": VERSION,
        "epoch": place.epoch,
        "legs": place.segments,
        "step": place.step,
        "plan": place.plan_version,
        "steady": place.steady,
        "counts": None if counts == (place.epoch, place.steps_taken) else counts,
        "worker": worker,
        "samples": valid_for["samples"],
        "config": sorted(valid_for["config"].items()),
        "arguments": sorted(arguments.items()),
    }
    return json.loads(json.dumps(state))


def parse(state: Any) -> SavedState:
    for key, newest in (("version", VERSION), ("plan", PLAN_VERSION)):
        version = state.get(key) if isinstance(state, Mapping) else None
        if isinstance(version, int) and version > newest:
            raise ConfigError(f"This loader state has {key} {version}. Upgrade streamdata.")
    try:
        saved = SavedState.model_validate(state)
    except pydantic.ValidationError as error:
        raise ConfigError(
            f"This is not a state from Loader.state_dict(): {describe_invalid(error)}."
        ) from None
    return saved


class Mismatch(NamedTuple):
    """How a stream differs from the one that saved a state."""

    what: str  # goes on from "The loader state was saved"
    fix: str


def changes(
    saved: SavedState, valid_for: Mapping[str, Any], arguments: Mapping[str, str]
) -> Iterator[Mismatch]:
    """None if it was saved for the same samples, config and `arguments` of functions."""
    now = valid_for["config"]
    if (
        saved.plan < released.FITS_SPANS_FROM
        and {"spans", "stats"} <= saved.config.keys() & now.keys()
    ):
        saved.config["stats"] = now["stats"]
    differences = [
        f"{key} was {saved.config.get(key, 'the default')} and is {now.get(key, 'the default')}"
        for key in sorted(saved.config.keys() | now.keys())
        if saved.config.get(key) != now.get(key)
    ]
    if differences:
        yield Mismatch(
            f"with another config: {'; '.join(differences)}",
            "Restore the config, or start an epoch afresh with set_epoch",
        )
    changed = [
        f"{name} was {text} and is {arguments[name]}"
        for name, text in saved.arguments.items()
        if arguments.get(name, text) != text
    ]
    if changed:
        yield Mismatch(
            f"with other arguments of your functions: {'; '.join(changed)}",
            "Restore them, or if the change is meant, delete the state's key 'arguments'",
        )
    if list(saved.samples) != valid_for["samples"]:
        then, count = saved.samples[0], valid_for["samples"][0]
        how = f"{then:,} then, {count:,} now"
        if then == count:
            how = "their ids, order, groups, lengths, weights, spans or batch_by values differ"
        yield Mismatch(
            f"for other samples ({how})",
            "Open the same packs, or start an epoch afresh with set_epoch",
        )


def load(state: Any, valid_for: Mapping[str, Any], arguments: Mapping[str, str]) -> SavedState:
    """A state, unless anything has changed since it was saved."""
    saved = parse(state)
    for what, fix in changes(saved, valid_for, arguments):
        raise ConfigError(
            f"The loader state was saved {what}. {fix}. To go on at its step all the same, load "
            "it with strict=False."
        )
    return saved
