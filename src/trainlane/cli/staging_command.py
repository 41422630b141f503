"""`download-model` and `sync-dataset`, which differ only in the kind of input."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from trainlane.cli.output import json_option, log, print_json
from trainlane.configs.errors import InputError
from trainlane.configs.user_dirs import config_folder, user_path

if TYPE_CHECKING:
    from trainlane.configs.schema.cluster import Bucket
    from trainlane.configs.schema.inputs import Input, Section


def staging_command(kind: Section, summary: str) -> click.Command:
    @click.command(help=summary)
    @click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
    @click.option("--to", "target", metavar="DIR", required=True, help="The files land directly in it.")
    @click.option("--revision", metavar="REV", help="A branch, tag or commit.")
    @click.option("--include", metavar="GLOB", multiple=True, help="Take only these files. Repeatable.")
    @click.option("--exclude", metavar="GLOB", multiple=True, help="Leave these files out. Repeatable.")
    @click.option("--sha256", metavar="HEX", help="The SHA-256 that the file at a plain URL must have.")
    @click.option("--extract", is_flag=True, help="Unpack tar and zip archives.")
    @click.option("--cluster", metavar="C", help="A cluster file or name, for its `buckets`.")
    @json_option
    def command(
        sources: tuple[str, ...], target: str, cluster: str | None, as_json: bool, **keys: Any
    ) -> None:
        from trainlane.steps.staging.api import StagingContext, progress_bar, sync_to
        from trainlane.steps.staging.disk import size_text

        if not target:
            raise InputError("--to is empty; give a folder")
        spec, folder = _input(sources, keys), user_path(target)
        with progress_bar(folder.absolute().name) as progress:
            staged = sync_to(spec, kind, folder, StagingContext(folder, _buckets(cluster), log), progress)
        pin = staged.pin
        if as_json:
            outcome = {"downloaded_bytes": staged.downloaded_bytes, "reused": staged.reused}
            print_json({**pin.model_dump(), "path": str(staged.path), **outcome})
        else:
            fetched = (
                "was up to date"
                if staged.reused
                else f"is complete ({size_text(staged.downloaded_bytes)} fetched)"
            )
            click.echo(f"{staged.path} {fetched}: {pin.source} at {pin.revision}")

    return command


def _buckets(given: str | None) -> Mapping[str, Bucket]:
    # The cluster's schema is a third of these commands' start-up, so it is loaded only if there can be one.
    if not (given or os.environ.get("TRAINLANE_CLUSTER") or config_folder().is_dir()):
        return {}
    from trainlane.configs.loading.cluster_file import load_cluster

    cluster = load_cluster(given)
    return cluster.buckets if cluster else {}


def _input(sources: tuple[str, ...], keys: dict[str, Any]) -> Input:
    from trainlane.configs.parsing.validation import check
    from trainlane.configs.schema.inputs import Input

    if (scheme := sources[0].partition("://")[0]) in ("volume", "run") and "://" in sources[0]:
        raise InputError(f"{scheme}:// has a meaning only in a pipeline; give the folder's path")
    keys |= {"include": list(keys["include"]), "exclude": list(keys["exclude"])}
    spec, problems = check(Input, {"source": sources[0] if len(sources) == 1 else list(sources), **keys})
    if spec is None or problems:
        key, *_ = problems[0].path or ["source"]
        raise InputError(f"{'SOURCE' if key == 'source' else f'--{key}'}: {problems[0].message}")
    return spec
