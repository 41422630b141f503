from datetime import datetime
from typing import Any

import click

from trainlane.analysis.history.reader import HistoryState, accept, read_history
from trainlane.analysis.history.series import Series, worst_first
from trainlane.analysis.history.store import History, RunEntry, RunFile, iso_time, stamp
from trainlane.analysis.load_results import pipelines_in
from trainlane.analysis.report.tables import trends_table
from trainlane.analysis.runs.formatting import counted, format_value, one_line
from trainlane.cli.check_health import check_health
from trainlane.cli.locations import Locations, location_option, locations
from trainlane.cli.options import cluster_option
from trainlane.cli.output import json_option, log, print_json, print_table
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core import clock
from trainlane.core.storage.open import open_store


@click.command()
@click.argument("pipeline", required=False)
@location_option
@cluster_option
@click.option("--metric", help="Judge this metric in place of each series' speed.")
@click.option(
    "--series", "ids", multiple=True, metavar="ID", help="Only this series, run by run. Repeatable."
)
@click.option("--accept", "accepting", is_flag=True, help="Take the new level of each series that dropped.")
@click.option("--check", is_flag=True, help="Exit with status 1 if a series failed, regressed or is overdue.")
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

    A series is one job, accelerator, scale and set of params, on one cluster. Its latest run past the limit
    is suspect; its latest two have regressed.
    """
    pipeline, history = _find(pipeline, locations(location, cluster))
    state, now, accepted = _read(history, metric, ids), clock.now(), []
    if accepting:
        accepted = [each for each in state.series if each.measured and (ids or each.runs_off_level())]
        accept(history, accepted)
        log(f"accepted the new level of {counted(len(accepted), 'series')}")
        state = _read(history, metric, ids)
    measured = {(each.id, each.cluster): each for each in state.series if each.measured}
    trends = worst_first([each.trend(now) for each in measured.values()])
    if as_json:
        print_json(
            {
                "pipeline": pipeline,
                "series": [
                    each.model_dump() | _runs(measured[each.series, str(each.cluster)]) for each in trends
                ],
                "accepted": [each.id for each in accepted],
                "latest_runs": [_latest_run(run, state.series, now) for run in state.latest_runs],
                "unreadable": state.unreadable,
            }
        )
    elif trends:
        print_table(*trends_table(trends, ids=True).plain())
        for trend in (trend for trend in trends if trend.changes):
            click.echo(f"{trend.series} left its level when these changed: {', '.join(trend.changes)}")
        for series in measured.values() if ids else ():
            _show_runs(series)
    if not trends:
        log(f"no run of {pipeline} has a speed or an expected metric to judge; name another with --metric")
    try:
        check_health(((_name(each), each.health().at(now)) for each in state.series), state.unreadable)
    except WorkError as error:
        if check:
            raise
        log(str(error))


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


def _read(history: History, metric: str | None, ids: tuple[str, ...]) -> HistoryState:
    state = read_history(history, metric=metric)
    if metric and not any(series.measured for series in state.series):
        known = sorted({name for series in state.series for name in series.runs[-1].entry.values})
        raise InputError(f"no run has the metric {metric}; the latest has {', '.join(known) or 'none'}")
    if unknown := set(ids) - {series.id for series in state.series}:
        raise InputError(f"there is no series {', '.join(sorted(unknown))}; leave out --series to list them")
    return state._replace(series=[series for series in state.series if not ids or series.id in ids])


def _name(series: Series) -> str:
    file, entry = series.runs[-1][:2]
    what = f"{series.id} ({entry.job} on {entry.accelerator}) in " if series.id else ""
    return f"{what}{file.run} on {file.cluster}"


def _described(file: RunFile) -> dict[str, Any]:
    return {"run": file.run, "cluster": file.cluster, "started_at": iso_time(file.started)}


def _latest_run(run: RunEntry, every: list[Series], now: datetime) -> dict[str, Any]:
    own = [series for series in every if series.runs[-1].file == run.file]
    causes = [run.error, *(series.runs[-1].failure for series in own)]
    late = (each.next_run.due for each in own if each.next_run and now > each.next_run.deadline)
    return _described(run.file) | {
        "status": run.status,
        "causes": list(dict.fromkeys(filter(None, causes))),
        "overdue_since": next((iso_time(stamp(due.isoformat())) for due in late), None),
    }


def _runs(series: Series) -> dict[str, Any]:
    return {
        "runs": [
            _described(run.file) | {"value": run.entry.values[series.metric]} for run in series.measured
        ],
        "failed_runs": [_described(run.file) | {"cause": run.failure} for run in series.runs if run.failure],
    }


def _show_runs(series: Series) -> None:
    click.echo()
    rows = (
        [
            iso_time(run.file.started),
            run.file.run,
            run.file.cluster,
            format_value(run.entry.values.get(series.metric), series.metric),
            f"failed ({one_line(run.failure)})" if run.failure else "",
        ]
        for run in series.runs
        if run.file >= series.measured[0].file
    )
    print_table(["Started", "Run", "Cluster", f"{series.metric} of {series.id}", ""], rows)
