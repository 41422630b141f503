import json
import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml

from tests.support.attempts import spec_of
from tests.support.laptop import trainlane
from tests.support.pai_jobs import DlcJob
from tests.support.pai_server import serving_pai
from tests.support.small_cluster import SmallCluster, claim, node, secret
from trainlane.client.admin.doctor import argo as argo_checks
from trainlane.client.admin.doctor import devices, hera_command, orphans, queue, run, storage
from trainlane.client.admin.doctor.pod_security import ENFORCE_LABEL, check_pod_security
from trainlane.client.admin.install import installation
from trainlane.configs.schema.cluster import Cluster
from trainlane.core import clock
from trainlane.core.records.contracts import PIPELINE_LABEL
from trainlane.steps.train.backends.choose import choose_platform

PPU, NPU = "alibabacloud.com/ppu", "huawei.com/Ascend910"


def cluster(**keys):
    return Cluster.model_validate({"name": "c", "namespace": "team", "volume": {"claim": "nas"}, **keys})


def told(findings):
    return "\n".join(f"{finding.status}: {finding.detail} -> {finding.fix}" for finding in findings)


@pytest.mark.parametrize(
    ("claims", "start", "text"),
    [
        ([claim("nas")], "ok", "bound"),
        ([claim("other")], "failed", "name one of: other"),
        ([claim("nas", mode="ReadWriteOnce")], "warning", "one node only"),
        ([claim("nas", phase="Pending")], "warning", "kubectl describe pvc nas -n team"),
    ],
)
def test_the_claim(claims, start, text):
    said = told(storage.check_volume(SmallCluster(persistentvolumeclaims=claims), cluster()))
    assert said.startswith(start)
    assert text in said


def test_secrets_are_checked_by_their_keys_and_never_shown():
    named = cluster(secrets={"storage": "oss", "hub": "hub", "jobs": "jobs"}, pull_secrets=["acr"])
    kube = SmallCluster(secrets=[secret("oss", "OSS_ACCESS_KEY_ID"), secret("hub", "HF_TOKEN")])
    findings = list(storage.check_secrets(kube, named))
    assert [finding.status for finding in findings] == ["failed", "ok", "failed", "failed"]
    assert "--from-literal=OSS_ACCESS_KEY_SECRET=..." in findings[0].fix
    assert "create secret docker-registry acr -n team" in findings[3].fix
    assert "ZHVt" not in told(findings)


@pytest.mark.parametrize(
    ("accelerator", "nodes", "text"),
    [
        (
            "ppu-810e",
            [node(PPU, 16), node(PPU, 16), node(PPU, 16, ready="False")],
            f"ok: ppu-810e: 32 × {PPU} on 2",
        ),
        ("ppu-810e", [node(PPU, 16, memory="8Ei")], "ok: "),
        ("ppu-810e", [node(NPU, 8)], f"no ready node has {PPU} -> check the device plugin"),
        ("ppu-810e", [node(PPU, 8)], "accelerators.ppu-810e.devices_per_node: 8"),
        ("ppu-810e", [node(PPU, 16, cpu="63500m")], "lower `accelerators.ppu-810e.resources.cpu`"),
        ("ppu-810", [node(PPU, 16)], "warning: ppu-810 is no profile"),
        ("ascend-910b", [node(NPU, 8)], "accelerator-type=module-910b-8 -> label the nodes"),
    ],
)
def test_devices(accelerator, nodes, text):
    assert text in told(
        devices.check_devices(SmallCluster(nodes=nodes), cluster(accelerators={accelerator: {}}))
    )


def rdma_warnings(offered, accelerator="nvidia", resource="nvidia.com/gpu", **profile):
    kube = SmallCluster(nodes=[node(resource, 16, **offered)] * 2)
    results = devices.check_devices(kube, cluster(accelerators={accelerator: profile}))
    return [result for result in results if "TCP" in result.detail]


@pytest.mark.parametrize("name", ["rdma/hca", "aliyun/erdma", "vpc.amazonaws.com/efa", "nvidia.com/mlnxnics"])
def test_rdma_that_the_profile_does_not_request_is_a_warning_until_its_fix_is_made(name):
    (warning,) = rdma_warnings({name: "1k"})
    assert (warning.status, name in warning.detail, "IPC_LOCK" in warning.fix) == ("warning", True, True)
    assert rdma_warnings({name: "1k"}, multi_node=yaml.safe_load(warning.fix.partition("`: ")[2])) == []


def test_rdma_that_is_absent_or_needs_no_request_is_no_warning():
    assert rdma_warnings({"rdma/hca": "0", "example.com/default-processor": "1"}) == []
    assert rdma_warnings({"rdma/hca": "1"}, "ppu-810e", PPU) == []
    anywhere = {"host-arch": None, "accelerator-type": None}
    assert rdma_warnings({"rdma/hca": "1"}, "ascend-910b", NPU, node_selector=anywhere) == []


