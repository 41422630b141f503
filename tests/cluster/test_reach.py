"""`exec`, `logs --rank`, `cp` and `prune --cluster`, with no store and only the documented rights."""

import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import yaml

from tests.cluster.faults import Run

DOCS = Path(__file__).parents[2] / "docs/how-to/operate-a-cluster.md"
JOB = """
echo "hello from $NODE_RANK"
[ "$NODE_RANK" = 0 ] && head -c 20000000 /dev/urandom > "$OUTPUT_DIR/weights" && echo 1 > "$OUTPUT_DIR/模型 a"
until [ -e "$CHECKPOINT_DIR/finish" ]; do sleep 0.5; done
"""


def documented_user(site):
    """Return the variables of a user who has the Role in the docs, and no Argo Server."""
    role = yaml.safe_load(re.search(r"```yaml\n(.*?)```", DOCS.read_text(), re.DOTALL)[1])
    site.create(role)
    site.kubectl("create", "serviceaccount", "user")
    bound = [f"--role={role['metadata']['name']}", f"--serviceaccount={site.namespace}:user"]
    site.kubectl("create", "rolebinding", "user", *bound)
    config = yaml.safe_load(site.rig.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": site.kubectl("create", "token", "user").strip()}
    (site.folder / "kubeconfig").write_text(yaml.safe_dump(config))
    return {"KUBECONFIG": str(site.folder / "kubeconfig"), "ARGO_SERVER": None}


def test_a_user_reaches_into_a_run_and_frees_the_volume(site):
    site.write_cluster(store=...)
    user = documented_user(site)
    trainlane = partial(site.trainlane, env=user)
    run = Run(site, {"train": {"nodes": 2, "run": JOB}})
    run.until(lambda: all(f"[node-{n}] hello" in run.told("train") for n in (0, 1)), "both nodes")

    script = 'cat; echo "$NODE_RANK of $NNODES $OUTPUT_DIR"; echo wrong >&2; exit 7'
    shown = trainlane("exec", "latest", "--node=1", "--", "bash", "-c", script, status=7)
    assert re.fullmatch(rf"1 of 2 /\S+/runs/{run.name}/main/train/output\n", shown.stdout)
    assert shown.stderr.endswith("\nwrong\n")
    assert "node 0 has 33 111" in in_a_terminal(
        site, user, run.name, 'echo "node $NODE_RANK has $(stty size)"'
    )
    assert trainlane("logs", run.name, "--rank=1").stdout == "hello from 1\n"

    run.finish("train")
    assert run.await_end() == "Succeeded"
    weights = run.file("train", "output/weights").read_bytes()
    (site.folder / "got/output").mkdir(parents=True)
    (site.folder / "got/output/模型 a").write_text("1\n")
    site.kubectl("delete", "workflow", run.name)
    with ThreadPoolExecutor() as pool:
        mistyped = pool.submit(trainlane, "cp", run.name, "train/output/weight", "got", status=2)
        copied = json.loads(trainlane("cp", run.name, "train/output", "got", "--json").stdout)
    assert "did you mean `weights`?" in mistyped.result().stderr
    assert (copied["files"], copied["fetched_bytes"]) == (2, len(weights))
    assert (site.folder / "got/output/weights").read_bytes() == weights

    flags = ["--cluster", site.cluster_file, "--keep=0", "--older-than=0", "--yes"]
    pruned = trainlane("prune", *flags, "--checkpoints-older-than=0").stdout
    assert re.search(rf"runs/{run.name} +it is its pipeline's newest success", pruned)
    assert re.search(rf"runs/{run.name}/main/train/checkpoints +they may be the only copy", pruned)
    assert list(site.volume.glob("runs/*/*/*/checkpoints/finish"))
    run.until(lambda: "trainlane-cp-" not in site.kubectl("get", "workflows,pods"), "the pods of cp to go")


def in_a_terminal(site, user, run, line):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 33, 111, 0, 0))
    variables = os.environ | user | {"TRAINLANE_CLUSTER": str(site.cluster_file)}
    command = [Path(sys.executable).with_name("trainlane"), "exec", run]
    variables = {name: value for name, value in variables.items() if value is not None}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, env=variables, cwd=site.folder) as shell:
        os.write(ours, f"sleep 1; {line}; exit 3\n".encode())
        try:
            assert shell.wait(120) == 3
        finally:
            shell.kill()
    assert termios.tcgetattr(theirs)[3] & termios.ECHO
    shown = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    return shown
