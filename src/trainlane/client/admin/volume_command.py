"""Runs a trainlane command in a Workflow, where the cluster's volume is mounted."""

import json
from collections.abc import Sequence
from typing import Any

from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.client.runs.logs import Selection
from trainlane.client.runs.protocol import Log
from trainlane.client.runs.step_pods import volume_pod
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.records import bundle_codec
from trainlane.core.records.contracts import EXIT_BAD_INPUT
from trainlane.steps.entrypoint.context import parameter

# Its log is the record of what was deleted.
_KEPT_S = 24 * 3600


def on_volume(
    runs: ArgoRuns, arguments: Sequence[str], log: Log, *, writes: bool, with_store: bool = False
) -> dict[str, Any]:
    """Return what the command has printed in the pod, with --volume and --json added."""
    arguments = [*arguments, f"--volume={runs.cluster.volume.mount}", "--json"]
    lines: list[str] = []
    with volume_pod(
        runs.transport,
        runs.cluster,
        arguments[0],
        arguments,
        log,
        read_only=not writes,
        kept_s=_KEPT_S,
        with_store=with_store,
    ) as started:
        runs.wait(started.run)
        state = runs.show_logs(started.run, Selection(), False, lambda _, text: lines.append(text[:-1]))
    if state.status != "succeeded":
        errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
        if errors and any(step.exit_status == EXIT_BAD_INPUT for step in state.steps):
            raise InputError(errors[-1])
        raise WorkError(f"in the Workflow {state.run}: {errors[-1]}" if errors else state.failure)
    try:
        return dict(json.loads("\n".join(lines[lines.index("{") : lines.index("}") + 1])))
    except ValueError:
        raise WorkError(
            f"the Workflow {state.run} succeeded, but its pod's log, which has its list, is gone or cut"
        ) from None


def cluster_of_this_pod() -> Cluster | None:
    """Return the cluster, if this process is a command that was started `with_store`."""
    return bundle_codec.decode(parameter("bundle")).cluster if parameter("bundle") else None
