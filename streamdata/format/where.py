"""Filters on the index. Text is parsed into Arrow calls, and never evaluated as Python."""

import ast
import warnings
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamdata.errors import ConfigError, suggest

MAX_LENGTH = 100_000
MAX_DEPTH = 50

Where: TypeAlias = str | pc.Expression | Sequence[str]

_FUNCTIONS: dict[type, str] = {
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.And: "and_kleene",
    ast.Or: "or_kleene",
}
_ARITHMETIC: dict[type | str, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    "min": np.minimum,
    "max": np.maximum,
}
_WORDS = {"true": True, "false": False, "null": None}


def matching(table: pa.Table, where: Where) -> np.ndarray:
    """Which rows pass: a filter as text, a pyarrow expression, or a list of sample ids."""
    try:
        if isinstance(where, str):
            result = _Filter(table).evaluate(_parse(where), 0)
        elif isinstance(where, pc.Expression):
            import pyarrow.dataset

            result = pyarrow.dataset.dataset(table).to_table(columns={"keep": where})["keep"]
        else:
            result = _listed(table["sample_id"], where)
        if not (isinstance(result, pa.ChunkedArray) and result.type == pa.bool_()):
            raise ValueError("it must compare a column with a value")
    except (ValueError, TypeError, OverflowError, pa.ArrowException) as error:
        shown = repr(str(where)[:200]) if isinstance(where, str | pc.Expression) else "its list"
        cause = str(error).splitlines()[0].rstrip(".")
        raise ConfigError(f"where can't use {shown}: {cause}.") from None
    return pc.fill_null(result, False).to_numpy()


def _listed(ids: pa.ChunkedArray, wanted: Sequence[str]) -> pa.ChunkedArray:
    listed = pa.array(list(wanted), pa.string())
    unknown = listed.filter(pc.invert(pc.is_in(listed, ids)))
    if len(unknown):
        raise ValueError(
            f"{len(unknown)} of its ids are in no pack, such as {unknown[0].as_py()!r}"
        )
    return pc.is_in(ids, listed)


def _parse(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is over {MAX_LENGTH:,} characters; pass a list of ids instead")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(f"({text}\n)", mode="eval").body
    except SystemError:  # Python 3.11's parser fails if another thread used it meanwhile.
        return _parse(text)
    except (SyntaxError, MemoryError, RecursionError):
        raise ValueError("write it like dataset == 'ava' and speaking_ratio > 0.1") from None


class _Filter:
    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def evaluate(self, node: ast.expr, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"it nests deeper than {MAX_DEPTH} levels")
        depth += 1
        match node:
            case ast.Constant(value=str() | int() | float() | None):
                return node.value
            case ast.UnaryOp(ast.USub(), ast.Constant(value=int() | float() as number)):
                return -number
            case ast.Name(word) if word in _WORDS and word not in self._table.column_names:
                return _WORDS[word]
            case ast.Name(name) | ast.Call(ast.Name("col"), [ast.Constant(str(name))], []):
                if name not in self._table.column_names:
                    hint = suggest(name, self._table.column_names)
                    raise ValueError(f"there is no column {name!r}; text needs quotes. {hint}")
                return self._table[name]
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return [self.evaluate(item, depth) for item in items]
            case ast.UnaryOp(ast.Not(), operand):
                return pc.invert(self.evaluate(operand, depth))
            case ast.BoolOp(operator, operands):
                values = (self.evaluate(operand, depth) for operand in operands)
                return reduce(getattr(pc, _FUNCTIONS[type(operator)]), values)
            case ast.Compare(left, operators, rights):
                sides = [self.evaluate(side, depth) for side in (left, *rights)]
                return reduce(pc.and_kleene, map(_compare, sides, operators, sides[1:]))
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                sides = [self.evaluate(side, depth) for side in (left, right)]
                return _calculate(_ARITHMETIC[type(sign)], *sides)
            case ast.UnaryOp(ast.USub(), operand):
                return _calculate(np.negative, self.evaluate(operand, depth))
            case ast.Call(ast.Name("abs"), [operand], []):
                return _calculate(np.absolute, self.evaluate(operand, depth))
            case ast.Call(ast.Name("min" | "max" as name), [_, _, *_] as operands, []):
                values = (self.evaluate(operand, depth) for operand in operands)
                return reduce(partial(_calculate, _ARITHMETIC[name]), values)
        raise ValueError(
            "it may hold only columns, values, comparisons, in, and, or, not, arithmetic, min, max "
            "and abs"
        )


def _calculate(function: np.ufunc, *operands: Any) -> Any:
    """As Python does it. A missing cell, or a division by zero, gives a missing one."""
    values, missing = [], np.False_
    for operand in operands:
        if isinstance(operand, pa.ChunkedArray):
            missing = missing | operand.is_null().to_numpy()
            if pa.types.is_null(operand.type) or pa.types.is_boolean(operand.type):
                operand = operand.cast(pa.int64())
            is_number = pa.types.is_integer(operand.type) or pa.types.is_floating(operand.type)
            operand = operand.fill_null(1).to_numpy() if is_number else None
        if not isinstance(operand, int | float | np.ndarray):
            raise ValueError("arithmetic needs numbers, not text, lists or None")
        values.append(np.asarray(operand))
    # Floats never overflow, but only whole numbers keep the last digits of a long id.
    divides = function in (np.floor_divide, np.mod)
    is_whole = divides and all(value.dtype.kind == "i" for value in values)
    with np.errstate(all="ignore"):
        result = function(*(value.astype(np.int64 if is_whole else np.float64) for value in values))
    missing = missing | ~np.isfinite(result) | (divides and values[1] == 0)
    if result.ndim:
        return pa.chunked_array([pa.array(result, mask=missing)])
    if missing:
        raise ValueError("its arithmetic gives no finite number")
    return result.item()


def _compare(left: Any, operator: ast.cmpop, right: Any) -> Any:
    negated = isinstance(operator, ast.NotIn | ast.IsNot | ast.NotEq)
    if isinstance(operator, ast.In | ast.NotIn):
        if not (isinstance(left, pa.ChunkedArray) and isinstance(right, list)):
            raise ValueError("`in` needs a column on its left and a list on its right")
        for value in [value for value in right if value is not None][:1]:
            _compare(left[:0], ast.Eq(), value)  # is_in would cast text to numbers; == refuses.
        found = pc.is_in(left, pa.array(right, None if right else left.type))
        if None not in right:  # As with != and ==, a missing cell passes neither way.
            found = pc.if_else(pc.is_valid(left), found, None)
    elif isinstance(left, list) or isinstance(right, list):  # Arrow would pair it with the rows.
        raise ValueError("a list can only follow `in` or `not in`")
    elif left is None or right is None:
        if not isinstance(operator, ast.Is | ast.IsNot | ast.Eq | ast.NotEq):
            raise ValueError("None has no order; use `is None` or `is not None`")
        found = pc.is_null(right if left is None else left)
    elif type(operator) in _FUNCTIONS:
        try:
            return getattr(pc, _FUNCTIONS[type(operator)])(left, right)
        except pa.ArrowNotImplementedError:
            raise ValueError("it compares text with a number; check the quotes") from None
    else:
        raise ValueError("`is` works only with None; use ==")
    return pc.invert(found) if negated else found
