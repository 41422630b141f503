"""`submit`, `status` and `stop` with several --cluster."""

from typing import Any

import click

from trainlane.cli import show_run
from trainlane.cli.options import GIVEN_CLUSTERS, LOCAL_VOLUME
from trainlane.cli.output import log, print_json
from trainlane.client.clusters.division import divide
from trainlane.client.clusters.sweep import ClusterSweep, Part, start_sweep
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.records.contracts import run_folder


def submit(file: str, clusters: list[Cluster], overrides: dict[str, str], wait: bool, as_json: bool) -> None:
    def announce(part: Part) -> None:
        show_run.announce(part.runs, part.run)

    sweep = start_sweep(divide(file, clusters, overrides, log), announce, log)
    if wait:
        status(sweep, wait, as_json)
        return
    if not all(part.error for part in sweep.parts):
        log(f"Follow it with `trainlane status {sweep.name}{_flags()} --wait`.")
    if as_json:
        print_json({"run": sweep.name, "clusters": _overviews(sweep)})
    else:
        click.echo(sweep.name)
    raise click.exceptions.Exit(int(any(part.error for part in sweep.parts)))


def status(sweep: ClusterSweep, wait: bool, as_json: bool) -> None:
    """Show each cluster's run or, once they have all ended, the one result."""
    if wait:
        with show_run.leaving_it_running(sweep.name, _flags()):
            sweep.on_each(_follow)
    if all(part.error or (part.state and part.state.ended) for part in sweep.parts):
        _show_result(sweep, as_json)
    elif as_json:
        print_json({"run": sweep.name, "status": "running", "clusters": _overviews(sweep)})
    else:
        for part in sweep.parts:
            click.secho(f"{part.cluster}: {part.error}" if part.error else part.cluster, bold=True)
            if part.state:
                show_run.show_state(part.runs, part.state, False)
            click.echo()
    raise click.exceptions.Exit(int(any(part.error for part in sweep.parts)))


def stop(sweep: ClusterSweep, as_json: bool) -> None:
    def stop_part(part: Part) -> None:
        part.state = show_run.stop_and_wait(part.runs, part.run)

    sweep.on_each(stop_part)
    if as_json:
        print_json({"run": sweep.name, "clusters": _overviews(sweep)})
    for part in sweep.parts:
        if part.error:
            log(f"{part.cluster}: {part.run} may still be running: {part.error}")
        elif part.state and not as_json:
            click.echo(f"{part.run} {part.state.status}")
    raise click.exceptions.Exit(int(any(part.error for part in sweep.parts)))


def _follow(part: Part) -> None:
    part.state = show_run.show_changes(part.runs, part.run, f"{part.cluster}: ")


def _show_result(sweep: ClusterSweep, as_json: bool) -> None:
    """Print the joined result. Its report goes to this machine's volume, where `report` finds it too."""
    from trainlane.cli.show_result import result_document, show_result
    from trainlane.client.clusters.result import joined_result
    from trainlane.pipelines.local import make_volume
    from trainlane.steps.report.step import write_report

    result = joined_result(sweep)
    folder = str((LOCAL_VOLUME / run_folder(sweep.name)).absolute())
    try:
        make_volume(LOCAL_VOLUME)
        write_report(result, LOCAL_VOLUME / run_folder(sweep.name))
    except OSError as error:
        log(f"cannot write the report in {folder}: {error.strerror}")
        folder = ""
    if as_json:
        print_json(result_document(result, folder) | {"clusters": _overviews(sweep)})
    else:
        show_result(result, False, folder)
    if result.status != "succeeded":
        raise click.exceptions.Exit(1)


def _overviews(sweep: ClusterSweep) -> list[dict[str, Any]]:
    return [
        {"cluster": part.cluster, "run": part.run, "namespace": part.runs.cluster.namespace}
        | (show_run.overview(part.state) if part.state else {})
        | {"error": part.error}
        for part in sweep.parts
    ]


def _flags() -> str:
    return "".join(f" --cluster {name}" for name in click.get_current_context().meta[GIVEN_CLUSTERS])
