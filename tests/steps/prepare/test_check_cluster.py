import pytest

from trainlane.configs.plan import JobSpec, Plan, Point
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.schema.pipeline import Pipeline
from trainlane.core.kube.client import ForbiddenError
from trainlane.steps.prepare.step import cluster_problems

PPU = "alibabacloud.com/ppu"


def node(devices="16", **labels):
    room = {"cpu": "95500m", "memory": "1056487724Ki", PPU: devices}
    return {"metadata": {"labels": labels}, "status": {"capacity": room, "allocatable": room}}


class Answers:
    def __init__(self, nodes=(), objects=("trainlane",), sees_autoscaler=True):
        self.nodes, self.objects, self.sees_autoscaler = nodes, objects, sees_autoscaler

    def served(self, api_version, plural):
        return plural in ("pods", "jobs")

    def get(self, api_version, plural, name, namespace):
        if namespace == "kube-system" and not self.sees_autoscaler:
            raise ForbiddenError("configmaps is forbidden", 403)
        return {"metadata": {}} if name in self.objects else None

    def list(self, api_version, plural, namespace=None):
        if plural == "priorityclasses":
            return [{"metadata": {"name": "high"}}]
        if plural != "nodes":
            raise ForbiddenError(f"{plural} is forbidden", 403)
        if self.nodes is None:
            raise ForbiddenError("nodes is forbidden", 403)
        return list(self.nodes)


def check(kube, cluster=None, environ=None, notify=None, **job):
    spec = JobSpec(name="train", run="true", **{"kind": "job", "resource": PPU, "devices": 16, **job})
    points = [Point(id=name, accelerator="ppu", params={}, jobs={"train": spec}) for name in "ab"]
    plan = Plan(pipeline=Pipeline(name="demo", notify=notify), points=points)
    cluster = Cluster.model_validate({"name": "c", "volume": {"claim": "trainlane"}, **(cluster or {})})
    return cluster_problems(plan, cluster, kube, environ or {})


@pytest.mark.parametrize(
    ("job", "problem"),
    [
        ({"nodes": 2, "resources": {"cpu": "90", "memory": "1000Gi", "shm": "9Ti"}}, None),
        ({"nodes": 4, "devices": 8}, None),
        ({"nodes": 3}, "room for 2; lower jobs.train.nodes"),
        ({"devices": 32}, "no node has more than 16; lower jobs.train.devices"),
        ({"resources": {"cpu": "96"}}, "no node has more than 95500m; lower jobs.train.resources.cpu"),
        ({"resource": "nvidia.com/gpu"}, "device plugin"),
        ({"node_selector": {"zone": "c"}}, "no node has the labels zone=c"),
        ({"nodes": 2, "patch": {"spec": {"nodeSelector": {"zone": "a"}}}}, "room for 1"),
        ({"patch": {"spec": {"priorityClassName": "high"}}}, None),
        (
            {"patch": {"spec": {"priorityClassName": "hihg"}}},
            "jobs.train.priority: there is no PriorityClass hihg; did you mean `high`",
        ),
        ({"kind": "pytorchjob"}, "no PyTorchJob (kubeflow.org/v1)"),
    ],
)
def test_a_request_that_could_never_start_is_named_once(job, problem):
    problems = check(Answers([node(zone="a"), node(zone="b")]), **job)
    assert [problem in text for text in problems] == ([True] if problem else [])


@pytest.mark.parametrize(
    "kube",
    [
        Answers(None),
        Answers([]),
        Answers([node("0", type="virtual-kubelet")]),
        Answers([node("0", **{"karpenter.sh/nodepool": "cpu"})]),
        Answers([node("0")], ("trainlane", "cluster-autoscaler-status")),
        Answers([node("0")], sees_autoscaler=False),
    ],
)
def test_a_cluster_that_may_grow_or_may_not_be_read_passes(kube):
    assert check(kube, nodes=64) == []


def test_every_missing_claim_secret_and_key_is_named():
    cluster = {
        "secrets": {"storage": "oss-keys", "jobs": "job-keys"},
        "notify": {"team": {"type": "slack", "secret": "robot"}},
    }
    asked = {"cluster": cluster, "notify": {"to": ["team"]}, "secrets": ["WANDB_KEY"]}
    problems = check(Answers(objects=()), **asked)
    names = [
        "PersistentVolumeClaim trainlane",
        "Secret oss-keys",
        "URL in the Secret robot",
        "WANDB_KEY in the Secret job-keys",
    ]
    assert [name in text for name, text in zip(names, problems, strict=True)] == [True] * 4
    given = [
        "TRAINLANE_CHECK_STORAGE_OSS_ACCESS_KEY_ID",
        "TRAINLANE_NOTIFY_TEAM_URL",
        "TRAINLANE_SECRET_WANDB_KEY",
    ]
    assert check(Answers(), environ=dict.fromkeys(given, "x"), **asked) == []
