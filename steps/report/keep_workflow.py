"""Keeping a Workflow past `keep_workflows` while it is a laptop's only way to a run's results."""

from collections.abc import Callable
from pathlib import Path

from trainlane.configs.errors import TrainlaneError
from trainlane.core.records.contracts import RUN_FILE, RUN_LABEL, Owner, RunRecord, run_folder
from trainlane.core.records.results import RunResult


def settle_expiry(
    run: str, owner: Owner, volume: Path, result: RunResult | None, log: Callable[[str], None]
) -> None:
    """Lift the Workflow's `ttlStrategy` if the store lacks the results, and restore it once it has them.

    There is no `result` if the report failed.
    An earlier Workflow of the run would otherwise outlast the one that resumed it, and be taken for the run.
    """
    if not (record := RunRecord.load_intact(volume / run_folder(run) / RUN_FILE)):
        return
    cluster, is_stored = record.bundle.cluster, bool(result and result.store and not result.warnings)
    kept_s = cluster.workflows_kept_s()
    if kept_s is None or not cluster.store or cluster.argo.templates_only:
        return
    if is_stored and run == owner.workflow:
        return
    from trainlane.core.kube.client import Kube, dig
    from trainlane.core.kube.workflow import API_VERSION, PLURAL

    try:
        kube, namespace = Kube(), cluster.namespace
        names = [str(owner.workflow)]
        if is_stored:
            resumed = kube.list(API_VERSION, PLURAL, namespace, labels=f"{RUN_LABEL}={run}")
            every = [kube.get(API_VERSION, PLURAL, run, namespace), *resumed]
            names = [it["metadata"]["name"] for it in every if it and dig(it, "spec", "ttlStrategy") == {}]
        # An empty strategy, unlike none, overrides that of the Workflow's template.
        patch = {"spec": {"ttlStrategy": {"secondsAfterCompletion": kept_s if is_stored else None}}}
        for name in names:
            kube.patch(API_VERSION, PLURAL, name, namespace, patch)
    except TrainlaneError as error:
        log(f"warning: the Workflow's ttlStrategy was not changed: {error}; run `trainlane install`")
