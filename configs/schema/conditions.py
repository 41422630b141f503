"""The conditions of `tune.where`: integer arithmetic and comparisons. They are parsed, and never run."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import pairwise

_LONGEST = 200
_BINARY: dict[type[ast.AST], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,  # as in the $((…)) of the job's command
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_PARTS = (*_BINARY, ast.BinOp, ast.Compare, ast.BoolOp, ast.And, ast.Or, ast.Name, ast.Load)
_ADVICE = "use names, whole numbers, + - * / %, comparisons, `and` and `or`, as in GBS % MBS == 0"


def check_condition(text: str) -> str:
    _parsed(text)
    return text


def names_in(condition: str) -> set[str]:
    return {node.id for node in ast.walk(_parsed(condition)) if isinstance(node, ast.Name)}


def holds(condition: str, variables: Mapping[str, str]) -> bool:
    """Return whether the variables, which must be whole numbers, meet it. Dividing by zero does not."""
    try:
        return bool(_value(_parsed(condition), variables))
    except ZeroDivisionError:
        return False


@lru_cache(256)
def _parsed(text: str) -> ast.expr:
    if len(text) > _LONGEST:
        raise ValueError(f"is longer than {_LONGEST} characters; write it as several conditions")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        tree = None
    if not isinstance(tree, ast.Compare | ast.BoolOp) or not all(map(_is_allowed, ast.walk(tree))):
        raise ValueError(f"{text!r} is not a condition: {_ADVICE}")
    return tree


def _is_allowed(node: ast.AST) -> bool:
    return type(node.value) is int if isinstance(node, ast.Constant) else isinstance(node, _PARTS)


def _value(node: ast.expr, variables: Mapping[str, str]) -> int:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(id=name):
            return int(variables[name])
        case ast.BinOp(left=left, op=sign, right=right):
            return _BINARY[type(sign)](_value(left, variables), _value(right, variables))
        case ast.Compare(left=left, ops=signs, comparators=others):
            pairs = pairwise(_value(each, variables) for each in (left, *others))
            return all(_BINARY[type(sign)](*pair) for sign, pair in zip(signs, pairs, strict=True))
        case ast.BoolOp(op=sign, values=parts):
            return (all if isinstance(sign, ast.And) else any)(_value(each, variables) for each in parts)
    raise AssertionError(node)
