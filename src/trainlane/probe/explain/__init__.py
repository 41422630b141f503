"""What runs in the ranks of a job that is explained or traced. Any other job never imports it."""

import json
import os

from .. import layout


def attempt_folder(name: str = layout.EXPLAIN_FOLDER) -> str:
    """Make a folder in the attempt's own, which also holds this code, and return its path."""
    attempt = os.path.abspath(__file__).rpartition(f"/{layout.FOLDER}/{layout.CODE}/")[0]
    if not attempt:
        raise FileNotFoundError("the probe does not run from an attempt's folder")
    os.makedirs(f"{attempt}/{name}", exist_ok=True)
    return f"{attempt}/{name}"


def write_json(path: str, document: object) -> None:
    """Replace a file in one step, since the launcher reads it meanwhile."""
    with open(path + ".tmp", "w", encoding="ascii") as file:
        file.write(json.dumps(document, separators=(",", ":")))
    os.replace(path + ".tmp", path)
