"""The checks of `make test-gpu`. Each returns what it has shown of the machine, or raises CheckError."""

import json
import math
import shlex
from functools import cache
from pathlib import Path

from tests.gpu.machine import require
from trainlane.analysis.probe.files import node_folders
from trainlane.analysis.probe.rank_steps import rank_files

JOBS = Path(__file__).resolve().with_name("jobs")
HARMLESS = JOBS.parents[1] / "probe/trainers/harmless.py"
WAYS = ("eager", "compiled", "reentrant", "selective")


def qualify(machine):
    params = {"VOLUME_MIB": 64} | ({"MIN_SHARE": 0} if machine.on_cpu else {})  # its devices share cores
    result = machine.run("qualify", {}, extend="qualify", params=params).result
    said = [line for line in result.page.lines if line.startswith(("Transport", "Not measured", "measured_"))]
    require(
        not any("unknown" in line for line in said if "Transport" in line), "NCCL's log names no transport"
    )
    return "; ".join(["all checks pass", *said])


def reference(machine):
    def train(name, **more):
        job = {"devices": 1, "run": 'PYTHONPATH="$PYTHONPATH:$MODEL" torchrun "$SRC/train.py"'}
        tiny = {"models": {"MODEL": {"source": str(JOBS / "tiny_model"), "include": ["*.py"]}}}
        return machine.run(name, job, extend="reference", params={"LR": 0.01}, **tiny, **more).result.metrics

    ours, right = train("reference"), train("reference-cpu", accelerator="cpu")
    losses = f"the loss goes from {ours['first_loss']:.3f} to {ours['loss']:.3f}"
    require(ours["loss"] < 0.9 * ours["first_loss"], f"it does not learn: {losses}")
    require(math.isclose(ours["loss"], right["loss"], rel_tol=0.01), f"{losses}, not {right['loss']:.3f}")
    return f"with a tiny stand-in for the model, {losses}, within 1% of a CPU's"


def samples(machine):
    result = _busy_job(machine).result
    busy, memory = (result.metrics.get(name) for name in ("device_utilization", "peak_device_memory_gib"))
    require(busy is not None and memory is not None, f"there are no readings: {'; '.join(result.notes)}")
    require(busy > 0.2 and memory >= 1, f"busy devices that hold 1 GiB read {busy:.0%} and {memory:g} GiB")
    wrong = [each.message for each in result.findings if each.kind in ("idle-device", "wrong-device")]
    require(not wrong, "; ".join(wrong))
    power = f", {result.metrics['power_w']:.0f} W" if "power_w" in result.metrics else ""
    return f"{result.environment.device}, driver {result.environment.driver}: {busy:.0%} busy{power}"


def recorder(machine):
    result, folder = _busy_job(machine)
    seen = json.loads((folder / "output/recorder.json").read_text())
    groups = [group for group in seen["groups"] if group["name"].startswith(machine.backend)]
    timed = max((len(group["timings"]) for group in groups), default=0)
    require(timed >= seen["steps"], f"{timed} of {seen['steps']} all-reduces are on record")
    named = [each.rank for each in result.findings if each.kind == "straggler"]
    planted = [machine.devices - 1] if machine.devices > 1 else []
    require(named == planted, f"the slow ranks are {planted}, and {named} were named")
    straggler = "the slow rank is named" if planted else "one device can have no straggler"
    return f"every all-reduce is on record; {straggler}; {seen['captures']} graph captures survive its dumps"


def step_hook(machine):
    job = {
        "devices": 1,
        "run": f'torch-python {shlex.quote(str(HARMLESS))} {" ".join(WAYS)} > "$OUTPUT_DIR/said" 2>&1',
        # For the same bits in each run, and so that importing PyTorch leaves CUDA to the forked children.
        "env": {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"},
    }
    without, probed = (machine.run(f"probe-{on}".lower(), job | {"probe": on}).folder for on in (False, True))
    counts = [file.count() for file in rank_files(node_folders(probed / "attempt-1").values())]
    require(counts == [4] * len(WAYS), f"of 4 steps in each of {len(WAYS)} trainings, it recorded {counts}")
    said = [folder / "output/said" for folder in (without, probed)]
    require(said[0].read_text() == said[1].read_text(), f"{said[0]} and {said[1]} differ")
    return f"losses, weights and compilations are the same without it ({', '.join(WAYS)})"


def explain(machine):
    job = {"devices": 1, "run": f"torch-python {shlex.quote(str(JOBS / 'waits_for_data.py'))}"}
    result = machine.run("explain", job, explain_steps=12).result
    speed = result.explanation.speed
    require(speed, "; ".join(result.notes))
    data_ms, largest = sum(part.ms for part in speed.parts if part.name == "data"), speed.operators[0].name
    require(data_ms > 40, f"a wait of 50 ms for data shows as {data_ms:.0f} ms")
    require(largest in ("aten::mm", "aten::addmm"), f"the largest operator is {largest}")
    return f"a wait of 50 ms for data shows as {data_ms:.0f} ms, and the largest operator is {largest}"


@cache
def _busy_job(machine):
    return machine.run("busy", {"run": f"torchrun {shlex.quote(str(JOBS / 'busy.py'))}"})


CHECKS = {
    "qualify": ("`qualify`", qualify),
    "reference": ("`reference`", reference),
    "samples": ("The device samples", samples),
    "recorder": ("The flight recorder", recorder),
    "step-hook": ("The step hook's harmlessness", step_hook),
    "explain": ("The trace of `--explain`", explain),
}
