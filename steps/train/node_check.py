"""The files of `node_check` in an attempt's folder, and the wrapper's calls that run it."""

import os
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from trainlane.analysis.probe.node_check import NodeResult
from trainlane.probe import layout
from trainlane.steps.train import probe
from trainlane.steps.train.attempt_spec import AttemptSpec

_MOST_BYTES = 256 * 1024


class CheckFolder:
    def __init__(self, attempt: Path) -> None:
        self.path = attempt / layout.CHECK_FOLDER

    def install(self, attempt: AttemptSpec) -> None:
        """Write the check's code and settings, unless they are there. Without them no node runs it."""
        if layout.SETTINGS in self._names():
            return
        try:
            probe.copy_package(self.path)
            probe.write_settings(self.path, attempt)
        except OSError:
            shutil.rmtree(self.path, ignore_errors=True)
            raise

    def results(self) -> dict[int, NodeResult]:
        """Return the result of each node that has finished its tests."""
        results = {}
        for name in self._names():
            node = name.removesuffix(layout.CHECK_RESULT)
            if node != name and node.isdecimal():
                with suppress(OSError, ValueError):
                    opened = os.open(self.path / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                    with os.fdopen(opened, "rb") as file:
                        results[int(node)] = NodeResult.model_validate_json(file.read(_MOST_BYTES))
        return results

    def count_results(self) -> int:
        return sum(name.endswith(layout.CHECK_RESULT) for name in self._names())

    def has_passed(self) -> bool:
        return layout.CHECK_PASSED in self._names()

    def let_pass(self) -> None:
        """Let the nodes go on to the job's command."""
        (self.path / layout.CHECK_PASSED).touch()

    def _names(self) -> list[str]:
        try:
            return [path.name for path in self.path.iterdir()]
        except OSError:
            return []


def wrapper_function(attempt: AttemptSpec, *, is_node: bool) -> str:
    """Return the shell function that wrapper.sh calls before the command, to follow node_check.sh."""
    if not attempt.job.traits.runs_on_launcher:
        calls = "_tl_test_node; _tl_await_check" if is_node else ":"
    else:
        # The launcher is node 0 but has no device. A worker must answer it while it is being tested.
        calls = "_tl_await_check" if is_node else "(_tl_test_node &)"
    folder = shlex.quote(f"{attempt.log_folder}/{layout.CHECK_FOLDER}")
    return f"_tl_check={folder}\n_tl_before() {{ {calls}; }}"
