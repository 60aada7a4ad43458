"""`tools/bench`."""

import contextlib
import json
import re
import shutil
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from benchmarks import report
from benchmarks.bench import Bench, empty
from benchmarks.contender import ROOT
from benchmarks.results import Result, findings
from benchmarks.suites import HEADLINE_SUITES, SUITES
from benchmarks.tuning import tune
from streamdata import StreamDataError

_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)
_QUICK = {"rounds": 1}
_POSITIVE = click.FloatRange(0, min_open=True)


def _run(name: str, suite: Callable[[Bench], Result], bench: Bench) -> dict[str, Any]:
    print(f"{name}:", file=sys.stderr)
    began = time.monotonic()
    empty(bench.scratch)
    try:
        found = suite(bench)
    except StreamDataError as error:
        raise click.ClickException(str(error)) from None
    finally:
        shutil.rmtree(bench.scratch, ignore_errors=True)
    result: dict[str, Any] = {"machine": report.machine(), **found.to_json()}
    if bench.only:
        result["targets"] = [target for target in result["targets"] if target["measured"]]
    print("", *findings(result), sep="\n\n", end="\n\n", flush=True)
    print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return result


def _publish(kept: Path) -> None:
    files = {name: kept / f"{name}.json" for name in SUITES}
    results = {name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}
    page = ROOT / "docs/results.md"
    page.write_text(text := report.page(results, page.read_text()))
    for name in ("README.md", "docs/performance.md"):
        report.insert_headline(text, ROOT / name)
    if missing := [name for name in SUITES if name not in report.sections(text)]:
        print(f"The page lacks {', '.join(missing)}: they have not been run.", file=sys.stderr)


@click.command(
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    epilog=f"Suites: {', '.join(SUITES)}.",
)
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)), metavar="[SUITE]...")
@click.option("--quick", is_flag=True, help="Only the headline table, with one round.")
@click.option("--only", metavar="PATTERN", default="", help="A regex that picks contenders.")
@click.option("--scale", type=_POSITIVE, default=1.0, help="Multiplies the corpora's sizes.")
@click.option("--rounds", type=click.IntRange(0), default=3, help="Timed, after the warm-up.")
@click.option("--seconds", type=_POSITIVE, default=1.0, help="The least length of a round.")
@click.option("--out", type=_FOLDER, default=ROOT / "out" / "bench", help="Corpora and results.")
@click.option("--peers", type=_FOLDER, default=ROOT / ".venv-peers", help="Their environment.")
@click.option("--no-peers", is_flag=True, help="Leave out those that need that environment.")
@click.option("--publish", is_flag=True, help="Put each suite's latest results in the docs.")
@click.option("--pack", metavar="URL", help="Find the best settings for your own pack instead.")
@click.option("--config", default="asd_train", help="For --pack: a preset or a file.")
def main(
    suites: tuple[str, ...],
    quick: bool,
    out: Path,
    peers: Path,
    no_peers: bool,
    publish: bool,
    pack: str | None,
    config: str,
    **settings: Any,
) -> None:
    """Measure streamdata beside its peers and the machine's limits. By default every suite runs."""
    try:
        re.compile(settings["only"])
    except re.error as error:
        raise click.UsageError(f"--only is not a regular expression: {error}.") from None
    if sum(map(bool, [pack, quick, suites])) > 1:
        raise click.UsageError("Give only one of --pack, --quick and suites.")
    if quick:
        suites, settings = tuple(HEADLINE_SUITES), settings | _QUICK
    if publish and (pack or quick or settings["only"] or settings["scale"] != 1):
        raise click.UsageError(
            "--publish needs whole suites: drop --pack, --quick, --only and --scale."
        )
    chosen: dict[str, Callable[[Bench], Result]] = {name: SUITES[name] for name in suites or SUITES}
    if pack:
        chosen = {"tuning": partial(tune, url=pack, config=config)}

    folder, results = out / f"scale-{settings['scale']:g}", {}
    (kept := folder / "results").mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as services:
        bench = Bench(folder, peers=None if no_peers else peers, services=services, **settings)
        for name, suite in chosen.items():
            results[name] = _run(name, suite, bench)
            if not (bench.only or quick):
                (kept / f"{name}.json").write_text(json.dumps(results[name], indent=1))
    (out / "results.json").write_text(json.dumps(results, indent=1))
    (out / "results.md").write_text(text := report.page(results))
    print(report.headline(text))
    print(f"Results are in {out}.", file=sys.stderr)
    if publish:
        _publish(kept)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers are stopped
    main(prog_name="tools/bench")
