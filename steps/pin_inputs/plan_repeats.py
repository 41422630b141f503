"""Plans a run's optional repeats. The history is read here, since the train step has no keys to the store."""

from collections.abc import Callable
from pathlib import Path

from trainlane.analysis.history.reader import read_history
from trainlane.analysis.history.store import share_history
from trainlane.configs.errors import TrainlaneError
from trainlane.configs.plan import Plan
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.schema.pipeline import Repeats
from trainlane.core.records.contracts import digest
from trainlane.core.records.repeats import RepeatPlan


def plan_repeats(run: str, plan: Plan, cluster: Cluster, volume: Path, log: Callable[[str], None]) -> None:
    """Write the run's `repeats.json`, unless the number of its repeats is fixed."""
    rule = plan.pipeline.sweep.repeats
    if not isinstance(rule, Repeats) or not any(point.repeat > 1 for point in plan.runnable):
        return
    points: dict[str, list[str]] = {}
    for point in plan.runnable:
        points.setdefault(digest([point.accelerator, point.params]), []).append(point.id)
    try:
        history, _ = share_history(volume, cluster, plan.pipeline.name, log)
        known = read_history(history, cluster=cluster.name).series
    except TrainlaneError as error:
        log(f"the history cannot be read, so it asks for no repeats: {error}")
        known = []
    RepeatPlan(
        within=rule.within,
        jobs=[job.name for job in plan.runnable[0].jobs.values() if not job.once],
        points=list(points.values()),
        history={each.id: {each.metric: [[*run] for run in each.baseline_repeats()]} for each in known},
    ).save(RepeatPlan.path(volume, run))
