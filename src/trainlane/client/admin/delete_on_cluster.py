"""Deletes a run on Argo: its Workflows from here, and its files from a pod."""

from contextlib import suppress

from trainlane.client.admin.delete_run import Item
from trainlane.client.admin.prune_on_cluster import needed_by_applied_pipelines
from trainlane.client.admin.volume_command import on_volume
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.client.runs.protocol import Log
from trainlane.client.runs.states import run_state
from trainlane.configs.errors import InputError
from trainlane.core.records.contracts import RUN_LABEL


def delete_on_cluster(runs: ArgoRuns, run: str, log: Log, *, delete: bool, force: bool) -> list[Item]:
    """Return what the run has on the cluster, and with `delete` remove that."""
    named = runs.transport.get("Workflow", run)
    run = run_state(named).run if named else run  # a resumed run's Workflow has a name of its own
    found = [runs.transport.get("Workflow", run), *runs.transport.find("Workflow", f"{RUN_LABEL}={run}")]
    workflows = {state.name: state for state in map(run_state, filter(None, found))}
    for state in workflows.values():
        state.require_ended()
    if why := needed_by_applied_pipelines(runs.transport).get(run):
        raise InputError(f"{run} is in use: {why}; change or remove that pipeline first")
    if delete:
        with suppress(InputError):  # the volume may keep a run that Argo and the store do not know
            runs.remove_leftovers(runs.state(run))
    arguments = ["delete", run, *["--yes"] * delete, *["--force"] * force]
    items: list[Item] = on_volume(runs, arguments, log, writes=delete, with_store=True)["items"]
    for name in workflows:
        items.append({"path": name, "what": "Workflow", "bytes": None})
        if delete:
            runs.transport.delete("Workflow", name)
    return items
