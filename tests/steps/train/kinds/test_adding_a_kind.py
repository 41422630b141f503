"""A new job kind is one module and one row, as docs/architecture.md says."""

import json
import re
import subprocess
import sys
from pathlib import Path

from trainlane.configs.schema.kinds import KIND_TRAITS

REPOSITORY = Path(__file__).parents[4]
MODULE = """
from trainlane.steps.train.kinds.base import ApiResource, JobKind
from trainlane.steps.train.kinds.objects import index, manifest
from trainlane.steps.train.kinds.pod_template import Role, pod_template
from trainlane.steps.train.wrapper import Rendezvous


class LeaderJob(JobKind):
    apis = (ApiResource("example.com/v1", "LeaderJob", "leaderjobs"),)
    companions = (ApiResource("example.com/v1", "Roster", "rosters"),)
    operator = "the leader operator"

    def manifests(self, attempt, api):
        return [manifest(attempt, api, {"spec": {"template": pod_template(attempt, Role(Rendezvous()))}})]

    def rank(self, attempt, pod):
        return index(pod, "example.com/index")


KIND = LeaderJob()
"""
PROGRAM = """
import json, sys

import trainlane.steps.train.kinds
from trainlane.configs.schema.kinds import KIND_TRAITS, KindTraits

trainlane.steps.train.kinds.__path__.append(sys.argv[1])
KIND_TRAITS["leaderjob"] = KindTraits(runs_on_launcher=True)

from tests.support.attempts import spec_of, load_job
from tests.support.small_cluster import SmallCluster
from trainlane.client.admin.doctor.devices import check_operators
from trainlane.configs.loading.json_schema import json_schema
from trainlane.pipelines.job_preview import job_manifests
from trainlane.steps.train.kinds import rbac, registry

loaded = load_job(cluster={"accelerators": {"cpu": {"kind": "leaderjob"}}}, nodes=4)
print(json.dumps({
    "rendered": job_manifests(loaded, "train")[0]["kind"],
    "in_schema": "leaderjob" in json.dumps(json_schema("pipeline")),
    "rights": [rule["resources"] for rule in rbac.namespaced_rules() if rule["apiGroups"] == ["example.com"]],
    "doctor": [finding.fix for finding in check_operators(SmallCluster(), loaded.bundle.cluster)][-1],
    "rule": registry.KINDS["leaderjob"].success_rule(spec_of(kind="leaderjob", nodes=4)),
}))
"""


def test_one_module_and_one_row_make_a_kind(tmp_path):
    (tmp_path / "leaderjob.py").write_text(MODULE)

    printed = subprocess.check_output([sys.executable, "-c", PROGRAM, tmp_path], cwd=REPOSITORY)

    assert json.loads(printed) == {
        "rendered": "LeaderJob",
        "in_schema": True,
        "rights": [["leaderjobs"], ["rosters"]],
        "doctor": "install the leader operator, or set `accelerators.cpu.kind: job`",
        "rule": "launcher",
    }


def test_no_code_compares_a_jobs_kind_with_a_name():
    """The importer is apart: it translates other people's manifests, kind by kind."""
    comparison = re.compile(r'\.kind (==|!=|in|not in) \(?"(' + "|".join(KIND_TRAITS) + ')"')
    folders = ("src", "configs", "steps", "components", "pipelines")
    sources = [path for folder in folders for path in (REPOSITORY / folder).rglob("*.py")]
    assert [
        path for path in sources if "importer" not in path.parts and comparison.search(path.read_text())
    ] == []
