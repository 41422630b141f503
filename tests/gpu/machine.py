"""The machine under test: its PyTorch, its devices, and local runs on them."""

import json
import math
import os
import shlex
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import yaml

import trainlane
from trainlane.core.records import contracts
from trainlane.core.records.results import JobResult
from trainlane.pipelines.recipe_index import load_pipeline

_LIMIT_S = 450  # for all runs together, which leaves half a minute of the eight to end the last
_FACTS = """
import json, torch
names = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
print(json.dumps([torch.__version__, bool(torch.version.hip), names]))
"""


class CheckError(Exception):
    pass


def require(condition, problem):
    if not condition:
        raise CheckError(problem)


class Run(NamedTuple):
    result: JobResult
    folder: Path
    """The job's."""


class Machine:
    def __init__(self, python, folder, *, on_cpu):
        self._folder, self._deadline = folder, time.monotonic() + (3600 if on_cpu else _LIMIT_S)
        try:
            asked = subprocess.run([python, "-c", _FACTS], capture_output=True, text=True)
        except OSError as error:
            raise CheckError(f"cannot run {python}: {error.strerror}") from None
        said = asked.stderr.strip().rpartition("\n")[2]
        require(not asked.returncode, f"{python} cannot use PyTorch ({said}); name one that can in PYTHON")
        version, is_amd, names = json.loads(asked.stdout.splitlines()[-1])
        require(names or on_cpu, f"there is no GPU: PyTorch {version} of {python} sees none")
        names = ["CPU"] * 2 if on_cpu else names
        self.devices, self.backend = len(names), "gloo" if on_cpu else "nccl"
        self.description = f"{len(names)} x {names[0]}, PyTorch {version}"
        self.on_cpu = on_cpu
        self.tested_against = "rehearsed" if on_cpu else "real"
        self._profile = {"name": "this-machine", "extend": "amd" if is_amd else "nvidia"}
        self._profile |= {"extend": "cpu", "monitor": "nvidia-smi"} if on_cpu else {}
        (folder / "bin").mkdir(parents=True, exist_ok=True)
        for name, module in (("torch-python", ""), ("torchrun", "-m torch.distributed.run")):
            (folder / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.quote(python)} {module} "$@"\n')
            (folder / "bin" / name).chmod(0o755)
        os.environ["PATH"] = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"

    def run(self, name, job, explain_steps=None, **pipeline):
        """Run a pipeline of one job, by default on all devices, and require that it succeeds."""
        left_s = int(self._deadline - time.monotonic())
        require(left_s > 0, "the earlier checks took all the time")
        job = {"nodes": 1, "devices": self.devices, "timeout": f"{left_s}s", "queue_timeout": "10s", **job}
        pipeline = {"name": name, "accelerator": "./profile.yaml", "jobs": {"train": job}, **pipeline}
        (self._folder / "profile.yaml").write_text(yaml.safe_dump(self._profile))
        (self._folder / f"{name}.yaml").write_text(yaml.safe_dump(pipeline, width=math.inf))
        loaded = load_pipeline(self._folder / f"{name}.yaml", explain_steps=explain_steps)
        run = trainlane.run(loaded, volume=self._folder / "volume")
        require(not run.errors, "; ".join(run.errors))
        (point,) = run.points
        result = point.jobs["train"]
        require(result.status == "succeeded", f"{name}: {result.failure and result.failure.message}")
        return Run(result, self._folder / "volume" / contracts.run_folder(run.run) / point.id / "train")
