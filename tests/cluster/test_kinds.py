"""Every job kind, from `trainlane submit` to its logs.

Pod and Job run under Kubernetes itself; PyTorchJob, PaddleJob and MPIJob v2beta1 under Kubeflow's operators;
TrainJob, Volcano Job and AscendJob under stand_in.py. Several tests read each pipeline's one run.
"""

import re

import pytest

from tests.cluster.kind_runs import MPIRUN, TEXT, Run, check_mpirun
from tests.cluster.stand_in import CHIP, standing_in
from tests.cluster.vendor_crds import STOOD_IN_FOR, best_crd, installed, vendor_crd
from tests.support.attempts import VARIANTS, render
from tests.support.operators import pods_of
from trainlane.core.kube.client import Kube, KubeError
from trainlane.steps.train.kinds.registry import COMPANIONS, JOB_APIS

# Whoever listens hears from the other nodes through MASTER_ADDR, so names and ports must be right.
MEET = """python - <<'END'
import os, socket, time
rank, nodes, port = (int(os.environ[name]) for name in ("NODE_RANK", "NNODES", "MASTER_PORT"))
role = os.environ.get("MS_ROLE")
if role == "MS_SCHED" or (not role and rank == 0):
    server = socket.create_server(("", port))
    print("heard", *sorted(server.accept()[0].recv(9).decode() for _ in range(nodes - (not role))))
else:
    while True:
        try:
            socket.create_connection((os.environ["MASTER_ADDR"], port), 5).sendall(b"%d" % rank)
            break
        except OSError:
            time.sleep(1)
print(f"rank {rank} of {nodes}", os.environ["TEXT"], os.environ.get("ASCEND_VISIBLE_DEVICES", "-"))
END"""
# Each rank knows half of the answer, so only averaged gradients can find both weights.
TRAIN = """cat > /tmp/fit.py <<'END'
import torch, torch.distributed as dist
dist.init_process_group("gloo")
rank = dist.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1, bias=False))
x, y = torch.eye(2)[rank:rank + 1], torch.tensor([[3.0 + 4 * rank]])
for step in range(1, 41):
    model.zero_grad()
    loss = torch.nn.functional.mse_loss(model(x), y)
    loss.backward()
    model.module.weight.data -= 0.5 * model.module.weight.grad
weights = [round(weight, 2) for weight in model.module.weight[0].tolist()]
print(f"rank {rank} of {dist.get_world_size()} fitted {weights}")
dist.destroy_process_group()
END
torchrun /tmp/fit.py"""
# Node 0 would hold its devices for an hour.
CRASH = """
[ "$NODE_RANK" = 1 ] || { touch "$OUTPUT_DIR/up"; sleep 3600; }
until [ -e "$OUTPUT_DIR/up" ]; do sleep 0.2; done; echo "last words"; exit 7"""
FAIL_ONCE = (
    """
if [ "$NODE_RANK" = 1 ] && mkdir "$OUTPUT_DIR/failed" 2>/dev/null; then echo "a chip fell out"; exit 9; fi
echo "MindIO at $POD_IP:$TTP_PORT"
"""
    + MEET
)
CRASHING = ["job", "pytorchjob", "paddlejob", "trainjob", "volcano", "ascendjob"]


@pytest.fixture(scope="module")
def ready(module_site):
    site = module_site
    ascend = site.accelerator(kind="ascendjob", node_selector=None)
    ascend["patch"]["spec"]["volumes"].append(
        {"name": "ascend-driver", "hostPath": {"path": str(site.volume)}}
    )
    site.write_cluster(accelerators={"ascend-910b": ascend})
    with installed(*map(best_crd, STOOD_IN_FOR)), standing_in(site.namespace):
        site.trainlane("install")
        yield site


@pytest.fixture(scope="module")
def portable(ready):
    jobs = {kind: {"kind": kind, "run": MEET} for kind in ("job", "paddlejob", "trainjob")}
    jobs["pod"] = {"nodes": 1, "run": MEET}
    jobs["pytorchjob"] = {"kind": "pytorchjob", "run": TRAIN, "resources": {"memory": "1Gi"}}
    jobs["mpijob"] = {"kind": "mpijob", "run": MPIRUN}
    return Run(ready, "cpu", jobs)


@pytest.fixture(scope="module")
def ascend(rig, ready):
    jobs = {
        "ascendjob": {"run": MEET},
        "mindspore": {"run": MEET, "options": {"framework": "mindspore"}},
        "volcano": {"kind": "volcano", "run": MEET},
    }
    tolerant = {"run": FAIL_ONCE, "options": {"rescheduling": "pod", "dying_gasp": True}}
    jobs |= {f"tolerant-{kind}": tolerant | {"kind": kind} for kind in ("ascendjob", "volcano")}
    with rig.add_resource(CHIP, per_node=8):
        return Run(ready, "ascend-910b", jobs)


@pytest.fixture(scope="module")
def crashed(ready):
    jobs = {kind: {"kind": kind, "run": CRASH} for kind in CRASHING}
    jobs["mpijob"] = {"kind": "mpijob", "run": "mpirun -np 2 sh -c 'echo last words; exit 7'"}
    return Run(ready, "cpu", jobs)


