"""`tools/bench`."""

import contextlib
import json
import sys
import time
from pathlib import Path

import click

from benchmarks.bench import Bench
from benchmarks.contender import ROOT
from benchmarks.results import findings, table
from benchmarks.suites import SUITES

_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option("--only", default="")
@click.option("--scale", default=1.0)
@click.option("--rounds", default=3)
@click.option("--seconds", default=1.5)
@click.option("--out", type=_FOLDER, default=ROOT / "out" / "bench")
def main(
    suites: tuple[str, ...], only: str, scale: float, rounds: int, seconds: float, out: Path
) -> None:
    with contextlib.ExitStack() as services:
        folder = out / f"scale-{scale:g}"
        bench = Bench(folder, scale, rounds, seconds, only, ROOT / ".venv-peers", services)
        for name in suites or SUITES:
            began = time.monotonic()
            result = SUITES[name](bench).to_json()
            print(*findings(result), table(result["targets"]), sep="\n\n", end="\n\n", flush=True)
            print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
            (folder / f"{name}.json").write_text(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
