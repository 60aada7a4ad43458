"""`streamdata convert`."""

import contextlib
from typing import Any

import click

from streamdata.cli import options


@click.command()
@click.argument("source")
@click.argument("out")
@click.option(
    "--to",
    type=click.Choice(["memmap", "tar", "both", "muvap"]),
    help="The layout to write. muvap is the muvap-asd-mmap format, version 4.  "
    "[default: the source's]",
)
@options.codec_option
@click.option("--where", metavar="EXPR", help="Keep only the samples that pass this filter.")
@click.option("--shuffle", is_flag=True, help="Store the samples in a random order.")
@click.option("--seed", default=0, show_default=True, help="Decides the order of --shuffle.")
@click.option("--size", metavar="PIXELS", help="Resize to this shorter side, or to WIDTHxHEIGHT.")
@click.option("--fps", type=float, help="Take frames at this rate. For tars: as in `index`.")
@click.option("--sample-rate", type=int, help="Resample sound to this.")
@options.shard_size_option
@options.worker_options
@options.skip_bad_option
@options.overwrite_option
@options.open_options
def convert(
    source: str, out: str, fps: float | None, allow_external: bool, **settings: Any
) -> None:
    """Copy a pack, or part of it, to another layout, codec, size or place. A stopped run resumes.

    SOURCE may also be WebDataset tars, compressed or not, as a name or a brace pattern.

    \b
    Example:
      streamdata convert packs/ava s3://bucket/ava --to tar
      streamdata convert packs/ava packs/long --to memmap --where "source_duration > 4"
      streamdata convert packs/ava packs/small --codec faces=h264 --codec audio=flac
      streamdata convert packs/k400 packs/k400-256 --size 256 --fps 15 --allow-external
      streamdata convert s3://bucket/speech s3://bucket/speech-mixed --shuffle
      streamdata convert 'train-{00..15}.tgz' packs/train --to tar
    """
    from streamdata import packs
    from streamdata.packs.jobs.tars.unzipping import names_tars, passing_pack

    reading = {"storage_options": settings["storage_options"]}
    opened: contextlib.AbstractContextManager[packs.Pack]
    if names_tars(source):
        opened = passing_pack(source, out, fps=fps, progress=True, **reading)
    else:
        settings["fps"] = fps
        opened = contextlib.nullcontext(
            packs.open(source, allow_external=allow_external, **reading)
        )
    with opened as pack:
        click.echo(packs.convert(pack, out, **settings))
