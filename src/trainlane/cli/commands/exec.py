import click

from trainlane.cli.run_argument import run_argument
from trainlane.client.runs.find import find_one_running_job
from trainlane.client.runs.logs import Selection
from trainlane.client.runs.protocol import Runs


@click.command()
@run_argument
@click.argument("words", metavar="[-- COMMAND]", nargs=-1)
@click.option("--job", metavar="NAME", help="The job, if several are running.")
@click.option("--point", metavar="ID", help="The point of a sweep, if several are running.")
@click.option(
    "--node", type=click.IntRange(min=0), metavar="N", help="By default node 0, or an MPI launcher."
)
def command(
    runs: Runs, run: str, words: tuple[str, ...], job: str | None, point: str | None, node: int | None
) -> None:
    """Open bash, or run COMMAND, in a running node of RUN, with the job's variables.

    It exits with the command's status. On a cluster it needs a kubeconfig that may list pods and has the
    right pods/exec.
    """
    running = find_one_running_job(runs, run, Selection(point, job))
    raise click.exceptions.Exit(running.execute(node, words or ["bash"]))
