"""`tune` on the local engine, with a trainer in bash that prints the speeds which a test gives it."""

import json
import re
import signal
import subprocess
import sys

import pytest
import yaml

from tests.cluster.rig.layout import TORCH
from tests.support import both_engines
from tests.support.laptop import laptop, trainlane  # noqa: F401
from tests.support.training import wait_until
from trainlane.analysis.history.reader import read_history
from trainlane.analysis.history.store import open_history
from trainlane.analysis.runs.environment import changes

OUT_OF_MEMORY = 'echo "CUDA out of memory."; exit 1'


def steps(count=12, time="0.$((9 - MBS))", loss="2", more=', \\"samples\\": 8', pause=""):
    line = f'{{\\"step\\": $step, \\"loss\\": {loss}, \\"step_time_s\\": {time}{more}}}'
    return f'for step in $(seq {count}); do echo "{line}"; {pause or "true"}; done'


def write(folder, *lines, job=None, pipeline=None, **tune):
    """The command notes each of its starts in the file `starts`."""
    run = "\n".join([f'echo "${{TRAINLANE_TRIAL-full}}:$MBS" >> {folder}/starts', *lines])
    tune = {"grid": {"MBS": [1, 2]}, "memory": ["MBS"], **tune}
    train = {"run": run, "tune": tune, "probe": False, **(job or {})}
    document = {"name": "p", "params": {"MBS": 1}, "jobs": {"train": train}, **(pipeline or {})}
    (folder / "p.yaml").write_text(yaml.safe_dump(document))


def starts(folder):
    found = (folder / "starts").read_text().split()
    (folder / "starts").unlink()
    return found


def job_of(*arguments, status=0):
    document = json.loads(trainlane(*arguments, "--json", status=status).stdout)
    return document["points"][-1]["jobs"]["train"]


def test_it_skips_what_cannot_fit_and_falls_back_and_remembers_that(tmp_path):
    (tmp_path / "p.yaml").write_text(both_engines.TUNED)
    document = json.loads(trainlane("run", "p.yaml", "--json").stdout)
    both_engines.check_tuned(document, tmp_path / ".trainlane/runs" / document["run"])

    again = job_of("run", "p.yaml")
    assert (again["attempts"], again["tuning"]["reused"], again["tuning"]["best"]) == (1, True, {"MBS": "2"})


def test_the_choice_is_reused_until_the_job_changes_or_retune_is_given(tmp_path):
    write(tmp_path, steps(), pipeline={"sweep": {"repeats": 2}})
    trainlane("run", "p.yaml", "--explain", "--set=sweep.repeats=1")
    assert starts(tmp_path) == ["full:1"]
    for flags, expected in [
        ([], ["1:1", "2:2", "full:2", "full:2"]),
        (["--set=jobs.train.retries=1", "--set=sweep.repeats=1"], ["full:2"]),
        (["--explain", "--set=sweep.repeats=1"], ["full:2"]),
        (["--retune"], ["1:1", "2:2", "full:2", "full:2"]),
        (["--set=MBS=1", "--set=sweep.repeats=1"], ["full:1"]),
        (["--set=jobs.train.metrics.skip=3", "--set=sweep.repeats=1"], ["1:1", "2:2", "full:2"]),
        (["--set=env.KERNEL=new", "--set=sweep.repeats=1"], ["1:1", "2:2", "full:2"]),
    ]:
        trainlane("run", "p.yaml", *flags)
        assert starts(tmp_path) == expected, flags


def test_rerun_takes_the_choice_of_its_run_and_leaves_the_newer_one(tmp_path):
    write(tmp_path, steps(time=f"0.$((MBS == $(cat {tmp_path}/best) ? 1 : 5))"))
    (tmp_path / "best").write_text("2")
    first = job_of("run", "p.yaml")["run"]
    (tmp_path / "best").write_text("1")
    asked = [
        ("run", "p.yaml", "--retune"),
        ("rerun", first),
        ("run", "p.yaml"),
        ("rerun", first, "--set=env.A=b"),
    ]
    assert [job_of(*each)["tuning"]["best"]["MBS"] for each in asked] == ["1", "2", "1", "1"]


