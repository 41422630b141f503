"""Pipelines that must behave alike on the local engine and on Argo, each with the check of its outcome."""

import json

import yaml

from trainlane.analysis.history.store import History
from trainlane.core.records.results import JobResult, PointResult, RunResult
from trainlane.core.storage.open import open_store

AWKWARD = {
    "TAG": "{{workflow.name}} {{=1+1}} {{item.x}}",
    "LONE": "{{",
    "KUBE": "$(HOME) $(NNODES) $$ $$$ $$(HOME)",
    "QUOTES": "\"double\" 'single' `tick` \\ \\n",
    "LINES": "one\n  two\n",
    "CHINESE": "训练 数据",
    "ESCAPE": "\x1b[1m\t",
    "EMPTY": "",
}
SPELLED = {
    "RATE": "1e-5",
    "RELEASE": "24.10",
    "PADDED": "0010",
    "SWITCH": "on",
    "HEX": "0X1F",
    "TRUTH": "True",
}
IN_COMMAND = "{{workflow.name}} {{ $(HOME) $$ \"quoted\" 'too' 训练 1e-5\n"
BY_FLAG = "{{workflow.uid}} $(HOME) $$ [a: 训练"


def text_pipeline():
    """Give it `--set FLAG=BY_FLAG`. The spelled values are written bare, as people do."""
    names = [*AWKWARD, *SPELLED, "FLAG", *(f"ENV_{name}" for name in AWKWARD)]
    saves = "".join(f'printf %s "${name}" > "$OUTPUT_DIR/{name}"\n' for name in names)
    job = {
        "run": f"{saves}cat > \"$OUTPUT_DIR/command\" <<'END'\n{IN_COMMAND}END\n",
        "env": {f"ENV_{name}": value for name, value in AWKWARD.items()},
    }
    quoted = yaml.safe_dump({"name": "text", "jobs": {"train": job}, "params": AWKWARD}, sort_keys=False)
    return quoted + "".join(f"  {name}: {value}\n" for name, value in (SPELLED | {"FLAG": "unset"}).items())


def check_text(run_folder):
    found = {path.name: path.read_bytes().decode() for path in (run_folder / "main/train/output").iterdir()}
    environment = {f"ENV_{name}": value for name, value in AWKWARD.items()}
    assert found == AWKWARD | SPELLED | environment | {"FLAG": BY_FLAG, "command": IN_COMMAND}


def chain_pipeline(upload):
    return f"""
name: chain
code: {{SRC: {{source: ./src, writable: true}}}}
jobs:
  build:
    once: true
    devices: 0
    run: echo built $RANDOM$RANDOM > "$OUTPUT_DIR/tool"; touch "$SRC/object"
  train:
    nodes: 2
    inputs: {{TOOL: job://build/output}}
    run: |
      test ! -e "$SRC/object"
      echo '{{"status": "succeeded", "accelerator": "cpu", "nodes": 2, "devices": 1}}' \\
        > "$OUTPUT_DIR/../result.json" || true
      cat "$TOOL/tool" "$SRC/word" > "$CHECKPOINT_DIR/rank-$NODE_RANK-of-$NNODES"
      echo '{{"step": 1, "loss": 2.5, "step_time_s": 0.5}}'
    expect: {{loss: {{max: 3}}}}
  export:
    devices: 0
    inputs: {{FROM: job://train/checkpoints}}
    run: mkdir "$OUTPUT_DIR/model"; cp "$FROM"/rank-* "$OUTPUT_DIR/model"
    upload: {json.dumps({"model": upload} if upload else {})}
"""


def write_chain(folder, upload=None):
    (folder / "src").mkdir()
    (folder / "src/word").write_text("hello\n")
    (folder / "chain.yaml").write_text(chain_pipeline(upload))


def check_chain(document, volume):
    (point,) = document["points"]
    assert {name: job["status"] for name, job in point["jobs"].items()} == dict.fromkeys(
        ("build", "train", "export"), "succeeded"
    )
    assert point["jobs"]["train"]["metrics"]["loss"] == 2.5
    (tool,) = volume.glob("once/*/output/tool")
    model = volume / "runs" / document["run"] / "main/export/output/model"
    assert {path.name: path.read_text() for path in model.iterdir()} == dict.fromkeys(
        ("rank-0-of-2", "rank-1-of-2"), f"{tool.read_text()}hello\n"
    )


FLAKY_SWEEP = """
name: flaky
params: {SIZE: 1}
jobs:
  train:
    run: |
      echo '{"step": 1, "loss": 2.5}'
      if [ "$SIZE" = 2 ] && [ ! -e "$CHECKPOINT_DIR/tried" ]; then
        touch "$CHECKPOINT_DIR/tried"
        echo the last words; exit 3
      fi
  after: {devices: 0, run: "true"}
sweep: {grid: {SIZE: [2, 1]}, parallel: 2}
"""


