"""The commands of the guide's CI jobs run, and leave the files that the jobs publish."""

import re
import shlex
from pathlib import Path

import yaml
from junitparser import JUnitXml

from tests.support.laptop import laptop, trainlane  # noqa: F401

GUIDE = Path(__file__).parents[2] / "docs/how-to/run-in-ci.md"


def test_a_failed_run_still_gets_its_reports(tmp_path):
    github, gitlab = map(yaml.safe_load, re.findall(r"(?s)```yml\n(.*?)```", GUIDE.read_text()))
    steps, job = github["jobs"]["train"]["steps"], gitlab["train"]
    (tmp_path / "train.yaml").write_text("{name: p, jobs: {train: {run: exit 3, probe: false}}}")

    def run(line, status=0):
        return trainlane(*shlex.split(line.partition(">>")[0])[1:], status=status).stdout

    assert [steps[1]["run"]] == job["script"]
    run(steps[1]["run"], status=1)
    summary, *_ = [run(line) for line in [*steps[2]["run"].splitlines(), *job["after_script"]]]

    assert summary.startswith("# p: Failed")
    assert all((tmp_path / path).is_file() for path in job["artifacts"]["paths"])
    assert JUnitXml.fromfile(job["artifacts"]["reports"]["junit"]).failures == 1