def test_another_choice_is_named_by_a_regression_and_by_an_explanation(tmp_path):
    write(
        tmp_path, 'grep -qx $MBS $LIMIT && echo "CUDA out of memory." && exit 1', steps(time="$((9 / MBS))")
    )
    (limit := tmp_path / "does-not-fit").touch()
    flags = [f"--set=env.LIMIT={limit}", "--json"]

    def run(*more):
        return json.loads(trainlane("run", "p.yaml", *flags, *more).stdout)["run"]

    run()
    before = run("--explain")
    limit.write_text("2\n")
    run("--retune")
    (job,) = json.loads(trainlane("explain", before, run("--explain"), "--json").stdout)["jobs"]

    assert job["setup"] == [{"name": "MBS", "baseline": "2", "value": "1"}]
    (series,) = read_history(open_history(str(tmp_path / ".trainlane"), {}, "p", print)).series
    assert changes(*(each.environment for each in series.runs)) == ["tuned MBS 2 → 1"]


def test_only_the_full_run_is_checked_and_recorded_but_trials_cost(tmp_path):
    (tmp_path / "chip.yaml").write_text("{name: chip, extend: cpu, price_per_hour: 3600, currency: EUR}")
    write(
        tmp_path,
        '[ -z "${TRAINLANE_TRIAL-}" ] || sleep 0.5',
        steps(),
        job={"expect": {"step_time_s": {"max": 0.75}}},
        pipeline={"accelerator": "./chip.yaml"},
    )
    document = json.loads(trainlane("run", "p.yaml", "--json").stdout)
    job = document["points"][0]["jobs"]["train"]

    assert job["tuning"]["gain"] == pytest.approx(8 / 7)
    assert (job["metrics"]["step_time_s"], job["currency"]) == (pytest.approx(0.7), "EUR")
    assert job["metrics"]["cost"] > job["duration_s"] + 0.7
    assert [trend["params"] for trend in document["trends"]] == [{"MBS": "1"}]
    assert "the same work a step" in job["notes"][-1]


def test_a_larger_batch_is_compared_by_its_rate_and_the_result_says_so(tmp_path):
    write(tmp_path, steps(time="$((MBS + 2))", more=', \\"tokens_per_s\\": $((1200 * MBS / (MBS + 2)))'))
    job = job_of("run", "p.yaml")
    assert (job["tuning"]["best"], job["tuning"]["gain"]) == ({"MBS": "2"}, pytest.approx(1.5))
    assert "did different work a step" in job["notes"][-1]


def test_a_larger_batch_does_not_run_under_the_tokens_that_were_given_for_another(tmp_path):
    larger = steps(time="$((MBS + 2))", more=', \\"samples\\": $MBS')
    write(tmp_path, larger, job={"metrics": {"tokens_per_step": 300}})
    job = job_of("run", "p.yaml")
    assert (job["tuning"]["best"], job["metrics"]["tokens_per_s"]) == ({"MBS": "1"}, 100)
    assert "metrics.tokens_per_step is wrong" in job["tuning"]["trials"][1]["reason"]


def test_a_trial_ends_when_it_is_steady_and_an_unsteady_one_at_its_most_steps(tmp_path):
    uneven = "0.$((MBS == 1 ? 5 : 1 + step % 2 * 3))"
    write(tmp_path, steps("${TRAINLANE_TRIAL:+50}9", uneven, pause="sleep 0.03"), steps=120)

    printed = trainlane("run", "p.yaml").stderr

    assert printed.index("steps, as its speed is steady") < printed.index(
        "after 120 steps, as tune.steps asks"
    )
    assert "ended-early" not in printed


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ([steps(loss="$((MBS * 2))")], "its loss differs from the first trial's by 100.00%"),
        ([steps(loss="$([ $MBS = 2 ] && echo NaN || echo 2)")], "NaN"),
        (['[ "$MBS" = 1 ] || exit 3', steps()], "status 3"),
    ],
)
def test_faster_values_that_train_wrongly_do_not_win(tmp_path, lines, reason):
    write(tmp_path, *lines)
    tuning = job_of("run", "p.yaml")["tuning"]
    assert (tuning["best"], tuning["trials"][1]["outcome"]) == ({"MBS": "1"}, "failed")
    assert reason in tuning["trials"][1]["reason"]


