from concurrent.futures import ThreadPoolExecutor
from typing import Any

import click

from trainlane.analysis.probe.hang import explain_hang
from trainlane.analysis.probe.stacks import JobStacks, find_ranks, format_stacks, group_equal
from trainlane.cli.output import json_option, print_json, print_styled
from trainlane.cli.run_argument import run_argument
from trainlane.client.runs.find import find_running_jobs
from trainlane.client.runs.logs import Selection
from trainlane.client.runs.protocol import Runs
from trainlane.configs.errors import WorkError

_JOBS_AT_ONCE = 8


@click.command()
@click.option("--point", help="Only this point of the sweep.")
@click.option("--job", help="Only this job.")
@run_argument
@json_option
def command(runs: Runs, run: str, point: str | None, job: str | None, as_json: bool) -> None:
    """Show where each rank of RUN is now, with equal stacks grouped. The job runs on.

    On a cluster this needs a kubeconfig with the right pods/exec.
    """
    with ThreadPoolExecutor(_JOBS_AT_ONCE) as pool:
        jobs = list(pool.map(lambda each: each.stacks(), find_running_jobs(runs, run, Selection(point, job))))
    if not any(each.nodes for each in jobs):
        raise WorkError(
            "no node answers: the job has not started, has `probe: false`, "
            "or has no Python 3.8 or later in its image"
        )
    if as_json:
        print_json({"jobs": [_document(each) for each in jobs]})
        return
    for number, each in enumerate(jobs):
        print_styled(("\n" if number else "") + f"{each.point}/{each.job}", bold=True)
        click.echo(format_stacks(each.nodes) or "no node answers")
        # Ranks answer at slightly different moments, so this holds only for a job that stands still.
        if summary := _summary(each):
            click.echo(f"\nIf it hangs: {summary}")


def _summary(job: JobStacks) -> str | None:
    finding = explain_hang(job.nodes)
    return finding.message if finding else None


def _document(job: JobStacks) -> dict[str, Any]:
    groups = [
        {
            "ranks": [
                {"rank": r.number, "node": r.node, "host": r.host, "pid": r.process.pid} for r in group
            ],
            "threads": [[frame._asdict() for frame in stack] for stack in group[0].process.threads],
        }
        for group in group_equal(find_ranks(job.nodes))
    ]
    silent = [node.node for node in job.nodes if not node.answered]
    return {
        "point": job.point,
        "job": job.job,
        "summary": _summary(job),
        "groups": groups,
        "silent_nodes": silent,
    }
