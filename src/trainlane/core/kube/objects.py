"""Reading Kubernetes' objects, which are plain dicts here."""

from typing import Any

Object = dict[str, Any]


def dig(document: Any, *keys: str) -> Any:
    """Return a nested value, or None where a key is missing, as in a new object's `status`."""
    for key in keys:
        document = (document or {}).get(key)
    return document
