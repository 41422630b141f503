from dataclasses import asdict
from pathlib import Path, PurePosixPath

import click

from trainlane.analysis.runs.formatting import counted
from trainlane.cli.output import json_option, log, print_json
from trainlane.cli.run_argument import run_argument
from trainlane.client.runs.protocol import Runs
from trainlane.configs.errors import WorkError
from trainlane.steps.staging.disk import size_text
from trainlane.steps.volume_files import JobPath


@click.command()
@run_argument
@click.argument("path", metavar="JOB/output/PATH")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--point", metavar="ID", help="The point of a sweep.")
@json_option
def command(runs: Runs, run: str, path: str, folder: Path, point: str | None, as_json: bool) -> None:
    """Copy a file or folder of a job's output, checkpoints or traces into DIR, verified.

    The same command again fetches only what is missing. On a cluster it starts a pod that mounts the volume,
    and needs a kubeconfig with the right pods/exec.
    """
    copied = runs.copy(JobPath(run=run, point=point, path=path), folder, log)
    target = folder / PurePosixPath(path).name
    if as_json:
        print_json({"path": str(target), **asdict(copied)})
    else:
        sizes = f"{size_text(copied.bytes)} ({size_text(copied.fetched_bytes)} fetched)"
        click.echo(f"{target}: {counted(copied.files, 'file')}, {sizes}")
    if copied.problems:
        raise WorkError("\n  ".join(["these were not copied:", *copied.problems]))