def statuses(document):
    return [
        (
            point["params"]["SIZE"],
            point["status"],
            job["status"],
            job["attempts"],
            point["jobs"]["after"]["status"],
        )
        for point in document["points"]
        for job in [point["jobs"]["train"]]
    ]


def check_flaky_failed(document, run_folder):
    assert document["status"] == "failed"
    assert statuses(document) == [
        ("2", "failed", "failed", 1, "skipped"),
        ("1", "succeeded", "succeeded", 1, "succeeded"),
    ]
    assert document["points"][0]["jobs"]["train"]["metrics"]["loss"] == 2.5
    assert "the last words" in (run_folder / "report.html").read_text()


def check_flaky_resumed(document):
    assert statuses(document) == [
        ("2", "succeeded", "succeeded", 2, "succeeded"),
        ("1", "succeeded", "succeeded", 1, "succeeded"),
    ]


REPEATED = """
name: repeated
params: {CASE: steady}
sweep: {grid: {CASE: [steady, slow]}, repeats: {max: 3}, parallel: 2}
jobs:
  train:
    probe: false
    run: |
      [ "$CASE" = slow ] && time=1.1 || time=1
      for step in $(seq 6)
      do echo "{\\"step\\": $step, \\"step_time_s\\": $time, \\"tokens\\": 1000}"; done
"""


def write_steady_history(volume, cluster):
    """Ten nights in which both points of REPEATED ran at 1,000 tokens/s, give or take 1%."""
    history = History(open_store(str(volume)), "repeated", print)
    for night in range(10):
        points = [
            PointResult(
                id=case,
                accelerator="cpu",
                params={"CASE": case},
                status="succeeded",
                jobs={"train": _measured(case, 1000 + 10 * (-1) ** night)},
            )
            for case in ("steady", "slow")
        ]
        when = f"2026-01-{night + 1:02}T00:00:00Z"
        times = {"started_at": when, "finished_at": when}
        history.record(
            RunResult(
                run=f"n{night}",
                pipeline="repeated",
                cluster=cluster,
                status="succeeded",
                points=points,
                **times,
            )
        )


def _measured(case, speed):
    metrics = {"tokens_per_s": speed, "tokens_per_s_per_device": speed}
    shape = {"accelerator": "cpu", "nodes": 1, "devices": 1}
    return JobResult(status="succeeded", attempts=1, params={"CASE": case}, metrics=metrics, **shape)


def check_repeated(document, run_folder):
    """The healthy point ran once. The slow one ran twice, and that was enough for an alert."""
    ran = [(point["params"]["CASE"], point["repeat"], point["status"]) for point in document["points"]]
    assert ran == [("steady", 1, "succeeded"), ("slow", 1, "succeeded"), ("slow", 2, "succeeded")]
    assert len(list(run_folder.glob("*/train/attempt-1"))) == 3
    alerts = [(trend["params"]["CASE"], trend["found_by"]) for trend in document["trends"] if trend["alert"]]
    assert alerts == [("slow", "repeats")]


TUNED = """
name: tuned
params: {GBS: 16, MBS: 2}
jobs:
  train:
    probe: false
    run: |
      touch "$CHECKPOINT_DIR/at-$MBS"
      if [ "$MBS" -ge 8 ] || [ "$MBS${TRAINLANE_TRIAL-}" = 4 ]; then echo "CUDA out of memory."; exit 1; fi
      for step in $(seq 12); do
        echo "{\\"step\\": $step, \\"loss\\": 2, \\"step_time_s\\": 0.$((6 - MBS)), \\"samples\\": $GBS}"
      done
      ls "$CHECKPOINT_DIR" > "$OUTPUT_DIR/checkpoints"
    tune:
      grid: {MBS: [2, 3, 4, 8, 16]}
      memory: [MBS]
      where: ["GBS % (MBS * NNODES * NPROC_PER_NODE) == 0"]
"""


def check_tuned(document, run_folder):
    """4 is fastest but fits only in a trial, so the job falls back to 2, and starts from nothing."""
    job = document["points"][0]["jobs"]["train"]
    assert (job["status"], job["attempts"], job["params"]["MBS"]) == ("succeeded", 2, "2")
    assert (job["tuning"]["best"], job["tuning"]["gain"]) == ({"MBS": "2"}, 1)
    assert [(it["params"]["MBS"], it["outcome"], it["speed"]) for it in job["tuning"]["trials"]] == [
        ("2", "measured", 40),
        ("4", "measured", 80),
        ("8", "does-not-fit", None),
        ("4", "does-not-fit", None),
        ("16", "skipped", None),
    ]
    assert (run_folder / "main/train/output/checkpoints").read_text() == "at-2\n"
    assert not list(run_folder.glob("main/train/trial-*/checkpoints"))
