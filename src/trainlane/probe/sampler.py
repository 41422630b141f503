"""The sampler: one process on each node, which the wrapper starts beside the job's command.

It ends when its standard input closes. Its loops have a thread each, so a tool that hangs delays
neither the log's arrival times nor the stacks.
"""

from __future__ import annotations

import _thread
import json
import os
import select
import time
from contextlib import suppress

from . import layout, proc
from .processes import Processes
from .step_files import StepMover

TYPE_CHECKING = False  # `typing` is a fifth of this program's start
if TYPE_CHECKING:
    from typing import Any, Callable, Sequence

    from .tool_output import Device
    from .tools import Monitor

_FIRST_LOG_POLL_S = 0.05
_LOG_POLL_S = 0.1
# After a first burst, a job that prints all the time gets this many arrival times: 5 MB a day.
ARRIVALS_PER_S = 2.0
ARRIVALS_BURST = 20_000.0
SAMPLE_S = 10.0
_FIRST_SAMPLE_S = 0.5
_REQUEST_POLL_S = 0.5
_STEPS_POLL_S = 0.5
_CLOCK_TICK_S = 0.02
_FIRST_TIMINGS_S = 4
TIMINGS_S = 1024
_FIRST_S = 15
_FIRST_READING_WAIT_S = 2.0
_START_S = 120


