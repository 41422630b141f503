"""Shows a run in the terminal: its steps as they change, its jobs, and how it ended."""

import shlex
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime
from typing import Any, NoReturn

import click

from trainlane.cli.options import given_clusters
from trainlane.cli.output import (
    EXIT_INTERRUPTED,
    log,
    outliving_the_reader,
    print_json,
    print_styled,
    print_table,
)
from trainlane.cli.show_jobs import finding_lines, job_documents, job_table, waiting_lines
from trainlane.client.argo.reconnect import with_reconnect
from trainlane.client.runs.job_states import JobState, jobs_in_result
from trainlane.client.runs.protocol import Runs
from trainlane.client.runs.states import RunState, StepState
from trainlane.configs.plan import Origin
from trainlane.core import clock
from trainlane.core.atomic import to_json
from trainlane.core.kube import refusals

MOST_STEPS_SHOWN = 40

wait_option = click.option("--wait", "-w", is_flag=True, help="Follow the run, and exit with its status.")


def show_started(runs: Runs, state: RunState, wait: bool, as_json: bool) -> NoReturn:
    """Finish `submit` or `resume`: show how the run ends, or without `wait` only its name."""
    if wait and not state.ended:
        state = follow(runs, state.name)
    if state.ended:
        with outliving_the_reader(sys.stdout):
            _show_outcome(runs, state, as_json)
    else:
        it = _as_typed(state.name)
        log(f"Follow it with `trainlane status {it} --wait` or `trainlane logs {it} -f`.")
        click.echo(to_json(address(state) | _clusters(state)) if as_json else state.name)
    raise click.exceptions.Exit(state.exit_status)


def follow(runs: Runs, run: str) -> RunState:
    """Print a line on standard error for each change of a step, and return the run's last state."""
    shown: dict[str, str] = {}
    with leaving_it_running(run):
        for state in runs.watch(run):
            lines = {step.id: _step_line(step) for step in state.steps if _is_news(step)}
            if state.message and not state.ended:
                lines[""] = state.message
            for key, line in lines.items():
                if shown.get(key) != line:
                    log(f"{datetime.now():%H:%M:%S}  {line}")
            shown |= lines
    return state


