"""The launcher's side of the probe: putting it in an attempt's folder, and asking it for stacks."""

import os
import shlex
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import trainlane.probe
from trainlane.analysis.probe.files import read_nodes
from trainlane.analysis.probe.stacks import NodeStacks, read_stacks
from trainlane.core.atomic import to_json
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.probe import layout
from trainlane.steps.train.attempt_spec import AttemptSpec

_POLL_S = 0.1


def install(attempt: Path, spec: AttemptSpec) -> None:
    """Write the probe's code and settings. If the volume refuses, the job runs without it."""
    root = attempt / layout.FOLDER
    if not spec.job.probe:
        return
    try:
        shutil.rmtree(root, ignore_errors=True)
        copy_package(root / layout.CODE)
        (root / layout.CODE / layout.PACKAGE / "sitecustomize.py").rename(
            root / layout.CODE / "sitecustomize.py"
        )
        (root / layout.REQUEST).write_text(_spelled(0))
        write_settings(root, spec)
    except OSError:
        shutil.rmtree(root, ignore_errors=True)


def copy_package(folder: Path) -> None:
    """Copy the probe's code into a folder, from which the image's Python can import it."""
    package = Path(trainlane.probe.__file__).parent
    for source in package.rglob("*.py"):
        target = folder / layout.PACKAGE / source.relative_to(package)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)


def write_settings(root: Path, spec: AttemptSpec) -> None:
    """Write the settings, and open the folder to the job. Call it last: the wrapper looks for this file."""
    job, on_cluster = spec.job, bool(spec.owner.workflow)
    settings = {
        "monitor": job.model_dump(include={"monitor"})["monitor"],
        "devices": job.devices,
        "visible_devices": job.visible_devices,
        "local": not on_cluster,
        # The start of their logs' names.
        "device_nodes": "worker-" if runs_on_workers(spec) else AttemptDir.node_name(""),
    }
    (root / layout.SETTINGS).write_text(to_json(settings), encoding="utf-8")
    if on_cluster:  # the job may run under another uid
        for path in (root, *root.rglob("*")):
            path.chmod(0o777 if path.is_dir() else 0o666)


def runs_on_workers(spec: AttemptSpec) -> bool:
    """Return whether this is an MPI job whose workers run the wrapper. On DLC and locally they do not."""
    return spec.job.traits.runs_on_launcher and bool(spec.owner.workflow) and not spec.cluster.pai


def wrapper_variables(spec: AttemptSpec) -> str:
    """Return the assignments by which wrapper.sh finds the probe and a Python for its sampler."""
    folder = f"{spec.log_folder}/{layout.FOLDER}" if spec.job.probe else ""
    python = "" if spec.owner.workflow else sys.executable
    return f"_tl_probe={shlex.quote(folder)} _tl_python={shlex.quote(python)}"


def request_stacks(attempt: Path) -> int:
    """Ask every node for its stacks without waiting, and return the token for `collect_stacks`."""
    token = time.time_ns()
    # In place: that works on a full volume, and an NFS client may go on reading a file that was replaced.
    with suppress(OSError):
        file = os.open(attempt / layout.FOLDER / layout.REQUEST, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        with os.fdopen(file, "wb") as request:
            request.write(_spelled(token).encode())
    return token


def collect_stacks(attempt: Path, token: int, *, give_up: bool = False) -> list[NodeStacks] | None:
    """Return the answers once every running sampler has given one, and None until then.

    With `give_up`, return at once, and mark the nodes that have not answered.
    """
    answers = {answer.node: answer for answer in read_stacks(attempt) if answer.request >= token}
    silent = [
        NodeStacks(node=node, host=info.host, answered=False)
        for node, info in read_nodes(attempt).items()
        if node not in answers and not info.ended
    ]
    return (
        None if silent and not give_up else sorted([*answers.values(), *silent], key=lambda node: node.node)
    )


def take_stacks(attempt: Path, timeout_s: float = 10) -> list[NodeStacks]:
    """Return all nodes' stacks as they are now; none where the probe is off."""
    token, deadline = request_stacks(attempt), time.monotonic() + timeout_s
    while (answers := collect_stacks(attempt, token, give_up=time.monotonic() > deadline)) is None:
        time.sleep(_POLL_S)
    return answers


def _spelled(token: int) -> str:
    return f"{token:020d}"
