"""What the old job told its command (addresses, variables, host files) is translated, or named in a note."""

import json
import os
import subprocess

import pytest
import yaml

from tests.support import vendor_guides as parts
from tests.support.laptop import trainlane
from trainlane.client.importer.translate import import_job
from trainlane.pipelines.recipe_index import load_pipeline
from trainlane.pipelines.rendering import render

GPUS = {"limits": {"nvidia.com/gpu": 8}}


@pytest.fixture
def convert(tmp_path):
    def convert(*documents):
        (tmp_path / "job.yaml").write_text(yaml.safe_dump_all(documents, sort_keys=False))
        imported = import_job(tmp_path / "job.yaml")
        (tmp_path / "p.yaml").write_text(imported.as_yaml())
        rendered = render(load_pipeline(tmp_path / "p.yaml"), job="train")[-1]
        return imported.pipeline["jobs"]["train"], "\n".join(imported.notes), rendered

    return convert


def pods(script, resources=GPUS, env=None, name="main", **spec):
    variables = [{"name": key, "value": value} for key, value in (env or {}).items()]
    command = ["bash", "-c", script] if isinstance(script, str) else script
    container = {"name": name, "image": "i:1", "command": command, "resources": resources, "env": variables}
    return {"spec": {"containers": [container], **spec}}


def manifest(api, kind, name="old", metadata=None, **spec):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name, **(metadata or {})}, "spec": spec}


def volcano(**tasks):
    listed = [{"name": name, "replicas": count, "template": it} for name, (count, it) in tasks.items()]
    return manifest("batch.volcano.sh/v1alpha1", "Job", plugins={"env": [], "svc": []}, tasks=listed)


def indexed(template):
    template["spec"]["subdomain"] = "peers"
    return manifest(
        "batch/v1", "Job", completionMode="Indexed", completions=2, parallelism=2, template=template
    )


def kubeflow(kind, key, spec=None, **roles):
    roles = {name: {"replicas": count, "template": it} for name, (count, it) in roles.items()}
    return manifest("kubeflow.org/v1", kind, **{key: roles}, **(spec or {}))


def job_set(**jobs):
    def job(name, count, template):
        return {
            "name": name,
            "template": {"spec": {"completions": count, "parallelism": count, "template": template}},
        }

    return manifest(
        "jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=[job(name, *it) for name, it in jobs.items()]
    )


def train_job(**spec):
    return manifest("trainer.kubeflow.org/v1alpha1", "TrainJob", runtimeRef={"name": "ours"}, **spec)


def printed(job, rank=0, **variables):
    """What the imported command prints on one node of the new job."""
    portable = {"NNODES": str(job.get("nodes", 1)), "NODE_RANK": str(rank), "MASTER_ADDR": "new-0"}
    env = {"PATH": os.environ["PATH"], **job.get("env", {}), **portable, **variables}
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", job["run"]], env=env, capture_output=True, check=True
    )
    return done.stdout.decode().strip()


def test_a_renamed_volcano_task_keeps_the_values_of_its_variables(convert):
    job, notes, _ = convert(volcano(worker=(3, pods("echo $VC_WORKER_NUM $VC_TASK_INDEX $VC_WORKER_HOSTS"))))

    new = {"VC_MASTER_HOSTS": "m,w0,w1", "VC_MASTER_NUM": "3", "VC_TASK_INDEX": "2"}
    assert printed(job, rank=2, **new) == "3 2 m,w0,w1"
    assert "VC_WORKER_NUM" in notes
    assert "A script in the image that reads them" in notes


def test_each_role_keeps_its_own_variables_but_no_secret(convert):
    master, worker = (
        pods("echo $ROLE $(ROLE) $ALL", env={"ROLE": it, "ALL": "x", "HF_TOKEN": f"hf_{it}"}) for it in "ab"
    )

    job, _, _ = convert(kubeflow("PyTorchJob", "pytorchReplicaSpecs", Master=(1, master), Worker=(1, worker)))

    assert [printed(job, rank) for rank in range(2)] == ["a a x", "b b x"]
    assert "hf_" not in str(job)


