"""Shows a run in the terminal: its steps as they change, its jobs, and how it ended."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime
from typing import Any

import click

from trainlane.cli.output import EXIT_INTERRUPTED, log, print_json, print_table
from trainlane.cli.show_jobs import finding_lines, job_documents, job_table, waiting_lines
from trainlane.client.argo.reconnect import with_reconnect
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.client.runs.job_states import JobState
from trainlane.client.runs.protocol import Runs
from trainlane.client.runs.states import RunState, StepState
from trainlane.core import clock

MOST_STEPS_SHOWN = 40

wait_option = click.option("--wait", "-w", is_flag=True, help="Follow the run, and exit with its status.")


def announce(client: ArgoRuns, workflow: str) -> dict[str, Any]:
    """Print where the Workflow is, and return the same for `--json`."""
    link = client.transport.link("Workflow", workflow)
    log(f"Submitted {workflow} to the namespace {client.cluster.namespace}" + (f"\n  {link}" if link else ""))
    return {"run": workflow, "namespace": client.cluster.namespace, "url": link}


def announce_and_follow(client: ArgoRuns, workflow: str, wait: bool, as_json: bool) -> None:
    """Finish `submit` or `resume`: follow the run with `wait`, and otherwise print only its name."""
    where = announce(client, workflow)
    if wait:
        state = follow(client, workflow)
        show_outcome(client, state, as_json)
        raise click.exceptions.Exit(state.exit_status)
    log(f"Follow it with `trainlane status {workflow} --wait` or `trainlane logs {workflow} -f`.")
    if as_json:
        print_json(where)
    else:
        click.echo(workflow)


def follow(runs: Runs, run: str) -> RunState:
    with leaving_it_running(run):
        return show_changes(runs, run)


def show_changes(runs: Runs, run: str, prefix: str = "") -> RunState:
    """Print a line on standard error for each change of a step, and return the run's last state."""
    shown: dict[str, str] = {}
    for state in runs.watch(run):
        lines = {step.id: f"{_label(step)}: {_condition(step)}" for step in state.steps if _is_news(step)}
        if state.message and not state.ended:
            lines[""] = state.message
        for key, line in lines.items():
            if shown.get(key) != line:
                log(f"{datetime.now():%H:%M:%S}  {prefix}{line}")
        shown |= lines
    return state


@contextmanager
def leaving_it_running(run: str, flags: str = "") -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        it = run + flags
        log(f"\n{run} goes on. Follow it: trainlane status {it} --wait. Stop it: trainlane stop {it}")
        raise click.exceptions.Exit(EXIT_INTERRUPTED) from None


def stop_and_wait(runs: Runs, run: str) -> RunState:
    state = runs.stop(run)
    if state.ended:
        log(f"{state.run} had ended already.")
    else:
        log(f"Stopping {state.run}; its jobs have their grace period for a last checkpoint.")
        state = runs.wait(state.workflow or run)
    for name in runs.remove_leftovers(state):
        log(f"Deleted {name}, which it had left behind.")
    return state


def show_outcome(runs: Runs, state: RunState, as_json: bool) -> None:
    """Print the result of an ended run, or why it has none. `as_json` gives the document of `run --json`."""
    from trainlane.cli.show_result import show_result

    result = with_reconnect(lambda: runs.result(state.workflow or state.run))
    if result and (result.status == "failed" or state.status == "succeeded"):
        show_result(result, as_json, runs.location(result))
        if state.status == "stopped":
            log(f"{state.run} was stopped; `trainlane resume {state.run}` carries on.")
        return
    problems = _problems(state)
    if as_json:
        status = "succeeded" if state.status == "succeeded" else "failed"
        print_json({"run": state.run, "status": status, "folder": None, "points": [], "errors": problems})
    log("\n".join([f"{state.run} {state.status}", *(f"  {problem}" for problem in problems)]))


def show_state(runs: Runs, state: RunState, as_json: bool) -> None:
    from trainlane.cli.show_result import show_result

    link = runs.link(state)
    result = runs.result(state.workflow or state.run) if state.ended else None
    if as_json:
        steps = [{key: value for key, value in asdict(step).items() if key != "id"} for step in state.steps]
        found = result and result.model_dump(exclude={"curves", "activities"})
        print_json(
            overview(state)
            | {"url": link, "steps": steps, "jobs": job_documents(runs.jobs(state)), "result": found}
        )
        return
    click.echo(headline(state) + (f"\n{link}" if link else ""))
    if state.message and not any(step.status == "failed" for step in state.steps):
        click.echo(_with_advice(state.message))
    if state.steps:
        click.echo()
        _show_steps(state.steps)
    if result:
        click.echo()
        show_result(result, False, runs.location(result))
    else:
        _show_jobs(runs.jobs(state))


def headline(state: RunState) -> str:
    took = duration(state.started_at, state.finished_at, state.ended)
    return f"{state.run}: {state.status}" + (f", {took}" if took else "")


def steps_at_work(state: RunState) -> list[str]:
    """Return a line for each step that runs, waits for a reason or has failed, apart from training jobs."""
    news = (step for step in state.steps if step.status != "succeeded" and _is_news(step))
    lines = [f"{_label(step)}: {_condition(step)}" for step in news if not step.job or _reason(step)]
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
        click.secho(line, fg="yellow")


def overview(state: RunState) -> dict[str, Any]:
    keys = ("run", "pipeline", "status", "started_at", "finished_at", "message", "workflow")
    return {key: getattr(state, key) for key in keys}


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
    return f"{step.name} ({step.point})" if step.point else step.name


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
    """Return whether a step is worth a line. Every step is pending for a moment, which is not."""
    return step.status != "pending" or _reason(step) is not None


def _problems(state: RunState) -> list[str]:
    failed = [f"{_label(step)}: {_reason(step)}" for step in state.steps if step.status == "failed"]
    return failed[:MOST_STEPS_SHOWN] or ([_with_advice(state.message)] if state.message else [])


def _with_advice(message: str) -> str:
    not_installed = "not found" in message and ("serviceaccount" in message or "workflowtemplate" in message)
    return message + ("; `trainlane install` creates it" if not_installed else "")
