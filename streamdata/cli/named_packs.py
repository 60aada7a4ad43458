"""The packs that `plan` and `preview` take, each as URL or as NAME=URL."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import click

rename_option = click.option(
    "--rename",
    "renames",
    metavar="[NAME:]OLD=NEW",
    multiple=True,
    help="Rename a field or column, in all packs or in the named one. May be repeated.",
)


def open_packs(
    arguments: Sequence[str], renames: Sequence[str], open_pack: Callable[..., Any]
) -> Any:
    """A dict of open packs if they have names, and else a list."""
    names, urls = zip(*map(_name_and_url, arguments), strict=True)
    if any(names) and (not all(names) or len(set(names)) < len(names)):
        raise click.UsageError("Give each pack a name of its own, as NAME=URL, or name none.")
    wanted: dict[str, dict[str, str]] = {name: {} for name in ("", *names)}
    for text in renames:
        old, _, new = text.partition("=")
        name, _, old = old.rpartition(":")
        if not (old and new and name in wanted):
            problem = f"write {text!r} as OLD=NEW, or as NAME:OLD=NEW with the name of a pack."
            raise click.BadParameter(problem, param_hint="--rename")
        wanted[name][old] = new
    opened = [
        open_pack(url, rename=wanted[""] | wanted[name])
        for name, url in zip(names, urls, strict=True)
    ]
    return dict(zip(names, opened, strict=True)) if any(names) else opened


def _name_and_url(argument: str) -> tuple[str, str]:
    """A folder that is itself called `split=train` stays a path."""
    found = re.fullmatch(r"([\w.-]+)=(.+)", argument)
    return (found[1], found[2]) if found and not os.path.exists(argument) else ("", argument)