@contextmanager
def leaving_it_running(run: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        it = _as_typed(run)
        log(f"\n{run} goes on. Follow it: trainlane status {it} --wait. Stop it: trainlane stop {it}")
        raise click.exceptions.Exit(EXIT_INTERRUPTED) from None


def _as_typed(run: str) -> str:
    return shlex.join([run, *(word for name in given_clusters() for word in ("--cluster", name))])


def _show_outcome(runs: Runs, state: RunState, as_json: bool) -> None:
    """Print the result of an ended run, or why it has none. `as_json` gives the document of `run --json`."""
    from trainlane.cli.show_result import show_result

    result = with_reconnect(lambda: runs.result(state.name))
    if result and (result.status == "failed" or state.status == "succeeded"):
        show_result(result, as_json, runs.location(result), **_clusters(state))
        if state.status == "stopped":
            log(f"{state.run} was stopped; `trainlane resume {_as_typed(state.run)}` carries on.")
        return
    problems = _problems(state)
    if as_json:
        status = "succeeded" if state.status == "succeeded" else "failed"
        print_json({"run": state.run, "status": status, "folder": None, "points": [], "errors": problems})
    log("\n".join([f"{state.run} {state.status}", *(f"  {problem}" for problem in problems)]))


def show_state(runs: Runs, state: RunState, as_json: bool) -> NoReturn:
    """Finish `status` or `watch`: show the steps, and the jobs or the result."""
    from trainlane.cli.show_result import result_document, show_result

    result = runs.result(state.name) if state.ended else None
    if as_json:
        jobs = jobs_in_result(result, runs.jobs(state)) if result else runs.jobs(state)
        steps = [{key: value for key, value in asdict(step).items() if key != "id"} for step in state.steps]
        found = result and result.model_dump(exclude={"curves", "activities"})
        # A sweep over clusters has its result's keys at the top too, as `submit --wait` prints them.
        document = result_document(result, runs.location(result)) if result and state.shards else {}
        document |= overview(state)
        print_json(
            document | {"url": state.url, "steps": steps, "jobs": job_documents(jobs), "result": found}
        )
        raise click.exceptions.Exit(state.exit_status)
    click.echo("\n".join([headline(state), *(each.url for each in (state, *state.shards) if each.url)]))
    _show_origin((result and result.origin) or state.origin)
    if state.message and (state.shards or not any(step.status == "failed" for step in state.steps)):
        click.echo(_with_advice(state.message))
    if state.steps:
        click.echo()
        _show_steps(state.steps)
    if result:
        click.echo()
        show_result(result, False, runs.location(result))
    else:
        _show_jobs(runs.jobs(state))
    raise click.exceptions.Exit(state.exit_status)


def _show_origin(origin: Origin) -> None:
    parts = [
        origin.user and f"by {origin.user}",
        *(f"{variable} at {commit}" for variable, commit in origin.commits.items()),
        ",".join(origin.tags) and f"tagged {','.join(origin.tags)}",
        origin.note,
    ]
    if any(parts):
        click.echo("; ".join(filter(None, parts)))


def headline(state: RunState) -> str:
    took = duration(state.started_at, state.finished_at, state.ended)
    return f"{state.run}: {state.status}" + (f", {took}" if took else "")


def steps_at_work(state: RunState) -> list[str]:
    """Return a line for each step that runs, waits for a reason or has failed, apart from training jobs."""
    news = (step for step in state.steps if step.status != "succeeded" and _is_news(step))
    lines = [_step_line(step) for step in news if not step.job or _reason(step)]
    return [state.message, *lines] if state.message and not state.ended else lines


def _show_jobs(jobs: list[JobState]) -> None:
    if not jobs:
        return
    table = job_table(jobs, MOST_STEPS_SHOWN)
    click.echo()
    print_table(table.header, table.rows)
    if table.left_out:
        click.echo(table.left_out)
    for line in waiting_lines(jobs):
        click.echo(line)
    for line in finding_lines(jobs):
        print_styled(line, fg="yellow")


def overview(state: RunState) -> dict[str, Any]:
    keys = ("run", "pipeline", "status", "started_at", "finished_at", "message", "workflow")
    return {key: getattr(state, key) for key in keys} | _clusters(state)


def address(state: RunState) -> dict[str, Any]:
    return {"run": state.name, "namespace": state.namespace, "url": state.url}


def _clusters(state: RunState) -> dict[str, Any]:
    shards = [
        {"cluster": shard.cluster, "namespace": shard.namespace, **overview(shard)}
        | {"error": shard.message if shard.status == "unreachable" else None}
        for shard in state.shards
    ]
    return {"clusters": shards} if shards else {}


def duration(started_at: str | None, finished_at: str | None, ended: bool) -> str:
    if not started_at or (ended and not finished_at):
        return ""
    return clock.format_elapsed(clock.seconds_between(started_at, finished_at))


def _show_steps(steps: tuple[StepState, ...]) -> None:
    """Print the steps. If there are too many, running and failed ones come first."""
    urgent = sorted(steps, key=lambda step: (step.ended, step.status == "succeeded"))
    kept = {step.id for step in urgent[:MOST_STEPS_SHOWN]}
    rows = [
        [_label(step), duration(step.started_at, step.finished_at, step.ended), _condition(step)]
        for step in steps
        if step.id in kept
    ]
    print_table(["STEP", "TIME", "STATE"], rows)
    if rest := Counter(step.status for step in urgent[MOST_STEPS_SHOWN:]):
        click.echo("and " + ", ".join(f"{count} more {status}" for status, count in rest.items()))


def _label(step: StepState) -> str:
    label = f"{step.name} ({step.point})" if step.point else step.name
    return f"{step.cluster}: {label}" if step.cluster else label


def _step_line(step: StepState) -> str:
    return f"{_label(step)}: {_condition(step)}"


def _condition(step: StepState) -> str:
    progress = (
        f" {step.progress}" if step.status == "running" and step.progress not in (None, "0/1", "1/1") else ""
    )
    reason = _reason(step)
    return step.status + progress + (f": {' '.join(reason.split())}" if reason else "")


def _reason(step: StepState) -> str | None:
    if step.status == "succeeded" or step.message in (None, "PodInitializing", "ContainerCreating"):
        return None
    return _with_advice(step.message or "")


def _is_news(step: StepState) -> bool:
    """Return whether a step is worth a line. One that is pending for no stated reason is not."""
    return step.status != "pending" or _reason(step) is not None


def _problems(state: RunState) -> list[str]:
    failed = [f"{_label(step)}: {_reason(step)}" for step in state.steps if step.status == "failed"]
    return failed[:MOST_STEPS_SHOWN] or ([_with_advice(state.message)] if state.message else [])


def _with_advice(message: str) -> str:
    not_installed = "not found" in message and ("serviceaccount" in message or "workflowtemplate" in message)
    fix = "`trainlane install` creates it" if not_installed else None
    if "longer than the specified deadline" in message:
        fix = "if its pod never started, `trainlane doctor --run` says why"
    fix = fix or refusals.fix_for(message)
    return f"{message}; {fix}" if fix and fix not in message else message
