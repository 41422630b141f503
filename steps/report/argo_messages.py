"""A failed run's cause, for the places where the Argo UI shows none."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from trainlane.analysis.runs.formatting import one_line
from trainlane.configs.errors import TrainlaneError
from trainlane.core.kube.client import Kube
from trainlane.core.kube.objects import own_message
from trainlane.core.kube.workflow import API_VERSION, PLURAL

_LONGEST = 400
_POINT = re.compile(r"\.point\(\d+:(.*?)\)\.")


def show_cause(workflow: Mapping[str, Any], log: Callable[[str], None]) -> None:
    """Write the messages into the Workflow, whose steps have all ended. An error is only logged."""
    nodes = {key: {"message": message} for key, message in failure_messages(workflow).items()}
    try:
        if nodes:
            _patch(workflow, {"status": {"nodes": nodes}})
    except TrainlaneError as error:
        log(f"the cause is not shown in the list of Workflows: {error}; `trainlane install` allows that")


def end_as_failed(workflow: Mapping[str, Any], reason: str) -> None:
    """Fail every group of steps that has not ended. A Workflow whose nodes are packed is stopped instead."""
    nodes = {
        key: {"phase": "Failed", "message": reason}
        for key, node in (workflow["status"].get("nodes") or {}).items()
        if node["type"] != "Pod"
        and node.get("phase") in ("Pending", "Running")
        and ".onExit" not in node["name"]
    }
    is_packed = "nodes" not in workflow["status"]
    with suppress(TrainlaneError):  # the step still gives the reason
        _patch(workflow, {"spec": {"shutdown": "Stop"}} if is_packed else {"status": {"nodes": nodes}})


def _patch(workflow: Mapping[str, Any], change: Mapping[str, Any]) -> None:
    metadata = workflow["metadata"]
    Kube().patch(API_VERSION, PLURAL, metadata["name"], metadata["namespace"], change)


def failure_messages(workflow: Mapping[str, Any]) -> dict[str, str]:
    """Return better messages by node id. Argo makes that of the root node the Workflow's.

    A step's own node says only why Argo did not retry it, and gets the message of its last try.
    """
    nodes = workflow.get("status", {}).get("nodes") or {}
    failed = {node["name"]: node for node in nodes.values() if node.get("phase") in ("Failed", "Error")}
    steps = sorted(
        (node for node in failed.values() if node["type"] == "Retry"),
        key=lambda node: (node["displayName"] == "report", node.get("finishedAt") or "", node["name"]),
    )
    messages: dict[str, str] = {}
    causes: list[str] = []
    for step in steps:
        tries = [node for name, node in failed.items() if name.rpartition("(")[0] == step["name"]]
        last = max(tries, key=lambda node: (len(node["name"]), node["name"]), default=step)
        if message := own_message(last.get("message") or ""):
            point = _POINT.search(step["name"])
            where = f" ({point[1]})" if point and point[1] != "main" else ""
            messages[step["id"]] = one_line(message, _LONGEST)
            if not causes or step["displayName"] != "report":  # which would only count the others
                causes.append(f"{step['displayName'].partition('(')[0]}{where}: {messages[step['id']]}")
    if causes:
        more = f" (and {len(causes) - 1} more)" if causes[1:] else ""
        messages[workflow["metadata"]["name"]] = causes[0] + more
    return messages
