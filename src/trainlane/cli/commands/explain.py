from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from trainlane.analysis.explain.pairs import explain_against
from trainlane.analysis.explain.speed import speed_of
from trainlane.analysis.report.why import Why, whys
from trainlane.analysis.report.why_slower import speed_sentence, speed_table
from trainlane.analysis.runs.formatting import one_line
from trainlane.analysis.runs.stored_run import StoredRun
from trainlane.cli.locations import location_option, locations
from trainlane.cli.options import cluster_option
from trainlane.cli.output import json_option, print_json, print_styled, print_table
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.records.contracts import RESULTS_FILE

_LONGEST_SENTENCE = 1000


@click.command()
@click.argument("first", metavar="RUN|TRACE")
@click.argument("second", metavar="[RUN|TRACE]", required=False)
@location_option
@cluster_option
@json_option
def command(
    first: str, second: str | None, location: str | None, cluster: Cluster | None, as_json: bool
) -> None:
    """Say why a job of a run with --explain is slower than its baseline, and where its numbers part.

    A TRACE is a .json or .json.gz file of PyTorch's or Ascend's profiler. Of two runs or traces, the first is
    the baseline.
    """
    given = [first, *filter(None, [second])]
    traces = [Path(each) for each in given if _is_trace(Path(each))]
    if traces and len(traces) < len(given):
        raise InputError(
            "give two runs or two traces; `trainlane cp RUN JOB/traces DIR` fetches a run's trace"
        )
    places = locations(location, cluster) if not traces else None
    document, found = _of_runs([places.open(each) for each in given]) if places else _of_traces(traces)
    if as_json:
        print_json(document | {"sentences": [sentence for why in found for sentence in why.sentences]})
        return
    for number, why in enumerate(found):
        print_styled(("\n" if number else "") + one_line(why.title, _LONGEST_SENTENCE), bold=True)
        for sentence in why.sentences:
            click.echo(one_line(sentence, _LONGEST_SENTENCE))
        for title, table in (each for each in why.tables if each[1].rows):
            click.echo(f"\n{title}")
            print_table(*table.plain())


def _is_trace(path: Path) -> bool:
    return path.name != RESULTS_FILE and (path.suffix in (".json", ".gz") or path.is_file())


def _of_traces(paths: Sequence[Path]) -> tuple[dict[str, Any], list[Why]]:
    """Whole traces are compared, unless they hold different numbers of steps."""
    from trainlane.analysis.explain.trace_summary import summarise_trace

    summaries = [summarise_trace(path) for path in paths]
    steps = [each.steps for each in summaries]
    per_step = all(steps) and len(set(steps)) == len(steps)
    speed = speed_of(summaries[-1], *summaries[:-1], per_step=per_step)
    unit = "a step" if per_step or set(steps) == {1} else f"in {steps[0]} steps" if all(steps) else ""
    names = [path.name if len({each.name for each in paths}) == len(paths) else str(path) for path in paths]
    traces = [{"file": str(path), **each.document()} for path, each in zip(paths, summaries, strict=True)]
    gap = {"gap": [part.model_dump() for part in speed.gap], "gap_of": "step" if per_step else "trace"}
    sentence = speed_sentence(speed, names[-1], names[0] if len(names) > 1 else None, unit)
    why = Why(" against ".join(reversed(names)), [sentence], [speed_table(speed)])
    return {"traces": traces, **(gap if len(paths) > 1 else {})}, [why]


def _of_runs(runs: Sequence[StoredRun]) -> tuple[dict[str, Any], list[Why]]:
    if not runs[-1].result.explain_steps:
        raise InputError(
            f"{runs[-1].result.run} ran without --explain, so it recorded no causes; run its pipeline "
            "again with --explain. `trainlane compare` says what differs between any two runs"
        )
    result = (explain_against(runs[1], runs[0]) if len(runs) > 1 else runs[0]).result
    jobs = [
        {"point": point.id, "job": name, "accelerator": job.accelerator, **job.explanation.model_dump()}
        for point in result.points
        for name, job in point.jobs.items()
        if job.explanation and job.attempts
    ]
    if not jobs and len(runs) > 1:
        raise WorkError(f"{runs[0].result.run} and {result.run} have no job in common that ran")
    if not (found := whys(result)):
        raise WorkError(
            f"no job of {result.run} trained; `trainlane status {result.run}` shows what happened"
        )
    return {"run": result.run, "jobs": jobs}, found