def test_each_role_keeps_its_own_command(convert):
    job, notes, _ = convert(
        volcano(rest=(2, pods("echo follow $VC_MASTER_HOSTS $VC_REST_NUM")), master=(1, pods("echo lead")))
    )

    assert [printed(job, rank, VC_MASTER_HOSTS="new-0,a,b") for rank in range(3)] == [
        "lead",
        *["follow new-0 2"] * 2,
    ]
    assert "different commands" in notes


@pytest.mark.parametrize(
    ("make", "old"),
    [
        (indexed, "old-0.peers"),
        (indexed, "old-0.peers.team.svc.cluster.local"),
        (lambda it: volcano(node=(2, it)), "old-node-0.old"),
        (lambda it: job_set(node=(2, it)), "old-node-0-0.old"),
        (
            lambda it: kubeflow("PyTorchJob", "pytorchReplicaSpecs", Worker=(1, it), Master=(1, it)),
            "old-master-0",
        ),
        (lambda it: kubeflow("PyTorchJob", "pytorchReplicaSpecs", Worker=(2, it)), "old-worker-0"),
    ],
)
def test_the_first_nodes_address_is_translated_in_any_quotes_and_in_variables(convert, make, old):
    script = f"# it's here\necho {old} 'tcp://{old}:1' \"it's {old}\" $STORE /runs/{old}"

    job, notes, back = convert(make(pods(script, env={"STORE": f"{old}:2 $"})))

    assert printed(job) == f"new-0 tcp://new-0:1 it's new-0 new-0:2 $ /runs/{old}"
    assert f"the address {old} is now $MASTER_ADDR" in notes
    assert "peers" not in {template["spec"].get("subdomain") for _, template in parts.roles_of(back).values()}


@pytest.mark.parametrize(
    ("template", "note"),
    [
        (pods("ping old-1.peers"), "`run` names old-1.peers, and no pod has that name now"),
        (pods("ping ${JOB}-0.$SVC", env={"JOB": "old", "SVC": "peers"}), "`run` names old-0.peers"),
        (pods("go --master_addr=lead"), "`run` names the Service lead"),
        (pods("go", env={"STORE": "lead:2379"}), "`env.STORE` names the Service lead"),
        (
            pods("go", initContainers=[{"name": "w", "args": ["nslookup old-0.peers"]}]),
            "`patch` names old-0.peers",
        ),
        (pods("go --rank ${HOSTNAME##*-}"), "use $NODE_RANK"),
        (pods("prepare; go | tee log"), "stops at the first command that fails"),
        (pods("go", env={"NNODES": "9"}), "the variable NNODES (9) is left out"),
    ],
)
def test_what_cannot_be_translated_is_named(convert, template, note):
    assert note in convert(indexed(template), manifest("v1", "Service", "lead"))[1]


def test_a_job_whose_pods_ran_one_after_another_says_so(convert):
    assert "ran 1 at a time" in convert(manifest("batch/v1", "Job", completions=3, template=pods("go")))[1]


@pytest.mark.parametrize("make", [volcano, job_set])
def test_an_mpi_job_of_another_kind_keeps_its_launchers_command(convert, make):
    job, notes, back = convert(make(boss=(1, pods("mpirun ./ring", {})), hand=(2, pods("/usr/sbin/sshd -D"))))

    assert (back["kind"], job["run"], job["nodes"]) == ("MPIJob", "mpirun ./ring", 2)
    assert "MPI Operator" in notes
    assert "workers' command" not in notes


def test_a_volcano_launcher_still_finds_its_hosts(convert, tmp_path):
    launcher = pods("echo mpirun $VC_HAND_HOSTS $(cat /etc/volcano/hand.host)", {})
    job, notes, _ = convert(volcano(boss=(1, launcher), hand=(2, pods("pip install x; sshd -D"))))
    (tmp_path / "hosts").write_text("a slots=8\nb slots=8\n")

    job["run"] = job["run"].replace("/tmp/hand", f"{tmp_path}/hand")
    assert printed(job, HOSTFILE=f"{tmp_path}/hosts") == "mpirun a,b a b"
    assert "the workers' command is left out" in notes