class Sampler:
    """Writes the files of one node, for the wrapper whose log is STEM.log."""

    def __init__(self, stem: str, scratch: str, wrapper: int) -> None:
        attempt, name = os.path.split(stem)
        self._log, self._scratch, self._wrapper = stem + ".log", scratch, wrapper
        self._root = f"{attempt}/{layout.FOLDER}"
        self._folder = f"{self._root}/{name}"
        with open(f"{self._root}/{layout.SETTINGS}", encoding="utf-8") as file:
            self._settings = json.load(file)
        self._processes = Processes(scratch)
        self._steps = StepMover(scratch, f"{self._folder}/{layout.STEP_FOLDER}")
        self._monitor: Monitor | None = None
        self._has_devices = bool(self._settings["monitor"]) and name.startswith(
            self._settings["device_nodes"]
        )
        self._node: dict[str, Any] = {"host": os.uname().nodename, "local": self._settings["local"]}
        self._node["memory_mib"] = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
        self._saved = ""
        self._files: dict[str, int] = {}
        self._strangers: set[int] = set()
        self._began = time.monotonic()
        self._usage: tuple[float, float] | None = None
        self._peak_mib: float | None = None
        self._indexes: set[int] = set()
        # A restarted node keeps the stacks that it gave before. One that gave none still owes an answer.
        self._answered = self._read_request() if os.path.exists(f"{self._folder}/{layout.STACKS}") else ""
        self._timings_slot = self._timings_due = 0.0
        self._sampled = False
        self._saving, self._asking, self._moving = (_thread.allocate_lock() for _ in range(3))

    def run(self) -> None:
        """Sample until standard input closes."""
        with suppress(OSError):
            os.makedirs(self._folder, exist_ok=True)
        self._save_node()
        _thread.start_new_thread(_repeat, (self._sample,))
        _thread.start_new_thread(_repeat, (self._serve,))
        _thread.start_new_thread(_repeat, (self._move_steps,))
        try:
            self._record_arrivals()
            self._finish()
        finally:
            if self._monitor:
                self._monitor.close()
            with suppress(OSError):
                for name in os.listdir(self._scratch):
                    os.unlink(f"{self._scratch}/{name}")
                os.rmdir(self._scratch)

    def _record_arrivals(self) -> None:
        size, allowance, looked = 0, ARRIVALS_BURST, time.time()
        self._append(layout.ARRIVALS, f"0 {looked:.3f}")
        closed = False
        while not closed:
            poll_s = _FIRST_LOG_POLL_S if time.monotonic() - self._began < _FIRST_S else _LOG_POLL_S
            closed = bool(select.select([0], [], [], poll_s)[0])
            with suppress(OSError):
                # On NFS this also sends the log to the server, where the launcher watches it for a hang.
                stat, now = os.stat(self._log), time.time()
                allowance = min(allowance + abs(now - looked) * ARRIVALS_PER_S, ARRIVALS_BURST)
                if stat.st_size > size and (allowance >= 1 or closed):
                    # The file's own time is finer than the poll, but on a NAS it is another machine's.
                    arrived = stat.st_mtime if looked <= stat.st_mtime <= now else now
                    size, allowance = stat.st_size, allowance - 1
                    self._append(layout.ARRIVALS, f"{size} {arrived:.3f}")
                looked = now

    def _move_steps(self) -> float:
        with self._moving:
            self._steps.move()
        return _STEPS_POLL_S

    def _finish(self) -> None:
        with suppress(OSError):
            self._move_steps()
        deadline = time.monotonic() + _FIRST_READING_WAIT_S
        while self._has_devices and not self._sampled and time.monotonic() < deadline:
            time.sleep(0.01)
        if self._asking.acquire(timeout=0.5):  # it is kept, so that nothing is written after this
            self._processes.scan()
            self._save_timings()
        self._node["ended"] = round(time.time(), 2)
        self._save_node()

    def _sample(self) -> float:
        """Take one sample, and return the wait until the next."""
        sample: dict[str, Any] = {"time": round(time.time(), 2)}
        if self._has_devices:
            devices = self._read_devices()
            sample["devices"] = [
                [d.index, d.utilization_percent, d.memory_used_mib, d.power_w, d.temperature_c]
                for d in devices
            ]
            used = [self._peak_mib, *(device.memory_used_mib for device in devices)]
            self._peak_mib = max((mib for mib in used if mib is not None), default=None)
            sample["peak_mib"] = self._peak_mib
            throttled = {device.index: device.throttle for device in devices if device.throttle}
            if throttled:
                sample["throttled"] = throttled
        now = time.monotonic()
        # A job that is over in a moment should not pay for a walk through /proc.
        family = proc.descendants(self._wrapper, self._strangers) if self._sampled else {}
        if family:
            self._processes.note_interpreters(proc.interpreters(family))
            usage = proc.usage(family)
            before, cpu_s = self._usage or (self._began, 0.0)
            sample["cpu_cores"] = round(max(usage[0] - cpu_s, 0) / (now - before), 2)
            sample["memory_mib"] = round(usage[1])
            self._usage = (now, usage[0])
        self._append(layout.SAMPLES, _compact(sample))
        self._save_node()
        self._sampled = True
        return min(max((now - self._began) / 4, _FIRST_SAMPLE_S), SAMPLE_S)

    def _read_devices(self) -> Sequence[Device]:
        """Return the job's own devices, and keep what does not change from sample to sample in node.json."""
        from .tools import Monitor

        if not self._monitor:
            self._monitor = Monitor(self._settings["monitor"])
            self._node["problem"] = f"{self._monitor.name} had not answered when the job ended"
            self._save_node()
        reading = self._monitor.read()
        visible = self._processes.visible_devices(self._settings["visible_devices"] or "")
        own = own_devices(reading.devices, self._settings, visible)
        if reading.devices:
            self._follow({device.index for device in own or ()})
            problem = None
            if own is None:
                problem = f"{self._monitor.name} lists more devices than the job's, and not which those are"
            names = sorted({device.name for device in own or reading.devices if device.name})
            errors = {str(device.index): device.error for device in own or () if device.error}
            self._node.update(
                listed=len(reading.devices),
                names=names,
                driver=reading.driver,
                device_memory_mib=min(filter(None, (d.memory_total_mib for d in own or ())), default=None),
                problem=problem,
                errors={**self._node.get("errors", {}), **errors},
            )
        elif not self._node.get("listed"):
            self._node.update(problem=reading.problem, tool_missing=reading.missing)
        return own or ()

    def _follow(self, indexes: set[int]) -> None:
        """Drop the samples so far if the job, as it starts, chooses other devices than it was given."""
        if self._indexes - indexes and time.monotonic() - self._began < _START_S:
            self._peak_mib, self._node["errors"] = None, {}
            self._replace(layout.SAMPLES, "")
        self._indexes = indexes

    def _serve(self) -> float:
        """Answer a request for stacks, and gather the ranks' timings when they are due."""
        with self._asking:
            self._processes.scan()
            request = self._read_request()
            if request.strip("0") and request != self._answered:  # the file begins as zeros
                self._answered = request
                self._pass_on_trace_request()
                stacks = {
                    "request": int(request),
                    "host": self._node["host"],
                    "processes": self._processes.stacks(),
                }
                self._replace(layout.STACKS, _compact(stacks))
                # The asker polls. If it saw only the draft, NFS 3 hides a rename of the same clock tick.
                time.sleep(_CLOCK_TICK_S)
                with suppress(OSError):
                    os.utime(self._folder)
            # Ever more rarely, and at round times, so that all nodes record the same collectives.
            period = _FIRST_TIMINGS_S
            while period < min(time.monotonic() - self._began, TIMINGS_S):
                period *= 2
            now = time.time()
            if self._timings_due and now > self._timings_due:
                self._timings_due = 0
                self._save_timings()
            elif now // period * period > self._timings_slot:
                self._timings_slot, self._timings_due = now // period * period, now + 2
                self._processes.ask_for_timings()
            self._save_node()
        return _REQUEST_POLL_S - time.time() % _REQUEST_POLL_S

    def _pass_on_trace_request(self) -> None:
        """It comes with a request for stacks, so that a job which nobody traces polls no second file."""
        folder = f"{os.path.dirname(self._root)}/{layout.TRACE_FOLDER}"
        copy = f"{self._scratch}/{layout.TRACE_REQUEST}"
        with suppress(OSError):
            for each in (os.path.dirname(folder), folder):
                os.close(os.open(each, os.O_RDONLY))  # NFS forgets which names were absent
            with open(f"{folder}/{layout.TRACE_REQUEST}", "rb") as request, open(copy + ".tmp", "wb") as file:
                file.write(request.read())
            os.replace(copy + ".tmp", copy)

    def _save_timings(self) -> None:
        timings = self._processes.take_timings()
        if timings:
            self._append(layout.COLLECTIVES, "\n".join(map(_compact, timings)))

    def _read_request(self) -> str:
        try:
            with open(f"{self._root}/{layout.REQUEST}", "rb", buffering=0) as file:  # NFS needs a fresh open
                return file.read(32).decode()
        except OSError:
            return ""

    def _save_node(self) -> None:
        with self._saving:
            node = _compact({**self._node, **self._processes.environment, **self._processes.placement})
            if node != self._saved and self._replace(layout.NODE, node):
                self._saved = node

    def _append(self, name: str, line: str) -> None:
        try:
            if name not in self._files:
                self._files[name] = os.open(
                    f"{self._folder}/{name}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666
                )
            os.write(self._files[name], line.encode() + b"\n")
            if (
                name != layout.ARRIVALS
            ):  # the launcher reads the others while the job runs, and NFS sends at close
                os.close(self._files.pop(name))
        except OSError:
            pass

    def _replace(self, name: str, content: str) -> bool:
        path = f"{self._folder}/{name}"
        try:
            with open(path + ".tmp", "w", encoding="ascii") as file:
                file.write(content)
            os.replace(path + ".tmp", path)
        except OSError:
            return False
        return True


def own_devices(
    listed: Sequence[Device], settings: dict[str, Any], visible: str | None
) -> Sequence[Device] | None:
    """Return the job's devices among those that the tool lists, or None if they cannot be told.

    The tools ignore the frameworks' variables, and a privileged pod sees all of its host's devices.
    """
    count = settings["devices"]
    if len(listed) <= count:
        return listed
    positions = [word.strip() for word in (visible or "").split(",")]
    if all(word.isdecimal() for word in positions):
        return [listed[int(word)] for word in positions[:count] if int(word) < len(listed)]
    return listed[:count] if settings["local"] and not visible else None


def _repeat(action: Callable[[], float]) -> None:
    while True:
        wait_s = 1.0
        with suppress(Exception):
            wait_s = action()
        time.sleep(wait_s)


def _compact(document: object) -> str:
    return json.dumps(document, separators=(",", ":"))


def main(stem: str, scratch: str, wrapper: str) -> None:
    """Run the sampler, and leave without waiting for its threads."""
    try:
        Sampler(stem, scratch, int(wrapper)).run()
    finally:
        os._exit(0)
