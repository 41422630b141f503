"""PyTorch's profiler and Ascend's behind one interface, and keeping them apart from the job's own.

Two profilers at once end the process with SIGSEGV.
"""

from __future__ import annotations

import gc
import glob
import os
import shutil
import subprocess
import sys
import tempfile
from functools import wraps
from typing import Any, Callable

from .. import layout

_ANALYSIS_S = 900
_ANALYSE = "import sys; from torch_npu.profiler.profiler import analyse; analyse(sys.argv[1])"
# Module, class and method through which any profiler begins.
_BEGINNINGS = (
    ("torch.autograd.profiler", "profile", "_prepare_trace"),
    ("torch.autograd.profiler", "emit_nvtx", "__enter__"),
    ("torch.autograd.profiler", "emit_itt", "__enter__"),
    ("torch.autograd.profiler_legacy", "profile", "__enter__"),
    ("torch_npu.profiler.profiler_interface", "_ProfInterface", "init_trace"),
)


class Profiler:
    """It begins with a warm-up, which lasts until `record`. Call all of it on the thread that trains."""

    def __init__(self, device_type: str) -> None:
        self._profile = self._make(device_type)
        # The step hook runs within the optimizer's range. A viewer drops ranges that overlap without nesting.
        self._profile.record_steps = False
        self._profile.start()

    def _make(self, device_type: str) -> Any:
        api = sys.modules["torch"].profiler
        activities = [api.ProfilerActivity.CPU] if device_type == "cpu" else api.supported_activities()
        return api.profile(activities=activities, schedule=_after_a_warm_up(api))

    def record(self) -> None:
        self._profile.step()

    def stop(self) -> None:
        self._profile.stop()

    def export(self, path: str) -> None:
        self._profile.export_chrome_trace(path)


class AscendProfiler(Profiler):
    """Its own export forks, and changes how the job starts processes. So another Python makes the trace."""

    def _make(self, device_type: str) -> Any:
        api = sys.modules["torch_npu"].profiler
        self._folder = tempfile.mkdtemp(prefix="trainlane-trace-")
        return api.profile(
            schedule=_after_a_warm_up(api),
            on_trace_ready=api.tensorboard_trace_handler(self._folder, analyse_flag=False),
            experimental_config=api._ExperimentalConfig(profiler_level=api.ProfilerLevel.Level1),  # has HCCL
        )

    def export(self, path: str) -> None:
        variables = {name: value for name, value in os.environ.items() if name != layout.SCRATCH_VARIABLE}
        try:
            command = [sys.executable, "-c", _ANALYSE, self._folder]
            subprocess.run(command, env=variables, capture_output=True, timeout=_ANALYSIS_S, check=True)
            for made in glob.glob(f"{self._folder}/*/ASCEND_PROFILER_OUTPUT/trace_view.json"):
                shutil.copyfile(made, path)
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)


def start_profiler(device_type: str) -> Profiler:
    return (AscendProfiler if device_type == "npu" else Profiler)(device_type)


def is_profiling() -> bool:
    """Return whether a profiler records, or warms up. Only its own object knows the latter."""
    torch = sys.modules["torch"]
    engine, scheduled = torch.autograd.profiler.profile, torch.profiler.profile
    ascends = getattr(sys.modules.get("torch_npu.profiler.profiler"), "profile", ())

    def is_begun(found: Any) -> bool:
        state = vars(found)
        if isinstance(found, engine):
            return bool(state.get("entered")) and state.get("kineto_results") is None
        is_due = getattr(state.get("current_action"), "name", "NONE") != "NONE"
        # With `acc_events`, an engine keeps the results of its last cycle.
        return is_due and bool(
            state.get("stopped") is False or (state.get("acc_events") and state["profiler"] is not None)
        )

    kinds = (engine, scheduled, ascends)
    objects = (each for each in gc.get_objects() if issubclass(type(each), kinds))
    return bool(torch.autograd._profiler_enabled()) or any(map(is_begun, objects))


def before_other_profilers(give_way: Callable[[], None]) -> Callable[[], None]:
    """Have `give_way` called before any profiler begins. Returns what undoes that."""
    replaced = []
    for module, name, method in _BEGINNINGS:
        owner = getattr(sys.modules.get(module), name, None)
        if hasattr(owner, method):
            replaced.append((owner, method, getattr(owner, method)))
            setattr(owner, method, _preceded(getattr(owner, method), give_way))

    def undo() -> None:
        for each in replaced:
            setattr(*each)

    return undo


def _preceded(function: Callable[..., Any], before: Callable[[], None]) -> Callable[..., Any]:
    @wraps(function)
    def preceded(*arguments: Any, **keywords: Any) -> Any:
        before()
        return function(*arguments, **keywords)

    return preceded


def _after_a_warm_up(api: Any) -> Callable[[int], Any]:
    return lambda step: api.ProfilerAction.RECORD_AND_SAVE if step else api.ProfilerAction.WARMUP
