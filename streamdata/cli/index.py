"""`streamdata index`."""

from typing import Any

import click

from streamdata.cli.options import overwrite_option, storage_option


@click.command()
@click.argument("urls", metavar="URL...", nargs=-1, required=True)
@click.option("--out", required=True, metavar="PACK", help="Where the pack's index is written.")
@click.option(
    "--fps", type=float, help="Take .npy members whose first axes agree as frames at this rate."
)
@overwrite_option
@storage_option
def index(urls: tuple[str, ...], out: str, **options: Any) -> None:
    """Make a pack of existing WebDataset tars, without copying them.

    \b
    Example:
      streamdata index 's3://bucket/train-{000..127}.tar' --out packs/train
    """
    from streamdata.packs.jobs.tars.indexing import index_tars

    manifest, suffixes, skipped = index_tars(urls, out, progress=True, **options)
    click.echo(f"Indexed {manifest.samples:,} samples in {len(manifest.external_files):,} tars.")
    for name, field in manifest.pack_schema.items():
        click.echo(f"  {name}: {field!r}, from {'*.' + suffixes[name]!r}")
    if skipped:
        click.echo(f"Left out {skipped:,} members that are no samples, such as READMEs and links.")
    if manifest.external_root != ".":
        click.echo("The tars lie outside the pack, so open it with allow_external=True.")
