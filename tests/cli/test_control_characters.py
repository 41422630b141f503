"""What a job prints or names cannot command a terminal, or a spreadsheet."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.laptop import laptop, trainlane  # noqa: F401
from trainlane.analysis.csv_text import csv_text
from trainlane.configs.text import printable
from trainlane.core.atomic import to_json

CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")
HOSTILE = "a\x1b]0;title\x07b\x1b[8mc\x9bd\x08e"
PIPELINE = """
name: p
jobs:
  train:
    run: |
      echo '{"step": 1, "loss": 2, "＝SUM(A1)": 3}'
      printf '10%%\\r100%%\\n'
      echo "ValueError: $HOSTILE"
      mkfifo "$OUTPUT_DIR/$HOSTILE"
      exit 1
"""


def on_a_terminal(*arguments, **variables):
    ours, theirs = pty.openpty()
    command, shown = [sys.executable, "-m", "trainlane", *arguments], b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=os.environ | variables):
        os.close(theirs)
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):  # Linux ends it with EIO
            while block := terminal.read(4096):
                shown += block
    return shown.decode()


@settings(derandomize=True, deadline=None)
@given(st.text("\x1b[];0m\a\\\r\n\t\x00\x7f\x9b(Ba好"))
def test_no_control_character_is_left_in_any_form(text):
    for form in (printable(text), to_json(text), csv_text([text], [{text: text}])):
        assert not CONTROL.search(form)
    assert json.loads(printable(to_json(text))) == text


@pytest.mark.parametrize("text", ["好\u3000a\tb\r\nc\n", "[0m 👩‍🔬"])
def test_other_text_stays(text):
    assert printable(text) == text


def test_no_command_or_table_passes_on_a_jobs_control_characters():
    Path("p.yaml").write_text(PIPELINE)
    ran = on_a_terminal("run", "p.yaml", "--set", f"params.HOSTILE={HOSTILE}")
    (folder,) = Path(".trainlane/runs").iterdir()
    run, log = folder.name, folder / "main/train/attempt-1/node-0.log"
    shown = {
        "run": re.sub(r"\x1b\[(?:0|1|22|31|33)m", "", ran),  # our own bold, red and yellow
        "logs": on_a_terminal("logs", run, PYTHONIOENCODING="ascii"),
        "piped logs": trainlane("logs", run).stdout,
        "diagnose": trainlane("diagnose", log).output,
        "cp": trainlane("cp", run, "train/output", "copy", status=1).output,
        "results.csv": (folder / "results.csv").read_bytes().decode(),
        "board": trainlane("board", "--format", "csv").output,
    }
    assert [name for name, text in shown.items() if CONTROL.search(text) or "abcde" not in text] == []
    assert "\x1b[31m" in ran
    assert ("10%" in shown["logs"], "10%\n100%\n" in shown["piped logs"]) == (False, True)
    assert ",'＝SUM(A1)" in (folder / "main/train/steps.csv").read_text()
