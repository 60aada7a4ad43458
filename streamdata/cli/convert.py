"""`streamdata convert`."""

import warnings
from typing import Any

import click

from streamdata.cli import options


@click.command()
@click.argument("source")
@click.argument("out")
@click.option(
    "--to",
    required=True,
    type=click.Choice(["memmap", "tar", "both", "muvap"]),
    help="The layout to write. muvap is the muvap-asd-mmap format, version 4.",
)
@click.option("--where", metavar="EXPR", help="Keep only the samples that pass this filter.")
@options.shard_size_option
@options.worker_options
@options.skip_bad_option
@options.overwrite_option
@options.open_options
def convert(source: str, out: str, allow_external: bool, **settings: Any) -> None:
    """Copy a pack, or part of it, to another layout or place. A stopped run resumes.

    \b
    Example:
      streamdata convert packs/ava s3://bucket/ava --to tar
      streamdata convert packs/ava packs/long --to memmap --where "source_duration > 4"
    """
    from streamdata import packs

    pack = packs.open(
        source, storage_options=settings["storage_options"], allow_external=allow_external
    )
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
        click.echo(packs.convert(pack, out, **settings))
