"""Each kind's command, run by bash with the variables that its operator and the kubelet would give."""

import os
import re
import subprocess
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.attempts import VARIANTS, main_container, render
from tests.support.operators import hostfile, pods_of
from trainlane.steps.train.kinds.registry import KINDS

SHOW = 'echo "$NODE_RANK/$PET_NODE_RANK of $NNODES x $PET_NPROC_PER_NODE at $MASTER_ADDR:$MASTER_PORT"'
AWKWARD = """$(HOME) $$ $$$(OUTPUT_DIR) ${X} {{workflow.name}} 'a' "b" \\n & `c` 训练\nline two"""
MASTERS = {
    "job": "{name}-0.{name}:29500",
    "pytorchjob": "{name}-master-0:23456",
    "paddlejob": "{name}-worker-0:36543",
    "trainjob": "{name}-node-0-0.{name}:29500",
    "volcano": "{name}-worker-0.{name}:23456",
    "ascendjob": "{name}-master-0:2222",
    "ascendjob-mindspore": "{name}-scheduler-0:2222",
}
# The image's ssh: like sshd, it hands the command none of the caller's variables.
SSH = """#!/bin/bash
[[ $* == *-worker-* ]] || { echo "the image's ssh: $*"; exit; }
exec env -i /bin/sh -c "${*: -1}"
"""


def start(pod, moved=None, path=os.environ["PATH"]):
    """As the kubelet would. `moved` maps paths inside the container to paths here."""
    container, env = main_container(pod), {"PATH": path}

    def expand(text):
        for inside, here in (moved or {}).items():
            text = text.replace(inside, str(here))
        return re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", text)

    for entry in container["env"]:
        if "value" in entry:
            env[entry["name"]] = expand(entry["value"])
        elif label := re.fullmatch(r"metadata.labels\['(.*)'\]", entry["valueFrom"]["fieldRef"]["fieldPath"]):
            env[entry["name"]] = pod["metadata"]["labels"][label[1]]
        else:
            env[entry["name"]] = f"address-of-{pod['metadata']['name'][-8:]}"
    command = [expand(word) for word in container["command"] + container["args"]]
    return subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)


@pytest.fixture
def rendered(tmp_path):
    def prepare(variant, accelerator="ascend-910b", **job):
        cluster = {"volume": {"claim": "nas", "mount": str(tmp_path)}}
        attempt, manifests = render(variant, accelerator, cluster, uid=uuid.uuid4().hex, **job)
        Path(attempt.log_folder).mkdir(parents=True)
        return attempt, manifests

    return prepare


def run_all(attempt, manifests):
    processes = [start(pod) for pod in pods_of(manifests)]
    assert [process.wait(30) for process in processes] == [0] * len(processes)
    return {log.stem: log.read_text() for log in Path(attempt.log_folder).glob("*.log")}


@pytest.mark.parametrize("devices", [4, 0])
@pytest.mark.parametrize("variant", MASTERS)
def test_every_node_gets_its_own_rank_and_the_same_master(rendered, variant, devices):
    attempt, manifests = rendered(variant, nodes=3, devices=devices, run=SHOW)
    logs = run_all(attempt, manifests)
    assert ("scheduler" in logs) == (variant == "ascendjob-mindspore")
    logs.pop("scheduler", None)
    master = MASTERS[variant].format(name=attempt.name)
    assert logs == {f"node-{r}": f"{r}/{r} of 3 x {devices or 1} at {master}\n" for r in range(3)}


@pytest.mark.parametrize("variant", ["pod", *MASTERS])
def test_the_rank_read_from_a_pod_is_the_rank_that_it_runs_with(rendered, variant):
    nodes = 1 if variant == "pod" else 2
    attempt, manifests = rendered(variant, nodes=nodes, run='echo -n "$POD"')
    ranks = {}
    for pod in pods_of(manifests):
        name = pod["metadata"]["name"]
        main_container(pod)["env"].append({"name": "POD", "value": name})
        assert start(pod).wait(30) == 0
        ranks[KINDS[attempt.job.kind].rank(attempt, pod)] = name
    ranks.pop(None, None)
    assert ranks == {r: Path(attempt.log_folder, f"node-{r}.log").read_text() for r in range(nodes)}


@pytest.mark.parametrize("variant", ["pod", "job"])
def test_text_that_the_kubelet_would_expand_arrives_as_written(rendered, variant):
    run = f"cat <<'END'\n{AWKWARD}\nEND\nprintf %s \"$TEXT\""
    attempt, manifests = rendered(variant, nodes=1, run=run, env={"TEXT": AWKWARD})
    assert run_all(attempt, manifests) == {"node-0": f"{AWKWARD}\n{AWKWARD}"}


def test_the_operators_own_rank_variables_keep_their_meaning(rendered):
    attempt, manifests = rendered("ascendjob", devices=2, run='echo "$RANK $WORLD_SIZE $LOCAL_RANK"')
    assert run_all(attempt, manifests) == {"node-0": "0 4 0,1\n", "node-1": "1 4 0,1\n"}


@pytest.mark.parametrize("variant", [name for name in VARIANTS if name.startswith("mpijob")])
def test_an_mpi_launcher_runs_commands_on_workers_in_their_own_environment(rendered, tmp_path, variant):
    run = f"""
        for host in $(cut -d ' ' -f 1 "$HOSTFILE"); do ssh -x "$host" '{SHOW}'; done
        ssh -2 -a -l root -o PasswordAuthentication=no "$host" printf %s\\\\\\\\n '"$TEXT"'
        ssh -p 22 git@example.test version
        {SHOW}
    """
    attempt, manifests = rendered(variant, devices=2, run=run, env={"TEXT": AWKWARD})
    (tmp_path / "hostfile").write_text(hostfile(manifests[-1]))
    for name, text in {"ssh": SSH, "kubexec.sh": SSH, "sshd": "#!/bin/sh\nexec sleep 60"}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    moved = {"/tmp/trainlane-mpi": tmp_path / "bin", "/etc/mpi": tmp_path, "/usr/sbin": tmp_path}
    launcher, *workers = pods_of(manifests)
    with ExitStack() as running:
        for worker in workers:
            running.callback(running.enter_context(start(worker, moved | {"/run/sshd": tmp_path})).terminate)
        assert start(launcher, moved, f"{tmp_path}:{os.environ['PATH']}").wait(30) == 0

    place = "of 2 x 2 at address-of-worker-0:29500"
    assert Path(attempt.log_folder, "node-0.log").read_text().splitlines() == [
        f"0/0 {place}",
        f"1/1 {place}",
        *AWKWARD.splitlines(),
        "the image's ssh: -p 22 git@example.test version",
        f"0/0 {place}",
    ]
    assert [KINDS["mpijob"].rank(attempt, pod) for pod in (launcher, *workers)] == [0, None, None]
    assert list(Path("/tmp").glob(f"{attempt.name}-*")) == []


def test_a_volcano_jobs_task_indexes_are_its_ranks(rendered):
    """MindCluster copies VC_TASK_INDEX into its rank table, so no two pods may share one."""
    attempt, manifests = rendered("volcano", nodes=3, run='echo "$VC_TASK_INDEX $RANK $WORLD_SIZE"')
    assert run_all(attempt, manifests) == {f"node-{rank}": f"{rank} {rank} 3\n" for rank in range(3)}