def test_a_missing_operator_is_named_with_the_kind_that_needs_none():
    said = told(devices.check_operators(SmallCluster(nodes=[node(PPU, 16)]), cluster()))
    assert "failed: ppu-810e needs the job kind pytorchjob" in said
    assert "training-operator, or set `accelerators.ppu-810e.kind: job`" in said
    with_operator = SmallCluster(["pytorchjobs"], nodes=[node(PPU, 16)])
    assert "failed" not in told(devices.check_operators(with_operator, cluster()))


@pytest.mark.parametrize(
    ("tag", "available", "text"),
    [
        ("v3.5.15", 1, "failed: version v3.5.15"),
        ("v3.10.0@sha256:1", 1, "ok: version v3.10.0"),
        ("v4.0.4", 0, "not running"),
    ],
)
def test_argos_controller(tag, available, text):
    pod = {"spec": {"containers": [{"image": f"registry.test:5000/workflow-controller:{tag}"}]}}
    metadata = {"name": "workflow-controller", "namespace": "argo"}
    deployment = {"metadata": metadata, "spec": {"template": pod}, "status": {"availableReplicas": available}}
    assert text in told(
        argo_checks.check_controller(SmallCluster(["workflows"], deployments=[deployment]), cluster())
    )


def test_an_installation_from_another_cluster_file_is_noticed():
    kube = SmallCluster(**{f"{item['kind'].lower()}s": [item] for item in installation(cluster())})
    assert {finding.status for finding in argo_checks.check_installation(kube, cluster())} == {"ok"}
    assert "failed: WorkflowTemplate" in told(
        argo_checks.check_installation(kube, cluster(image="r.test/new"))
    )


def test_a_paid_job_is_an_orphan_only_if_its_workflow_is_known_to_have_ended(tmp_path, monkeypatch):
    monkeypatch.setattr("trainlane.core.pai.jobs.time.sleep", lambda _: None)
    phases = {"terminated": "Failed", "live": "Running"}
    kube = SmallCluster(
        workflows=[
            {
                "metadata": {"name": uid, "uid": uid, "labels": {PIPELINE_LABEL: "demo"}},
                "status": {"phase": phase},
            }
            for uid, phase in phases.items()
        ]
    )
    with serving_pai(tmp_path, monkeypatch) as pai:
        for uid in (*phases, "of-another-cluster"):
            pai.jobs[uid] = DlcJob(uid, {"DisplayName": f"train.{uid}"}, tmp_path / uid, ["Queuing"])
        (finding,) = orphans.check_orphans(kube, cluster(pai=pai.settings()))
        assert finding.detail.endswith("ended: DLC job terminated of the Workflow terminated")
        finding.repair()
        assert [job.status for job in pai.jobs.values()] == ["Stopped", "Creating", "Creating"]
        assert told(orphans.check_orphans(kube, cluster(pai=pai.settings()))).startswith("ok")


def test_a_paid_job_whose_workflow_was_deleted_has_a_limit_and_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr("trainlane.core.pai.jobs.time.sleep", lambda _: None)

    def kubernetes(claim_uid, *workflows):
        nas = claim("nas")
        nas["metadata"]["uid"] = claim_uid
        return SmallCluster(persistentvolumeclaims=[nas], workflows=list(workflows))

    scheduled = {
        "metadata": {"name": "run", "uid": "uid"},
        "spec": {"activeDeadlineSeconds": 3600},
        "status": {"phase": "Running", "startedAt": clock.timestamp()},
    }
    with serving_pai(tmp_path, monkeypatch) as pai:
        pai.waits = ["Queuing"] * 99
        spec = spec_of("cpu", {"pai": pai.settings()}, resources={"cpu": "1", "memory": "1Gi"})
        spec = replace(spec, log_folder=str(tmp_path))
        running = kubernetes("ours", scheduled)
        choose_platform(spec.cluster, running).backend(spec.owner).submit(spec)
        (job,) = pai.jobs.values()
        assert 55 < job.request["JobMaxRunningTimeMinutes"] <= 63
        assert told(orphans.check_orphans(running, spec.cluster)).startswith("ok")
        (on_a_namesake,) = orphans.check_orphans(kubernetes("another"), spec.cluster)
        assert (on_a_namesake.status, on_a_namesake.repair) == ("failed", None)
        (deleted,) = orphans.check_orphans(kubernetes("ours"), spec.cluster)
        assert deleted.detail.endswith("DLC job dlc0001 of the run run")
        deleted.repair()
        assert job.status == "Stopped"


