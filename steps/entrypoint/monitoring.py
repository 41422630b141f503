"""A step's part in monitoring: the figures that Argo publishes as metrics, and its own pod's labels."""

from collections.abc import Callable
from pathlib import Path

from trainlane.configs.errors import TrainlaneError
from trainlane.core.records.contracts import JobRequest, Stored
from trainlane.core.records.labels import job_labels
from trainlane.core.records.results import JobResult
from trainlane.steps.entrypoint.context import parameter

FIGURES_OUTPUT = "figures"
CAUSE_OUTPUT = "cause"
_PUBLISHED_FILE = "published.json"


class Published(Stored):
    """How much of a job the counters hold. Its result covers all attempts, also after `resume`."""

    attempts: int = 0
    device_hours: float = 0


def new_figures(request: JobRequest, result: JobResult, volume: Path) -> dict[str, str]:
    """Return what the job's attempts and trials since the last call add to the metrics, if there were any."""
    from trainlane.analysis.runs.formatting import finite, speed_metric
    from trainlane.analysis.runs.verdict import PENDING

    file = volume / request.folder / _PUBLISHED_FILE
    before = Published.load_intact(file) or Published()
    hours = max(finite(result.metrics.get("device_hours")) or 0, before.device_hours)
    # A job that ends in its trials has hours, but no attempt.
    if result.reused or (result.attempts <= before.attempts and hours == before.device_hours):
        return {}
    Published(attempts=result.attempts, device_hours=hours).save(file)
    is_sound = result.status == "succeeded" and not result.explanation and result.withheld in (None, PENDING)
    metric = speed_metric(result.metrics) if is_sound else None
    figures = {
        "pipeline": request.pipeline,
        "job_name": request.job.name,
        "accelerator": request.job.accelerator,
        "cause": (result.cause or "error") if result.status == "failed" else None,
        "duration_s": result.duration_s,
        "device_hours": hours - before.device_hours or None,
        "metric": metric,
        "speed": finite(result.metrics[metric]) if metric else None,
    }
    return {name: str(value) for name, value in figures.items() if value is not None}


def label_pod(request: JobRequest, log: Callable[[str], None]) -> None:
    """Give this pod its job's labels. Its template cannot know what was chosen in the Argo UI, or by whom."""
    if not (pod := parameter("pod")):
        return
    from trainlane.core.kube.client import Kube

    try:
        kube = Kube()
        kube.patch("v1", "pods", pod, kube.namespace, {"metadata": {"labels": job_labels(request)}})
    except TrainlaneError as error:
        log(f"warning: this pod lacks some of its labels: {error}")