def test_the_loss_is_checked_also_where_the_files_own_values_do_not_fit(tmp_path):
    lines = f"((MBS < 3)) || {{ {OUT_OF_MEMORY}; }}", steps(loss="$((MBS * 2))")
    write(tmp_path, *lines, grid={"MBS": [1, 2, 3]}, pipeline={"params": {"MBS": 3}})
    tuning = job_of("run", "p.yaml")["tuning"]
    assert [trial["outcome"] for trial in tuning["trials"]] == ["does-not-fit", "measured", "failed"]
    assert tuning["best"] == {"MBS": "1"}


def test_values_that_move_the_loss_a_little_are_named_and_under_parity_do_not_win(tmp_path):
    """Both chips would choose them, and then match each other."""
    (tmp_path / "chip.yaml").write_text("{name: chip, extend: cpu}")
    sweep = {"sweep": {"grid": {"accelerator": ["cpu", "./chip.yaml"]}, "parallel": 2}}
    write(tmp_path, steps(loss="2.$((MBS == 2 ? 14 : 0))"), pipeline=sweep)
    assert (
        "MBS=2: tuning gained 14% in 2 trials, but moved the loss by 7.0%."
        in trainlane("run", "p.yaml").stdout
    )

    job = job_of("run", "p.yaml", "--set=parity.tolerance=0.02")

    assert (job["tuning"]["best"], job["metrics"]["loss"]) == ({"MBS": "1"}, 2)
    assert job["tuning"]["trials"][1]["reason"] == "its loss differs from the first trial's by 7.00%"


@pytest.mark.parametrize(
    ("line", "cause", "tried"),
    [(OUT_OF_MEMORY, "device-oom", 1), ("exit 3", None, 3), ("echo hello", "no-speed", 1)],
)
def test_a_job_for_which_nothing_runs_fails_soon_and_resume_tries_again(tmp_path, line, cause, tried):
    write(tmp_path, f"[ -e {tmp_path}/mended ] || {{ {line}; exit; }}", steps(), grid={"MBS": [1, 2, 3, 4]})

    job = job_of("run", "p.yaml", status=1)

    assert (job["cause"], job["tuning"]["best"], len(starts(tmp_path))) == (cause, {}, tried)
    assert "tune found no values that run" in job["failure"]["message"]
    if cause == "no-speed":
        (tmp_path / "mended").touch()
        assert job_of("resume", "latest")["tuning"]["best"] == {"MBS": "4"}


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_launcher_that_is_killed_or_stopped_repeats_only_the_trial_that_was_running(tmp_path, ending):
    hang = f'if [ "$MBS" = 2 ] && mkdir {tmp_path}/hung; then touch "$CHECKPOINT_DIR/half"; sleep 60; fi'
    write(tmp_path, '[ ! -e "$CHECKPOINT_DIR/half" ]', hang, steps())
    launcher = subprocess.Popen(
        [sys.executable, "-m", "trainlane", "run", "p.yaml"], stderr=subprocess.DEVNULL
    )
    try:
        runs = tmp_path / ".trainlane/runs"
        wait_until(lambda: any('"trial": 2' in it.read_text() for it in runs.glob("*/*/*/progress.json")))
        assert "running, trial 2" in trainlane("status", "latest").stdout
        wait_until(lambda: any(runs.glob("*/main/train/trial-2/checkpoints/half")))
        trainlane("exec", "latest", "--", "bash", "-c", '[ "$TRAINLANE_TRIAL" = 2 ]')
        assert "is timing trial 2" in trainlane("trace", "latest", status=1).stderr
    finally:
        launcher.send_signal(ending)
        launcher.wait()

    job = job_of("resume", "latest")

    assert starts(tmp_path) == ["1:1", "2:2", "2:2", "full:2"]
    assert [trial["outcome"] for trial in job["tuning"]["trials"]] == ["measured"] * 2


