"""`streamdata plan`."""

from functools import partial
from typing import Any

import click

from streamdata.cli.named_packs import open_packs, rename_option
from streamdata.cli.options import open_options, set_option


@click.command()
@click.argument("packs", metavar="[NAME=]PACK...", nargs=-1, required=True)
@click.option("--config", metavar="CONFIG", required=True, help="A preset's name, or a file.")
@set_option
@click.option(
    "--world-size", type=click.IntRange(min=1), metavar="N", default=1, help="Ranks.  [default: 1]"
)
@click.option(
    "--workers",
    type=click.IntRange(min=0),
    metavar="N",
    default=0,
    help="The num_workers of each rank's loader.  [default: 0]",
)
@click.option("--json", "as_json", is_flag=True, help="Print the facts as JSON, for scripts.")
@rename_option
@open_options
def plan(
    packs: tuple[str, ...],
    config: str,
    overrides: dict[str, Any],
    as_json: bool,
    world_size: int,
    workers: int,
    renames: tuple[str, ...],
    **options: Any,
) -> None:
    """Show an epoch's steps, losses, memory and cost on S3. No shard is read.

    \b
    Example:
      streamdata plan packs/ava packs/wasd --config asd_train --world-size 8 --set window=100
    """
    import json

    from streamdata.config import Config
    from streamdata.reports.epoch_report import as_on_s3, describe, render

    settings = Config.load(config, **overrides)
    opened = open_packs(packs, renames, partial(as_on_s3, **options))
    facts = describe(opened, settings, world_size=world_size, workers=workers)
    click.echo(json.dumps(facts, indent=1) if as_json else render(facts))
