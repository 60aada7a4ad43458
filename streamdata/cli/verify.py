"""`streamdata verify`."""

import sys
from typing import Any

import click

from streamdata.cli.options import open_options


@click.command()
@click.argument("pack")
@click.option("--repair", is_flag=True, help="Rebuild damaged files from the rest of the pack.")
@open_options
def verify(pack: str, repair: bool, **options: Any) -> None:
    """Check every byte of a pack, and name each damaged sample. Exits with 1 if there is damage.

    \b
    Example:
      streamdata verify s3://bucket/ava --repair
    """
    from streamdata.format.text import format_size
    from streamdata.packs.integrity import repairing, verifying

    findings = (repairing.repair if repair else verifying.verify)(pack, progress=True, **options)
    for name in findings.repaired:
        click.echo(f"Rebuilt {name}.")
    for damage in findings.damage:
        click.echo(f"{damage.file} {damage.cause}.")
        for sample_id in damage.samples:
            click.echo(f"  sample {sample_id!r}")
    if findings.unchecked:
        click.echo(f"{findings.unchecked}: not every byte of them was checked.")
    if not findings.damage:
        click.echo(
            f"No damage found in {findings.samples:,} samples "
            f"({findings.files:,} files, {format_size(findings.size)})."
        )
        return
    files = {damage.file for damage in findings.damage}
    samples = {sample_id for damage in findings.damage for sample_id in damage.samples}
    advice = "Restore them from a copy." if repair else "Try --repair, or restore them from a copy."
    click.echo(f"Damaged files: {len(files):,}, with {len(samples):,} damaged samples. {advice}")
    sys.exit(1)
