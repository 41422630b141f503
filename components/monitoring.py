"""What operations see of a run: labels on the steps' pods, and Prometheus metrics from Argo's controller.

The controller refuses a metric whose help differs from the one that it has seen, so never change a help.
"""

from collections.abc import Mapping
from typing import cast

from hera.workflows import Container, Parameter
from hera.workflows import models as m

from trainlane.components.container import output
from trainlane.core.records.contracts import RUN_LABEL
from trainlane.core.records.results import NOT_STARTED
from trainlane.steps.entrypoint.context import variable
from trainlane.steps.entrypoint.monitoring import CAUSE_OUTPUT, FIGURES_OUTPUT

_DURATIONS_S = (60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400)


def labelled(step: Container, labels: Mapping[str, str] | None = None) -> Container:
    """Add the run to the labels of a step's pod. `steps_patch` wins."""
    step.labels = {RUN_LABEL: "{{workflow.name}}", **(labels or {}), **(step.labels or {})}
    return step


def of_a_job(step: Container) -> Container:
    """Let the step give its pod the job's labels, and have the controller publish the job's figures."""
    job = {name: _figure(name) for name in ("pipeline", "job_name", "accelerator")}

    def metric(name: str, help: str, key: str, *more: str, **kind: object) -> m.Prometheus:
        made = _metric(name, help, job | {label: _figure(label) for label in more}, **kind)
        return made.model_copy(update={"when": f"'{_figure(key)}' != ''"})

    hours, speed = m.Counter(value=_figure("device_hours")), m.Gauge(value=_figure("speed"), realtime=False)
    duration, one = _histogram(_figure("duration_s")), m.Counter(value="1")
    step.env = [*cast(list[m.EnvVar], step.env), m.EnvVar(name=variable("pod"), value="{{pod.name}}")]
    step.outputs = [*cast(list[Parameter], step.outputs or []), output(FIGURES_OUTPUT, default="{}")]
    step.metrics = m.Metrics(
        prometheus=[
            metric("job_failures_total", "Jobs that failed, by cause.", "cause", "cause", counter=one),
            metric("job_duration_seconds", "Time of a job's last attempt.", "duration_s", histogram=duration),
            metric("device_hours_total", "Hours for which jobs held devices.", "device_hours", counter=hours),
            metric("job_speed", "Speed of the last job that succeeded.", "speed", "metric", gauge=speed),
        ]
    )
    return step


def run_metrics(pipeline: str) -> m.Metrics:
    """Return the metrics of a pipeline's DAG. They are published even if no report follows."""
    # Argo refuses a dotted name that has no value, as these have none if the first step failed.
    cause, run = (f"(get(workflow, 'outputs')?.parameters?.{name} ?? '')" for name in (CAUSE_OUTPUT, "run"))
    unreported = f"{run} == '' ? '{NOT_STARTED}' : 'interrupted'"
    why = f"{{{{=status == 'Succeeded' ? '' : {cause} != '' ? {cause} : {unreported}}}}}"
    ended = {"pipeline": pipeline, "status": "{{status}}"}
    return m.Metrics(
        prometheus=[
            _metric("runs_total", "Runs that ended.", ended | {"cause": why}, counter=m.Counter(value="1")),
            _metric("run_duration_seconds", "Time of a run.", ended, histogram=_histogram("{{duration}}")),
        ]
    )


def _figure(name: str) -> str:
    return f"{{{{=fromJSON(outputs.parameters.{FIGURES_OUTPUT}).{name} ?? ''}}}}"


def _histogram(value: str) -> m.Histogram:
    return m.Histogram(value=value, buckets=[m.Amount(bound) for bound in _DURATIONS_S])


def _metric(name: str, help: str, labels: Mapping[str, str], **kind: object) -> m.Prometheus:
    every = {"namespace": "{{workflow.namespace}}", **labels}
    pairs = [m.MetricLabel(key=key, value=value) for key, value in every.items()]
    return m.Prometheus.model_validate({"name": f"trainlane_{name}", "help": help, "labels": pairs, **kind})