def test_an_mpi_job_keeps_its_implementation_and_a_request_stays_a_request(convert):
    launcher = pods("mpirun -H old-worker-0,old-worker-1 x", {"requests": {"memory": "64Mi"}})
    old = kubeflow(
        "MPIJob",
        "mpiReplicaSpecs",
        {"mpiImplementation": "MPICH"},
        Launcher=(1, launcher),
        Worker=(2, pods([])),
    )

    _, notes, back = convert(old)

    amounts = parts.container_of(parts.roles_of(back)["Launcher"][1])["resources"]
    assert (amounts["requests"]["memory"], amounts["limits"]["memory"]) == ("64Mi", "16Gi")
    assert back["spec"]["mpiImplementation"] == "MPICH"
    assert "had no limit of cpu or memory" in notes
    assert (
        'old-worker-0, old-worker-1, and no pod has that name now; give the launcher --hostfile "$HOSTFILE"'
        in notes
    )


def test_a_request_that_the_profile_makes_a_limit_and_all_that_the_profile_adds_are_named(convert):
    resources = {"limits": {"alibabacloud.com/ppu": 16}, "requests": {"cpu": "3"}}

    _, notes, _ = convert(indexed(pods("go", resources)))

    for words in (
        "the request of cpu (3) is now its limit too",
        "the variable NVTE_FLASH_ATTN",
        "hostNetwork",
    ):
        assert words in notes


@pytest.mark.parametrize(
    ("policy", "nodes"),
    [(None, "910b-8"), ("chip8-node8", "910b-8"), ("chip8-node16", "910b-16"), ("chip2-node16", "a3-16")],
)
def test_an_ascend_job_stays_on_the_nodes_that_its_policy_names(convert, policy, nodes):
    marks = {
        "labels": {"ring-controller.atlas": "ascend-910b"},
        "annotations": {"huawei.com/schedule_policy": policy} if policy else {},
    }
    roles = {"Master": {"template": pods("go", {"limits": {"huawei.com/Ascend910": 2}})}}

    back = convert(manifest("mindxdl.gitee.com/v1", "AscendJob", metadata=marks, replicaSpecs=roles))[2]

    assert parts.roles_of(back)["Master"][1]["spec"]["nodeSelector"]["accelerator-type"] == f"module-{nodes}"


