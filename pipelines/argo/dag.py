"""The graph of a run. It depends on job names and `needs`, so a sweep does not make it larger.

Each pod in a row costs seconds of waiting, so steps that always follow each other share one.
"""

from collections.abc import Iterable, Mapping

from hera.workflows import DAG, Container, Parameter, Step, Steps, Task

from trainlane.components.monitoring import run_metrics
from trainlane.components.planned import PlannedSteps
from trainlane.configs.plan import Bundle, JobSpec, Plan
from trainlane.core.records.contracts import step_name
from trainlane.steps.train.turns import points_started

ENTRYPOINT = "pipeline"
EXIT_HANDLER = "on-exit"
_REPORTING = "train-and-report"
_STAGING_STEPS = {"models": "download-model", "datasets": "sync-dataset", "code": "fetch-code"}

Template = Container | DAG | Steps


def templates(bundle: Bundle, plan: Plan, *, proven: bool = False) -> list[Template]:
    """`proven`: a pod that mounts the volume is known to start, so `prepare` needs no pod of its own."""
    steps = PlannedSteps(bundle)
    jobs = plan.runnable[0].jobs
    stages = {
        "once": ("once", {name: job for name, job in jobs.items() if job.once}, 1),
        "sweep": (
            "points",
            {name: job for name, job in jobs.items() if not job.once},
            points_started(plan.pipeline.sweep.parallel),
        ),
    }
    reporter = _reporter(plan)
    trainers = {name: _REPORTING if name == reporter and len(jobs) > 1 else "train" for name in jobs}
    tasks = [
        *([] if proven else [Task(name="prepare", template="prepare")]),
        Task(name="pin-inputs", template="pin-inputs", depends=None if proven else "prepare.Succeeded"),
        *(_staging_task(section, step) for section, step in _STAGING_STEPS.items()),
    ]
    # Every stage goes on after a failure: only the points that needed what failed fail with it.
    before: Iterable[str] = _STAGING_STEPS.values()
    fan_outs: list[Template] = []
    for name, (ids, members, parallel) in stages.items():
        if members:
            arguments = {"ids": _pinned(ids)}
            tasks.append(Task(name=name, template=name, arguments=arguments, depends=_ended(before)))
            fan_outs += _fan_out(name, members, parallel, trainers)
            before = [name]
    # The report is the only leaf, so its status is the run's. It is skipped after one that was a success.
    unreported = f"{{{{tasks.sweep.status}}}} != Succeeded || {_pinned('one-point')} != true"
    when = unreported if reporter else None
    tasks.append(Task(name="report", template="report", depends=_ended(before), when=when))
    reporting = {template: name == reporter for name, template in trainers.items()}
    return [
        DAG(name=ENTRYPOINT, tasks=[*tasks], fail_fast=False, metrics=run_metrics(plan.pipeline.name)),
        *fan_outs,
        *_exit_handler(),
        *([] if proven else [steps.prepare()]),
        steps.pin_inputs(prepares=proven),
        *map(steps.staging, _STAGING_STEPS.values()),
        *(steps.train(name, reports=reports) for name, reports in reporting.items()),
        steps.report(),
        steps.clean_up(plan.pipeline),
    ]


def _reporter(plan: Plan) -> str | None:
    """Return the job whose pod writes the report: in a run of one point, the one that follows all others."""
    jobs = [job for job in plan.runnable[0].jobs.values() if not job.once]
    last = {job.name for job in jobs}.difference(*(job.needs for job in jobs))
    return last.pop() if len(last) == len(plan.runnable) == 1 else None


def _pinned(name: str) -> str:
    return f"{{{{tasks.pin-inputs.outputs.parameters.{name}}}}}"


def _ended(tasks: Iterable[str]) -> str:
    """Return an Argo condition: the tasks have ended. Those omitted after `prepare` failed do not count."""
    return " && ".join(
        f"({task}.Succeeded || {task}.Skipped || {task}.Failed || {task}.Errored)" for task in tasks
    )


def _staging_task(section: str, step: str) -> Task:
    arguments = {"input": "{{item}}"}
    return Task(
        name=step,
        template=step,
        arguments=arguments,
        with_param=_pinned(section),
        depends="pin-inputs.Succeeded",
    )


def _fan_out(name: str, jobs: Mapping[str, JobSpec], parallel: int, trainers: Mapping[str, str]) -> list[DAG]:
    each = Task(
        name="point",
        template=f"{name}-point",
        arguments={"point": "{{item}}"},
        with_param="{{inputs.parameters.ids}}",
    )
    tasks = []
    for job in jobs.values():
        arguments = {"point": "{{inputs.parameters.point}}", "job": job.name}
        needs = " && ".join(f"{step_name('train', other)}.Succeeded" for other in job.needs if other in jobs)
        task = step_name("train", job.name)
        tasks.append(Task(name=task, template=trainers[job.name], arguments=arguments, depends=needs or None))
    return [
        DAG(name=name, inputs=[Parameter(name="ids")], tasks=[each], parallelism=parallel, fail_fast=False),
        DAG(name=f"{name}-point", inputs=[Parameter(name="point")], tasks=[*tasks], fail_fast=False),
    ]


def _exit_handler() -> list[Steps]:
    """Return the steps that delete jobs and write a missing report after a run failed or was stopped.

    After a success there is nothing to do, since each train step has removed its job.
    """
    unless_succeeded = "{{workflow.status}} != Succeeded"
    if_unreported = "{{steps.clean-up.outputs.parameters.unreported}} == true"
    inner = Steps(
        name="after-failure",
        sub_steps=[
            Step(name="clean-up", template="clean-up"),
            Step(name="report", template="report", when=if_unreported),
        ],
    )
    return [
        Steps(
            name=EXIT_HANDLER,
            sub_steps=[Step(name="after-failure", template="after-failure", when=unless_succeeded)],
        ),
        inner,
    ]
