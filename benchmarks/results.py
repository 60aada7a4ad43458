"""What a suite found, as data for JSON and as Markdown."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from benchmarks.race import Race, Score

MB = 1e6
Row = dict[str, Any]


@dataclass
class Result:
    tables: dict[str, list[Row]] = field(default_factory=dict)
    targets: list[Row] = field(default_factory=list)
    not_run: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, title: str, race: Race, rows: Sequence[Row]) -> None:
        self.not_run |= race.failures
        for row in rows:  # NaN, from a contender that did not run, is not JSON.
            known = {key: value for key, value in row.items() if value == value}
            self.tables.setdefault(title, []).append(known)

    def at_least(
        self, case: str, value: float, bound: float, unit: str = "x", *, in_table: bool = False
    ) -> None:
        """If the value stands `in_table` already, the docs don't repeat it."""
        wanted = f"at least {_with_unit(bound, unit)}"
        self._target(case, value, wanted, unit, value >= bound, in_table)

    def at_most(
        self, case: str, value: float, bound: float, unit: str = "x", *, in_table: bool = False
    ) -> None:
        wanted = f"at most {_with_unit(bound, unit)}"
        self._target(case, value, wanted, unit, value <= bound, in_table)

    def _target(
        self, case: str, value: float, wanted: str, unit: str, met: bool, in_table: bool
    ) -> None:
        verdict = "not run" if math.isnan(value) else "met" if met else "**missed**"
        measured = None if math.isnan(value) else _with_unit(value, unit)
        row = {"case": case, "target": wanted, "measured": measured, "verdict": verdict}
        self.targets.append(row | {"in_table": in_table})

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def _with_unit(value: float, unit: str) -> str:
    return f"{value:.0%}" if unit == "%" else f"{_cell(value)} {unit}".strip()


def speed_row(name: str, score: Score, unit: str = "frame") -> Row:
    return rate_row(name, score, f"{unit}s/s") | {
        "first batch, s": score.warm_up.first,
        f"CPU, µs/{unit}": score.cpu * 1e6,
        "memory, MB": score.memory / MB,
    }


def rate_row(name: str, score: Score, heading: str, per: float = 1) -> Row:
    setting = ", ".join(f"{key}={value}" for key, value in score.variant.items())
    return {
        "contender": name,
        "best setting": setting or None,
        heading: score.rate / per,
        "range": [min(score.rates) / per, max(score.rates) / per],
    }


def speed_rows(race: Race, unit: str = "frame") -> list[Row]:
    return [speed_row(name, score, unit) for name, score in race.scores.items()]


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return " to ".join(map(_cell, value))
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else str(value).replace("|", "\\|")


def table(rows: Sequence[Row]) -> str:
    """Markdown that is aligned, so that it reads well in a terminal too."""
    columns = []
    for name in dict.fromkeys(name for row in rows for name in row):
        if any(cells := [_cell(row.get(name)) for row in rows]):
            width = max(map(len, [name, *cells]))
            if any(isinstance(row.get(name), str) for row in rows):
                columns.append([text.ljust(width) for text in (name, "-" * width, *cells)])
            else:
                rule = "-" * (width - 1) + ":"
                columns.append([text.rjust(width) for text in (name, rule, *cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))


def findings(result: Mapping[str, Any], verdicts: bool = True) -> list[str]:
    """The paragraphs for a result's JSON. Without `verdicts`, a target gives only its figure."""
    parts = [f"### {title}\n\n{table(rows)}" for title, rows in result["tables"].items()]
    if verdicts:
        rows = [row | {"in_table": None} for row in result["targets"]]
    else:
        rows = [
            {"case": row["case"], "measured": row["measured"] or row["verdict"]}
            for row in result["targets"]
            if not row["in_table"]
        ]
    targets = [table(rows)] if rows else []
    excuses = [f"Not run: {name} ({why})." for name, why in result["not_run"].items()]
    return [*parts, *targets, *result["notes"], *excuses]
