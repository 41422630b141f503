import shlex
import tempfile
from pathlib import Path

import click

from trainlane.cli.output import json_option, log, print_json
from trainlane.cli.run_argument import run_argument
from trainlane.client.runs.find import find_one_running_job
from trainlane.client.runs.logs import Selection
from trainlane.client.runs.protocol import Runs
from trainlane.configs.errors import WorkError
from trainlane.probe import layout
from trainlane.steps.train.job_traces import TraceRequest
from trainlane.steps.volume_files import JobPath

_MOST_STEPS = 100  # the ranks hold a trace in memory, and one step of a large model can take a gigabyte


@click.command()
@click.option(
    "--steps",
    type=click.IntRange(1, _MOST_STEPS),
    default=layout.TRACED_STEPS,
    show_default=True,
    metavar="N",
    help="How many steps to trace.",
)
@click.option(
    "--rank",
    "ranks",
    type=click.IntRange(0),
    multiple=True,
    metavar="R",
    help="Trace this rank, not rank 0. Repeatable.",
)
@click.option(
    "-o",
    "--output",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path(),
    metavar="DIR",
    help="The folder for the files; this one by default.",
)
@click.option("--point", help="The point of a sweep.")
@click.option("--job", help="The job, if several are running.")
@run_argument
@json_option
def command(
    runs: Runs,
    run: str,
    steps: int,
    ranks: tuple[int, ...],
    folder: Path,
    point: str | None,
    job: str | None,
    as_json: bool,
) -> None:
    """Profile the next steps of a running PyTorch job, and fetch files that Perfetto opens.

    The job may stay slower afterwards. On a cluster this needs a kubeconfig with the right pods/exec.
    """
    running = find_one_running_job(runs, run, Selection(point, job))
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".trainlane-") as arriving:
        log(
            "warning: a job can stay slower after a trace, on CUDA by 10 to 20%, so its speed will be "
            "measured only on the steps before this one"
        )
        traces = running.trace(TraceRequest(steps=steps, ranks=sorted({*ranks} or {0})))
        for note in traces.notes:
            log(f"warning: {note}")
        # Points share the folder of a `once` job, which is not named after any of them.
        own = None if str(running.point).startswith("once-") else running.point
        copied = runs.copy(JobPath(run=run, point=own, path=traces.path), Path(arriving), log)
        files = [each.replace(folder / each.name) for each in sorted(Path(arriving).glob("*/*.json.gz"))]
    if copied.problems:
        raise WorkError(f"{'; '.join(copied.problems)}; try: trainlane cp {run} {traces.path} {folder}")
    if as_json:
        print_json({"files": [*map(str, files)], "notes": traces.notes})
        return
    click.echo("\n".join(map(str, files)))
    log(f"Open it at https://ui.perfetto.dev, or: trainlane explain {shlex.quote(str(files[0]))}")
