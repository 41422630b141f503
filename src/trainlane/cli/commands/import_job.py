import sys
from dataclasses import asdict
from pathlib import Path

import click

from trainlane.cli.output import json_option, log, print_json


@click.command("import")
@click.argument("manifest", metavar="JOB.yaml", type=click.Path(path_type=Path))
@json_option
def command(manifest: Path, as_json: bool) -> None:
    """Print a pipeline file for a job manifest.

    It takes a Pod, Job, JobSet, PyTorchJob, PaddleJob, MPIJob, TrainJob, AscendJob or Volcano Job.
    The output's first comments name what belongs in the cluster file, and what did not carry over.
    """
    from trainlane.client.importer.translate import import_job

    imported = import_job(manifest)
    if as_json:
        return print_json(asdict(imported))
    click.echo(imported.as_yaml().encode(), nl=False)  # UTF-8 whatever the locale, as the loader wants
    if not sys.stdout.isatty():
        for note in imported.notes:
            log(f"note: {note}")
    return None
