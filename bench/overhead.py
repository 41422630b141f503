"""How long a short job waits on Argo: python -m tests.cluster.rig run -- python -m bench.overhead

Each time is a ratio to the whole life of a Workflow of one empty pod, which is the least that Argo can do.
"""

import json
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from tests.cluster.rig.handle import Rig
from tests.cluster.rig.site import Site

RUNS, POINTS = 3, 6
JOB = 'date +%s.%N > "$OUTPUT_DIR/times"; test -s "$DATA/a"; sleep 1; date +%s.%N >> "$OUTPUT_DIR/times"'


def one_pod_workflow_s(site: Site) -> float:
    container = {"image": site.rig.job_image, "command": ["bash", "-c", "true"]}
    spec = {
        "entrypoint": "job",
        "serviceAccountName": "trainlane",
        "templates": [{"name": "job", "container": container}],
    }
    head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"generateName": "plain-"}}
    started = time.perf_counter()
    site.argo("submit", "--wait", "-", stdin=json.dumps(head | {"spec": spec}))
    return time.perf_counter() - started


def submit(site: Site, *, by_server: bool = False, **more: Any) -> tuple[float, list[float], float]:
    """Return the seconds from `submit` to the first command, between commands, and from then to its exit."""
    data = {"DATA": f"s3://{site.bucket}/data/"}
    pipeline = {"name": "idle", "datasets": data, "jobs": {"train": {"run": JOB}}, **more}
    (site.folder / "idle.yaml").write_text(json.dumps(pipeline))
    submitted = time.time()
    done = site.trainlane(
        "submit", "idle.yaml", "--wait", "--json", env={} if by_server else {"ARGO_SERVER": None}
    )
    ended, result = time.time(), json.loads(done.stdout)
    files = site.volume.glob(f"runs/{result['run']}/*/train/output/times")
    spans = sorted([*map(float, path.read_text().split())] for path in files)
    gaps = [later[0] - earlier[1] for earlier, later in pairwise(spans)]
    if len(spans) != len(result["points"]) or min(gaps, default=0) < 0:
        raise SystemExit(f"each point's job should have run after the last, but they ran at {spans}")
    return spans[0][0] - submitted, gaps, ended - spans[-1][1]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Site(Rig(), Path(folder)) as site:
        site.trainlane("install")
        site.rig.s3.put_object(Bucket=site.bucket, Key="data/a", Body=b"words")
        submit(site)  # stages the input, and warms the nodes up
        baselines, runs = [], []
        for _ in range(RUNS):
            baselines.append(one_pod_workflow_s(site))
            runs.append(submit(site))
        with_prepare_s, _, _ = submit(site, by_server=True)
        _, gaps, _ = submit(site, sweep={"repeats": POINTS, "parallel": 1})
        baselines.append(one_pod_workflow_s(site))
    baseline_s = median(baselines)
    print(f"a Workflow of one pod: {baseline_s:.1f} s, the median of {_listed(baselines)}")
    for case, seconds, goal in (
        ("from submit to the first command", [run[0] for run in runs], 2.0),
        ("the same, with the pod of prepare", [with_prepare_s], None),
        ("from the last command to the result", [run[2] for run in runs], 1.5),
        ("between two points of 1 s", gaps, 1.0),
    ):
        ratio = f"ratio {median(seconds) / baseline_s:.2f}" + (f"  goal {goal}" if goal else "")
        print(f"{case}: {median(seconds):.1f} s, the median of {_listed(seconds)}  {ratio}")


def _listed(seconds: list[float]) -> str:
    return ", ".join(f"{each:.1f}" for each in seconds)


if __name__ == "__main__":
    main()
