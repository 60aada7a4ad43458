"""Results as a page, with a section for each suite, and the headline that is taken from it."""

import contextlib
import platform
import re
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from benchmarks.bench import CORES
from benchmarks.headline import ENCODED, SAME_FILES
from benchmarks.results import Row, findings, table
from benchmarks.suites import SUITES

BEGIN, END = "<!-- headline -->", "<!-- /headline -->"
_ABOUT = (
    "`tools/bench` writes this page, with a section for each of its suites. "
    "[Performance](performance.md#method) has the method."
)
_VERSIONS = ("torch", "numpy", "av", "torchcodec", "webdataset", "lhotse")


def machine() -> str:
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    packages = [f"{name} {metadata.version(name)}" for name in _VERSIONS]
    listed = "".join(path.read_text() for path in sorted(Path(__file__).parent.glob("peers*.txt")))
    pins = re.findall(r"^(megatron-energon|lerobot)\S*==(.*)", listed, re.M)
    return (
        f"{processor}, {CORES} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()} {platform.release()}, Python {platform.python_version()}; "
        + ", ".join([*packages, *map(" ".join, pins)])
    )


def sections(text: str) -> dict[str, str]:
    """A page's text for each suite."""
    return dict(re.findall(r"^## `(.*?)`\n\n(.*?)\n*(?=^## |\Z)", text, re.M | re.S))


def page(results: Mapping[str, Mapping[str, Any]], before: str = "") -> str:
    """`results` has each suite's JSON. The other suites keep their sections from `before`."""
    texts = {name: text for name, text in sections(before).items() if name in SUITES}
    for name, result in results.items():
        machine = f"<small>{result['machine']}</small>"
        texts[name] = "\n\n".join([*findings(result, verdicts=False), machine])
    names = [name for name in dict.fromkeys([*SUITES, *texts]) if name in texts]
    parts = ["# Benchmark results", _ABOUT, *(f"## `{name}`\n\n{texts[name]}" for name in names)]
    return "\n\n".join(parts) + "\n"


def _rows(text: str, title: str) -> list[Row]:
    """Those of all of a page's tables that have this title."""
    rows = []
    for found in re.findall(rf"^### {title}\n\n((?:\|.*\n)+)", text, re.M):
        names, _, *lines = (map(str.strip, line.split("|")[1:-1]) for line in found.splitlines())
        heading = list(names)
        rows += [dict(zip(heading, line, strict=True)) for line in lines]
    return rows


def headline(text: str) -> str:
    parts = [table(_rows(text, SAME_FILES))]
    if encoded := _rows(text, ENCODED):
        parts += ["Packs in our own encodings, from disk, beside the same files in place:"]
        parts += [table(encoded)]
    return "\n\n".join(parts)


def insert_headline(text: str, document: Path) -> None:
    """Replace what lies between the markers."""
    before, rest = document.read_text().split(BEGIN)
    document.write_text(f"{before}{BEGIN}\n\n{headline(text)}\n\n{END}{rest.split(END)[1]}")