@pytest.mark.parametrize(
    ("kube", "text"),
    [
        (SmallCluster(), "failed: neither Kueue nor Volcano is installed"),
        (
            SmallCluster(["localqueues"], localqueues=[{"metadata": {"name": "teams"}}]),
            "did you mean `teams`",
        ),
        (
            SmallCluster(["localqueues"], localqueues=[{"metadata": {"name": "team"}}]),
            "ok: team is a queue of Kueue",
        ),
    ],
)
def test_the_queue(kube, text):
    assert text in told(queue.check_queue(kube, cluster(queue="team")))


@pytest.mark.parametrize(
    "labels", [{"node.kubernetes.io/npu.chip.name": "910B3"}, {"servertype": "Ascend910B-20"}, {}]
)
def test_the_advice_for_ascend_nodes_without_the_old_labels_works(labels):
    kube = SmallCluster(nodes=[node(NPU, 8, labels)])
    (finding,) = devices.check_devices(kube, cluster(accelerators={"ascend-910b": {}}))
    changes = yaml.safe_load(finding.fix.partition("`accelerators.ascend-910b`: ")[2])
    assert changes["annotations"] == {"huawei.com/schedule_policy": "chip8-node8"}
    assert told(devices.check_devices(kube, cluster(accelerators={"ascend-910b": changes}))).startswith("ok")


def test_what_the_user_may_not_read_is_unknown_and_stops_no_other_check(monkeypatch):
    kube = SmallCluster(forbids=["namespaces", "nodes"], persistentvolumeclaims=[claim("nas")])
    kube.create = lambda plural, review: {
        "status": {"allowed": review["spec"]["resourceAttributes"]["verb"] != "patch"}
    }
    monkeypatch.setattr(run, "Kube", lambda context: kube)
    found = dict(run.examine(cluster()))
    statuses = [found[name].status for name in ("argo", "rights", "volume", "devices", "store")]
    assert statuses == ["failed", "failed", "ok", "unknown", "warning"]
    assert "patch workflows" in found["rights"].detail


def test_through_argo_server_no_kubeconfig_is_needed_and_an_old_version_fails(argo, laptop):
    (laptop / "c.yaml").write_text("name: c\nvolume: {claim: nas}\n")
    document = json.loads(trainlane("doctor", "--cluster", "c.yaml", "--json", status=1).stdout)
    found = {check["check"]: check for check in document["checks"]}
    assert (found["cluster"]["status"], found["server"]["status"]) == ("unknown", "failed")
    assert "v3.5.9" in found["server"]["detail"]


@pytest.fixture
def scripts(laptop, monkeypatch):
    """An environment in which Hera's script was written last."""
    folder = laptop / "bin"
    folder.mkdir()
    for name, module in (("trainlane", "trainlane.cli.main"), ("hera", "hera.__main__")):
        (folder / name).write_text(f"#!{sys.executable}\nfrom {module} import main\nmain()\n")
        (folder / name).chmod(0o755)
    monkeypatch.setattr(hera_command.sysconfig, "get_path", lambda *_: str(folder))
    monkeypatch.setenv("PATH", str(folder))
    return folder


def test_fix_restores_hera_submit_and_leaves_heras_own_copy_alone(scripts, laptop):
    os.link(scripts / "hera", laptop / "in-the-installers-cache")
    assert "is Hera's own" in trainlane("doctor", status=1).stdout
    assert trainlane("doctor", "--fix").stdout.startswith("fixed")
    assert trainlane("doctor").stdout.startswith("ok")
    assert "Usage: hera submit" in subprocess.check_output(["hera", "submit", "--help"], text=True)
    assert "hera.__main__" in (laptop / "in-the-installers-cache").read_text()


def test_another_environments_hera_is_reported_and_not_touched(scripts, laptop, monkeypatch):
    (laptop / "other").mkdir()
    theirs = (scripts / "hera").rename(laptop / "other/hera")
    monkeypatch.setenv("PATH", f"{theirs.parent}:{scripts}")
    trainlane("doctor", "--fix")
    assert f"{theirs} comes first on PATH" in trainlane("doctor", "--fix").stdout
    assert "hera.__main__" in theirs.read_text()


@pytest.mark.parametrize(
    ("level", "keys", "said"),
    [
        ("privileged", {}, "^$"),
        ("baseline", {"volume": {"nfs": {"server": "nas"}}}, "^ok"),
        ("baseline", {"volume": {"host_path": "/nas"}}, "^failed.*through a claim"),
        ("restricted", {}, "^failed.*pod_security: restricted"),
        ("restricted", {"pod_security": "restricted"}, "^ok"),
        ("restricted", {"pod_security": "restricted", "volume": {"nfs": {"server": "nas"}}}, "^failed"),
    ],
)
def test_the_namespaces_pod_security_level(level, keys, said):
    kube = SmallCluster(namespaces=[{"metadata": {"name": "team", "labels": {ENFORCE_LABEL: level}}}])
    assert re.search(said, told(check_pod_security(kube, cluster(**keys))))