def test_a_train_job_takes_its_runtime_its_patches_and_its_initializers(convert, tmp_path):
    def node(template):
        return {
            "template": {
                "spec": {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": template}}}]}
            }
        }

    runtime = manifest(
        "trainer.kubeflow.org/v1alpha1",
        "ClusterTrainingRuntime",
        "ours",
        mlPolicy={"numNodes": 4, "torch": {}},
        **node(pods("go", env={"A": "1"}, name="node")),
    )
    old = train_job(
        trainer={"image": "i:2", "numProcPerNode": 2, "env": [{"name": "B", "value": "2"}]},
        runtimePatches=[
            {"manager": "me", "trainingRuntimeSpec": node({"spec": {"nodeSelector": {"zone": "a"}}})}
        ],
        initializer={"model": {"storageUri": "hf://a/b"}},
    )

    job, notes, back = convert(runtime, old)

    assert (back["kind"], job["nodes"], job["image"], job["run"]) == ("TrainJob", 4, "i:2", "go")
    assert (job["env"], job["patch"]["spec"]) == ({"A": "1", "B": "2"}, {"nodeSelector": {"zone": "a"}})
    assert "mount: /workspace/model" in (tmp_path / "p.yaml").read_text()
    assert "--nproc-per-node=2" in notes
    assert "the runtime ours is not in this file" in convert(old)[1]


def test_a_train_job_on_an_mpi_runtime_runs_its_command_once(convert):
    old = train_job(
        trainer={"image": "i", "numNodes": 2, "command": ["mpirun", "x"], "resourcesPerNode": GPUS}
    )
    old["spec"]["runtimeRef"]["name"] = "deepspeed-distributed"

    job, _, back = convert(old)

    assert (back["kind"], job["nodes"], job["run"]) == ("MPIJob", 2, "mpirun x")


def test_a_job_sets_roles_keep_their_own_indexes(convert):
    template = pods("echo $JOB_COMPLETION_INDEX")
    old = job_set(leader=(1, template), workers=(2, template))
    old["spec"]["failurePolicy"] = {"maxRestarts": 3}

    job, _, _ = convert(old)

    assert ([printed(job, rank) for rank in range(job["nodes"])], job["retries"]) == (["0", "0", "1"], 3)


def test_a_key_with_no_value_is_absent(convert):
    template = pods("train", {"limits": {"nvidia.com/gpu": 8, "cpu": None}}, nodeSelector={"zone": None})
    _, _, rendered = convert(kubeflow("PyTorchJob", "pytorchReplicaSpecs", Master=(1, template)))
    assert "zone" not in str(rendered)


def test_a_cpu_mpi_job_keeps_its_slots(convert):
    roles = {"Launcher": (1, pods("mpirun -n 10 a", {})), "Worker": (2, pods("sleep 9", {}))}
    job, notes, _ = convert(kubeflow("MPIJob", "mpiReplicaSpecs", {"slotsPerWorker": 5}, **roles))
    assert (job["devices"], "slots" in notes) == (5, False)


@pytest.mark.parametrize(("name", "container"), [("trainer-node", "trainer"), ("workers", "fit")])
def test_a_runtimes_job_need_not_be_called_node(convert, name, container):
    jobs = job_set(
        **{"model-initializer": (1, pods("fetch")), name: (1, pods("old", name=container, hostIPC=True))}
    )
    runtime = manifest(
        "trainer.kubeflow.org/v1alpha1", "TrainingRuntime", "ours", template={"spec": jobs["spec"]}
    )
    job, _, _ = convert(runtime, train_job(trainer={"command": ["python", "new.py"]}))
    assert (job["image"], job["run"].strip(), job["patch"]) == (
        "i:1",
        "python new.py",
        {"spec": {"hostIPC": True}},
    )


@pytest.mark.parametrize(
    "wrap",
    [
        lambda job: {"components": [{"template": job}]},
        lambda job: {"resources": {"GenericItems": [{"generictemplate": job}]}},
    ],
)
def test_a_job_inside_an_app_wrapper_is_imported(convert, wrap):
    inner = kubeflow("PyTorchJob", "pytorchReplicaSpecs", Master=(1, pods("a")), Worker=(2, pods("a")))
    job, notes, _ = convert(manifest("workload.codeflare.dev/v1beta2", "AppWrapper", **wrap(inner)))
    assert (job["nodes"], "AppWrapper old is left out" in notes) == (3, True)


@pytest.mark.parametrize("folder", ["cases", "cases-2"])
def test_the_shared_cases(shared, tmp_path, folder):
    cases = [
        case
        for case in json.loads((shared / folder / "expected.json").read_text())
        if case["kind"] == "import"
    ]
    assert len(cases) >= 4
    for case in cases:
        imported = trainlane("import", shared / folder / case["file"], *case["args"])
        (tmp_path / "p.yaml").write_text(imported.stdout)
        job, expect = trainlane("render", tmp_path / "p.yaml", "--job", "train").stdout, case["expect"]

        assert [text for text in expect["keeps"] if text not in job] == [], case["file"]
        wrong = [text for text in expect.get("lacks", []) if text in job]
        wrong += [text for text in expect.get("at_most_once", []) if job.count(text) > 1]
        assert not wrong or expect["or_note"] in imported.stderr, case["file"]
