"""A run's result in the terminal."""

from typing import Any

import click

from trainlane.analysis.report.answer import Answer, answer_of
from trainlane.analysis.report.explain_hint import explain_hint
from trainlane.analysis.report.headlines import (
    FailureGroup,
    failure_groups,
    finding_groups,
    flagged_trends,
    skips,
    status_line,
    tone,
    warnings,
)
from trainlane.analysis.report.own_pages import own_pages
from trainlane.analysis.report.tables import points_table
from trainlane.analysis.report.trials import tuned_jobs
from trainlane.analysis.report.why import whys
from trainlane.analysis.runs.formatting import counted, one_line
from trainlane.analysis.runs.rows import Row, by_job, common_speed, fastest_first, rows_of
from trainlane.cli.output import print_json, print_styled, print_table
from trainlane.core.records.results import RunResult

MAX_ROWS = 30
MAX_ITEMS = 5
LAST_LINES = 20
LONGEST_LINE = 500


def show_result(result: RunResult, as_json: bool, folder: str, **more_json: Any) -> None:
    """Print a run's tables, failures and findings.

    `folder` is where the run's files are, as a path or an address; empty if they cannot be reached.
    """
    if as_json:
        print_json(result_document(result, folder) | more_json)
        return
    rows, answer = rows_of(result), answer_of(result)
    _show_answer(answer)
    _show_table(result, rows)
    for tuned in tuned_jobs(rows)[:MAX_ROWS] if not answer.lines else ():
        click.echo(one_line("; ".join(filter(None, [tuned.sentence, tuned.basis])), LONGEST_LINE))
    for page in own_pages(rows)[:MAX_ITEMS]:
        print_styled(f"\n{page.title}", bold=True)
        for line in page.lines[:MAX_ROWS]:
            click.echo(f"  {one_line(line, LONGEST_LINE)}")
    all_whys = whys(result)
    for why in all_whys[:MAX_ITEMS]:
        print_styled(f"\n{one_line(why.title, LONGEST_LINE)}", bold=True)
        for sentence in why.sentences:
            click.echo(f"  {one_line(sentence, 2 * LONGEST_LINE)}")
    if len(all_whys) > MAX_ITEMS:
        click.echo(f"\n`trainlane explain {result.run}` has {len(all_whys) - MAX_ITEMS:,} more.")
    all_problems = failure_groups(result)
    for problem in all_problems[:MAX_ITEMS]:
        _show_problem(problem)
    click.echo()
    if len(all_problems) > MAX_ITEMS:
        click.echo(f"The report has {counted(len(all_problems) - MAX_ITEMS, 'more failure')}.")
    sentences = [sentence for _, sentence in flagged_trends(result)]
    findings = [one_line(group.sentence, 2 * LONGEST_LINE) for group in finding_groups(result)]
    remarks = [*warnings(result), *skips(result)]
    for line in (*result.errors, *findings, *sentences[:MAX_ITEMS], *remarks):
        print_styled(line, fg="yellow")
    colour = {"succeeded": "green", "failed": "red"}.get(tone(result), "yellow")
    print_styled(f"{result.run}: {status_line(result)}", fg=colour, bold=True)
    if folder:
        click.echo(f"Report: {folder.rstrip('/')}/report.html")
    if hint := explain_hint(result):
        click.echo(hint)


def result_document(result: RunResult, folder: str) -> dict[str, Any]:
    rest = result.model_dump(exclude={"curves", "activities"})
    return {"run": result.run, "status": result.status, "folder": folder or None} | rest


def _show_answer(answer: Answer) -> None:
    for line in answer.lines:
        print_styled(one_line(line, LONGEST_LINE), bold=True)
    if answer.table:
        print_table(*answer.table.plain())
    for line in answer.assumptions:
        click.echo(f"  {one_line(line, LONGEST_LINE)}")
    if answer.lines:
        click.echo()


def _show_table(result: RunResult, rows: list[Row]) -> None:
    jobs = by_job(rows)
    # In a sweep each job gets a table, since jobs seldom share their metrics.
    tables = [rows] if 0 < len(rows) == len(jobs) else list(jobs.values())
    for number, table in enumerate(tables):
        if number:
            click.echo()
        shown = fastest_first(table)[:MAX_ROWS] if len(table) > MAX_ROWS else table
        print_table(*points_table(shown, job=True).plain())
        if len(shown) < len(table):
            which = "fastest" if common_speed(table) else "first"
            click.echo(f"These are the {which} {len(shown)} of {len(table):,} rows; the report has them all.")
    if not rows and result.status == "succeeded":
        for used in result.inputs:
            click.echo(f"staged {used.source}{f' at {used.revision}' if used.revision else ''}")
    if hidden := sum(result.left_out.values()):
        click.echo(f"{counted(hidden, 'point')} did not fit the Workflow's summary; the report has them all.")


def _show_problem(problem: FailureGroup) -> None:
    failure = problem.failure
    name, *others = problem.messages
    where = "" if name == problem.job else f" ({name}{f' and {len(others)} more' if others else ''})"
    print_styled(f"\n{problem.title}{where}", fg="red", bold=True)
    click.echo(f"  {one_line(failure.message, 2 * LONGEST_LINE)}")
    if failure.evidence and failure.evidence not in failure.message:
        click.echo(f"  Evidence: {one_line(failure.evidence, LONGEST_LINE)}")
    if failure.last_lines:
        click.echo(f"  Last lines{'' if failure.node is None else f' of node {failure.node}'}:")
        for line in failure.last_lines[-LAST_LINES:]:
            click.echo(f"  | {one_line(line.expandtabs(), LONGEST_LINE)}")
    if failure.advice:
        click.echo(f"  What to do: {failure.advice}")
