"""A pipeline's `schedule` as a CronWorkflow that starts its WorkflowTemplate."""

from typing import Any

from hera.workflows import CronWorkflow
from hera.workflows import models as m

from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.schema.fields import seconds
from trainlane.configs.schema.pipeline import Pipeline
from trainlane.core.records.contracts import PIPELINE_LABEL, name_on

# A run that was due while Argo's controller was down still starts, if it is no later than this.
_LATEST_START_S = 3600
_RUNS_KEPT = 7


def cron_workflow(cluster: Cluster, pipeline: Pipeline) -> dict[str, Any] | None:
    if pipeline.schedule is None:
        return None
    labels = {PIPELINE_LABEL: pipeline.name}
    # A busy controller can lose track of the last run, and start another in spite of Forbid.
    one_at_a_time = m.Synchronization(mutexes=[m.Mutex(name=f"trainlane-cron-{pipeline.name}")])
    cron = CronWorkflow(
        name=name_on(cluster.name, pipeline.name) if cluster.store else pipeline.name,
        namespace=cluster.namespace,
        labels=labels,
        schedules=[pipeline.schedule.cron],
        timezone=pipeline.schedule.timezone,
        concurrency_policy="Forbid",  # Replace would terminate the old run, and skip its exit handler
        synchronization=None if cluster.argo.templates_only else one_at_a_time,
        starting_deadline_seconds=_LATEST_START_S,
        active_deadline_seconds=round(seconds(pipeline.schedule.deadline)),
        successful_jobs_history_limit=_RUNS_KEPT,
        failed_jobs_history_limit=_RUNS_KEPT,
        workflow_template_ref=m.WorkflowTemplateRef(name=pipeline.name),
        workflow_metadata=m.WorkflowMetadata(labels=labels),
    )
    return dict(cron.to_dict())
