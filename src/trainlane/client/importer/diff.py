"""Comparing parts of pod templates."""

from collections.abc import Iterator
from typing import Any

from trainlane.configs.merge import list_key
from trainlane.configs.schema.fields import to_text


def without(given: Any, supplied: Any) -> Any:
    """Return what must be merged over `supplied` to get `given`, or None if nothing."""
    if isinstance(given, dict) and isinstance(supplied, dict):
        rest = {
            key: without(value, supplied[key]) if key in supplied else value for key, value in given.items()
        }
        return {key: value for key, value in rest.items() if value is not None} or None
    if key := list_key(given, supplied):
        by_key = {item[key]: item for item in supplied}
        rests = ((item[key], without(item, by_key.get(item[key]))) for item in given)
        return [{key: name, **rest} for name, rest in rests if rest] or None
    return None if to_text(given) == to_text(supplied) else given


def differences(one: Any, other: Any, path: str = "") -> Iterator[str]:
    """Yield the dotted paths at which two values differ."""
    if key := list_key(one, other):
        one, other = ({item[key]: item for item in items} for items in (one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        for name in one | other:
            yield from differences(one.get(name), other.get(name), f"{path}.{name}".lstrip("."))
    elif to_text(one) != to_text(other):
        yield path


def filled(tree: dict[str, Any]) -> dict[str, Any]:
    """Return a mapping without its empty values."""
    return {key: value for key, value in tree.items() if value not in (None, {}, [])}
