"""Results as a page, a headline table and a chart."""

import contextlib
import platform
import re
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
from matplotlib.figure import Figure

from benchmarks.bench import CORES
from benchmarks.results import Row, findings, table
from benchmarks.suites.recipes import HEADLINE, OURS, PLACES, RECODED

Results = Mapping[str, Mapping[str, Any]]  # each suite's JSON
BEGIN, END = "<!-- headline -->", "<!-- /headline -->"
_ABOUT = (
    "`tools/bench` writes this page. [Performance](performance.md#method) has the method. "
    "Where a pack is `h264` or raw and the other loader reads MP4 files, the encodings differ, "
    "and much of the gain comes from that."
)
_VERSIONS = ("torch", "numpy", "av", "torchcodec", "webdataset", "lhotse")
_OUR_COLOUR, _PEER_COLOUR = "#1f6fb2", "#d9822b"


def machine() -> str:
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    packages = [f"{name} {metadata.version(name)}" for name in _VERSIONS]
    listed = "".join(path.read_text() for path in sorted(Path(__file__).parent.glob("peers*.txt")))
    pins = re.findall(r"^(litdata|mosaicml-streaming|lerobot)\S*==(.*)", listed, re.M)
    return (
        f"{processor}, {CORES} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()} {platform.release()}, Python {platform.python_version()}; "
        + ", ".join([*packages, *map(" ".join, pins)])
    )


def page(results: Results) -> str:
    machines = dict.fromkeys(result["machine"] for result in results.values())
    targets = [target for result in results.values() for target in result["targets"]]
    parts = ["# Benchmark results", _ABOUT, *(f"Measured on {text}." for text in machines)]
    if targets:
        met = sum(target["verdict"] == "met" for target in targets)
        parts += ["## Targets", f"{met} of {len(targets)} are met.", table(targets)]
    return "\n\n".join([*parts, *(part for one in results.values() for part in findings(one))])


def _by_task(results: Results) -> dict[str, list[Row]]:
    """The headline's rows. The last of each task is the loader that ours is compared with."""
    tasks: dict[str, list[Row]] = {}
    for row in results.get("recipes", {}).get("tables", {}).get(HEADLINE, []):
        tasks.setdefault(f"{row['task']}, {row['unit']}", []).append(row)
    return tasks


def _rounded(number: float) -> str:
    """To two digits, since runs differ by more than the third."""
    return f"{float(f'{number:.2g}'):,g}" if number < 1e5 else f"{round(number, -4):,.0f}"


def headline(results: Results) -> str:
    rows = []
    for task, entries in _by_task(results).items():
        for entry in entries:
            row = {"task": task if entry is entries[0] else "", "loader": entry["loader"]}
            compared = entry is not entries[-1] and entry["task"] not in RECODED
            for place in PLACES:
                row[place] = _rounded(entry[place]) if place in entry else ""
                if compared and place in entry and place in entries[-1]:
                    row[place] += f" (**{entry[place] / entries[-1][place]:.1f} x**)"
            rows.append(row | {"stored, MB": _rounded(entry["stored, MB"])})
    return table(rows)


def insert_headline(results: Results, document: Path) -> None:
    """Replace what lies between the markers."""
    before, rest = document.read_text().split(BEGIN)
    document.write_text(f"{before}{BEGIN}\n\n{headline(results)}\n\n{END}{rest.split(END)[1]}")


def draw(results: Results, path: Path) -> None:
    """The headline's tasks in which both loaders read the same encoding, if any was measured."""
    tasks = {
        name: rows for name, rows in _by_task(results).items() if rows[0]["task"] not in RECODED
    }
    if not tasks:
        return
    heights = [len(entries) for entries in tasks.values()]
    figure = Figure((10, 0.3 * sum(heights) + 0.55 * len(tasks)), layout="constrained")
    grid = figure.subplots(len(tasks), 2, squeeze=False, height_ratios=heights, sharex="row")
    for pair, (task, entries) in zip(grid, tasks.items(), strict=True):
        names = [entry["loader"] for entry in entries]
        colours = [_OUR_COLOUR if name.startswith(OURS) else _PEER_COLOUR for name in names]
        for axes, place in zip(pair, PLACES, strict=True):
            rates = [entry.get(place, 0) for entry in entries]
            bars = axes.barh(names, rates, color=colours)
            labels = [_rounded(rate) if rate else "not run" for rate in rates]
            axes.bar_label(bars, labels, padding=3, fontsize=8)
            axes.set_title(f"{task}, from {place}", loc="left", fontsize=9, fontweight="bold")
            axes.tick_params(labelsize=8, labelleft=place == PLACES[0], left=False)
            axes.xaxis.set_visible(False)
            axes.invert_yaxis()
            axes.margins(x=0.15)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
