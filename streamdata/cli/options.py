"""Options that several commands share. Their values pass on as keywords of the same names."""

import json
from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _key_values(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    options = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals):  # The text is not shown, since it may be a secret.
            raise click.BadParameter("write it as KEY=VALUE, such as anon=true.")
        options[key] = _typed(key, value)
    return options


def _typed(key: str, value: str) -> Any:
    """Booleans, numbers and JSON objects as such. A credential stays text, digits or not."""
    if any(word in key for word in ("key", "secret", "token", "password", "user", "profile")):
        return value
    try:
        return json.loads(value.lower() if value.lower() in ("true", "false") else value)
    except ValueError:
        return value


def _overrides(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    import yaml

    overrides = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key.strip() and equals):
            raise click.BadParameter(f"write {pair!r} as KEY=VALUE, such as window=100.")
        try:
            overrides[key.strip()] = yaml.safe_load(value)
        except (yaml.YAMLError, ValueError, RecursionError):
            raise click.BadParameter(f"{value!r} is not YAML. If it is text, quote it.") from None
    return overrides


def _encoding(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is not None:
        try:
            b"a".decode(name, errors="ignore")
        except (LookupError, ValueError):
            raise click.BadParameter(f"{name!r} is not an encoding, such as cp1251.") from None
    return name


def _codecs(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    codecs = {}
    for pair in pairs:
        field, _equals, codec = pair.partition("=")
        if not (field.strip() and codec) or ":" in field:
            raise click.BadParameter(f"write {pair!r} as FIELD=CODEC, such as faces=h264.")
        codecs[field.strip()] = codec
    return codecs


def _all(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


storage_option = click.option(
    "--storage-option",
    "storage_options",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_key_values,
    help="Passed to fsspec, such as anon=true or endpoint_url=URL. May be repeated.",
)
set_option = click.option(
    "--set",
    "overrides",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_overrides,
    help="Change the config. The value is YAML, as in augment.faces=null. May be repeated.",
)
encoding_option = click.option(
    "--encoding",
    metavar="NAME",
    callback=_encoding,
    help="Of the tables, such as cp1251 or shift_jis.  [default: Unicode, else cp1252]",
)
codec_option = click.option(
    "--codec",
    metavar="FIELD=CODEC",
    multiple=True,
    callback=_codecs,
    help="Store a field as zstd, flac, jpeg, h264, copy or none, as in faces=h264:crf=20 or "
    "audio=flac. May be repeated.",
)
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace a pack that is already there."
)
shard_size_option = click.option(
    "--shard-size", metavar="SIZE", default="1GB", show_default=True, help="The most in a shard."
)
worker_options = _all(
    click.option(
        "--workers",
        type=click.IntRange(min=0),
        metavar="N",
        default=1,
        show_default=True,
        help="Processes that work at once.",
    ),
    click.option("--ray", metavar="ADDRESS", help="Work on this Ray cluster, such as 'auto'."),
)
skip_bad_option = click.option(
    "--skip-bad", is_flag=True, help="Leave out bad samples, and list them in a report."
)

# For `packs.open`.
open_options = _all(
    storage_option,
    click.option(
        "--allow-external", is_flag=True, help="Let a pack read files outside its own folder."
    ),
)

# For `packs.build`.
job_options = _all(
    click.option(
        "--layout",
        type=click.Choice(["memmap", "tar", "both"]),
        help="How samples are stored.  [default: memmap; tar for clips in place; with --append, "
        "the pack's own]",
    ),
    codec_option,
    shard_size_option,
    worker_options,
    skip_bad_option,
    overwrite_option,
    click.option("--append", is_flag=True, help="Add to a pack that is already there."),
    storage_option,
)
