"""Codecs as users write them: "zstd", or "h264:crf=20,group=12"."""

import dataclasses
import functools

from streamdata.codecs.base import Codec
from streamdata.codecs.flac import Flac
from streamdata.codecs.pictures import H264, Copy, Jpeg
from streamdata.codecs.sound_copy import SoundCopy
from streamdata.codecs.zstd import Zstd
from streamdata.errors import ConfigError, suggest

CODECS: dict[str, type[Codec]] = {kind.name: kind for kind in (Zstd, Flac, Jpeg, H264, Copy)}


def canonical_spec(spec: object) -> str | None:
    """The one spelling that a schema records, with only the options given. None for "none"."""
    if spec is None or (isinstance(spec, str) and spec.strip().lower() == "none"):
        return None
    if not isinstance(spec, str):
        raise ConfigError(f"codec is {spec!r}. Give text, such as 'zstd' or 'h264:crf=20'.")
    kind, options = _split(spec)
    listed = ",".join(f"{name}={value:.10g}" for name, value in sorted(options.items()))
    return f"{kind.name}:{listed}" if listed else kind.name


@functools.lru_cache(maxsize=256)
def parse_codec(spec: str, *, for_sound: bool = False) -> Codec:
    kind, options = _split(spec)
    return SoundCopy() if for_sound and kind is Copy else kind(**options)


def _split(spec: str) -> tuple[type[Codec], dict[str, float]]:
    name, _, listed = spec.lower().replace(" ", "").partition(":")
    if name not in CODECS:
        raise ConfigError(f"There is no codec {name!r}. {suggest(name, [*CODECS, 'none'])}")
    kind, options = CODECS[name], {}
    for pair in filter(None, listed.split(",")):
        option, _, text = pair.partition("=")
        if option not in kind.limits:
            hint = suggest(option, kind.limits) if kind.limits else "It takes none."
            raise ConfigError(f"The codec {name} has no option {option!r}. {hint}")
        options[option] = _option_value(kind, option, text)
    return kind, options


def _option_value(kind: type[Codec], option: str, text: str) -> float:
    least, most = kind.limits[option]
    is_real = any(f.name == option and f.type is float for f in dataclasses.fields(kind))
    try:
        value = float(text) if is_real else int(text)
        if least <= value <= most:
            return value
    except ValueError:
        pass
    raise ConfigError(
        f"The codec {kind.name} has {option}={text}. Give a {'' if is_real else 'whole '}number "
        f"from {least:,} to {most:,}."
    )
