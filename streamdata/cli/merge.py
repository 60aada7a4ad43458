"""`streamdata merge`."""

from typing import Any

import click

from streamdata.cli import options


@click.command()
@click.argument("sources", metavar="PACK...", nargs=-1, required=True)
@click.option("--out", required=True, metavar="PACK", help="Where the joined pack is written.")
@options.overwrite_option
@options.storage_option
def merge(sources: tuple[str, ...], out: str, **settings: Any) -> None:
    """Join packs of one schema by copying their shards.

    \b
    Example:
      streamdata merge packs/ava packs/wasd --out s3://bucket/faces
    """
    from streamdata import packs

    click.echo(packs.merge(sources, out, **settings))
