"""The probe in pods: `trainlane stacks` through pods/exec, and an MPI job's workers."""

import json
import re

import pytest

from tests.cluster.faults import Run
from tests.support.probed_jobs import nvidia_csv, printing
from trainlane.configs.errors import WorkError
from trainlane.core.kube.client import Kube
from trainlane.core.kube.exec import Container, run_in_pod

SCRIPT = """cat >"$OUTPUT_DIR/train.$NODE_RANK.py" <<'END'
import os, time
def load_batch():
    print("stuck on", os.environ["NODE_RANK"])
    while not os.path.exists(os.environ["CHECKPOINT_DIR"] + "/finish"): time.sleep(0.2)
load_batch()
END
"""
MONITOR = {"command": printing(nvidia_csv({})), "pattern": r"^(?P<index>\d), .* (?P<power_w>\d+) W"}


@pytest.mark.slow
def test_stacks_and_device_metrics_of_a_job_and_of_mpi_workers(site):
    site.write_cluster(accelerators={"cpu": {"monitor": MONITOR}})
    start = 'python "$OUTPUT_DIR/train.0.py"'
    jobs = {
        "plain": {"nodes": 2, "run": SCRIPT + 'python "$OUTPUT_DIR/train.$NODE_RANK.py"'},
        "mpi": {"nodes": 2, "kind": "mpijob", "run": f"{SCRIPT}mpirun -np 2 {start}"},
    }
    run = Run(site, jobs)
    run.until(
        lambda: "".join(run.log(job, node) for job in jobs for node in (0, 1)).count("stuck on") == 4, "ranks"
    )

    found = {
        job["job"]: job for job in json.loads(site.trainlane("stacks", run.name, "--json").stdout)["jobs"]
    }

    assert found["mpi"]["summary"] == "all 2 ranks are in `load_batch`, train.0.py:4."
    assert re.search(r"rank 1 \(node 1, \S+\) is in `load_batch`, train.1.py:4", found["plain"]["summary"])
    check_exec(Container(site.namespace, run.launcher_pod("plain")))
    for job in jobs:
        run.finish(job)
    assert run.await_end() == "Succeeded"
    stored = [entry["Key"] for entry in site.rig.s3.list_objects_v2(Bucket=site.bucket)["Contents"]]
    for job in jobs:
        result = json.loads(run.read(job, "result.json"))
        assert (result["metrics"]["power_w"], result["findings"]) == (500, [])
        assert result["metrics"]["energy_kwh"] > 0
        assert result["environment"]["python"].startswith("3.")
        assert f"store/runs/{run.name}/main/{job}/devices.csv" in stored
    assert not [key for key in stored if "/probe/" in key]


@pytest.mark.slow
def test_max_steps_ends_the_pods_as_a_success(site):
    endless = """n=0; while n=$((n + 1)); do echo '{"step": '$n', "loss": '$n'}'; sleep 0.5; done"""
    run = Run(site, {"train": {"nodes": 2, "max_steps": 3, "run": endless}})

    assert run.await_end() == "Succeeded"

    result = json.loads(run.read("train", "result.json"))
    assert (result["cut_short"], result["metrics"]["loss"], run.objects()) == (True, 3, [])


def check_exec(container):
    output, errors = bytearray(), bytearray()
    command = ["sh", "-c", 'echo "$0"; echo wrong >&2; exit 7', "a b&c"]
    assert run_in_pod(Kube(), container, command, output.extend, errors.extend, 60) == 7
    assert (output, errors) == (b"a b&c\n", b"wrong\n")
    with pytest.raises(WorkError, match="404: the pod gone is not running"):
        run_in_pod(Kube(), Container(container.namespace, "gone"), ["true"], print, print)
