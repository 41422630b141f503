"""From a rank's trace to `explain RUN` and the report, with jobs that write the probe's files themselves."""

import gzip
import json
from pathlib import Path

import pytest
import yaml

from tests.support.folder_buckets import buckets  # noqa: F401
from tests.support.laptop import laptop, trainlane  # noqa: F401
from trainlane.client.clusters.sharding import load_shards
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.records.results import RunResult
from trainlane.pipelines.local import LocalEngine, make_volume
from trainlane.steps.pin_inputs.step import create_run
from trainlane.steps.report.argo_outputs import bounded_summary

SECRET = "hunter2-hunter2"
LEAVE_STATE = """cd $OUTPUT_DIR/../attempt-1; mkdir traces
echo '{"after": %d, "steps": 1, "is_over": true}' > traces/%s-0.state
"""
# A step is 1 ms with 300 tiny operators, and then one of $MS ms.
LEAVE_TRACE = """event() {
  echo '{"ph":"X","cat":"cpu_op","pid":1,"tid":1,"name":"'$1'","ts":'$2',"dur":'$3'},'; }
{ echo [; event trainlane::step 0 0; event "x::<b>$KEY" 1000 ${MS}000
  for n in $(seq 300); do event aten::op$n $((3 * n)) $((MS / 2)); done
  event trainlane::step $((MS + 1))000 0; echo '{}]'; } > traces/explain-0.json
echo '{"step": 1, "loss": 2}'
"""


def printed(*arguments):
    return json.loads(trainlane(*arguments, "--json").stdout)


@pytest.fixture
def chips(monkeypatch):
    monkeypatch.setenv("KEY", SECRET)
    job = {
        "run": LEAVE_STATE % (8, "explain") + LEAVE_TRACE,
        "secrets": ["KEY"],
        "probe": False,
        "devices": 1,
    }
    document = {
        "name": "p",
        "params": {"MS": 2},
        "jobs": {"train": job},
        "per_accelerator": {"a100": {"params": {"MS": 6}}},
        "sweep": {"grid": {"accelerator": ["h100", "a100"]}},
    }
    Path("p.yaml").write_text(yaml.safe_dump(document))


def test_a_sweep_and_two_runs_say_the_same_and_hide_secrets(chips):
    result = printed("run", "p.yaml", "--explain")
    sentence = "a100 MS=6 takes 4.0 ms longer a step than h100 MS=2"
    assert sentence in trainlane("explain", "latest").stdout
    page = Path(result["folder"], "report.html").read_text()
    assert (
        "<code>x::&lt;b&gt;***</code>" in page
        and "fastest" not in page
        and "short run with --explain" in page
    )
    for file in (path for path in Path(result["folder"]).rglob("*") if path.is_file()):
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        assert SECRET.encode() not in content, file
    (_, summarised) = bounded_summary(RunResult.model_validate(result))["points"]
    assert summarised["jobs"]["train"]["explanation"]["speed"]["gap"][0]["ms"] == 4

    runs = [
        printed("run", "p.yaml", "--explain", f"--set=accelerator={it}")["run"] for it in ("h100", "a100")
    ]
    assert "takes 7.0 ms a step: " in trainlane("explain", runs[1]).stdout
    (job,) = printed("explain", *runs)["jobs"]
    assert job["baseline"] == f"{runs[0]}/main"
    assert job["speed"] == result["points"][1]["jobs"]["train"]["explanation"]["speed"]
    assert sentence in trainlane("report", *runs, "--format=md").stdout


@pytest.mark.parametrize("order", [1, -1])
def test_the_shard_that_ends_last_explains(chips, buckets, order):  # noqa: F811
    clusters = [
        Cluster(
            name=name,
            accelerators={chip: {"image": "i"}},
            store="s3://store",
            namespace="n",
            volume={"claim": "nas"},
            secrets={"jobs": "s"},
        )
        for name, chip in (("east", "h100"), ("west", "a100"))
    ]
    for loaded in load_shards("p.yaml", clusters, {}, print, 12)[::order]:
        sharding, name = (
            loaded.bundle.sharding.model_copy(update={"sweep": "p-1"}),
            loaded.bundle.cluster.name,
        )
        engine = LocalEngine(Path(name).absolute(), print)
        make_volume(engine.volume)
        bundle = loaded.bundle.model_copy(update={"sharding": sharding})
        create_run(f"p-1-{name}", bundle, loaded.plan, engine.volume, engine.owner, print)
        engine.resume(f"p-1-{name}")
    (job,) = printed("explain", "p-1-west", "--store=s3://store")["jobs"]
    assert (job["baseline"], job["speed"]["step_ms"], job["speed"]["baseline_step_ms"]) == ("p1-h100", 7, 3)
    assert not list(Path().rglob("history/p/runs/*"))


@pytest.mark.parametrize("is_traced", [False, True])
def test_only_the_steps_before_a_trace_count_for_speed(is_traced):
    steps = """for n in $(seq 300); do
      echo '{"step": '$n', "loss": '$((900 - n))', "tokens": 6, "step_time_s": '$((n > 100 ? 3 : 1))'}'
    done"""
    job = {"run": LEAVE_STATE % (100, "now") * is_traced + steps}
    Path("p.yaml").write_text(yaml.safe_dump({"name": "p", "jobs": {"train": job}}))
    result = printed("run", "p.yaml")
    job = result["points"][0]["jobs"]["train"]
    assert [each["kind"] for each in job["findings"]] == ([] if is_traced else ["slowing-down"])
    assert (job["metrics"]["loss"], job["metrics"]["steps"]) == (600, 300)
    assert (job["metrics"]["tokens_per_s"] == 6) == is_traced == (result["trends"][0]["latest"] == 6)
    assert "without --explain" in trainlane("explain", "latest", status=2).output


def test_it_says_from_which_step_on_the_modules_were_not_checked():
    leave = """cd $OUTPUT_DIR/../attempt-1; mkdir -p explain
    echo '{"step": 2, "reason": "an error"}' > explain/0-1.unwatched; echo '{"step": 1, "loss": 2}'"""
    Path("p.yaml").write_text(yaml.safe_dump({"name": "p", "jobs": {"train": {"run": leave}}}))
    said = trainlane("run", "p.yaml", "--explain").stdout
    assert "Of train, the modules of rank 0 were not checked from step 2 on: an error." in said
