from dataclasses import asdict
from pathlib import Path, PurePosixPath

import click

from trainlane.cli.output import json_option, log, print_json
from trainlane.cli.run_argument import run_argument
from trainlane.client.runs.copy import copy_files
from trainlane.client.runs.protocol import Runs
from trainlane.configs.errors import WorkError
from trainlane.steps.staging.disk import size_text


@click.command()
@run_argument
@click.argument("path", metavar="JOB/output/PATH")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--point", metavar="ID", help="The point of a sweep.")
@json_option
def command(runs: Runs, run: str, path: str, folder: Path, point: str | None, as_json: bool) -> None:
    """Copy a file or folder of a job's output or checkpoints into DIR, verified.

    The same command again fetches only what is missing. On a cluster it starts a pod that mounts the volume,
    and needs a kubeconfig with the right pods/exec.
    """
    copied = copy_files(runs, run, point, path, folder, log)
    target = folder / PurePosixPath(path).name
    if as_json:
        print_json({"path": str(target), **asdict(copied)})
    else:
        files = f"{copied.files} file{'' if copied.files == 1 else 's'}"
        click.echo(
            f"{target}: {files}, {size_text(copied.bytes)} ({size_text(copied.fetched_bytes)} fetched)"
        )
    if copied.problems:
        raise WorkError("\n  ".join(["these were not copied:", *copied.problems]))
