from pathlib import Path

import click

from trainlane.analysis.diagnosis.api import Diagnosis, diagnose_logs
from trainlane.cli.log_arguments import logs_argument
from trainlane.cli.output import json_option, print_json


@click.command()
@logs_argument
@click.option(
    "--signatures",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="More signatures, as YAML.",
)
@json_option
def command(logs: list[Path], signatures: tuple[Path, ...], as_json: bool) -> None:
    """Find why a job failed, from the logs of all its nodes: plain or gzip; - is standard input."""
    diagnosis = diagnose_logs(logs, signatures)
    if as_json:
        print_json(diagnosis.to_dict())
    elif diagnosis.cause or diagnosis.error:
        _print(diagnosis)
    else:
        click.echo("The logs show no failure.")


def _print(diagnosis: Diagnosis) -> None:
    rows = {
        "cause": diagnosis.cause or "none known",
        "node": diagnosis.node,
        "evidence": diagnosis.evidence or diagnosis.error,
        "retry": "can help" if diagnosis.retryable else "will not help",
        "advice": diagnosis.advice,
    }
    for name, value in rows.items():
        click.echo(f"{name:8}  {value}")
    if diagnosis.traceback:
        click.echo(f"\n{diagnosis.traceback}")
