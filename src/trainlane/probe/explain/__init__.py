"""What runs in the ranks of a job that is explained or traced. Any other job never imports it."""

import os

from .. import layout


def attempt_folder(name: str = layout.EXPLAIN_FOLDER) -> str:
    """Make a folder in the attempt's own, which also holds this code, and return its path."""
    attempt = os.path.abspath(__file__).rpartition(f"/{layout.FOLDER}/{layout.CODE}/")[0]
    if not attempt:
        raise FileNotFoundError("the probe does not run from an attempt's folder")
    os.makedirs(f"{attempt}/{name}", exist_ok=True)
    return f"{attempt}/{name}"
