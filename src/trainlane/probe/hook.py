"""The rank hook: it announces a Python process to the node's sampler, and lets it ask for stacks.

It also starts the step hook. It loads in every Python process of the job, so until a training framework is
imported it starts no thread and imports only built-in modules.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would import `enum`, which a user's file may replace
import _thread
import faulthandler
import os
import sys

from . import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

# Unhandled, it does nothing, so it cannot end a process that has lost the hook. No framework uses it.
SIGNAL: int = _signal.SIGURG
# They all start threads of their own, so one more changes nothing for a fork.
_FRAMEWORKS = frozenset({"torch", "paddle", "mindspore", "jax", "tensorflow"})
# With these, processes may work together outside PyTorch's process groups.
_COMMUNICATORS = frozenset({"horovod", "mpi4py", "ray", "bagua", "torch_xla", "hivemind", "torchft"})
# The more specific first: a PyTorchJob sets RANK for a whole pod.
_RANK = ("PADDLE_TRAINER_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "RANK_ID", "RANK")
_WORLD_SIZE = ("PADDLE_TRAINERS_NUM", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "RANK_SIZE", "WORLD_SIZE")


def start() -> None:
    """Install the hook in this process, if a sampler runs on this node."""
    scratch = os.environ.get(layout.SCRATCH_VARIABLE)
    if scratch:
        hook = _Hook(scratch)
        hook.announce()
        sys.meta_path.insert(0, hook)
        os.register_at_fork(after_in_child=hook.after_fork)


def rank_and_world_size() -> tuple[int, int] | None:
    """Return this process's place in PyTorch's default process group, if it has one."""
    try:
        c10d = sys.modules["torch.distributed.distributed_c10d"]
        return (int(c10d.get_rank()), int(c10d.get_world_size())) if c10d.is_initialized() else None
    except Exception:  # also while PyTorch is half imported
        return None


class _Hook:
    """An import finder that finds nothing: it only notices the first framework."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._framework = ""
        self._imports: set[str] = set()
        self._in_rank = self._has_step_hook = False
        self._visible: dict[str, str] = {}
        self._pid = self._dump = 0
        self._on_request: Callable[[], None] = lambda: None

    def announce(self) -> None:
        """Tell the sampler of this process, and have SIGNAL dump its stacks."""
        stem = f"{self._scratch}/{os.getpid()}"
        if self._pid != os.getpid():
            self._dump = os.open(stem + layout.DUMP, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            self._pid = os.getpid()
            faulthandler.register(SIGNAL, file=self._dump, all_threads=True)
        self._visible = _visible_devices()
        facts = {
            "parent": os.getppid(),
            "descriptor": self._dump,
            "rank": _first_set(_RANK),
            "local_rank": os.environ.get("LOCAL_RANK", ""),
            "world_size": _first_set(_WORLD_SIZE),
            "python": sys.version.split()[0],
            "path": os.pathsep.join(map(str, sys.path)),
            "framework": self._framework,
            "imports": " ".join(self._imports),
            **self._visible,
        }
        temporary = f"{stem}.{_thread.get_ident()}.tmp"
        with open(temporary, "wb") as file:
            file.write(os.fsencode("".join(f"{key} {value}\n" for key, value in facts.items())))
        os.replace(temporary, stem + layout.ANNOUNCEMENT)

    def _follow_devices(self) -> None:
        """Announce it when the script chooses its devices after its imports."""
        if _visible_devices() != self._visible:
            self.announce()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """Start to answer the sampler when `name` is the first framework to be imported."""
        if (name in _FRAMEWORKS or name in _COMMUNICATORS) and name not in self._imports:
            # Libraries ask whether a package is there without importing it.
            if not _is_only_asking():
                self._imports.add(name)
                first = name in _FRAMEWORKS and not self._framework
                self._framework = name if first else self._framework
                self._attach(respond=first)
        elif name == "torch.distributed" and "torch" in sys.modules:
            _turn_on_flight_recorder()
        # PyTorch imports much more after `optim`, which becomes its attribute once it is whole.
        if not self._has_step_hook and "optim" in getattr(sys.modules.get("torch"), "__dict__", ()):
            self._has_step_hook = True
            self._start_step_hook()

    def after_fork(self) -> None:
        """Hook a forked child, which may become a rank. A rank's own children only load its data."""
        if self._framework and not self._in_rank:
            self._in_rank = rank_and_world_size() is not None
            if not self._in_rank:
                self._attach(respond=True)

    def _start_step_hook(self) -> None:
        try:
            from .attach import await_optimizer

            self._on_request = await_optimizer(self._scratch, rank_and_world_size).look_for_request
        except Exception:  # this is not PyTorch, or the job has removed the probe's code
            return

    def _attach(self, *, respond: bool) -> None:
        try:
            self.announce()
            if respond:
                from .responder import Responder

                Responder(
                    self._scratch, rank_and_world_size, self._follow_devices, lambda: self._on_request()
                ).start()
        except Exception:
            self._in_rank = True  # do not try again in each child


def _is_only_asking() -> bool:
    """Return whether `importlib.util.find_spec`, and not an import, has called the finders."""
    caller = sys._getframe(2).f_back
    return caller is not None and caller.f_code.co_name == "find_spec"


def _turn_on_flight_recorder() -> None:
    """Set the size of PyTorch's record of collectives where it is 0 by default. A user's own value wins."""
    release = str(vars(sys.modules["torch"]).get("__version__")).split(".")[:2]
    if release in (["2", "5"], ["2", "6"], ["2", "7"]):
        variable = "TORCH_NCCL_TRACE_BUFFER_SIZE"  # later releases warn of this name
    elif release in (["2", "8"], ["2", "9"]) and "TORCH_NCCL_TRACE_BUFFER_SIZE" not in os.environ:
        variable = "TORCH_FR_BUFFER_SIZE"
    else:
        return
    os.environ.setdefault(variable, "2000")


def _visible_devices() -> dict[str, str]:
    return {name: os.environ.get(name, "") for name in os.environ if "VISIBLE" in name}


def _first_set(names: tuple[str, ...]) -> str:
    return next((os.environ[name] for name in names if os.environ.get(name)), "")
