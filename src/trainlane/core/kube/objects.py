"""Reading Kubernetes' objects, which are plain dicts here."""

import re
from typing import Any

Object = dict[str, Any]


def dig(document: Any, *keys: str) -> Any:
    """Return a nested value, or None where a key is missing, as in a new object's `status`."""
    for key in keys:
        document = (document or {}).get(key)
    return document


def holds(found: Any, wanted: Any) -> bool:
    """Return whether a stored object has all that was sent.

    The API server adds defaults, and drops empty values.
    """
    if isinstance(wanted, dict) and isinstance(found, dict):
        return all(holds(found.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(found, list):
        return len(found) == len(wanted) and all(map(holds, found, wanted))
    return bool(found == wanted or (found is None and not wanted))


def own_message(message: str) -> str:
    """Return a node's message without what Argo puts before a container's termination message."""
    return re.sub(r"^(main: )?Error \(exit code \d+\): ", "", message)