def test_the_api_server_and_the_webhooks_accept_every_manifest_and_every_pod(ready, shared):
    # Both MPIJob versions are one CRD, so v1's schema is served here under another group.
    v1 = vendor_crd("mpijob-v1")
    v1["spec"]["group"] = "v1.rig.test"
    v1["spec"]["names"] = {"kind": "MPIJob", "plural": "oldmpijobs"}
    v1["metadata"]["name"] = "oldmpijobs.v1.rig.test"
    plurals = {(api.api_version, api.kind): api.plural for api in (*JOB_APIS, *COMPANIONS)}
    cluster = {
        "namespace": ready.namespace,
        "queue": "team",
        "pull_secrets": ["registry"],
        "secrets": {"jobs": "keys"},
    }
    kube = Kube(timeout_s=120)

    def admit(manifest):
        plural = plurals[manifest["apiVersion"], manifest["kind"]]
        if (manifest["apiVersion"], manifest["kind"]) == ("kubeflow.org/v1", "MPIJob"):
            manifest, plural = manifest | {"apiVersion": "v1.rig.test/v1"}, "oldmpijobs"
        return kube.create(plural, manifest, ready.namespace, dry_run=True)

    with installed(v1):
        for variant in VARIANTS:
            tolerant = variant.startswith(("ascendjob", "volcano"))
            job = {"secrets": ["KEY"], "avoid_hosts": ["a", "b"]}
            job["options"] = (
                {"rescheduling": "process", "dying_gasp": True, "rank_table": True} if tolerant else {}
            )
            for accelerator in ("ppu-810e", "ascend-910b-16", "kunlunxin-p800", "h100"):
                _, manifests = render(variant, accelerator, cluster, **job)
                for manifest in (*manifests, *pods_of(manifests)):
                    assert admit(manifest)["metadata"]["uid"]
            with pytest.raises(KubeError, match="unknown field"):
                for manifest in render(variant, "h100", cluster, patch={"spec": {"hostNetwerk": True}})[1]:
                    admit(manifest)


def test_a_pod_is_node_0_of_1(portable):
    assert portable.logs("pod") == {"node-0": f"heard\nrank 0 of 1 {TEXT} -\n"}


@pytest.mark.parametrize("kind", ["job", "paddlejob", "trainjob"])
def test_two_nodes_meet_as_ranks_0_and_1(portable, kind):
    assert portable.logs(kind) == {
        "node-0": f"heard 1\nrank 0 of 2 {TEXT} -\n",
        "node-1": f"rank 1 of 2 {TEXT} -\n",
    }


def test_a_pytorchjob_trains_with_a_bare_torchrun(portable):
    logs = portable.logs("pytorchjob")
    for rank in (0, 1):
        assert f"rank {rank} of 2 fitted [3.0, 7.0]" in logs[f"node-{rank}"]


def test_an_mpijobs_ranks_run_on_its_workers_with_the_jobs_environment(portable):
    assert set(portable.logs("mpijob")) == {"node-0", "worker-0", "worker-1"}
    check_mpirun(portable.folder / "mpijob")


@pytest.mark.parametrize("kind", ["ascendjob", "volcano"])
def test_ascend_nodes_meet_and_are_told_their_chips(ascend, kind):
    assert ascend.logs(kind) == {
        "node-0": f"heard 1\nrank 0 of 2 {TEXT} Ascend910-0\n",
        "node-1": f"rank 1 of 2 {TEXT} Ascend910-0\n",
    }


def test_mindspores_scheduler_hears_both_nodes_and_is_none_itself(ascend):
    logs = ascend.logs("mindspore")
    assert logs.pop("scheduler").startswith("heard 0 1\n")
    assert logs == {f"node-{rank}": f"rank {rank} of 2 {TEXT} Ascend910-0\n" for rank in (0, 1)}


@pytest.mark.parametrize("kind", ["ascendjob", "volcano"])
def test_a_pod_that_the_cluster_reschedules_does_not_end_the_attempt(ascend, kind):
    lines = ascend.logs(f"tolerant-{kind}")["node-1"].splitlines()
    assert lines[0] == "a chip fell out"
    assert re.fullmatch(r"MindIO at [\d.]{7,}:8000", lines[1])
    assert lines[2].startswith("rank 1 of 2")


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*CRASHING, "mpijob"])
def test_one_failed_rank_fails_the_job_with_its_last_words(crashed, kind):
    rank = 0 if kind == "mpijob" else 1
    assert "last words" in crashed.logs(kind, "failed")[f"node-{rank}"]
    failure = crashed.result(kind)["failure"]
    assert failure["node"] == rank
    assert re.search(r"\b7\b", failure["message"])


@pytest.mark.usefixtures("portable", "ascend")
def test_nothing_is_left_to_hold_a_device(ready):
    kube = Kube(timeout_s=120)
    apis = [api for api in (*JOB_APIS, *COMPANIONS) if kube.served(api.api_version, api.plural)]
    assert len(apis) == len(JOB_APIS) + len(COMPANIONS) - 1
    for api in apis:
        left = kube.list(api.api_version, api.plural, ready.namespace, labels="trainlane/job")
        assert [each["metadata"]["name"] for each in left] == [], api
