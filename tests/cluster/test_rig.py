"""The rig itself: if one of these fails, the other cluster tests say nothing about the product."""

import hashlib
import json
from pathlib import Path

import httpx2 as httpx
import pytest

from tests.cluster.rig import confine, images
from tests.cluster.rig.layout import HOST_UID, RigError
from tests.cluster.rig.site import PPU


def pod_spec(site, script, image=None, **container):
    main = {"name": "main", "image": image or site.rig.busybox_image, "command": ["sh", "-ec", script]}
    return {
        "restartPolicy": "Never",
        "containers": [main | {"volumeMounts": [{"name": "volume", "mountPath": "/volume"}]} | container],
        "volumes": [{"name": "volume", "persistentVolumeClaim": {"claimName": site.claim}}],
    }


def start_pod(site, name, spec):
    site.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})


def outcome(site, kind, name):
    def ended():
        status = site.get(kind, name).get("status", {})
        states = [
            status.get("phase"),
            *(c["type"] for c in status.get("conditions", []) if c["status"] == "True"),
        ]
        return next((state for state in states if state in ("Succeeded", "Failed", "Error")), None)

    return site.rig.wait_for(ended, f"{kind} {name} to end", timeout=400)


def test_nothing_in_the_cluster_is_the_hosts_root_or_has_a_route_out(rig):
    init = Path(f"/proc/{confine.init_pid()}")
    assert (init / "uid_map").read_text().split() == ["0", str(HOST_UID), "65536"]
    destinations = [line.split()[1] for line in (init / "net/route").read_text().splitlines()[1:]]
    assert destinations and "00000000" not in destinations


def test_a_one_pod_workflow_writes_the_volume_an_output_and_an_artifact(rig, site):
    site.use_artifact_repository()
    site.kubectl("create", "role", "executor", "--verb=create,patch", "--resource=workflowtaskresults")
    site.kubectl(
        "create", "rolebinding", "executor", "--role=executor", f"--serviceaccount={site.namespace}:default"
    )
    pod = pod_spec(site, "printf hello | tee /volume/greeting > /tmp/greeting")
    outputs = {
        "parameters": [{"name": "greeting", "valueFrom": {"path": "/tmp/greeting"}}],
        "artifacts": [{"name": "greeting", "path": "/tmp/greeting", "archive": {"none": {}}}],
    }
    template = {"name": "greet", "container": pod["containers"][0], "outputs": outputs}
    workflow = {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "metadata": {"name": "one"},
        "spec": {"entrypoint": "greet", "templates": [template], "volumes": pod["volumes"]},
    }

    site.argo("submit", "-", stdin=json.dumps(workflow))

    assert outcome(site, "workflow", "one") == "Succeeded"
    assert (
        site.get("workflow", "one")["status"]["nodes"]["one"]["outputs"]["parameters"][0]["value"] == "hello"
    )
    assert (site.volume / "greeting").read_text() == "hello"
    assert rig.s3.get_object(Bucket=site.bucket, Key="artifacts/one/one/greeting")["Body"].read() == b"hello"
    assert "<title>Argo" in httpx.get(rig.argo_url, timeout=30).text


@pytest.mark.parametrize("made_by", ["image push", pytest.param("Dockerfile", marks=pytest.mark.slow)])
def test_the_steps_image_runs_trainlane_and_git_without_root_from_bytecode(rig, site, made_by):
    image = rig.steps_image
    if made_by == "Dockerfile":
        images.provide(built := images.steps_by_dockerfile())
        image = built.name
    script = (
        "id -u; trainlane --help > /dev/null; git --version > /dev/null; python -v -m trainlane --help 2>&1"
    )
    start_pod(site, "steps", pod_spec(site, script, image))
    assert outcome(site, "pod", "steps") == "Succeeded"
    log = site.kubectl("logs", "steps").splitlines()
    assert log[0] == "65532"
    compiled_now = [line for line in log if line.startswith("# code object from") and line.endswith(".py")]
    assert compiled_now == []


