"""The product's version, which is also the default tag of the steps' image."""

import re

VERSION = "0.2.0"


def is_older(version: str, other: str) -> bool:
    """Compare two versions or image tags by their numbers. One that has none is neither older nor newer."""
    first, second = (re.match(r"v?(\d{1,9})\.(\d{1,9})\.(\d{1,9})", each) for each in (version, other))
    return bool(first and second and [*map(int, first.groups())] < [*map(int, second.groups())])
