"""Runs `trainlane prune` in a Workflow, where the cluster's volume is mounted."""

from collections.abc import Callable
from typing import Any

from trainlane.client.admin.kept_runs import NAMED, Policy
from trainlane.client.admin.volume_command import on_volume
from trainlane.client.admin.volume_usage import baseline_names
from trainlane.client.argo.transport import Transport
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.resolve.resolver import resolve
from trainlane.configs.schema.inputs import RUN_SOURCE
from trainlane.core.records.contracts import PIPELINE_LABEL, run_folder
from trainlane.pipelines.argo.workflow import bundle_of


def prune_on_cluster(
    runs: ArgoRuns, policy: Policy, delete: bool, log: Callable[[str], None]
) -> dict[str, Any]:
    """Return what `prune --json` has printed in the pod."""
    applied = needed_by_applied_pipelines(runs.transport)
    arguments = [
        "prune",
        f"--older-than={policy.older_than.total_seconds():.0f}s",
        f"--keep={policy.keep}",
        f"--checkpoints-older-than={policy.checkpoints_older_than.total_seconds():.0f}s",
        *(f"--keep-run={name}" for name in (*policy.keep_runs, *applied)),
        *(["--unfinished"] if policy.unfinished else []),
        *(["--yes"] if delete else []),
    ]
    if policy.store_older_than is not None:
        arguments.append(f"--store-older-than={policy.store_older_than.total_seconds():.0f}s")
    outcome = on_volume(runs, arguments, log, writes=delete, with_store=policy.store_older_than is not None)
    reasons = {run_folder(name): why for name, why in applied.items()}
    for kept in (each for each in outcome["kept"] if each["why"] == NAMED):
        kept["why"] = reasons.get("/".join(kept["path"].split("/")[:2]), NAMED)
    return outcome


def needed_by_applied_pipelines(transport: Transport) -> dict[str, str]:
    """Return why each run is needed, by name. The volume knows nothing of a pipeline until it has run."""
    needed: dict[str, str] = {}
    for name in (each["metadata"]["name"] for each in transport.find("WorkflowTemplate", PIPELINE_LABEL)):
        if not (template := transport.get("WorkflowTemplate", name)):
            continue
        try:
            plan = resolve(bundle_of(template))
        except InputError as error:
            raise WorkError(
                f"cannot tell which runs the applied pipeline {name} needs, so nothing is deleted; "
                f"apply it again, or remove it: {error}"
            ) from None
        for point in plan.points:
            sources = (RUN_SOURCE.fullmatch(str(given.spec.source)) for given in point.inputs.values())
            needed |= {read["run"]: f"the applied pipeline {name} reads it" for read in sources if read}
        for run in baseline_names(plan.pipeline.parity):
            needed[run] = f"it is the parity baseline of the applied pipeline {name}"
    return needed
