"""What differs in the set-up of two jobs, and the command that a run ends with. None of it needs PyTorch."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.laptop import laptop, trainlane  # noqa: F401
from trainlane.analysis.runs.environment import changes

TRAINER = (
    "for n in $(seq 1 30); do [ $n -lt $NAN_AT ] || L=NaN; "
    """echo '{"step": '$n', "loss": '$L', "step_time_s": '$TIME', "tokens": 100}'; done"""
)


def write(run=TRAINER, env=None, **keys):
    job = {"run": run, "env": {"TIME": "1", **(env or {})}, "probe": False}
    document = {"name": "p", "params": {"L": 1, "NAN_AT": 99}, "jobs": {"train": job}, **keys}
    Path("my p.yaml").write_text(yaml.safe_dump(document, sort_keys=False))


def run(*flags, status=0):
    return json.loads(trainlane("run", "my p.yaml", "--json", *flags, status=status).stdout)


def commit(text):
    Path("code/train.py").write_text(text)
    git = ["git", "-C", "code", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", text]):
        subprocess.run([*git, *arguments], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)[:12]


def test_compare_and_history_name_a_command_a_variable_and_a_commit_and_no_secret(monkeypatch):
    monkeypatch.setenv("HELD_TOKEN", "from-the-environment")
    Path("code").mkdir()
    commits = [commit("one")]
    write(f"{TRAINER} # --lr 1e-4 --fused", {"NCCL_ALGO": "Tree", "GONE": "1"}, code={"CODE": "./code"})
    first = run()["run"]
    commits.append(commit("two"))
    secrets = {
        "DB_PASS": "hunter2",
        "MIRROR": "https://me:swordfish@mirror/x",
        "NOTE": "from-the-environment",
    }
    write(
        f"{TRAINER} # --lr 2e-4 --fused --api-key sesame",
        {"NCCL_ALGO": "Ring", **secrets},
        code={"CODE": "./code"},
    )
    second = run()["run"]
    assert json.loads(trainlane("compare", first, second, "--json").stdout)["pairs"][0]["environment"] == [
        "command … --lr 1e-4 … --fused → … --lr 2e-4 … --fused --api-key ***",
        "NCCL_ALGO Tree → Ring",
        "GONE 1 → none",
        f"commit of CODE {commits[0]} → {commits[1]}",
        "DB_PASS none → ***",
        "MIRROR none → https://me:***@mirror/x",
        "NOTE none → ***",
    ]
    kept = [*Path(".trainlane").glob("history/p/runs/*"), *Path(".trainlane").glob("runs/**/result*.json")]
    stored = "".join(path.read_text() for path in kept)
    assert stored.count("variable NCCL_ALGO") == stored.count("commit of CODE") == 2
    assert not any(word in stored for word in ("hunter2", "swordfish", "sesame", "from-the-environment"))


def test_compare_masks_a_password_that_was_given_with_set():
    write()
    runs = run()["run"], run("--set", "jobs.train.env.DB_PASSWORD=swordfish")["run"]
    said = trainlane("compare", *runs).output
    assert "jobs.train.env.DB_PASSWORD - → ***" in said and "swordfish" not in said


def test_what_an_earlier_release_did_not_record_is_no_change():
    now = {"command": "train", "variable A": "1", "commit of CODE": "abc", "python": "3.12"}
    assert changes({"python": "3.11"}, now) == ["python 3.11 → 3.12"]


def test_a_long_value_shows_where_it_differs():
    (line,) = changes(*({"variable FLAGS": "a" * 200 + end} for end in ("=1", "=2")))
    assert line == f"FLAGS …{'a' * 29}=1 → …{'a' * 29}=2"


def test_an_explained_job_lists_its_differences_and_says_why_its_numbers_are_unknown():
    write(**chips(HCCL_ALGO="ring", API_KEY="abc"))
    explanation = run("--explain-steps", 99)["points"][1]["jobs"]["train"]["explanation"]
    assert explanation["setup"] == [
        {"name": "API_KEY", "baseline": None, "value": "***"},
        {"name": "HCCL_ALGO", "baseline": None, "value": "ring"},
    ]
    assert "; HCCL_ALGO `none` → `ring`." in trainlane("explain", "latest").stdout
    assert explanation["numbers"]["verdict"] == "unknown"
    assert "no record of the job's first pass" in explanation["numbers"]["note"]


def chips(**env_of_b):
    for name, env in (("chip-a", {}), ("chip-b", env_of_b)):
        Path(f"{name}.yaml").write_text(yaml.safe_dump({"name": name, "extend": "cpu", "env": env}))
    return {"sweep": {"grid": {"accelerator": ["./chip-a.yaml", "./chip-b.yaml"]}}}


@pytest.mark.parametrize(
    ("command", "status", "question", "option"),
    [
        ("NAN_AT=3", 1, "which module makes the NaN", "--explain"),
        ("NAN_AT=15", 1, "which module makes the NaN", "--explain --explain-steps 19"),
        ("L=2", 1, "where the numbers part", "--explain"),
        ("TIME=1.3", 0, "why chip-b is slower", "--explain"),
        ("TIME=1.1", 0, None, None),
    ],
)
def test_a_run_ends_with_the_command_that_explains_it(command, status, question, option):
    write(f"eval $ON_B; {TRAINER}", **chips(ON_B=command), parity={"tolerance": 0.02})
    typed = ["trainlane", "run", "my p.yaml", "--volume", "v", "--set", "L=1.0"]
    last = trainlane(*typed[1:], status=status).stdout.splitlines()[-1]
    if question is None:
        assert last.startswith("Report: ")
        return
    assert last == f"To find {question}: {shlex.join(typed)} {option}"
    assert f"To find {question}" in next(Path("v").glob("runs/*/report.html")).read_text()
