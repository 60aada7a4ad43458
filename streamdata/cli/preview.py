"""`streamdata preview`."""

from functools import partial
from typing import Any

import click

from streamdata.cli.named_packs import open_packs, rename_option
from streamdata.cli.options import Decorator, open_options, set_option

_COUNT = 8


def _number_option(name: str, text: str, least: int = 0) -> Decorator:
    return click.option(name, type=click.IntRange(min=least), metavar="N", help=text)


@click.command()
@click.argument("urls", metavar="[NAME=]PACK...", nargs=-1, required=True)
@click.option(
    "--out", metavar="FILE", required=True, help="A page (.html), or a contact sheet (.png)."
)
@click.option(
    "--config", metavar="CONFIG", help="Show a batch as the model gets it: a preset, or a file."
)
@set_option
@click.option("--id", "ids", metavar="ID", multiple=True, help="Show this sample. May be repeated.")
@_number_option("--count", "The most samples or chunks.  [default: 8; with --step, all]", 1)
@_number_option("--epoch", "Of the batch.  [default: 0]")
@_number_option("--step", "Of the batch, within its epoch.  [default: 0]")
@_number_option("--rank", "The rank that gets it.  [default: 0]")
@_number_option("--world-size", "Ranks.  [default: 1]", 1)
@_number_option("--workers", "The loader's num_workers, under a shuffle window.  [default: 0]")
@rename_option
@open_options
def preview(
    urls: tuple[str, ...],
    out: str,
    config: str | None,
    overrides: dict[str, Any],
    ids: tuple[str, ...],
    count: int | None,
    renames: tuple[str, ...],
    **options: Any,
) -> None:
    """Draw samples as stored, or a batch as the model gets it, in one file.

    \b
    Example:
      streamdata preview packs/ava --out ava.html
      streamdata preview packs/ava --out batch.png --config asd_train --set seed=1
      streamdata preview packs/ava --out bad.html --config asd_train --epoch 3 --step 1207
    """
    suffix = out.rpartition(".")[2].lower()
    if suffix not in ("html", "htm", "png"):
        raise click.BadParameter("it must end in .html or .png.", param_hint="--out")
    if overrides and config is None:
        raise click.UsageError("--set changes a config, so give --config too.")
    keys = "epoch", "step", "rank", "world_size", "workers"
    given = {key: value for key in keys if (value := options.pop(key)) is not None}
    if given and config is None:
        raise click.UsageError("A step's batch depends on the config, so give --config too.")
    if ids and "step" in given:
        raise click.UsageError("--id and --step both choose what to show. Give one.")

    from streamdata import packs
    from streamdata.config import Config
    from streamdata.config.documents import split_url
    from streamdata.format.text import format_size
    from streamdata.reports.preview import choosing, page, sheet

    opened = open_packs(urls, renames, partial(packs.open, **options))
    if config is None:
        chosen = choosing.stored(opened, ids, count or _COUNT)
    else:
        count = count or (None if "step" in given else _COUNT)
        chosen = choosing.served(opened, Config.load(config, **overrides), ids, count, **given)
    data = (sheet if suffix == "png" else page).render(chosen)
    store, name = split_url(out, options["storage_options"])
    store.write_bytes(name, data)
    click.echo(f"Wrote {store.path(name)} ({format_size(len(data))}).")
