"""Runs `trainlane prune` in a Workflow, where the cluster's volume is mounted."""

import json
from collections.abc import Callable
from typing import Any

from trainlane.client.admin.prune import Policy
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.client.runs.logs import Selection
from trainlane.client.runs.volume_pod import failure_of, volume_pod
from trainlane.configs.errors import WorkError

# Its log is the record of what was deleted.
_KEPT_S = 24 * 3600


def prune_on_cluster(
    runs: ArgoRuns, policy: Policy, delete: bool, log: Callable[[str], None]
) -> dict[str, Any]:
    """Return what `prune --json` has printed in the pod."""
    arguments = [
        "prune",
        f"--volume={runs.cluster.volume.mount}",
        f"--older-than={policy.older_than.total_seconds():.0f}s",
        f"--keep={policy.keep}",
        f"--checkpoints-older-than={policy.checkpoints_older_than.total_seconds():.0f}s",
        *(["--unfinished"] if policy.unfinished else []),
        *(["--yes"] if delete else []),
        "--json",
    ]
    lines: list[str] = []
    with volume_pod(runs, "prune", arguments, log, read_only=not delete, kept_s=_KEPT_S) as started:
        runs.wait(started.run)
        state = runs.show_logs(started.run, Selection(), False, lambda _title, line: lines.append(line))
    if state.status != "succeeded":
        errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
        raise WorkError(f"in the Workflow {state.run}: {errors[-1]}" if errors else failure_of(state))
    try:
        return dict(json.loads("\n".join(lines[lines.index("{") : lines.index("}") + 1])))
    except ValueError:
        raise WorkError(
            f"the Workflow {state.run} succeeded, but its pod's log, which has its list, is gone or cut"
        ) from None
