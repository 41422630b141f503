"""What `prune` and `delete` remove, as a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from trainlane.cli.output import print_table
from trainlane.steps.staging.disk import size_text


def show_removals(items: Sequence[Mapping[str, Any]], deleted: bool) -> None:
    """Only what lies on the volume has a known size."""
    if not items:
        click.echo("nothing to delete")
        return
    sizes = ["-" if each["bytes"] is None else size_text(each["bytes"]) for each in items]
    rows = ([each["what"], size, each["path"]] for each, size in zip(items, sizes, strict=True))
    print_table(["what", "size", "path"], rows)
    total = size_text(sum(each["bytes"] or 0 for each in items)) + " on the volume, and the rest" * (
        "-" in sizes
    )
    click.echo(f"deleted {total}" if deleted else f"would delete {total}; --yes goes ahead")
