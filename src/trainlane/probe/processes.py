"""The sampler's side of the rank hook: the node's Python processes, their versions, stacks and timings."""

from __future__ import annotations

import json
import os
import re
import time
from contextlib import suppress

from . import layout, proc
from .hook import SIGNAL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_THREAD_WAIT_S = 3.0
_SIGNAL_WAIT_S = 2.0
_MAX_PROCESSES = 256
_TICK_NS = 100_000
# The frameworks, their ports to each chip, and the libraries that decide a step's speed.
_PACKAGES = re.compile(
    r"(torch(?:_npu|_mlu|_musa|_xla|titan|tune)?|paddle(?:paddle\w*|nlp|formers)|mindspore|mindformers|mindspeed\w*"
    r"|jax|jaxlib|tensorflow|transformers|accelerate|deepspeed|megatron_core|transformer_engine|flash_attn|triton"
    r"|nvidia_(?:nccl|cudnn)_cu\d+|apex|xformers|peft|trl|ms_swift|llamafactory|verl|vllm|(?:pytorch_)?lightning"
    r"|mmengine|mmcv\w*|diffusers)-(\d[^-]*?)(?:-py.*)?\.(?:dist|egg)-info"
)


class Processes:
    """The processes that have announced themselves in the scratch folder."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._live: dict[int, dict[str, str]] = {}
        self._ended_ranks: dict[int, dict[str, Any]] = {}
        self._packages: dict[str, dict[str, str]] = {}
        self._timed_until: dict[tuple[int, str], int] = {}
        self._timings: list[dict[str, Any]] = []
        self._announced: list[dict[str, str]] = []
        """As of the last announcement, so that nothing changes as the ranks exit one by one."""
        self._requests = 0
        self._silent: set[int] = set()
        self._weight = (False, False)
        self.environment: dict[str, Any] = {}
        """`python` and `packages`, of the last process that looks most like the trainer."""
        self.placement: dict[str, Any] = {
            "imports": [],
            "world_size": 0,
            "first_rank_of": 0,
            "unhooked": False,
        }
        """How the processes work together; `NodeInfo` in the analysis describes the keys."""

    def scan(self) -> None:
        """Take in new announcements, and clear away those of processes that have ended."""
        suffix = layout.ANNOUNCEMENT
        os.makedirs(self._scratch, 0o700, exist_ok=True)  # the job may have emptied /tmp
        for pid in sorted(
            int(name[: -len(suffix)]) for name in os.listdir(self._scratch) if name.endswith(suffix)
        ):
            alive = proc.is_alive(pid)
            lines = os.fsdecode(self._read(pid, suffix)).splitlines()
            facts = dict(line.partition(" ")[::2] for line in lines)
            if facts != self._live.get(pid):
                self._live[pid] = facts
                self._announced = list(self._live.values())
                self._note_environment(facts)
            if not alive:
                self._forget(pid)

    def visible_devices(self, variable: str) -> str | None:
        """Return the variable's value as the job's processes have it, all joined.

        What they chose comes before what they were given, which their launcher still has.
        """
        given, announced = os.environ.get(variable), self._announced
        trainers = [facts for facts in announced if facts.get("framework")] or announced
        values = sorted((facts.get(variable, "") for facts in trainers), key=lambda value: value == given)
        words = dict.fromkeys(word.strip() for value in values if value != "-1" for word in value.split(","))
        if words.keys() <= {"", *(given or "").split(",")}:  # one that is given and unused is an idle one
            return given
        return ",".join(filter(None, words))

    def note_interpreters(self, pids: set[int]) -> None:
        """Notice a Python that has had the time between two calls to announce itself, and has not."""
        silent = {pid for pid in pids if not os.path.exists(self._path(pid, layout.ANNOUNCEMENT))}
        if silent & self._silent:
            self.placement["unhooked"] = True
        self._silent = silent

    def ask_for_timings(self) -> None:
        """Have the ranks leave the times of their collectives, for `take_timings` a moment later."""
        self._ask("timings")

    def take_timings(self) -> list[dict[str, Any]]:
        """Return the times of the collectives that no earlier call has returned."""
        for pid in self._live:
            self._note_timings(pid, self._answer(pid))
        timings, self._timings = self._timings, []
        return timings

    def stacks(self) -> list[dict[str, Any]]:
        """Ask every process for its stacks and its record of collectives. This takes up to some seconds."""
        self.scan()
        pids = sorted(self._live, key=lambda pid: not self._live[pid].get("framework"))[:_MAX_PROCESSES]
        request = self._ask("stacks")
        waiting = [pid for pid in pids if self._live[pid].get("framework")]
        deadline = time.monotonic() + _THREAD_WAIT_S
        while waiting and time.monotonic() < deadline:
            time.sleep(0.1)
            waiting = [pid for pid in waiting if self._answer(pid).get("request") != request]
        answers = {pid: self._answer(pid) for pid in pids}
        # The signal comes second: its handler reads the stacks without the interpreter's lock.
        dumps = self._dumps([pid for pid in pids if answers[pid].get("request") != request])
        found = []
        for pid in pids:
            answer = answers[pid]
            if pid in dumps:  # its record of collectives is an old one
                answer = {**answer, "threads": parse_dump(dumps[pid]), "groups": []}
            elif answer.get("request") != request:  # it has become another program
                continue
            found.append({**self._describe(pid, answer), "state": (proc.stat(pid) or [""])[0]})
        ranks = {process["rank"] for process in found if process["in_group"]}
        return found + [process for rank, process in self._ended_ranks.items() if rank not in ranks]

    def _describe(self, pid: int, answer: dict[str, Any]) -> dict[str, Any]:
        facts = self._live[pid]
        given = {key: int(value) for key, value in facts.items() if value.isdecimal()}
        parent = given.get("parent", 0)
        while parent > 1 and parent not in self._live:  # past shells
            parent = int((proc.stat(parent) or ["", "0"])[1])
        return {
            "pid": pid,
            "parent": parent,
            "rank": answer.get("rank", given.get("rank")),
            "local_rank": given.get("local_rank"),
            "world_size": answer.get("world_size", given.get("world_size")),
            "in_group": "rank" in answer,
            "threads": answer.get("threads", []),
            "groups": [
                {**group, "timings": [], "transfer_timings": []} for group in answer.get("groups", [])
            ],
        }

    def _dumps(self, pids: list[int]) -> dict[int, str]:
        """Signal the processes that still have the hook, and return what their handlers wrote."""
        signalled = []
        for pid in pids:
            with suppress(OSError, KeyError):
                dump = self._path(pid, layout.DUMP)
                os.truncate(dump, 0)
                # Had the job closed our file, the dump would go into whichever file took its descriptor.
                descriptor = f"/proc/{pid}/fd/{self._live[pid]['descriptor']}"
                if not os.path.isdir("/proc/self") or os.path.samefile(descriptor, dump):
                    os.kill(pid, SIGNAL)
                    signalled.append(pid)
        deadline = time.monotonic() + _SIGNAL_WAIT_S
        dumps = dict.fromkeys(signalled, "")
        while signalled and time.monotonic() < deadline:
            time.sleep(0.1)
            before = dumps
            dumps = {pid: self._read(pid, layout.DUMP).decode(errors="replace") for pid in signalled}
            if dumps == before and all(dumps.values()):
                break
        return dumps

    def _forget(self, pid: int) -> None:
        answer = self._answer(pid)
        self._note_timings(pid, answer)
        if "rank" in answer:
            last = {**answer, "threads": [], "groups": []}
            self._ended_ranks[answer["rank"]] = {**self._describe(pid, last), "ended": True}
        del self._live[pid]
        for suffix in (layout.ANNOUNCEMENT, layout.DUMP, layout.ANSWER):
            with suppress(OSError):
                os.unlink(self._path(pid, suffix))

    def _note_timings(self, pid: int, answer: dict[str, Any]) -> None:
        self._note_size("world_size", answer.get("world_size", 0))
        if answer.get("rank") == 0:
            self._note_size("first_rank_of", answer["world_size"])
        for group in answer.get("groups", []):
            self._note_size("world_size", len(group["ranks"]))
            if answer.get("world_size", 0) > 1:
                self._keep(pid, answer["rank"], group["name"], group["timings"])
                self._keep(pid, answer["rank"], group["name"] + layout.TRANSFERS, group["transfer_timings"])

    def _keep(self, pid: int, rank: int, group: str, timings: list[Any]) -> None:
        """Keep the new timings as differences in ticks, since they are most of what the probe writes."""
        until = self._timed_until.get((pid, group), 0)
        new = [timing for timing in timings if timing[1] > until]
        if new:
            self._timed_until[pid, group] = new[-1][1]
            self._timings.append(
                {
                    "rank": rank,
                    "group": group,
                    "numbers": _differences([number for number, *_ in new]),
                    "began": _differences([created // _TICK_NS for _, created, *_ in new]),
                    "took": [(done - created) // _TICK_NS if done else None for _, created, done, *_ in new],
                }
            )
            if any(on_device := [timing[3:] for timing in new]):
                self._timings[-1]["ran"] = [each[0] // _TICK_NS if each else None for each in on_device]
                self._timings[-1]["blocks"] = [int(each[1]) if each else 0 for each in on_device]

    def _note_size(self, key: str, size: int) -> None:
        self.placement[key] = max(self.placement[key], size)

    def _note_environment(self, facts: dict[str, str]) -> None:
        self.placement["imports"] = sorted({*self.placement["imports"], *facts.get("imports", "").split()})
        if facts.get("rank") == "0" and facts["world_size"].isdecimal():
            self._note_size("first_rank_of", int(facts["world_size"]))
        path = facts.get("path", "")
        if path not in self._packages:
            self._packages = {path: installed_packages(path.split(os.pathsep))}
        weight = (bool(facts.get("framework")), bool(self._packages[path]))
        if weight >= self._weight and "python" in facts:
            self._weight = weight
            self.environment = {"python": facts["python"], "packages": self._packages[path]}

    def _ask(self, what: str) -> str:
        self._requests += 1
        request, path = f"{self._requests} {what}", f"{self._scratch}/{layout.REQUEST}"
        with suppress(OSError):
            with open(path + ".tmp", "w", encoding="ascii") as file:
                file.write(request)
            os.replace(path + ".tmp", path)
        return request

    def _answer(self, pid: int) -> dict[str, Any]:
        answer: dict[str, Any] = json.loads(self._read(pid, layout.ANSWER) or b"{}")
        return answer

    def _read(self, pid: int, suffix: str) -> bytes:
        try:
            with open(self._path(pid, suffix), "rb") as file:
                return file.read()
        except OSError:
            return b""

    def _path(self, pid: int, suffix: str) -> str:
        return f"{self._scratch}/{pid}{suffix}"


def parse_dump(text: str) -> list[list[tuple[str, int, str]]]:
    """Return the stacks in a dump of faulthandler, the main thread first. The dump has it last."""
    threads = re.split(r"(?m)^(?:Current thread|Thread|Stack) .*$", text)
    frames = (
        re.findall(r'(?m)^  File "(.*)", line (\d+|\?+) in (.*)$', thread) for thread in reversed(threads)
    )
    return [
        [(_unescape(file), int(line.strip("?") or 0), _unescape(name)) for file, line, name in stack]
        for stack in frames
        if stack
    ]


def installed_packages(folders: list[str]) -> dict[str, str]:
    """Return the versions of the frameworks that an interpreter with this `sys.path` would import."""
    packages: dict[str, str] = {}
    for folder in folders:
        with suppress(OSError):
            for match in filter(None, (_PACKAGES.fullmatch(name.lower()) for name in os.listdir(folder))):
                packages.setdefault(match[1].replace("_", "-"), match[2])
    return dict(sorted(packages.items()))


def _differences(values: list[int]) -> list[int]:
    return [value - before for before, value in zip([0, *values], values)]


def _unescape(text: str) -> str:
    """Undo faulthandler's escapes of what is not ASCII."""
    return re.sub(
        r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4}))", lambda match: chr(int(match[1] or match[2], 16)), text
    )
