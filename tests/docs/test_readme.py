"""What a newcomer copies from the README can run as printed."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.support.laptop import laptop, trainlane

__all__ = ["laptop"]

README = (Path(__file__).parents[2] / "README.md").read_text()
CLUSTER_COMMANDS = re.findall(r"(?m)^trainlane (?:submit|apply) .*?(?= *#|$)", README)


def test_the_readme_submits_its_pipeline_and_qualify():
    assert {line.split()[2] for line in CLUSTER_COMMANDS} == {"pipeline.yaml", "qualify"}


@pytest.mark.parametrize("line", CLUSTER_COMMANDS)
def test_a_command_validates_with_no_value_missing(line, laptop):
    (pipeline,) = re.findall(r"(?ms)^```yaml\n(.*?)^```", README)
    (laptop / "pipeline.yaml").write_text(pipeline)
    (laptop / "src").mkdir()
    (laptop / "src/main.py").touch()
    arguments = [word for word in shlex.split(line)[2:] if word != "--wait"]

    plan = json.loads(trainlane("validate", *arguments, "--json").stdout)

    # `validate` exits with 0 while an image is missing, but `submit` then refuses to start.
    assert not plan["placeholders"]
    assert not plan["warnings"]
