import click

from trainlane.analysis.history.latest_runs import LatestRun, latest_runs
from trainlane.analysis.history.store import History, iso_time
from trainlane.analysis.history.trends import Series, accept, read_series, worst_first
from trainlane.analysis.load_results import pipelines_in
from trainlane.analysis.report.tables import trends_table
from trainlane.analysis.runs.formatting import counted, format_value, one_line
from trainlane.cli.locations import Locations, location_option, locations
from trainlane.cli.options import cluster_option
from trainlane.cli.output import json_option, log, print_json, print_table
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core import clock
from trainlane.core.records.results import Trend
from trainlane.core.storage.open import open_store

LONGEST_CAUSES = 400


@click.command()
@click.argument("pipeline", required=False)
@location_option
@cluster_option
@click.option("--metric", help="Judge this metric in place of each series' speed.")
@click.option(
    "--series", "ids", multiple=True, metavar="ID", help="Only this series, run by run. Repeatable."
)
@click.option("--accept", "accepting", is_flag=True, help="Take the new level of each series that dropped.")
@click.option(
    "--check",
    is_flag=True,
    help="Exit with status 1 if a series has regressed, or the latest run failed or is overdue.",
)
@json_option
def command(
    pipeline: str | None,
    location: str | None,
    cluster: Cluster | None,
    metric: str | None,
    ids: tuple[str, ...],
    accepting: bool,
    check: bool,
    as_json: bool,
) -> None:
    """Judge each series of PIPELINE (a name) against its earlier runs.

    A series is one job, accelerator, scale and set of params. Its latest run past the limit is suspect; its
    latest two have regressed.
    """
    pipeline, history = _find(pipeline, locations(location, cluster))
    all_series = _read(history, metric, ids)
    accepted = accept(history, all_series, ids) if accepting else []
    if accepting:
        log(f"accepted the new level of {counted(len(accepted), 'series')}")
        all_series = _read(history, metric, ids)
    latest = latest_runs(history, clock.now())
    overdue = {(run.cluster, run.run) for run in latest if run.overdue_since}
    trends = worst_first(
        [each.trend(overdue=(each.last_run.cluster, each.last_run.run) in overdue) for each in all_series]
    )
    if as_json:
        runs = {each.id: {"runs": _runs(each), "failed_runs": _failed_runs(each)} for each in all_series}
        print_json(
            {
                "pipeline": pipeline,
                "series": [trend.model_dump() | runs[trend.series] for trend in trends],
                "accepted": [each.id for each in accepted],
                "latest_runs": [run._asdict() for run in latest],
            }
        )
    elif trends:
        print_table(*trends_table(trends, ids=True).plain())
        for trend in (trend for trend in trends if trend.changes):
            click.echo(f"{trend.series} left its level when these changed: {', '.join(trend.changes)}")
        for series in all_series if ids else ():
            _show_runs(series)
    if not trends:
        log(f"no run of {pipeline} has a speed or an expected metric to judge; name another with --metric")
    problems = _series_problems(trends) if ids else _run_problems(latest)
    if not check:
        for problem in problems:
            log(problem)
        return
    if alerts := sum(trend.alert for trend in trends):
        problems.append(f"{counted(alerts, 'series')} regressed; if that is the new level, add --accept")
    if problems:
        raise WorkError("; ".join(problems))


def _run_problems(latest: list[LatestRun]) -> list[str]:
    problems = []
    for run in latest:
        if run.causes:
            causes = one_line(", ".join(run.causes), LONGEST_CAUSES)
            problems.append(
                f"the latest run on {run.cluster}, {run.run} of {run.started_at}, failed: {causes}"
            )
        if run.overdue_since:
            problems.append(
                f"the run on {run.cluster} that was due at {run.overdue_since} has given no result: "
                "check that its schedule is applied and not suspended"
            )
    return problems


def _series_problems(trends: list[Trend]) -> list[str]:
    return [
        f"the latest run of {trend.series} " + (f"failed: {trend.failure}" if trend.failure else "is overdue")
        for trend in trends
        if trend.failure or trend.verdict == "overdue"
    ]


def _find(pipeline: str | None, places: Locations) -> tuple[str, History]:
    found = []
    for place in places.places:
        store = open_store(place, places.buckets)
        names = pipelines_in(store)
        if pipeline in names or (pipeline is None and len(names) == 1):
            log(f"history of {pipeline or names[0]} in {store.url('')}")
            return pipeline or names[0], History(store, pipeline or names[0], log)
        found.append(f"{store.url('')} has {', '.join(names) or 'no history'}")
        if pipeline is None and names:
            raise InputError(f"name a pipeline: {found[-1]}")
    raise InputError(f"there is no history{f' of {pipeline}' if pipeline else ''}: {'; '.join(found)}")


def _read(history: History, metric: str | None, ids: tuple[str, ...]) -> list[Series]:
    all_series = read_series(history, metric=metric)
    if metric and not all_series:
        known = sorted({name for *_, entry in history.entries(history.files()[-1:]) for name in entry.values})
        raise InputError(f"no run has the metric {metric}; the latest has {', '.join(known) or 'none'}")
    if unknown := set(ids) - {series.id for series in all_series}:
        raise InputError(f"there is no series {', '.join(sorted(unknown))}; leave out --series to list them")
    return [series for series in all_series if not ids or series.id in ids]


def _runs(series: Series) -> list[dict[str, str | float]]:
    return [
        {"run": file.run, "cluster": file.cluster, "started_at": iso_time(file.started), "value": value}
        for file, value in zip(series.runs, series.values, strict=True)
    ]


def _failed_runs(series: Series) -> list[dict[str, str]]:
    return [
        {"run": file.run, "cluster": file.cluster, "started_at": iso_time(file.started), "cause": cause}
        for file, cause in series.failures
    ]


def _show_runs(series: Series) -> None:
    click.echo()
    values, causes = dict(zip(series.runs, series.values, strict=True)), dict(series.failures)
    rows = (
        [
            iso_time(file.started),
            file.run,
            file.cluster,
            format_value(values.get(file), series.metric),
            f"failed ({causes[file]})" if file in causes else "",
        ]
        for file in sorted({*values, *causes})
    )
    print_table(["Started", "Run", "Cluster", f"{series.metric} of {series.id}", ""], rows)