def test_the_hub_serves_what_it_lists(rig):
    api = f"{rig.hub_endpoint}/api/models/{rig.tiny_model}"
    commit = httpx.get(f"{api}/revision/main", timeout=30).json()["sha"]
    tree = {e["path"]: e for e in httpx.get(f"{api}/tree/{commit}?recursive=true", timeout=30).json()}
    url = f"{rig.hub_endpoint}/{rig.tiny_model}/resolve/{commit}/model.safetensors"
    halves = [httpx.get(url, headers={"Range": f"bytes={part}"}, timeout=30) for part in ("0-99", "100-")]
    whole = b"".join(half.content for half in halves)
    assert hashlib.sha256(whole).hexdigest() == tree["model.safetensors"]["lfs"]["oid"]
    assert "extra/vocab.txt" in tree
    assert httpx.get(f"{api}/revision/other", timeout=30).status_code == 404


def test_devices_are_one_to_a_node_and_a_tiny_volume_fills_up_on_both(rig, make_site):
    assert [node["status"]["capacity"][PPU] for node in rig.get("nodes")] == ["1", "1"]
    site = make_site(volume_size="1m")
    (site.volume / "ballast").write_bytes(bytes(900_000))
    script = "cd /volume; touch $HOSTNAME; until [ -e a -a -e b ]; do sleep 1; done; cp ballast $HOSTNAME"
    with rig.add_resource() as device:
        for name in "ab":
            start_pod(site, name, pod_spec(site, script, resources={"limits": {device: 1}}))
        assert [outcome(site, "pod", name) for name in "ab"] == ["Failed", "Failed"]
    assert {pod["spec"]["nodeName"] for pod in site.get("pods")} == set(rig.nodes)
    assert all("No space left" in site.kubectl("logs", name) for name in "ab")


def test_the_training_operator_validates_and_runs_torchrun_on_two_nodes(rig, site):
    (site.volume / "sum.py").write_text(
        "import torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "total = torch.tensor(dist.get_rank() + 1)\n"
        "dist.all_reduce(total)\n"
        "print('total', total.item())\n"
        "dist.destroy_process_group()\n"
    )

    def job(container):
        roles = {}
        for role, node in zip(("Master", "Worker"), rig.nodes, strict=True):
            pod = pod_spec(site, "torchrun /volume/sum.py", rig.job_image, name=container)
            torch = site.accelerator()["patch"]["spec"]
            pod["volumes"] += torch["volumes"]
            pod["containers"][0]["volumeMounts"] += torch["containers"][0]["volumeMounts"]
            roles[role] = {
                "replicas": 1,
                "restartPolicy": "Never",
                "template": {"spec": pod | {"nodeName": node}},
            }
        spec = {"nprocPerNode": "1", "pytorchReplicaSpecs": roles}
        return {
            "apiVersion": "kubeflow.org/v1",
            "kind": "PyTorchJob",
            "metadata": {"name": "sum"},
            "spec": spec,
        }

    with pytest.raises(RigError, match="denied the request"):
        site.create(job("misnamed"))
    site.create(job("pytorch"))
    assert outcome(site, "pytorchjob", "sum") == "Succeeded"
    assert "total 3" in site.kubectl("logs", "sum-master-0")


def test_the_mpi_operator_runs_mpirun_over_ssh(rig, site):
    def role(replicas, script):
        return {"replicas": replicas, "template": {"spec": pod_spec(site, script, rig.job_image)}}

    roles = {
        "Launcher": role(1, "mpirun --allow-run-as-root -np 2 hostname > /volume/hosts"),
        "Worker": role(2, "exec /usr/sbin/sshd -De"),
    }
    spec = {"launcherCreationPolicy": "WaitForWorkersReady", "mpiReplicaSpecs": roles}
    site.create(
        {"apiVersion": "kubeflow.org/v2beta1", "kind": "MPIJob", "metadata": {"name": "mpi"}, "spec": spec}
    )
    assert outcome(site, "mpijob", "mpi") == "Succeeded"
    assert sorted((site.volume / "hosts").read_text().split()) == ["mpi-worker-0", "mpi-worker-1"]


@pytest.mark.slow
def test_the_api_server_comes_back_with_its_objects(rig, site):
    with rig.api_outage(10):
        assert not rig.api_is_up()
    assert site.get("pvc", site.claim)["status"]["phase"] == "Bound"
