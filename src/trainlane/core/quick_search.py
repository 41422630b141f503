"""Tells at gigabytes a second whether a text may hold something, so that few texts need a closer look."""

from collections.abc import Callable
from functools import lru_cache

from pydantic_core import SchemaValidator, core_schema


@lru_cache(maxsize=256)
def quick_search(pattern: str) -> Callable[[str], bool]:
    """Return a test for a pattern in Rust's syntax. `re` tries each alternative at each character."""
    return SchemaValidator(
        core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")
    ).isinstance_python
