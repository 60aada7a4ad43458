"""`streamdata pack`, run as a user would, but in this process."""

import json

import numpy as np
from click.testing import CliRunner

from streamdata import packs
from streamdata.cli import main


def run(*arguments):
    return CliRunner().invoke(main, ["pack", *map(str, arguments)], catch_exceptions=False)


def packed(kind, source, out, *options):
    result = run(kind, source, out, *options)
    assert result.exit_code == 0, result.output
    return packs.open(out, allow_external="--in-place" in options)


def refusal(*arguments):
    result = run(*arguments)
    assert result.exit_code == 1, result.output
    return result.output


def rows(pack):
    """The index, by id."""
    return {row["sample_id"]: row for row in pack.index.to_pylist()}


def skipped(folder):
    """The reasons in a local pack's report."""
    (report,) = folder.glob("*.jsonl")
    return [json.loads(line)["reason"] for line in report.read_text().splitlines()]


def assert_same(pack, other):
    assert pack.index.equals(other.index)
    for position in range(len(pack)):
        np.testing.assert_equal(dict(pack[position]), dict(other[position]))
