from pathlib import Path

import click

from trainlane.analysis.join import join
from trainlane.analysis.load_results import LATEST
from trainlane.analysis.report.render import FORMS, render
from trainlane.cli.complete_run import complete_run
from trainlane.cli.locations import location_option, locations
from trainlane.cli.options import cluster_option
from trainlane.cli.output import json_option
from trainlane.cli.write_document import chosen_format, format_option, output_option, write_document
from trainlane.configs.errors import InputError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.records.contracts import RESULTS_FILE


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...", shell_complete=complete_run)
@location_option
@cluster_option
@format_option(list(FORMS))
@output_option("RUN")
@json_option
def command(
    runs: tuple[str, ...],
    location: str | None,
    cluster: Cluster | None,
    form: str | None,
    output: str | None,
    as_json: bool,
) -> None:
    """Write the report of a run: the latest, or RUN, which is a name or a run's folder.

    Several runs, such as those of two clusters, are joined into one report, with parity across them.
    """
    form = chosen_format(form, output, as_json, list(FORMS))
    places = locations(location, cluster)
    stored = [places.open(run) for run in dict.fromkeys(runs or [LATEST])]
    explained = [each.result.run for each in stored if each.result.explain_steps]
    if 0 < len(explained) < len(stored):
        raise InputError(f"{explained[0]} is a short run with --explain; join it only with others like it")
    name = Path(stored[0].result.run).name + (f"-and-{len(stored) - 1}-more" if len(stored) > 1 else "")
    read = (*runs, *(each.store.url(f"{each.folder}/{RESULTS_FILE}") for each in stored if each.store))
    result = join(stored, places.open).result if len(stored) > 1 else stored[0].result
    write_document(render(result, form), form, output, name, map(Path, read))