def test_validate_gives_the_most_trials_and_cost(tmp_path):
    (tmp_path / "chip.yaml").write_text("{name: chip, extend: cpu, price_per_hour: 2, currency: EUR}")
    job = {"timeout": "58m"}
    write(tmp_path, "true", job=job, pipeline={"accelerator": "./chip.yaml"}, max_trials=5)

    document = json.loads(trainlane("validate", "p.yaml", "--json").stdout)

    assert (document["most_trials"], document["most_cost"], document["currency"]) == (5, 2 * (5 + 3), "EUR")
    assert "at most 5 trials" in trainlane("validate", "p.yaml").stdout


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid": {"MBZ": [1]}, "memory": []}, "tune.grid.MBZ: is no param"),
        ({"grid": {"MBS": [1, 1]}}, "a value of MBS twice"),
        ({"grid": {"MBS": list(range(2001))}}, "2,001 combinations"),
        ({"memory": ["TP"]}, "`memory` names TP"),
        ({"where": ["__import__('os').system('true') == 0"]}, "is not a condition"),
        ({"where": ["9 ** 9 ** 9 > MBS"]}, "is not a condition"),
        ({"where": ["MBS % 2"]}, "is not a condition"),
        ({"where": ["GBS > MBS"]}, "GBS is no param"),
        ({"where": ["MBS > 0"], "grid": {"MBS": ["auto"]}}, "MBS is 'auto'"),
        ({"where": ["MBS / (NNODES - 1) > 0"]}, "leaves no candidate"),
        ({"job": {"once": True}}, "none to tune"),
        ({"pipeline": {"sweep": {"grid": {"MBS": [1, 2]}}}}, "also an axis of the sweep"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(tmp_path, changes, message):
    write(tmp_path, "true", **changes)
    assert message in trainlane("validate", "p.yaml", status=2).stderr


def test_retune_needs_a_job_with_tune():
    assert "no job of this pipeline has `tune`" in trainlane("run", "reference", "--retune", status=2).stderr


@pytest.mark.parametrize(
    "name", ["reference", "deepspeed", "paddle", "torchtitan", "trl-sft", "swift-sft", "llamafactory-sft"]
)
def test_a_recipe_is_tuned_once_its_comments_are_taken_up(tmp_path, name):
    trainlane("init", name, "--to", "p.yaml")
    text = re.sub(r"(?m)^( +)# (GBS:|tune:|  \w+:)", r"\1\2", (tmp_path / "p.yaml").read_text())
    (tmp_path / "p.yaml").write_text(text)
    assert json.loads(trainlane("validate", "p.yaml", "--json").stdout)["most_trials"] > 1


CAPPED_TRAINER = """
import os, resource, torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 1))
optimizer, size = torch.optim.SGD(model.parameters(), 1e-4), int(os.environ["MBS"])
model(torch.ones(1, 4)).sum().backward()
cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 150 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for step in range(14):
    optimizer.zero_grad()
    batch = torch.randn(8192, 4)
    for part in batch.split(size):
        (((model(part) - part.sum(1, True)) ** 2).mean() * size / len(batch)).backward()
    optimizer.step()
"""


@pytest.mark.real
@pytest.mark.slow
def test_a_real_silent_trainer_is_tuned_under_a_memory_cap(tmp_path):
    """A micro-batch of 8,192 needs 128 MiB for each activation, and one of 8 is slow."""
    (tmp_path / "train.py").write_text(CAPPED_TRAINER)
    run = f"OMP_NUM_THREADS=1 {TORCH}/bin/python {tmp_path}/train.py"
    grid = {"MBS": [8, 64, 8192, 16384]}
    write(
        tmp_path, run, job={"probe": True}, pipeline={"params": {"MBS": 8}}, grid=grid, steps=8, max_trials=3
    )

    job = job_of("run", "p.yaml")

    outcomes = [trial["outcome"] for trial in job["tuning"]["trials"]]
    assert outcomes == ["measured", "measured", "does-not-fit", "skipped"]
    assert (job["tuning"]["same_work"], job["metrics"]["samples_per_step"]) == (True, 8192)
    assert job["tuning"]["best"] == max(job["tuning"]["trials"][:2], key=lambda it: it["speed"])["params"]
    print(job["tuning"])
